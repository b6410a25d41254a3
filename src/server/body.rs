//! Request bodies, which are bounded as sent, as decoded, and all together.

use std::io::Read;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_ENCODING;

use super::HttpRequest;
use super::State;
use super::quota::Share;
use crate::config::Limits;
use crate::model::{Error, ErrorKind};

/// One request's part of the memory for bodies. It grows as bytes arrive, so a promise of a large body reserves nothing.
pub(crate) struct BodyBudget {
    share: Share,
    limits: Limits,
}

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Zstd,
}

impl BodyBudget {
    pub(crate) fn new(state: &State, limits: Limits) -> Self {
        Self { share: state.bodies.empty_share(), limits }
    }

    /// The room is to be kept for as long as the request is.
    pub(crate) async fn read(mut self, request: HttpRequest) -> Result<(Bytes, Self), Error> {
        let encoding =
            match request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
                None | Some(b"identity" | b"") => None,
                Some(b"gzip" | b"x-gzip") => Some(Encoding::Gzip),
                Some(b"zstd") => Some(Encoding::Zstd),
                Some(_) => {
                    let message = "Content-Encoding may be gzip or zstd";
                    return Err(Error::new(ErrorKind::UnsupportedEncoding, message));
                }
            };
        if request.body().size_hint().lower() > self.limits.body_size as u64 {
            return Err(body_too_large(&self.limits));
        }
        let wait = self.limits.body_wait;
        let body = tokio::time::timeout(wait, self.receive(request.into_body())).await.map_err(|_| {
            let message = format!("the body took over {wait:?} to arrive (limits.body_wait)");
            Error::new(ErrorKind::BodyTimeout, message)
        })??;
        let Some(encoding) = encoding else { return Ok((body, self)) };
        tokio::task::spawn_blocking(move || Ok((self.decode(&body, encoding)?, self))).await.map_err(Error::internal)?
    }

    /// Accounts for `more` bytes of a body that has `so_far`.
    pub(crate) fn charge(&mut self, so_far: usize, more: usize) -> Result<(), Error> {
        let limit = self.limits.all_bodies_size.max(self.limits.body_size);
        if so_far + more > self.limits.body_size {
            return Err(body_too_large(&self.limits));
        }
        if self.share.grow(more, limit) { Ok(()) } else { Err(Error::overloaded("all_bodies_size", limit)) }
    }

    async fn receive(&mut self, mut body: Incoming) -> Result<Bytes, Error> {
        let (mut received, promised) = (Vec::new(), body.size_hint().exact().map_or(usize::MAX, |size| size as usize));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| Error::invalid("", format!("cannot read the body: {cause}")))?;
            let Ok(chunk) = frame.into_data() else { continue };
            self.charge(received.len(), chunk.len())?;
            if chunk.len() == promised {
                return Ok(chunk);
            } else if received.capacity() - received.len() < chunk.len() {
                // It doubles as any vector does, but not past the promised size.
                received.reserve_exact(received.len().min(promised - received.len()).max(chunk.len()));
            }
            received.extend_from_slice(&chunk);
        }
        Ok(received.into())
    }

    fn decode(&mut self, body: &[u8], encoding: Encoding) -> Result<Bytes, Error> {
        let mismatch = |cause| Error::invalid("", format!("the body does not match its Content-Encoding: {cause}"));
        let mut reader: Box<dyn Read> = match encoding {
            Encoding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Encoding::Zstd => Box::new(zstd::Decoder::with_buffer(body).map_err(mismatch)?),
        };
        let mut decoded = Vec::new();
        loop {
            match reader.by_ref().take(64 << 10).read_to_end(&mut decoded).map_err(mismatch)? {
                0 => return Ok(decoded.into()),
                more => self.charge(decoded.len() - more, more)?,
            }
        }
    }
}

pub(crate) fn body_too_large(limits: &Limits) -> Error {
    let message = format!("a body may have at most {} bytes (limits.body_size)", limits.body_size);
    Error::new(ErrorKind::BodyTooLarge, message)
}
