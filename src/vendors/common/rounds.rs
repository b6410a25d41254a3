//! A history for a vendor that keeps none: every reply whole, with each call's result right after it.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::model::{Attachment, Content, Digest, Item, Phase, Role};
use crate::vendors::SystemPlacement;
use crate::vendors::{Prompt, Rejected};

pub(in crate::vendors) struct Rounds<'a> {
    /// What goes before all else.
    pub(in crate::vendors) instructions: &'a str,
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
}

pub(in crate::vendors) enum Piece<'a> {
    Text(Cow<'a, str>, Option<Phase>),
    Auxiliary(&'a Item),
}

pub(in crate::vendors) struct Answered<'a> {
    pub(in crate::vendors) id: Cow<'a, str>,
    pub(in crate::vendors) name: Cow<'a, str>,
    pub(in crate::vendors) arguments: Cow<'a, str>,
    pub(in crate::vendors) result: Cow<'a, Content>,
}

impl<'a> Rounds<'a> {
    pub(in crate::vendors) fn of(prompt: &Prompt<'a>, system_messages: SystemPlacement) -> Self {
        let is_merged = system_messages == SystemPlacement::Merged;
        let instructions = if is_merged { prompt.instructions } else { prompt.opening_instructions };
        let mut history = Self { instructions, rounds: Vec::new() };
        // Where each call without a result stands: the index of its round, and its index there.
        let mut open_calls = HashMap::new();
        let mut used_ids = HashMap::new();
        // A result ends its reply, so the model's next words start another.
        let mut ended_rounds = 0;
        for item in prompt.unseen {
            match item {
                Item::Message(_) if is_merged && item.as_system_message().is_some() => {}
                Item::Message(message) if message.role != Role::Assistant => {
                    history.rounds.push(Round::Said(message.role, Cow::Borrowed(&message.content)));
                }
                Item::Message(message) => {
                    let text = message.content.text();
                    let piece = (!text.is_empty()).then_some(Piece::Text(text, message.phase));
                    history.add_to_reply(ended_rounds, |reply| reply.pieces.extend(piece));
                }
                Item::Reasoning(_) | Item::Hosted(_) => {
                    history.add_to_reply(ended_rounds, |reply| reply.pieces.push(Piece::Auxiliary(item)));
                }
                Item::Call(call) => {
                    let answered = Answered {
                        id: legal_id(&call.call_id, &mut used_ids),
                        name: prompt.tools.entrance(&call.tool),
                        arguments: prompt.tools.arguments(call),
                        result: Cow::default(),
                    };
                    let index = history.add_to_reply(ended_rounds, |reply| {
                        reply.calls.push(answered);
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
        if let Some(rejected) = prompt.rejected {
            history.add_correction(rejected, prompt.correction(rejected));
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

    /// Adds a rejected reply and what was wrong with it. Its calls are answered with that, since nothing else may follow them.
    fn add_correction(&mut self, rejected: &'a Rejected, correction: String) {
        let correction = Cow::<Content>::Owned(correction.into());
        let calls = rejected.calls.iter().enumerate().map(|(nth, call)| Answered {
            id: format!("call_rejected_{nth}").into(),
            name: call.name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(64).collect::<String>().into(),
            arguments: call.arguments(),
            result: correction.clone(),
        });
        let text = (!rejected.text.is_empty()).then(|| Piece::Text(rejected.text.as_str().into(), None));
        self.rounds.push(Round::Reply(Reply { pieces: text.into_iter().collect(), calls: calls.collect() }));
        if rejected.calls.is_empty() {
            self.rounds.push(Round::Said(Role::User, correction));
        }
    }
}

/// Returns an id that servers accept: at most 40 plain characters, and used once in the history.
///
/// A client may bring ids from anywhere. `uses` counts how often each has come before.
fn legal_id<'a>(id: &'a str, uses: &mut HashMap<&'a str, u32>) -> Cow<'a, str> {
    let count = uses.entry(id).or_default();
    *count += 1;
    let digest = match *count {
        1 if id.len() <= 40 && id.chars().all(is_legal) => return id.into(),
        1 => Digest::of([id.as_bytes()]),
        repeat => Digest::of([id.as_bytes(), &repeat.to_be_bytes()]),
    };
    format!("call_{digest}").chars().take(40).collect()
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
