//! Turns that outlive their request.

use crate::rig::*;

async fn settled(rig: &Rig, response: &Outcome) -> Outcome {
    let streamed = rig.client.get(&response.path("?stream=true")).await;
    assert_eq!(rig.client.get(&response.path("")).await.body, streamed.body);
    streamed
}

#[tokio::test]
async fn a_background_turn_is_polled_and_then_continued_on_every_kind() {
    let rig = Rig::of_all_kinds().await;
    for kind in KINDS {
        let (wait, release) = gate();
        rig.script([say("Loo"), wait, say("king."), order_call()]);
        let started =
            rig.post(json!({"model": kind, "input": "Where?", "tools": [get_order()], "background": true})).await;
        assert_eq!(rig.client.get(&started.path("")).await.body["status"], "in_progress");
        rig.post(json!({"previous_response_id": started.id(), "input": "x"}))
            .await
            .invalid("previous_response_id", "may be running");
        release.notify_one();

        let done = settled(&rig, &started).await.completed();
        assert_eq!((done.text(), &done.body["background"]), ("Looking.", &json!(true)));
        assert_eq!(rig.client.post_to(&done.path("/cancel"), json!({})).await.body, done.body);
        let next = json!({"model": kind, "previous_response_id": done.id(), "input": [output(done.call(), "r")]});
        assert_eq!(rig.turn(next, []).await.thread(), "continued");
    }
}

#[tokio::test]
async fn a_stream_outlives_its_client_and_resumes_after_any_event() {
    let rig = Rig::start().await;
    let (wait, release) = gate();
    rig.script([say("Hel"), wait, say("lo")]);
    let mut first = rig.client.begin(json!({"input": "x", "background": true, "stream": true})).await;
    first.read_until("Hel", 1).await;
    let seen = first.received();
    let id: String = seen.split_once("resp_").unwrap().1.chars().take(32).collect();
    let path = format!("/v1/responses/resp_{id}?stream=true");
    drop(first);
    release.notify_one();

    let whole = rig.client.get(&path).await.completed();
    assert_eq!((whole.text(), rig.last().abandoned), ("Hello", false));
    for after in 0..whole.events.len() {
        let mut rest = rig.client.open("GET", &format!("{path}&starting_after={after}"), "").await;
        rest.read_until("[DONE]", 1).await;
        let text = rest.received();
        let events = text.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        assert_eq!(events.collect::<Vec<_>>(), whole.events[after + 1..]);
    }
}

#[tokio::test]
async fn cancelling_stops_the_vendor_and_frees_the_conversation() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    rig.client.post_to(&first.path("/cancel"), json!({})).await.invalid("", "background");
    rig.script([say("Hel"), stall()]);
    let started =
        rig.post(json!({"conversation": first.conversation(), "input": "regretted", "background": true})).await;
    rig.vendor_has(2).await;
    for _ in 0..2 {
        assert_eq!(rig.client.post_to(&started.path("/cancel"), json!({})).await.body["status"], "cancelled");
    }
    eventually(|| rig.last().abandoned).await;
    assert_eq!(settled(&rig, &started).await.body["status"], "cancelled");
    rig.turn(json!({"conversation": first.conversation(), "input": "two"}), []).await;
    assert!(!rig.context().contains("regretted"));

    rig.client.delete(&started.path("")).await;
    rig.client.get(&started.path("")).await.refused(404, "not_found");
}

#[tokio::test]
async fn the_oldest_job_hears_of_its_cancellation_behind_many_newer_ones_and_the_others_go_on() {
    // The write of a heartbeat would tell the job too.
    let rig = Rig::with(Setup { top: "stream.heartbeat = '1h'", ..Setup::default() }).await;
    let mut jobs = Vec::new();
    for nth in 1..=42 {
        rig.script([stall()]);
        jobs.push(rig.post(json!({"input": "x", "background": true})).await.path(""));
        rig.vendor_has(nth).await;
    }
    let cancel = async |job: &String| rig.client.post_to(&format!("{job}/cancel"), json!({})).await;
    futures_util::future::join_all(jobs[2..].iter().map(cancel)).await;
    cancel(&jobs[0]).await;
    eventually(|| rig.vendor.messages().iter().filter(|message| message.abandoned).count() == 41).await;
    assert!(!rig.vendor.messages()[1].abandoned);
    assert_eq!(rig.client.get(&jobs[1]).await.body["status"], "in_progress");
}

#[tokio::test]
async fn a_failure_or_a_crash_leaves_a_failed_response() {
    let mut rig = Rig::start().await;
    let body = json!({"input": "x", "background": true});
    rig.script([say("Hel"), Beat::Cut]);
    assert_has(settled(&rig, &rig.post(body.clone()).await).await.failed("server_error"), "vendor");

    rig.script([say("Hel"), stall()]);
    let started = rig.post(body.clone()).await;
    rig.vendor_has(2).await;
    rig.crash_and_restart(Setup::default());
    assert_has(settled(&rig, &started).await.failed("server_error"), "the bridge stopped");

    rig.post(with(body.clone(), json!({"store": false}))).await.invalid("store", "must be stored");
    rig.post(with(body, json!({"model": "nobody"}))).await.refused(404, "model_not_found");
}

#[tokio::test]
async fn a_finished_job_whose_history_was_evicted_is_gone_and_not_failed() {
    let rig = Rig::with(Setup { top: "store.max_size = '1MiB'", ..Setup::default() }).await;
    let parent = rig.turn(json!({"input": "x".repeat(390_000)}), []).await;
    let job = rig
        .turn(json!({"previous_response_id": parent.id(), "input": "y", "background": true, "stream": true}), [])
        .await;
    for _ in 0..2 {
        rig.turn(json!({"input": filler(350_000)}), []).await;
    }
    rig.client.get(&job.path("")).await.refused(404, "not_found");
}

#[tokio::test]
async fn repeating_a_jobs_tool_outputs_leaves_its_events_as_they_were() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x", "tools": [get_order()]}), [order_call()]).await;
    let body = json!({"conversation": first.conversation(), "input": [output(first.call(), "r")], "background": true, "stream": true});
    let job = rig.turn(body.clone(), [say("a"), say("b"), say("c")]).await;
    assert_eq!(rig.post(body).await.events, job.events);
}
