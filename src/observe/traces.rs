//! Sets up OpenTelemetry's SDK from its standard variables. A slow collector loses spans, and never delays a turn.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, Response, Uri};
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider};
use tokio::runtime::Handle;

use super::resource::resource;
use crate::env::variable;
use crate::http::{HttpClient, read_body};

#[derive(Clone)]
pub(crate) struct Traces {
    provider: SdkTracerProvider,
    pub(super) tracer: SdkTracer,
}

impl Traces {
    /// Starts exporting, if the variables ask for that. It adds to `warnings` what it cannot use of them.
    pub(crate) fn start(warnings: &mut Vec<String>) -> Result<Option<Self>, String> {
        if !is_wanted()? {
            return Ok(None);
        }
        let exporter =
            SpanExporter::builder().with_http().with_protocol(protocol(warnings)).with_http_client(Transport::new()?);
        let exporter = exporter.build().map_err(|cause| format!("cannot export traces: {cause}"))?;
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(Duration::from_secs(1));
        }
        let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
        let provider =
            SdkTracerProvider::builder().with_span_processor(processor).with_resource(resource(warnings)).build();
        Ok(Some(Self { tracer: provider.tracer(env!("CARGO_PKG_NAME")), provider }))
    }

    /// Sends the queued spans. A failure has been logged, and loses them.
    pub(crate) async fn flush(&self) {
        let provider = self.provider.clone();
        tokio::task::spawn_blocking(move || provider.force_flush()).await.ok();
    }
}

/// The SDK leaves these variables to its user.
fn is_wanted() -> Result<bool, String> {
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    let exporter = variable("OTEL_TRACES_EXPORTER").unwrap_or_default().trim().to_ascii_lowercase();
    if is_disabled || exporter == "none" {
        return Ok(false);
    }
    let Some(url) = otlp_variable("ENDPOINT") else { return Ok(exporter == "otlp") };
    // The exporter would fall back to its default address in silence.
    if !url.trim().parse().is_ok_and(|url: Uri| matches!(url.scheme_str(), Some("http" | "https"))) {
        return Err("OTEL_EXPORTER_OTLP_ENDPOINT must be an OTLP/HTTP URL, like http://collector:4318".to_owned());
    }
    if otlp_variable("HEADERS")
        .is_some_and(|headers| headers.split(',').any(|pair| !pair.trim().is_empty() && !pair.contains('=')))
    {
        return Err("write OTEL_EXPORTER_OTLP_HEADERS as name=value,name=value".to_owned());
    }
    Ok(true)
}

fn protocol(warnings: &mut Vec<String>) -> Protocol {
    match otlp_variable("PROTOCOL").as_deref().map(str::trim) {
        Some("http/protobuf") => Protocol::HttpBinary,
        None | Some("http/json") => Protocol::HttpJson,
        Some(_) => {
            warnings.push(
                "OTEL_EXPORTER_OTLP_PROTOCOL may be http/json or http/protobuf; spans go as http/json".to_owned(),
            );
            Protocol::HttpJson
        }
    }
}

/// Reads the exporter's variable for traces, or else its general one.
fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Sends the exporter's requests with the bridge's HTTP client. The exporter's own thread has no runtime.
#[derive(Clone)]
struct Transport {
    client: HttpClient,
    runtime: Handle,
    timeout: Duration,
}

impl Transport {
    fn new() -> Result<Self, String> {
        let millis = otlp_variable("TIMEOUT").and_then(|millis| millis.trim().parse().ok());
        let timeout = millis.map_or(Duration::from_secs(5), Duration::from_millis);
        let ca_file = otlp_variable("CERTIFICATE").map(std::path::PathBuf::from);
        Ok(Self { client: HttpClient::new(ca_file.as_deref(), timeout)?, runtime: Handle::current(), timeout })
    }

    async fn send(self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let exchange = async {
            let (head, body) =
                self.client.send(request.map(Full::new)).await.map_err(|failure| failure.cause)?.into_parts();
            let body = read_body(body, MAX_REPLY_BYTES).await.map_err(|cause| cause.to_string())?;
            Ok(Response::from_parts(head, body))
        };
        let reply = tokio::time::timeout(self.timeout, exchange).await;
        reply.unwrap_or_else(|_| Err(format!("no answer within {:?}", self.timeout)))
    }
}

#[async_trait]
impl opentelemetry_http::HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let reply = self.runtime.spawn(self.clone().send(request)).await?;
        match &reply {
            Ok(reply) if reply.status().is_success() => {}
            Ok(reply) => tracing::warn!(cause = format!("the collector answered {}", reply.status()), "{FAILURE}"),
            Err(cause) => tracing::warn!(cause, "{FAILURE}"),
        }
        Ok(reply?)
    }
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

const FAILURE: &str = "cannot export spans over OTLP/HTTP";
const MAX_REPLY_BYTES: usize = 64 << 10;
