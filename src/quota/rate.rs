//! A limit on how often something may happen.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// A bucket that holds a minute's worth and refills evenly. It is kept as the time at which it will be full again.
#[derive(Clone, Default)]
pub(crate) struct Rate(Arc<Mutex<Option<Instant>>>);

impl Rate {
    /// The error is how long to wait.
    pub(crate) fn take_one(&self, per_minute: NonZeroU32) -> Result<(), Duration> {
        const MINUTE: Duration = Duration::from_secs(60);
        let mut full_at = lock(&self.0);
        let now = Instant::now();
        let next = full_at.map_or(now, |at| at.max(now)) + MINUTE / per_minute.get();
        if next > now + MINUTE {
            return Err(next - (now + MINUTE));
        }
        *full_at = Some(next);
        Ok(())
    }
}
