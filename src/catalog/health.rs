//! Whether a backend is worth asking. One that keeps failing cools down, and then one request at a time tries it again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Error, ErrorKind, Retry};
use crate::observe::METRICS;
use crate::sync::lock;

pub(crate) struct Health {
    backend: String,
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
    well_since: Instant,
}

/// Leave to ask a backend. While the one for a trial is held, no other is given.
pub(crate) struct Permit(Option<Arc<Health>>);

impl Health {
    pub(super) fn new(backend: &str, cool_down: Duration) -> Arc<Self> {
        METRICS.backend_cooling(backend, false);
        let state = State { failures: 0, cools_until: None, is_on_trial: false, well_since: Instant::now() };
        Arc::new(Self { backend: backend.to_owned(), cool_down, state: Mutex::new(state) })
    }

    /// Returns `None` while the backend cools down, or another request is trying it.
    pub(crate) fn permit(self: &Arc<Self>, now: Instant) -> Option<Permit> {
        let mut state = lock(&self.state);
        let Some(until) = state.cools_until else { return Some(Permit(None)) };
        if state.is_on_trial || now < until {
            return None;
        }
        state.is_on_trial = true;
        Some(Permit(Some(self.clone())))
    }

    /// Notes a whole reply to a request that was sent at `started`.
    pub(crate) fn succeeded(&self, started: Instant) {
        let mut state = lock(&self.state);
        state.failures = 0;
        if state.cools_until.take_if(|until| *until <= started).is_some() {
            state.well_since = started;
            METRICS.backend_cooling(&self.backend, false);
            tracing::info!(backend = self.backend, "backend is well again");
        }
    }

    /// Notes the failure of a request that was sent at `started`. Returns how long the backend cools down for it.
    pub(crate) fn failed(&self, started: Instant, now: Instant, error: &Error) -> Option<Duration> {
        let mut state = lock(&self.state);
        let wait = self.wait_after(&mut state, started, error)?;
        let until = now + wait;
        let is_new = state.cools_until.is_none_or(|earlier| earlier <= started);
        state.cools_until = state.cools_until.max(Some(until));
        if is_new {
            METRICS.backend_cooling(&self.backend, true);
            let outcome = error.kind.code();
            tracing::warn!(backend = self.backend, outcome, seconds = wait.as_secs_f64(), "backend is cooling down");
        }
        Some(wait)
    }

    fn wait_after(&self, state: &mut State, started: Instant, error: &Error) -> Option<Duration> {
        if let (ErrorKind::RateLimited, Retry::After(wait)) = (error.kind, error.retry) {
            return Some(wait.min(MAX_WAIT));
        }
        // One model's wrong target says nothing about the backend's other models.
        let is_of_target = matches!(error.kind, ErrorKind::VendorTargetNotFound | ErrorKind::VendorNotAgent);
        let is_outdated = started < state.cools_until.unwrap_or(state.well_since);
        if !error.kind.is_vendor_failure() || is_of_target || is_outdated {
            return None;
        }
        state.failures = state.failures.saturating_add(1);
        let is_unreachable = matches!(error.kind, ErrorKind::VendorUnreachable | ErrorKind::VendorConnectTimeout);
        (is_unreachable || state.cools_until.is_some() || state.failures >= MAX_FAILURES).then_some(self.cool_down)
    }
}

impl Permit {
    /// Makes one for a backend that is asked although it cools down, because nobody else can answer.
    pub(crate) fn last_resort() -> Self {
        Self(None)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(health) = &self.0 {
            lock(&health.state).is_on_trial = false;
        }
    }
}

const MAX_FAILURES: u32 = 3;
const MAX_WAIT: Duration = Duration::from_hours(24);

#[cfg(test)]
mod tests {
    use super::*;

    const COOL_DOWN: Duration = Duration::from_secs(30);

    /// Also returns the times that lie 0, 1 and 2 cool-downs ahead.
    fn backend() -> (Arc<Health>, [Instant; 3]) {
        let health = Health::new("a", COOL_DOWN);
        let start = Instant::now();
        (health, [0, 1, 2].map(|count| start + count * COOL_DOWN))
    }

    fn cools(health: &Health, started: Instant, now: Instant, kind: ErrorKind) -> bool {
        health.failed(started, now, &Error::vendor(kind, "")).is_some()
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
    fn a_rate_limit_lasts_as_long_as_the_vendor_says() {
        let (health, [start, later, last]) = backend();
        health.failed(start, start, &Error::new(ErrorKind::RateLimited, "").retry(Retry::After(2 * COOL_DOWN)));
        assert!(health.permit(later).is_none() && health.permit(last).is_some());
    }
}
