//! Caches settings that were read from a vendor. While they cannot be read, the last ones stand.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// The lock is held during a request to the vendor, so that many turns cause one.
#[derive(Default)]
pub(in crate::vendors) struct SettingsCache<T>(Mutex<Latest<T>>);

#[derive(Default)]
struct Latest<T> {
    /// The default stands for settings that have never been readable.
    settings: T,
    asked_at: Option<Instant>,
}

impl<T: Clone> SettingsCache<T> {
    /// Returns the settings, and first calls `read` if they are old. Those that refuse the turn expire sooner.
    pub(in crate::vendors) async fn get<F: Future<Output = Option<T>>>(
        &self,
        refuses_turn: impl FnOnce(&T) -> bool,
        read: impl FnOnce() -> F,
    ) -> T {
        let mut latest = self.0.lock().await;
        let lifetime = if refuses_turn(&latest.settings) { LIFETIME_AFTER_REFUSAL } else { LIFETIME };
        if latest.asked_at.is_none_or(|asked_at| asked_at.elapsed() >= lifetime) {
            if let Ok(Some(settings)) = Box::pin(timeout(WAIT, read())).await {
                latest.settings = settings;
            }
            latest.asked_at = Some(Instant::now());
        }
        latest.settings.clone()
    }

    pub(in crate::vendors) async fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.0.lock().await.settings);
    }
}

const LIFETIME: Duration = Duration::from_mins(1);
/// Short, since the operator who reads the refusal changes the setting and tries again.
const LIFETIME_AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// The turn goes ahead without the settings after this.
const WAIT: Duration = Duration::from_secs(2);
