//! Joins a task's artifacts into one answer, and passes each piece of it on once.

use indexmap::IndexMap;
use serde_json::Value;

use super::parts::Parts;
use crate::model::{Error, ErrorKind};
use crate::vendors::{Fault, Step};

/// When an artifact's text is passed on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextTiming {
    Streamed,
    /// At the end, so that the agent may replace it until then.
    AtEnd,
    /// At the end, and only the last piece, since any other would spoil a JSON answer.
    LastOnly,
}

pub(super) struct Artifacts {
    timing: TextTiming,
    all: IndexMap<String, Artifact>,
    /// The index of the one that the client's text ends with.
    current: Option<usize>,
    has_text: bool,
    /// The sum of the artifacts' sizes.
    bytes: usize,
}

#[derive(Default)]
struct Artifact {
    parts: Parts,
    /// The size of the parts that this turn has brought.
    bytes: usize,
    /// How much of its text and data the client has had, in this turn or before the task paused.
    passed_bytes: usize,
    passed_data: usize,
    /// Whether this turn has passed on some of its text.
    is_begun: bool,
    is_complete: bool,
}

impl Artifacts {
    /// `earlier` are those that a paused task had. The client has had them.
    pub(super) fn new(timing: TextTiming, earlier: &Value) -> Self {
        let mut all = IndexMap::new();
        for artifact in earlier.as_array().into_iter().flatten() {
            let parts = Parts::of(artifact);
            let passed =
                Artifact { passed_bytes: parts.text.len(), passed_data: parts.data.len(), ..Artifact::default() };
            all.insert(id(artifact), Artifact { parts, ..passed });
        }
        Self { timing, all, current: None, has_text: false, bytes: 0 }
    }

    pub(super) fn has_text(&self) -> bool {
        self.has_text
    }

    pub(super) fn are_too_large(&self, max_bytes: usize) -> bool {
        self.bytes > max_bytes || self.all.len() > MAX_ARTIFACTS
    }

    pub(super) fn update(&mut self, update: &Value, is_appended: bool, is_complete: bool) -> Result<(), Fault> {
        let parts = Parts::of(update);
        let artifact = self.all.entry(id(update)).or_default();
        artifact.is_complete = is_complete;
        if !is_appended {
            self.bytes -= std::mem::take(&mut artifact.bytes);
        }
        let added_bytes = parts.text.len() + parts.data.iter().map(|data| data.to_string().len()).sum::<usize>();
        artifact.bytes += added_bytes;
        self.bytes += added_bytes;

        if is_appended {
            artifact.parts.text.push_str(&parts.text);
            artifact.parts.data.extend(parts.data);
            return Ok(());
        }
        let passed = artifact.parts.text.get(..artifact.passed_bytes).unwrap_or_default();
        if !parts.text.starts_with(passed) {
            if !artifact.is_begun {
                artifact.passed_bytes = 0;
            } else if parts.text.trim() == passed.trim() {
                return Ok(());
            } else {
                let message = "the agent replaced text that it had streamed; ask for the answer without a stream";
                return Err(Fault::unknown(Error::vendor(ErrorKind::VendorFailed, message)));
            }
        }
        if !parts.data.starts_with(artifact.parts.data.get(..artifact.passed_data).unwrap_or_default()) {
            artifact.passed_data = 0;
        }
        artifact.parts = parts;
        Ok(())
    }

    /// Passes on the text that is ready. The pieces of two artifacts may alternate, so one waits for the other's end.
    pub(super) fn stream(&mut self, steps: &mut Vec<Step>) {
        if self.timing != TextTiming::Streamed {
            return;
        }
        for index in self.current.into_iter().chain(0..self.all.len()) {
            if self.current.is_none_or(|current| current == index || self.all[current].is_complete) {
                self.pass_on(index, steps);
            }
        }
    }

    /// Passes on the rest of the text, and returns the data. Only the task's end shows whether that is a question.
    pub(super) fn finish(&mut self, steps: &mut Vec<Step>) -> Vec<Value> {
        let new_data =
            |artifact: &Artifact| artifact.parts.data.get(artifact.passed_data..).unwrap_or_default().to_vec();
        let mut data: Vec<Value> = self.all.values().flat_map(new_data).collect();
        if self.timing == TextTiming::LastOnly {
            let last = self.all.values().rposition(|artifact| artifact.parts.text.len() > artifact.passed_bytes);
            if let Some(index) = last.filter(|_| data.is_empty()) {
                self.pass_on(index, steps);
            }
            return data.split_off(data.len().saturating_sub(1));
        }
        for index in self.current.into_iter().chain(0..self.all.len()) {
            self.pass_on(index, steps);
        }
        data
    }

    /// Adds text that is in no artifact.
    pub(super) fn add_paragraph(&mut self, text: &str, steps: &mut Vec<Step>) {
        if !text.trim().is_empty() {
            self.current = None;
            self.push(text, true, steps);
        }
    }

    fn pass_on(&mut self, index: usize, steps: &mut Vec<Step>) {
        let is_new_paragraph = self.current != Some(index);
        let artifact = &mut self.all[index];
        let rest = artifact.parts.text.get(artifact.passed_bytes..).unwrap_or_default().to_owned();
        if rest.is_empty() || (is_new_paragraph && rest.trim().is_empty()) {
            return;
        }
        artifact.passed_bytes = artifact.parts.text.len();
        artifact.is_begun = true;
        self.current = Some(index);
        self.push(&rest, is_new_paragraph, steps);
    }

    fn push(&mut self, text: &str, is_new_paragraph: bool, steps: &mut Vec<Step>) {
        let gap = if is_new_paragraph && self.has_text { "\n\n" } else { "" };
        steps.push(Step::Text(format!("{gap}{text}")));
        self.has_text = true;
    }
}

fn id(artifact: &Value) -> String {
    artifact["artifactId"].as_str().unwrap_or_default().chars().take(MAX_ID_CHARS).collect()
}

const MAX_ARTIFACTS: usize = 4096;
const MAX_ID_CHARS: usize = 1024;
