//! The work that the server does between requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::State;

/// Runs until it is dropped.
pub(super) async fn run(state: Arc<State>) {
    tokio::join!(
        sweep(state.clone()),
        delete_at_vendors(state.clone()),
        follow_erasures(state.clone()),
        follow_job_stops(state),
        give_back_memory()
    );
}

/// Removes the histories that have expired or exceed a limit, and ends idle MCP sessions, at least every minute.
async fn sweep(state: Arc<State>) {
    loop {
        match state.serving().engine.store.sweep().await {
            Ok(true) => {
                tokio::task::yield_now().await;
                continue;
            }
            Ok(false) => {}
            Err(cause) => {
                cause.count();
                tracing::warn!(%cause, "cannot sweep the store");
            }
        }
        state.serving().engine.mcp_client.end_idle_sessions();
        crate::observe::report_dropped_log_lines();
        sleep(state.serving().engine.store.sweep_interval()).await;
    }
}

/// Has vendors delete what is queued: at once for this process's entries, and soon for any other.
async fn delete_at_vendors(state: Arc<State>) {
    loop {
        let engine = state.serving().engine.clone();
        // A store that is unavailable is reported by the sweep and by requests.
        if engine.run_due_deletions().await != Ok(true) {
            timeout(DELETION_POLL, engine.store.deletion_queued()).await.ok();
        }
    }
}

/// Forgets the end users whom other replicas have erased.
async fn follow_erasures(state: Arc<State>) {
    loop {
        // A store that is unavailable is reported by the sweep and by requests.
        state.serving().engine.follow_erasures().await.ok();
        sleep(ERASURE_POLL).await;
    }
}

/// Ends the background jobs that have been cancelled, at this replica or another.
async fn follow_job_stops(state: Arc<State>) {
    loop {
        state.serving().engine.store.follow_job_stops().await;
        sleep(JOB_STOP_POLL).await;
    }
}

/// mimalloc returns free memory to the system only while it is busy, or when a thread that has used it ends.
async fn give_back_memory() {
    loop {
        sleep(MEMORY_POLL).await;
        std::thread::Builder::new().spawn(|| drop(std::hint::black_box(Box::new(0)))).ok();
    }
}

const MEMORY_POLL: Duration = Duration::from_secs(2);
const JOB_STOP_POLL: Duration = Duration::from_millis(250);
const ERASURE_POLL: Duration = Duration::from_secs(1);
const DELETION_POLL: Duration = Duration::from_secs(2);
