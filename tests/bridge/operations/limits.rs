//! Past each limit comes a refusal that names it, and the bridge goes on serving.

use std::io::Write;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

async fn limited(limits: &str) -> Rig {
    Rig::with(Setup { top: &format!("admin_listen = '127.0.0.1:0'\n[limits]\n{limits}"), ..Setup::default() }).await
}

async fn begin_post(rig: &Rig, length: usize, start: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&rig.process.address).await.unwrap();
    stream
        .write_all(format!("POST /v1/responses HTTP/1.1\r\ncontent-length: {length}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    // The bridge may have refused it already.
    stream.write_all(start).await.ok();
    stream
}

async fn until_closed(mut stream: TcpStream) -> String {
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await.ok();
    String::from_utf8_lossy(&received).into_owned()
}

#[tokio::test]
async fn each_bound_on_content_admits_its_last_value_and_refuses_the_next() {
    let rig = limited("body_size = '4KiB'\nnesting = 6\nitems = 3\ntools = 2\nvendor_event_size = '1KiB'").await;
    let sized = |size: usize| format!("{:size$}", r#"{"model":"mai","input":"x"}"#);
    rig.client.send("POST", "/v1/responses", sized(4096)).await.completed();
    assert_has(
        rig.client.send("POST", "/v1/responses", sized(4097)).await.refused(413, "body_too_large"),
        "limits.body_size",
    );
    type Body = fn(usize) -> Value;
    let bodies: [(&str, usize, Body); 3] = [
        (
            "nesting",
            6,
            |depth| json!({"input": r#"\"[[[[[[["#, "x": (1..depth).fold(json!(0), |inner, _| json!([inner]))}),
        ),
        ("items", 3, |count| json!({"input": vec![user("x"); count]})),
        (
            "tools",
            2,
            |count| json!({"input": "x", "tools": (0..count).map(|n| json!({"name": format!("t{n}")})).collect::<Value>()}),
        ),
    ];
    for (setting, limit, body) in bodies {
        rig.turn(body(limit), []).await;
        assert_has(rig.post(body(limit + 1)).await.refused(400, "invalid_value"), &format!("limits.{setting}"));
    }
    for stream in [false, true] {
        rig.script([say(&"x".repeat(1025))]);
        assert_has(rig.post(json!({"input": "x", "stream": stream})).await.error(), "limits.vendor_event_size");
    }
}

#[tokio::test]
async fn past_the_limits_on_turns_and_connections_comes_a_503_and_probes_still_answer() {
    let rig = limited("turns = 1\nconnections = 2").await;
    let (wait, release) = gate();
    rig.script([say("a"), wait]);
    let running = rig.client.begin(json!({"input": "x", "stream": true})).await;
    let mut socket = rig.client.socket().await.unwrap();
    assert_has(socket.turn(json!({"input": "x"})).await.refused(503, "overloaded"), "limits.turns");
    let refusal = rig.post(json!({"input": "x"})).await;
    assert_has(refusal.refused(503, "overloaded"), "limits.connections");
    assert_eq!((refusal.header("retry-after"), rig.client.get("/readyz").await.status), ("1", 200));
    release.notify_one();
    running.finish().await.completed();
    socket.turn(json!({"input": "x"})).await.completed();
}

#[tokio::test]
async fn slow_senders_are_cut_off() {
    let rig = limited("header_wait = '500ms'\nbody_wait = '100ms'").await;
    let mut silent = TcpStream::connect(&rig.process.address).await.unwrap();
    silent.write_all(b"POST /v1/resp").await.unwrap();
    assert_has(&until_closed(begin_post(&rig, 100, b"{").await).await, "limits.body_wait");
    assert!(!until_closed(silent).await.contains("200"));
}

#[tokio::test]
async fn a_reader_that_stops_loses_its_turn() {
    let rig = limited("reader_wait = '100ms'").await;
    rig.script((0..240).map(|_| say(&"x".repeat(64 << 10))).chain([stall()]));
    let body = br#"{"model":"mai","input":"x","stream":true}"#;
    let _unread = begin_post(&rig, body.len(), body).await;
    assert_eq!(rig.process.turns(1).await[0]["outcome"], "client_departed");
    eventually(|| rig.last().abandoned).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_flood_larger_than_the_memory_cap_is_refused_under_the_default_limits() {
    use futures_util::stream::{FuturesUnordered, StreamExt};

    let mut rig = Rig::start().await;
    // This caps address space, of which the allocator reserves 1 GiB. The use of memory is checked below.
    rig.restart_under("ulimit -d 1310720", Setup::default());
    let almost = vec![b' '; (32 << 20) - 1];
    let mut senders = Vec::new();
    for _ in 0..48 {
        senders.push(begin_post(&rig, 32 << 20, &almost).await);
    }
    // Eight bodies fit. Which eight depends on the order in which the bridge reads the sockets.
    let answers: FuturesUnordered<_> = senders.into_iter().map(until_closed).collect();
    for refusal in answers.take(40).collect::<Vec<_>>().await {
        assert_has(&refusal, "limits.all_bodies_size");
    }
    rig.process.turns(48).await;

    let mut bomb = zstd::Encoder::new(Vec::new(), 1).unwrap();
    (0..48).for_each(|_| bomb.write_all(&almost).unwrap());
    let compressed = rig.client.header("content-encoding", "zstd");
    compressed.send("POST", "/v1/responses", bomb.finish().unwrap()).await.refused(413, "body_too_large");
    let crowd = format!(r#"{{"model":"mai","input":[{}0]}}"#, "0,".repeat(2 << 20));
    rig.client.send("POST", "/v1/responses", crowd).await.invalid("", "limits.values");
    rig.turn(json!({"input": "x"}), []).await;
    // The manual tells operators to allow twice the limit.
    let peak = rig.process.peak_kib();
    assert!(peak < 2 * (256 << 10), "1.5 GiB of bodies took {peak} KiB");
}
