//! A turn's clocks: the limits on the vendor, the held status, and heartbeats.

use std::pin::{Pin, pin};
use std::time::Duration;

use hyper::StatusCode;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};

use super::route::Route;
use super::{Report, Sink};
use crate::config::{Pacing, Timeouts};
use crate::error::Error;
use crate::responses::Emitter;

pub(super) struct Pacer<'a, 'e, S> {
    sink: &'a mut S,
    pub(super) emitter: &'a mut Emitter<'e>,
    pub(super) report: &'a mut Report,
    timeouts: Timeouts,
    heartbeat: Duration,
    deadline: Instant,
    /// When the client is next due to hear something.
    next_beat: Instant,
    /// The opening events are still waiting, and serve as the first heartbeat.
    holding: bool,
    /// Whether the reply's headers have left with the name of who answers.
    has_named: bool,
    has_unflushed: bool,
    timer: Pin<Box<Sleep>>,
    cut_off: Pin<Box<WaitForCancellationFuture<'a>>>,
}

/// Which limit a wait for the vendor is under, beside the overall one.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    FirstByte,
    Idle,
}

impl<'a, 'e, S: Sink> Pacer<'a, 'e, S> {
    pub(super) fn new(
        sink: &'a mut S,
        emitter: &'a mut Emitter<'e>,
        report: &'a mut Report,
        pacing: Pacing,
        cut_off: &'a CancellationToken,
    ) -> Self {
        let now = Instant::now();
        let next_beat = now + pacing.hold.min(pacing.heartbeat);
        Self {
            sink,
            emitter,
            report,
            timeouts: Timeouts::default(),
            heartbeat: pacing.heartbeat,
            deadline: now,
            next_beat,
            holding: true,
            has_named: false,
            has_unflushed: false,
            timer: Box::pin(sleep_until(next_beat)),
            cut_off: Box::pin(cut_off.cancelled()),
        }
    }

    /// Starts a vendor's clocks. It `is_last` if no other could take its place.
    pub(super) fn begin(&mut self, route: &Route, is_last: bool) {
        self.timeouts = route.lender.vendor.timeouts;
        self.deadline = Instant::now() + self.timeouts.overall;
        self.report.routed(route, is_last);
    }

    /// Drops the answer so far, unless some of it has reached the client. Returns whether another vendor may begin.
    pub(super) fn starts_over(&mut self, is_stream: bool) -> bool {
        let is_bound = is_stream && (self.emitter.has_output() || self.has_named);
        if !is_bound {
            self.emitter.forget_output();
        }
        !is_bound
    }

    /// Waits for the vendor while the client stays and the limits hold.
    pub(super) async fn wait<T>(&mut self, wait: Wait, vendor: impl Future<Output = T>) -> Result<T, Error> {
        let (limit, setting) = match wait {
            Wait::FirstByte => (self.timeouts.first_byte, "first_byte"),
            Wait::Idle => (self.timeouts.idle, "idle"),
        };
        let mut now = Instant::now();
        let silence_ends = now + limit;
        let mut vendor = pin!(vendor);
        loop {
            if now >= self.deadline {
                return Err(timed_out("did not finish within", self.timeouts.overall, "overall"));
            } else if now >= silence_ends {
                return Err(timed_out("was silent for", limit, setting));
            } else if now >= self.next_beat {
                if !self.holding {
                    self.emitter.heartbeat(self.sink);
                }
                self.flush().await?;
            }
            self.timer.as_mut().reset(self.next_beat.min(silence_ends).min(self.deadline));
            tokio::select! {
                biased;
                departed = self.sink.departed() => return Err(departed.into()),
                output = &mut vendor => return Ok(output),
                () = &mut self.cut_off => return Err(Error::shutting_down()),
                () = &mut self.timer => now = Instant::now(),
            }
        }
    }

    /// Adds to the answer. The events leave with the next flush.
    pub(super) fn emit(&mut self, emit: impl FnOnce(&mut Emitter<'e>, &mut S)) {
        (self.report.accepted, self.has_unflushed) = (true, true);
        emit(self.emitter, self.sink);
    }

    pub(super) async fn flush_output(&mut self) -> Result<(), Error> {
        if self.has_unflushed { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.sink.flush(self.report).await?;
        self.has_named |= self.holding && self.report.answered_by().is_some();
        (self.holding, self.has_unflushed) = (false, false);
        self.next_beat = Instant::now() + self.heartbeat;
        Ok(())
    }
}

fn timed_out(what: &str, limit: Duration, setting: &str) -> Error {
    let error = Error::vendor("vendor_timeout", format!("the vendor {what} {limit:?} (timeouts.{setting})"));
    Error { status: StatusCode::GATEWAY_TIMEOUT, ..error }
}
