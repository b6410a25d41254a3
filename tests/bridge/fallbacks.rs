//! Another model's vendor answers while the first is unavailable.

use crate::rig::*;

async fn rig(base_url: Option<&str>) -> Rig {
    let model = "instructions = 'Own words.'\nfallbacks = ['lender', 'responses']";
    let tail =
        format!("[models.lender]\nbackend = 'chat'\ntarget = '{}'\ninstructions = 'Lent words.'", sandbox::MODEL);
    Rig::with(Setup { kinds: true, model, tail: &tail, base_url, ..Setup::default() }).await
}

#[tokio::test]
async fn a_fallback_lends_only_its_backend_and_target() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let rig = rig(Some(&format!("http://{}", closed.local_addr().unwrap()))).await;
    for stream in [false, true] {
        let reply = rig.turn(json!({"input": "x", "tools": [get_order()], "stream": stream}), [order_call()]).await;
        assert_eq!((reply.header("x-bridge-model"), &reply.body["model"]), ("lender", &json!("mai")));
        assert_eq!((rig.last().heard.as_str(), rig.last().tools), ("Own words.\nx\n", vec!["get_order".to_owned()]));
    }
    assert_eq!(rig.process.turns(1).await[0]["answered_by"], "lender");
}

#[tokio::test]
async fn fallbacks_are_tried_in_order_and_the_first_vendor_catches_up_later() {
    let rig = rig(None).await;
    let first = rig.turn(json!({"input": "Hello.", "tools": [get_order()]}), [order_call()]).await;
    [429, 503].into_iter().for_each(|status| rig.script_raw(status, "text/html", "busy"));
    let second = rig
        .turn(
            json!({"conversation": first.conversation(), "input": [output(first.call(), "shipped")]}),
            [say("Friday.")],
        )
        .await;
    assert_eq!(second.header("x-bridge-model"), "responses");
    rig.assert_heard_once(&["Hello.", "shipped"]);

    let third = rig.turn(json!({"conversation": first.conversation(), "input": "Thanks!"}), []).await;
    assert_eq!(third.header("x-bridge-model"), "mai");
    rig.assert_heard_once(&["Hello.", "shipped", "Friday.", "Thanks!"]);
}

#[tokio::test]
async fn when_all_are_unavailable_the_error_is_the_requested_models() {
    let rig = rig(None).await;
    [429, 503, 401].into_iter().for_each(|status| rig.script_raw(status, "text/html", "no"));
    assert_has(rig.post(json!({"input": "x"})).await.refused(429, "rate_limit_exceeded"), "MaiAgent");
    assert_eq!(rig.process.logged("model passed over", 3).await.len(), 3);
}

#[tokio::test]
async fn no_one_takes_over_after_a_mistake_or_after_text_has_left() {
    let rig = rig(None).await;
    for status in [400, 401] {
        rig.script_raw(status, "application/json", "{}");
        rig.post(json!({"input": "x"})).await.error();
    }
    let overloaded = Beat::Fields(json!({"error": {"code": "overloaded"}}));
    rig.script([say("Half"), overloaded.clone()]);
    rig.post(json!({"input": "x", "stream": true})).await.failed("server_error");
    assert!(rig.vendor.messages().iter().all(|message| message.kind == "maiagent"));

    rig.script([overloaded]);
    assert_eq!(
        rig.turn(json!({"input": "x", "stream": true}), [say("Here.")]).await.header("x-bridge-model"),
        "lender"
    );
}

#[tokio::test]
async fn a_fallback_that_hangs_up_or_refuses_is_passed_over_and_leaves_no_text() {
    let rig = rig(None).await;
    for failure in
        [Reply::Beats(vec![say("Half"), Beat::Cut]), Reply::Raw { status: 401, headers: vec![], body: String::new() }]
    {
        rig.script_raw(503, "text/html", "busy");
        rig.vendor.script(failure);
        let reply = rig.turn(json!({"input": "x"}), [say("Whole.")]).await;
        assert_eq!((reply.header("x-bridge-model"), reply.text()), ("responses", "Whole."));
    }
}

#[tokio::test]
async fn an_overload_that_mentions_length_is_still_an_overload() {
    let rig = rig(None).await;
    rig.script([Beat::Fields(json!({"error": {"code": "overloaded", "message": "The message waited too long."}}))]);
    assert_eq!(rig.turn(json!({"input": "x"}), [say("Here.")]).await.header("x-bridge-model"), "lender");
}
