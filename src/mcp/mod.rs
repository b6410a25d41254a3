//! A client of MCP servers over Streamable HTTP, for both the session-based and the stateless revisions.
//!
//! A server that gives out sessions may keep state in them, so each person has a session and a tool list of their own
//! there. At any other server, all who have the same credentials share one list. The client knows nothing of turns.

mod endpoint;
mod headers;
mod people;
mod result;
mod rpc;
mod session;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::people::Owner;
use self::people::People;
pub(crate) use self::result::CallOutcome;
use self::session::Session;
use self::transport::Failure;
use crate::model::{CallFailure, Digest, ListedTool};
use crate::observe::METRICS;
use crate::sync::lock;

pub(crate) struct McpClient {
    servers: Cache<Digest, Arc<Server>>,
    people: People<Connection>,
    /// Tool lists by their digests, so that the people who have equal ones share their memory.
    lists: Cache<Digest, Tools>,
}

type Tools = Arc<[ListedTool]>;

/// What is known of one URL under one set of credentials.
#[derive(Default)]
struct Server {
    /// Locked while the server is first asked, so that many turns cause one request.
    kind: Mutex<Option<Kind>>,
    /// The latest list that was read on a session without calls, and so shows nothing of any person.
    common_tools: std::sync::Mutex<Option<Tools>>,
}

enum Kind {
    WithSessions,
    WithoutSessions(Arc<Connection>),
}

#[derive(Default)]
struct Connection {
    session: Mutex<Option<Arc<Session>>>,
    listing: Mutex<Option<Listing>>,
}

struct Listing {
    tools: Tools,
    fresh_until: Instant,
}

impl McpClient {
    pub(crate) fn new() -> Self {
        let servers = Cache::builder().max_capacity(1000).eviction_policy(EvictionPolicy::lru());
        Self {
            servers: servers.time_to_idle(Duration::from_hours(24)).build(),
            people: People::new(),
            lists: Cache::new(200),
        }
    }

    /// Returns a server's tools. While the server fails, the last list stands, so that turns go on without it.
    pub(crate) async fn tools(&self, endpoint: &Endpoint, owner: &Owner) -> Result<Tools, CallFailure> {
        let server = self.servers.get_with(endpoint.identity(), Arc::default);
        let listed = within(endpoint.timeout.min(MAX_LISTING_WAIT), endpoint, self.list(&server, endpoint, owner));
        match listed.await {
            Ok(tools) => Ok(tools),
            Err(failure) => lock(&server.common_tools).clone().ok_or(failure),
        }
    }

