//! Background responses. A job's log holds its stream exactly as it is sent, so following one is copying from the log.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::encoder::ResponsesEncoder;
use super::event::{Event, Payload, stopped_error, stream_error};
use super::output::ItemStatus;
use super::response::{Response, Status};
use super::{server_items, stored};
use crate::api::common::Encoder;
use crate::api::common::sinks::with_facts;
use crate::api::common::sse::Frames;
use crate::model::{Error, EventSink, Item, TurnEvent, TurnId, TurnRequest};
use crate::server::{Caller, HttpResponse, LAST_WAIT, TurnPermit, response};
use crate::services::{END_OF_LOG, IdempotencyLock, JobEncoder, JobFailure, JobSink, JobStart, JobStatus, StopReason};

/// Starts a job, and answers with its stream, or with its response as it was queued.
pub(super) async fn start(
    caller: &Caller,
    mut request: Box<TurnRequest>,
    permit: TurnPermit,
    idempotency: Option<IdempotencyLock>,
) -> Result<HttpResponse, Error> {
    let is_streamed = request.stream;
    request.erasures_at_arrival = idempotency.as_ref().and_then(|lock| lock.erasures_at_arrival);
    let encoder = Box::<LogEncoder>::default();
    let (sink, started) = JobSink::new(caller.engine().clone(), caller.tenant().clone(), encoder, idempotency);
    caller.spawn_turn(request, Box::new(sink), permit);

    let JobStart { facts, id } = started.await.map_err(Error::internal)?;
    let response = match id {
        Ok(id) if is_streamed => stored::send(caller, id, Some(0)).await?,
        Ok(id) => match caller.services().status(id).await? {
            JobStatus::Running { opening } => response::json(&first_response_in(&opening)),
            ended => stored::as_body(&ended),
        },
        Err(error) => response::error(&error),
    };
    Ok(with_facts(response, &facts))
}

/// Streams a job's events from the one with this number on, until the job ends or the client leaves.
pub(super) fn follow(caller: Caller, id: TurnId, first_event: u64) -> HttpResponse {
    let (chunks, response) = response::event_stream();
    tokio::spawn(async move {
        let shutdown = async {
            caller.engine().cut_off.cancelled().await;
            // A job of this process is just recording its failure.
            tokio::time::sleep(LAST_WAIT / 2).await;
        };
        let copied = tokio::select! {
            () = chunks.closed() => return,
            () = shutdown => Err(Error::shutting_down()),
            copied = copy_log(&caller, id, first_event, &chunks) => copied,
        };
        // This says that the stream cannot go on, though the response may.
        if let Err(error) = copied {
            let mut frames = Frames::default();
            let error = stream_error(&error);
            frames.push_named("error", &Event::new("error", None, Payload::error(&error)));
            chunks.send(frames.take().into()).await.ok();
        }
    });
    response
}

/// Makes the response object of a job, from its turn or from the start of its log.
pub(in crate::api) fn response_object(status: &JobStatus) -> Value {
    let opened_with = |opening: &[u8], changes: Value| {
        let mut response = first_response_in(opening);
        if let (Value::Object(response), Value::Object(changes)) = (&mut response, changes) {
            response.extend(changes);
        }
        response
    };
    let shown = |calls: &[Item]| -> Vec<Value> {
        let calls = calls.iter().filter_map(Item::as_server_item);
        calls.map(|call| server_items::write(&call.id, call, ItemStatus::Completed)).collect()
    };
    match status {
        JobStatus::Finished(finished) => json!(Response::of(finished)),
        JobStatus::Running { opening } => opened_with(opening, json!({"status": "in_progress"})),
        JobStatus::Failed { failure: JobFailure::Described(response), .. } => response.clone(),
        JobStatus::Failed { failure: JobFailure::Stopped { stopped: StopReason::Cancelled }, opening, calls } => {
            opened_with(opening, json!({"status": "cancelled", "output": shown(calls)}))
        }
        JobStatus::Failed { failure: JobFailure::Stopped { stopped: StopReason::Abandoned }, opening, calls } => {
            let message = "the bridge stopped, or lost its store, during this turn";
            let error = json!({"code": "server_error", "message": message});
            opened_with(opening, json!({"status": "failed", "error": error, "output": shown(calls)}))
        }
    }
}

