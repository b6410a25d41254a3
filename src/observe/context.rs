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
    /// A header that is malformed counts as absent.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let mut fields = headers.get("traceparent")?.to_str().ok()?.split('-');
        let mut hex = |digits: usize| {
            let is_hex =
                |field: &&str| field.len() == digits && field.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        let state = headers.get("tracestate").filter(|state| state.len() <= MAX_STATE_BYTES).cloned();
        is_valid.then_some(Self { trace, span, parent: None, flags, state })
    }

    /// Unless the turn's own span `is_exported`, the vendor's spans belong directly under the client's.
    pub(crate) fn of_turn(client: Option<Self>, is_exported: bool) -> Option<Self> {
        let span = || rand::random_range(1..=u64::MAX);
        Some(match client {
            _ if !is_exported => return client,
            Some(client) => Self { span: span(), parent: Some(client.span), ..client },
            None => Self {
                trace: rand::random_range(1..=u128::MAX),
                span: span(),
                parent: None,
                flags: SAMPLED,
                state: None,
            },
        })
    }

    /// Runs `work` so that its calls to vendors carry the context.
    pub(crate) fn scope<F: Future>(context: Option<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(context, work)
    }

    /// The context of the running turn, for work that it hands to another task.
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

pub(crate) fn propagate(request: Builder) -> Builder {
    let Some(TraceContext { trace, span, flags, state, .. }) = TraceContext::current() else { return request };
    let request = request.header("traceparent", format!("00-{trace:032x}-{span:016x}-{flags:02x}"));
    state.into_iter().fold(request, |request, state| request.header("tracestate", state))
}

const SAMPLED: u8 = 1;
const MAX_STATE_BYTES: usize = 512;
