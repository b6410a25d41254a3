//! A stored response, as a body or as a stream from some event on.

use tokio::sync::mpsc;

use super::LAST_WAIT;
use super::caller::Caller;
use super::reply::{self, Reply};
use super::sinks::QUEUED_CHUNKS;
use crate::archive::{Standing, no_response};
use crate::error::Error;
use crate::id::TurnId;
use crate::responses::{Emitter, Finished, sse};

pub(super) fn id(id: &str) -> Result<TurnId, Error> {
    id.parse().map_err(|_| no_response(id))
}

/// The number of the first event to send, if the query asks for a stream.
pub(super) fn resumption(query: impl Fn(&str) -> Option<String>) -> Result<Option<usize>, Error> {
    let after = query("starting_after").map_or(Ok(-1), |after| after.parse::<i64>());
    let after = after
        .map_err(|_| Error::invalid("starting_after", "write the sequence_number of the last event that arrived"))?;
    match query("stream").map(|stream| stream.to_ascii_lowercase()).as_deref() {
        None | Some("false" | "0") => Ok(None),
        Some("true" | "1") => Ok(Some(usize::try_from(after.saturating_add(1)).unwrap_or(0))),
        Some(_) => Err(Error::invalid("stream", "write true or false")),
    }
}

pub(super) async fn retrieve(caller: &Caller, id: TurnId, first_event: Option<usize>) -> Result<Reply, Error> {
    let standing = caller.archive().standing(id).await?;
    let Some(first) = first_event else { return Ok(shown(&standing)) };
    if let Standing::Finished(finished) = standing
        && !caller.archive().has_events(id).await?
    {
        if first > 0 {
            return Err(Error::invalid(
                "starting_after",
                "only a background response keeps its events; stream this one from the start",
            ));
        }
        return Ok(replayed(&finished));
    }
    let (caller, (chunks, body)) = (caller.clone(), mpsc::channel(QUEUED_CHUNKS));
    tokio::spawn(async move {
        let send = |frames| async { chunks.send(frames).await.is_ok() };
        let abandoned = async {
            caller.bridge().common.cut_off.cancelled().await;
            // A turn of this process is just recording its failure.
            tokio::time::sleep(LAST_WAIT / 2).await;
        };
        let followed = tokio::select! {
            () = chunks.closed() => return,
            () = abandoned => Err(Error::shutting_down()),
            followed = caller.archive().follow(id, first, send) => followed,
        };
        if let Err(error) = followed {
            send(sse::interruption(&error).into()).await;
        }
    });
    Ok(reply::event_stream(body))
}

pub(super) fn shown(standing: &Standing) -> Reply {
    match standing {
        Standing::Finished(finished) => reply::json(&finished.response()),
        Standing::Running(response) | Standing::Stopped(response) => reply::json(response),
    }
}

pub(super) fn replayed(finished: &Finished) -> Reply {
    let (mut frames, (chunks, body)) = (sse::Frames::default(), mpsc::channel(1));
    Emitter::repeat(finished, &mut frames);
    chunks.try_send([&frames.0, sse::DONE].concat().into()).ok();
    reply::event_stream(body)
}
