//! The routes of one stored response: retrieve, cancel, delete, and list its input.

use hyper::Uri;
use serde_json::json;

use super::encoder::ResponsesEncoder;
use super::{background, listing};
use crate::api::common::paging::{paging, query_parameter};
use crate::api::common::turn;
use crate::model::{Error, TurnId};
use crate::server::{Caller, HttpResponse, response};
use crate::services::{JobStatus, no_response};

pub(super) async fn retrieve(caller: &Caller, id: &str, uri: &Uri) -> Result<HttpResponse, Error> {
    send(caller, parse_id(id)?, first_event(uri)?).await
}

pub(super) async fn cancel(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    Ok(as_body(&caller.services().cancel(parse_id(id)?).await?))
}

pub(super) async fn delete(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    caller.services().delete_response(parse_id(id)?).await?;
    Ok(response::json(&json!({"id": id, "object": "response.deleted", "deleted": true})))
}

pub(super) async fn input_items(caller: &Caller, id: &str, uri: &Uri) -> Result<HttpResponse, Error> {
    let page = caller.services().input_items(parse_id(id)?, &paging(uri)?).await?;
    Ok(response::json(&listing::page(&page)))
}

/// Answers with a stored response: as one body, or as a stream from the event with this number on.
pub(super) async fn send(caller: &Caller, id: TurnId, first_event: Option<u64>) -> Result<HttpResponse, Error> {
    let status = caller.services().status(id).await?;
    let Some(first_event) = first_event else { return Ok(as_body(&status)) };
    match status {
        JobStatus::Finished(finished) if !caller.services().has_log(id).await? => {
            if first_event > 0 {
                let message = "only a background response keeps its events; stream this one from the start";
                return Err(Error::invalid("starting_after", message));
            }
            Ok(turn::repeat(&finished, ResponsesEncoder::default(), true))
        }
        _ => Ok(background::follow(caller.clone(), id, first_event)),
    }
}

pub(super) fn as_body(status: &JobStatus) -> HttpResponse {
    match status {
        JobStatus::Finished(finished) => turn::repeat(finished, ResponsesEncoder::default(), false),
        unfinished => response::json(&background::response_object(unfinished)),
    }
}

fn parse_id(id: &str) -> Result<TurnId, Error> {
    id.parse().map_err(|_| no_response(id))
}

/// Returns the number of the first event to send, if the query asks for a stream.
fn first_event(uri: &Uri) -> Result<Option<u64>, Error> {
    let last_received = query_parameter(uri, "starting_after").map_or(Ok(-1), |number| number.parse::<i64>());
    let last_received = last_received
        .map_err(|_| Error::invalid("starting_after", "write the sequence_number of the last event that arrived"))?;
    match query_parameter(uri, "stream").map(|stream| stream.to_ascii_lowercase()).as_deref() {
        None | Some("false" | "0") => Ok(None),
        Some("true" | "1") => Ok(Some(u64::try_from(last_received.saturating_add(1)).unwrap_or(0))),
        Some(_) => Err(Error::invalid("stream", "write true or false")),
    }
}
