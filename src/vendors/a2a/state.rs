//! What the bridge remembers of a context between turns.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// Stored as words in this order, so that is part of the store's format. An id is empty while it is not known.
#[derive(Clone, Default, PartialEq)]
pub(super) struct State {
    pub(super) context: String,
    /// The latest task in it.
    pub(super) task: String,
    /// Whether that task waits for the user's answer.
    pub(super) is_paused: bool,
    /// Whether the instructions changed with an answer, which has no place for them.
    pub(super) lacks_instructions: bool,
}

impl State {
    pub(super) fn parse(state: &str) -> Self {
        let mut words = state.split(' ');
        let mut word = || percent_decode_str(words.next().unwrap_or_default()).decode_utf8_lossy().into_owned();
        Self { context: word(), task: word(), is_paused: word() == "true", lacks_instructions: word() == "true" }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let context = utf8_percent_encode(&self.context, ESCAPED);
        let task = utf8_percent_encode(&self.task, ESCAPED);
        write!(f, "{context} {task} {} {}", self.is_paused, self.lacks_instructions)
    }
}

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
