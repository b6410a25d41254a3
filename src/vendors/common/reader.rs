//! Reads a vendor's reply as it arrives.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::CONTENT_TYPE;
use tokio::time::{Instant, timeout, timeout_at};

use super::api::{Api, JSON};
use super::framing::{Decoder, Framed, Progress};
use crate::http::read_body;
use crate::vendors::{Fault, Step};

pub(in crate::vendors) struct Reader<D> {
    /// `None` once the decoder is done.
    body: Option<Incoming>,
    framed: Framed<D>,
    /// How long to wait for the usage of an answer that has ended.
    awaits_usage_until: Option<Instant>,
    last_read: Option<Instant>,
}

impl<D: Decoder> Reader<D> {
    /// Not every vendor documents its content type, so that counts only if it is one of the two usual ones.
    pub(in crate::vendors) fn new(api: &Api, response: Response<Incoming>, asked_for_stream: bool, decoder: D) -> Self {
        let is_event_stream = match response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes()) {
            Some(kind) if kind.starts_with(b"text/event-stream") => true,
            Some(kind) if kind.starts_with(JSON.as_bytes()) => false,
            _ => asked_for_stream,
        };
        Self {
            body: Some(response.into_body()),
            framed: Framed::new(is_event_stream, api.max_event_bytes, decoder),
            awaits_usage_until: None,
            last_read: None,
        }
    }

    pub(in crate::vendors) fn decoder(&self) -> &D {
        &self.framed.decoder
    }

    pub(in crate::vendors) fn decoder_mut(&mut self) -> &mut D {
        &mut self.framed.decoder
    }

    pub(in crate::vendors) fn into_decoder(self) -> D {
        self.framed.decoder
    }

    /// Waits for the next bytes, and decodes them with any others that have arrived.
    pub(in crate::vendors) async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let body = self.body.as_mut().ok_or_else(Fault::cut_short)?;
        let mut frame = match self.awaits_usage_until {
            None => body.frame().await,
            Some(deadline) => match timeout_at(deadline, body.frame()).await {
                Ok(frame) => frame,
                Err(_) => return self.framed.stop(steps),
            },
        };
        // Looking for more costs a round of the scheduler, which a slow stream would pay for every frame.
        let is_burst = self.last_read.replace(Instant::now()).is_none_or(|at| at.elapsed() < BURST_GAP);
        let mut frames_left = if is_burst { MAX_BATCH } else { 1 };
        loop {
            match frame {
                Some(Ok(frame)) => self.framed.feed(&frame.into_data().unwrap_or_default(), steps)?,
                Some(Err(cause)) if self.framed.decoder.progress() == Progress::Open => {
                    return Err(Fault::broken(&cause));
                }
                Some(Err(_)) => return self.framed.stop(steps),
                None => return self.framed.finish(steps),
            }
            frames_left -= 1;
            if frames_left == 0 || self.framed.decoder.progress() == Progress::Done {
                break;
            }
            let Some(next) = ready_frame(body).await else { break };
            frame = next;
        }
        match self.framed.decoder.progress() {
            Progress::Open => {}
            Progress::AwaitingUsage => {
                self.awaits_usage_until.get_or_insert(Instant::now() + USAGE_WAIT);
            }
            Progress::Done => self.release_connection(),
        }
        Ok(())
    }

    /// Reads the rest of the body in the background, since only then does its connection return to the pool.
    fn release_connection(&mut self) {
        if let Some(body) = self.body.take().filter(|body| !body.is_end_stream()) {
            tokio::spawn(timeout(DRAIN_WAIT, read_body(body, MAX_DRAINED_BYTES)));
        }
    }
}

/// Returns the next frame, if its bytes are here already. hyper's connection hands over one frame each time it runs,
/// so this yields once. A burst of events then reaches the client in one write, with no added delay.
async fn ready_frame(body: &mut Incoming) -> Option<Option<hyper::Result<Frame<Bytes>>>> {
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

const MAX_BATCH: usize = 64;
const BURST_GAP: Duration = Duration::from_millis(3);
const USAGE_WAIT: Duration = Duration::from_secs(2);
const DRAIN_WAIT: Duration = Duration::from_secs(1);
const MAX_DRAINED_BYTES: usize = 4096;
