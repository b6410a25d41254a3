//! Opens a reply in a task of its own. If the client leaves before the vendor has named its conversation, the task still
//! learns the id, and can stop and delete that conversation.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::reader::Reader;
use crate::model::Error;
use crate::observe::{Recorder, TraceContext};
use crate::vendors::{Fault, Step};

/// A reply that has been read until it named its conversation or failed.
pub(in crate::vendors) struct Opened<D> {
    pub(in crate::vendors) reader: Reader<D>,
    pub(in crate::vendors) steps: Vec<Step>,
    /// How the last read went.
    pub(in crate::vendors) read: Result<(), Fault>,
}

/// Stops and deletes a conversation. It runs when it is dropped, unless it has been disarmed.
pub(in crate::vendors) struct Cleanup(Option<BoxFuture<'static, ()>>);

/// Runs `opening` for at most `limit`. Its cleanup runs only if the caller no longer waits for the result.
pub(in crate::vendors) async fn open<D: Send + 'static>(
    limit: Duration,
    opening: impl Future<Output = Result<(Opened<D>, Cleanup), Fault>> + Send + 'static,
) -> Result<Opened<D>, Fault> {
    let in_time = spawn(timeout(limit, opening)).await.map_err(Error::internal)?;
    let (opened, mut cleanup) = in_time.map_err(|_| Fault::cut_short())??;
    cleanup.0 = None;
    Ok(opened)
}

/// Starts a task whose calls still belong to the turn's trace and recording.
pub(in crate::vendors) fn spawn<F: Future<Output: Send> + Send + 'static>(work: F) -> JoinHandle<F::Output> {
    let traced = TraceContext::scope(TraceContext::current(), work);
    tokio::spawn(Recorder::current().scope(traced))
}

impl Cleanup {
    pub(in crate::vendors) fn new(limit: Duration, work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Some(Box::pin(async move {
            timeout(limit, work).await.ok();
        })))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some(work) = self.0.take() {
            tokio::spawn(work);
        }
    }
}
