//! The health of a backend, or of one model at it. One that keeps failing cools down, and then one request at a time
//! tries it again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Error, ErrorKind, Retry};
use crate::observe::METRICS;
use crate::sync::lock;

pub(crate) struct Health {
    backend: String,
    /// Empty if this is about the whole backend.
    model: String,
    cool_down: Duration,
    state: Mutex<State>,
}

struct State {
    /// How many requests have failed since the last success.
    failures: u32,
    /// Set from a cool-down's start until a later request succeeds.
    cools_until: Option<Instant>,
    /// Whether a request is trying it after a cool-down.
    is_on_trial: bool,
    /// A request that began before this says nothing about the present.
    healthy_since: Instant,
}

/// Permission to ask a backend. While the one for a trial is held, no other is given.
#[derive(Default)]
pub(crate) struct Permit(Vec<Arc<Health>>);

/// How a request has failed.
pub(crate) struct Failure<'a> {
    pub(crate) error: &'a Error,
    /// How long the vendor has asked to be left alone.
    pub(crate) retry_after: Option<Duration>,
    pub(crate) started: Instant,
    pub(crate) ended: Instant,
}

impl Health {
    pub(super) fn new(backend: &str, model: &str, cool_down: Duration) -> Arc<Self> {
        METRICS.backend_cooling(backend, model, false);
        let state = State { failures: 0, cools_until: None, is_on_trial: false, healthy_since: Instant::now() };
        Arc::new(Self { backend: backend.to_owned(), model: model.to_owned(), cool_down, state: Mutex::new(state) })
    }

    /// Returns `None` while the backend cools down, or another request is trying it.
    pub(super) fn permit(self: &Arc<Self>, now: Instant) -> Option<Permit> {
        let mut state = lock(&self.state);
        let Some(until) = state.cools_until else { return Some(Permit::default()) };
        if state.is_on_trial || now < until {
            return None;
        }
        state.is_on_trial = true;
        Some(Permit(vec![self.clone()]))
    }

    /// Whether [`Self::permit`] would refuse.
    pub(crate) fn is_cooling(&self, now: Instant) -> bool {
        let state = lock(&self.state);
        state.cools_until.is_some_and(|until| state.is_on_trial || now < until)
    }

    /// Notes a whole reply to a request that was sent at `started`.
    pub(super) fn succeeded(&self, started: Instant) {
        let mut state = lock(&self.state);
        state.failures = 0;
        if state.cools_until.take_if(|until| *until <= started).is_some() {
            state.healthy_since = started;
            METRICS.backend_cooling(&self.backend, &self.model, false);
            tracing::info!(backend = self.backend, model = self.named_model(), "backend has recovered");
        }
    }

    /// Returns how long it cools down for this failure, if at all.
    pub(super) fn failed(&self, failure: &Failure<'_>) -> Option<Duration> {
        let mut state = lock(&self.state);
        let wait = self.wait_after(&mut state, failure)?;
        let is_new = state.cools_until.is_none_or(|earlier| earlier <= failure.started);
        state.cools_until = state.cools_until.max(Some(failure.ended + wait));
        if is_new {
            METRICS.backend_cooling(&self.backend, &self.model, true);
            let outcome = failure.error.kind.code();
            let seconds = wait.as_secs_f64();
            tracing::warn!(
                backend = self.backend,
                model = self.named_model(),
                outcome,
                seconds,
                "backend is cooling down"
            );
        }
        Some(wait)
    }

