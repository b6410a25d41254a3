//! The routes that start a turn.

use http_body_util::Either;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::caller::{Caller, Seat};
use super::reply::{self, Chunks, Reply};
use super::routes::HttpRequest;
use super::sinks::{EventStream, Folded, Patient};
use super::stored;
use crate::archive::{Claimed, Recorder, Ticket};
use crate::error::Error;
use crate::id::TurnId;
use crate::responses::{Compaction, Request};

pub(super) async fn create(caller: Caller, http: HttpRequest) -> Result<Reply, Error> {
    let key = http.headers().get("idempotency-key").filter(|key| !key.is_empty()).cloned();
    let admitted = async {
        let (seat, request) = caller.admit(http).await?;
        if !request.generate {
            return Err(Error::unsupported("generate", "a warm-up needs a WebSocket"));
        }
        let Some(key) = key else { return Ok((seat, request, None)) };
        let claimed = Box::pin(caller.archive().claim(key.as_bytes(), &request.body)).await?;
        Ok((seat, request, Some(claimed)))
    };
    let (seat, request, claimed) = admitted.await.inspect_err(|error| caller.report_refusal(error))?;
    let ticket = match claimed {
        None => None,
        Some(Claimed::Fresh(ticket)) => Some(ticket),
        Some(Claimed::Stored(id)) => return Box::pin(stored::retrieve(&caller, id, request.stream.then_some(0))).await,
        Some(Claimed::Unstored(finished)) if request.stream => return Ok(stored::replayed(&finished)),
        Some(Claimed::Unstored(finished)) => return Ok(reply::json(&finished.response())),
    };
    if request.settings.background {
        return Box::pin(in_background(caller, request, ticket, seat)).await;
    }
    let (reply, replied) = oneshot::channel();
    drop(match (request.stream, ticket.is_some()) {
        (false, false) => caller.run(request, Folded::response(reply), None, seat),
        (true, false) => caller.run(request, EventStream::new(reply), None, seat),
        (false, true) => caller.run(request, Patient::new(Folded::response(reply)), ticket, seat),
        (true, true) => caller.run(request, Patient::new(EventStream::new(reply)), ticket, seat),
    });
    replied.await.map_err(Error::internal)
}

pub(super) async fn compact(caller: Caller, http: HttpRequest) -> Result<Reply, Error> {
    let admitted = async {
        let (seat, request) = caller.admit(http).await?;
        if request.settings.model.is_empty() { Err(Error::missing("model")) } else { Ok((seat, request)) }
    };
    let (seat, mut request) = admitted.await.inspect_err(|error| caller.report_refusal(error))?;
    (request.compaction, request.settings.store, request.settings.background) = (Some(Compaction::Route), false, false);
    (request.stream, request.generate) = (false, true);
    let (reply, replied) = oneshot::channel();
    drop(caller.run(request, Folded::compaction(reply), None, seat));
    replied.await.map_err(Error::internal)
}

/// The turn streams to a recorder instead of a client, and the client reads what any other could.
async fn in_background(
    caller: Caller,
    request: Box<Request>,
    ticket: Option<Ticket>,
    seat: Seat,
) -> Result<Reply, Error> {
    let (resumption, (opening, opened), (start, started)) =
        (request.stream.then_some(0), oneshot::channel(), oneshot::channel());
    let turn = caller.run(request, EventStream::new(opening), None, seat);
    caller.state.work.spawn(record(caller.clone(), opened, ticket, start, turn));
    let (head, refusal) = started.await.map_err(Error::internal)?.into_parts();
    let Some(&id) = head.extensions.get::<TurnId>() else { return Ok(Reply::from_parts(head, refusal)) };
    let mut reply = stored::retrieve(&caller, id, resumption).await?;
    let own = head.headers.iter().filter(|(name, _)| name.as_str().starts_with("x-bridge-"));
    reply.headers_mut().extend(own.map(|(name, value)| (name.clone(), value.clone())));
    Ok(reply)
}

/// Passes the turn's reply on to `start` once its first events are stored. A refusal is passed on as it is.
async fn record(
    caller: Caller,
    opened: oneshot::Receiver<Reply>,
    ticket: Option<Ticket>,
    start: oneshot::Sender<Reply>,
    turn: JoinHandle<()>,
) {
    let (Ok(mut reply), archive) = (opened.await, caller.archive()) else { return };
    let body = std::mem::replace(reply.body_mut(), Either::Left(Default::default()));
    let (id, mut chunks) = match (reply.extensions().get::<TurnId>(), body) {
        (Some(&id), Either::Right(Chunks(chunks))) => (id, chunks),
        (_, refusal) => {
            if let Some(ticket) = ticket {
                archive.give_up(ticket).await;
            }
            return drop(start.send(reply.map(|_| refusal)));
        }
    };
    let receipt = ticket.as_ref().map(|ticket| ticket.stored(id));
    let recorder = match Recorder::start(archive, id, chunks.recv().await.unwrap_or_default(), receipt).await {
        Ok(recorder) => recorder,
        Err(cause) => return drop(start.send(reply::error(&cause.into()))),
    };
    drop((ticket, start.send(reply)));
    let Some(mut recorder) = recorder else { return };
    if let Err(cause) = recorder.record(chunks).await {
        tracing::warn!(response_id = %id, %cause, "cannot record a background response");
    }
    // The job counts as alive for as long as its turn holds anything.
    turn.await.ok();
}
