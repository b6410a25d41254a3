//! The store's clock, by which everything expires.
//! It counts the time during which a bridge is running, and short pauses.
//!
//! A long pause cannot be told from a jump of the system's clock, and a jump must not expire anything.

use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::storage::millis;
use crate::sync::lock;

/// A reading of the store's clock, and when it was taken.
pub(super) struct Clock(Mutex<(u64, Instant)>);

/// Both clocks at one moment, in milliseconds. Part of the store's format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Reading {
    pub(super) store: u64,
    pub(super) system: u64,
}

impl Clock {
    /// Goes on from the last reading that was saved.
    pub(super) fn resume(saved: Reading, system_time: u64) -> Self {
        let pause = Duration::from_millis(system_time.saturating_sub(saved.system));
        if pause > MAX_PAUSE {
            let hours = pause.as_secs() / 3600;
            tracing::info!(hours, "the store was not in use, or the clock has jumped; this time expires nothing");
        }
        let counted = if pause > MAX_PAUSE { 0 } else { millis(pause) };
        Self(Mutex::new((saved.store + counted, Instant::now())))
    }

    pub(super) fn now(&self) -> u64 {
        let (time, taken) = *lock(&self.0);
        time + millis(taken.elapsed())
    }

    /// Returns the reading to save in place of an `earlier` one, which may be another replica's.
    pub(super) fn reading_after(&self, earlier: Option<Reading>, system_time: u64) -> Reading {
        let Some(earlier) = earlier else { return Reading { store: self.now(), system: system_time } };
        if earlier.store > self.now() {
            *lock(&self.0) = (earlier.store, Instant::now());
        }
        // If the system's clock has been set back a little, keep the later time. Otherwise the same span could count
        // as a pause twice.
        let was_ahead = (system_time..=system_time + millis(MAX_PAUSE)).contains(&earlier.system);
        Reading { store: self.now(), system: if was_ahead { earlier.system } else { system_time } }
    }
}

const MAX_PAUSE: Duration = Duration::from_hours(1);
