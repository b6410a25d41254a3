//! A history for a vendor that keeps none: every reply whole, with each call's result right after it.
//!
//! Speakers' names go into the text. Mistral refuses a message's `name`, xAI takes only a user's, most chat templates
//! ignore it, and Responses has no such field.

use std::borrow::Cow;

use foldhash::HashMap;
use serde_json::Value;

use super::call_ids::CallIds;
use super::ids::is_plain;
use crate::model::{Attachment, Content, Item, Message, Phase, ReplyState, Role, Text, VendorFields};
use crate::vendors::{CallIdForm, Prompt, Rejected, SystemPlacement};

pub(in crate::vendors) struct Rounds<'a> {
    /// What goes before all else.
    pub(in crate::vendors) instructions: Cow<'a, str>,
    pub(in crate::vendors) rounds: Vec<Round<'a>>,
}

pub(in crate::vendors) enum Round<'a> {
    /// A message of the user, the system or the developer.
    Said(Role, Cow<'a, Content>),
    Reply(Reply<'a>),
}

#[derive(Default)]
pub(in crate::vendors) struct Reply<'a> {
    /// In the order in which they came.
    pub(in crate::vendors) pieces: Vec<Piece<'a>>,
    pub(in crate::vendors) calls: Vec<Answered<'a>>,
    /// What this server put on the message.
    pub(in crate::vendors) fields: Option<&'a VendorFields>,
    state: Option<&'a ReplyState>,
}

pub(in crate::vendors) enum Piece<'a> {
    Text(Cow<'a, Text>, Option<Phase>),
    Auxiliary(&'a Item),
}

pub(in crate::vendors) struct Answered<'a> {
    pub(in crate::vendors) id: String,
    pub(in crate::vendors) name: Cow<'a, str>,
    /// Set if `name` is not the tool's sent name, but the one that it has in this namespace.
    pub(in crate::vendors) namespace: Option<&'a str>,
    pub(in crate::vendors) arguments: Cow<'a, str>,
    /// What this server put on the call.
    pub(in crate::vendors) fields: Option<&'a VendorFields>,
    /// What made the call, as the history has it.
    pub(in crate::vendors) caller: Option<&'a Value>,
    pub(in crate::vendors) result: Cow<'a, Content>,
    /// Where it stood among its reply's calls, if this server made it.
    place: Option<usize>,
}

impl<'a> Rounds<'a> {
    pub(in crate::vendors) fn of(prompt: &Prompt<'a>, system_messages: SystemPlacement, id_form: CallIdForm) -> Self {
        let is_merged = system_messages == SystemPlacement::Merged;
        let instructions = if is_merged { prompt.instructions } else { prompt.opening_instructions };
        let mut history = Self { instructions: instructions.into(), rounds: Vec::new() };
        // Where each call without a result stands: the index of its round, and its index there.
        let mut open_calls = HashMap::default();
        let mut ids = CallIds::new(id_form);
        // A result ends its reply, so the model's next words start another.
        let mut ended_rounds = 0;
        let mut last_user_has_name = false;
        // A model would copy a name that stood before each of its own replies, so the instructions state that one.
        let only_assistant = only_assistant_name(prompt.unseen);
        if let Some(name) = only_assistant {
            history.add_instructions(&(prompt.phrases.history.replies_written_as)(name));
        }
        let mut system_turns = if is_merged { system_turns(prompt.unseen) } else { Vec::new() }.into_iter().peekable();
        for (index, item) in prompt.unseen.iter().enumerate() {
            let state = item.origin().and_then(|turn| prompt.reply_states.get(&turn));
            match item {
                Item::Message(message) if system_turns.next_if_eq(&index).is_some() => {
                    history.rounds.push(Round::Said(Role::User, Cow::Borrowed(&message.content)));
                }
                Item::Message(_) if is_merged && item.as_system_message().is_some() => {}
                Item::Message(message) if message.role == Role::User => {
                    // The two may be joined, and these words would then pass as the named speaker's.
                    let follows_name = last_user_has_name && matches!(history.rounds.last(), Some(Round::Said(..)));
                    let content = match message.name {
                        None if follows_name => {
                            Cow::Owned(message.content.labelled(prompt.phrases.history.unnamed_user))
                        }
                        _ => message.labelled_content(),
                    };
                    history.rounds.push(Round::Said(Role::User, content));
                    last_user_has_name = message.name.is_some();
                }
                Item::Message(message) if message.role != Role::Assistant => {
                    history.rounds.push(Round::Said(message.role, Cow::Borrowed(&message.content)));
                }
                Item::Message(message) => {
                    let text = reply_text(message, only_assistant);
                    let piece = (!text.is_empty()).then_some(Piece::Text(text, message.phase));
                    history.add_to_reply(ended_rounds, |reply| {
                        reply.pieces.extend(piece);
                        reply.state = state.or(reply.state);
                    });
                }
                Item::Reasoning(_) | Item::Hosted(_) | Item::Server(_) => {
                    history.add_to_reply(ended_rounds, |reply| reply.pieces.push(Piece::Auxiliary(item)));
                }
                Item::Call(call) => {
                    let state = state.and_then(|state| state.round_with(&call.call_id));
                    let as_made = state.and_then(|state| state.call(&call.call_id));
                    let answered = Answered {
                        id: ids.next(&call.call_id, as_made.and_then(|call| call.vendor_id.as_deref())),
                        fields: as_made.map(|call| &call.fields),
                        name: prompt.tools.vendor_tool_name(&call.tool),
                        namespace: None,
                        arguments: prompt.tools.arguments(call),
                        caller: call.caller.as_deref(),
                        result: Cow::default(),
                        place: state.and_then(|state| state.calls.iter().position(|made| made.call_id == call.call_id)),
                    };
                    let index = history.add_to_reply(ended_rounds, |reply| {
                        reply.calls.push(answered);
                        reply.state = state.or(reply.state);
                        reply.calls.len() - 1
                    });
                    open_calls.insert(&call.call_id, (history.rounds.len() - 1, index));
                }
                Item::Output(output) => {
                    ended_rounds = history.rounds.len();
                    if let Some((round, index)) = open_calls.remove(&output.call_id)
                        && let Round::Reply(reply) = &mut history.rounds[round]
                    {
                        reply.calls[index].result = Cow::Borrowed(&output.content);
                    }
                }
            }
        }
        for round in &mut history.rounds {
            if let Round::Reply(reply) = round {
                reply.restore();
            }
        }
        match prompt.rejected {
            Some(rejected) => history.add_correction(rejected, prompt.correction(rejected), &mut ids),
            None => history.add_demands(prompt),
        }
        history
    }

