//! What the inspector keeps, and who may read it. The page itself is tested in a browser.

use crate::rig::*;

async fn inspected() -> Rig {
    Rig::with(Setup { kinds: true, tail: "[inspector]", ..Setup::default() }).await
}

/// All that is kept of the latest turn.
async fn latest(rig: &Rig) -> Value {
    let list = rig.client.get("/inspect/turns").await.body;
    rig.client.get(&format!("/inspect/turns/{}", list["turns"][0]["id"].as_str().unwrap())).await.body
}

/// The titles and contents of the notes in one direction.
fn notes(turn: &Value, direction: &str) -> String {
    let notes = turn["notes"].as_array().unwrap().iter().filter(|note| note["direction"] == direction);
    notes.flat_map(|note| [&note["title"], &note["content"]]).filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn it_shows_each_hop_and_each_decision_on_every_kind() {
    let rig = inspected().await;
    for kind in KINDS {
        let form = match kind {
            "maiagent" => "get_order: direct",
            _ if PROMPTED_KINDS.contains(&kind) => "get_order: prompted",
            _ => "get_order: verbatim",
        };
        rig.script([say("No call.")]);
        let body = json!({"model": kind, "input": "Where?", "tools": [get_order()], "tool_choice": "required", "stream": true});
        rig.turn(body, [order_call()]).await;
        let turn = latest(&rig).await;
        assert_eq!(
            turn["facts"],
            with(turn["facts"].clone(), json!({"model": kind, "outcome": "completed", "corrections": 1}))
        );
        for (name, words) in [
            ("from_client", r#""input":"Where?""#),
            ("to_vendor", "Where?"),
            ("from_vendor", "No call."),
            ("to_client", "response.function_call_arguments.done"),
            ("decision", "Correction 1 for tool_choice\nIt called no tool."),
            ("decision", form),
        ] {
            assert_has(&notes(&turn, name), words);
        }
        assert_eq!(notes(&turn, "decision").contains("restored key: orderId → order_id"), kind == "maiagent");
    }
}

#[tokio::test]
async fn it_says_why_a_thread_was_continued_or_rebuilt() {
    let rig = inspected().await;
    let why = async |body: Value, words: &str| {
        let reply = rig.turn(body, [say("a")]).await;
        assert_has(&notes(&latest(&rig).await, "decision"), words);
        reply
    };
    let after = |reply: &Outcome| json!({"previous_response_id": reply.id(), "input": "y"});
    let first = why(json!({"input": "x"}), "New thread").await;
    let second = why(after(&first), "Thread continued").await;
    why(after(&first), "already gone on from the same reply").await;
    let other = why(json!({"input": "w"}), "New thread").await;
    why(json!({"input": [user("edited"), other.call(), user("y")]}), "was edited").await;
    why(json!({"input": [user("z"), assistant("a"), user("y")]}), "has had this history").await;
    let third = why(with(after(&second), json!({"user": "other"})), "user, safety_identifier").await;
    rig.script([Beat::Cut]);
    rig.post(with(after(&third), json!({"user": "other"}))).await.error();
    why(with(after(&third), json!({"user": "other"})), "an earlier turn from here failed").await;
    let fresh = why(json!({"input": "x"}), "New thread").await;
    rig.vendor.forget();
    why(after(&fresh), "the vendor has lost").await;
}

#[tokio::test]
async fn it_keeps_neither_secrets_nor_unstored_content() {
    let rig = inspected().await;
    let mcp = json!({"type": "mcp", "server_label": "shop", "server_url": "https://a.example/?key=private", "authorization": "private", "headers": {"x-key": "private"}});
    rig.script_raw(400, "application/json", &json!({"error": {"message": sandbox::KEY}}).to_string());
    rig.post(json!({"model": "responses", "input": "x", "tools": [mcp]})).await.error();
    let turn = latest(&rig).await.to_string();
    assert!(turn.contains("shop") && !turn.contains("private") && !turn.contains(sandbox::KEY), "{turn}");

    for kind in KINDS {
        rig.script([think("private"), say("private")]);
        let body = json!({"model": kind, "input": "private", "store": false, "tools": [get_order()], "tool_choice": "required"});
        rig.turn(body, [call("get_order", json!({"order_id": "private"}))]).await;
        let turn = latest(&rig).await.to_string();
        assert!(turn.contains("200 OK") && !turn.contains("private"), "{turn}");
    }
}

#[tokio::test]
async fn it_keeps_the_latest_fifty_turns_and_a_bounded_part_of_each() {
    let rig = inspected().await;
    for _ in 0..51 {
        rig.turn(json!({"input": "x"}), []).await;
    }
    rig.turn(json!({"model": "chat", "input": "é".repeat(1_000_000), "stream": true}), (0..5000).map(|_| say("word ")))
        .await;
    assert_eq!(rig.client.get("/inspect/turns").await.body["turns"].as_array().unwrap().len(), 50);
    let turn = latest(&rig).await;
    assert!(turn["omitted"].as_u64().unwrap() > 0 && turn.to_string().len() < 3 << 20);
    assert_eq!(
        serde_json::from_str::<Value>(content(&turn, "from_client")).unwrap()["stream"],
        true,
        "what is shortened stays JSON"
    );
    assert!(["response.created", "response.completed"].iter().all(|end| notes(&turn, "to_client").contains(end)));

    rig.turn(json!({"model": "chat", "input": "x", "stream": true}), (0..30).map(|_| say(&"é".repeat(10_000)))).await;
    let parts = latest(&rig).await["answers"][0]["parts"].take();
    assert!(parts[0]["text"].as_str().unwrap().len() <= 512 << 10);
    assert_eq!(parts[1]["title"], "The rest is too long to keep");

    let request = json!({"model": "mai", "input": "x".repeat(204_000)});
    rig.turn(request.clone(), [say("ok")]).await;
    assert_eq!(content(&latest(&rig).await, "from_client"), request.to_string());
}

/// The content of the last note in one direction.
fn content<'a>(turn: &'a Value, direction: &str) -> &'a str {
    turn["notes"].as_array().unwrap().iter().rfind(|note| note["direction"] == direction).unwrap()["content"]
        .as_str()
        .unwrap()
}

