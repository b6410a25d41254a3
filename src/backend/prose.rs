//! Joins the items of an OpenAI-style reply into one text, from their deltas or from the finished items.

use serde_json::Value;

use super::Step;
use crate::item::Citation;
use crate::outcome::Usage;

pub(super) struct Prose {
    step: fn(String) -> Step,
    /// Under `text.format` a remark would spoil the JSON.
    drops_commentary: bool,
    /// A client that gave the vendor hosted tools can fetch the files that they cite.
    pub(super) keeps_files: bool,
    is_muted: bool,
    needs_break: bool,
    /// What deltas have brought of items that are not finished yet.
    open: String,
    chars: usize,
}

impl Prose {
    pub(super) fn answer(drops_commentary: bool) -> Self {
        Self {
            step: Step::Text,
            drops_commentary,
            keeps_files: false,
            is_muted: false,
            needs_break: false,
            open: String::new(),
            chars: 0,
        }
    }

    pub(super) fn reasoning() -> Self {
        Self { step: Step::Reasoning, ..Self::answer(false) }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.chars > 0
    }

    /// A new item or part starts, in a paragraph of its own.
    pub(super) fn begin(&mut self, item: &Value) {
        self.is_muted = self.drops_commentary && item["phase"] == "commentary";
        self.needs_break = self.has_begun();
    }

    /// What follows belongs to another item of ours.
    pub(super) fn restart(&mut self) {
        (self.chars, self.needs_break) = (0, false);
    }

    pub(super) fn delta(&mut self, delta: String, steps: &mut Vec<Step>) {
        if !self.is_muted {
            self.open.push_str(&delta);
            self.emit(delta, steps);
        }
    }

    /// Adds what the deltas left out of a finished item's parts. Returns false if they contradict it.
    pub(super) fn finish(&mut self, item: &Value, parts: &Value, steps: &mut Vec<Step>) -> bool {
        let mut agrees = true;
        if self.open.is_empty() {
            self.begin(item);
        }
        for part in parts.as_array().into_iter().flatten().filter(|_| !self.is_muted).collect::<Vec<_>>() {
            steps.extend(part["refusal"].is_string().then_some(Step::Refusal));
            let text = part["text"].as_str().or(part["refusal"].as_str()).unwrap_or_default();
            let open = std::mem::take(&mut self.open);
            match (open.strip_prefix(text), text.strip_prefix(&open)) {
                (Some(later), _) => later.clone_into(&mut self.open),
                (_, Some(unsent)) => self.emit(unsent.to_owned(), steps),
                (None, None) => agrees = false,
            }
            if let Some(annotations) = part["annotations"].as_array().filter(|all| !all.is_empty()) {
                let start = self.chars.saturating_sub(self.open.chars().count() + text.chars().count());
                steps.extend(
                    annotations.iter().filter_map(|note| citation(note, start, self.keeps_files)).map(Step::Citation),
                );
            }
        }
        self.begin(&Value::Null);
        agrees
    }

    fn emit(&mut self, mut text: String, steps: &mut Vec<Step>) {
        if !text.is_empty() {
            if std::mem::take(&mut self.needs_break) {
                text.insert_str(0, "\n\n");
            }
            self.chars += text.chars().count();
            steps.push((self.step)(text));
        }
    }
}

/// An annotation of a text that starts `start` characters into the answer.
pub(super) fn citation(annotation: &Value, start: usize, keeps_files: bool) -> Option<Citation> {
    let text = |field: &str| annotation[field].as_str();
    let index = |field: &str| usize::try_from(annotation[field].as_u64()?).ok()?.checked_add(start);
    match text("url") {
        Some(url) => Some(Citation {
            title: text("title").unwrap_or(url).to_owned(),
            url: url.to_owned(),
            span: index("start_index").zip(index("end_index")),
            native: None,
        }),
        None if keeps_files => {
            let mut native = annotation.as_object()?.clone();
            native.extend(
                ["index", "start_index", "end_index"]
                    .into_iter()
                    .filter_map(|field| Some((field.to_owned(), index(field)?.into()))),
            );
            Some(Citation { native: Some(native), ..Citation::of_file(text("filename").unwrap_or_default()) })
        }
        None => text("filename").map(Citation::of_file),
    }
}

/// A `usage` object whose two counts have these names.
pub(super) fn usage(usage: &Value, [input, output]: [&str; 2]) -> Option<Usage> {
    let detail = |total: &str, part: &str| usage[format!("{total}_details")][part].as_u64().unwrap_or(0);
    Some(Usage {
        input: usage[input].as_u64()?,
        cached: detail(input, "cached_tokens"),
        output: usage[output].as_u64()?,
        reasoning: detail(output, "reasoning_tokens"),
    })
}

pub(super) const TOKENS: [&str; 2] = ["input_tokens", "output_tokens"];
