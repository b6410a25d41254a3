//! The notes of one recording. Where there are too many, the first and the last stay.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::search::Query;
use super::secrets::Redacted;
use crate::model::shortened;

#[derive(Default)]
pub(super) struct Notes {
    /// Each direction has its own size limit, so that a long stream evicts no decision.
    by_direction: [FirstAndLast; DIRECTIONS],
    count: usize,
    /// How many notes were evicted.
    pub(super) omitted: usize,
}

#[derive(Default)]
struct FirstAndLast {
    first: Vec<Note>,
    first_bytes: usize,
    last: VecDeque<Note>,
    last_bytes: usize,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    /// The client's headers that affect a turn.
    Headers,
    FromClient,
    ToVendor,
    FromVendor,
    /// An event of a stream.
    ToClient,
    /// The HTTP status, with the body unless that is a stream.
    Response,
    /// What the bridge decided, and why.
    Decision,
    /// A call that the bridge ran, or its result.
    Tool,
}

/// The part of a note that is kept even under `store: false`.
#[derive(Serialize)]
pub(super) struct Heading {
    pub(super) direction: Direction,
    pub(super) title: String,
    /// Which of the request's turns it belongs to.
    pub(super) turn: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) call_id: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Note {
    /// Its index among all the notes. Evicted ones leave gaps.
    number: usize,
    at_ms: f64,
    #[serde(flatten)]
    heading: Heading,
    content: Option<String>,
    /// How the content differs from what was sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<&'static str>,
}

impl Notes {
    pub(super) fn add(&mut self, heading: Heading, at: Duration, content: Option<Redacted>) {
        let keeps_content = content.is_some();
        let Redacted { text, has_hidden, has_replaced } = content.unwrap_or_default();
        let is_shortened = text.len() > MAX_NOTE_BYTES;
        let changes = [(has_hidden, "hidden"), (has_replaced, "replaced"), (is_shortened, "shortened")];
        let changes = changes.into_iter().filter_map(|(applies, change)| applies.then_some(change)).collect();
        let content = keeps_content.then(|| if is_shortened { shorter(&text) } else { text });
        let direction = heading.direction;
        let note = Note { number: self.count, at_ms: at.as_secs_f64() * 1000.0, heading, content, changes };
        self.count += 1;
        self.omitted += self.by_direction[direction as usize].push(note);
    }

    pub(super) fn in_order(&self) -> Vec<&Note> {
        let mut notes: Vec<&Note> =
            self.by_direction.iter().flat_map(|kept| kept.first.iter().chain(&kept.last)).collect();
        notes.sort_unstable_by_key(|note| note.number);
        notes
    }

    pub(super) fn find(&self, query: &Query) -> Option<String> {
        self.in_order().into_iter().flat_map(Note::texts).find_map(|text| query.find(text))
    }
}

impl FirstAndLast {
    /// Returns how many notes were evicted for this one.
    fn push(&mut self, note: Note) -> usize {
        if self.first_bytes < BYTES_PER_END {
            self.first_bytes += note.bytes();
            self.first.push(note);
            return 0;
        }
        self.last_bytes += note.bytes();
        self.last.push_back(note);
        let mut evicted = 0;
        while self.last_bytes > BYTES_PER_END
            && self.last.len() > 1
            && let Some(oldest) = self.last.pop_front()
        {
            self.last_bytes -= oldest.bytes();
            evicted += 1;
        }
        evicted
    }
}

impl Heading {
    pub(super) fn new(direction: Direction, title: impl Display, turn: Option<u16>) -> Self {
        Self { direction, title: shortened(&title.to_string(), MAX_TITLE_CHARS), turn, call_id: None }
    }
}

impl Note {
    fn texts(&self) -> impl Iterator<Item = &str> {
        [&self.heading.title].into_iter().chain(&self.heading.call_id).chain(&self.content).map(String::as_str)
    }

    fn bytes(&self) -> usize {
        NOTE_OVERHEAD + self.texts().map(str::len).sum::<usize>()
    }
}

/// Shortens a text to fit a note. JSON stays JSON: it loses the ends of its long strings and the middle of its long lists.
fn shorter(text: &str) -> String {
    if let Ok(mut json) = serde_json::from_str::<Value>(text) {
        for (max_chars, max_entries) in [(10_000, usize::MAX), (200, usize::MAX), (200, 200), (50, 10)] {
            shorten(&mut json, max_chars, max_entries);
            let shorter = json.to_string();
            if shorter.len() <= MAX_NOTE_BYTES {
                return shorter;
            }
        }
    }
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_NOTE_BYTES));
    format!("{kept}… ({} more bytes)", rest.len())
}

fn shorten(json: &mut Value, max_chars: usize, max_entries: usize) {
    match json {
        Value::String(text) => *text = shortened(text, max_chars),
        Value::Object(fields) => fields.values_mut().for_each(|value| shorten(value, max_chars, max_entries)),
        Value::Array(entries) => {
            if entries.len() > max_entries {
                entries.splice(max_entries / 2..entries.len() - max_entries / 2, ["…".into()]);
            }
            entries.iter_mut().for_each(|value| shorten(value, max_chars, max_entries));
        }
        _ => {}
    }
}

const DIRECTIONS: usize = Direction::Tool as usize + 1;
const MAX_NOTE_BYTES: usize = 1 << 20;
const BYTES_PER_END: usize = 256 << 10;
const MAX_TITLE_CHARS: usize = 400;
const NOTE_OVERHEAD: usize = 128;
