//! Counts of what is in use, and rates. The limit comes with each request, so a reload can change it under load.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

#[derive(Clone, Default)]
pub(super) struct Pool(Arc<AtomicUsize>);

/// A part of a pool, until it is dropped.
pub(super) struct Share {
    pool: Pool,
    amount: usize,
}

impl Pool {
    pub(super) fn used(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn empty_share(&self) -> Share {
        Share { pool: self.clone(), amount: 0 }
    }

    pub(super) fn take_one(&self, limit: usize) -> Option<Share> {
        let mut share = self.empty_share();
        share.grow(1, limit).then_some(share)
    }
}

impl Share {
    /// Returns whether the pool had room.
    pub(super) fn grow(&mut self, more: usize, limit: usize) -> bool {
        let add = |used: usize| used.checked_add(more).filter(|used| *used <= limit);
        self.pool.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).inspect(|_| self.amount += more).is_ok()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.0.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

/// A bucket that holds a minute's worth and refills evenly. It is kept as the time at which it will be full again.
#[derive(Clone, Default)]
pub(super) struct Rate(Arc<Mutex<Option<Instant>>>);

impl Rate {
    /// The error is how long to wait.
    pub(super) fn take_one(&self, per_minute: NonZeroU32) -> Result<(), Duration> {
        const MINUTE: Duration = Duration::from_secs(60);
        let (mut full_at, now) = (lock(&self.0), Instant::now());
        let next = full_at.map_or(now, |at| at.max(now)) + MINUTE / per_minute.get();
        if next > now + MINUTE {
            return Err(next - (now + MINUTE));
        }
        *full_at = Some(next);
        Ok(())
    }
}
