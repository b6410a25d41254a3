//! One tenant cannot use up what another needs.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

/// Sends all of a body but its last byte, as the tenant `a`.
async fn unfinished(rig: &Rig, request_line: &str, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(&rig.process.address).await.unwrap();
    let head = format!("{request_line} HTTP/1.1\r\nauthorization: Bearer key-a\r\ncontent-length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream.write_all(&vec![b' '; length - 1]).await.unwrap();
    stream
}

#[tokio::test]
async fn unfinished_bodies_leave_memory_for_other_tenants() {
    let rig = Rig::with(Setup { top: "[limits]\nbody_size = '1MiB'\nall_bodies_size = '8MiB'", ..TWO_TENANTS }).await;
    let mut held = Vec::new();
    for request_line in ["GET /v1/models", "GET /v1/conversations/x", "POST /v1/conversations", "POST /v1/responses"] {
        for _ in 0..9 {
            held.push(unfinished(&rig, request_line, 1 << 20).await);
        }
    }
    assert_eq!(rig.process.turns(3).await[0]["outcome"], "overloaded");
    rig.tenant("b").post(json!({"input": "x".repeat(300_000)})).await.completed();
}

#[tokio::test]
async fn idle_sockets_leave_connections_for_other_tenants() {
    let rig = Rig::with(Setup { top: "limits.connections = 16", ..TWO_TENANTS }).await;
    let mut sockets = Vec::new();
    for _ in 0..300 {
        sockets.extend(rig.tenant("a").socket().await);
    }
    assert_eq!(sockets.len(), 12);
    rig.tenant("b").post(json!({"input": "x"})).await.completed();
    sockets.clear();
    rig.tenant("a").until("/v1/models", 200).await;
}

#[tokio::test]
async fn slow_turns_leave_turns_for_other_tenants() {
    let rig = Rig::with(Setup { top: "limits.turns = 4", ..TWO_TENANTS }).await;
    for _ in 0..3 {
        rig.script([stall()]);
        assert_eq!(rig.tenant("a").post(json!({"input": "x", "background": true})).await.status, 200);
    }
    rig.vendor_has(3).await;
    rig.tenant("a").post(json!({"input": "x"})).await.refused(503, "overloaded");
    rig.tenant("b").post(json!({"input": "x"})).await.completed();
}

#[tokio::test]
async fn a_tenant_that_fills_the_store_or_its_own_share_loses_only_its_own_histories() {
    let redis = has_redis().then(RedisServer::start);
    let urls =
        ["sqlite:shared.db".to_owned(), "memory:".to_owned()].into_iter().chain(redis.as_ref().map(RedisServer::url));
    for url in urls {
        for (store_size, share) in [("1MiB", ""), ("1GiB", "max_size = '512KiB'")] {
            let top = format!("[store]\nurl = '{url}'\nmax_size = '{store_size}'");
            let tail = format!("{}\n{share}", TWO_TENANTS.tail);
            let rig = Rig::with(Setup { top: &top, tail: &tail, ..TWO_TENANTS }).await;
            let kept = rig.tenant("a").post(json!({"input": "mine"})).await.completed();
            let flooder = rig.tenant("b");
            let mut flood = Vec::new();
            for _ in 0..30 {
                flood.push(flooder.post(json!({"input": filler(100_000)})).await.completed());
            }
            assert_eq!(flooder.get(&flood[0].path("")).await.status, 404, "{top}");
            assert_eq!(flooder.get(&flood[29].path("")).await.status, 200, "{top}");
            rig.tenant("a").get(&kept.path("")).await.completed();
        }
    }
}

#[tokio::test]
async fn a_client_that_is_refused_early_can_finish_writing_and_read_why() {
    let rig = Rig::with(Setup { top: "limits.body_size = '1KiB'", ..TWO_TENANTS }).await;
    let mut stream = unfinished(&rig, "POST /v1/responses", 20 << 20).await;
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn a_websocket_is_closed_with_a_code_that_says_why() {
    let rig = Rig::with(Setup { top: "limits.body_size = '1KiB'", ..Setup::default() }).await;
    let mut oversized = rig.client.socket().await.unwrap();
    oversized.send(&" ".repeat(2 << 20)).await;
    oversized.outcome().await.refused(413, "body_too_large");
    assert_eq!(oversized.close_code().await, 1009);

    let mut idle = rig.client.socket().await.unwrap();
    rig.process.signal("TERM");
    idle.outcome().await.refused(503, "shutting_down");
    assert_eq!(idle.close_code().await, 1001);
}
