//! The routes that take a turn's request: create, compact and count.

use serde_json::json;

use super::encoder::{CompactionEncoder, ResponsesEncoder};
use super::{background, request, stored};
use crate::api::common::admission::{Admitted, admit};
use crate::api::common::sinks::with_facts;
use crate::api::common::turn;
use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Error, Purpose, TurnFacts, TurnRequest};
use crate::server::{Caller, HttpRequest, HttpResponse, response};
use crate::services::Claimed;

pub(super) async fn create(caller: &Caller, http: HttpRequest) -> Result<HttpResponse, Error> {
    let Admitted { parsed: mut request, permit, claimed, attempt, .. } =
        admit(caller, http, &["stream"], parse_create).await?;
    request.attempt = attempt;
    let idempotency = match claimed {
        None => None,
        Some(Claimed::Fresh(lock)) => Some(lock),
        Some(Claimed::Stored(id)) => return Box::pin(stored::send(caller, id, request.stream.then_some(0))).await,
        Some(Claimed::Unstored(finished)) => {
            return Ok(turn::repeat(&finished, ResponsesEncoder::default(), request.stream));
        }
    };
    if request.settings.background {
        return Box::pin(background::start(caller, request, permit, idempotency)).await;
    }
    turn::run(caller, request, ResponsesEncoder::default(), permit, idempotency).await
}

fn parse_create(body: &JsonBody<'_>, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    let mut request = request::parse(body, limits)?;
    if request.purpose == Purpose::WarmUp {
        if !request::is_prewarm(&request.options) {
            return Err(Error::unsupported("generate", "a warm-up needs a WebSocket"));
        }
        // It is answered at once and never stored, and the response says so.
        request.settings.store = false;
        request.settings.background = false;
    }
    Ok(request)
}

pub(super) async fn compact(caller: &Caller, http: HttpRequest) -> Result<HttpResponse, Error> {
    let admitted = async {
        let (body, permit) = caller.read_turn(http).await?;
        let request = caller.parse_json(body, request::parse).await?;
        if request.settings.model.is_empty() {
            return Err(Error::missing("model"));
        }
        Ok((request, permit))
    };
    let (mut request, permit) = admitted.await.inspect_err(|error| caller.report_refusal(error))?;
    request.purpose = Purpose::Summary { with_system_messages: true };
    request.stream = false;
    request.settings.store = false;
    request.settings.background = false;
    request.inspectable_body = None;
    turn::run(caller, request, CompactionEncoder, permit, None).await
}

/// Answers with an estimate, even for a vendor that reports usage: none of them counts without a turn.
pub(super) async fn count_input_tokens(caller: &Caller, http: HttpRequest) -> Result<HttpResponse, Error> {
    let body = caller.read_body(http).await?;
    let mut request = caller.parse_json(body, request::parse_without_requiring_input).await?;
    caller.apply_headers(&mut request);
    let tokens = caller.engine().count_input_tokens(caller.tenant(), request).await?;
    let response = response::json(&json!({"object": "response.input_tokens", "input_tokens": tokens}));
    Ok(with_facts(response, &TurnFacts { usage_is_estimated: true, ..TurnFacts::default() }))
}
