//! A client of MCP servers over Streamable HTTP, for both the session-based and the stateless revisions.
//!
//! It keeps sessions and tool lists. It knows nothing of turns.

mod endpoint;
mod result;
mod session;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::result::CallOutcome;
use self::session::{Failure, Session};
use crate::model::{CallFailure, Digest, Invocation, ListedTool};
use crate::observe::METRICS;

pub(crate) struct McpClient {
    sessions: Cache<Digest, Slot<Arc<Session>>>,
    lists: Cache<Digest, Slot<Listing>>,
}

/// Locked while it is filled, so that many turns cause one request.
type Slot<T> = Arc<Mutex<Option<T>>>;

struct Listing {
    tools: Arc<[ListedTool]>,
    fresh_until: Instant,
}

impl McpClient {
    pub(crate) fn new() -> Self {
        Self {
            sessions: Cache::builder().max_capacity(1000).time_to_idle(Duration::from_mins(10)).build(),
            lists: Cache::builder().max_capacity(200).time_to_idle(Duration::from_hours(24)).build(),
        }
    }

    /// Returns a server's tools. While the server fails, the last list stands, so that turns go on without it.
    ///
    /// `owner` stands for the tenant and the end user. A server may keep state in a session, so each has its own.
    pub(crate) async fn tools(&self, endpoint: &Endpoint, owner: Digest) -> Result<Arc<[ListedTool]>, CallFailure> {
        let slot = self.lists.get_with(endpoint.identity(), Slot::default);
        let deadline = Instant::now() + endpoint.timeout.min(MAX_LISTING_WAIT);
        let mut listing = slot.lock().await;
        let fresh = listing.as_ref().filter(|listing| Instant::now() < listing.fresh_until);
        METRICS.cache_read("mcp_tools", fresh.is_some());
        if let Some(fresh) = fresh {
            return Ok(fresh.tools.clone());
        }

        let wait = deadline.saturating_duration_since(Instant::now());
        let list = |session: Arc<Session>| async move { session.list_tools().await };
        let (tools, lifetime) = match (self.request(endpoint, owner, wait, list).await, listing.take()) {
            (Ok((tools, lifetime)), _) => (tools.into(), lifetime.unwrap_or(USUAL_LIFETIME)),
            (Err(_), Some(earlier)) => (earlier.tools, MIN_LIFETIME),
            (Err(failure), None) => return Err(failure),
        };
        let fresh_until = Instant::now() + lifetime.clamp(MIN_LIFETIME, MAX_LIFETIME);
        Ok(listing.insert(Listing { tools, fresh_until }).tools.clone())
    }

    /// Returns the last list of a server's tools, however old, without asking the server.
    pub(crate) async fn known_tools(&self, endpoint: &Endpoint) -> Option<Arc<[ListedTool]>> {
        let slot = self.lists.get(&endpoint.identity())?;
        slot.lock().await.as_ref().map(|listing| listing.tools.clone())
    }

    /// Calls a tool, at most once. Dropping the future cancels the call.
    pub(crate) async fn call(
        &self,
        endpoint: &Endpoint,
        owner: Digest,
        invocation: &Invocation,
        max_result_bytes: usize,
    ) -> CallOutcome {
        let call = |session: Arc<Session>| async move { session.call_tool(invocation).await };
        match self.request(endpoint, owner, endpoint.timeout, call).await {
            Ok(result) => CallOutcome::read(&result, max_result_bytes),
            Err(failure) => CallOutcome::failed(failure),
        }
    }

    /// Makes one request on the owner's session, within a time limit.
    async fn request<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        endpoint: &Endpoint,
        owner: Digest,
        wait: Duration,
        send: impl Fn(Arc<Session>) -> F,
    ) -> Result<T, CallFailure> {
        let slot = self.sessions.get_with(endpoint.identity().then([owner.0.as_slice()]), Slot::default);
        let attempts = async {
            match attempt(&slot, endpoint, &send).await {
                // The server has restarted, and turned the request away unread.
                Err(Failure::UnknownSession) => attempt(&slot, endpoint, &send).await,
                outcome => outcome,
            }
        };
        match timeout(wait, attempts).await {
            Ok(outcome) => outcome.map_err(|failure| failure.described(endpoint)),
            Err(_) => {
                let message = format!("the server did not answer within {:?}", rounded(wait));
                Err(CallFailure::Http { status: 504, message })
            }
        }
    }
}

/// Sends a request on the slot's session, which is opened if need be, and given up if it breaks.
async fn attempt<T, F: Future<Output = Result<T, Failure>>>(
    slot: &Slot<Arc<Session>>,
    endpoint: &Endpoint,
    send: &impl Fn(Arc<Session>) -> F,
) -> Result<T, Failure> {
    let session = {
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|session| session.is_open()) {
            Some(session) => session.clone(),
            None => slot.insert(Arc::new(Session::open(endpoint).await?)).clone(),
        }
    };
    let outcome = send(session.clone()).await;
    // A server that refuses one request still knows its session, and may keep state in it.
    if matches!(outcome, Err(Failure::UnknownSession | Failure::Http(_))) {
        slot.lock().await.take_if(|current| Arc::ptr_eq(current, &session));
    }
    outcome
}

fn rounded(wait: Duration) -> Duration {
    Duration::from_millis((wait.as_secs_f64() * 100.0).round() as u64 * 10)
}

/// A client hears nothing while tools are listed.
const MAX_LISTING_WAIT: Duration = Duration::from_secs(10);
/// For a server that does not say how long its list holds.
const USUAL_LIFETIME: Duration = Duration::from_mins(1);
const MIN_LIFETIME: Duration = Duration::from_secs(5);
const MAX_LIFETIME: Duration = Duration::from_mins(5);
