//! The front ends. Each parses its API's requests into a `TurnRequest`, and encodes `TurnEvent`s and errors.

pub(crate) mod chat;
mod common;
mod embeddings;
mod end_users;
mod files;
mod models;
pub(crate) mod responses;
mod vector_stores;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;

use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Error, TurnRequest, quoted};
use crate::server::{Caller, HttpRequest, HttpResponse, path_segments};

/// Answers an authenticated request.
pub(crate) fn handle(caller: Caller, request: HttpRequest) -> BoxFuture<'static, Result<HttpResponse, Error>> {
    Box::pin(async move {
        let uri = request.uri().clone();
        let segments = path_segments(&uri);
        let (caller, path) = with_deployment(caller, &segments);
        match path {
            ["chat", "completions", rest @ ..] => chat::route(&caller, rest, request).await,
            ["responses", rest @ ..] => responses::route(&caller, rest, request).await,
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

/// Parses the body of a turn in either API, for `explain`.
pub(crate) fn parse_either(body: &Bytes, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    let body = &JsonBody::read(body, limits.nesting, limits.values, |_| Ok(()))?;
    let fields = body.fields()?;
    if fields.has("messages") && !fields.has("input") {
        return Ok(chat::parse(body, limits)?.0);
    }
    responses::parse(body, limits)
}

fn no_route(request: &HttpRequest) -> Error {
    let path = quoted(request.uri().path());
    let way_out = "a client's base URL ends in /v1, and turns go to POST /v1/responses or /v1/chat/completions";
    Error::not_found("", format!("there is no route {path}; {way_out}"))
}
