//! Another model's vendor answers while the first is unavailable.

use crate::rig::*;

async fn rig(base_url: Option<&str>) -> Rig {
    let model = "instructions = 'Own words.'\nfallbacks = ['lender', 'responses']";
    let tail =
        format!("[models.lender]\nbackend = 'chat'\ntarget = '{}'\ninstructions = 'Lent words.'", sandbox::MODEL);
    Rig::with(Setup { kinds: true, model, tail: &tail, base_url, ..Setup::default() }).await
}

#[tokio::test]
async fn a_fallback_adds_its_instructions_and_keeps_the_requested_models_tools() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let rig = rig(Some(&format!("http://{}", closed.local_addr().unwrap()))).await;
    for stream in [false, true] {
        let reply = rig.turn(json!({"input": "x", "tools": [get_order()], "stream": stream}), [order_call()]).await;
        assert_eq!((reply.header("x-bridge-model"), &reply.body["model"]), ("lender", &json!("mai")));
        assert_eq!(
            (rig.last().heard.as_str(), rig.last().tools),
            ("Own words.\n\nLent words.\nx\n", vec!["get_order".to_owned()])
        );
    }
    assert_eq!(rig.process.turns(1).await[0]["answered_by"], "lender");
}

#[tokio::test]
async fn fallbacks_are_tried_in_order_and_the_first_vendor_catches_up_later() {
    let rig = rig(None).await;
    let first = rig.turn(json!({"input": "Hello.", "tools": [get_order()]}), [order_call()]).await;
    [500, 503].into_iter().for_each(|status| rig.script_raw(status, "text/html", "busy"));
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
    for _ in 0..4 {
        rig.script_raw(400, "application/json", "{}");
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

#[tokio::test]
async fn every_failure_before_the_first_word_goes_to_the_fallback_however_the_turn_is_sent() {
    // The headers leave before the silence ends, and a cool-down is over before the next turn.
    let backend = "timeouts = { first_byte = '1s', idle = '1s' }\ncool_down = '1ms'";
    let setup =
        Setup { top: "stream.hold = '1ms'", kinds: true, backend, model: "fallbacks = ['chat']", ..Setup::default() };
    let raw = |status| Reply::Raw { status, headers: vec![], body: "{}".to_owned() };
    let failure = |name| match name {
        "hang" => Reply::Beats(vec![stall()]),
        "silence after its id" => Reply::Beats(vec![say(""), stall()]),
        "cut" => Reply::Beats(vec![say(""), Beat::Cut]),
        "early end" => Reply::Beats(vec![Beat::Stop]),
        "report" => Reply::Beats(vec![Beat::Fail]),
        "garbage" => raw(200),
        status => raw(status.parse().unwrap()),
    };
    let names = ["hang", "silence after its id", "cut", "early end", "report", "garbage", "500", "502", "401"];
    let check = async |name| {
        let rig = Rig::with(setup).await;
        for (stream, by_id) in [(false, false), (true, false), (false, true), (true, true)] {
            let first = rig.turn(json!({"input": "Where is it?", "tools": [get_order()]}), [order_call()]).await;
            assert_eq!(first.header("x-bridge-model"), "mai", "{name}");
            let result = output(first.call(), "shipped");
            let body = match by_id {
                true => json!({"previous_response_id": first.id(), "input": [result]}),
                false => json!({"input": [user("Where is it?"), first.call(), result], "tools": [get_order()]}),
            };
            rig.vendor.script(failure(name));
            let reply = rig.turn(with(body, json!({"stream": stream})), [say("Friday.")]).await;
            assert_eq!((reply.text(), rig.last().kind), ("Friday.", "chat"), "{name}");
            assert_ne!(reply.header("x-bridge-model"), "mai", "{name}");
            rig.assert_heard_once(&["Where is it?", "shipped"]);
        }
    };
    futures_util::future::join_all(names.map(check)).await;
}

#[tokio::test]
async fn a_failed_look_up_of_a_contact_goes_to_the_fallback() {
    let model = format!("fallbacks = ['chat']\nmaiagent.contacts_inbox = '{}'", sandbox::INBOX);
    let rig = Rig::with(Setup { kinds: true, model: &model, ..Setup::default() }).await;
    rig.vendor.override_route("GET contacts", 500, json!({}));
    assert_eq!(rig.turn(json!({"user": "ann", "input": "x"}), [say("a")]).await.header("x-bridge-model"), "chat");
    rig.post(json!({"input": "x"})).await.invalid("safety_identifier", "send safety_identifier or user");
}

#[tokio::test]
async fn a_fallback_keeps_its_own_sender_but_never_in_place_of_each_persons_contact() {
    let inbox = format!("maiagent.contacts_inbox = '{}'", sandbox::INBOX);
    for (requested, own, sender) in [
        ("maiagent.sender = 'first'", "maiagent.sender = 'own'", Some("own")),
        ("maiagent.sender = 'first'", "", Some("first")),
        (&inbox, "maiagent.sender = 'own'", None),
    ] {
        let vendor = Sandbox::start().await.unwrap();
        let tail = own_tables("spare", "maiagent", &vendor.base_url(), "") + own;
        let model = format!("fallbacks = ['spare', 'chat']\n{requested}");
        let rig = Rig::around(vendor, Setup { kinds: true, model: &model, tail: &tail, ..Setup::default() });
        rig.script_raw(500, "application/json", "{}");
        let reply = rig.turn(json!({"user": "ann", "input": "x"}), [say("a")]).await;
        assert_eq!(reply.header("x-bridge-model"), if sender.is_some() { "spare" } else { "chat" });
        assert_eq!(rig.sent()["sender"].as_str(), sender);
    }
}

#[tokio::test]
async fn another_vendors_agent_answers_no_restricted_turn() {
    let rig = Rig::with(Setup { kinds: true, model: "fallbacks = ['rebyte', 'chat']", ..Setup::default() }).await;
    let restricted = json!({"query_metadata": {"knowledge_bases": [{"knowledge_base_id": "a"}]}});
    for (options, answered_by) in [(restricted, "chat"), (json!({"sender": "ann"}), "chat"), (json!({}), "rebyte")] {
        rig.script_raw(500, "application/json", "{}");
        let reply = rig.turn(json!({"input": "x", "maiagent": options}), [say("a")]).await;
        assert_eq!(reply.header("x-bridge-model"), answered_by);
    }
}

#[tokio::test]
async fn after_a_rate_limit_only_a_model_that_nobody_else_can_answer_asks_again() {
    let tail = format!("[models.alone]\nbackend = 'mai'\ntarget = '{}'", sandbox::CHATBOT);
    let rig = Rig::with(Setup {
        top: "[inspector]",
        kinds: true,
        backend: "cool_down = '1ms'",
        model: "fallbacks = ['chat']",
        tail: &tail,
        ..Setup::default()
    })
    .await;
    rig.vendor.script(Reply::Raw { status: 429, headers: vec![("retry-after", "600".into())], body: String::new() });
    let mut last = None;
    for _ in 0..5 {
        last = Some(rig.turn(json!({"input": "x"}), [say("a")]).await);
    }
    let kinds = || rig.vendor.take_messages().iter().map(|message| message.kind).collect::<Vec<_>>();
    assert_eq!(kinds(), ["maiagent", "chat", "chat", "chat", "chat", "chat"]);
    let line = &rig.process.logged("backend is cooling down", 1).await[0];
    assert_eq!([&line["backend"], &line["seconds"]], [&json!("mai"), &json!(600.0)]);
    assert_has(&rig.client.metrics().await, "bridge_backend_cooling{backend=\"mai\",model=\"\"} 1");
    let recording = rig.client.get(&format!("/inspect/turns/{}", last.unwrap().header("x-request-id"))).await;
    assert_has(&recording.body.to_string(), "Model mai skipped: the backend mai is cooling down");

    rig.turn(json!({"model": "alone", "input": "x"}), [say("a")]).await;
    rig.script_raw(500, "application/json", "{}");
    rig.turn(json!({"input": "x"}), [say("a")]).await;
    assert_eq!(kinds(), ["maiagent", "chat", "maiagent"]);
}

#[tokio::test]
async fn one_failed_connection_cools_a_backend_down() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let rig = rig(Some(&format!("http://{}", closed.local_addr().unwrap()))).await;
    for _ in 0..4 {
        rig.turn(json!({"input": "x"}), [say("a")]).await;
    }
    rig.process.turns(4).await;
    assert_eq!(rig.process.logged("model passed over", 1).await.len(), 1);
}

#[tokio::test]
async fn one_request_at_a_time_tries_a_backend_again_and_then_chats_return() {
    let rig = Rig::with(Setup {
        kinds: true,
        backend: "cool_down = '1ms'",
        model: "fallbacks = ['chat']",
        ..Setup::default()
    })
    .await;
    let mut last = rig.turn(json!({"input": "Before."}), [say("a")]).await;
    let next = |last: &Outcome, text: &str| json!({"previous_response_id": last.id(), "input": text});
    for text in ["First.", "Second.", "Third."] {
        rig.script_raw(500, "application/json", "{}");
        last = rig.turn(next(&last, text), [say("a")]).await;
    }
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    let (wait, release) = gate();
    rig.script([wait, say("Well again.")]);
    let trial = rig.client.spawn(json!({"input": "x"}));
    rig.vendor_has(8).await;
    last = rig.turn(next(&last, "Meanwhile."), [say("a")]).await;
    assert_eq!(last.header("x-bridge-model"), "chat");

    release.notify_one();
    assert_eq!(trial.await.unwrap().header("x-bridge-model"), "mai");
    assert_eq!(rig.turn(next(&last, "After."), [say("a")]).await.header("x-bridge-model"), "mai");
    rig.assert_heard_once(&["Before.", "First.", "Third.", "Meanwhile.", "After."]);
    rig.process.logged("backend has recovered", 1).await;
    assert_has(&rig.client.metrics().await, "bridge_backend_cooling{backend=\"mai\",model=\"\"} 0");
}

#[tokio::test]
async fn a_sick_chatbot_cools_down_although_its_fallback_keeps_their_backend_well() {
    let tail = format!("[models.spare]\nbackend = 'mai'\ntarget = '{}'", sandbox::PLAIN_CHATBOT);
    let rig = Rig::with(Setup { model: "fallbacks = ['spare']", tail: &tail, ..Setup::default() }).await;
    let route = format!("POST chatbots/{}/completions", sandbox::CHATBOT);
    rig.vendor.override_route(&route, 500, json!({}));
    for _ in 0..6 {
        assert_eq!(rig.turn(json!({"input": "x"}), [say("a")]).await.header("x-bridge-model"), "spare");
    }
    assert_eq!(rig.vendor.requests().iter().filter(|line| line.starts_with(&route)).count(), 3);
}

#[tokio::test]
async fn after_a_503_with_a_wait_neither_a_turn_nor_its_fallbacks_search_asks_that_backend() {
    let tail = format!("[vector_stores.manuals]\nbackend = 'mai'\ntarget = '{}'", sandbox::MANUALS);
    let model = "fallbacks = ['chat']\nvector_stores = ['manuals']";
    let rig =
        Rig::with(Setup { kinds: true, backend: "cool_down = '1ms'", model, tail: &tail, ..Setup::default() }).await;
    rig.vendor.script(Reply::Raw { status: 503, headers: vec![("retry-after", "600".into())], body: String::new() });
    rig.turn(json!({"input": "x"}), [say("a")]).await;
    let earlier = rig.vendor.requests().len();
    rig.script([call("file_search", json!({"query": "kettle"}))]);
    rig.turn(json!({"input": "x"}), [say("a")]).await;
    rig.assert_heard_once(&["the knowledge base is unavailable"]);
    assert_eq!(rig.vendor.requests().len(), earlier + 2, "{:?}", rig.vendor.requests());
}
