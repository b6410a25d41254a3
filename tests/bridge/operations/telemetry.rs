//! Metrics and traces.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper_util::rt::TokioIo;

use crate::rig::*;

type Seen = Arc<Mutex<Vec<(HeaderMap, Value)>>>;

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
            let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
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
        r#"bridge_threads_total{backend="mai",thread="continued"} 1"#,
        r#"bridge_threads_total{backend="mai",thread="rebuilt"} 1"#,
        r#"bridge_corrections_total{model="mai"} 1"#,
        r#"bridge_first_token_seconds_count{model="mai"} 3"#,
        r#"bridge_vendor_seconds_count{backend="mai"} 5"#,
        r#"bridge_cache_reads_total{cache="tools",result="hit"} 3"#,
        "bridge_open_streams 1",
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
}

#[tokio::test]
async fn a_turn_is_a_span_between_the_client_and_the_vendor_and_holds_no_content() {
    let (vendor, calls) = recorder().await;
    let (collector, exports) = recorder().await;
    let env = &[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
        ("BRIDGE_LOG", "trace"),
    ];
    let mut rig = Rig::with(Setup { base_url: Some(&vendor), env, ..Setup::default() }).await;
    let body = json!({"input": "private", "instructions": "private", "user": "private", "metadata": {"a": "private"}});
    rig.client.header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-00")).post(body.clone()).await.completed();
    let turn =
        rig.client.header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01")).post(body).await.completed();
    rig.process.signal("TERM");
    assert!(rig.process.exit().await.success());

    let (headers, export) = exports.lock().unwrap().pop().unwrap();
    let [span] = &export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap()[..] else {
        panic!("{export}")
    };
    assert_eq!([&span["traceId"], &span["parentSpanId"], &span["name"]], [TRACE, "00f067aa0ba902b7", "chat mai"]);
    assert_eq!(
        calls.lock().unwrap()[1].0["traceparent"],
        format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap())
    );
    let attribute = json!({"key": "gen_ai.response.id", "value": {"stringValue": turn.id()}});
    assert!(span["attributes"].as_array().unwrap().contains(&attribute) && headers["x-key"] == "a b");
    assert_eq!(rig.process.turns(2).await[1]["trace_id"], TRACE);
    let all = format!("{export} {}", rig.process.log());
    assert!(!all.contains("private") && !all.contains(sandbox::KEY) && !all.contains("a%20b"), "{all}");
}

#[tokio::test]
async fn a_refusal_is_a_span_of_its_own() {
    let (collector, exports) = recorder().await;
    let rig = Rig::with(Setup { env: &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector)], ..Setup::default() }).await;
    rig.client
        .header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01"))
        .post(json!({"input": 5}))
        .await
        .error();
    eventually(|| !exports.lock().unwrap().is_empty()).await;
    assert_eq!(
        exports.lock().unwrap()[0].1["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["parentSpanId"],
        "00f067aa0ba902b7"
    );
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
