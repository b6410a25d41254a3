//! A turn's spans, and the W3C trace context that comes from its client and goes on to its vendor.

use std::sync::{Arc, LazyLock};

use hyper::HeaderMap;
use hyper::http::request::Builder;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

use super::Traces;

/// Where in a trace some work stands.
#[derive(Clone)]
pub(crate) struct TraceContext(Arc<TracedWork>);

struct TracedWork {
    context: Context,
    /// `None` if the bridge exports no spans. A vendor's spans then belong directly under the client's.
    tracer: Option<SdkTracer>,
}

/// Ends when it is dropped. While no spans are exported, it does nothing.
pub(crate) struct Span(Option<TraceContext>);

tokio::task_local! {
    static CURRENT: Option<TraceContext>;
}

static PROPAGATOR: LazyLock<TraceContextPropagator> = LazyLock::new(TraceContextPropagator::new);

impl TraceContext {
    /// Reads `traceparent` and `tracestate`. A malformed header counts as absent.
    pub(crate) fn of_request(headers: &HeaderMap, traces: Option<&Traces>) -> Option<Self> {
        if traces.is_none() && !headers.contains_key("traceparent") {
            return None;
        }
        let context = PROPAGATOR.extract_with_context(&Context::new(), &HeaderExtractor(headers));
        Some(Self(Arc::new(TracedWork { context, tracer: traces.map(|traces| traces.tracer.clone()) })))
    }

    /// Runs `work` so that its spans and its calls to vendors stand under the context.
    pub(crate) fn scope<F: Future>(context: Option<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(context, work)
    }

    /// Returns the context of the running work, for work that it hands to another task.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_get().ok().flatten()
    }
}

impl Span {
    /// Starts a span for a call that the running turn makes.
    pub(crate) fn start(name: impl FnOnce() -> String) -> Self {
        Self::under(TraceContext::current(), SpanKind::Client, name)
    }

    pub(super) fn under(parent: Option<TraceContext>, kind: SpanKind, name: impl FnOnce() -> String) -> Self {
        let Some(TracedWork { context, tracer: Some(tracer) }) = parent.as_ref().map(|parent| parent.0.as_ref()) else {
            return Self(parent);
        };
        let span = tracer.span_builder(name()).with_kind(kind).start_with_context(tracer, context);
        Self(Some(TraceContext(Arc::new(TracedWork {
            context: context.with_span(span),
            tracer: Some(tracer.clone()),
        }))))
    }

    pub(crate) fn context(&self) -> Option<TraceContext> {
        self.0.clone()
    }

    /// Runs `work` inside the span.
    pub(crate) fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        TraceContext::scope(self.context(), work)
    }

    /// Adds attributes, which are worked out only if the span will be exported.
    pub(crate) fn describe<I: IntoIterator<Item = KeyValue>>(&self, attributes: impl FnOnce() -> I) {
        if let Some(context) = self.recording() {
            context.span().set_attributes(attributes());
        }
    }

    /// Marks the span as failed. `kind` is one of the bridge's own words.
    pub(crate) fn fail(&self, kind: &'static str) {
        if let Some(context) = self.recording() {
            context.span().set_attribute(KeyValue::new("error.type", kind));
            context.span().set_status(Status::error(""));
        }
    }

    pub(super) fn rename(&self, name: impl FnOnce() -> String) {
        if let Some(context) = self.recording() {
            context.span().update_name(name());
        }
    }

    pub(super) fn trace_id(&self) -> Option<String> {
        let span = self.0.as_ref()?.0.context.span();
        span.span_context().is_valid().then(|| span.span_context().trace_id().to_string())
    }

    pub(crate) fn end(&self) {
        if let Some(context) = self.recording() {
            context.span().end();
        }
    }

    fn recording(&self) -> Option<&Context> {
        self.0.as_ref().map(|work| &work.0.context).filter(|context| context.span().is_recording())
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.end();
    }
}

/// Adds the running turn's trace headers to a request.
pub(crate) fn propagate(mut request: Builder) -> Builder {
    if let (Some(current), Some(headers)) = (TraceContext::current(), request.headers_mut()) {
        PROPAGATOR.inject_context(&current.0.context, &mut HeaderInjector(headers));
        // A vendor may refuse a request with large headers, and a trace must not fail a turn.
        if headers.get("tracestate").is_some_and(|state| state.is_empty() || state.len() > MAX_TRACESTATE_BYTES) {
            headers.remove("tracestate");
        }
    }
    request
}

/// The length that W3C asks every party to pass on.
const MAX_TRACESTATE_BYTES: usize = 512;
