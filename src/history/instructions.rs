//! The instructions that are in force, and the smallest update that a thread needs to have them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::entry::{hash_texts, quick_hash};
use super::sketch::Sketch;
use super::timeline::{History, Point};
use crate::model::{Digest, Error, ErrorKind, Item, Message};

pub(crate) struct Instructions {
    /// The opening instructions, and then the system messages inside the transcript. A new message only adds to it.
    text: String,
    /// Where the client's part of the opening starts, after the model's own.
    client_start: usize,
    /// Where the request's own instructions start.
    request_start: usize,
    /// Where the opening ends: the model's instructions, the leading system messages and the request's instructions.
    opening_end: usize,
    /// Where the text ends that a later turn can state again.
    lasting_end: usize,
    /// The digest of that text.
    digest: Digest,
    /// The digests of the system messages after it. A conversation under `store: false` keeps no copy of them.
    unstored: Vec<u64>,
}

/// What a thread must be told of the instructions that are now in force.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum InstructionUpdate {
    Known,
    Whole,
    /// Each `renumbered` line replaces the one that differs from it in digits alone. The `added` text goes at the end.
    Lines {
        renumbered: String,
        added: String,
    },
}

/// What a thread has been told. Part of the store's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HeardInstructions {
    digest: Digest,
    /// `None` where they are not known.
    lines: Option<Vec<Line>>,
    /// How many turns have followed the one that sent them whole.
    age: u32,
    /// The client's opening instructions, one of each kind that the thread has heard, newest first.
    prompts: Vec<Sketch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unstored: Vec<u64>,
}

/// A line's digest without its digits in the upper half, and with them in the lower.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Line(u64);

