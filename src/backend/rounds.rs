//! A history for a vendor that keeps none: every reply whole, with each call's result right after it.

use std::borrow::Cow;
use std::collections::HashMap;

use super::{Prompt, Rejected};
use crate::config::SystemMessages;
use crate::digest::Digest;
use crate::item::{Attachment, Content, Item, Role};

pub(super) struct Rounds<'a> {
    /// What goes before all else.
    pub(super) instructions: &'a str,
    pub(super) rounds: Vec<Round<'a>>,
}

pub(super) enum Round<'a> {
    /// A message of the user, the system or the developer.
    Said(Role, Cow<'a, Content>),
    Reply(Reply<'a>),
}

#[derive(Default)]
pub(super) struct Reply<'a> {
    /// In the order in which they came.
    pub(super) pieces: Vec<Piece<'a>>,
    pub(super) calls: Vec<Answered<'a>>,
}

pub(super) enum Piece<'a> {
    Text(Cow<'a, str>),
    Aside(&'a Item),
}

pub(super) struct Answered<'a> {
    pub(super) id: Cow<'a, str>,
    pub(super) name: Cow<'a, str>,
    pub(super) arguments: Cow<'a, str>,
    pub(super) result: Cow<'a, Content>,
}

impl<'a> Rounds<'a> {
    pub(super) fn of(prompt: &Prompt<'a>, system_messages: SystemMessages) -> Self {
        let is_merged = system_messages == SystemMessages::Merged;
        let instructions = if is_merged { prompt.instructions } else { prompt.opening_instructions };
        let mut history = Self { instructions, rounds: Vec::new() };
        let mut open_calls = HashMap::new();
        // A result ends its reply, so the model's next words start another.
        let mut ended = 0;
        for item in prompt.unseen {
            match item {
                Item::Message(_) if is_merged && item.as_guidance().is_some() => {}
                Item::Message(message) if message.role != Role::Assistant => {
                    history.rounds.push(Round::Said(message.role, Cow::Borrowed(&message.content)));
                }
                Item::Message(message) => {
                    let text = Some(message.content.text()).filter(|text| !text.is_empty());
                    history.add_to_reply(ended, |reply| reply.pieces.extend(text.map(Piece::Text)));
                }
                Item::Reasoning(_) | Item::Hosted(_) => {
                    history.add_to_reply(ended, |reply| reply.pieces.push(Piece::Aside(item)));
                }
                Item::Call(call) => {
                    let (name, arguments) = (prompt.tools.entrance(&call.tool), prompt.tools.arguments(call));
                    let answered = Answered { id: legal_id(&call.call_id), name, arguments, result: Cow::default() };
                    let mut nth = 0;
                    history.add_to_reply(ended, |reply| {
                        nth = reply.calls.len();
                        reply.calls.push(answered);
                    });
                    open_calls.insert(&call.call_id, (history.rounds.len() - 1, nth));
                }
                Item::Output(output) => {
                    ended = history.rounds.len();
                    if let Some((round, nth)) = open_calls.remove(&output.call_id)
                        && let Round::Reply(reply) = &mut history.rounds[round]
                    {
                        reply.calls[nth].result = Cow::Borrowed(&output.content);
                    }
                }
            }
        }
        prompt.rejected.iter().for_each(|rejected| history.add_correction(rejected, prompt.correction(rejected)));
        history
    }

    pub(super) fn attachments(&self) -> Vec<&Attachment> {
        let contents = self.rounds.iter().flat_map(|round| match round {
            Round::Said(_, content) => vec![content],
            Round::Reply(reply) => reply.calls.iter().map(|call| &call.result).collect(),
        });
        contents.flat_map(|content| content.attachments()).collect()
    }

    /// Adds to the last round if that is a reply and not among the first `ended`, and otherwise to a new reply.
    fn add_to_reply(&mut self, ended: usize, add: impl FnOnce(&mut Reply<'a>)) {
        if let [.., Round::Reply(reply)] = &mut self.rounds[ended..] {
            return add(reply);
        }
        let mut reply = Reply::default();
        add(&mut reply);
        self.rounds.push(Round::Reply(reply));
    }

    /// Calls are answered with the correction, since nothing else may follow them.
    fn add_correction(&mut self, rejected: &'a Rejected, correction: String) {
        let correction = Cow::<Content>::Owned(correction.into());
        let calls = rejected.calls.iter().enumerate().map(|(nth, call)| Answered {
            id: format!("call_rejected_{nth}").into(),
            name: call.name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(64).collect::<String>().into(),
            arguments: call.arguments(),
            result: correction.clone(),
        });
        let text = (!rejected.text.is_empty()).then(|| Piece::Text(rejected.text.as_str().into()));
        self.rounds.push(Round::Reply(Reply { pieces: text.into_iter().collect(), calls: calls.collect() }));
        self.rounds.extend(rejected.calls.is_empty().then_some(Round::Said(Role::User, correction)));
    }
}

/// Chat Completions takes 40 characters, and a client may bring ids from anywhere.
fn legal_id(id: &str) -> Cow<'_, str> {
    if id.len() <= 40 && id.chars().all(is_legal) {
        return id.into();
    }
    format!("call_{}", Digest::of([id.as_bytes()])).chars().take(40).collect()
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
