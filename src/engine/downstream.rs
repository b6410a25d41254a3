//! The client's side of a running turn: its sink, what it has been told so far, and its heartbeats.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Sink;
use crate::config::Pacing;
use crate::model::{ClientTraits, Error, EventSink, FinishedTurn, Notice, TurnEvent, TurnFacts};

pub(super) struct Downstream {
    pub(super) facts: TurnFacts,
    sink: Box<dyn Sink>,
    client: ClientTraits,
    heartbeat: Duration,
    /// When the client is next due to hear something.
    next_heartbeat: Instant,
    /// Whether anything has been flushed. Until then the opening events wait, and serve as the first heartbeat.
    has_flushed: bool,
    /// Whether the first flush told the client which model answers.
    has_named_model: bool,
    has_unflushed_output: bool,
}

impl Downstream {
    pub(super) fn new(sink: Box<dyn Sink>, client: ClientTraits, pacing: Pacing) -> Self {
        Self {
            facts: TurnFacts::default(),
            sink,
            client,
            heartbeat: pacing.heartbeat,
            next_heartbeat: Instant::now() + pacing.hold.min(pacing.heartbeat),
            has_flushed: false,
            has_named_model: false,
            has_unflushed_output: false,
        }
    }

    pub(super) fn sink(&mut self) -> &mut dyn Sink {
        self.sink.as_mut()
    }

    pub(super) fn has_flushed(&self) -> bool {
        self.has_flushed
    }

    pub(super) fn has_named_model(&self) -> bool {
        self.has_named_model
    }

    /// Adds notices to the facts, under the client's names for their fields.
    pub(super) fn add_notices(&mut self, notices: &[Notice]) {
        self.facts.notices.extend(notices.iter().map(|notice| self.client.notice(notice)));
    }

    /// Returns the error under the client's name for its field.
    pub(super) fn client_error(&self, error: Error) -> Error {
        self.client.error(error)
    }

    /// Waits for `work`, and sends heartbeats meanwhile. Fails if the client leaves first.
    pub(super) async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = pin!(work);
        loop {
            if Instant::now() >= self.next_heartbeat {
                if self.has_flushed {
                    self.sink.event(TurnEvent::Heartbeat);
                }
                self.flush().await?;
            }
            tokio::select! {
                biased;
                cause = self.sink.closed() => return Err(cause),
                output = &mut work => return Ok(output),
                () = sleep_until(self.next_heartbeat) => {}
            }
        }
    }

    /// Flushes if the answer has grown since the last flush.
    pub(super) async fn flush_output(&mut self) -> Result<(), Error> {
        if self.has_unflushed_output { self.flush().await } else { Ok(()) }
    }

    pub(super) async fn end(self, ending: Result<&FinishedTurn, &Error>) {
        self.sink.end(&self.facts, ending).await;
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.sink.flush(&self.facts).await?;
        if !self.has_flushed {
            self.has_named_model = self.facts.answered_by.is_some();
        }
        self.has_flushed = true;
        self.has_unflushed_output = false;
        self.next_heartbeat = Instant::now() + self.heartbeat;
        Ok(())
    }
}

impl EventSink for Downstream {
    fn event(&mut self, event: TurnEvent<'_>) {
        self.has_unflushed_output |= !matches!(event, TurnEvent::Started(_));
        self.sink.event(event);
    }
}
