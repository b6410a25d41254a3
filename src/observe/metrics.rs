//! The Prometheus metrics. Every label is a name from the configuration or one of the bridge's own words.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(crate) struct Metrics {
    registry: Registry,
    turns: Family<Labels<3>, Counter>,
    threads: Family<Labels<2>, Counter>,
    rebuilds: Family<Labels<2>, Counter>,
    corrections: Family<Labels<1>, Counter>,
    first_token: Family<Labels<1>, Histogram>,
    turn_duration: Family<Labels<1>, Histogram>,
    vendor_duration: Family<Labels<1>, Histogram>,
    cache_reads: Family<[(&'static str, &'static str); 2], Counter>,
    open_streams: Gauge,
}

type Labels<const N: usize> = [(&'static str, String); N];

/// What the metrics record of one turn.
pub(crate) struct TurnFigures<'a> {
    /// The model's name. It is empty if the turn was refused before it had a model, and so is the backend's.
    pub(crate) model: &'a str,
    pub(crate) backend: &'a str,
    pub(crate) outcome: &'static str,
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
        let mut registry = Registry::with_prefix("bridge");
        let all = &mut registry;
        // From 10 ms to 11 minutes.
        let seconds = || Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 17)));
        Self {
            turns: add(all, "turns", "Turns that have ended", Family::default()),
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
            registry,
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
        self.turns.get_or_create(&[model, backend, label("outcome", turn.outcome)]).inc();
    }

    pub(crate) fn vendor_answered(&self, backend: &str, duration: Duration) {
        self.vendor_duration.get_or_create(&[label("backend", backend)]).observe(duration.as_secs_f64());
    }

    pub(crate) fn cache_read(&self, cache: &'static str, is_hit: bool) {
        self.cache_reads.get_or_create(&[("cache", cache), ("result", if is_hit { "hit" } else { "miss" })]).inc();
    }

    pub(crate) fn stream_opened(&'static self) -> OpenStream {
        self.open_streams.inc();
        OpenStream(&self.open_streams)
    }

    /// Writes every metric in the OpenMetrics text format.
    pub(crate) fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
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

fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.to_owned())
}
