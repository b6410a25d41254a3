//! Two bridges on one store.

use crate::rig::*;

struct Fleet {
    rig: Rig,
    other: Client,
    redis: RedisServer,
    _replica: Process,
}

async fn fleet() -> Fleet {
    let redis = RedisServer::start();
    let setup = Setup { env: &[("BRIDGE_STORE", &redis.url())], ..Setup::default() };
    let rig = Rig::with(setup).await;
    let (_replica, other) = rig.replica(setup);
    Fleet { rig, other, redis, _replica }
}

#[tokio::test]
async fn either_replica_continues_a_thread_in_every_way_with_its_tools() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, .. } = &fleet().await;
    for way in ["previous_response_id", "conversation", "replay"] {
        let first = rig.turn(json!({"input": way, "tools": [get_order()]}), [order_call()]).await;
        let result = output(first.call(), "shipped");
        let body = match way {
            "previous_response_id" => json!({way: first.id(), "input": [result]}),
            "conversation" => json!({way: first.conversation(), "input": [result]}),
            _ => json!({"input": [user(way), first.call(), result], "tools": [get_order()]}),
        };
        assert_eq!(other.post(body).await.completed().thread(), "continued");
        assert_eq!((rig.sent_text(), rig.sent_tools()), (order_result("shipped"), vec!["get_order".to_owned()]));
        for client in [&rig.client, other, &rig.client] {
            assert_eq!(
                client.post(json!({"conversation": first.conversation(), "input": "x"})).await.completed().thread(),
                "continued"
            );
        }
    }
    let compacted = rig.client.post_to("/v1/responses/compact", json!({"model": "mai", "input": "x"})).await;
    other.post(json!({"input": [compacted.call(), user("y")]})).await.completed();
}

#[tokio::test]
async fn a_conversation_and_an_idempotency_key_are_held_across_replicas() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, .. } = &fleet().await;
    let first = rig.turn(json!({"input": "one"}), []).await;
    let body = json!({"conversation": first.conversation(), "input": "two"});
    let (wait, release) = gate();
    rig.script([wait, say("b")]);
    let original = rig.client.header("idempotency-key", "k").spawn(body.clone());
    rig.vendor_has(2).await;
    other.post(body.clone()).await.refused(400, "conversation_locked");
    let retry = other.header("idempotency-key", "k").spawn(body);
    release.notify_one();
    assert_eq!(original.await.unwrap().completed().body, retry.await.unwrap().body);
    assert_eq!(other.header("idempotency-key", "k").post(json!({"input": "other"})).await.status, 409);
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn the_other_replica_follows_and_cancels_a_background_response() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, .. } = &fleet().await;
    let (wait, release) = gate();
    rig.script([say("Hel"), wait, say("lo")]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    let mut following = other.open("GET", &job.path("?stream=true"), "").await;
    following.read_until("Hel", 1).await;
    release.notify_one();
    assert_eq!(following.finish().await.completed().text(), "Hello");

    rig.script([say("Hel"), stall()]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    rig.vendor_has(2).await;
    assert_eq!(other.post_to(&job.path("/cancel"), json!({})).await.body["status"], "cancelled");
    eventually(|| rig.last().abandoned).await;
    assert_eq!(rig.client.get(&job.path("")).await.body["status"], "cancelled");
}

#[tokio::test]
async fn a_job_lives_as_long_as_its_replica() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, .. } = &mut fleet().await;
    rig.script([say("Hel"), stall()]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    assert_eq!(other.get(&job.path("")).await.body["status"], "in_progress");
    rig.process.kill();
    other.get(&job.path("?stream=true")).await.failed("server_error");
}

#[tokio::test]
async fn while_redis_is_away_no_vendor_is_called_and_afterwards_all_goes_on() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, redis, .. } = &mut fleet().await;
    let first = rig.turn(json!({"input": "one"}), []).await;
    let next = json!({"previous_response_id": first.id(), "input": "two"});
    other.until("/readyz", 200).await;
    redis.kill();
    for body in [next.clone(), json!({"input": "x"}), json!({"input": "x", "stream": true, "store": false})] {
        rig.post(body).await.refused(503, "store_unavailable");
    }
    rig.client.get("/readyz").await.refused(503, "store_unavailable");
    assert_eq!((rig.client.get("/healthz").await.status, rig.vendor.messages().len()), (200, 1));
    redis.restart();
    assert_eq!(rig.client.get("/readyz").await.status, 200);
    assert_eq!(other.post(next).await.completed().thread(), "continued");
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    if !has_redis() {
        return;
    }
    let redis = RedisServer::start();
    ask::<()>(&redis, "SET rb:format 99");
    let rig = Rig::with(Setup { env: &[("BRIDGE_STORE", &redis.url())], ..Setup::default() }).await;
    assert_has(rig.post(json!({"input": "x"})).await.refused(503, "store_unavailable"), "format 99");
    assert_eq!(ask::<u32>(&redis, "DBSIZE"), 1);
}

