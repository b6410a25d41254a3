//! The client's side of a running turn: its sink, what it has been told so far, and its heartbeats.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::sink::Sink;
use crate::config::Pacing;
use crate::model::{ClientTraits, Error, EventSink, FinishedTurn, Notice, TurnEvent, TurnFacts, TurnRequest};
use crate::observe::Recorder;

pub(crate) struct Downstream {
    pub(crate) facts: TurnFacts,
    sink: Box<dyn Sink>,
    client: ClientTraits,
    recorder: Recorder,
    /// Whether the client reads the events. Otherwise it gets the finished turn or nothing.
    is_streamed: bool,
    /// Cancelled when the grace period of a shutdown has ended.
    cut_off: CancellationToken,
    heartbeat: Duration,
    /// When the client is next due to hear something.
    next_heartbeat: Instant,
    /// Whether anything has been flushed. Until then the opening events wait, and serve as the first heartbeat.
    has_flushed: bool,
    has_unflushed_output: bool,
}

impl Downstream {
    pub(crate) fn new(sink: Box<dyn Sink>, request: &TurnRequest, pacing: Pacing, cut_off: CancellationToken) -> Self {
        Self {
            facts: TurnFacts::default(),
            sink,
            client: request.client.clone(),
            recorder: Recorder::current(),
            is_streamed: request.is_streamed(),
            cut_off,
            heartbeat: pacing.heartbeat,
            next_heartbeat: Instant::now() + pacing.hold.min(pacing.heartbeat),
            has_flushed: false,
            has_unflushed_output: false,
        }
    }

    pub(crate) fn sink(&mut self) -> &mut dyn Sink {
        self.sink.as_mut()
    }

    pub(crate) fn has_flushed(&self) -> bool {
        self.has_flushed
    }

    /// Adds notices to the facts, under the client's names for their fields.
    pub(crate) fn add_notices(&mut self, notices: &[Notice]) {
        // Each round of a turn gives its notices again.
        let earlier = self.facts.notices.len();
        for notice in notices.iter().map(|notice| self.client.notice(notice)) {
            if !self.facts.notices[..earlier].contains(&notice) {
                self.facts.notices.push(notice);
            }
        }
    }

    /// Returns the error under the client's name for its field.
    pub(crate) fn client_error(&self, error: Error) -> Error {
        self.client.error(error)
    }

    /// Waits for `work`, and sends heartbeats meanwhile. Returns `None` at the deadline.
    ///
    /// Fails if the client leaves first, or the bridge shuts down.
    pub(crate) async fn wait_for<T>(
        &mut self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Error> {
        let cut_off = self.cut_off.clone();
        let mut work = pin!(cut_off.run_until_cancelled(timeout_at(deadline, work)));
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
                output = &mut work => return output.map(Result::ok).ok_or_else(Error::shutting_down),
                () = sleep_until(self.next_heartbeat) => {}
            }
        }
    }

    /// Flushes if the answer has grown since the last flush.
    pub(crate) async fn flush_output(&mut self) -> Result<(), Error> {
        if self.has_unflushed_output { self.flush().await } else { Ok(()) }
    }

    pub(crate) async fn end(self, ending: Result<&FinishedTurn, &Error>) {
        self.sink.end(&self.facts, ending).await;
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.sink.flush(&self.facts).await?;
        self.has_flushed = true;
        self.has_unflushed_output = false;
        self.next_heartbeat = Instant::now() + self.heartbeat;
        Ok(())
    }
}

impl EventSink for Downstream {
    fn event(&mut self, event: TurnEvent<'_>) {
        self.has_unflushed_output |= !matches!(event, TurnEvent::Started(_));
        if self.is_streamed || matches!(event, TurnEvent::Finished(_)) {
            self.recorder.answer(event);
        }
        self.sink.event(event);
    }
}
