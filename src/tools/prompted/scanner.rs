//! Separates a model's calls from its text, however the reply is split into chunks.
//!
//! Text passes on at once. Only blank space, and an end that may open a call, wait for the next character. All that
//! follows the first call is dropped, since a hosted agent takes no stop sequence and may invent the result.

use super::block::CallJson;
use super::nonce::{Nonce, NonceFilter, is_start_of};
use crate::model::Violation;
use crate::tools::VendorCall;

pub(crate) struct CallScanner<'a> {
    nonce: &'a Nonce,
    call_label: String,
    result_label: String,
    state: State,
    /// The blank space at the end of the text so far. It is dropped if a call follows.
    space: String,
    /// What follows that space, if it may be the opening of a call.
    opening: String,
    /// Whether nothing but space stands before `opening` on its line.
    is_line_start: bool,
    /// The last characters that have proved to be text.
    recent: String,
    is_in_think_tags: bool,
    /// The text that has yet to be returned.
    text: String,
    filter: NonceFilter<'a>,
    calls: Vec<VendorCall>,
    violation: Option<Violation>,
}

enum State {
    Text,
    AfterLabel,
    Json(CallJson),
    /// Another call may follow in the same block.
    AfterJson,
    /// The rest of the reply does not count.
    Ended,
}

enum Match {
    No,
    Partial,
    Whole,
}

impl<'a> CallScanner<'a> {
    pub(crate) fn new(nonce: &'a Nonce) -> Self {
        Self {
            nonce,
            call_label: nonce.call_label(),
            result_label: nonce.result_label(),
            state: State::Text,
            space: String::new(),
            opening: String::new(),
            is_line_start: true,
            recent: String::new(),
            is_in_think_tags: false,
            text: String::new(),
            filter: NonceFilter::new(nonce),
            calls: Vec::new(),
            violation: None,
        }
    }

    /// Takes the next chunk, and returns the text that is now known to be no part of a call.
    pub(crate) fn feed(&mut self, chunk: &str) -> String {
        chunk.chars().for_each(|character| self.push(character));
        self.filter.feed(&std::mem::take(&mut self.text))
    }

    /// Notes that a message has ended, and returns the text that was withheld.
    pub(crate) fn end_message(&mut self) -> String {
        let opening = std::mem::take(&mut self.opening);
        self.pass_space();
        opening.chars().for_each(|character| self.pass(character));
        self.is_line_start = true;
        self.feed("") + &self.filter.take_withheld()
    }

    /// Returns the reply's calls, or what is wrong with one of them. Its last message must have ended.
    pub(crate) fn take_calls(&mut self) -> Result<Vec<VendorCall>, Violation> {
        match std::mem::replace(&mut self.state, State::Ended) {
            State::AfterLabel => self.read(&CallJson::default()),
            State::Json(json) => self.read(&json),
            State::Text | State::AfterJson | State::Ended => {}
        }
        self.violation.take().map_or_else(|| Ok(std::mem::take(&mut self.calls)), Err)
    }

    fn push(&mut self, character: char) {
        match &mut self.state {
            State::Text => self.push_text(character),
            // Some models write the label on a line of its own, and open a `json` block under it.
            State::AfterLabel if character.is_whitespace() || ":`json".contains(character) => {}
            State::AfterJson if character.is_whitespace() || character == ',' => {}
            State::AfterJson if !matches!(character, '{' | '[') => {
                self.state = State::Text;
                self.is_line_start = true;
                self.push_text(character);
            }
            State::AfterLabel | State::AfterJson => {
                self.state = State::Json(CallJson::default());
                self.push(character);
            }
            State::Json(json) => {
                if json.push(character) {
                    let json = std::mem::take(json);
                    self.read(&json);
                }
            }
            State::Ended => {}
        }
    }

    fn push_text(&mut self, character: char) {
        self.opening.push(character);
        while !self.opening.is_empty() {
            match self.match_opening() {
                Match::Partial => return,
                Match::Whole => return self.open_call(),
                Match::No => {}
            }
            let first = self.opening.remove(0);
            if first.is_whitespace() {
                self.is_line_start |= first == '\n';
                self.space.push(first);
            } else {
                self.is_line_start = false;
                self.pass_space();
                self.pass(first);
            }
        }
    }

    /// A call opens with its label after a fence, or at the start of a line. In a sentence the label is only named.
    fn match_opening(&self) -> Match {
        let after_fence = self.opening.trim_start_matches('`');
        let label = match self.opening.len() - after_fence.len() {
            0 if self.is_line_start => after_fence,
            1 | 2 if after_fence.is_empty() => return Match::Partial,
            0..=2 => return Match::No,
            _ if "json".starts_with(after_fence) => "",
            _ => after_fence.strip_prefix("json").unwrap_or(after_fence).trim_start(),
        };
        if self.opening.len() - label.len() > MAX_BYTES_BEFORE_LABEL || !is_start_of(&self.call_label, label) {
            return Match::No;
        }
        if label.len() == self.call_label.len() { Match::Whole } else { Match::Partial }
    }

    fn open_call(&mut self) {
        self.opening.clear();
        self.space.clear();
        self.state = State::AfterLabel;
        if self.is_in_think_tags {
            self.fail(Violation::CallInReasoning);
        }
    }

    fn read(&mut self, json: &CallJson) {
        match json.calls(self.nonce) {
            Ok(calls) => {
                self.calls.extend(calls);
                self.state = State::AfterJson;
            }
            Err(violation) => self.fail(violation),
        }
    }

    fn fail(&mut self, violation: Violation) {
        self.violation = Some(violation);
        self.state = State::Ended;
    }

    fn pass_space(&mut self) {
        std::mem::take(&mut self.space).chars().for_each(|character| self.pass(character));
    }

    /// Takes a character that has proved to be text.
    fn pass(&mut self, character: char) {
        if self.recent.len() == 2 * RECENT_BYTES {
            self.recent.drain(..RECENT_BYTES);
        }
        self.recent.push(if character.is_ascii() { character.to_ascii_lowercase() } else { '?' });
        if self.recent.ends_with("<think>") && !self.recent.ends_with("`<think>") {
            self.is_in_think_tags = true;
        } else if self.recent.ends_with("</think>") {
            self.is_in_think_tags = false;
        }

        if self.calls.is_empty() {
            self.text.push(character);
        } else if self.recent.ends_with(&self.result_label) {
            // The model has invented a result, and any later call would rest on that.
            self.state = State::Ended;
        }
    }
}

const MAX_BYTES_BEFORE_LABEL: usize = 16;
/// Enough for a label or a tag.
const RECENT_BYTES: usize = 32;
