//! An acknowledged turn is on every replica of Redis that a failover may promote.

use redis::InfoDict;

use crate::rig::*;

/// Starts a bridge, and completes one turn.
async fn serving_from(url: &str, top: &str) -> (Rig, Outcome) {
    let rig = Rig::with(Setup { top, env: &[("BRIDGE_STORE", url)], ..Setup::default() }).await;
    let first = rig.turn(json!({"input": "first"}), []).await;
    (rig, first)
}

fn is_waiting(primary: &RedisServer) -> bool {
    ask::<InfoDict>(primary, "INFO clients").get("blocked_clients") != Some(0)
}

/// Returns whether a turn is still there after it was acknowledged around a failover to a replica that lacked it.
async fn survives_a_lagging_failover(layout: Layout, top: &str) -> bool {
    let mut redis = Deployment::start(layout);
    let (rig, _) = serving_from(&redis.url(), top).await;
    redis.hold_back_replica();
    let turn = rig.client.spawn(json!({"input": "one"}));
    eventually(|| turn.is_finished() || is_waiting(redis.primary())).await;
    redis.fail_with_lagging_replica();
    let turn = turn.await.unwrap().completed();
    rig.client.until("/readyz", 200).await;
    if rig.client.get(&turn.path("")).await.status == 404 {
        return false;
    }
    // The new primary has no replica.
    let next = rig.turn(json!({"previous_response_id": turn.id(), "input": "two"}), []).await;
    assert_eq!((next.thread(), rig.vendor.messages().len()), ("continued", 3));
    true
}

#[tokio::test]
async fn behind_a_sentinel_a_lagging_replica_loses_a_turn_only_if_the_store_is_not_durable() {
    if has_redis() {
        assert!(survives_a_lagging_failover(Layout::Sentinel, "").await);
        assert!(!survives_a_lagging_failover(Layout::Sentinel, "store.durable = false").await);
    }
}

#[tokio::test]
async fn on_a_cluster_a_lagging_replica_loses_a_turn_only_if_the_store_is_not_durable() {
    if has_redis() {
        assert!(survives_a_lagging_failover(Layout::Cluster, "").await);
        assert!(!survives_a_lagging_failover(Layout::Cluster, "store.durable = false").await);
    }
}

#[tokio::test]
async fn a_turn_that_no_replica_confirms_is_in_doubt_even_after_a_reconnect_and_reads_go_on() {
    if !has_redis() {
        return;
    }
    let redis = Deployment::start(Layout::Sentinel);
    let (rig, first) = serving_from(&redis.url(), "").await;
    let (wait, release) = gate();
    rig.script([wait, say("once")]);
    let keyed = rig.client.header("idempotency-key", "k");
    let turn = keyed.spawn(json!({"input": "one"}));
    rig.vendor_has(2).await;
    redis.hold_back_replica();
    release.notify_one();
    eventually(|| is_waiting(redis.primary())).await;
    ask::<u32>(redis.primary(), "CLIENT KILL USER bridge");
    rig.client.get(&first.path("")).await.completed();

    rig.client.until("/readyz", 503).await;
    assert_has(rig.post(json!({"input": "two"})).await.refused(503, "store_unavailable"), "0 of 1 replica");
    let in_doubt = turn.await.unwrap();
    assert_has(in_doubt.refused(503, "store_unavailable"), "may have been stored");
    assert_eq!((in_doubt.header("x-should-retry"), rig.vendor.messages().len()), ("false", 2));
    keyed.post(json!({"input": "one"})).await.refused(503, "store_unavailable");

    ask::<()>(redis.replica(), "CLIENT UNPAUSE");
    rig.client.until("/readyz", 200).await;
    assert_eq!(keyed.post(json!({"input": "one"})).await.completed().text(), "once");
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn concurrent_turns_share_their_waits() {
    if !has_redis() {
        return;
    }
    const TURNS: usize = 40;
    let redis = Deployment::start(Layout::Sentinel);
    let (rig, _) = serving_from(&redis.url(), "").await;
    let (mut turns, mut releases) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        let (wait, release) = gate();
        rig.script([wait, say("a")]);
        releases.push(release);
        turns.push(rig.client.spawn(json!({"input": "x"})));
    }
    rig.vendor_has(TURNS + 1).await;
    redis.hold_back_replica();
    ask::<()>(redis.primary(), "CONFIG RESETSTAT");
    releases.iter().for_each(|release| release.notify_one());
    // By the time that a wait has run out, every turn has come to its commit.
    rig.client.until("/readyz", 503).await;
    assert!(turns.iter().all(|turn| !turn.is_finished()));
    ask::<()>(redis.replica(), "CLIENT UNPAUSE");
    for turn in turns {
        turn.await.unwrap().completed();
    }
    let waits: String = ask::<InfoDict>(redis.primary(), "INFO commandstats").get("cmdstat_wait").unwrap();
    assert!(waits.split(['=', ',']).nth(1).unwrap().parse::<usize>().unwrap() < TURNS / 2, "{waits}");
}

#[tokio::test]
async fn the_bridge_goes_on_without_a_replica_that_is_gone() {
    if !has_redis() {
        return;
    }
    let mut redis = Deployment::start(Layout::Sentinel);
    let (rig, _) = serving_from(&redis.url(), "").await;
    redis.kill_replica();
    rig.turn(json!({"input": "x"}), []).await;
    rig.process.logged("Redis has lost a replica", 1).await;
}

#[tokio::test]
async fn a_silent_replica_is_left_out_only_while_another_confirms() {
    if !has_redis() {
        return;
    }
    let primary = RedisServer::start_with(tempfile::tempdir().unwrap(), |_| "repl-diskless-sync-delay 0".to_owned());
    let follow = |_| format!("replicaof 127.0.0.1 {}", primary.port);
    let replicas = [(); 2].map(|()| RedisServer::start_with(tempfile::tempdir().unwrap(), follow));
    eventually(|| ask::<String>(&primary, "INFO replication").matches("state=online").count() == 2).await;
    let (rig, _) = serving_from(&primary.url(), "").await;

    replicas[0].signal("STOP");
    let turn = rig.client.spawn(json!({"input": "x"}));
    eventually(|| is_waiting(&primary)).await;
    turn.await.unwrap().completed();

    replicas[1].signal("STOP");
    rig.client.until("/readyz", 503).await;
    assert_has(rig.post(json!({"input": "x"})).await.refused(503, "store_unavailable"), "no replica answers");
    assert_eq!(rig.vendor.messages().len(), 2);
    replicas[1].signal("CONT");
    rig.client.until("/readyz", 200).await;
}

/// Behind a sentinel, the old primary goes on taking writes for some seconds, and then drops them.
#[tokio::test]
async fn a_planned_failover_loses_no_turn() {
    for layout in [Layout::Sentinel, Layout::Cluster].into_iter().filter(|_| has_redis()) {
        let redis = Deployment::start(layout);
        let (rig, first) = serving_from(&redis.url(), "").await;
        redis.switch_over();
        let second = rig.turn(json!({"previous_response_id": first.id(), "input": "two"}), []).await;
        rig.client.get(&second.path("")).await.completed();
        redis.wait_until_sound();
        let third = rig.turn(json!({"previous_response_id": second.id(), "input": "three"}), []).await;
        assert_eq!(third.thread(), "continued", "{layout:?}");
    }
}
