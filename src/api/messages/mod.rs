//! The front end for Anthropic's Messages API: `/v1/messages`, its count of tokens, and its form of the model list.

mod blocks;
mod encoder;
mod errors;
mod field_names;
mod history;
mod message;
pub(super) mod models;
mod request;
mod thinking;
mod tools;

use hyper::Method;
use serde_json::json;

use self::encoder::MessagesEncoder;
pub(super) use self::errors::adapt_response;
pub(super) use self::request::has_own_fields;
pub(crate) use self::request::parse;
use super::common::admission::{Admitted, admit};
use super::common::sinks::with_facts;
use super::common::turn;
use super::no_route;
use crate::model::{Error, TurnFacts};
use crate::server::response::{self, method_not_allowed};
use crate::server::{Caller, HttpRequest, HttpResponse, routed_method};
use crate::services::Claimed;

/// Whether a request to a route that the APIs share comes from one of Anthropic's clients. They all name a version.
pub(super) fn is_own_client(request: &HttpRequest) -> bool {
    request.headers().contains_key("anthropic-version")
}

/// Answers a request whose path goes on with these segments after `/v1/messages`.
pub(super) async fn route(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    match (path, routed_method(&request)) {
        ([], Method::POST) => create(caller, request).await,
        (["count_tokens"], Method::POST) => Box::pin(count_tokens(caller, request)).await,
        ([] | ["count_tokens"], _) => Ok(method_not_allowed("POST")),
        _ => Err(no_route(&request)),
    }
}

async fn create(caller: &Caller, http: HttpRequest) -> Result<HttpResponse, Error> {
    let admitted = admit(caller, http, &["stream"], parse).await?;
    let Admitted { parsed: (mut request, style), permit, claimed, attempt, .. } = admitted;
    request.attempt = attempt;
    let encoder = MessagesEncoder::new(style);
    match claimed {
        None => turn::run(caller, request, encoder, permit, None).await,
        Some(Claimed::Fresh(lock)) => turn::run(caller, request, encoder, permit, Some(lock)).await,
        Some(Claimed::Unstored(finished)) => Ok(turn::repeat(&finished, encoder, request.stream)),
        // This API stores no turn.
        Some(Claimed::Stored(_)) => Err(Error::invalid("Idempotency-Key", "it was used on another route")),
    }
}

/// Answers with an estimate, and calls no vendor.
async fn count_tokens(caller: &Caller, http: HttpRequest) -> Result<HttpResponse, Error> {
    let body = caller.read_body(http).await?;
    let (mut request, _) = caller.parse_json(body, parse).await?;
    caller.apply_headers(&mut request);
    let client = request.client.clone();
    let tokens = caller.engine().count_input_tokens(caller.tenant(), request).await;
    let response = response::json(&json!({"input_tokens": tokens.map_err(|error| client.error(error))?}));
    Ok(with_facts(response, &TurnFacts { usage_is_estimated: true, ..TurnFacts::default() }))
}
