//! Makes the items of a turn's output, with their ids. Sends no events.

use super::vendor_reply::{CheckedCall, Reply};
use crate::model::{
    Call, Citation, Content, Invocation, Item, Logprob, Message, Phase, Role, ServerItem, ServerItemKind, TurnId,
};

/// A message that is still being written.
#[derive(Clone, Default)]
pub(super) struct MessageDraft {
    pub(super) text: String,
    pub(super) citations: Vec<Citation>,
    pub(super) logprobs: Vec<Logprob>,
    pub(super) phase: Option<Phase>,
    pub(super) is_refusal: bool,
    /// Whether the vendor has said that it has ended. It is finished when another item starts.
    pub(super) has_ended: bool,
}

impl MessageDraft {
    /// Takes the part of a reply that has not been streamed.
    pub(super) fn add_rest_of(&mut self, reply: &mut Reply) {
        if self.text.is_empty() {
            self.phase = reply.phase;
            self.is_refusal = reply.is_refusal;
        } else if !reply.text.is_empty() {
            self.text.push_str("\n\n");
        }
        self.text.push_str(&reply.text);
        self.logprobs.extend(reply.take_logprobs());
        self.citations.append(&mut reply.citations);
    }

    pub(super) fn into_item(self, turn: TurnId) -> Item {
        let Self { text, citations, logprobs, phase, is_refusal, .. } = self;
        let message = Message::new(Role::Assistant, Content::from(text));
        Item::Message(Message { origin: Some(turn), citations, logprobs, phase, is_refusal, ..message })
    }
}

/// Gives a call its id, and makes its item. A call of an MCP server's tool becomes a request for approval.
pub(super) fn open_call(turn: TurnId, call: &mut CheckedCall, index: usize, lacks_call_ids: bool) -> Item {
    if let Some(invocation) = Invocation::of(&call.tool, &call.arguments) {
        let request = ServerItem::new(ServerItemKind::ApprovalRequest(invocation)).with_id(turn, index);
        call.id.clone_from(&request.id);
        return Item::Server(request);
    }
    call.id = if lacks_call_ids { Call::derived_id(&call.tool, &call.arguments) } else { turn.item_id("call", index) };
    let caller = call.made.fields.get("caller").filter(|caller| caller.is_object()).cloned().map(Box::new);
    let mut tool = call.tool.clone();
    // OpenAI puts a deferred tool into a namespace of its own name, and its Agents SDK finds the tool by that.
    if tool.namespace.is_none() && call.made.namespace.as_ref() == Some(&call.made.name) {
        tool.namespace = Some(tool.name.clone());
    }
    Item::Call(Call { call_id: call.id.clone(), tool, arguments: call.arguments.clone(), caller })
}

/// Replaces a hosted item's id with one of ours. Its prefix stays, since OpenAI checks that when it comes back.
pub(super) fn with_own_id(turn: TurnId, item: Item, index: usize) -> Item {
    let Item::Hosted(mut hosted) = item else { return item };
    let is_prefix = |word: &&str| (1..=8).contains(&word.len()) && word.bytes().all(|c| c.is_ascii_lowercase());
    let prefix = hosted.text("id").split_once('_').map(|(prefix, _)| prefix).filter(is_prefix);
    let id = turn.item_id(prefix.unwrap_or("item"), index);
    hosted.0.insert("id".to_owned(), crate::json::raw(&id));
    Item::Hosted(hosted)
}