async fn copy_log(caller: &Caller, id: TurnId, first_event: u64, chunks: &mpsc::Sender<Bytes>) -> Result<(), Error> {
    // The job outlasts a restart of the store, and so does its stream.
    let store = caller.engine().store.with_retries();
    let services = caller.services().with_store(&store);
    let mut log = services.read_log(id);
    let mut next_event = 0;
    loop {
        let part = match with_comments(log.next(), caller.engine().pacing.heartbeat, chunks).await? {
            Some(part) => part,
            None => missing_ending(&response_object(&services.status(id).await?), next_event).into(),
        };
        let events = part.strip_suffix(END_OF_LOG).unwrap_or(&part);
        let mut skipped_bytes = 0;
        for frame_end in memmem::find_iter(events, b"\n\n") {
            if next_event < first_event {
                skipped_bytes = frame_end + 2;
            }
            next_event += 1;
        }
        let part = caller.new_budget().charge_until_sent(part)?;
        let has_left = chunks.send(part.slice(skipped_bytes..)).await.is_err();
        if has_left || part.ends_with(END_OF_LOG) {
            return Ok(());
        }
    }
}

/// Keeps a stream open while it waits. A job writes heartbeats only for the readers at its own replica.
async fn with_comments<T>(wait: impl Future<Output = T>, heartbeat: Duration, chunks: &mpsc::Sender<Bytes>) -> T {
    let mut wait = pin!(wait);
    loop {
        match timeout(heartbeat * 3 / 2, &mut wait).await {
            Ok(output) => return output,
            Err(_) => _ = chunks.try_send(Bytes::from_static(b": waiting\n")),
        }
    }
}

/// Writes the last events of a job that ended without writing them. A cancellation has none, so it ends as a failure.
fn missing_ending(response: &Value, mut sequence_number: u64) -> Vec<u8> {
    let mut frames = Frames::default();
    let kind = match response["status"].as_str() {
        Some("completed") => "response.completed",
        Some("incomplete") => "response.incomplete",
        _ => {
            let error = stopped_error(response["error"]["message"].as_str());
            frames.push_named("error", &Event::new("error", Some(sequence_number), Payload::error(&error)));
            sequence_number += 1;
            "response.failed"
        }
    };
    frames.push_named(kind, &json!({"type": kind, "sequence_number": sequence_number, "response": response}));
    frames.push_done();
    frames.take()
}

/// Reads the response object of a log's first event, which is `response.created`.
fn first_response_in(opening: &[u8]) -> Value {
    let data = opening.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"data: "));
    let mut event: Value = serde_json::from_slice(data.unwrap_or_default()).unwrap_or_default();
    event.get_mut("response").map(Value::take).unwrap_or_default()
}

#[derive(Default)]
struct LogEncoder {
    encoder: ResponsesEncoder,
    frames: Frames,
    failure: Option<Value>,
}

impl EventSink for LogEncoder {
    fn event(&mut self, event: TurnEvent<'_>) {
        if let (TurnEvent::Failed { error, output }, Some(header)) = (event, self.encoder.header()) {
            self.failure = Some(json!(Response { header, status: Status::Failed(error), output }));
        }
        match event {
            TurnEvent::Heartbeat => self.encoder.encode_brief_heartbeat(&mut self.frames),
            _ => self.encoder.encode(event, &mut self.frames),
        }
    }
}

impl JobEncoder for LogEncoder {
    fn take_bytes(&mut self) -> Vec<u8> {
        self.frames.take()
    }

    fn take_failure(&mut self) -> Option<Value> {
        self.failure.take()
    }
}
