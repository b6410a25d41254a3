//! The stream under a WebSocket. It charges a message's bytes as they arrive, and never reads past the end of a frame.
//!
//! tungstenite keeps buffers as large as its largest message. Between messages it holds none of this stream's bytes, so
//! it can be replaced with a new one there.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::OpCode;

use crate::quota::Allowance;
use crate::quota::memory::{Budget, NoMemory};

pub(super) struct FrameStream {
    stream: BufReader<TokioIo<Upgraded>>,
    memory: Allowance,
    /// The start of a frame's header, until that is complete.
    header: Vec<u8>,
    payload_left: usize,
    /// The charge for the message that is arriving, from its first header on.
    message: Option<Budget>,
    /// Set when a read has failed for lack of memory.
    pub(super) refusal: Option<NoMemory>,
}

impl FrameStream {
    pub(super) fn new(stream: Upgraded, memory: Allowance) -> Self {
        let stream = BufReader::with_capacity(READ_BYTES, TokioIo::new(stream));
        Self { stream, memory, header: Vec::new(), payload_left: 0, message: None, refusal: None }
    }

    pub(super) fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0 && self.message.is_none()
    }

    /// Returns the charge for the message that has just been read.
    pub(super) fn take_charge(&mut self) -> Budget {
        self.message.take().unwrap_or_else(|| Budget::new(&self.memory))
    }

    /// Ends our side, and reads on until the client ends its own. Unread bytes would make the system reset the connection.
    pub(super) async fn discard_rest(&mut self, wait: Duration) {
        self.message = None;
        self.stream.shutdown().await.ok();
        tokio::time::timeout(wait, tokio::io::copy_buf(&mut self.stream, &mut tokio::io::sink())).await.ok();
    }

    fn note_header_byte(&mut self, byte: u8) -> io::Result<()> {
        self.header.push(byte);
        let parsed = FrameHeader::parse(&mut Cursor::new(&self.header)).map_err(io::Error::other)?;
        let Some((header, length)) = parsed else { return Ok(()) };
        self.header.clear();
        self.payload_left = usize::try_from(length).unwrap_or(usize::MAX);
        if let OpCode::Data(_) = header.opcode {
            self.message.get_or_insert_with(|| Budget::new(&self.memory));
        }
        Ok(())
    }

    fn note_payload(&mut self, bytes: usize) -> io::Result<()> {
        self.payload_left -= bytes;
        self.refusal = self.message.as_ref().and_then(|budget| budget.charge(bytes).err());
        if self.refusal.is_some() { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
    }
}

impl AsyncRead for FrameStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_in_header = self.payload_left == 0;
        let wanted = buffer.remaining().min(if is_in_header { 1 } else { self.payload_left });
        let available = ready!(Pin::new(&mut self.stream).poll_fill_buf(context))?;
        let bytes = &available[..available.len().min(wanted)];
        let Some(&first) = bytes.first() else { return Poll::Ready(Ok(())) };
        let count = bytes.len();
        buffer.put_slice(bytes);
        Pin::new(&mut self.stream).consume(count);
        Poll::Ready(if is_in_header { self.note_header_byte(first) } else { self.note_payload(count) })
    }
}

impl AsyncWrite for FrameStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

pub(super) const READ_BYTES: usize = 4096;
