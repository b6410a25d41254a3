//! The Prometheus metrics. Every label is a name from the configuration or one of the bridge's own words.
//!
//! Prometheus sees no increase in a series that first appears at 1. So each series that an alert reads is declared at 0.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

use super::process::Process;
use crate::model::{Continuity, ErrorKind, RebuildReason, Usage};

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(crate) struct Metrics {
    registry: Registry,
    turns: Family<Labels<3>, Counter>,
    failures: Family<Labels<2>, Counter>,
    fallbacks: Family<Labels<2>, Counter>,
    threads: Family<Labels<2>, Counter>,
    rebuilds: Family<Labels<2>, Counter>,
    corrections: Family<Labels<1>, Counter>,
    first_token: Family<Labels<1>, Histogram>,
    turn_duration: Family<Labels<1>, Histogram>,
    vendor_duration: Family<Labels<1>, Histogram>,
    cache_reads: Family<[(&'static str, &'static str); 2], Counter>,
    open_streams: Gauge,
    tenant_turns: Family<Labels<3>, Counter>,
    tokens: Family<Labels<4>, Counter>,
    tool_calls: Family<Labels<3>, Counter>,
    tool_duration: Family<Labels<1>, Histogram>,
    cooling: Family<Labels<2>, Gauge>,
    cool_downs: Family<Labels<2>, Counter>,
    store_removals: Family<Labels<3>, Counter>,
    store_bytes: Family<Labels<2>, Gauge>,
    store_refusals: Family<Labels<1>, Counter>,
    store_errors: Counter,
}

#[derive(Clone, Copy)]
pub(crate) enum MetricsFormat {
    OpenMetrics,
    Prometheus,
}

