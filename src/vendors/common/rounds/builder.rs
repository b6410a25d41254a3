//! Groups a prompt's items into rounds.

use std::borrow::Cow;

use foldhash::HashMap;

use super::call_ids::CallIds;
use super::{AnsweredCall, Piece, Reply, Round, Rounds};
use crate::model::{Call, Content, Item, Message, Output, ReplyState, Role, Text};
use crate::vendors::common::ids::is_plain;
use crate::vendors::{CallIdForm, Prompt, Rejected, SystemPlacement};

pub(super) struct Builder<'a> {
    prompt: Prompt<'a>,
    history: Rounds<'a>,
    merges_system_messages: bool,
    ids: CallIds,
    /// Where each call without a result stands: the index of its round, and its index there.
    open_calls: HashMap<&'a str, (usize, usize)>,
    /// How many rounds are closed. A result closes its reply, so the model's next words start another.
    closed_rounds: usize,
    last_user_has_name: bool,
}

impl<'a> Builder<'a> {
    pub(super) fn new(prompt: &Prompt<'a>, system_messages: SystemPlacement, id_form: CallIdForm) -> Self {
        let merges_system_messages = system_messages == SystemPlacement::Merged;
        let instructions = if merges_system_messages { prompt.instructions } else { prompt.opening_instructions };
        Self {
            prompt: *prompt,
            history: Rounds { instructions: instructions.into(), rounds: Vec::new() },
            merges_system_messages,
            ids: CallIds::new(id_form),
            open_calls: HashMap::default(),
            closed_rounds: 0,
            last_user_has_name: false,
        }
    }

    pub(super) fn build(mut self) -> Rounds<'a> {
        self.add_items();
        for round in &mut self.history.rounds {
            if let Round::Reply(reply) = round {
                reply.restore();
            }
        }
        let Prompt { rejected, constraints, phrases, .. } = self.prompt;
        match rejected {
            Some(rejected) => self.add_correction(rejected),
            None if constraints.is_empty() => {}
            // They go in the instructions, since some servers refuse a user's message after a result.
            None => self.history.add_instructions(&constraints.join(phrases.space)),
        }
        self.history
    }

    fn add_items(&mut self) {
        let Prompt { unseen: items, reply_states, phrases, .. } = self.prompt;
        // A model would copy a name that stood before each of its own replies, so the instructions state that one.
        let only_assistant = only_assistant_name(items);
        if let Some(name) = only_assistant {
            self.history.add_instructions(&(phrases.history.replies_written_as)(name));
        }
        let system_turns = if self.merges_system_messages { system_turns(items) } else { Vec::new() };
        for (index, item) in items.iter().enumerate() {
            let state = item.origin().and_then(|turn| reply_states.get(&turn));
            match item {
                Item::Message(message) => match message.role {
                    Role::User => self.add_user_message(message),
                    Role::Assistant => self.add_text(message, only_assistant, state),
                    Role::System | Role::Developer => {
                        self.add_system_message(message, system_turns.binary_search(&index).is_ok());
                    }
                },
                Item::Reasoning(_) | Item::Hosted(_) | Item::Server(_) => {
                    self.add_to_reply(|reply| reply.pieces.push(Piece::Auxiliary(item)));
                }
                Item::Call(call) => self.add_call(call, state),
                Item::Output(output) => self.add_result(output),
            }
        }
    }

    fn add_user_message(&mut self, message: &'a Message) {
        // The two may be joined, and these words would then pass as the named speaker's.
        let follows_name = self.last_user_has_name && matches!(self.history.rounds.last(), Some(Round::Message(..)));
        let content = match message.name {
            None if follows_name => Cow::Owned(message.content.labelled(self.prompt.phrases.history.unnamed_user)),
            _ => message.labelled_content(),
        };
        self.history.rounds.push(Round::Message(Role::User, content));
        self.last_user_has_name = message.name.is_some();
    }

    /// One that is merged is in the instructions already. See [`system_turns`] for `is_turn`.
    fn add_system_message(&mut self, message: &'a Message, is_turn: bool) {
        let content = Cow::Borrowed(&message.content);
        if is_turn {
            self.history.rounds.push(Round::Message(Role::User, content));
        } else if !self.merges_system_messages {
            self.history.rounds.push(Round::Message(message.role, content));
        }
    }

    fn add_text(&mut self, message: &'a Message, only_assistant: Option<&str>, state: Option<&'a ReplyState>) {
        let text = reply_text(message, only_assistant);
        let piece = (!text.is_empty()).then_some(Piece::Text(text, message.phase));
        self.add_to_reply(|reply| {
            reply.pieces.extend(piece);
            reply.state = state.or(reply.state);
        });
    }

    fn add_call(&mut self, call: &'a Call, turn_state: Option<&'a ReplyState>) {
        let state = turn_state.and_then(|state| state.round_with(&call.call_id));
        let as_made = state.and_then(|state| state.call(&call.call_id));
        let answered = AnsweredCall {
            id: self.ids.next(&call.call_id, as_made.and_then(|call| call.vendor_id.as_deref())),
            fields: as_made.map(|call| &call.fields),
            name: self.prompt.tools.vendor_tool_name(&call.tool),
            namespace: None,
            arguments: self.prompt.tools.arguments(call),
            caller: call.caller.as_deref(),
            result: Cow::default(),
            original_index: state.and_then(|state| state.calls.iter().position(|made| made.call_id == call.call_id)),
        };
        let index = self.add_to_reply(|reply| {
            reply.calls.push(answered);
            reply.state = state.or(reply.state);
            reply.calls.len() - 1
        });
        self.open_calls.insert(&call.call_id, (self.history.rounds.len() - 1, index));
    }

    fn add_result(&mut self, output: &'a Output) {
        self.closed_rounds = self.history.rounds.len();
        if let Some((round, index)) = self.open_calls.remove(output.call_id.as_str())
            && let Round::Reply(reply) = &mut self.history.rounds[round]
        {
            reply.calls[index].result = Cow::Borrowed(&output.content);
        }
    }

    /// Adds to the last round if that is a reply and still open, and otherwise to a new reply.
    fn add_to_reply<T>(&mut self, add: impl FnOnce(&mut Reply<'a>) -> T) -> T {
        if let [.., Round::Reply(reply)] = &mut self.history.rounds[self.closed_rounds..] {
            return add(reply);
        }
        let mut reply = Reply::default();
        let added = add(&mut reply);
        self.history.rounds.push(Round::Reply(reply));
        added
    }

    /// Adds a rejected reply and what was wrong with it. Its calls are answered with that, since nothing else may follow them.
    fn add_correction(&mut self, rejected: &'a Rejected) {
        let correction = Cow::<Content>::Owned(self.prompt.correction(rejected).into());
        let calls = rejected.calls.iter().enumerate().map(|(nth, call)| AnsweredCall {
            id: self.ids.next(&format!("call_rejected_{nth}"), call.id.as_deref()),
            fields: Some(&call.fields),
            name: legal_name(&call.name).into(),
            namespace: call.namespace.as_deref(),
            arguments: call.arguments(),
            caller: None,
            result: correction.clone(),
            original_index: None,
        });
        let text = (!rejected.text.is_empty()).then(|| Piece::Text(Cow::Owned(rejected.text.as_str().into()), None));
        self.history.rounds.push(Round::Reply(Reply {
            pieces: text.into_iter().collect(),
            calls: calls.collect(),
            fields: Some(&rejected.fields),
            state: None,
        }));
        if rejected.calls.is_empty() {
            self.history.rounds.push(Round::Message(Role::User, correction));
        }
    }
}