impl Instructions {
    /// Joins the model's instructions, the history's and the request's. `is_stored` says whether the input will be.
    pub(crate) fn new(of_model: &str, history: &History, of_request: &str, is_stored: bool) -> Self {
        let mut text = String::new();
        append(&mut text, of_model);
        let client_start = text.len();
        append_all(&mut text, &history.system_messages.leading, of_request);
        append(&mut text, of_request);
        let opening_end = text.len();
        let request_start = if of_request.trim().is_empty() { opening_end } else { opening_end - of_request.len() };

        let lasting_items = if is_stored { history.items.len() } else { history.first_input };
        append_all(&mut text, history.later_messages(lasting_items), of_request);
        let lasting_end = text.len();
        let digest = digest_of(&text);
        let unstored = || history.items[lasting_items..].iter().filter_map(Item::as_system_message);
        append_all(&mut text, unstored(), of_request);
        let unstored = unstored().map(|message| hash_texts([&*message.content.text()])).collect();
        Self { text, client_start, request_start, opening_end, lasting_end, digest, unstored }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Returns the start of the text, without the system messages that stand inside the transcript.
    pub(crate) fn opening(&self) -> &str {
        self.text.split_at(self.opening_end).0
    }

    /// Whether the thread was last told just these, or these without the messages that are new since this point.
    pub(super) fn were_heard(&self, heard: &HeardInstructions, history: &History, point: Point) -> bool {
        let before_point = || {
            let mut text = self.opening().to_owned();
            append_all(&mut text, history.later_messages(point.items), self.opening().split_at(self.request_start).1);
            digest_of(&text)
        };
        heard.digest == self.digest || heard.digest == before_point()
    }

    /// Whether the thread has heard a prompt that is much like this one. A mistake here costs only a rebuild.
    pub(super) fn resemble(&self, heard: &HeardInstructions) -> bool {
        let prompt = self.prompt();
        heard.prompts.iter().any(|earlier| earlier.is_like(&prompt))
    }

    /// Works out what the thread must be told. They are said again now and then, if the message `has_room`.
    pub(super) fn update(&self, heard: &HeardInstructions, has_room: bool) -> Result<InstructionUpdate, Error> {
        let can_restate = heard.unstored.iter().all(|message| self.unstored.contains(message));
        if has_room && can_restate && heard.age + 1 >= REPEAT_EVERY && !self.text.is_empty() {
            return Ok(InstructionUpdate::Whole);
        }
        let (lasting, unstored) = self.text.split_at(self.lasting_end);
        let changes = if heard.digest == self.digest {
            Some((String::new(), ""))
        } else {
            // A thread that has had no instructions gets them all, and not as an addition.
            let heard_lines = heard.lines.as_ref().filter(|lines| !lines.is_empty() || heard.has_unstored());
            heard_lines.and_then(|lines| changed_lines(lines, lasting))
        };
        let Some((renumbered, added)) = changes else {
            return if can_restate { Ok(InstructionUpdate::Whole) } else { Err(cannot_restate()) };
        };
        let unstored = if heard.unstored.ends_with(&self.unstored) { "" } else { unstored };
        let added = [added, unstored].concat().trim_matches(['\r', '\n']).to_owned();
        Ok(match renumbered.len() + added.len() {
            0 => InstructionUpdate::Known,
            _ if can_restate && 2 * renumbered.len() > self.text.len() => InstructionUpdate::Whole,
            _ => InstructionUpdate::Lines { renumbered, added },
        })
    }

    /// Returns what a thread has been told after this update. A new thread had heard nothing.
    pub(super) fn heard_after(
        &self,
        earlier: Option<HeardInstructions>,
        update: &InstructionUpdate,
    ) -> HeardInstructions {
        let mut heard = earlier.unwrap_or_default();
        heard.age = if *update == InstructionUpdate::Whole { 0 } else { heard.age.saturating_add(1) };
        if !heard.unstored.ends_with(&self.unstored) {
            heard.unstored.retain(|message| !self.unstored.contains(message));
            heard.unstored.extend_from_slice(&self.unstored);
        }
        if heard.digest != self.digest || heard.lines.is_none() {
            heard.digest = self.digest;
            let (lasting, _) = self.text.split_at(self.lasting_end);
            heard.lines = Some(lines(lasting).map(|(line, _)| Line::of(line)).collect());
            let prompt = self.prompt();
            heard.prompts.retain(|earlier| !earlier.is_like(&prompt));
            heard.prompts.insert(0, prompt);
            heard.prompts.truncate(MAX_PROMPTS);
        }
        heard
    }

    /// The model's own instructions are left out, since every request to it has them.
    fn prompt(&self) -> Sketch {
        Sketch::of(self.opening().split_at(self.client_start).1)
    }
}

impl HeardInstructions {
    /// Makes the record of a thread that kept only this digest of its instructions.
    pub(super) fn of_digest(digest: Digest) -> Self {
        Self { digest, ..Self::default() }
    }

    pub(super) fn has_unstored(&self) -> bool {
        !self.unstored.is_empty()
    }
}

impl Line {
    fn of(line: &str) -> Self {
        let line = line.trim();
        let mut is_in_number = false;
        // Each run of digits becomes one zero.
        let without_digits = line.bytes().filter_map(|byte| {
            let was_in_number = std::mem::replace(&mut is_in_number, byte.is_ascii_digit());
            if is_in_number { (!was_in_number).then_some(b'0') } else { Some(byte) }
        });
        Self(u64::from(quick_hash(without_digits)) << 32 | u64::from(quick_hash(line.bytes())))
    }

    fn shape(self) -> u64 {
        self.0 >> 32
    }
}

/// Returns the lines whose digits have changed and the text after the last old line, or `None` after any other change.
fn changed_lines<'a>(heard: &[Line], text: &'a str) -> Option<(String, &'a str)> {
    let mut shape_counts: HashMap<u64, usize> = HashMap::new();
    for line in heard {
        *shape_counts.entry(line.shape()).or_default() += 1;
    }
    let mut current = lines(text);
    let mut renumbered = Vec::new();
    let mut rest = text;
    for old in heard {
        let (line, after) = current.next()?;
        let new = Line::of(line);
        if new != *old {
            // Among several lines that differ in digits alone, the vendor could not tell which one is replaced.
            if new.shape() != old.shape() || shape_counts.get(&old.shape()) != Some(&1) {
                return None;
            }
            renumbered.push(line.trim_end());
        }
        rest = after;
    }
    Some((renumbered.join("\n"), if rest.trim().is_empty() { "" } else { rest }))
}

