//! Sends spans to an OpenTelemetry collector, as JSON over HTTP. A slow collector loses spans, and never delays a turn.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Request, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::TraceContext;
use crate::env::variable;
use crate::http::{HttpClient, read_body};
use crate::sync::lock;

#[derive(Clone)]
pub(crate) struct Exporter(Arc<Collector>);

struct Collector {
    client: HttpClient,
    url: Uri,
    headers: HeaderMap,
    service: String,
    unsent: Mutex<Vec<Value>>,
    has_batch: Notify,
    sending: tokio::sync::Mutex<()>,
}

/// A span that ends at the moment when it is exported.
pub(crate) struct Span {
    pub(crate) name: String,
    pub(crate) duration: Duration,
    pub(crate) has_failed: bool,
    /// A JSON object of the attributes. Those that are null are left out.
    pub(crate) attributes: Value,
}

impl Exporter {
    /// Starts exporting, if OpenTelemetry's own variables name a collector.
    pub(crate) fn start() -> Result<Option<Self>, String> {
        let Some(url) = collector_url() else { return Ok(None) };
        let url = url.trim().parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
        let headers = variable("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default();
        let headers: Option<_> = headers.split(',').filter(|pair| !pair.trim().is_empty()).map(parse_header).collect();
        let exporter = Self(Arc::new(Collector {
            client: HttpClient::new(None, WAIT)?,
            url: url.ok_or("OTEL_EXPORTER_OTLP_ENDPOINT must be an OTLP/HTTP URL, like http://collector:4318")?,
            headers: headers.ok_or("write OTEL_EXPORTER_OTLP_HEADERS as name=value,name=value")?,
            service: variable("OTEL_SERVICE_NAME").unwrap_or_else(|| env!("CARGO_PKG_NAME").to_owned()),
            unsent: Mutex::default(),
            has_batch: Notify::new(),
            sending: tokio::sync::Mutex::default(),
        }));
        tokio::spawn(exporter.clone().keep_flushing());
        Ok(Some(exporter))
    }

    /// Queues a span, unless its trace is not sampled or the queue is full.
    pub(crate) fn export(&self, context: &TraceContext, span: impl FnOnce() -> Span) {
        let mut unsent = self.unsent();
        if !context.is_sampled() || unsent.len() == MAX_UNSENT {
            return;
        }
        if unsent.len() == BATCH {
            self.0.has_batch.notify_one();
        }
        let Span { name, duration, has_failed, attributes } = span();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        unsent.push(json!({
            "traceId": context.trace_id(),
            "spanId": format!("{:016x}", context.span),
            "parentSpanId": context.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": name,
            "kind": SPAN_KIND_CLIENT,
            "startTimeUnixNano": now.saturating_sub(duration).as_nanos().to_string(),
            "endTimeUnixNano": now.as_nanos().to_string(),
            "attributes": key_values(&attributes),
            "status": {"code": if has_failed { STATUS_ERROR } else { 0 }},
        }));
    }

    /// Sends the queued spans. A failure is logged, and loses them.
    pub(crate) async fn flush(&self) {
        let _sending = self.0.sending.lock().await;
        let spans = std::mem::take(&mut *self.unsent());
        if spans.is_empty() {
            return;
        }
        if spans.len() == MAX_UNSENT {
            tracing::warn!("spans are being dropped, because the collector is slow");
        }
        let sent = tokio::time::timeout(WAIT, self.send(&spans)).await;
        if let Err(cause) = sent.unwrap_or_else(|_| Err(format!("no answer within {WAIT:?}"))) {
            tracing::warn!(spans = spans.len(), cause, "cannot export spans over OTLP/HTTP");
        }
    }

    async fn keep_flushing(self) {
        loop {
            tokio::time::timeout(INTERVAL, self.0.has_batch.notified()).await.ok();
            self.flush().await;
        }
    }

    async fn send(&self, spans: &[Value]) -> Result<(), String> {
        let Collector { client, url, headers, service, .. } = self.0.as_ref();
        let resource = key_values(&json!({"service.name": service, "service.version": env!("CARGO_PKG_VERSION")}));
        let scope = json!({"scope": {"name": env!("CARGO_PKG_NAME")}, "spans": spans});
        let body = json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [scope]}]});
        let request = Request::post(url).header(CONTENT_TYPE, "application/json").body(Full::from(body.to_string()));
        let mut request = request.map_err(|cause| cause.to_string())?;
        request.headers_mut().extend(headers.clone());
        let (head, reply) = client.send(request).await.map_err(|failure| failure.cause)?.into_parts();
        // Only a connection whose body was read returns to the pool.
        read_body(reply, 64 << 10).await.ok();
        if head.status.is_success() { Ok(()) } else { Err(format!("the collector answered {}", head.status)) }
    }

    fn unsent(&self) -> MutexGuard<'_, Vec<Value>> {
        lock(&self.0.unsent)
    }
}

fn collector_url() -> Option<String> {
    if variable("OTEL_TRACES_EXPORTER").is_some_and(|exporter| exporter == "none") {
        return None;
    }
    variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| {
        let base_url = variable("OTEL_EXPORTER_OTLP_ENDPOINT")?;
        Some(format!("{}/v1/traces", base_url.trim().trim_end_matches('/')))
    })
}

/// Parses `name=value`, whose value is percent-encoded.
fn parse_header(pair: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = pair.split_once('=')?;
    let mut value = HeaderValue::from_bytes(&percent_decode_str(value.trim()).collect::<Vec<_>>()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

/// Converts a JSON object to OTLP's list of typed attributes.
fn key_values(attributes: &Value) -> Value {
    let typed = |value: &Value| match value {
        Value::Null => None,
        Value::Bool(_) => Some(json!({"boolValue": value})),
        Value::Number(number) if number.is_f64() => Some(json!({"doubleValue": value})),
        Value::Number(number) => Some(json!({"intValue": number.as_i64()?.to_string()})),
        _ => Some(json!({"stringValue": value})),
    };
    let fields = attributes.as_object().into_iter().flatten();
    fields.filter_map(|(key, value)| Some(json!({"key": key, "value": typed(value)?}))).collect()
}

const SPAN_KIND_CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;
const BATCH: usize = 256;
const MAX_UNSENT: usize = 2048;
const INTERVAL: Duration = Duration::from_secs(1);
const WAIT: Duration = Duration::from_secs(5);
