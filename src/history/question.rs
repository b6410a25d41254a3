//! Tells from digests alone whether a client has taken text away from a question, or added text to it.
//!
//! Applications put retrieved context or a reminder beside a question for one request. So a question is kept as a
//! digest for each sentence. Words are not enough: "refund it" is contained in "do not refund it".

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::entry::quick_hash;
use crate::model::{Item, Message};

/// The user's latest messages that stand together. Part of the store's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Question {
    sentences: Vec<u32>,
    /// The attachments and the speakers' names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<u32>,
    /// The whole text's digest and length.
    digest: u32,
    bytes: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Change {
    /// Whether a part of the question that was heard is gone.
    pub(super) has_lost: bool,
    /// The text that the vendor has yet to hear.
    pub(super) added: Option<String>,
}

impl Question {
    /// Reads the last question among these items.
    pub(super) fn last_in(items: &[Item]) -> Self {
        let (text, others) = last_question(items);
        let sentences = sentences(&text).map(|(digest, _)| digest).collect();
        Self { sentences, others, digest: quick_hash(text.bytes()), bytes: text.len() }
    }

    /// Compares it with the last question among these items. Returns `None` if that is another question.
    pub(super) fn change_to_last_in(&self, items: &[Item]) -> Option<Change> {
        let (text, others) = last_question(items);
        if !others.iter().all(|other| self.others.contains(other)) {
            return None;
        }
        let change = self.change_to(&text)?;
        Some(Change { has_lost: change.has_lost || others.len() < self.others.len(), ..change })
    }

    fn change_to(&self, text: &str) -> Option<Change> {
        let heard = &self.sentences;
        let (digests, ranges): (Vec<u32>, Vec<Range<usize>>) = sentences(text).unzip();
        if digests.is_empty() || heard.is_empty() {
            return None;
        }
        if find_run(heard, &digests).is_some() {
            return Some(Change { has_lost: true, added: None });
        }
        let text_of = |sentences: Range<usize>| {
            let sentences = ranges.get(sentences)?;
            text.get(sentences.first()?.start..sentences.last()?.end)
        };
        if let Some(start) = find_run(&digests, heard) {
            let around = [text_of(0..start), text_of(start + heard.len()..digests.len())];
            let added: Vec<&str> = around.into_iter().flatten().collect();
            return Some(Change { has_lost: false, added: Some(added.join("\n\n")) });
        }

        let same_start = heard.iter().zip(&digests).take_while(|(old, new)| old == new).count();
        let ends = heard[same_start..].iter().rev().zip(digests[same_start..].iter().rev());
        let same_end = ends.take_while(|(old, new)| old == new).count();
        if same_start + same_end > 0 {
            let added = text_of(same_start..digests.len() - same_end)?;
            return Some(Change { has_lost: same_start + same_end < heard.len(), added: Some(added.to_owned()) });
        }
        // Words that join a sentence mean nothing without it, so all of the text is sent.
        let ends = [text.get(..self.bytes), text.get(text.len().saturating_sub(self.bytes)..)];
        let is_at_an_end = ends.into_iter().flatten().any(|end| quick_hash(end.bytes()) == self.digest);
        is_at_an_end.then(|| Change { has_lost: false, added: Some(text.to_owned()) })
    }
}

/// Returns the text of the last question, and the digests of what else it has.
fn last_question(items: &[Item]) -> (String, Vec<u32>) {
    let is_compared = |item: &&Item| item.as_system_message().is_none() && !item.is_auxiliary();
    let newest_first = items.iter().rev().filter(is_compared).skip_while(|item| !item.is_from_user());
    let mut messages: Vec<&Message> = newest_first.map_while(Item::as_user_message).collect();
    messages.reverse();

    let texts: Vec<_> = messages.iter().map(|message| message.content.text()).collect();
    let files = messages.iter().flat_map(|message| message.content.attachments()).map(|file| quick_hash(file.digest.0));
    let names = messages.iter().flat_map(|message| &message.name).map(|name| quick_hash(name.bytes()));
    (texts.join("\n").trim().to_owned(), files.chain(names).collect())
}

/// Splits a text after each line, sentence, label and tag. Returns each piece's digest and place.
fn sentences(text: &str) -> impl Iterator<Item = (u32, Range<usize>)> {
    let mut previous = ' ';
    let ends_piece = move |next: char| {
        let follows_mark = matches!(std::mem::replace(&mut previous, next), '.' | '!' | '?' | ':' | '>');
        matches!(next, '\n' | '。' | '！' | '？' | '：') || (follows_mark && next.is_whitespace())
    };
    let mut start = 0;
    text.split_inclusive(ends_piece).filter_map(move |piece| {
        let range = start..start + piece.trim_end().len();
        start += piece.len();
        let sentence = piece.trim();
        (!sentence.is_empty()).then(|| (quick_hash(sentence.bytes()), range))
    })
}

/// Finds where `run` stands in `all`, in linear time.
fn find_run(all: &[u32], run: &[u32]) -> Option<usize> {
    let bytes = |digests: &[u32]| digests.iter().flat_map(|digest| digest.to_le_bytes()).collect::<Vec<u8>>();
    let start = memchr::memmem::find(&bytes(all), &bytes(run))?;
    (start % 4 == 0).then_some(start / 4)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Role;

    fn asked(text: &str) -> Vec<Item> {
        text.split('|').map(|text| Item::Message(Message::new(Role::User, text.to_owned().into()))).collect()
    }

    #[test]
    fn a_question_may_lose_or_gain_whole_sentences_and_nothing_else() {
        let lost = || Some(Change { has_lost: true, added: None });
        let added = |has_lost, text: &str| Some(Change { has_lost, added: Some(text.to_owned()) });
        for (heard, replayed, change) in [
            ("<context>A passage</context>\nWhere is it?", "Where is it?", lost()),
            ("Where is it?\n\nRemember to be brief.", "Where is it?", lost()),
            ("Context: none. Question: where is it\nAnswer:", "where is it", lost()),
            ("參考資料：退貨規則。訂單在哪？", "訂單在哪？", lost()),
            ("A reminder|Where is it?", "Where is it?", lost()),
            ("Book 12 tickets to Kaohsiung", "Book 2 tickets to Tainan", None),
            ("Book 12 tickets to Kaohsiung", "Book 12 tickets", None),
            ("Do not refund it", "refund it", None),
            ("One. Two. Three.", "One. Three.", None),
            ("Where is it?", "", None),
            ("Where?", "Sources: a\nWhere?\nCite them.", added(false, "Sources: a\n\nCite them.")),
            ("Sources:\na\nWhere?", "Sources:\na\nb\nWhere?", added(false, "b")),
            ("It is 9:00.\nWhere?", "It is 9:01.\nWhere?", added(true, "It is 9:01.")),
            ("refund it", "Do not refund it", added(false, "Do not refund it")),
        ] {
            let question = Question::last_in(&asked(heard));
            assert_eq!(question.change_to_last_in(&asked(replayed)), change, "{heard:?} to {replayed:?}");
        }
    }
}
