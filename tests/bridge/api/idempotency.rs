//! `Idempotency-Key`.

use crate::rig::*;

#[tokio::test]
async fn one_key_and_body_make_one_turn_however_they_are_sent() {
    for options in [json!({}), json!({"store": false}), json!({"background": true})] {
        let mut rig = Rig::start().await;
        let body = |stream| with(json!({"input": "secret", "stream": stream}), options.clone());
        let (wait, release) = gate();
        rig.script([wait, say("whispered")]);
        let keyed = rig.client.header("idempotency-key", "k");
        let turns = [true, false, true, false].map(|stream| keyed.spawn(body(stream || options["background"] == true)));
        rig.vendor_has(1).await;
        keyed.post(json!({"input": "another"})).await.refused(409, "idempotency_key_in_use");
        release.notify_one();
        let mut bodies = Vec::new();
        for turn in turns {
            bodies.push(turn.await.unwrap().completed().body);
        }
        rig.crash_and_restart(Setup::default());
        bodies.push(rig.client.header("idempotency-key", "k").post(body(false)).await.body);
        assert!(bodies.iter().all(|body| *body == bodies[0]), "{bodies:#?}");
        assert_eq!(rig.vendor.messages().len(), 1);
        assert_eq!(String::from_utf8_lossy(&rig.stored_bytes()).contains("whispered"), options["store"] != false);
    }
}

#[tokio::test]
async fn a_keyed_turn_outlives_its_client() {
    let rig = Rig::start().await;
    let keyed = rig.client.header("idempotency-key", "k");
    let (wait, release) = gate();
    rig.script([say("Hel"), wait, say("lo")]);
    drop(keyed.begin(json!({"input": "x", "stream": true})).await);
    let again = keyed.spawn(json!({"input": "x", "stream": true}));
    release.notify_one();
    assert_eq!((again.await.unwrap().text(), rig.vendor.messages().len()), ("Hello", 1));
}

#[tokio::test]
async fn a_failure_frees_the_key_and_tenants_do_not_share_keys() {
    let rig = Rig::with(TWO_TENANTS).await;
    let [a, b] = ["a", "b"].map(|name| rig.tenant(name).header("idempotency-key", "k"));
    rig.script([Beat::Cut]);
    assert_eq!(a.post(json!({"input": "x"})).await.status, 502);
    let first = a.post(json!({"input": "y"})).await.completed();
    assert_ne!(b.post(json!({"input": "y"})).await.completed().id(), first.id());
}
