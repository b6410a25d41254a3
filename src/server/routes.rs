//! From a method and a path to a reply.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue, UPGRADE};
use hyper::{Method, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::caller::Caller;
use super::reply::{self, Reply};
use super::state::State;
use super::{inspect, socket, stored, turns};
use crate::catalog::Model;
use crate::error::{Error, quoted};
use crate::id::RequestId;
use crate::responses::{ConversationBody, Paging};
use crate::telemetry::METRICS;

pub(super) type HttpRequest = hyper::Request<Incoming>;

/// What a connection is offered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Surface {
    Api,
    /// Probes and metrics alone.
    Admin,
    /// Probes alone, since it came past the limit on connections.
    Full,
}

pub(super) async fn handle(state: &Arc<State>, request: HttpRequest, surface: Surface) -> Reply {
    let id = RequestId::mint();
    let mut reply = route(state, request, surface, id).await.unwrap_or_else(|error| reply::error(&error));
    reply::set_header(&mut reply, "x-request-id", id.to_string());
    reply
}

async fn route(state: &Arc<State>, request: HttpRequest, surface: Surface, id: RequestId) -> Result<Reply, Error> {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    // A base URL works with or without `/v1` and a final slash.
    let path: Vec<&str> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let path = path.strip_prefix(&["v1"]).unwrap_or(&path);
    let caller = match (surface, method, path) {
        (_, "GET", ["healthz"]) => return Ok(reply::json(&json!({"status": "ok"}))),
        (_, "GET", ["readyz"]) => return readiness(state).await,
        (_, _, ["healthz" | "readyz"]) => return Ok(unrouted(path, uri.path())),
        (Surface::Admin, "GET", ["metrics"]) => return metrics(),
        (Surface::Admin, ..) => {
            return Err(Error::not_found("", "admin_listen has only /healthz, /readyz and /metrics"));
        }
        (Surface::Full, ..) => return Err(Error::overloaded("connections", state.serving().bridge.limits.connections)),
        (Surface::Api, "GET", ["inspect", rest @ ..]) => {
            return inspect::answer(&state.serving(), rest, request.headers());
        }
        (Surface::Api, ..) => Caller::of(state, request.headers(), id)?,
    };
    match (method, path) {
        ("POST", ["responses"]) => turns::create(caller, request).await,
        ("GET", ["responses"]) if request.headers().contains_key(UPGRADE) => socket::upgrade(&caller, request),
        ("POST", ["responses", "compact"]) => Box::pin(turns::compact(caller, request)).await,
        ("GET", ["metrics"]) if caller.sees_all_models() => metrics(),
        ("GET", ["metrics"]) => Err(Error::not_found("", "a tenant with a list of models gets no metrics")),
        _ => {
            // Boxed, so that a connection which only runs turns has no room to keep for it.
            let reply = Box::pin(resource(&caller, method, path, &uri, request)).await;
            caller.bridge().store.settle().await;
            reply
        }
    }
}

async fn resource(
    caller: &Caller,
    method: &str,
    path: &[&str],
    uri: &Uri,
    request: HttpRequest,
) -> Result<Reply, Error> {
    let query = |name: &str| {
        let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into_owned())
    };
    let (archive, bridge, tenant) = (caller.archive(), caller.bridge(), caller.tenant());
    let (body, _room) = caller.room().read(request).await?;
    let conversation = || ConversationBody::parse(&body, bridge.limits.bounds());
    let shown = |name: &str, model: &Model| json!({"id": name, "object": "model", "created": caller.state.started_at, "owned_by": model.backend().profile().kind});
    let answer = match (method, path) {
        ("GET", ["responses", id]) => {
            return stored::retrieve(caller, stored::id(id)?, stored::resumption(query)?).await;
        }
        ("POST", ["responses", id, "cancel"]) => return Ok(stored::shown(&archive.cancel(stored::id(id)?).await?)),
        ("DELETE", ["responses", id]) => archive.delete_response(stored::id(id)?).await?,
        ("GET", ["responses", id, "input_items"]) => {
            archive.input_items(stored::id(id)?, &Paging::parse(query)?).await?
        }
        ("POST", ["conversations"]) => archive.create_conversation(conversation()?).await?,
        ("GET", ["conversations", id]) => archive.conversation(id).await?,
        ("POST", ["conversations", id]) => archive.update_conversation(id, conversation()?.metadata).await?,
        ("DELETE", ["conversations", id]) => archive.delete_conversation(id).await?,
        ("GET", ["conversations", id, "items"]) => archive.conversation_items(id, &Paging::parse(query)?).await?,
        ("POST", ["conversations", id, "items"]) => {
            archive.add_items(id, conversation()?.items.ok_or_else(|| Error::missing("items"))?).await?
        }
        ("GET", ["conversations", id, "items", item]) => archive.conversation_item(id, item).await?,
        ("DELETE", ["conversations", id, "items", item]) => archive.delete_item(id, item).await?,
        ("GET", ["models"]) => {
            let models = bridge.catalog.models_of(tenant).map(|model| shown(&model.name, model));
            json!({"object": "list", "data": models.collect::<Value>()})
        }
        ("GET", ["models", name @ ..]) => {
            let name = percent_decode_str(&name.join("/")).decode_utf8_lossy().into_owned();
            shown(&name, bridge.catalog.model(tenant, &name)?.as_ref())
        }
        _ => return Ok(unrouted(path, uri.path())),
    };
    Ok(reply::json(&answer))
}

async fn readiness(state: &State) -> Result<Reply, Error> {
    if state.is_leaving.load(Ordering::Relaxed) {
        return Err(Error::shutting_down());
    }
    state.serving().bridge.store.ping().await?;
    Ok(reply::json(&json!({"status": "ready"})))
}

fn metrics() -> Result<Reply, Error> {
    let text = METRICS.render().map_err(Error::internal)?;
    Ok(reply::whole("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
}

fn unrouted(path: &[&str], as_sent: &str) -> Reply {
    let allowed = match path {
        ["responses", "input_tokens" | "responses"] => "",
        ["responses" | "conversations"] | ["responses", "compact"] | ["responses", _, "cancel"] => "POST",
        ["healthz" | "readyz" | "metrics"] | ["models", ..] | ["responses", _, "input_items"] => "GET",
        ["responses", _] | ["conversations", _, "items", _] => "GET, DELETE",
        ["conversations", _, "items"] => "GET, POST",
        ["conversations", _] => "GET, POST, DELETE",
        _ => "",
    };
    if allowed.is_empty() {
        return reply::error(&Error::not_found(
            "",
            format!(
                "there is no route {}; a client's base URL ends in /v1, and turns go to POST /v1/responses",
                quoted(as_sent)
            ),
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
