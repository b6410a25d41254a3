//! Request bodies, which are bounded as sent, as decoded and as parsed.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_ENCODING;
use tokio::time::timeout;

use super::HttpRequest;
use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Error, ErrorKind};
use crate::quota::memory::{self, Budget};

/// A request's body. If it is dropped unread, the rest is read and discarded for a while.
///
/// Closing the connection instead would fail the client's writes, and Node then reports EPIPE in place of our answer.
pub(crate) struct RequestBody(Option<Incoming>);

/// Reads one body, and charges its request as bytes arrive. So a promise of a large body reserves nothing.
pub(super) struct BodyReader {
    pub(super) budget: Budget,
    pub(super) limits: Limits,
}

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Zstd,
}

impl RequestBody {
    pub(super) fn new(body: Incoming) -> Self {
        Self(Some(body))
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
        runtime.spawn(async { timeout(DISCARD_WAIT, discard).await });
    }
}

impl BodyReader {
    pub(super) async fn read(self, request: HttpRequest) -> Result<Bytes, Error> {
        let encoding = Encoding::of(&request)?;
        let wait = self.limits.body_wait;
        let body = timeout(wait, self.receive(request.into_body())).await.map_err(|_| {
            let message = format!("the body took over {wait:?} to arrive (limits.body_wait)");
            Error::new(ErrorKind::BodyTimeout, message)
        })??;
        let Some(encoding) = encoding else { return Ok(body) };
        tokio::task::spawn_blocking(move || self.decode(&body, encoding)).await.map_err(Error::internal)?
    }

    async fn receive(&self, mut request_body: RequestBody) -> Result<Bytes, Error> {
        let Some(body) = &mut request_body.0 else { return Ok(Bytes::new()) };
        if body.size_hint().lower() > self.limits.body_size as u64 {
            return Err(body_too_large(&self.limits));
        }
        let promised = body.size_hint().exact().map_or(usize::MAX, |size| size as usize);
        let mut received = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| Error::invalid("", format!("cannot read the body: {cause}")))?;
            let Ok(chunk) = frame.into_data() else { continue };
            self.check_size(received.len() + chunk.len())?;
            if chunk.len() == promised {
                self.budget.charge(chunk.len())?;
                return Ok(chunk);
            } else if received.capacity() - received.len() < chunk.len() {
                // It doubles as any vector does, but not past the size that the body can have.
                let capacity = (2 * received.len()).min(promised).min(self.limits.body_size);
                let capacity = capacity.max(received.len() + chunk.len());
                self.budget.charge(capacity - received.capacity())?;
                received.reserve_exact(capacity - received.len());
            }
            received.extend_from_slice(&chunk);
        }
        Ok(received.into())
    }

    fn decode(&self, body: &[u8], encoding: Encoding) -> Result<Bytes, Error> {
        let mismatch = |cause| Error::invalid("", format!("the body does not match its Content-Encoding: {cause}"));
        let mut reader: Box<dyn Read> = match encoding {
            Encoding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Encoding::Zstd => Box::new(zstd::Decoder::with_buffer(body).map_err(mismatch)?),
        };
        let mut decoded = Vec::new();
        loop {
            match reader.by_ref().take(64 << 10).read_to_end(&mut decoded).map_err(mismatch)? {
                0 => return Ok(decoded.into()),
                more => {
                    self.check_size(decoded.len())?;
                    self.budget.charge(more)?;
                }
            }
        }
    }

    fn check_size(&self, bytes: usize) -> Result<(), Error> {
        if bytes > self.limits.body_size { Err(body_too_large(&self.limits)) } else { Ok(()) }
    }
}

impl Encoding {
    fn of(request: &HttpRequest) -> Result<Option<Self>, Error> {
        let name = request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
        match name.as_deref() {
            None | Some(b"identity" | b"") => Ok(None),
            Some(b"gzip" | b"x-gzip") => Ok(Some(Self::Gzip)),
            Some(b"zstd") => Ok(Some(Self::Zstd)),
            Some(_) => Err(Error::new(ErrorKind::UnsupportedEncoding, "Content-Encoding may be gzip or zstd")),
        }
    }
}

/// Scans a JSON body within the limits, and charges the running request for what will be parsed from it.
pub(crate) async fn admit_json<'a>(body: &'a Bytes, limits: &Limits) -> Result<JsonBody<'a>, Error> {
    // Its texts are copied once more: from the body, and later into the request to the vendor.
    memory::charge(body.len()).await?;
    let json = JsonBody::read(body, limits.nesting, limits.values, |bytes| Ok(memory::charge_at_once(bytes)?))?;
    // A request with very many values moves to its own thread here.
    memory::charge(0).await?;
    Ok(json)
}

pub(crate) fn body_too_large(limits: &Limits) -> Error {
    let message = format!("a body may have at most {} bytes (limits.body_size)", limits.body_size);
    Error::new(ErrorKind::BodyTooLarge, message)
}

const DISCARD_WAIT: Duration = Duration::from_secs(5);
