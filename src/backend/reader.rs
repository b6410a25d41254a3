//! Reads a vendor's reply as it arrives, whether that is an event stream or one JSON body.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::api::{Api, JSON};
use super::sse::{self, SseDecoder, SseEvent};
use super::{Fault, Run, Step};
use crate::http::read_body;
use crate::inspector::{Lane, Tap};
use crate::notice::Notice;

/// Turns a vendor's JSON into steps, without I/O. Strict about the end marker and tolerant of the rest.
pub(super) trait Decoder: Send {
    fn event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault>;

    fn whole(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault>;

    fn progress(&self) -> Progress;

    /// No more is coming, and the progress is [`Progress::Lingering`].
    fn conclude(&mut self, _steps: &mut Vec<Step>) {}
}

/// Checking the encoding once is cheaper than serde_json's check of each key.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    let cut_or_garbled =
        |cause: std::str::Utf8Error| cause.error_len().map_or_else(Fault::cut_short, |_| Fault::garbled());
    serde_json::from_str(std::str::from_utf8(json).map_err(cut_or_garbled)?).map_err(Fault::unreadable)
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Progress {
    #[default]
    Open,
    /// The answer has ended, but its usage may follow.
    Lingering,
    Done,
}

/// A decoder behind its framing. It does no I/O.
pub(super) struct Framed<D> {
    framing: Framing,
    pub(super) decoder: D,
    tap: Tap,
}

enum Framing {
    Events(SseDecoder),
    /// One JSON object, collected so far.
    Whole {
        body: Vec<u8>,
        max_bytes: usize,
    },
}

impl<D: Decoder> Framed<D> {
    pub(super) fn new(is_event_stream: bool, max_bytes: usize, decoder: D) -> Self {
        let framing = match is_event_stream {
            true => Framing::Events(SseDecoder::new(max_bytes)),
            false => Framing::Whole { body: Vec::new(), max_bytes },
        };
        Self { framing, decoder, tap: Tap::current() }
    }

    pub(super) fn feed(&mut self, chunk: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        match &mut self.framing {
            Framing::Events(events) => {
                events.feed(chunk, &mut |event| dispatch(&mut self.decoder, &self.tap, event, steps))
            }
            Framing::Whole { body, max_bytes } if body.len() + chunk.len() > *max_bytes => Err(sse::TooLarge.into()),
            Framing::Whole { body, .. } => {
                body.extend_from_slice(chunk);
                Ok(())
            }
        }
    }

    /// The body has ended.
    pub(super) fn finish(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match &mut self.framing {
            Framing::Events(events) => {
                events.finish(&mut |event| dispatch(&mut self.decoder, &self.tap, event, steps))?
            }
            Framing::Whole { body, .. } => {
                self.tap.note(Lane::FromVendor, "body", || &body);
                self.decoder.whole(body, steps)?;
            }
        }
        self.stop(steps)
    }

    fn stop(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match self.decoder.progress() {
            Progress::Open => return Err(Fault::cut_short()),
            Progress::Lingering => self.decoder.conclude(steps),
            Progress::Done => {}
        }
        Ok(())
    }
}

fn dispatch(decoder: &mut impl Decoder, tap: &Tap, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
    tap.note(Lane::FromVendor, "event", || event.data);
    let is_filler = |word: &[u8]| FILLERS.iter().any(|filler| filler.as_bytes() == word);
    match decoder.progress() {
        Progress::Done => Ok(()),
        Progress::Lingering if event.data == b"[DONE]" => {
            decoder.conclude(steps);
            Ok(())
        }
        _ if is_filler(event.name) || is_filler(event.data) => Ok(()),
        _ if event.name == b"error" => {
            let text = || String::from_utf8_lossy(event.data).into();
            let body: Value = serde_json::from_slice(event.data).unwrap_or_else(|_| text());
            Err(Fault::reported(body.get("error").filter(|error| !error.is_null()).unwrap_or(&body)))
        }
        _ => decoder.event(event, steps),
    }
}

pub(super) struct Reader<D> {
    /// `None` once the decoder is done.
    body: Option<Incoming>,
    pub(super) framed: Framed<D>,
    lingers_until: Option<Instant>,
    last_read: Option<Instant>,
}

impl<D: Decoder> Reader<D> {
    /// Not every vendor documents its content type, so that counts only where it is plain.
    pub(super) fn new(api: &Api, response: Response<Incoming>, asked_for_stream: bool, decoder: D) -> Self {
        let is_event_stream = match response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes()) {
            Some(kind) if kind.starts_with(b"text/event-stream") => true,
            Some(kind) if kind.starts_with(JSON.as_bytes()) => false,
            _ => asked_for_stream,
        };
        Self {
            body: Some(response.into_body()),
            framed: Framed::new(is_event_stream, api.max_event_bytes, decoder),
            lingers_until: None,
            last_read: None,
        }
    }

