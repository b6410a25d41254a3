//! A tool with a counter runs once for each job, under retries, stops, kills and two replicas.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// What keeps a job's call from running twice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    Approval,
    IdempotencyKey,
    SdkRetry,
}

#[tokio::test]
async fn in_a_storm_of_kills_stops_retries_and_replays_no_order_is_refunded_twice() {
    storm(&[]).await;
}

#[tokio::test]
async fn nor_is_one_refunded_twice_on_a_cluster_or_behind_a_sentinel() {
    for layout in [Layout::Cluster, Layout::Sentinel].into_iter().filter(|_| has_redis()) {
        let redis = Deployment::start(layout);
        storm(&[("BRIDGE_STORE", &redis.url())]).await;
    }
}

/// Each job is one refund, for which the stand-in's model asks whenever a message names the order.
async fn storm(env: &[(&str, &str)]) {
    let server = McpServer::start().await;
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("spare", "maiagent", &vendor.base_url(), "") + &server.table("shop");
    let setup = Setup { model: "fallbacks = ['spare']", tail: &tail, env, ..Setup::default() };
    let mut rig = Rig::around(vendor, setup);
    let (_process, replica) = rig.replica(setup);
    let mut random = StdRng::seed_from_u64(15);
    for job in 0..48 {
        let order = format!("A{}", 1000 + job);
        let guard = [Guard::Approval, Guard::IdempotencyKey, Guard::SdkRetry][job % 3];
        let body = request(&rig, &order, guard, random.random_bool(0.5)).await;
        let send = |client: &Client, number| {
            let client = match guard {
                Guard::Approval => client.clone(),
                Guard::IdempotencyKey => client.header("idempotency-key", &order),
                Guard::SdkRetry => attempt(client, number),
            };
            let body = body.clone();
            tokio::spawn(async move { client.try_post(body).await })
        };

        let first = send(&rig.client, 0);
        eventually(|| server.calls().contains(&order)).await;
        let overlapping = send(&replica, 1);
        let cancelled = server.cancelled();
        match random.random_range(0..6) {
            0 => {
                rig.crash_and_restart(setup);
                eventually(|| server.cancelled() > cancelled).await;
            }
            // A turn with a key goes on without its client.
            1 if guard != Guard::IdempotencyKey => {
                first.abort();
                eventually(|| server.cancelled() > cancelled).await;
            }
            fault => {
                match fault {
                    2 => rig.script_raw(503, "application/json", "{}"),
                    3 => rig.script([say("half"), Beat::Cut]),
                    4 => rig.vendor.forget(),
                    _ => {}
                }
                server.release(1);
            }
        }
        futures_util::future::join_all([first, overlapping]).await;
        send(if random.random_bool(0.5) { &rig.client } else { &replica }, 2).await.unwrap();
        assert_eq!(server.calls().len(), job + 1, "{order} under {guard:?}");
    }
}

/// Returns the request that makes the call.
async fn request(rig: &Rig, order: &str, guard: Guard, stream: bool) -> Value {
    let approval = if guard == Guard::Approval { "always" } else { "never" };
    let tool = mcp_tool(json!({"allowed_tools": ["wait"], "require_approval": approval}));
    let body = json!({"input": format!("call the tool wait for {order}"), "tools": [tool], "stream": stream});
    if guard != Guard::Approval {
        return body;
    }
    let asked = rig.post(body.clone()).await.completed();
    let approval = json!({"type": "mcp_approval_response", "approval_request_id": asked.call()["id"], "approve": true});
    with(body, json!({"previous_response_id": asked.id(), "input": [approval]}))
}