#[tokio::test]
async fn it_shows_the_status_and_the_body_that_the_client_got() {
    let rig = inspected().await;
    let keyed = rig.client.header("idempotency-key", "k");
    rig.script([Beat::Fail]);
    for (client, path, body) in [
        (&rig.client, "/v1/responses", r#"{"model":"mai","input":"fails"}"#),
        (&rig.client, "/v1/responses", r#"{"model":"mai","input":"hi",}"#),
        (&rig.client, "/v1/responses", r#"{"model":"mai","input":"hi","max_output_tokens":"ten"}"#),
        (&rig.client, "/v1/moderations", "{}"),
        (&keyed, "/v1/responses", r#"{"model":"mai","input":"twice"}"#),
        (&keyed, "/v1/responses", r#"{"model":"mai","input":"twice"}"#),
        (&rig.client, "/v1/responses", r#"{"model":"mai","input":"later","background":true}"#),
    ] {
        let reply = client.send("POST", path, body).await;
        let turn = latest(&rig).await;
        let facts = &turn["facts"];
        assert_eq!(
            [&facts["id"], &facts["status"], &facts["keeps_content"]],
            [&json!(reply.header("x-request-id")), &json!(reply.status), &json!(true)]
        );
        assert_eq!(serde_json::from_str::<Value>(content(&turn, "response")).unwrap(), reply.body);
    }
    rig.client.get("/v1/models").await;
    assert_eq!(rig.client.get("/inspect/turns").await.body["turns"].as_array().unwrap().len(), 7);
    let found = rig.client.get("/inspect/turns?search=TWICE").await.body["turns"].take();
    assert_eq!(
        [&found[0]["outcome"], &found[1]["excerpt"], &found[2]],
        [&json!("replayed"), &json!("twice"), &Value::Null]
    );

    rig.client
        .send("POST", "/v1/responses", r#"{"store" : false, "input": "private", "tool_choice": "private"}"#)
        .await
        .error();
    let turn = latest(&rig).await;
    assert!(turn["facts"]["param"] == "tool_choice" && !turn.to_string().contains("private"), "{turn}");
}

#[tokio::test]
async fn a_wrong_key_leaves_a_row_without_the_key() {
    let rig = Rig::with(Setup {
        top: "[inspector]\napi_key_env = 'VIEWER'",
        env: &[("A", "key-a"), ("B", "key-b"), ("VIEWER", "key-viewer")],
        ..TWO_TENANTS
    })
    .await;
    rig.tenant("wrong").post(json!({"input": "x"})).await.refused(401, "invalid_api_key");
    let turns = rig.tenant("viewer").get("/inspect/turns").await.body["turns"].take();
    assert!(
        turns[0]["status"] == 401 && turns[0]["path"] == "/v1/responses" && !turns.to_string().contains("key-wrong")
    );
}

#[tokio::test]
async fn a_parameter_that_is_named_like_a_credential_is_shown() {
    let rig = inspected().await;
    let tool = function("fetch", object(json!({"headers": {"type": "string"}, "api_key": {"type": "string"}})));
    for kind in ["maiagent", "chat", "responses"] {
        rig.turn(
            json!({"model": kind, "input": "x", "tools": [tool], "stream": true}),
            [call("fetch", json!({"headers": "visible"}))],
        )
        .await;
        let turn = latest(&rig).await;
        assert!(!turn.to_string().contains("[hidden]") && notes(&turn, "decision").contains("visible"), "{turn}");
    }
    rig.client.send("POST", "/v1/responses", r#"{"tools":[{"type":"mcp","authorization":"private"}],}"#).await.error();
    assert!(!latest(&rig).await.to_string().contains("private"));
}

#[tokio::test]
async fn it_is_off_by_default_and_needs_its_own_key_wherever_clients_do() {
    let mut rig = Rig::start().await;
    for path in ["/inspect", "/inspect/turns"] {
        assert_has(rig.client.get(path).await.refused(404, "not_found"), "--inspect");
    }
    rig.crash_and_restart(Setup { env: &[("BRIDGE_INSPECT", "1")], ..Setup::default() });
    assert_eq!(rig.client.get("/inspect/turns").await.status, 200);
    rig.client.header("host", "site.example").get("/inspect/turns").await.refused(403, "foreign_origin");

    for (own, words) in [("", "needs one of its own"), ("key-a", "hold the same key")] {
        let mut serve = command(rig.directory.path());
        serve.args(["serve", "--inspect", "--config", "bridge.toml", "--listen", "127.0.0.1:0"]);
        assert_has(&run(serve.envs([("BRIDGE_API_KEY", "key-a"), ("BRIDGE_INSPECTOR_KEY", own)])).await.1, words);
    }
    let env = &[("BRIDGE_API_KEY", "key-a"), ("OWN", "key-own")];
    rig.crash_and_restart(Setup { tail: "[inspector]\napi_key_env = 'OWN'", env, ..Setup::default() });
    rig.tenant("a").get("/inspect/turns").await.refused(401, "invalid_api_key");
    rig.tenant("own").post(json!({"input": "x"})).await.refused(401, "invalid_api_key");
    assert_eq!(rig.tenant("own").get("/inspect/turns").await.status, 200);
}