    pub(super) async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let body = self.body.as_mut().ok_or_else(Fault::cut_short)?;
        let mut frame = match self.lingers_until {
            Some(deadline) => timeout_at(deadline, body.frame()).await.ok(),
            None => Some(body.frame().await),
        };
        // Looking for more costs a round of the scheduler, which a slow stream would pay for every frame.
        let is_burst = self.last_read.replace(Instant::now()).is_none_or(|at| at.elapsed() < BURST_GAP);
        for room in (0..if is_burst { MAX_BATCH } else { 1 }).rev() {
            match frame {
                Some(Some(Ok(frame))) => frame.data_ref().map_or(Ok(()), |chunk| self.framed.feed(chunk, steps))?,
                Some(None) => return self.framed.finish(steps),
                Some(Some(Err(_))) | None => return self.framed.stop(steps),
            }
            if room == 0 || self.framed.decoder.progress() == Progress::Done {
                break;
            }
            frame = arrived(body).await;
            if frame.is_none() {
                break;
            }
        }
        match self.framed.decoder.progress() {
            Progress::Open => {}
            Progress::Lingering => self.lingers_until = self.lingers_until.or(Some(Instant::now() + USAGE_WAIT)),
            // Only a connection whose body was read to its end returns to the pool.
            Progress::Done => {
                if let Some(body) = self.body.take().filter(|body| !body.is_end_stream()) {
                    tokio::spawn(timeout(DRAIN_WAIT, read_body(body, MAX_DRAINED_BYTES)));
                }
            }
        }
        Ok(())
    }
}

/// The next frame, if its bytes are here already. hyper's connection hands over one frame each time it runs, so it
/// gets one more run. That lets a burst leave in one write, and holds nothing back.
async fn arrived(body: &mut Incoming) -> Option<Option<hyper::Result<Frame<Bytes>>>> {
    let mut has_yielded = false;
    poll_fn(|context| match Pin::new(&mut *body).poll_frame(context) {
        Poll::Ready(frame) => Poll::Ready(Some(frame)),
        Poll::Pending if std::mem::replace(&mut has_yielded, true) => Poll::Ready(None),
        Poll::Pending => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

/// A message whose reply is the answer.
#[async_trait]
pub(super) trait Call: Send + Sync + Sized {
    type Decoder: Decoder;

    fn notices(&self) -> Vec<Notice> {
        Vec::new()
    }

    fn preview(&self) -> Value;

    async fn send(self) -> Result<Reader<Self::Decoder>, Fault>;

    fn into_run<'a>(self) -> Box<dyn Run + 'a>
    where
        Self: 'a,
    {
        Box::new(OneCall { unsent: Some(self), reader: None })
    }
}

struct OneCall<C: Call> {
    unsent: Option<C>,
    reader: Option<Reader<C::Decoder>>,
}

#[async_trait]
impl<C: Call> Run for OneCall<C> {
    fn notices(&self) -> Vec<Notice> {
        self.unsent.as_ref().map(Call::notices).unwrap_or_default()
    }

    fn preview(&self) -> Value {
        self.unsent.as_ref().map(Call::preview).unwrap_or_default()
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some(call) = self.unsent.take() {
            self.reader = Some(call.send().await?);
        }
        self.reader.as_mut().ok_or_else(Fault::cut_short)?.next(steps).await
    }
}

/// Event names and data that say nothing.
const FILLERS: [&str; 6] = ["ping", "keepalive", "keep-alive", "heartbeat", "null", "[DONE]"];
const MAX_BATCH: usize = 64;
const BURST_GAP: Duration = Duration::from_millis(3);
const USAGE_WAIT: Duration = Duration::from_secs(2);
const DRAIN_WAIT: Duration = Duration::from_secs(1);
const MAX_DRAINED_BYTES: usize = 4096;
