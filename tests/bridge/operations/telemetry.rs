//! Metrics and traces.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;

use crate::rig::*;

type Seen = Arc<Mutex<Vec<(HeaderMap, Bytes)>>>;

/// A server that keeps each request, and answers as MaiAgent would.
async fn recorder() -> (String, Seen) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let seen = Seen::default();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let log = seen.clone();
    let service = hyper::service::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let log = log.clone();
        let (head, body) = request.into_parts();
        async move {
            let body = body.collect().await.unwrap().to_bytes();
            log.lock().unwrap().push((head.headers, body));
            Ok::<_, Infallible>(hyper::Response::new(Full::<Bytes>::from(r#"{"content":"private","done":true}"#)))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    (url, seen)
}

#[tokio::test]
async fn metrics_count_what_happened_under_labels_that_clients_cannot_choose() {
    let odd = format!("[models.'a\"b']\nbackend = 'mai'\ntarget = '{}'", sandbox::CHATBOT);
    let rig =
        Rig::with(Setup { top: "admin_listen = '127.0.0.1:0'\ndefault_model = 'mai'", tail: &odd, ..Setup::default() })
            .await;
    rig.script([say("No call.")]);
    let first = rig
        .turn(
            json!({"model": "private", "input": "x", "tools": [get_order()], "tool_choice": "required"}),
            [order_call()],
        )
        .await;
    for _ in 0..2 {
        rig.turn(
            json!({"previous_response_id": first.id(), "input": [output(first.call(), "private")]}),
            [say("private")],
        )
        .await;
    }
    rig.script([Beat::Fail]);
    rig.post(json!({"model": "a\"b", "input": "x"})).await.refused(502, "vendor_error");
    rig.script([say("a"), stall()]);
    let _open = rig.client.begin(json!({"input": "x", "stream": true})).await;

    let metrics = rig.admin().metrics().await;
    for line in [
        r#"bridge_turns_total{model="mai",backend="mai",outcome="completed"} 3"#,
        r#"bridge_turns_total{model="a\"b",backend="mai",outcome="vendor_error"} 1"#,
        r#"bridge_failures_total{model="a\"b",outcome="vendor_error"} 1"#,
        r#"bridge_failures_total{model="mai",outcome="vendor_error"} 0"#,
        r#"bridge_threads_total{backend="mai",thread="continued"} 1"#,
        r#"bridge_threads_total{backend="mai",thread="rebuilt"} 1"#,
        r#"bridge_corrections_total{model="mai"} 1"#,
        r#"bridge_first_token_seconds_count{model="mai"} 3"#,
        r#"bridge_vendor_seconds_count{backend="mai"} 5"#,
        r#"bridge_cache_reads_total{cache="tools",result="hit"} 2"#,
        "bridge_open_streams 1",
        r#"bridge_tenant_turns_total{tenant="default",model="mai",outcome="completed"} 3"#,
        concat!("bridge_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"} 1"),
    ] {
        assert!(metrics.lines().any(|have| have == line), "{line} is missing from:\n{metrics}");
    }
    assert!(!metrics.contains("private"));
}

#[tokio::test]
async fn on_the_api_address_metrics_need_a_key() {
    let rig = Rig::with(TWO_TENANTS).await;
    rig.client.get("/metrics").await.refused(401, "invalid_api_key");
    assert_has(&rig.tenant("a").metrics().await, "bridge_open_streams 0");
}

#[tokio::test]
async fn tokens_are_counted_by_tenant_with_estimates_marked_and_a_tenant_sees_only_its_own() {
    let rig = Rig::with(Setup { top: "admin_listen = '127.0.0.1:0'", kinds: true, ..TWO_TENANTS }).await;
    let mut lines = Vec::new();
    for (count, tenant, model, source) in [(1, "a", "mai", "estimated"), (2, "b", "chat", "reported")] {
        rig.script([say("ok")]);
        let tokens =
            rig.tenant(tenant).post(json!({"model": model, "input": "x"})).await.body["usage"]["input_tokens"].take();
        let logged = rig.process.turns(count).await.pop().unwrap();
        assert_eq!(
            [&logged["tenant"], &logged["input_tokens"], &logged["usage"]],
            [&json!(tenant), &tokens, &json!(source)]
        );
        lines.push(format!(
            r#"bridge_tokens_total{{tenant="{tenant}",model="{model}",direction="input",source="{source}"}} {tokens}"#
        ));
    }
    let all = rig.admin().metrics().await;
    assert!(lines.iter().all(|line| all.contains(line)) && all.contains("\nprocess_resident_memory_bytes "), "{all}");
    let own = rig.tenant("a").header("accept", "application/openmetrics-text").metrics().await;
    assert!(
        own.contains(&lines[0]) && !own.contains("tenant=\"b\"") && own.contains("# TYPE bridge_tokens counter"),
        "{own}"
    );
    assert_has(&own, r#"bridge_store_refusals_total{tenant="a"} 0"#);
}

#[tokio::test]
async fn the_debug_log_follows_a_turn_without_its_content() {
    let rig = Rig::with(Setup { env: &[("BRIDGE_LOG", "debug")], ..Setup::default() }).await;
    let reply = rig.turn(json!({"input": "private", "user": "private"}), [say("private")]).await;
    for step in ["routed", "request to the vendor", "vendor replied", "committed"] {
        assert_eq!(rig.process.logged(step, 1).await[0]["span"]["request_id"], reply.header("x-request-id"), "{step}");
    }
    assert!(!rig.process.log().contains("private") && !rig.process.log().contains(sandbox::KEY));
}

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[tokio::test]
async fn without_a_collector_a_valid_trace_context_passes_through_unchanged() {
    let (vendor, calls) = recorder().await;
    let rig = Rig::with(Setup { base_url: Some(&vendor), ..Setup::default() }).await;
    for (span, passes) in [("00f067aa0ba902b7", true), ("0000000000000000", false), ("private", false)] {
        let parent = format!("00-{TRACE}-{span}-01");
        rig.client
            .header("traceparent", &parent)
            .header("tracestate", "a=b")
            .post(json!({"input": "x"}))
            .await
            .completed();
        let headers = calls.lock().unwrap().pop().unwrap().0;
        let passed = ["traceparent", "tracestate"].map(|name| headers.get(name).map(|value| value.to_str().unwrap()));
        assert_eq!(passed, [&parent, "a=b"].map(|value| passes.then_some(value)));
    }
    let long_state = (0..10).map(|n| format!("k{n}={}", "v".repeat(200))).collect::<Vec<_>>().join(",");
    let client = rig.client.header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01"));
    client.header("tracestate", &long_state).post(json!({"input": "x"})).await.completed();
    let headers = calls.lock().unwrap().pop().unwrap().0;
    assert!(headers.contains_key("traceparent") && !headers.contains_key("tracestate"));
}

/// Stops the bridge, and decodes all that it has exported with OpenTelemetry's own types.
async fn exported(mut rig: Rig, exports: &Seen) -> Vec<ResourceSpans> {
    rig.process.signal("TERM");
    assert!(rig.process.exit().await.success());
    let decode = |(headers, body): &(HeaderMap, Bytes)| match headers["content-type"].to_str().unwrap() {
        "application/json" => serde_json::from_slice(body).unwrap(),
        _ => ExportTraceServiceRequest::decode(body.clone()).unwrap(),
    };
    exports.lock().unwrap().iter().flat_map(|export| decode(export).resource_spans).collect()
}

fn spans(exported: &[ResourceSpans]) -> Vec<&Span> {
    exported.iter().flat_map(|resource| &resource.scope_spans).flat_map(|scope| &scope.spans).collect()
}

fn attribute(attributes: &[KeyValue], name: &str) -> Value {
    json!(attributes.iter().find(|attribute| attribute.key == name).unwrap().value)["stringValue"].take()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_turn_is_a_span_between_the_client_and_the_vendor_and_holds_no_content() {
    for protocol in ["", "http/protobuf"] {
        let (vendor, calls) = recorder().await;
        let (collector, exports) = recorder().await;
        let env = &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
            ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=staging"),
            ("BRIDGE_LOG", "trace"),
        ];
        let rig = Rig::with(Setup { base_url: Some(&vendor), env, ..Setup::default() }).await;
        let body =
            json!({"input": "private", "instructions": "private", "user": "private", "metadata": {"a": "private"}});
        rig.client
            .header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-00"))
            .post(body.clone())
            .await
            .completed();
        let reply =
            rig.client.header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01")).post(body).await.completed();
        assert_eq!(rig.process.turns(2).await[1]["trace_id"], TRACE);
        let log = rig.process.log();

        let exported = exported(rig, &exports).await;
        let spans = spans(&exported);
        let named = |name: &str| match spans.iter().filter(|span| span.name == name).collect::<Vec<_>>()[..] {
            [span] => *span,
            _ => panic!("not one {name} among {spans:?}"),
        };
        let turn = named("chat mai");
        assert_eq!([hex(&turn.trace_id), hex(&turn.parent_span_id)], [TRACE, "00f067aa0ba902b7"]);
        assert_eq!(&attribute(&turn.attributes, "gen_ai.response.id"), reply.id());
        assert!(["vendor mai", "store commit"].iter().all(|name| named(name).parent_span_id == turn.span_id));
        assert_eq!(
            calls.lock().unwrap().last().unwrap().0["traceparent"],
            format!("00-{TRACE}-{}-01", hex(&named("vendor mai").span_id))
        );

        let resource = &exported[0].resource.as_ref().unwrap().attributes;
        assert_eq!(
            [attribute(resource, "service.name"), attribute(resource, "deployment.environment.name")],
            ["responses-bridge", "staging"]
        );
        let headers = exports.lock().unwrap()[0].0.clone();
        assert!(headers["x-key"] == "a b" && (headers["content-type"] == "application/json") == protocol.is_empty());
        let all = format!("{exported:?} {log}");
        assert!(!all.contains("private") && !all.contains(sandbox::KEY) && !all.contains("a%20b"), "{all}");
    }
}

/// Returns the attributes that describe a bridge with these variables, and its log.
async fn resource_under(attributes: &str, service_name: &str) -> (Vec<KeyValue>, String) {
    let (collector, exports) = recorder().await;
    let env = &[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector),
        ("OTEL_RESOURCE_ATTRIBUTES", attributes),
        ("OTEL_SERVICE_NAME", service_name),
    ];
    let rig = Rig::with(Setup { env, ..Setup::default() }).await;
    rig.turn(json!({"input": "x"}), [say("ok")]).await;
    rig.process.turns(1).await;
    let log = rig.process.log();
    (exported(rig, &exports).await.remove(0).resource.unwrap().attributes, log)
}

#[tokio::test]
async fn resource_attributes_are_percent_decoded_once_and_the_service_name_wins_over_them() {
    let list = "service.name=my%20shop, a%2Cb%3D = %E5%8F%B0%e5%8c%97%2C%20 ,sum=1+1%2541,empty=,service.version=7,";
    for (variable, name) in [("", "my shop"), ("as%20written", "as%20written")] {
        let (resource, log) = resource_under(list, variable).await;
        let names = ["service.name", "a,b=", "sum", "empty", "service.version", "telemetry.sdk.language"];
        assert_eq!(names.map(|name| attribute(&resource, name)), [name, "台北, ", "1+1%41", "", "7", "rust"]);
        assert!(!log.contains("OTEL_RESOURCE_ATTRIBUTES"), "{log}");
    }
}

#[tokio::test]
async fn one_invalid_resource_attribute_is_reported_and_discards_them_all() {
    for invalid in ["bare", "=nameless", "a=100%", "a=%zz", "a=%FF", "a%2=b"] {
        let (resource, log) = resource_under(&format!("service.name=shop,{invalid},team=x"), "").await;
        assert_eq!(attribute(&resource, "service.name"), "responses-bridge", "{invalid}");
        assert!(resource.iter().all(|attribute| attribute.key != "team"), "{invalid}");
        assert_has(&log, "OTEL_RESOURCE_ATTRIBUTES is ignored");
    }
}

#[tokio::test]
async fn the_standard_variables_turn_spans_off() {
    for off in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_SAMPLER", "always_off"), ("OTEL_TRACES_EXPORTER", "none")]
    {
        let (collector, exports) = recorder().await;
        let rig =
            Rig::with(Setup { env: &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector), off], ..Setup::default() }).await;
        rig.turn(json!({"input": "x"}), [say("ok")]).await;
        assert_eq!(exported(rig, &exports).await, [], "{off:?}");
    }
}

#[tokio::test]
async fn a_refusal_and_a_tool_call_have_spans_of_their_own() {
    let (collector, exports) = recorder().await;
    let server = McpServer::start().await;
    let env = &[("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_SERVICE_NAME", "shop-bridge")];
    let rig =
        Rig::with(Setup { env, model: "mcp_servers = ['shop']", tail: &server.table("shop"), ..Setup::default() })
            .await;
    rig.post(json!({"input": 5})).await.error();
    rig.script([call("broken", json!({}))]);
    rig.turn(json!({"input": "x"}), [say("ok")]).await;

    let exported = exported(rig, &exports).await;
    let failed =
        spans(&exported).into_iter().filter(|span| span.status.as_ref().is_some_and(|status| status.code == 2));
    assert_eq!(failed.map(|span| span.name.as_str()).collect::<Vec<_>>(), ["chat", "execute_tool broken"]);
    assert_eq!(attribute(&exported[0].resource.as_ref().unwrap().attributes, "service.name"), "shop-bridge");
}

#[tokio::test]
async fn a_log_that_no_one_reads_stops_no_turn() {
    let mut rig = Rig::start().await;
    // Only the first line gets through. The bridge holds the pipe open itself.
    rig.restart_under("mkfifo log && { head -n 1 log >&2 & } && exec 2<>log", Setup::default());
    for _ in 0..500 {
        rig.post(json!({"input": 5})).await.error();
    }
    rig.process.signal("TERM");
    assert!(rig.process.exit().await.success());
}

#[tokio::test]
async fn spans_are_compressed_if_the_variable_says_so() {
    let (collector, exports) = recorder().await;
    let env = &[("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")];
    let rig = Rig::with(Setup { env, ..Setup::default() }).await;
    rig.turn(json!({"input": "x"}), [say("ok")]).await;
    eventually(|| !exports.lock().unwrap().is_empty()).await;
    let (headers, body) = exports.lock().unwrap()[0].clone();
    assert_eq!(headers["content-encoding"], "gzip");
    let export: ExportTraceServiceRequest = serde_json::from_reader(flate2::read::GzDecoder::new(&body[..])).unwrap();
    assert!(!spans(&export.resource_spans).is_empty());
}

#[tokio::test]
async fn a_silent_collector_is_given_up_after_the_time_that_the_variable_sets() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let collector = format!("http://{}", silent.local_addr().unwrap());
    let env = &[("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_EXPORTER_OTLP_TIMEOUT", "150")];
    let rig = Rig::with(Setup { env, ..Setup::default() }).await;
    rig.turn(json!({"input": "x"}), [say("ok")]).await;
    assert_has(rig.process.logged("cannot export spans", 1).await[0]["cause"].as_str().unwrap(), "150ms");
}
