//! W3C trace context: read from a client's request, and passed on with each call to a vendor.

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use hyper::http::request::Builder;

#[derive(Clone)]
pub(crate) struct TraceContext {
    trace: u128,
    pub(super) span: u64,
    pub(super) parent: Option<u64>,
    flags: u8,
    state: Option<HeaderValue>,
}

tokio::task_local! {
    static CURRENT: Option<TraceContext>;
}

impl TraceContext {
    /// Reads `traceparent` and `tracestate`. A malformed header counts as absent.
    pub(crate) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let mut fields = headers.get("traceparent")?.to_str().ok()?.split('-');
        let version = parse_hex(fields.next()?, 2)?;
        let trace = parse_hex(fields.next()?, 32)?;
        let span = parse_hex(fields.next()?, 16)? as u64;
        let flags = parse_hex(fields.next()?, 2)? as u8;
        // Only later versions may have more fields.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        let state = headers.get("tracestate").filter(|state| state.len() <= MAX_STATE_BYTES).cloned();
        is_valid.then_some(Self { trace, span, parent: None, flags, state })
    }

    /// Makes the context for a turn's calls to vendors.
    ///
    /// Unless the turn's own span `is_exported`, the vendor's spans belong directly under the client's.
    pub(crate) fn of_turn(client: Option<Self>, is_exported: bool) -> Option<Self> {
        if !is_exported {
            return client;
        }
        let span = rand::random_range(1..=u64::MAX);
        Some(match client {
            Some(client) => Self { span, parent: Some(client.span), ..client },
            None => Self { trace: rand::random_range(1..=u128::MAX), span, parent: None, flags: SAMPLED, state: None },
        })
    }

    /// Runs `work` so that its calls to vendors carry the context.
    pub(crate) fn scope<F: Future>(context: Option<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(context, work)
    }

    /// Returns the context of the running turn, for work that it hands to another task.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_get().ok().flatten()
    }

    pub(crate) fn trace_id(&self) -> String {
        format!("{:032x}", self.trace)
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }
}

/// Adds the running turn's trace headers to a request.
pub(crate) fn propagate(request: Builder) -> Builder {
    let Some(TraceContext { trace, span, flags, state, .. }) = TraceContext::current() else { return request };
    let request = request.header("traceparent", format!("00-{trace:032x}-{span:016x}-{flags:02x}"));
    match state {
        Some(state) => request.header("tracestate", state),
        None => request,
    }
}

/// Parses a number that has exactly this many lower-case hexadecimal digits.
fn parse_hex(field: &str, digits: usize) -> Option<u128> {
    if field.len() != digits || !field.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    u128::from_str_radix(field, 16).ok()
}

const SAMPLED: u8 = 1;
const MAX_STATE_BYTES: usize = 512;
