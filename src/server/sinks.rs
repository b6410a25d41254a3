//! The two ways in which a turn reaches an HTTP client. hyper drops the other end of each channel when the client leaves.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::reply::{self, Reply};
use crate::error::Error;
use crate::notice::Notice;
use crate::responses::{Event, EventSink, Response};
use crate::turn::{Departed, Report, Sink};

/// One JSON body: the stream's last response object.
pub(super) struct Folded(pub(super) oneshot::Sender<Reply>);

impl EventSink for Folded {
    fn event(&mut self, _: &Event<'_>) {}
}

impl Sink for Folded {
    async fn flush(&mut self, _: &Report) -> Result<(), Departed> {
        Ok(())
    }

    async fn departed(&mut self) -> Departed {
        self.0.closed().await;
        Departed
    }

    async fn end(self, report: &Report, ending: Result<&Response<'_>, &Error>) {
        answer(self.0, ending.map_or_else(reply::error, reply::json), report);
    }
}

/// Server-sent events. Frames are written whole and end in LF, since some readers accept nothing else.
pub(super) struct EventStream {
    frames: Vec<u8>,
    chunks: mpsc::Sender<Bytes>,
    /// The reply and its body, until the status is sent.
    held: Option<(oneshot::Sender<Reply>, mpsc::Receiver<Bytes>)>,
}

impl EventStream {
    pub(super) fn new(reply: oneshot::Sender<Reply>) -> Self {
        let (chunks, body) = mpsc::channel(QUEUED_CHUNKS);
        Self { frames: Vec::new(), chunks, held: Some((reply, body)) }
    }
}

impl EventSink for EventStream {
    fn event(&mut self, event: &Event<'_>) {
        self.frames.reserve(256);
        for piece in ["event: ", event.kind, "\ndata: "] {
            self.frames.extend_from_slice(piece.as_bytes());
        }
        crate::json::write(&mut self.frames, event);
        self.frames.extend_from_slice(b"\n\n");
    }
}

impl Sink for EventStream {
    async fn flush(&mut self, report: &Report) -> Result<(), Departed> {
        if let Some((reply, body)) = self.held.take() {
            answer(reply, reply::event_stream(body), report);
        }
        self.chunks.send_timeout(std::mem::take(&mut self.frames).into(), READER_WAIT).await.map_err(|_| Departed)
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
        self.frames.extend_from_slice(b"data: [DONE]\n\n");
        // If the client has gone, there is no one left to tell.
        self.flush(report).await.ok();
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

const QUEUED_CHUNKS: usize = 16;
const READER_WAIT: Duration = Duration::from_secs(60);
