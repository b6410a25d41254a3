//! Where a turn's events go: a client's connection, or the log of a background job.

use async_trait::async_trait;

use crate::model::{Error, EventSink, FinishedTurn, TurnFacts};
use crate::store::{Commit, EndUsers};

/// A sink collects events without waiting, and passes them on when it is flushed. One that only wants the whole
/// answer ignores them, and waits for [`Self::end`].
#[async_trait]
pub(crate) trait Sink: EventSink + Send {
    /// Passes on the events so far. Until the first flush, a failure can still be reported in place of them.
    async fn flush(&mut self, facts: &TurnFacts) -> Result<(), Error>;

    /// Completes when nobody wants the answer any more, and says why. The turn then stops.
    async fn closed(&mut self) -> Error;

    /// Whether the turn's answer is to be kept under an idempotency key.
    fn has_idempotency_key(&self) -> bool {
        false
    }

    /// Learns, before the first event, whose erasure must find what it stores.
    fn set_end_users(&mut self, _end_users: EndUsers) {}

    /// Notes durably that the turn is about to call a server, after which it must not be run again.
    async fn before_first_tool_call(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Adds to the turn's commit whatever must be written or checked in the same atomic step.
    fn amend(&self, commit: Commit, _turn: &FinishedTurn) -> Result<Commit, Error> {
        Ok(commit)
    }

    /// Passes on the last events, or the error. The turn holds no lock by now.
    async fn end(self: Box<Self>, facts: &TurnFacts, ending: Result<&FinishedTurn, &Error>);
}
