//! The server's own routes: probes, metrics and the inspector. Every other request is authenticated and passed on.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper::header::ACCEPT;
use hyper::{Method, Uri};
use serde_json::json;

use super::caller::Caller;
use super::connection::ConnectionPermit;
use super::cors::PageRequest;
use super::response::{self, HttpResponse};
use super::state::State;
use super::{HttpRequest, ResponseAdapter, inspect};
use crate::model::{Error, RequestId};
use crate::observe::{METRICS, MetricsFormat};

/// What a connection is offered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Surface {
    Api,
    /// Probes and metrics alone.
    Admin,
    /// Probes alone, since it came past the limit on connections.
    OverLimit,
}

pub(super) async fn handle(
    state: &Arc<State>,
    connection: &ConnectionPermit,
    request: HttpRequest,
    surface: Surface,
) -> HttpResponse {
    let id = RequestId::mint();
    let method = request.method().clone();
    let page = PageRequest::of(&request).filter(|_| surface != Surface::Admin);
    let mut response = match &page {
        Some(page) if page.is_preflight() => page.preflight(&state.serving().cors_origins),
        _ => {
            let adapter = (state.api.adapter_for)(&request);
            let answer = route(state, connection, request, surface, id, adapter).await;
            answer.unwrap_or_else(|error| adapted(response::error(&error), adapter, id))
        }
    };
    tracing::debug!(request_id = %id, %method, status = response.status().as_u16(), "request");
    response::set_header(&mut response, "x-request-id", &id.to_string());
    if let Some(page) = page {
        page.allow_reading(&mut response, &state.serving().cors_origins);
    }
    response
}

/// Splits a path into its segments. A base URL works with or without `/v1` and a final slash. Azure's has `/openai` first.
///
/// Anthropic's clients add a `/v1` of their own, so a path may have two.
pub(crate) fn path_segments(uri: &Uri) -> Vec<&str> {
    let mut segments = uri.path().split('/').filter(|segment| !segment.is_empty()).peekable();
    segments.next_if_eq(&"openai");
    while segments.next_if_eq(&"v1").is_some() {}
    segments.collect()
}

/// Returns the method by which a request is routed. hyper leaves out the body of an answer to `HEAD`.
pub(crate) fn routed_method(request: &HttpRequest) -> Method {
    if request.method() == Method::HEAD { Method::GET } else { request.method().clone() }
}

async fn route(
    state: &Arc<State>,
    connection: &ConnectionPermit,
    request: HttpRequest,
    surface: Surface,
    id: RequestId,
    adapter: Option<ResponseAdapter>,
) -> Result<HttpResponse, Error> {
    let is_get = routed_method(&request) == Method::GET;
    let authenticate = || Caller::authenticate(state, request.headers(), id);
    match (surface, path_segments(request.uri()).as_slice()) {
        (_, ["healthz" | "readyz"]) if !is_get => Ok(response::method_not_allowed("GET")),
        (_, ["healthz"]) => Ok(response::json(&json!({"status": "ok"}))),
        (_, ["readyz"]) => readiness(state).await,
        (Surface::Admin, ["metrics"]) if is_get => metrics(&request, None),
        (Surface::Admin, _) => Err(Error::not_found("", "admin_listen has only /healthz, /readyz and /metrics")),
        (Surface::OverLimit, _) => Err(Error::overloaded("connections", state.serving().engine.limits.connections)),
        (Surface::Api, ["inspect", rest @ ..]) if is_get => inspect::answer(&state.serving(), rest, &request).await,
        (Surface::Api, ["metrics"]) => match authenticate()? {
            _ if !is_get => Ok(response::method_not_allowed("GET")),
            // Metrics name every model.
            caller if caller.sees_all_models() => metrics(&request, Some(caller.tenant().name())),
            _ => Err(Error::not_found("", "a tenant with a list of models gets no metrics")),
        },
        (Surface::Api, _) => {
            let caller = authenticate();
            let recorder = match &caller {
                Ok(caller) => caller.recorder().clone(),
                Err(_) => {
                    let recorder = state.serving().engine.observers.recorder(id);
                    inspect::record::headers(&recorder, request.headers());
                    recorder
                }
            };
            inspect::record::request(&recorder, &request);
            let answer = match caller {
                Ok(caller) => pass_on(caller, connection, request).await,
                Err(error) => Err(error),
            };
            let response = adapted(answer.unwrap_or_else(|error| response::error(&error)), adapter, id);
            inspect::record::response(&recorder, &response);
            Ok(response)
        }
    }
}

fn adapted(mut response: HttpResponse, adapter: Option<ResponseAdapter>, id: RequestId) -> HttpResponse {
    if let Some(adapt) = adapter {
        adapt(&mut response, id);
    }
    response
}

/// Has the API answer a request, within its tenant's share of connections and memory.
async fn pass_on(caller: Caller, connection: &ConnectionPermit, request: HttpRequest) -> Result<HttpResponse, Error> {
    if let Err(error) = connection.assign_to(&caller) {
        let mut refusal = response::error(&error);
        response::set_header(&mut refusal, "connection", "close");
        return Ok(refusal);
    }
    let state = caller.state.clone();
    let is_deletion = request.method() == Method::DELETE;
    let budget = caller.budget.clone();
    let answer = budget.run(caller.recorder().clone().scope((state.api.handle)(caller, request)));
    if is_deletion {
        // A deletion may take several steps, and goes on if its client leaves.
        return state.work.spawn(answer).await.map_err(Error::internal)??;
    }
    answer.await?
}

async fn readiness(state: &State) -> Result<HttpResponse, Error> {
    if state.is_stopping.load(Ordering::Relaxed) {
        return Err(Error::shutting_down());
    }
    state.serving().engine.store.check_ready().await?;
    Ok(response::json(&json!({"status": "ready"})))
}

fn metrics(request: &HttpRequest, viewer: Option<&str>) -> Result<HttpResponse, Error> {
    let format =
        MetricsFormat::accepted(request.headers().get(ACCEPT).map(|accept| accept.as_bytes()).unwrap_or_default());
    Ok(response::with_body(format.content_type(), METRICS.render(format, viewer).map_err(Error::internal)?))
}
