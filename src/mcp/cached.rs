//! A value that is read from a server, kept, and read again in the background when it is old.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::Endpoint;
use crate::model::CallFailure;
use crate::observe::METRICS;
use crate::sync::lock;

pub(super) struct Cached<T> {
    entry: Arc<Mutex<Option<Entry<T>>>>,
    /// Locked during the first read, so that many turns cause one request.
    first_read: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Entry<T> {
    pub(super) value: T,
    pub(super) fresh_until: Instant,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { entry: Arc::default(), first_read: tokio::sync::Mutex::default() }
    }
}

impl<T: Clone + Send + 'static> Cached<T> {
    /// Returns the entry at once, however old it is. Only if there is none does it wait for `read`.
    pub(super) async fn get<F>(&self, endpoint: &Endpoint, read: impl Fn() -> F) -> Result<Entry<T>, CallFailure>
    where
        F: Future<Output = Result<Entry<T>, CallFailure>> + Send + 'static,
    {
        let known = self.get_and_refresh(endpoint, &read);
        METRICS.cache_read("mcp_tools", known.is_some());
        if let Some(known) = known {
            return Ok(known);
        }
        let _first_read = self.first_read.lock().await;
        if let Some(known) = self.peek() {
            return Ok(known);
        }
        let entry = read().await?;
        *lock(&self.entry) = Some(entry.clone());
        Ok(entry)
    }

    pub(super) fn peek(&self) -> Option<Entry<T>> {
        lock(&self.entry).clone()
    }

    pub(super) fn set_if_empty(&self, entry: Entry<T>) {
        lock(&self.entry).get_or_insert(entry);
    }

    fn get_and_refresh<F>(&self, endpoint: &Endpoint, read: &impl Fn() -> F) -> Option<Entry<T>>
    where
        F: Future<Output = Result<Entry<T>, CallFailure>> + Send + 'static,
    {
        let mut known = lock(&self.entry);
        let known = known.as_mut()?;
        let now = Instant::now();
        if now >= known.fresh_until {
            known.fresh_until = now + REFRESH_INTERVAL;
            let entry = self.entry.clone();
            let host = endpoint.host();
            let reading = read();
            tokio::spawn(async move {
                match reading.await {
                    Ok(fresh) => *lock(&entry) = Some(fresh),
                    Err(failure) => tracing::warn!(host, cause = %failure.message(), "MCP tool list not refreshed"),
                }
            });
        }
        Some(known.clone())
    }
}

/// The least time between two tries at a server that fails. It is longer than a read may take, so only one runs at a time.
const REFRESH_INTERVAL: Duration = Duration::from_secs(15);
