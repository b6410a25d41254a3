//! The bridge serves only from a Redis that keeps acknowledged turns through a crash, unless the operator accepts less.

use crate::rig::*;

const NOT_DURABLE: (&str, &str) = ("BRIDGE_STORE_DURABLE", "false");

async fn serving_from(url: &str) -> Rig {
    Rig::with(Setup { env: &[("BRIDGE_STORE", url)], ..Setup::default() }).await
}

async fn check_live(rig: &Rig, url: &str) -> (bool, String) {
    run(command(rig.directory.path()).args(["check", "--live", "--config", "bridge.toml", "--store", url])).await
}

/// Expects `serve` and `check --live` to fail with this remedy, and with the other way out.
async fn assert_refused(rig: &Rig, url: &str, remedy: &str) {
    let checked = check_live(rig, url).await;
    assert!(!checked.0, "{}", checked.1);
    let serve = ["serve", "--listen", "127.0.0.1:0", "--config", "bridge.toml", "--store", url];
    let served = run(command(rig.directory.path()).args(serve)).await;
    assert!(!served.0, "{}", served.1);
    assert_has(&checked.1, served.1.trim().trim_start_matches("error: "));
    for way_out in [remedy, "durable = false", "BRIDGE_STORE_DURABLE=false"] {
        assert_has(&served.1, way_out);
    }
}

/// Adds a user who lacks these commands, and returns its URL.
fn url_without(redis: &RedisServer, commands: &str) -> String {
    ask::<()>(redis, &format!("ACL SETUSER limited reset on >pw ~* +@all {commands}"));
    redis.url().replace("//", "//limited:pw@")
}

#[tokio::test]
async fn a_redis_on_its_defaults_is_refused_since_a_crash_loses_turns() {
    if !has_redis() {
        return;
    }
    let mut redis = RedisServer::start_unconfigured();
    let url = redis.url();
    let store = ("BRIDGE_STORE", url.as_str());
    assert_refused(&Rig::start().await, &url, "set appendonly yes and appendfsync always").await;
    assert_eq!(ask::<u32>(&redis, "DBSIZE"), 0);

    let by_variable = Setup { env: &[store, NOT_DURABLE], ..Setup::default() };
    let by_file = Setup { top: "store.durable = false", env: &[store], ..Setup::default() };
    for setup in [by_variable, by_file] {
        let rig = Rig::with(setup).await;
        rig.process.logged("store: durable = false", 1).await;
        let mut check = command(rig.directory.path());
        check.args(["check", "--live", "--config", "bridge.toml"]).envs(setup.env.iter().copied());
        let (passed, printed) = run(&mut check).await;
        assert!(passed && printed.contains("warning: durable = false"), "{printed}");

        let turn = rig.turn(json!({"input": "x"}), []).await;
        redis.restart();
        assert_eq!(rig.client.get(&turn.path("")).await.status, 404);
    }
}

#[tokio::test]
async fn with_the_settings_that_the_refusal_names_a_turn_and_the_secret_survive_a_crash() {
    if !has_redis() {
        return;
    }
    let mut redis = Deployment::start(Layout::Single);
    let rig = serving_from(&redis.url()).await;
    let compacted = rig.client.post_to("/v1/responses/compact", json!({"model": "mai", "input": "x"})).await;
    let first = rig.turn(json!({"input": "one"}), []).await;
    redis.fail();
    assert_eq!(rig.turn(json!({"previous_response_id": first.id(), "input": "two"}), []).await.thread(), "continued");
    rig.turn(json!({"input": [compacted.call(), user("y")]}), []).await;
    assert!(!rig.process.log().contains("store:"), "{}", rig.process.log());
}

#[tokio::test]
async fn each_setting_that_loses_turns_is_refused() {
    if !has_redis() {
        return;
    }
    let rig = Rig::start().await;
    for (settings, forbidden, remedy) in [
        ("appendfsync no", "+ping", "set appendfsync always"),
        ("no-appendfsync-on-rewrite yes", "+ping", "set no-appendfsync-on-rewrite no"),
        ("maxmemory 1gb\nmaxmemory-policy allkeys-lru", "+ping", "noeviction"),
        ("maxmemory 1gb\nmaxmemory-policy volatile-ttl", "-config", "noeviction"),
        ("appendonly no", "-config", "set appendonly yes"),
        ("appendonly no", "-info", "set appendonly yes"),
        (
            "appendfsync everysec",
            if RedisServer::has_reliable_wait_aof() { "-waitaof" } else { "+ping" },
            "allow WAITAOF",
        ),
    ] {
        println!("{settings}, {forbidden}");
        let redis = RedisServer::start_with(tempfile::tempdir().unwrap(), |_| settings.to_owned());
        assert_refused(&rig, &url_without(&redis, forbidden), remedy).await;
    }
}

