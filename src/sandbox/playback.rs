//! Plays beats as the body of a reply, in one vendor's format.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};

use super::http::{self, HttpReply};
use super::{Beat, Record, lock};

/// Writes beats in one vendor's format. For a plain reply, it gathers everything for the end.
pub(super) trait ReplyEncoder: Send + Unpin + 'static {
    /// Returns the events for a beat that has content.
    fn encode(&mut self, beat: Beat) -> String;
    /// Returns the last events, or the whole body. `how` is [`Beat::Length`], [`Beat::Fail`], or nothing for success.
    fn end(&mut self, how: Option<Beat>) -> String;
}

struct Playback<V> {
    beats: VecDeque<Beat>,
    encoder: V,
    stream: bool,
    waiting: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    ended: bool,
    record: Record,
}

/// Starts a reply, after the pauses and gates that come before its headers.
pub(super) async fn start(beats: Vec<Beat>, encoder: impl ReplyEncoder, stream: bool, record: Record) -> HttpReply {
    let mut playback = Playback { beats: beats.into(), encoder, stream, waiting: None, ended: false, record };
    while let Some(beat) = playback.beats.pop_front_if(|beat| matches!(beat, Beat::Pause(_) | Beat::Gate(_))) {
        wait(beat).await;
    }
    http::chunked(stream, playback)
}

impl<V: ReplyEncoder> Playback<V> {
    /// Plays a beat, or the end for `None`, and returns the bytes to send.
    fn play(&mut self, beat: Option<Beat>) -> Vec<u8> {
        match beat {
            Some(Beat::Bytes(bytes)) => return bytes,
            Some(beat @ (Beat::Pause(_) | Beat::Gate(_))) => self.waiting = Some(Box::pin(wait(beat))),
            Some(Beat::Stop | Beat::Cut) => self.ended = true,
            None | Some(Beat::Length | Beat::Fail) => {
                self.ended = true;
                return self.encoder.end(beat).into();
            }
            Some(beat) => {
                let events = self.encoder.encode(beat);
                if self.stream {
                    return events.into();
                }
            }
        }
        Vec::new()
    }
}

pub(super) async fn wait(beat: Beat) {
    match beat {
        Beat::Pause(pause) => tokio::time::sleep(pause).await,
        Beat::Gate(gate) => gate.notified().await,
        _ => {}
    }
}

impl<V: ReplyEncoder> Body for Playback<V> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended {
            if let Some(waiting) = &mut self.waiting {
                ready!(waiting.as_mut().poll(context));
                self.waiting = None;
            }
            let beat = self.beats.pop_front();
            let is_cut = matches!(beat, Some(Beat::Cut));
            let bytes = self.play(beat);
            if is_cut {
                return Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into())));
            } else if !bytes.is_empty() {
                lock(&self.record).reply += &String::from_utf8_lossy(&bytes);
                // hyper drops what it has not written when a body fails, so it gets a moment first.
                if matches!(self.beats.front(), Some(Beat::Cut)) {
                    self.waiting = Some(Box::pin(tokio::task::yield_now()));
                }
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(None)
    }
}

impl<V> Drop for Playback<V> {
    fn drop(&mut self) {
        lock(&self.record).abandoned = !self.ended;
    }
}
