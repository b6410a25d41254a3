//! Finds in a later request the point at which a turn was asked, from digests alone. The request may lack its answer.

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::input::InputItem;
use super::timeline::History;
use crate::model::{Item, Role};

/// Digests of the messages around the point where a turn was asked. Part of the store's format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TurnAnchor {
    /// The user's latest message, and the model's last text before that.
    question: Option<Entry>,
    earlier_reply: Option<Entry>,
    /// How many exchanges stood before the question. A history that is continued by id does not show that.
    earlier_exchanges: Option<usize>,
}

/// Where a turn's calls go in a later request's input.
#[derive(Debug, PartialEq)]
pub(crate) struct Insertion {
    pub(crate) index: usize,
    /// Whether they follow the turn's own question. Otherwise they stand before the one that has taken its place.
    pub(crate) has_same_question: bool,
}

/// The user's messages that stand together, each with its index.
struct Questions {
    messages: Vec<(usize, Entry)>,
    earlier_reply: Option<Entry>,
}

impl TurnAnchor {
    /// Returns the anchor of the turn that answers this history.
    pub(crate) fn at_end_of(history: &History) -> Self {
        let mut all = questions(history.items.iter());
        let earlier_reply = all.pop().and_then(|last| last.earlier_reply);
        let earlier_exchanges = history.parent.is_none().then_some(all.len());
        Self { question: history.summary.question, earlier_reply, earlier_exchanges }
    }

    /// Finds it in a whole history. Returns `None` if that has been edited before it, or no longer reaches back to it.
    pub(crate) fn in_replay(&self, input: &[InputItem]) -> Option<Insertion> {
        let mut all = questions(input.iter().map(|next| &next.item));
        // The same words may come again later. A window only moves an exchange towards the start.
        all.truncate(self.earlier_exchanges.map_or(usize::MAX, |earlier| earlier + 1));
        self.among(all.iter().rfind(|questions| questions.earlier_reply == self.earlier_reply)?)
    }

    /// Finds it in the input of a request that follows the same turn by id.
    pub(crate) fn in_new_input(&self, input: &[InputItem]) -> Insertion {
        let all = questions(input.iter().map(|next| &next.item));
        let in_open_loop = Insertion { index: input.len(), has_same_question: true };
        all.first().and_then(|first| self.among(first)).unwrap_or(in_open_loop)
    }

    fn among(&self, questions: &Questions) -> Option<Insertion> {
        Some(match questions.messages.iter().find(|(_, question)| Some(*question) == self.question) {
            Some((index, _)) => Insertion { index: index + 1, has_same_question: true },
            None => Insertion { index: questions.messages.first()?.0, has_same_question: false },
        })
    }
}

fn questions<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<Questions> {
    let mut all: Vec<Questions> = Vec::new();
    let mut earlier_reply = None;
    let mut is_after_question = false;
    for (index, item) in items.enumerate() {
        match item {
            Item::Message(message) if message.role == Role::User => {
                if !std::mem::replace(&mut is_after_question, true) {
                    all.push(Questions { messages: Vec::new(), earlier_reply });
                }
                if let Some((last, entry)) = all.last_mut().zip(Entry::of(item)) {
                    last.messages.push((index, entry));
                }
            }
            Item::Message(message) if message.role == Role::Assistant => {
                is_after_question = false;
                earlier_reply = Entry::of(item).or(earlier_reply);
            }
            Item::Call(_) => is_after_question = false,
            _ => {}
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::input::ItemSource;
    use crate::history::system_messages::SystemMessages;
    use crate::model::Message;

    /// A word in capitals is the user's.
    fn input(words: &str) -> Vec<InputItem> {
        let message = |word: &str| {
            let role = if word == word.to_uppercase() { Role::User } else { Role::Assistant };
            Item::Message(Message::new(role, word.to_owned().into()))
        };
        words.split(' ').map(|word| InputItem { source: ItemSource::Stored, item: message(word) }).collect()
    }

    #[test]
    fn calls_follow_their_own_question_or_stand_before_the_one_in_its_place() {
        let history = History::new(SystemMessages::default(), input("HI hello REFUND")).unwrap();
        let anchor = TurnAnchor::at_end_of(&history);
        for (replay, expected) in [
            ("HI hello REFUND", Some((3, true))),
            ("HI hello REFUND WELL?", Some((3, true))),
            ("HI hello REFUND hello REFUND", Some((3, true))),
            ("hello REFUND done THANKS", Some((2, true))),
            ("HI hello DON'T", Some((2, false))),
            ("HI welcome REFUND", None),
            ("TITLE", None),
        ] {
            let insertion = anchor.in_replay(&input(replay));
            assert_eq!(insertion.map(|at| (at.index, at.has_same_question)), expected, "{replay}");
        }
    }
}
