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

#[tokio::test]
async fn no_replica_of_the_bridge_shows_an_answer_that_redis_has_yet_to_confirm() {
    if !has_redis() {
        return;
    }
    let redis = Deployment::start(Layout::Sentinel);
    let url = redis.url();
    let (rig, _) = serving_from(&url, "").await;
    let (_process, other) = rig.replica(Setup { env: &[("BRIDGE_STORE", &url)], ..Setup::default() });
    let (wait, release) = gate();
    rig.script([wait, say("a")]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    rig.vendor_has(2).await;
    let keyed = async |client: &Client| client.header("idempotency-key", "k").post(json!({"input": "y"})).await;
    release.notify_one();
    rig.process.turns(2).await;
    keyed(&rig.client).await.completed();

    // The other bridge cannot tell these writes from unconfirmed ones, so it must wait for the replica itself.
    redis.hold_back_replica();
    let job_path = job.path("");
    let answers = async { tokio::join!(keyed(&other), other.get(&job_path)) };
    let catch_up = async {
        eventually(|| is_waiting(redis.primary())).await;
        ask::<()>(redis.replica(), "CLIENT UNPAUSE");
    };
    let before = commits_of(redis.primary());
    let ((repeat, poll), ()) = tokio::join!(answers, catch_up);
    repeat.completed();
    poll.completed();
    assert!(commits_of(redis.primary()) >= before + 2);
}

/// Counts the commits of the last minute, by the marks that they leave.
fn commits_of(primary: &RedisServer) -> usize {
    ask::<Vec<Vec<u8>>>(primary, "KEYS rb:{t:default}:c:*").len()
}

#[tokio::test]
async fn a_replica_that_is_loading_its_first_copy_stops_no_turn() {
    if !has_redis() {
        return;
    }
    let primary = RedisServer::start_with(tempfile::tempdir().unwrap(), |_| {
        "repl-diskless-sync-delay 0\nrdbcompression no".to_owned()
    });
    let follow = |more: &str| {
        RedisServer::start_with(tempfile::tempdir().unwrap(), |_| {
            format!("replicaof 127.0.0.1 {}\n{more}", primary.port)
        })
    };
    let online = || ask::<String>(&primary, "INFO replication").matches("state=online").count();
    let _sound = follow("");
    eventually(|| online() == 1).await;
    let (rig, _) = serving_from(&primary.url(), "").await;
    // It takes a minute to load these, and meanwhile tells the primary that it is alive.
    for nth in 0..300 {
        ask::<()>(&primary, &format!("SET filler{nth} {}", "x".repeat(2000)));
    }
    let _loading = follow("key-load-delay 200000\nloading-process-events-interval-bytes 1024");
    eventually(|| online() == 2).await;
    rig.turn(json!({"input": "x"}), []).await;
    assert_eq!(
        ask::<InfoDict>(&primary, "INFO replication")
            .get::<String>("slave1")
            .map(|line| line.contains("offset=0,lag=")),
        Some(true)
    );
}

#[tokio::test]
async fn a_failover_to_a_replica_that_came_while_the_bridge_was_idle_loses_no_turn() {
    if !has_redis() {
        return;
    }
    let primary = RedisServer::start_with(tempfile::tempdir().unwrap(), |_| "repl-diskless-sync-delay 0".to_owned());
    let watch = |port: u16| format!("monitor main 127.0.0.1 {port} 1");
    let sentinel = RedisServer::start_sentinel(&format!("sentinel {}\n", watch(primary.port)));
    let (rig, first) = serving_from(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port), "").await;

    let replica =
        RedisServer::start_with(tempfile::tempdir().unwrap(), |_| format!("replicaof 127.0.0.1 {}", primary.port));
    eventually(|| ask::<String>(&replica, "INFO replication").contains("master_link_status:up")).await;
    // The old primary stays up, and is not told.
    ask::<()>(&sentinel, "SENTINEL remove main");
    ask::<()>(&replica, "REPLICAOF NO ONE");
    ask::<()>(&sentinel, &format!("SENTINEL {}", watch(replica.port)));
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    let second = rig.turn(json!({"previous_response_id": first.id(), "input": "two"}), []).await;

    let (_process, of_new_primary) =
        rig.replica(Setup { env: &[("BRIDGE_STORE", &replica.url())], ..Setup::default() });
    of_new_primary.get(&second.path("")).await.completed();
}
