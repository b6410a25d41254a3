//! Request bodies, which are bounded both as sent and as decoded.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::LengthLimitError;
use hyper::StatusCode;
use hyper::body::Body;
use hyper::header::CONTENT_ENCODING;

use super::routes::HttpRequest;
use crate::backend::read_body;
use crate::error::Error;

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Zstd,
}

pub(super) async fn read(request: HttpRequest) -> Result<Bytes, Error> {
    let encoding =
        match request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
            None | Some(b"identity" | b"") => None,
            Some(b"gzip" | b"x-gzip") => Some(Encoding::Gzip),
            Some(b"zstd") => Some(Encoding::Zstd),
            Some(_) => {
                return Err(Error::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "unsupported_encoding",
                    "Content-Encoding may be gzip or zstd",
                ));
            }
        };
    if request.body().size_hint().lower() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    let body = match tokio::time::timeout(WAIT, read_body(request.into_body(), MAX_BYTES)).await {
        Ok(Ok(body)) => body,
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(cause)) => return Err(Error::invalid("", format!("cannot read the body: {cause}"))),
        Err(_) => {
            return Err(Error::new(
                StatusCode::REQUEST_TIMEOUT,
                "body_timeout",
                format!("the body took over {WAIT:?} to arrive"),
            ));
        }
    };
    let Some(encoding) = encoding else { return Ok(body) };
    match tokio::task::spawn_blocking(move || decode(&body, encoding, MAX_BYTES + 1)).await.map_err(Error::internal)? {
        Ok(decoded) if decoded.len() > MAX_BYTES => Err(too_large()),
        Ok(decoded) => Ok(decoded.into()),
        Err(cause) => Err(Error::invalid("", format!("the body does not match its Content-Encoding: {cause}"))),
    }
}

fn decode(body: &[u8], encoding: Encoding, max_bytes: usize) -> std::io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match encoding {
        Encoding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
        Encoding::Zstd => Box::new(zstd::Decoder::with_buffer(body)?),
    };
    let mut decoded = Vec::new();
    reader.take(max_bytes as u64).read_to_end(&mut decoded).map(|_| decoded)
}

pub(super) fn too_large() -> Error {
    Error::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", format!("a body may have at most {MAX_BYTES} bytes"))
}

pub(super) const MAX_BYTES: usize = 32 << 20;
const WAIT: Duration = Duration::from_secs(60);