type Labels<const N: usize> = [(&'static str, String); N];

/// What the metrics record of one turn.
pub(crate) struct TurnFigures<'a> {
    pub(crate) tenant: &'a str,
    pub(crate) usage: Option<Usage>,
    /// The model's name. It is empty if the turn was refused before it had a model, and so is the backend's.
    pub(crate) model: &'a str,
    pub(crate) backend: &'a str,
    pub(crate) outcome: &'static str,
    pub(crate) error: Option<ErrorKind>,
    /// The name of the fallback that has answered in the model's place.
    pub(crate) fallback: Option<&'a str>,
    pub(crate) thread: Option<&'static str>,
    pub(crate) rebuild_reason: Option<&'static str>,
    pub(crate) corrections: u32,
    pub(crate) first_token: Option<Duration>,
    pub(crate) duration: Duration,
}

/// Counts a stream as open until it is dropped.
pub(crate) struct OpenStream(&'static Gauge);

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Process));
        let all = registry.sub_registry_with_prefix("bridge");
        all.register("build", "The version that is running", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        // From 10 ms to 11 minutes.
        let seconds = || Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 17)));
        Self {
            turns: add(all, "turns", "Turns that have ended", Family::default()),
            failures: add(all, "failures", "Turns that failed through no fault of the request", Family::default()),
            fallbacks: add(all, "fallbacks", "Turns that a fallback has answered", Family::default()),
            threads: add(
                all,
                "threads",
                "Turns by whether their thread was new, continued or rebuilt",
                Family::default(),
            ),
            rebuilds: add(all, "rebuilds", "Turns that rebuilt their thread, by the reason", Family::default()),
            corrections: add(all, "corrections", "Replies that the model was asked to correct", Family::default()),
            first_token: add(all, "first_token_seconds", "From a request to the model's first output", seconds()),
            turn_duration: add(all, "turn_seconds", "From a request to its end", seconds()),
            vendor_duration: add(all, "vendor_seconds", "From a message to the end of the vendor's reply", seconds()),
            cache_reads: add(
                all,
                "cache_reads",
                "Look-ups of fitted tool lists and compiled formats",
                Family::default(),
            ),
            open_streams: add(all, "open_streams", "Streamed turns that are running", Gauge::default()),
            tenant_turns: add(all, "tenant_turns", "Turns that have ended, by tenant", Family::default()),
            tokens: add(
                all,
                "tokens",
                "Tokens as the vendor reported them, or as the bridge estimated them",
                Family::default(),
            ),
            tool_calls: add(all, "tool_calls", "Calls that the bridge has run", Family::default()),
            tool_duration: add(all, "tool_seconds", "From a call to its result", seconds()),
            cooling: add(
                all,
                "backend_cooling",
                "1 from the start of a cool-down until a request after it succeeds",
                Family::default(),
            ),
            cool_downs: add(all, "cool_downs", "Cool-downs that have begun", Family::default()),
            store_removals: add(all, "store_removals", "What has expired or been evicted", Family::default()),
            store_bytes: add(all, "store_bytes", "An estimate of what each tenant has stored", Family::default()),
            store_refusals: add(all, "store_refusals", "Requests that the store had no room for", Family::default()),
            store_errors: add(all, "store_errors", "Calls to the store that have failed", Counter::default()),
            registry,
        }
    }

    /// Declares the series of a model that this backend serves.
    pub(crate) fn declare_model(&self, model: &str, backend: &str) {
        for outcome in ["completed", "incomplete"] {
            declare(&self.turns, [label("model", model), label("backend", backend), label("outcome", outcome)]);
        }
        // A turn may fail before it has a model.
        for model in [model, ""] {
            for kind in FAILURES {
                declare(&self.failures, [label("model", model), label("outcome", kind.code())]);
            }
        }
    }

    pub(crate) fn declare_fallback(&self, model: &str, fallback: &str, backend: &str) {
        self.declare_model(model, backend);
        declare(&self.fallbacks, [label("model", model), label("fallback", fallback)]);
    }

    /// Declares the series of a backend whose vendor keeps conversations.
    pub(crate) fn declare_threads(&self, backend: &str) {
        for continuity in [Continuity::New, Continuity::Continued, Continuity::Rebuilt] {
            declare(&self.threads, [label("backend", backend), label("thread", continuity.name())]);
        }
        for reason in RebuildReason::ALL {
            declare(&self.rebuilds, [label("backend", backend), label("reason", reason.name())]);
        }
    }

    pub(crate) fn declare_tenant(&self, tenant: &str) {
        declare(&self.store_refusals, [label("tenant", tenant)]);
        for kind in ["history", "response"] {
            self.removed(tenant, "evicted", kind, 0);
        }
        for kind in ["history", "response", "conversation", "file", "record"] {
            self.removed(tenant, "expired", kind, 0);
        }
    }

    pub(crate) fn turn_ended(&self, turn: &TurnFigures<'_>) {
        let model = label("model", turn.model);
        let backend = label("backend", turn.backend);
        if let Some(thread) = turn.thread {
            let by_model = [model.clone()];
            self.threads.get_or_create(&[backend.clone(), label("thread", thread)]).inc();
            self.corrections.get_or_create(&by_model).inc_by(turn.corrections.into());
            self.turn_duration.get_or_create(&by_model).observe(turn.duration.as_secs_f64());
            if let Some(wait) = turn.first_token {
                self.first_token.get_or_create(&by_model).observe(wait.as_secs_f64());
            }
        }
        if let Some(reason) = turn.rebuild_reason {
            self.rebuilds.get_or_create(&[backend.clone(), label("reason", reason)]).inc();
        }
        if turn.has_failed() {
            self.failures.get_or_create(&[model.clone(), label("outcome", turn.outcome)]).inc();
        }
        if let Some(fallback) = turn.fallback {
            self.fallbacks.get_or_create(&[model.clone(), label("fallback", fallback)]).inc();
        }
        let tenant = label("tenant", turn.tenant);
        if let Some(usage) = turn.usage {
            for (direction, tokens) in [("input", usage.input), ("output", usage.output)] {
                let labels =
                    [tenant.clone(), model.clone(), label("direction", direction), label("source", usage.source())];
                self.tokens.get_or_create(&labels).inc_by(tokens);
            }
        }
        self.tenant_turns.get_or_create(&[tenant, model.clone(), label("outcome", turn.outcome)]).inc();
        self.turns.get_or_create(&[model, backend, label("outcome", turn.outcome)]).inc();
    }

    pub(crate) fn vendor_answered(&self, backend: &str, duration: Duration) {
        self.vendor_duration.get_or_create(&[label("backend", backend)]).observe(duration.as_secs_f64());
    }

    pub(super) fn tool_called(&self, server: &str, tool: &str, outcome: &str, duration: Duration) {
        self.tool_calls.get_or_create(&[label("server", server), label("tool", tool), label("outcome", outcome)]).inc();
        self.tool_duration.get_or_create(&[label("server", server)]).observe(duration.as_secs_f64());
    }

    pub(crate) fn backend_cooling(&self, backend: &str, model: &str, is_cooling: bool) {
        let labels = [label("backend", backend), label("model", model)];
        self.cooling.get_or_create(&labels).set(is_cooling.into());
        self.cool_downs.get_or_create(&labels).inc_by(is_cooling.into());
    }

    pub(crate) fn removed(&self, tenant: &str, reason: &str, kind: &str, count: usize) {
        let labels = [label("tenant", tenant), label("reason", reason), label("kind", kind)];
        self.store_removals.get_or_create(&labels).inc_by(count as u64);
    }

    pub(crate) fn stored(&self, tenant: &str, part: &str, bytes: u64) {
        self.store_bytes.get_or_create(&[label("tenant", tenant), label("part", part)]).set(bytes.cast_signed());
    }

    pub(crate) fn store_refused(&self, tenant: &str) {
        self.store_refusals.get_or_create(&[label("tenant", tenant)]).inc();
    }

    pub(crate) fn store_failed(&self) {
        self.store_errors.inc();
    }

    pub(crate) fn cache_read(&self, cache: &'static str, is_hit: bool) {
        self.cache_reads.get_or_create(&[("cache", cache), ("result", if is_hit { "hit" } else { "miss" })]).inc();
    }

    pub(crate) fn stream_opened(&'static self) -> OpenStream {
        self.open_streams.inc();
        OpenStream(&self.open_streams)
    }

    /// Writes the metrics. If a `viewer` is named, those of other tenants are left out.
    pub(crate) fn render(&self, format: MetricsFormat, viewer: Option<&str>) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        match format {
            MetricsFormat::OpenMetrics => text::encode(&mut text, &self.registry)?,
            MetricsFormat::Prometheus => {
                prometheus_text::encode(&mut text, &self.registry)?;
                // Scrapers may wait for this line, which the older format takes as a comment.
                text::encode_eof(&mut text)?;
            }
        }
        let Some(viewer) = viewer else { return Ok(text) };
        // The tenant is the first label wherever there is one.
        let own = format!("{{tenant={viewer:?}");
        Ok(text.split_inclusive('\n').filter(|line| !line.contains("{tenant=\"") || line.contains(&own)).collect())
    }
}

