//! The notes of one recording. Where there are too many, the first and the last stay.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::Direction;
use crate::model::shortened;

#[derive(Default)]
pub(super) struct Notes {
    /// Each direction has its own room, so that a long stream crowds out no decision.
    by_direction: [Ends; DIRECTIONS],
    count: usize,
    /// How many notes had no room.
    pub(super) omitted: usize,
}

#[derive(Default)]
struct Ends {
    first: Vec<Note>,
    first_bytes: usize,
    last: VecDeque<Note>,
    last_bytes: usize,
}

#[derive(Serialize)]
pub(super) struct Note {
    /// Its place among all the notes, those without room too.
    number: usize,
    at_ms: f64,
    #[serde(rename = "lane")]
    direction: Direction,
    pub(super) title: String,
    pub(super) content: Option<String>,
    /// Whether the content is less than what was sent.
    is_shortened: bool,
}

impl Notes {
    pub(super) fn add(&mut self, direction: Direction, at: Duration, title: String, content: Option<String>) {
        let is_shortened = content.as_ref().is_some_and(|content| content.len() > MAX_NOTE_BYTES);
        let content = if is_shortened { content.map(|content| shorter(&content)) } else { content };
        let note =
            Note { number: self.count, at_ms: at.as_secs_f64() * 1000.0, direction, title, content, is_shortened };
        self.count += 1;

        let ends = &mut self.by_direction[direction as usize];
        if ends.first_bytes < BYTES_PER_END {
            ends.first_bytes += note.bytes();
            return ends.first.push(note);
        }
        ends.last_bytes += note.bytes();
        ends.last.push_back(note);
        while ends.last_bytes > BYTES_PER_END
            && ends.last.len() > 1
            && let Some(oldest) = ends.last.pop_front()
        {
            ends.last_bytes -= oldest.bytes();
            self.omitted += 1;
        }
    }

    pub(super) fn in_order(&self) -> Vec<&Note> {
        let mut notes: Vec<&Note> =
            self.by_direction.iter().flat_map(|ends| ends.first.iter().chain(&ends.last)).collect();
        notes.sort_unstable_by_key(|note| note.number);
        notes
    }
}

impl Note {
    fn bytes(&self) -> usize {
        NOTE_OVERHEAD + self.content.as_ref().map_or(0, String::len)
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
const NOTE_OVERHEAD: usize = 128;
