//! The front ends. Each parses its API's requests into a `TurnRequest`, and encodes `TurnEvent`s and errors.

pub(crate) mod chat;
mod common;
mod embeddings;
mod end_users;
mod files;
pub(crate) mod messages;
mod models;
pub(crate) mod responses;
mod vector_stores;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;

use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Error, TurnRequest, quoted};
use crate::server::{Api, Caller, HttpRequest, HttpResponse, ResponseAdapter, path_segments};

pub(crate) const API: Api = Api { handle, adapter_for };

/// Chooses Anthropic's form for its own routes, and for its clients on the route that the APIs share.
fn adapter_for(request: &HttpRequest) -> Option<ResponseAdapter> {
    let is_anthropic = match path_segments(request.uri()).first() {
        Some(&"messages") => true,
        Some(&"models") => messages::is_own_client(request),
        _ => false,
    };
    is_anthropic.then_some(messages::adapt_response)
}

/// Answers an authenticated request.
fn handle(caller: Caller, request: HttpRequest) -> BoxFuture<'static, Result<HttpResponse, Error>> {
    Box::pin(async move {
        let uri = request.uri().clone();
        let segments = path_segments(&uri);
        let (caller, path) = with_deployment(caller, &segments);
        match path {
            ["chat", "completions", rest @ ..] => chat::route(&caller, rest, request, parse_on_chat_route).await,
            ["responses", rest @ ..] => responses::route(&caller, rest, request).await,
            ["messages", rest @ ..] => messages::route(&caller, rest, request).await,
            ["conversations", rest @ ..] => Box::pin(responses::route_conversations(&caller, rest, request)).await,
            ["embeddings"] => Box::pin(embeddings::route(&caller, request)).await,
            ["end_users", ..] => Box::pin(end_users::route(&caller, request)).await,
            ["files", rest @ ..] => Box::pin(files::route(&caller, rest, request)).await,
            ["vector_stores", rest @ ..] => Box::pin(vector_stores::route(&caller, rest, request)).await,
            ["models", rest @ ..] => Box::pin(models::route(&caller, rest, request)).await,
            _ => Err(no_route(&request)),
        }
    })
}

/// Takes the start off a path such as `deployments/MODEL/chat/completions`, which Azure's clients use.
fn with_deployment<'a>(caller: Caller, path: &'a [&'a str]) -> (Caller, &'a [&'a str]) {
    let ["deployments", model, rest @ ..] = path else { return (caller, path) };
    (caller.with_deployment(percent_decode_str(model).decode_utf8_lossy().into_owned()), rest)
}

/// Cursor sends a Responses body to the chat route, and reads the answer in chat's form.
fn parse_on_chat_route(body: &JsonBody<'_>, limits: &Limits) -> Result<chat::Parsed, Error> {
    if chat::is_responses_body(&body.fields()?) {
        return chat::for_chat_answer(responses::parse(body, limits)?, body);
    }
    chat::parse(body, limits)
}

/// Parses the body of a turn in any of the APIs, for `explain`.
pub(crate) fn parse_any(body: &Bytes, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    let body = &JsonBody::read(body, limits.nesting, limits.values, |_| Ok(()))?;
    let fields = body.fields()?;
    if fields.has("messages") && !fields.has("input") {
        if messages::has_own_fields(&fields) {
            return Ok(messages::parse(body, limits)?.0);
        }
        return Ok(chat::parse(body, limits)?.0);
    }
    responses::parse(body, limits)
}

fn no_route(request: &HttpRequest) -> Error {
    let path = quoted(request.uri().path());
    let way_out = "turns go to POST /v1/responses, /v1/chat/completions or /v1/messages";
    Error::not_found("", format!("there is no route {path}; {way_out}"))
}
