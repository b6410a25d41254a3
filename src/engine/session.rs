//! What a turn's rounds with one vendor share.

use tokio::time::Instant;

use super::answer::MadeCall;
use super::threads::ThreadGuard;
use crate::model::{Item, ReplyState, SentCall, Usage};

pub(super) struct Session {
    pub(super) thread: ThreadGuard,
    /// When the vendor's time for the whole turn is over.
    pub(super) deadline: Instant,
    /// The sum of what the vendor has reported.
    pub(super) usage: Option<Usage>,
    /// What the vendor attached to its replies in the rounds so far.
    pub(super) earlier_rounds: Vec<ReplyState>,
    /// The calls of the last round, as the vendor knows them and as items with their results.
    pub(super) sent_calls: Vec<SentCall>,
    pub(super) results: Vec<Item>,
}

impl Session {
    pub(super) fn new(thread: ThreadGuard, deadline: Instant) -> Self {
        Self { thread, deadline, usage: None, earlier_rounds: Vec::new(), sent_calls: Vec::new(), results: Vec::new() }
    }

    pub(super) fn is_first_round(&self) -> bool {
        self.earlier_rounds.is_empty()
    }

    /// Notes a round whose calls the bridge has all answered.
    pub(super) fn next_round(&mut self, state: ReplyState, calls: &[MadeCall], results: Vec<Item>) {
        self.earlier_rounds.push(state);
        self.sent_calls = calls.iter().map(MadeCall::as_sent).collect();
        self.results = results;
    }
}
