//! Works out how little of the instructions a vendor that keeps its conversation must be told.

use std::borrow::Cow;
use std::collections::HashSet;

use super::plan::Plan;
use crate::model::{Digest, Item};
use crate::store::Thread;

/// What a thread must be told of the instructions that are now in force.
#[derive(Debug, PartialEq)]
pub(super) enum InstructionUpdate {
    Nothing,
    /// These lines are new, or take the place of others.
    Lines(String),
    Whole,
}

impl InstructionUpdate {
    /// `unseen` are the items that the thread gets with it.
    pub(super) fn of(plan: &Plan, thread: &Thread, unseen: &[Item]) -> Self {
        let heard = thread.details.as_ref().map(|details| &details.heard);
        if heard.is_some_and(|heard| heard.age + 1 >= REPEAT_EVERY) && can_repeat(plan, unseen) {
            return Self::Whole;
        }
        if thread.instructions == plan.instructions_digest {
            return Self::Nothing;
        }
        heard.map_or(Self::Whole, |heard| Self::between(&heard.lines, &without_restated_lines(plan)))
    }

    /// Returns the lines to send, if they are not all.
    pub(super) fn lines(&self) -> Option<&str> {
        match self {
            Self::Lines(lines) => Some(lines),
            Self::Nothing | Self::Whole => None,
        }
    }

    /// Returns how many turns will have passed since the whole instructions were sent.
    pub(super) fn age_after(&self, age: u32) -> u32 {
        if *self == Self::Whole { 0 } else { age.saturating_add(1) }
    }

    /// Compares a text with the digests of the lines that were heard. A line that has gone cannot be named, so unless
    /// another stands in its place, the whole text is sent. So it is when lines have changed their order.
    fn between(heard: &[u64], text: &str) -> Self {
        let current: HashSet<u64> = digests(text).collect();
        let mut heard = heard.iter().peekable();
        let mut news = String::new();
        let mut has_replaced = false;
        // How many lines have gone since the last unchanged one, and have no new line in their place yet.
        let mut unreplaced = 0_usize;
        let mut is_after_news = false;
        for line in lines(text) {
            let Some(digest) = line_digest(line) else {
                if is_after_news {
                    news.push_str(line);
                }
                continue;
            };
            while heard.next_if(|old| !current.contains(old)).is_some() {
                unreplaced += 1;
                has_replaced = true;
            }
            is_after_news = heard.next_if_eq(&&digest).is_none();
            if is_after_news {
                news.push_str(line);
                unreplaced = unreplaced.saturating_sub(1);
            } else if unreplaced > 0 {
                return Self::Whole;
            }
        }

        let is_most = news.len() == text.len() || (has_replaced && 2 * news.len() > text.len());
        match news.trim_end() {
            _ if unreplaced > 0 || heard.next().is_some() => Self::Whole,
            "" => Self::Nothing,
            _ if is_most => Self::Whole,
            news => Self::Lines(news.to_owned()),
        }
    }
}

/// Returns what a thread records of the instructions.
pub(super) fn line_digests(plan: &Plan) -> Vec<u64> {
    digests(&without_restated_lines(plan)).collect()
}

/// Returns the whole instructions, where a system message that the next one revises keeps only its own lines.
///
/// An application that continues by id may send its prompt on every turn with another time in it, and these add up.
pub(super) fn without_revised_lines(plan: &Plan) -> String {
    let messages = plan.history.system_messages.in_force();
    let first_revisable = plan.history.system_messages.first_later_index().saturating_sub(1);
    let shortened = messages.iter().enumerate().map(|(index, message)| match messages.get(index + 1) {
        Some(next) if index >= first_revisable => own_lines(message, next),
        _ => Cow::from(message.as_ref()),
    });
    plan.join_instructions(shortened)
}

/// Returns the same lines in an order that only grows: a system message that revises the last keeps only its own.
fn without_restated_lines(plan: &Plan) -> String {
    let messages = plan.history.system_messages.in_force();
    let first_later = plan.history.system_messages.first_later_index();
    let shortened = messages.iter().enumerate().map(|(index, message)| match index.checked_sub(1) {
        Some(previous) if index >= first_later => own_lines(message, &messages[previous]),
        _ => Cow::from(message.as_ref()),
    });
    plan.join_instructions(shortened)
}

/// Returns the lines of `message` that `other` lacks, if it has most of them. Otherwise the message stays whole.
fn own_lines<'a>(message: &'a str, other: &str) -> Cow<'a, str> {
    if message.len() < MIN_SHARED_BYTES {
        return message.into();
    }
    let shared: HashSet<&str> = lines(other).map(str::trim_end).collect();
    let own_lines = lines(message).filter(|line| !shared.contains(line.trim_end()));
    let own = own_lines.map(str::trim_end).collect::<Vec<_>>().join("\n");
    let shared_bytes = message.len().saturating_sub(own.len());
    if shared_bytes >= MIN_SHARED_BYTES.max(own.len()) { own.into() } else { message.into() }
}

/// A repeat goes with a question, since Rebyte takes tool outputs only alone. It never makes a message too long.
fn can_repeat(plan: &Plan, unseen: &[Item]) -> bool {
    let mut message_bytes = plan.instructions.len();
    for item in unseen {
        let Item::Message(message) = item else { return false };
        message_bytes += message.content.text().len() + HEADING_BYTES;
    }
    !plan.instructions.is_empty() && message_bytes <= plan.model.settings.max_message_chars / 2
}

