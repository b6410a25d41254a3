//! From a method and a path to a reply.

use std::sync::{Arc, PoisonError, RwLock};

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue, UPGRADE};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::access::Access;
use super::caller::Caller;
use super::reply::{self, Reply};
use super::{body, socket, stored, turns};
use crate::catalog::Model;
use crate::config::Config;
use crate::error::{Error, quoted};
use crate::id::{RequestId, now_millis};
use crate::responses::{ConversationBody, Paging};
use crate::turn::Bridge;

pub(super) type HttpRequest = hyper::Request<Incoming>;

pub(super) struct Routes {
    serving: RwLock<Arc<Serving>>,
    pub(super) open_turns: Arc<Semaphore>,
    started_at: u64,
}

/// One configuration. A request keeps the one that it began under.
pub(super) struct Serving {
    pub(super) bridge: Arc<Bridge>,
    pub(super) access: Access,
}

impl Serving {
    pub(super) fn new(bridge: Bridge, config: &Config) -> Self {
        Self { bridge: Arc::new(bridge), access: Access::new(&config.tenants) }
    }
}

/// Which listener a request came to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Surface {
    Api,
    /// Probes alone.
    Admin,
}

impl Routes {
    pub(super) fn new(serving: Serving) -> Self {
        let open_turns = Arc::new(Semaphore::new(super::caller::MAX_OPEN_TURNS));
        Self { serving: RwLock::new(Arc::new(serving)), open_turns, started_at: now_millis() / 1000 }
    }

    pub(super) fn serving(&self) -> Arc<Serving> {
        self.serving.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn replace(&self, serving: Serving) {
        *self.serving.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(serving);
    }

    pub(super) async fn handle(self: Arc<Self>, request: HttpRequest, surface: Surface) -> Reply {
        let id = RequestId::mint();
        let mut reply = self.route(request, surface, id).await.unwrap_or_else(|error| reply::error(&error));
        reply::set_header(&mut reply, "x-request-id", id.to_string());
        reply
    }

    async fn route(self: Arc<Self>, request: HttpRequest, surface: Surface, id: RequestId) -> Result<Reply, Error> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let method = if method == hyper::Method::HEAD { "GET" } else { method.as_str() };
        // A base URL works with or without `/v1` and a final slash.
        let path: Vec<&str> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let path = path.strip_prefix(&["v1"]).unwrap_or(&path);
        match (method, path) {
            ("GET", ["healthz"]) => return Ok(reply::json(&json!({"status": "ok"}))),
            ("GET", ["readyz"]) => {
                return Ok(self
                    .serving()
                    .bridge
                    .store
                    .ping()
                    .await
                    .map(|()| reply::json(&json!({"status": "ready"})))?);
            }
            (_, ["healthz" | "readyz"]) => return Ok(unrouted(path, uri.path())),
            _ if surface == Surface::Admin => return Ok(unrouted(&[], uri.path())),
            _ => {}
        }

        let caller = Caller::of(&self, request.headers(), id)?;
        let query = |name: &str| {
            let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into_owned())
        };
        let conversation_body = async |request| ConversationBody::parse(&body::read(request).await?);
        let (archive, catalog) = (caller.archive(), &caller.bridge().catalog);
        let answer = match (method, path) {
            ("POST", ["responses"]) => return turns::create(caller, request).await,
            ("GET", ["responses"]) if request.headers().contains_key(UPGRADE) => return socket::upgrade(self, request),
            ("POST", ["responses", "compact"]) => return turns::compact(caller, request).await,
            ("GET", ["responses", id]) => {
                return stored::retrieve(&caller, stored::id(id)?, stored::resumption(query)?).await;
            }
            ("POST", ["responses", id, "cancel"]) => return Ok(stored::shown(&archive.cancel(stored::id(id)?).await?)),
            ("DELETE", ["responses", id]) => archive.delete_response(stored::id(id)?).await?,
            ("GET", ["responses", id, "input_items"]) => {
                archive.input_items(stored::id(id)?, &Paging::parse(query)?).await?
            }
            ("POST", ["conversations"]) => archive.create_conversation(conversation_body(request).await?).await?,
            ("GET", ["conversations", id]) => archive.conversation(id).await?,
            ("POST", ["conversations", id]) => {
                archive.update_conversation(id, conversation_body(request).await?.metadata).await?
            }
            ("DELETE", ["conversations", id]) => archive.delete_conversation(id).await?,
            ("GET", ["conversations", id, "items"]) => archive.conversation_items(id, &Paging::parse(query)?).await?,
            ("POST", ["conversations", id, "items"]) => {
                archive
                    .add_items(id, conversation_body(request).await?.items.ok_or_else(|| Error::missing("items"))?)
                    .await?
            }
            ("GET", ["conversations", id, "items", item]) => archive.conversation_item(id, item).await?,
            ("DELETE", ["conversations", id, "items", item]) => archive.delete_item(id, item).await?,
            ("GET", ["models"]) => {
                json!({"object": "list", "data": catalog.models().map(|model| self.shown(&model.name, model)).collect::<Value>()})
            }
            ("GET", ["models", name @ ..]) => {
                let name = percent_decode_str(&name.join("/")).decode_utf8_lossy().into_owned();
                self.shown(&name, catalog.model(&name)?.as_ref())
            }
            _ => return Ok(unrouted(path, uri.path())),
        };
        Ok(reply::json(&answer))
    }

    fn shown(&self, name: &str, model: &Model) -> Value {
        json!({"id": name, "object": "model", "created": self.started_at, "owned_by": model.backend().profile().kind})
    }
}

fn unrouted(path: &[&str], as_sent: &str) -> Reply {
    let allowed = match path {
        ["responses", "input_tokens"] => "",
        ["responses" | "conversations"] | ["responses", "compact"] | ["responses", _, "cancel"] => "POST",
        ["healthz" | "readyz"] | ["models", ..] | ["responses", _, "input_items"] => "GET",
        ["responses", _] | ["conversations", _, "items", _] => "GET, DELETE",
        ["conversations", _, "items"] => "GET, POST",
        ["conversations", _] => "GET, POST, DELETE",
        _ => "",
    };
    if allowed.is_empty() {
        return reply::error(&Error::not_found(
            "",
            format!("there is no route {}; turns go to POST /v1/responses", quoted(as_sent)),
        ));
    }
    let mut reply = reply::error(&Error::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        format!("this route takes {allowed}"),
    ));
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    reply
}
