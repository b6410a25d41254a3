//! The work that the server does between requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::State;

/// Removes the histories that have expired or exceed a limit, and ends idle MCP sessions, now and every minute.
pub(super) async fn sweep(state: Arc<State>) {
    loop {
        match state.serving().engine.store.sweep().await {
            Ok(true) => {
                tokio::task::yield_now().await;
                continue;
            }
            Ok(false) => {}
            Err(cause) => tracing::warn!(%cause, "cannot sweep the store"),
        }
        state.serving().engine.mcp_client.end_idle_sessions();
        crate::observe::report_dropped_log_lines();
        sleep(SWEEP_INTERVAL).await;
    }
}

/// Has vendors delete what is queued: at once for this process's entries, and soon for any other.
pub(super) async fn delete_at_vendors(state: Arc<State>) {
    loop {
        let engine = state.serving().engine.clone();
        // A store that is unavailable is reported by the sweep and by requests.
        if engine.run_due_deletions().await != Ok(true) {
            timeout(DELETION_POLL, engine.store.deletion_queued()).await.ok();
        }
    }
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const DELETION_POLL: Duration = Duration::from_secs(2);
