//! What SIGTERM does, in order.

use crate::rig::*;

async fn rig_with(shutdown: &str) -> Rig {
    Rig::with(Setup { top: &format!("admin_listen = '127.0.0.1:0'\n[shutdown]\n{shutdown}"), ..Setup::default() }).await
}

#[tokio::test]
async fn readiness_fails_at_once_while_serving_goes_on_for_the_delay() {
    let mut rig = rig_with("delay = '1h'").await;
    rig.process.signal("TERM");
    rig.process.logged("stopping", 1).await;
    for client in [&rig.client, &rig.admin()] {
        client.get("/readyz").await.refused(503, "shutting_down");
        assert_eq!(client.get("/healthz").await.status, 200);
    }
    rig.turn(json!({"input": "x"}), []).await;
    rig.process.signal("TERM");
    assert!(rig.process.exit().await.success());
}

#[tokio::test]
async fn running_turns_drain_on_every_transport_and_no_new_one_starts() {
    let mut rig = rig_with("drain = '1h'").await;
    let releases = [(); 4].map(|()| gate()).map(|(wait, release)| {
        rig.script([say("a"), wait, say("b")]);
        release
    });
    let running = [false, true].map(|stream| rig.client.spawn(json!({"input": "x", "stream": stream})));
    let job = rig.post(json!({"input": "x", "background": true})).await;
    let mut socket = rig.client.socket().await.unwrap();
    socket.create(json!({"input": "x"})).await;
    rig.vendor_has(4).await;
    rig.process.signal("TERM");
    eventually(|| std::net::TcpStream::connect(&rig.process.address).is_err()).await;
    rig.admin().get("/readyz").await.refused(503, "shutting_down");

    releases.iter().for_each(|release| release.notify_one());
    for turn in running {
        assert_eq!(turn.await.unwrap().completed().text(), "ab");
    }
    assert_eq!(socket.outcome().await.completed().text(), "ab");
    socket.outcome().await.refused(503, "shutting_down");
    assert!(rig.process.exit().await.success());
    rig.crash_and_restart(Setup::default());
    assert_eq!(rig.client.get(&job.path("")).await.completed().text(), "ab");
}

#[tokio::test]
async fn leftovers_get_a_final_failure_and_their_vendor_sessions_are_deleted() {
    let mut rig = Rig::with(Setup { top: "shutdown.drain = '0s'", kinds: true, ..Setup::default() }).await;
    (0..4).for_each(|_| rig.script([say("a"), stall()]));
    let stream = rig.client.begin(json!({"model": "rebyte", "input": "x", "stream": true})).await;
    let job = rig.client.begin(json!({"input": "x", "background": true, "stream": true})).await;
    let plain = rig.client.spawn(json!({"input": "x"}));
    let mut socket = rig.client.socket().await.unwrap();
    socket.create(json!({"input": "x"})).await;
    rig.vendor_has(4).await;
    rig.process.signal("TERM");
    for outcome in [stream.finish().await, job.finish().await] {
        assert_has(outcome.failed("server_error"), "shutting down");
    }
    plain.await.unwrap().refused(503, "shutting_down");
    assert_has(socket.outcome().await.error(), "shutting down");
    assert!(rig.process.exit().await.success());
    rig.vendor_got("DELETE", 1).await;
}
