//! What is known of one server: whether it gives out sessions, and which tools a new session has.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Endpoint;
use super::cached::{Cached, Entry};
use super::session::Session;
use super::transport::Failure;
use crate::model::ListedTool;

pub(super) type Tools = Arc<[ListedTool]>;

/// One URL under one set of credentials.
#[derive(Default)]
pub(super) struct Server {
    /// Locked while the server is first asked, so that many turns cause one request.
    kind: Mutex<Option<Kind>>,
    pub(super) common: Cached<CommonList>,
}

enum Kind {
    WithSessions,
    WithoutSessions(Arc<Connection>),
}

/// A tool list that was read on no person's session.
#[derive(Clone)]
pub(super) struct CommonList {
    pub(super) tools: Tools,
    pub(super) audience: Audience,
}

/// Whose tools a common list shows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// The server has no sessions.
    Everybody,
    /// Every session starts with these tools. Its calls may change them.
    NewSessions,
    /// Even two new sessions had different tools.
    OneSession,
}

#[derive(Default)]
pub(super) struct Connection {
    session: Mutex<Option<Arc<Session>>>,
    /// The tools of the person whose connection it is.
    pub(super) tools: Cached<Tools>,
}

impl Server {
    /// Returns `own`, or the connection that all share. The first session at a server shows which it needs.
    pub(super) async fn connection(
        &self,
        endpoint: &Endpoint,
        own: impl FnOnce() -> Arc<Connection>,
    ) -> Result<Arc<Connection>, Failure> {
        let mut kind = self.kind.lock().await;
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

    /// Reads the tools on sessions that end afterwards. A second session shows whether each gets the same.
    pub(super) async fn read_common_list(&self, endpoint: &Endpoint) -> Result<Entry<CommonList>, Failure> {
        let connection = self.connection(endpoint, Arc::default).await?;
        let Entry { value: tools, fresh_until } = self.list(&connection, endpoint).await?;
        let mut audience = Audience::Everybody;
        if connection.session(endpoint).await?.has_id() {
            let second = self.list(&Connection::default(), endpoint).await?;
            audience = if are_same(&tools, &second.value) { Audience::NewSessions } else { Audience::OneSession };
        }
        Ok(Entry { value: CommonList { tools, audience }, fresh_until })
    }

    pub(super) async fn list(&self, connection: &Connection, endpoint: &Endpoint) -> Result<Entry<Tools>, Failure> {
        let list = |session: Arc<Session>| async move { session.list_tools().await };
        let (tools, lifetime) = self.request(connection, endpoint, list).await?;
        let lifetime = lifetime.unwrap_or(USUAL_LIFETIME).clamp(MIN_LIFETIME, MAX_LIFETIME);
        Ok(Entry { value: tools.into(), fresh_until: Instant::now() + lifetime })
    }

    /// Makes one request. It is sent again only if a server that has restarted turns it away unread.
    pub(super) async fn request<T, F: Future<Output = Result<T, Failure>>>(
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

/// Some servers list their tools in another order each time.
fn are_same(first: &[ListedTool], second: &[ListedTool]) -> bool {
    let sorted = |tools: &[ListedTool]| {
        let mut texts: Vec<String> = tools.iter().map(crate::json::text).collect();
        texts.sort_unstable();
        texts
    };
    sorted(first) == sorted(second)
}

/// For a server that does not say how long its list holds.
const USUAL_LIFETIME: Duration = Duration::from_mins(1);
const MIN_LIFETIME: Duration = Duration::from_secs(5);
const MAX_LIFETIME: Duration = Duration::from_mins(5);