    /// Returns the last list of a server's tools, however old, without asking the server.
    pub(crate) fn known_tools(&self, endpoint: &Endpoint) -> Option<Tools> {
        let server = self.servers.get(&endpoint.identity())?;
        lock(&server.common_tools).clone()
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
            let connection = self.connection(&server, endpoint, owner, true).await?;
            let call = |session: Arc<Session>| async move { session.call_tool(tool, arguments).await };
            server.request(&connection, endpoint, call).await
        };
        match within(endpoint.timeout, endpoint, call).await {
            Ok(result) => CallOutcome::read(&result, max_result_bytes),
            Err(failure) => CallOutcome::failed(failure),
        }
    }

    pub(crate) fn end_idle_sessions(&self) {
        self.people.remove_idle(Instant::now());
    }

    pub(crate) fn end_sessions_of(&self, end_user: Digest) {
        self.people.remove_end_user(end_user);
    }

    async fn list(&self, server: &Server, endpoint: &Endpoint, owner: &Owner) -> Result<Tools, Failure> {
        let connection = self.connection(server, endpoint, owner, false).await?;
        let mut listing = connection.listing.lock().await;
        let fresh = listing.as_ref().filter(|listing| Instant::now() < listing.fresh_until);
        METRICS.cache_read("mcp_tools", fresh.is_some());
        if let Some(fresh) = fresh {
            return Ok(fresh.tools.clone());
        }
        // If the server fails or hangs now, the turns of the next seconds do not wait for it again.
        let earlier = listing.take().map(|listing| listing.tools).or_else(|| lock(&server.common_tools).clone());
        *listing = earlier.clone().map(|tools| Listing { tools, fresh_until: Instant::now() + FAILURE_LIFETIME });

        let list = |session: Arc<Session>| async move { Ok((session.list_tools().await?, session.is_impersonal())) };
        let ((tools, lifetime), is_impersonal) = match server.request(&connection, endpoint, list).await {
            Ok(listed) => listed,
            Err(failure) => return earlier.ok_or(failure),
        };
        let tools = self.lists.get_with(Digest::of([crate::json::bytes(&tools).as_slice()]), || tools.into());
        if is_impersonal {
            *lock(&server.common_tools) = Some(tools.clone());
        }
        let fresh_until = Instant::now() + lifetime.unwrap_or(USUAL_LIFETIME).clamp(MIN_LIFETIME, MAX_LIFETIME);
        *listing = Some(Listing { tools: tools.clone(), fresh_until });
        Ok(tools)
    }

    /// Returns the owner's connection, or the one that all share. The first session at a server shows which it needs.
    async fn connection(
        &self,
        server: &Server,
        endpoint: &Endpoint,
        owner: &Owner,
        is_for_call: bool,
    ) -> Result<Arc<Connection>, Failure> {
        let own = || self.people.get(endpoint.identity(), owner, is_for_call);
        let mut kind = server.kind.lock().await;
        match &*kind {
            Some(Kind::WithSessions) => return Ok(own()),
            Some(Kind::WithoutSessions(shared)) => return Ok(shared.clone()),
            None => {}
        }
        let session = Arc::new(Session::open(endpoint).await?);
        let connection = if session.has_id() { own() } else { Arc::default() };
        *kind = Some(if session.has_id() { Kind::WithSessions } else { Kind::WithoutSessions(connection.clone()) });
        drop(kind);
        connection.session.lock().await.get_or_insert(session);
        Ok(connection)
    }
}

impl Server {
    /// Makes one request. It is sent again only if a server that has restarted turns it away unread.
    async fn request<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        connection: &Connection,
        endpoint: &Endpoint,
        send: impl Fn(Arc<Session>) -> F,
    ) -> Result<T, Failure> {
        let attempt = || async {
            let session = connection.session(endpoint).await?;
            let outcome = send(session.clone()).await;
            if matches!(outcome, Err(Failure::UnknownSession)) {
                connection.session.lock().await.take_if(|current| Arc::ptr_eq(current, &session));
            }
            outcome
        };
        let outcome = match attempt().await {
            Err(Failure::UnknownSession) => attempt().await,
            outcome => outcome,
        };
        // The server may have been replaced by one that speaks another revision.
        if outcome.as_ref().is_err_and(Failure::may_be_about_revision) {
            self.kind.lock().await.take();
        }
        outcome
    }
}

impl Connection {
    async fn session(&self, endpoint: &Endpoint) -> Result<Arc<Session>, Failure> {
        let mut session = self.session.lock().await;
        match &*session {
            Some(session) => Ok(session.clone()),
            None => Ok(session.insert(Arc::new(Session::initialize(endpoint).await?)).clone()),
        }
    }
}

async fn within<T>(
    wait: Duration,
    endpoint: &Endpoint,
    request: impl Future<Output = Result<T, Failure>>,
) -> Result<T, CallFailure> {
    match timeout(wait, request).await {
        Ok(outcome) => outcome.map_err(|failure| failure.described(endpoint)),
        Err(_) => Err(CallFailure::Http { status: 504, message: format!("the server did not answer within {wait:?}") }),
    }
}

/// A client hears nothing while tools are listed.
const MAX_LISTING_WAIT: Duration = Duration::from_secs(10);
/// For a server that does not say how long its list holds.
const USUAL_LIFETIME: Duration = Duration::from_mins(1);
const MIN_LIFETIME: Duration = Duration::from_secs(5);
const MAX_LIFETIME: Duration = Duration::from_mins(5);
/// Counted from the start of a listing, which may take all of `MAX_LISTING_WAIT`.
const FAILURE_LIFETIME: Duration = Duration::from_secs(15);