#[tokio::test]
async fn a_user_who_cannot_wait_for_replicas_is_refused_and_so_is_one_unsafe_shard() {
    if !has_redis() {
        return;
    }
    let rig = Rig::start().await;
    for (layout, change, remedy) in [
        (Layout::Sentinel, "ACL SETUSER bridge -wait", "allow the command WAIT"),
        (Layout::Cluster, "CONFIG SET appendonly no", "set appendonly yes"),
    ] {
        let redis = Deployment::start(layout);
        let (passed, printed) = check_live(&rig, &redis.url()).await;
        assert!(passed && printed.contains("1 replica") && !printed.contains("warning"), "{printed}");
        ask::<()>(redis.primary(), change);
        assert_refused(&rig, &redis.url(), remedy).await;
    }
}

#[tokio::test]
async fn a_server_that_hides_its_settings_gets_a_warning_and_serves() {
    if !has_redis() {
        return;
    }
    let redis = RedisServer::start_unconfigured();
    let url = url_without(&redis, "-info -config -role");
    let rig = serving_from(&url).await;
    rig.process.logged("store: Redis does not say", 3).await;
    rig.turn(json!({"input": "x"}), []).await;
    let (passed, printed) = check_live(&rig, &url).await;
    assert!(passed && printed.contains("warning: Redis does not say"), "{printed}");
}

#[tokio::test]
async fn a_server_that_turns_out_unsafe_after_the_start_gets_no_turn_until_it_is_safe() {
    if !has_redis() {
        return;
    }
    let mut redis = RedisServer::start_unconfigured();
    redis.signal("STOP");
    let rig = serving_from(&redis.url()).await;
    rig.process.logged("store: the settings cannot be read", 1).await;
    redis.restart();
    for reply in [rig.client.get("/readyz").await, rig.post(json!({"input": "x"})).await] {
        assert_has(reply.refused(503, "store_unavailable"), "set appendonly yes");
    }
    assert!(rig.vendor.messages().is_empty());

    ask::<()>(&redis, "CONFIG SET appendonly yes");
    ask::<()>(&redis, "CONFIG SET appendfsync always");
    rig.client.until("/readyz", 200).await;
    let turn = rig.turn(json!({"input": "x"}), []).await;

    ask::<()>(&redis, "CONFIG SET appendonly no");
    rig.client.until("/readyz", 503).await;
    assert_has(rig.post(json!({"input": "x"})).await.refused(503, "store_unavailable"), "durable = false");
    rig.client.get(&turn.path("")).await.completed();
}

/// On a server without a reliable `WAITAOF`, the test of each setting covers `everysec`.
#[tokio::test]
async fn where_redis_syncs_late_a_turn_waits_for_the_sync() {
    if !has_redis() || !RedisServer::has_reliable_wait_aof() {
        return;
    }
    let mut redis = Deployment::start(Layout::Single);
    ask::<()>(redis.primary(), "CONFIG SET appendfsync everysec");
    let rig = serving_from(&redis.url()).await;
    rig.process.logged("store: each write waits", 1).await;
    let first = rig.turn(json!({"input": "one"}), []).await;

    // The server now never syncs, and the bridge cannot know.
    ask::<()>(redis.primary(), "ACL SETUSER bridge -config|get");
    ask::<()>(redis.primary(), "CONFIG SET appendfsync no");
    let second = rig.client.spawn(json!({"input": "two"}));
    rig.vendor_has(2).await;
    rig.client.until("/readyz", 503).await;
    assert_has(rig.client.get("/readyz").await.error(), "not synced");
    assert!(!second.is_finished());
    rig.client.get(&first.path("")).await.completed();

    ask::<()>(redis.primary(), "CONFIG SET appendfsync everysec");
    let second = second.await.unwrap().completed();
    redis.fail();
    rig.client.get(&second.path("")).await.completed();
}

#[tokio::test]
async fn the_variable_takes_only_true_or_false() {
    let rig = Rig::start().await;
    let mut check = command(rig.directory.path());
    let (passed, printed) = run(check.args(["check", "--config", "bridge.toml"]).env(NOT_DURABLE.0, "maybe")).await;
    assert!(!passed && printed.contains("BRIDGE_STORE_DURABLE: write true or false"), "{printed}");
}