impl TurnFigures<'_> {
    /// Whether it has failed through no fault of the request.
    fn has_failed(&self) -> bool {
        // A tenant's own limit refuses a turn before that has a model.
        let is_over_own_limit = self.error == Some(ErrorKind::RateLimited) && self.model.is_empty();
        !is_over_own_limit && self.error.is_some_and(|kind| FAILURES.contains(&kind))
    }
}

impl MetricsFormat {
    /// Chooses by a scraper's `Accept` header. Tools such as promtool read only the older format.
    pub(crate) fn accepted(accept: &[u8]) -> Self {
        if memchr::memmem::find(accept, b"application/openmetrics-text").is_some() {
            Self::OpenMetrics
        } else {
            Self::Prometheus
        }
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn declare<const N: usize>(family: &Family<Labels<N>, Counter>, labels: Labels<N>) {
    family.get_or_create(&labels).inc_by(0);
}

fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.to_owned())
}

/// The `model` of a chatbot that no configuration lists.
pub(crate) const UNLISTED_MODEL: &str = "other";

/// The errors that an operator must look into.
const FAILURES: [ErrorKind; 16] = [
    ErrorKind::RateLimited,
    ErrorKind::QuotaSpent,
    ErrorKind::VendorFailed,
    ErrorKind::VendorGarbled,
    ErrorKind::VendorDisconnected,
    ErrorKind::VendorUnreachable,
    ErrorKind::VendorConnectTimeout,
    ErrorKind::VendorTimeout,
    ErrorKind::VendorKeyRejected,
    ErrorKind::VendorTargetNotFound,
    ErrorKind::VendorUrlWrong,
    ErrorKind::VendorNotAgent,
    ErrorKind::ToolServerFailed,
    ErrorKind::Overloaded,
    ErrorKind::StoreUnavailable,
    ErrorKind::Internal,
];