    fn wait_after(&self, state: &mut State, failure: &Failure<'_>) -> Option<Duration> {
        let kind = failure.error.kind;
        let of_rate_limit = match (kind, failure.error.retry) {
            (ErrorKind::RateLimited, Retry::After(wait)) => Some(wait),
            _ => None,
        };
        if let Some(wait) = of_rate_limit.or(failure.retry_after.filter(|_| kind.is_vendor_failure())) {
            return Some(wait.min(MAX_WAIT));
        }
        // A client's own time limit is often shorter than ours, and then nothing else shows that the vendor hangs.
        let has_hung = kind == ErrorKind::ClientDeparted && failure.ended - failure.started >= LONG_SILENCE;
        // One model's wrong target says nothing about the backend's other models.
        let is_of_target = matches!(kind, ErrorKind::VendorTargetNotFound | ErrorKind::VendorNotAgent);
        let is_outdated = failure.started < state.cools_until.unwrap_or(state.healthy_since);
        if !(kind.is_vendor_failure() || has_hung) || (is_of_target && self.model.is_empty()) || is_outdated {
            return None;
        }
        state.failures = state.failures.saturating_add(1);
        let is_unreachable = matches!(kind, ErrorKind::VendorUnreachable | ErrorKind::VendorConnectTimeout);
        (is_unreachable || state.cools_until.is_some() || state.failures >= MAX_FAILURES).then_some(self.cool_down)
    }

    fn named_model(&self) -> Option<&str> {
        Some(self.model.as_str()).filter(|model| !model.is_empty())
    }
}

impl Permit {
    pub(super) fn and(mut self, mut other: Self) -> Self {
        self.0.append(&mut other.0);
        self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for health in &self.0 {
            lock(&health.state).is_on_trial = false;
        }
    }
}

const LONG_SILENCE: Duration = Duration::from_secs(20);
const MAX_FAILURES: u32 = 3;
const MAX_WAIT: Duration = Duration::from_hours(24);

#[cfg(test)]
mod tests {
    use super::*;

    const COOL_DOWN: Duration = Duration::from_secs(30);

    /// Also returns the times that lie 0, 1 and 2 cool-downs ahead.
    fn backend() -> (Arc<Health>, [Instant; 3]) {
        let health = Health::new("a", "", COOL_DOWN);
        let start = Instant::now();
        (health, [0, 1, 2].map(|count| start + count * COOL_DOWN))
    }

    fn cools(health: &Health, started: Instant, now: Instant, kind: ErrorKind) -> bool {
        health.failed(&Failure { error: &Error::vendor(kind, ""), retry_after: None, started, ended: now }).is_some()
    }

    #[test]
    fn three_failures_in_a_row_cool_it_down_and_then_one_request_at_a_time_tries_it() {
        let (health, [start, later, last]) = backend();
        let fail = |now| cools(&health, now, now, ErrorKind::VendorFailed);
        assert_eq!([fail(start), fail(start)], [false, false]);
        health.succeeded(start);
        assert_eq!([fail(start), fail(start), fail(start)], [false, false, true]);
        assert!(health.permit(start).is_none());

        let trial = health.permit(later).unwrap();
        assert!(health.permit(later).is_none());
        assert!(fail(later));
        drop(trial);
        assert!(health.permit(later).is_none());

        drop(health.permit(last).unwrap());
        let _trial = health.permit(last).unwrap();
        health.succeeded(last);
        assert!([health.permit(last), health.permit(last)].iter().all(Option::is_some));
    }

    #[test]
    fn requests_from_before_a_cool_down_neither_end_it_nor_start_another() {
        let (health, [start, later, last]) = backend();
        assert!(cools(&health, start, start, ErrorKind::VendorUnreachable));
        health.succeeded(start);
        assert!(health.permit(start).is_none());

        assert!(!cools(&health, start, later, ErrorKind::VendorTimeout));
        health.succeeded(later);
        assert!((0..5).all(|_| !cools(&health, start, last, ErrorKind::VendorTimeout)));
    }

    #[test]
    fn clients_that_leave_count_as_failures_only_after_a_long_silence() {
        let (health, [start, later, _]) = backend();
        let leave = |at| cools(&health, start, at, ErrorKind::ClientDeparted);
        assert!((0..5).all(|_| !leave(start + LONG_SILENCE / 2)));
        assert_eq!([leave(later), leave(later), leave(later)], [false, false, true]);
    }

    #[test]
    fn a_rate_limit_lasts_as_long_as_the_vendor_says() {
        let (health, [start, later, last]) = backend();
        let error = Error::new(ErrorKind::RateLimited, "").retry(Retry::After(2 * COOL_DOWN));
        health.failed(&Failure { error: &error, retry_after: None, started: start, ended: start });
        assert!(health.permit(later).is_none() && health.permit(last).is_some());
    }
}