fn digests(text: &str) -> impl Iterator<Item = u64> {
    lines(text).filter_map(line_digest)
}

/// Splits a text into lines, with their line breaks. In a long paragraph, a sentence that tells a time counts as a line.
///
/// The rest stays together, since any other sentence may mean nothing without those around it.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('\n').flat_map(|line| {
        let is_paragraph = line.len() > MAX_LINE_BYTES;
        let mut rest = line;
        std::iter::from_fn(move || {
            let end = if is_paragraph { first_line_end(rest) } else { rest.len() };
            let (first, later) = rest.split_at(end);
            rest = later;
            (!first.is_empty()).then_some(first)
        })
    })
}

/// Returns where a paragraph's first sentence with a time starts, or where it ends if it is the very first.
fn first_line_end(paragraph: &str) -> usize {
    let mut start = 0;
    while start < paragraph.len() {
        let (_, rest) = paragraph.split_at(start);
        let (sentence, _) = rest.split_at(first_sentence_end(rest));
        if tells_time(sentence) {
            return if start == 0 { sentence.len() } else { start };
        }
        start += sentence.len();
    }
    start
}

fn tells_time(sentence: &str) -> bool {
    let is_time = |bytes: &[u8]| matches!(bytes, [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']);
    sentence.as_bytes().windows(4).any(is_time)
}

/// A full stop ends a sentence only before a capital, so that "Dec. 30" stays whole.
fn first_sentence_end(text: &str) -> usize {
    let starts_sentence = |at: usize| text.split_at(at).1.starts_with(char::is_uppercase);
    let mut ends = text.match_indices([' ', '。', '！', '？']).filter_map(|(at, mark)| {
        let end = at + mark.len();
        let is_end = mark != " " || (text.split_at(at).0.ends_with(['.', '!', '?']) && starts_sentence(end));
        is_end.then_some(end)
    });
    ends.next().unwrap_or(text.len())
}

/// Returns `None` for a blank line.
fn line_digest(line: &str) -> Option<u64> {
    let line = line.trim();
    (!line.is_empty()).then(|| Digest::of([line.as_bytes()]).prefix())
}

/// How much of its conversation the vendor shows to its model is unknown.
const REPEAT_EVERY: u32 = 20;
/// Two short messages may share lines by chance, and little is saved there.
const MIN_SHARED_BYTES: usize = 200;
const MAX_LINE_BYTES: usize = 200;
const HEADING_BYTES: usize = 100;

#[cfg(test)]
mod tests {
    use super::InstructionUpdate::{Lines, Nothing, Whole};
    use super::*;

    #[test]
    fn only_lines_that_are_new_or_take_the_place_of_others_are_sent_alone() {
        let lines = |text: &str| Lines(text.to_owned());
        for (heard, now, update) in [
            ("Be kind.\nBe brief.\n9:00", "Be kind.\nBe brief.\n9:01", lines("9:01")),
            ("9:00\nBe kind.\nBe brief.\nMon", "9:01\nBe kind.\nBe brief.\nTue", lines("9:01\nTue")),
            ("Hi.", "Hi.\n\nA long new message.\n\nIn two parts.", lines("A long new message.\n\nIn two parts.")),
            ("Be kind.\n}\nBe brief.", "Be kind.\n}\nBe brief.\nmore {\n}", lines("more {\n}")),
            ("Be kind.\nBe brief.", " Be kind.\r\n\nBe brief.\n", Nothing),
            ("Be kind.\nGive refunds.\nBe brief.", "Be kind.\nBe brief.", Whole),
            ("Be kind.\nBe brief.\nGive refunds.", "Be kind.\nBe brief.", Whole),
            ("Give refunds.\nBe kind.\nBe brief.", "Be kind.\nBe brief.\nSmile.", Whole),
            ("French.\nEnglish.\nBe kind.\n9:00", "English.\nFrench.\nBe kind.\n9:01", Whole),
            ("Hi.\nYou sell tea.", "Hi.\nYou judge safety.", Whole),
            ("", "Be kind.", Whole),
            ("Be kind.", "", Whole),
        ] {
            let heard_lines: Vec<u64> = digests(heard).collect();
            assert_eq!(InstructionUpdate::between(&heard_lines, now), update, "{heard:?} to {now:?}");
        }
    }

    #[test]
    fn of_a_long_paragraph_only_a_sentence_with_a_time_is_sent_alone() {
        for (rule, before, now) in [
            ("Be kind, e.g. to children. ", "It is Dec. 30, 9:00.", "It is Dec. 30, 9:01."),
            ("請簡短回答！", "現在是 9:00。", "現在是 9:01。"),
        ] {
            let rules = rule.repeat(20);
            let heard: Vec<u64> = digests(&format!("{rules}{before}\n")).collect();
            assert_eq!(InstructionUpdate::between(&heard, &format!("{rules}{now}")), Lines(now.to_owned()));
            assert_eq!(InstructionUpdate::between(&heard, &format!("Ask Dr. Wang. {rules}{before}")), Whole);
        }
    }
}
