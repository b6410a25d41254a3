//! Gives an admitted request its response, from a new turn or from one that has ended before.

use super::Encoder;
use super::sinks::{self, with_facts};
use super::sse::Frames;
use crate::engine;
use crate::model::{Error, EventSink, FinishedTurn, TurnEvent, TurnFacts, TurnRequest};
use crate::observe::Recorder;
use crate::server::{Caller, HttpResponse, TurnPermit, response};
use crate::services::{IdempotencyLock, IdempotentSink};

/// Runs a turn, and returns its response: at the end, or for a stream as soon as its status is settled.
pub(in crate::api) async fn run(
    caller: &Caller,
    mut request: Box<TurnRequest>,
    encoder: impl Encoder,
    permit: TurnPermit,
    idempotency: Option<IdempotencyLock>,
) -> Result<HttpResponse, Error> {
    let (mut sink, response) = sinks::open(Box::new(encoder), request.stream);
    if let Some(lock) = idempotency {
        request.erasures_at_arrival = lock.erasures_at_arrival;
        sink = Box::new(IdempotentSink::new(sink, lock, caller.engine().clone(), caller.tenant().clone()));
    }
    caller.spawn_turn(request, sink, permit);
    response.await.map_err(Error::internal)
}

/// Answers with a turn that has ended before.
pub(in crate::api) fn repeat(turn: &FinishedTurn, encoder: impl Encoder, stream: bool) -> HttpResponse {
    let recorder = Recorder::current();
    recorder.set_turn_id(turn.header.id);
    recorder.answer(TurnEvent::Finished(turn));
    let facts = TurnFacts { usage_is_estimated: turn.outcome.has_estimated_usage(), ..TurnFacts::default() };
    if !stream {
        return with_facts(response::with_body("application/json", encoder.body(turn)), &facts);
    }
    let mut replay = Replay { encoder, frames: Frames::default() };
    engine::replay(turn, &mut replay);
    replay.encoder.end_stream(&mut replay.frames);
    let (chunks, response) = response::event_stream();
    // The channel is new, so it has room.
    chunks.try_send(replay.frames.take().into()).ok();
    with_facts(response, &facts)
}

struct Replay<E> {
    encoder: E,
    frames: Frames,
}

impl<E: Encoder> EventSink for Replay<E> {
    fn event(&mut self, event: TurnEvent<'_>) {
        self.encoder.encode(event, &mut self.frames);
    }
}
