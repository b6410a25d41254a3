//! Admits a request for a turn: counts it against the limits, reads its body, and looks up its idempotency key.

use std::collections::BTreeMap;

use hyper::header::HeaderValue;
use serde_json::json;
use serde_json::value::RawValue;

use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Digest, Error, SdkAttempt, now_millis};
use crate::observe::Direction;
use crate::server::{Caller, HttpRequest, TurnPermit};
use crate::services::Claimed;

pub(in crate::api) type Parser<T> = fn(&JsonBody<'_>, &Limits) -> Result<T, Error>;

/// A request that is within its limits, and has been parsed to a `T`.
pub(in crate::api) struct Admitted<T> {
    pub(in crate::api) parsed: T,
    pub(in crate::api) permit: TurnPermit,
    /// What its idempotency key has, if it brought one.
    pub(in crate::api) claimed: Option<Claimed>,
    /// What takes the place of a key that it did not bring.
    pub(in crate::api) attempt: Option<SdkAttempt>,
    /// Its idempotency key, with the digest of the request.
    key: Option<(HeaderValue, Digest)>,
    body_size: usize,
}

impl<T> Admitted<T> {
    /// Admits one more turn for this request. It counts against every limit, and has a key that follows from the request's.
    pub(in crate::api) async fn another(
        &self,
        caller: &Caller,
        number: u8,
        parsed: T,
    ) -> Result<(Caller, Self), Error> {
        let permit = caller.admit_turn()?;
        let caller = caller.for_another_turn(self.body_size)?;
        let claimed = match &self.key {
            // No header has a NUL, so this is not the key of another request.
            Some((key, request)) => {
                Some(caller.services().claim(&[key.as_bytes(), &[0, number]].concat(), *request).await?)
            }
            None => None,
        };
        Ok((caller, Self { parsed, permit, claimed, attempt: None, key: None, body_size: self.body_size }))
    }
}

/// Admits, reads and parses a request for a turn, and looks up its idempotency key. A refusal is logged as a turn.
///
/// A repeat of the request may differ in its `delivery_fields`, which say only how the answer is sent.
pub(in crate::api) async fn admit<T>(
    caller: &Caller,
    request: HttpRequest,
    delivery_fields: &[&str],
    parse: Parser<T>,
) -> Result<Admitted<T>, Error> {
    let key = request.headers().get("idempotency-key").filter(|key| !key.is_empty()).cloned();
    // OpenAI's and Anthropic's SDKs count their own retries here.
    let is_retry = request.headers().get("x-stainless-retry-count").is_some_and(|count| count != "0");
    let mut received = None;
    let admitted = async {
        let (body, permit) = caller.read_turn(request).await?;
        received = Some(body.clone());
        let parsed = caller.parse_json(body.clone(), parse).await?;
        let digest = || {
            let in_headers = caller.header_options().0.iter().map(|option| option.value.get().as_bytes());
            let outside_body = in_headers.chain(caller.deployment().map(str::as_bytes));
            outside_body.fold(identity(&body, delivery_fields), |request, option| request.then([option]))
        };
        let needs_attempt = key.is_none() && caller.engine().has_mcp_servers();
        let attempt = needs_attempt.then(|| SdkAttempt { request: digest(), is_retry, at: now_millis() });
        let key = key.map(|key| (key, digest()));
        let claimed = match &key {
            Some((key, request)) => Some(Box::pin(caller.services().claim(key.as_bytes(), *request)).await?),
            None => None,
        };
        Ok(Admitted { parsed, permit, claimed, attempt, key, body_size: body.len() })
    };
    let admitted = admitted.await;
    match &admitted {
        Ok(Admitted { claimed: None | Some(Claimed::Fresh(_)), .. }) => {}
        Ok(_) => {
            record_body(caller, received.as_deref());
            caller.recorder().describe(|| json!({"tenant": caller.tenant().name(), "outcome": "replayed"}));
            caller.recorder().note(
                Direction::Decision,
                "Replayed: this Idempotency-Key has been answered, so no vendor is asked",
                String::new,
            );
            caller.recorder().list();
        }
        Err(error) => {
            record_body(caller, received.as_deref());
            caller.report_refusal(error);
        }
    }
    admitted
}

/// Gives the inspector the body of a request that runs no turn. It may not be JSON, so it is searched as text.
pub(in crate::api) fn record_body(caller: &Caller, body: Option<&[u8]>) {
    let Some(body) = body.filter(|_| caller.recorder().is_on()) else { return };
    let forbids_storing = |at: usize| {
        let after_name = body[at + STORE_FIELD.len()..].trim_ascii_start();
        after_name.strip_prefix(b":").is_some_and(|value| value.trim_ascii_start().starts_with(b"false"))
    };
    let is_private = memchr::memmem::find_iter(body, STORE_FIELD).any(forbids_storing);
    caller.recorder().received((!is_private).then_some(body));
}

/// Hashes a body so that the order of its fields does not count, nor do the `ignored` ones.
fn identity(body: &[u8], ignored: &[&str]) -> Digest {
    let Ok(mut fields) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(body) else { return Digest::of([body]) };
    fields.retain(|name, _| !ignored.contains(&name.as_str()));
    Digest::of(fields.iter().flat_map(|(name, value)| [name.as_bytes(), value.get().as_bytes()]))
}

const STORE_FIELD: &[u8] = b"\"store\"";
