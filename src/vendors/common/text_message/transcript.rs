//! The earlier turns that a vendor's conversation has not heard, and which of them go when they do not fit.

use super::items::ItemWriter;
use crate::model::{Item, Phrasebook};
use crate::vendors::Prompt;

pub(super) struct Transcript<'a> {
    entries: Vec<TranscriptEntry<'a>>,
    pub(super) truncated: bool,
}

/// A user's message, or a reply with its results. Truncation keeps or drops it whole.
struct TranscriptEntry<'a> {
    items: &'a [Item],
    text: String,
    is_question: bool,
}

impl<'a> Transcript<'a> {
    pub(super) fn new(past: &'a [Item], prompt: &Prompt<'_>, writer: &mut ItemWriter<'a>) -> Self {
        let groups = past.chunk_by(|last, next| !prompt.is_question(next) && (last.is_reply() || !next.is_reply()));
        let entry = |items: &'a [Item]| TranscriptEntry {
            items,
            text: writer.items(items),
            is_question: items.iter().any(|item| prompt.is_question(item)),
        };
        Self { entries: groups.map(entry).collect(), truncated: false }
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &'a Item> {
        self.entries.iter().flat_map(|entry| entry.items)
    }

    /// Drops the oldest entries until `excess` characters have gone. Returns whether any could go.
    pub(super) fn drop_oldest(&mut self, prompt: &Prompt<'_>, new: &[Item], mut excess: usize) -> bool {
        let count_before = self.entries.len();
        // New results make no sense without their calls, nor a tool loop without its question.
        let mut needed = Vec::new();
        if new.iter().any(|item| prompt.is_result(item)) {
            needed.extend(count_before.checked_sub(1));
        }
        if !new.iter().any(|item| prompt.is_question(item)) {
            needed.extend(self.entries.iter().rposition(|entry| entry.is_question));
        }

        // A reply goes with its question.
        let mut question_stays = true;
        for (index, entry) in std::mem::take(&mut self.entries).into_iter().enumerate() {
            let stays = needed.contains(&index) || (excess == 0 && (entry.is_question || question_stays));
            if entry.is_question {
                question_stays = stays;
            }
            if stays {
                self.entries.push(entry);
            } else {
                excess = excess.saturating_sub(entry.text.chars().count());
                self.truncated = true;
            }
        }
        self.entries.len() < count_before
    }

    pub(super) fn section(&self, phrases: &Phrasebook) -> String {
        let entries: String = self.entries.iter().map(|entry| entry.text.as_str()).collect();
        if entries.is_empty() {
            return entries;
        }
        let headings = &phrases.headings;
        let start = if self.truncated { &headings.truncated_transcript } else { &headings.transcript };
        format!("{start}\n\n{entries}{}\n\n", headings.transcript_end)
    }
}
