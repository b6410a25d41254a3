//! Makes each call to the storage inside a span, and repeats it through an outage.

use std::time::Duration;

use opentelemetry::KeyValue;
use tokio::time::{Instant, sleep};

use super::{Store, StoreError};
use crate::observe::Span;

impl Store {
    /// Returns the same store, with calls that wait through a restart or a failover. That is for work which has
    /// already cost a vendor turn.
    pub(crate) fn with_retries(&self) -> Self {
        Self { retries: true, ..self.clone() }
    }

    /// Makes a call inside a span of its own.
    pub(super) async fn call<T, F>(&self, operation: &'static str, call: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let span = Span::start(|| format!("store {operation}"));
        span.describe(|| [KeyValue::new("db.operation.name", operation)]);
        let result = self.retrying(call).await.inspect_err(StoreError::count);
        // A conflict is an answer, which its caller expects.
        if result.as_ref().is_err_and(|cause| !matches!(cause, StoreError::Conflict(_))) {
            span.fail("store_error");
        }
        tracing::trace!(operation, is_ok = result.is_ok(), "store call");
        result
    }

    /// Makes a call, and repeats it while the store is unavailable if this handle retries.
    ///
    /// A commit that got no answer is always repeated, since only that shows whether it was made.
    async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let deadline = Instant::now() + MAX_RETRY_TIME;
        let mut pause = Duration::from_millis(20);
        let mut is_in_doubt = false;
        loop {
            let cause = match call().await {
                Err(StoreError::InDoubt(cause)) => {
                    is_in_doubt = true;
                    cause
                }
                Err(StoreError::Unavailable(cause)) if self.retries || is_in_doubt => cause,
                result => return result,
            };
            if Instant::now() >= deadline {
                return Err(if is_in_doubt { StoreError::InDoubt(cause) } else { StoreError::Unavailable(cause) });
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

/// Longer than a failover takes with Redis Cluster's default timeout of 15 s.
const MAX_RETRY_TIME: Duration = Duration::from_secs(20);