#[tokio::test]
async fn a_server_that_refuses_writes_is_not_ready_but_lets_clients_make_room() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, redis, .. } = &fleet().await;
    let first = rig.turn(json!({"input": "x"}), []).await;
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    redis::cmd("CONFIG").arg(("SET", "maxmemory", 1)).exec(&mut connection).unwrap();
    for reply in [rig.client.get("/readyz").await, rig.post(json!({"input": "x"})).await] {
        assert_has(reply.refused(503, "store_unavailable"), "OOM");
    }
    assert_eq!((rig.client.delete(&first.path("")).await.status, rig.vendor.messages().len()), (200, 1));
}

#[tokio::test]
async fn a_commit_whose_answer_is_late_is_settled_and_not_failed() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, redis, .. } = &fleet().await;
    let (wait, release) = gate();
    rig.script([wait, say("a")]);
    let running = rig.client.spawn(json!({"input": "x"}));
    rig.vendor_has(1).await;
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    redis::cmd("CLIENT").arg(("PAUSE", 7000, "WRITE")).exec(&mut connection).unwrap();
    release.notify_one();
    rig.client.get(&running.await.unwrap().completed().path("")).await.completed();
}

#[tokio::test]
async fn a_key_keeps_one_answer_even_if_its_lock_lapses() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, redis, .. } = &fleet().await;
    let (wait, release) = gate();
    rig.script([wait, say("late")]);
    let slow = rig.client.header("idempotency-key", "k").spawn(json!({"input": "x"}));
    rig.vendor_has(1).await;
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let locks: Vec<Vec<u8>> = redis::cmd("KEYS").arg("rb:*:l:*").query(&mut connection).unwrap();
    redis::cmd("DEL").arg(locks).exec(&mut connection).unwrap();
    let retry = other.header("idempotency-key", "k");
    let answer = retry.post(json!({"input": "x"})).await.completed();
    release.notify_one();
    slow.await.unwrap().refused(503, "store_unavailable");
    assert_eq!(retry.post(json!({"input": "x"})).await.id(), answer.id());
}

#[tokio::test]
async fn a_job_and_its_follower_outlast_a_restart_of_redis() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, other, redis, .. } = &mut fleet().await;
    let (wait, release) = gate();
    rig.script([say("Hel"), wait, say("lo")]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    let mut following = other.open("GET", &job.path("?stream=true"), "").await;
    following.read_until("Hel", 1).await;
    redis.kill();
    release.notify_one();
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    redis.restart();
    assert_eq!(following.finish().await.completed().text(), "Hello");
}

#[tokio::test]
async fn two_processes_on_one_sqlite_file_share_their_locks() {
    let setup = Setup { top: "store.url = 'sqlite:shared.db'", ..Setup::default() };
    let mut rig = Rig::with(setup).await;
    let (_replica, other) = rig.replica(setup);
    let (wait, release) = gate();
    rig.script([wait, say("once")]);
    let turns = [&rig.client, &other].map(|client| client.header("idempotency-key", "k").spawn(json!({"input": "x"})));
    rig.vendor_has(1).await;
    rig.script([say("Hel"), stall()]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    rig.vendor_has(2).await;
    assert_eq!(other.get(&job.path("")).await.body["status"], "in_progress");

    release.notify_one();
    for turn in turns {
        assert_eq!(turn.await.unwrap().text(), "once");
    }
    assert_eq!(rig.vendor.messages().len(), 2);
    rig.process.kill();
    other.get(&job.path("?stream=true")).await.failed("server_error");
}

#[tokio::test]
async fn a_live_check_names_a_missing_right_an_eviction_policy_and_a_lack_of_durability() {
    if !has_redis() {
        return;
    }
    let Fleet { rig, redis, .. } = &fleet().await;
    let check = async |url: &str| {
        run(command(rig.directory.path()).args(["check", "--live", "--config", "bridge.toml", "--store", url])).await
    };
    let (passed, printed) = check(&redis.url()).await;
    assert!(passed && printed.contains("each write is synced"), "{printed}");

    ask::<()>(redis, "ACL SETUSER weak on >hunter2 ~* +@all -zadd");
    let (passed, printed) = check(&redis.url().replace("//", "//weak:hunter2@")).await;
    assert!(!passed && printed.contains("store: FAILED: Redis:") && !printed.contains("hunter2"), "{printed}");

    ask::<()>(redis, "CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru appendonly no");
    let (passed, printed) = check(&redis.url()).await;
    assert!(!passed && printed.contains("allkeys-lru") && printed.contains("set appendonly yes"), "{printed}");
}
