//! A client of MCP servers over Streamable HTTP, for both the session-based and the stateless revisions.
//!
//! A server that gives out sessions may keep state in them, so each person has a session and a tool list of their own
//! there. At any other server, all who have the same credentials share one list. The client knows nothing of turns.

mod answer_body;
mod cached;
mod endpoint;
mod headers;
mod per_owner;
mod result;
mod rpc;
mod server;
mod session;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::time::{Instant, timeout};

use self::cached::Entry;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::per_owner::Owner;
use self::per_owner::PerOwner;
pub(crate) use self::result::CallOutcome;
use self::server::{Audience, CommonList, Connection, Server, Tools};
use self::session::Session;
use self::transport::Failure;
use crate::model::{CallFailure, Digest, ListedTool};

pub(crate) struct McpClient {
    servers: Cache<Digest, Arc<Server>>,
    connections: PerOwner<Connection>,
    /// Tool lists by their digests, so that the people who have equal ones share their memory.
    lists: Cache<Digest, Tools>,
}

impl McpClient {
    pub(crate) fn new() -> Self {
        let servers = Cache::builder().max_capacity(1000).eviction_policy(EvictionPolicy::lru());
        Self {
            servers: servers.time_to_idle(Duration::from_hours(24)).build(),
            connections: PerOwner::new(),
            lists: Cache::new(200),
        }
    }

    /// Returns a server's tools. A list that is known is returned at once, and read again in the background if it is old.
    pub(crate) async fn tools(&self, endpoint: &Endpoint, owner: &Owner) -> Result<Tools, CallFailure> {
        let server = self.servers.get_with(endpoint.identity(), Arc::default);
        let wait = listing_wait(endpoint);
        let listed = timeout(wait, self.list(&server, endpoint, owner)).await.unwrap_or_else(|_| Err(timed_out(wait)));
        listed.or_else(|failure| self.known_tools(endpoint).ok_or(failure))
    }

    /// Returns the last list that was read on no person's session, however old, without asking the server.
    pub(crate) fn known_tools(&self, endpoint: &Endpoint) -> Option<Tools> {
        let server = self.servers.get(&endpoint.identity())?;
        Some(server.common.peek()?.value.tools)
    }

    /// Calls a tool, at most once. Dropping the future cancels the call.
    pub(crate) async fn call(
        &self,
        endpoint: &Endpoint,
        owner: &Owner,
        tool: &ListedTool,
        arguments: &str,
        max_result_bytes: usize,
    ) -> CallOutcome {
        let server = self.servers.get_with(endpoint.identity(), Arc::default);
        let call = async {
            let own = || self.connections.get(endpoint.identity(), owner, true);
            let connection = server.connection(endpoint, own).await?;
            let call =
                |session: Arc<Session>| async move { session.call_tool(tool, arguments, max_result_bytes).await };
            server.request(&connection, endpoint, call).await
        };
        match with_timeout(endpoint.timeout, endpoint, call).await {
            Ok(result) => CallOutcome::read(&result, max_result_bytes),
            Err(failure) => CallOutcome::failed(failure),
        }
    }

    pub(crate) fn end_idle_sessions(&self) {
        self.connections.remove_idle(Instant::now());
    }

    pub(crate) fn end_sessions_of(&self, end_user: Digest) {
        self.connections.remove_end_user(end_user);
    }

    async fn list(&self, server: &Arc<Server>, endpoint: &Endpoint, owner: &Owner) -> Result<Tools, CallFailure> {
        let read_common = || read_common_list(server.clone(), endpoint.clone());
        let Entry { value: common, fresh_until } = server.common.get(endpoint, read_common).await?;
        if common.audience == Audience::Everybody {
            return Ok(common.tools);
        }
        let own = self.connections.get(endpoint.identity(), owner, false);
        if common.audience == Audience::NewSessions {
            own.tools.set_if_empty(Entry { value: common.tools, fresh_until });
        }
        let read_own = || read_own_list(server.clone(), own.clone(), endpoint.clone(), self.lists.clone());
        Ok(own.tools.get(endpoint, read_own).await?.value)
    }
}

async fn read_common_list(server: Arc<Server>, endpoint: Endpoint) -> Result<Entry<CommonList>, CallFailure> {
    with_timeout(listing_wait(&endpoint), &endpoint, server.read_common_list(&endpoint)).await
}

async fn read_own_list(
    server: Arc<Server>,
    own: Arc<Connection>,
    endpoint: Endpoint,
    lists: Cache<Digest, Tools>,
) -> Result<Entry<Tools>, CallFailure> {
    let entry = with_timeout(listing_wait(&endpoint), &endpoint, server.list(&own, &endpoint)).await?;
    let digest = Digest::of([crate::json::bytes(&entry.value).as_slice()]);
    Ok(Entry { value: lists.get_with(digest, || entry.value), fresh_until: entry.fresh_until })
}

fn listing_wait(endpoint: &Endpoint) -> Duration {
    endpoint.timeout.min(MAX_LISTING_WAIT)
}

async fn with_timeout<T>(
    wait: Duration,
    endpoint: &Endpoint,
    request: impl Future<Output = Result<T, Failure>>,
) -> Result<T, CallFailure> {
    match timeout(wait, request).await {
        Ok(outcome) => outcome.map_err(|failure| failure.described(endpoint)),
        Err(_) => Err(timed_out(wait)),
    }
}

fn timed_out(wait: Duration) -> CallFailure {
    CallFailure::Http { status: 504, message: format!("the server did not answer within {wait:?}") }
}

/// A client hears nothing while tools are listed.
const MAX_LISTING_WAIT: Duration = Duration::from_secs(10);
