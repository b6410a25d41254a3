//! The Chat Completions front end: `/v1/chat/completions`.

mod choices;
mod completion;
mod encoder;
mod field_names;
mod messages;
mod request;
mod responses_body;
mod tools;

use hyper::Method;
use serde_json::json;

use self::completion::{ID_PREFIX, Style};
use self::encoder::ChatEncoder;
pub(crate) use self::request::parse;
pub(super) use self::responses_body::{for_chat_answer, is_responses_body};
use super::common::Encoder;
use super::common::admission::{Admitted, Parser, admit};
use super::common::turn;
use super::no_route;
use crate::model::{Error, FinishedTurn, TurnId, TurnRequest, quoted};
use crate::server::response::{self, method_not_allowed};
use crate::server::{Caller, HttpRequest, HttpResponse, routed_method};
use crate::services::{Claimed, JobStatus};

pub(crate) type Parsed = (Box<TurnRequest>, Style);

/// Answers a request whose path goes on with these segments after `/v1/chat/completions`.
pub(super) async fn route(
    caller: &Caller,
    path: &[&str],
    request: HttpRequest,
    parse: Parser<Parsed>,
) -> Result<HttpResponse, Error> {
    // The rarer routes are boxed, so that they do not make the future of every turn larger.
    match (path, routed_method(&request)) {
        ([], Method::POST) => create(caller, request, parse).await,
        ([], _) => Ok(method_not_allowed("POST")),
        ([id], Method::GET) => Box::pin(retrieve(caller, id)).await,
        ([id], Method::DELETE) => Box::pin(delete(caller, id)).await,
        ([_], _) => Ok(method_not_allowed("GET, DELETE")),
        _ => Err(no_route(&request)),
    }
}

async fn create(caller: &Caller, http: HttpRequest, parse: Parser<Parsed>) -> Result<HttpResponse, Error> {
    let admitted = admit(caller, http, &["stream", "stream_options"], parse).await?;
    let (request, style) = &admitted.parsed;
    if request.choice.count > 1 {
        return Box::pin(choices::create(caller, admitted)).await;
    }
    let encoder = ChatEncoder::new(*style);
    run_or_repeat(caller, admitted, encoder).await
}

/// Runs one turn, or repeats the answer that its idempotency key has.
async fn run_or_repeat(
    caller: &Caller,
    admitted: Admitted<Parsed>,
    encoder: impl Encoder,
) -> Result<HttpResponse, Error> {
    let Admitted { parsed: (mut request, _), permit, claimed, attempt, .. } = admitted;
    request.attempt = attempt;
    let earlier = match claimed {
        None => return turn::run(caller, request, encoder, permit, None).await,
        Some(Claimed::Fresh(lock)) => return turn::run(caller, request, encoder, permit, Some(lock)).await,
        Some(Claimed::Stored(id)) => Box::pin(load(caller, &id.with_prefix(ID_PREFIX))).await?,
        Some(Claimed::Unstored(finished)) => finished,
    };
    Ok(turn::repeat(&earlier, encoder, request.stream))
}

async fn retrieve(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    let finished = load(caller, id).await?;
    Ok(turn::repeat(&finished, ChatEncoder::new(Default::default()), false))
}

async fn delete(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    let finished = load(caller, id).await?;
    caller.services().delete_response(finished.header.id).await?;
    Ok(response::json(&json!({"id": id, "object": "chat.completion.deleted", "deleted": true})))
}

async fn load(caller: &Caller, id: &str) -> Result<Box<FinishedTurn>, Error> {
    let not_found = || {
        let message = format!("no completion has the id {}; only one made with store: true is kept", quoted(id));
        Error::not_found("", message)
    };
    let turn = TurnId::parse_with_prefix(id, ID_PREFIX).ok_or_else(not_found)?;
    match caller.services().status(turn).await {
        Ok(JobStatus::Finished(finished)) => Ok(finished),
        Err(error) if error.kind.is_server_failure() => Err(error),
        _ => Err(not_found()),
    }
}