    pub(in crate::vendors) fn attachments(&self) -> Vec<&Attachment> {
        let contents = self.rounds.iter().flat_map(|round| match round {
            Round::Said(_, content) => vec![content],
            Round::Reply(reply) => reply.calls.iter().map(|call| &call.result).collect(),
        });
        contents.flat_map(|content| content.attachments()).collect()
    }

    /// Asks for JSON in the instructions, unless they or a message have that word. JSON mode is refused without it.
    pub(in crate::vendors) fn mention_json(&mut self, prompt: &Prompt<'_>) {
        if !mentions_json(&self.instructions) && !self.has_message_about_json() {
            let words = &prompt.phrases.constraints;
            self.add_instructions(if prompt.tools.has_tools() { words.json_or_call } else { words.json_only });
        }
    }

    /// Asks in the instructions for JSON that matches the schema, or else for any object.
    pub(in crate::vendors) fn ask_for_json(&mut self, prompt: &Prompt<'_>, schema: Option<&str>) {
        let words = &prompt.phrases.constraints;
        let opening = if prompt.tools.has_tools() { words.json_or_call } else { words.json_only };
        let form = schema.map_or_else(|| words.json_object.to_owned(), words.json_schema);
        self.add_instructions(&[opening, &form].join(prompt.phrases.space));
    }

    pub(in crate::vendors) fn has_message_about_json(&self) -> bool {
        self.rounds.iter().any(|round| matches!(round, Round::Said(_, content) if mentions_json(&content.text())))
    }

    /// Adds to the last round if that is a reply and not among the first `ended`, and otherwise to a new reply.
    fn add_to_reply<T>(&mut self, ended: usize, add: impl FnOnce(&mut Reply<'a>) -> T) -> T {
        if let [.., Round::Reply(reply)] = &mut self.rounds[ended..] {
            return add(reply);
        }
        let mut reply = Reply::default();
        let added = add(&mut reply);
        self.rounds.push(Round::Reply(reply));
        added
    }

    /// Adds what the server is not told in its own terms. A user's message may not follow a result everywhere.
    fn add_demands(&mut self, prompt: &Prompt<'_>) {
        if !prompt.constraints.is_empty() {
            self.add_instructions(&prompt.constraints.join(prompt.phrases.space));
        }
    }

    fn add_instructions(&mut self, paragraph: &str) {
        let instructions = self.instructions.to_mut();
        if !instructions.is_empty() {
            instructions.push_str("\n\n");
        }
        instructions.push_str(paragraph);
    }

    /// Adds a rejected reply and what was wrong with it. Its calls are answered with that, since nothing else may follow them.
    fn add_correction(&mut self, rejected: &'a Rejected, correction: String, ids: &mut CallIds) {
        let correction = Cow::<Content>::Owned(correction.into());
        let calls = rejected.calls.iter().enumerate().map(|(nth, call)| Answered {
            id: ids.next(&format!("call_rejected_{nth}"), call.id.as_deref()),
            fields: Some(&call.fields),
            name: call.name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(64).collect::<String>().into(),
            namespace: call.namespace.as_deref(),
            arguments: call.arguments(),
            caller: None,
            result: correction.clone(),
            place: None,
        });
        let text = (!rejected.text.is_empty()).then(|| Piece::Text(Cow::Owned(rejected.text.as_str().into()), None));
        self.rounds.push(Round::Reply(Reply {
            pieces: text.into_iter().collect(),
            calls: calls.collect(),
            fields: Some(&rejected.fields),
            state: None,
        }));
        if rejected.calls.is_empty() {
            self.rounds.push(Round::Said(Role::User, correction));
        }
    }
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

fn mentions_json(text: &str) -> bool {
    text.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"json"))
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
        self.calls.sort_by_key(|call| call.place.unwrap_or(usize::MAX));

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
