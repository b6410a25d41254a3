//! The ways in which a turn reaches an HTTP client. hyper drops the other end of each channel when the client leaves.

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::reply::{self, Reply};
use crate::error::Error;
use crate::notice::Notice;
use crate::responses::{Event, EventSink, Response, sse};
use crate::turn::{Departed, Report, Sink};

/// One JSON body: the stream's last response object.
pub(super) struct Folded {
    reply: oneshot::Sender<Reply>,
    render: fn(&Response<'_>) -> Reply,
}

impl Folded {
    pub(super) fn response(reply: oneshot::Sender<Reply>) -> Self {
        Self { reply, render: |response| reply::json(response) }
    }

    pub(super) fn compaction(reply: oneshot::Sender<Reply>) -> Self {
        Self { reply, render: |response| reply::json(&response.compacted()) }
    }
}

impl EventSink for Folded {
    fn event(&mut self, _: &Event<'_>) {}
}

impl Sink for Folded {
    async fn flush(&mut self, _: &Report) -> Result<(), Departed> {
        Ok(())
    }

    async fn departed(&mut self) -> Departed {
        self.reply.closed().await;
        Departed
    }

    async fn end(self, report: &Report, ending: Result<&Response<'_>, &Error>) {
        answer(self.reply, ending.map_or_else(reply::error, self.render), report);
    }
}

/// Server-sent events. The reply has the response's id as an extension.
pub(super) struct EventStream {
    frames: sse::Frames,
    chunks: mpsc::Sender<Bytes>,
    /// The reply and its body, until the status is sent.
    held: Option<(oneshot::Sender<Reply>, mpsc::Receiver<Bytes>)>,
}

impl EventStream {
    pub(super) fn new(reply: oneshot::Sender<Reply>) -> Self {
        let (chunks, body) = mpsc::channel(QUEUED_CHUNKS);
        Self { frames: sse::Frames::default(), chunks, held: Some((reply, body)) }
    }
}

impl EventSink for EventStream {
    fn event(&mut self, event: &Event<'_>) {
        self.frames.event(event);
    }
}

impl Sink for EventStream {
    async fn flush(&mut self, report: &Report) -> Result<(), Departed> {
        if let Some((reply, body)) = self.held.take() {
            let mut opening = reply::event_stream(body);
            report.response_id.map(|id| opening.extensions_mut().insert(id));
            answer(reply, opening, report);
        }
        self.chunks.send(std::mem::take(&mut self.frames.0).into()).await.map_err(|_| Departed)
    }

    async fn departed(&mut self) -> Departed {
        match &mut self.held {
            Some((reply, _)) => reply.closed().await,
            None => self.chunks.closed().await,
        }
        Departed
    }

    async fn end(mut self, report: &Report, ending: Result<&Response<'_>, &Error>) {
        if let Err(error) = ending
            && let Some((reply, _)) = self.held.take()
        {
            return answer(reply, reply::error(error), report);
        }
        self.frames.0.extend_from_slice(sse::DONE);
        // If the client has gone, there is no one left to tell.
        self.flush(report).await.ok();
    }
}

/// Lets a turn finish without its client, who will ask again with the same idempotency key.
pub(super) struct Patient<S>(Option<S>);

impl<S> Patient<S> {
    pub(super) fn new(sink: S) -> Self {
        Self(Some(sink))
    }
}

impl<S: Sink> EventSink for Patient<S> {
    fn event(&mut self, event: &Event<'_>) {
        self.0.iter_mut().for_each(|sink| sink.event(event));
    }
}

impl<S: Sink> Sink for Patient<S> {
    async fn flush(&mut self, report: &Report) -> Result<(), Departed> {
        if let Some(sink) = &mut self.0
            && sink.flush(report).await.is_err()
        {
            self.0 = None;
        }
        Ok(())
    }

    async fn departed(&mut self) -> Departed {
        std::future::pending().await
    }

    async fn end(self, report: &Report, ending: Result<&Response<'_>, &Error>) {
        if let Some(sink) = self.0 {
            sink.end(report, ending).await;
        }
    }
}

fn answer(to: oneshot::Sender<Reply>, mut reply: Reply, report: &Report) {
    if let Some(continuity) = report.continuity {
        reply::set_header(&mut reply, "x-bridge-thread", continuity.name().to_owned());
    }
    if let Some(model) = report.answered_by() {
        reply::set_header(&mut reply, "x-bridge-model", model.to_owned());
    }
    if !report.notices.is_empty() {
        reply::set_header(&mut reply, "x-bridge-notices", Notice::header(&report.notices));
    }
    to.send(reply).ok();
}

pub(super) const QUEUED_CHUNKS: usize = 16;