/// Returns each line that is not blank, with the text after it.
fn lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text;
    let with_rest = text.split_inclusive('\n').map(move |line| {
        rest = rest.split_at(line.len()).1;
        (line, rest)
    });
    with_rest.filter(|(line, _)| !line.trim().is_empty())
}

/// Leaves out a message that is the same as the request's instructions. Pydantic AI sends its prompt both ways.
fn append_all<'a>(text: &mut String, messages: impl IntoIterator<Item = &'a Message>, of_request: &str) {
    let texts = messages.into_iter().map(|message| message.content.text());
    texts.filter(|message| message != of_request).for_each(|message| append(text, &message));
}

fn append(text: &mut String, paragraph: &str) {
    if paragraph.trim().is_empty() {
        return;
    }
    if !text.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}

fn digest_of(text: &str) -> Digest {
    Digest::of([text.trim().as_bytes()])
}

fn cannot_restate() -> Error {
    let message = "they have changed, so the vendor must be told all of them again, but this conversation's system \
        messages under store: false were not kept; send those again in the input, or keep the instructions as they were";
    Error::new(ErrorKind::HistoryNotStored, message).at("instructions")
}

/// In turns. A vendor may stop showing old messages to its model, so the instructions are repeated.
const REPEAT_EVERY: u32 = 20;
/// Enough for the agents that hand one chat to each other.
const MAX_PROMPTS: usize = 8;

#[cfg(test)]
mod tests {
    use super::InstructionUpdate::{Known, Lines, Whole};
    use super::*;
    use crate::history::system_messages::SystemMessages;

    #[test]
    fn only_lines_that_are_added_or_differ_in_digits_are_sent_alone() {
        let lines = |renumbered: &str, added: &str| Lines { renumbered: renumbered.into(), added: added.into() };
        let history = History::new(SystemMessages::default(), Vec::new()).unwrap();
        for (heard, now, update) in [
            ("Be kind.\nBe brief.\n9:59", "Be kind.\nBe brief.\n10:00", lines("10:00", "")),
            ("9:00\nBe kind.\nBe brief.", "9:01\nBe kind.\nBe brief.\nSmile.", lines("9:01", "Smile.")),
            ("Hi.", "Hi.\n\nA long new message.\n\nIn two parts.", lines("", "A long new message.\n\nIn two parts.")),
            ("Order 1 is paid.", "Order 1 is paid.\nOrder 2 is paid.", lines("", "Order 2 is paid.")),
            ("Be kind.\nBe brief.", " Be kind.\r\n\nBe brief.\n", Known),
            ("Be kind.\nYou may give refunds.\nBe brief.", "Be kind.\nMention the sale.\nBe brief.", Whole),
            ("Be kind.\nBe brief.\nIt is Monday.", "Be kind.\nBe brief.\nIt is Tuesday.", Whole),
            ("Be kind.\nBe brief.\nGive refunds.", "Be kind.\nBe brief.", Whole),
            ("Never:\nlie\nAlways:\nsmile", "Never:\nlie\nrefund\nAlways:\nsmile", Whole),
            ("Be kind and brief.\nAllow 1.\nAllow 2.", "Be kind and brief.\nAllow 1.\nAllow 3.", Whole),
            ("French.\nEnglish.", "English.\nFrench.", Whole),
            ("It is 9:00.", "It is 9:01.", Whole),
            ("", "Be kind.", Whole),
            ("Be kind.", "", Whole),
        ] {
            let heard_before = Instructions::new("", &history, heard, true).heard_after(None, &Whole);
            let instructions = Instructions::new("", &history, now, true);
            assert_eq!(instructions.update(&heard_before, false).unwrap(), update, "{heard:?} to {now:?}");
        }
    }
}
