//! From a method and a path to a reply.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::LengthLimitError;
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_ENCODING, HeaderValue, UPGRADE};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};

use super::access::Access;
use super::reply::{self, Reply};
use super::sinks::{EventStream, Folded};
use crate::backend::read_body;
use crate::config::Config;
use crate::error::{Error, Retry, quoted};
use crate::id::{RequestId, Tenant, now_millis};
use crate::responses::Request;
use crate::turn::{Bridge, Report, Sink, Turn};

type HttpRequest = hyper::Request<Incoming>;

pub(super) struct Routes {
    serving: RwLock<Arc<Serving>>,
    open_turns: Arc<Semaphore>,
    started_at: u64,
}

/// One configuration. A request keeps the one that it began under.
pub(super) struct Serving {
    pub(super) bridge: Arc<Bridge>,
    access: Access,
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
        let open_turns = Arc::new(Semaphore::new(MAX_OPEN_TURNS));
        Self { serving: RwLock::new(Arc::new(serving)), open_turns, started_at: now_millis() / 1000 }
    }

    pub(super) fn serving(&self) -> Arc<Serving> {
        self.serving.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn replace(&self, serving: Serving) {
        *self.serving.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(serving);
    }

    pub(super) async fn handle(&self, request: HttpRequest, surface: Surface) -> Reply {
        let id = RequestId::mint();
        let mut reply = self.route(request, surface, id).await.unwrap_or_else(|error| reply::error(&error));
        reply::set_header(&mut reply, "x-request-id", id.to_string());
        reply
    }

    async fn route(&self, request: HttpRequest, surface: Surface, id: RequestId) -> Result<Reply, Error> {
        let (path, serving) = (request.uri().path(), self.serving());
        let bridge = &serving.bridge;
        // A base URL works with or without `/v1` and a final slash.
        let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let segments = segments.strip_prefix(&["v1"]).unwrap_or(&segments);
        let unknown =
            || Error::not_found("", format!("there is no route {}; turns go to POST /v1/responses", quoted(path)));
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        match segments {
            ["healthz" | "readyz"] if !is_read => return Ok(wrong_method("GET")),
            ["healthz"] => return Ok(reply::json(&json!({"status": "ok"}))),
            ["readyz"] => {
                return Ok(bridge.store.ping().await.map(|()| reply::json(&json!({"status": "ready"})))?);
            }
            _ if surface == Surface::Admin => return Err(unknown()),
            _ => {}
        }

        let tenant = serving.access.tenant(request.headers())?;
        match segments {
            ["responses"] if request.method() == Method::POST => {
                self.create_response(bridge, request, tenant, id).await
            }
            // On this status, and no other, Codex falls back to HTTP at once.
            ["responses"] if request.headers().contains_key(UPGRADE) => Err(Error::new(
                StatusCode::UPGRADE_REQUIRED,
                "websocket_unsupported",
                "WebSocket mode is not supported; use POST",
            )),
            ["responses"] => Ok(wrong_method("POST")),
            ["models"] if is_read => Ok(self.models(bridge)),
            ["models"] => Ok(wrong_method("GET")),
            _ => Err(unknown()),
        }
    }

    async fn create_response(
        &self,
        bridge: &Arc<Bridge>,
        request: HttpRequest,
        tenant: Tenant,
        id: RequestId,
    ) -> Result<Reply, Error> {
        let admitted = async {
            let permit = self.open_turns.clone().try_acquire_owned().map_err(|_| overloaded())?;
            Ok((permit, Request::parse(&body(request).await?)?))
        };
        let (permit, request) = admitted.await.inspect_err(|error| Report::new(id, tenant.clone()).log(Some(error)))?;
        let (reply, replied) = oneshot::channel();
        if request.stream {
            spawn(Turn::new(bridge.clone(), tenant, id, EventStream::new(reply)), request, permit);
        } else {
            spawn(Turn::new(bridge.clone(), tenant, id, Folded(reply)), request, permit);
        }
        replied.await.map_err(|_| Error::internal("the turn ended without a reply"))
    }

    fn models(&self, bridge: &Bridge) -> Reply {
        let models = bridge.catalog.models().map(|model| {
            json!({"id": model.name, "object": "model", "created": self.started_at, "owned_by": model.backend().profile().kind})
        });
        reply::json(&json!({"object": "list", "data": models.collect::<Value>()}))
    }
}

/// A turn is its own task, so that a client who leaves cannot interrupt a commit.
fn spawn(turn: Turn<impl Sink + 'static>, request: Request, permit: tokio::sync::OwnedSemaphorePermit) {
    tokio::spawn(async move {
        turn.run(request).await;
        drop(permit);
    });
}

async fn body(request: HttpRequest) -> Result<Bytes, Error> {
    if request.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let message = "compressed bodies are not supported; send plain JSON without Content-Encoding";
        return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message));
    }
    let too_large = || {
        Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            format!("a body may have at most {MAX_BODY_BYTES} bytes"),
        )
    };
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_WAIT, read_body(request.into_body(), MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(cause)) => Err(Error::invalid("", format!("cannot read the body: {cause}"))),
        Err(_) => Err(Error::new(
            StatusCode::REQUEST_TIMEOUT,
            "body_timeout",
            format!("the body took over {BODY_WAIT:?} to arrive"),
        )),
    }
}

fn wrong_method(allowed: &'static str) -> Reply {
    let mut reply = reply::error(&Error::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        format!("this route takes {allowed}"),
    ));
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    reply
}

fn overloaded() -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", format!("{MAX_OPEN_TURNS} turns are running already"))
        .retry(Retry::After(Duration::from_secs(1)))
}

const MAX_BODY_BYTES: usize = 32 << 20;
const BODY_WAIT: Duration = Duration::from_secs(60);
const MAX_OPEN_TURNS: usize = 10_000;