/// A model may have made up any name, and a server refuses a history that has an illegal one.
fn legal_name(name: &str) -> String {
    name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(64).collect()
}

/// Returns the indexes of the system messages that are all that follows a reply, before the next reply or the end.
///
/// gptme reports a command's output in that way. If they only moved to the start, two replies would run together, and
/// a server would take the last one for a prefill. So they are also sent in their place, as the user's turn.
fn system_turns(items: &[Item]) -> Vec<usize> {
    let mut found = Vec::new();
    let mut after_reply: Option<Vec<usize>> = None;
    for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_auxiliary()) {
        if item.as_system_message().is_some() {
            if let Some(indexes) = &mut after_reply {
                indexes.push(index);
            }
            continue;
        }
        let ended = after_reply.take().filter(|_| item.is_reply());
        found.extend(ended.into_iter().flatten());
        if matches!(item, Item::Message(Message { role: Role::Assistant, .. })) {
            after_reply = Some(Vec::new());
        }
    }
    found.extend(after_reply.into_iter().flatten());
    found
}

/// Returns the name that every message of the assistant has, if they all have the same.
fn only_assistant_name(items: &[Item]) -> Option<&str> {
    let mut names = items.iter().filter_map(|item| match item {
        Item::Message(Message { role: Role::Assistant, name, .. }) => Some(name.as_deref()),
        _ => None,
    });
    let first = names.next()??;
    names.all(|name| name == Some(first)).then_some(first)
}

fn reply_text<'a>(message: &'a Message, only_assistant: Option<&str>) -> Cow<'a, Text> {
    if message.name.as_deref() == only_assistant {
        return message.content.joined();
    }
    Cow::Owned(message.labelled_content().joined().into_owned())
}

impl Reply<'_> {
    /// Puts back what the server attached to this reply and the client has dropped.
    fn restore(&mut self) {
        let Some(state) = self.state else { return };
        self.fields = Some(&state.fields);
        // A signature may have to stand on the first call, and those that the bridge ran have been moved to the front.
        self.calls.sort_by_key(|call| call.original_index.unwrap_or(usize::MAX));

        let is_returned_reasoning = |piece: &Piece| match piece {
            Piece::Auxiliary(Item::Reasoning(reasoning)) => reasoning.payload_for(&state.owner_tag).is_some(),
            _ => false,
        };
        if !self.pieces.iter().any(is_returned_reasoning) {
            self.pieces.splice(..0, state.reasoning.iter().map(Piece::Auxiliary));
        }
        let last_text = self.pieces.iter_mut().rfind(|piece| matches!(piece, Piece::Text(..)));
        if let Some(Piece::Text(_, phase @ None)) = last_text {
            *phase = state.phase;
        }
    }
}
