//! Reads the text of a reply from its deltas, its finished items, or both.

use serde::Deserialize;
use serde_json::Value;

use super::logprobs;
use crate::model::{Citation, Phase};
use crate::vendors::{Prompt, Step};

/// Reads one kind of text, the answer or the reasoning, and passes each piece of it on once.
pub(in crate::vendors) struct TextDecoder {
    kind: Kind,
    /// A client that gave the vendor hosted tools can fetch the files that they cite.
    pub(in crate::vendors) keeps_files: bool,
    /// The phase of the item that is being read.
    phase: Option<Phase>,
    /// Whether the next text is the first of its message, or of its part of the reasoning.
    is_at_start: bool,
    /// What deltas have brought of items that are not finished yet.
    open: String,
    /// The length of the text that we are adding to.
    chars: usize,
    /// Whether the deltas of the unfinished items have brought their tokens.
    has_logprobs: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Answer(Layout),
    Reasoning,
}

/// What becomes of a reply that has several items of text.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::vendors) enum Layout {
    /// Each is a message of its own.
    Separate,
    /// Each is a paragraph of one text.
    Joined,
    /// The same, without the remarks that would spoil a JSON answer.
    JoinedWithoutCommentary,
}

impl Layout {
    pub(in crate::vendors) fn of(prompt: &Prompt<'_>) -> Self {
        if prompt.wants_json() {
            Self::JoinedWithoutCommentary
        } else if prompt.single_message {
            Self::Joined
        } else {
            Self::Separate
        }
    }
}

impl TextDecoder {
    pub(in crate::vendors) fn answer(layout: Layout) -> Self {
        Self::new(Kind::Answer(layout))
    }

    pub(in crate::vendors) fn reasoning() -> Self {
        Self::new(Kind::Reasoning)
    }

    fn new(kind: Kind) -> Self {
        Self {
            kind,
            keeps_files: false,
            phase: None,
            is_at_start: true,
            open: String::new(),
            chars: 0,
            has_logprobs: false,
        }
    }

    pub(in crate::vendors) fn has_begun(&self) -> bool {
        self.chars > 0
    }

    /// Notes that a new item or part starts.
    pub(in crate::vendors) fn begin(&mut self, item: &Value) {
        self.phase = Phase::deserialize(&item["phase"]).ok();
        self.is_at_start = true;
    }

    /// Notes that what follows belongs to another item of ours.
    pub(in crate::vendors) fn restart(&mut self) {
        self.chars = 0;
    }

    pub(in crate::vendors) fn delta(&mut self, delta: String, steps: &mut Vec<Step>) {
        if !self.is_left_out() {
            self.open.push_str(&delta);
            self.emit(delta, steps);
        }
    }

    /// Reads the log probabilities that come with the next delta.
    pub(in crate::vendors) fn delta_logprobs(&mut self, list: &Value, steps: &mut Vec<Step>) {
        let tokens = logprobs::read(list);
        if !tokens.is_empty() && !self.is_left_out() {
            self.has_logprobs = true;
            steps.push(Step::Logprobs(tokens));
        }
    }

    /// Adds what the deltas left out of a finished item's parts. Returns false if they contradict it.
    pub(in crate::vendors) fn finish(&mut self, item: &Value, parts: &Value, steps: &mut Vec<Step>) -> bool {
        if self.open.is_empty() {
            self.begin(item);
        }
        let mut agrees = true;
        if !self.is_left_out() {
            // Some servers write a single part without the array around it.
            for part in parts.as_array().map_or(std::slice::from_ref(parts), Vec::as_slice) {
                agrees &= self.finish_part(part, steps);
            }
        }
        // Deltas that have run ahead of this item are in the same message of ours, which therefore goes on.
        if self.kind == Kind::Answer(Layout::Separate) && !self.is_at_start && self.open.is_empty() {
            steps.push(Step::MessageEnd);
        }
        self.has_logprobs &= !self.open.is_empty();
        self.begin(&Value::Null);
        agrees
    }

    fn finish_part(&mut self, part: &Value, steps: &mut Vec<Step>) -> bool {
        let refusal = part["refusal"].as_str().filter(|refusal| !refusal.is_empty());
        let Some(text) = refusal.or(part["text"].as_str()).or(part.as_str()) else { return true };
        match self.kind {
            Kind::Answer(_) if refusal.is_some() => steps.push(Step::Refusal),
            Kind::Answer(_) if part["type"] == "reasoning_text" => return true,
            Kind::Reasoning if self.open.is_empty() => self.is_at_start = true,
            Kind::Answer(_) | Kind::Reasoning => {}
        }
        if !self.has_logprobs {
            let tokens = logprobs::read(&part["logprobs"]);
            steps.extend((!tokens.is_empty()).then_some(Step::Logprobs(tokens)));
        }
        let streamed = std::mem::take(&mut self.open);
        let mut agrees = true;
        if let Some(later) = streamed.strip_prefix(text) {
            later.clone_into(&mut self.open);
        } else if let Some(unsent) = text.strip_prefix(&streamed) {
            self.emit(unsent.to_owned(), steps);
        } else {
            agrees = false;
        }

        if let Some(annotations) = part["annotations"].as_array().filter(|all| !all.is_empty()) {
            let start = self.chars.saturating_sub(self.open.chars().count() + text.chars().count());
            let citations = annotations.iter().filter_map(|note| citation(note, start, self.keeps_files));
            steps.extend(citations.map(Step::Citation));
        }
        agrees
    }

    fn is_left_out(&self) -> bool {
        self.kind == Kind::Answer(Layout::JoinedWithoutCommentary) && self.phase == Some(Phase::Commentary)
    }

    fn emit(&mut self, mut text: String, steps: &mut Vec<Step>) {
        if text.is_empty() {
            return;
        }
        if std::mem::take(&mut self.is_at_start) {
            match self.kind {
                Kind::Answer(Layout::Separate) => {
                    self.restart();
                    steps.push(Step::MessageStart(self.phase));
                }
                Kind::Answer(Layout::Joined | Layout::JoinedWithoutCommentary) => {
                    steps.extend(self.phase.map(Step::Phase));
                    if self.has_begun() {
                        text.insert_str(0, "\n\n");
                    }
                }
                Kind::Reasoning => steps.push(Step::ReasoningPart),
            }
        }
        self.chars += text.chars().count();
        steps.push(if self.kind == Kind::Reasoning { Step::Reasoning(text) } else { Step::Text(text) });
    }
}

/// Reads an annotation of a text that starts `start` characters into the answer.
pub(in crate::vendors) fn citation(annotation: &Value, start: usize, keeps_files: bool) -> Option<Citation> {
    let text = |field: &str| annotation[field].as_str();
    let index = |field: &str| usize::try_from(annotation[field].as_u64()?).ok()?.checked_add(start);
    match text("url") {
        Some(url) => Some(Citation {
            span: index("start_index").zip(index("end_index")),
            ..Citation::link(text("title").unwrap_or(url), url.to_owned())
        }),
        None if keeps_files => {
            let mut native = annotation.as_object()?.clone();
            for field in ["index", "start_index", "end_index"] {
                if let Some(moved) = index(field) {
                    native.insert(field.to_owned(), moved.into());
                }
            }
            Some(Citation { native: Some(native), ..Citation::of_file(text("filename").unwrap_or_default()) })
        }
        None => text("filename").map(Citation::of_file),
    }
}
