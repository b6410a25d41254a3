//! Whole messages in and out of a WebSocket, with a close code at its end.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::frames::{FrameStream, READ_BYTES};
use crate::config::Limits;
use crate::model::{Error, ErrorKind};
use crate::quota::Allowance;
use crate::quota::memory::Budget;
use crate::server::body_too_large;

pub(super) struct Transport {
    socket: WebSocketStream<FrameStream>,
    limits: Limits,
    /// Whether a large message has made the socket's buffers grow.
    has_grown: bool,
}

/// The connection has ended, from either side.
pub(super) struct Closed;

pub(super) enum Received {
    Message(Bytes, Budget),
    /// The connection cannot go on, for this reason.
    Refused(Error),
    Closed,
}

impl Transport {
    pub(super) async fn new(stream: Upgraded, limits: Limits, memory: Allowance) -> Self {
        Self::over(FrameStream::new(stream, memory), limits).await
    }

    /// Gives back the memory that large messages have left in the buffers, if that can be done now.
    pub(super) async fn shrunk(mut self) -> Result<Self, Closed> {
        if !self.has_grown || !self.socket.get_ref().is_between_messages() {
            return Ok(self);
        }
        self.socket.flush().await.map_err(|_| Closed)?;
        Ok(Self::over(self.socket.into_inner(), self.limits).await)
    }

    pub(super) async fn receive(&mut self) -> Received {
        loop {
            match self.socket.next().await {
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                    self.has_grown |= message.len() > LARGE_BYTES;
                    return Received::Message(message.into_data(), self.socket.get_mut().take_charge());
                }
                // The next read answers a ping or a close.
                Some(Ok(_)) => {}
                Some(Err(cause)) => return self.refusal(&cause).map_or(Received::Closed, Received::Refused),
                None => return Received::Closed,
            }
        }
    }

    pub(super) async fn send(&mut self, messages: Vec<String>) -> Result<(), Closed> {
        self.has_grown |= messages.iter().map(String::len).sum::<usize>() > LARGE_BYTES;
        let mut messages = futures_util::stream::iter(messages).map(|text| Ok(Message::text(text)));
        self.socket.send_all(&mut messages).await.map_err(|_| Closed)
    }

    /// Sends a close frame, and waits a moment for the client to finish writing and read it.
    pub(super) async fn close(&mut self, why: &Error) {
        let frame = CloseFrame { code: close_code(why.kind), reason: why.kind.code().into() };
        self.socket.close(Some(frame)).await.ok();
        self.socket.get_mut().discard_rest(CLOSE_WAIT).await;
    }

    async fn over(stream: FrameStream, limits: Limits) -> Self {
        let limit = Some(limits.body_size);
        let config =
            WebSocketConfig::default().read_buffer_size(READ_BYTES).max_message_size(limit).max_frame_size(limit);
        let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
        Self { socket, limits, has_grown: false }
    }

    fn refusal(&self, cause: &tungstenite::Error) -> Option<Error> {
        match cause {
            tungstenite::Error::Capacity(_) => Some(body_too_large(&self.limits)),
            tungstenite::Error::Utf8(_) => Some(Error::new(ErrorKind::InvalidJson, "a text message must be UTF-8")),
            _ => self.socket.get_ref().refusal.map(Error::from),
        }
    }
}

fn close_code(kind: ErrorKind) -> CloseCode {
    match kind {
        ErrorKind::SocketExpired => CloseCode::Normal,
        ErrorKind::ShuttingDown => CloseCode::Away,
        ErrorKind::InvalidJson => CloseCode::Invalid,
        ErrorKind::BodyTooLarge => CloseCode::Size,
        ErrorKind::Overloaded => CloseCode::Again,
        _ => CloseCode::Policy,
    }
}

const LARGE_BYTES: usize = 64 << 10;
const CLOSE_WAIT: Duration = Duration::from_secs(1);
