//! `demo`, `serve` with no file, `health`, `check --live` and `explain`.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::rig::*;

fn without_file(home: &TempDir, vendor: &Sandbox) -> Command {
    let mut command = command(home.path());
    command.env("MAIAGENT_API_KEY", sandbox::KEY).env("MAIAGENT_BASE_URL", format!("{}/", vendor.base_url()));
    command.env("BRIDGE_LISTEN", "127.0.0.1:0").env("BRIDGE_CONFIG", "").env("BRIDGE_STORE", "");
    command
}

#[tokio::test]
async fn demo_shows_both_sides_of_each_hop_and_writes_nothing() {
    let home = tempfile::tempdir().unwrap();
    let (ok, printed) = run(command(home.path()).args(["demo", "--once"])).await;
    assert!(ok, "{printed}");
    for hop in [
        "application -> bridge",
        "bridge -> MaiAgent",
        "MaiAgent -> bridge",
        "bridge -> application",
        "\"clientTools\"",
    ] {
        assert_eq!(printed.matches(hop).count(), 2, "{hop} in:\n{printed}");
    }
    for part in [
        "is scripted",
        r#"{"orderId":"A1024"}"#,
        r#"gets {"order_id":"A1024"}"#,
        "x-bridge-thread: continued",
        "Answer: Here is what I found",
    ] {
        assert_has(&printed, part);
    }
    assert_eq!(std::fs::read_dir(home.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn demo_keeps_serving() {
    use std::io::{BufRead, BufReader};

    let home = tempfile::tempdir().unwrap();
    let mut demo = command(home.path())
        .args(["demo", "--listen", "127.0.0.1:0"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address =
        lines.find(|line| line.starts_with("Still serving")).map(|line| line.split('/').nth(2).unwrap().to_owned());
    let reply = Client::new(&address.unwrap())
        .spawn(json!({"model": "demo", "input": "And order B2048?", "tools": [get_order()]}))
        .await;
    demo.kill().unwrap();
    demo.wait().unwrap();
    assert_eq!(reply.unwrap().completed().arguments(), json!({"order_id": "B2048"}));
}

#[tokio::test]
async fn with_a_key_alone_the_model_is_a_chatbot_id_and_cannot_steer_the_url() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let bridge = Process::start(without_file(&home, &vendor).arg("serve"));
    let client = Client::new(&bridge.address);
    for model in ["gpt-5", "../messages", &format!("{}/completions/?", sandbox::CHATBOT)] {
        assert_has(
            client.post(json!({"model": model, "input": "x"})).await.refused(404, "model_not_found"),
            "MAIAGENT_CHATBOT_ID",
        );
    }
    assert_eq!(vendor.requests(), ["GET chatbots"; 2], "a name is only looked for in the list");
    client.post(json!({"model": sandbox::CHATBOT, "input": "x"})).await.completed();
    let ask = |model: &str| json!({"model": model, "input": "Where is A1024?", "tools": [get_order()]});
    client.post(ask(sandbox::PLAIN_CHATBOT)).await.invalid("tools", "MAIAGENT_TOOLS=drop");

    let home = tempfile::tempdir().unwrap();
    let bridge = Process::start(
        without_file(&home, &vendor)
            .arg("serve")
            .env("MAIAGENT_CHATBOT_ID", sandbox::CHATBOT)
            .env("BRIDGE_API_KEY", "ours"),
    );
    let client = Client::new(&bridge.address);
    client.post(json!({"input": "x"})).await.refused(401, "invalid_api_key");
    let client = client.header("authorization", "Bearer ours");
    assert_eq!(client.post(ask("gpt-5")).await.call()["type"], "function_call");
}

/// `explain` sends nothing, so no request can reach the hosted service.
#[tokio::test]
async fn beside_a_file_the_variable_for_a_private_host_never_leads_to_the_hosted_service() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("r.json"), r#"{"model": "support", "input": "x"}"#).unwrap();
    let minimal = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/config/minimal.toml")).unwrap();
    let (private, hosted) = ("http://127.0.0.1:1", "https://api.maiagent.ai");
    for (in_file, variable, is_ok, words) in [
        ("", private, true, "\"http://127.0.0.1:1/api/v1/chatbots/"),
        ("", "private.example", false, "MAIAGENT_BASE_URL: write an http"),
        ("http://127.0.0.1:2", private, true, "\"http://127.0.0.1:2/api/v1/chatbots/"),
        ("https://API.maiagent.ai/api/v1/", private, false, "MAIAGENT_BASE_URL names another host"),
        (hosted, hosted, true, "\"https://api.maiagent.ai/api/v1/chatbots/"),
        ("", "", true, "\"https://api.maiagent.ai/api/v1/chatbots/"),
    ] {
        let setting = if in_file.is_empty() { String::new() } else { format!("base_url = '{in_file}'\n") };
        std::fs::write(home.path().join("b.toml"), minimal.replace("kind =", &format!("{setting}kind ="))).unwrap();
        let mut explain = command(home.path());
        let (ok, printed) =
            run(explain.args(["explain", "r.json", "--config", "b.toml"]).env("MAIAGENT_BASE_URL", variable)).await;
        assert_eq!(ok, is_ok, "{printed}");
        assert_has(&printed, words);
    }
}

#[tokio::test]
async fn variables_stand_for_the_tools_and_history_settings() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    for chatbot in ["", sandbox::PLAIN_CHATBOT] {
        let settings =
            [("MAIAGENT_CHATBOT_ID", chatbot), ("MAIAGENT_TOOLS", " Drop"), ("MAIAGENT_HISTORY", "tolerant")];
        let bridge = Process::start(without_file(&home, &vendor).args(["serve", "--store", "memory:"]).envs(settings));
        let client = Client::new(&bridge.address);
        let ask = |input: Value| json!({"model": sandbox::PLAIN_CHATBOT, "input": input, "user": "ann", "tools": [get_order()]});
        let first = client.post(ask(json!("One."))).await.completed();
        assert_eq!(first.notices(), "tools=dropped");
        assert_eq!(client.post(ask(json!([assistant(first.text()), user("Two.")]))).await.thread(), "continued");
    }

    let mut serve = without_file(&home, &vendor);
    let bridge = Process::start(serve.args(["serve", "--store", "memory:"]).env("MAIAGENT_TOOLS", "prompt"));
    vendor.script(Reply::Beats(vec![order_call()]));
    let ask = json!({"model": sandbox::PLAIN_CHATBOT, "input": "x", "tools": [get_order()]});
    let reply = Client::new(&bridge.address).post(ask).await.completed();
    assert_eq!((reply.notices(), reply.arguments()), ("tools=emulated", json!({"order_id": "A1024"})));

    let check = |tools: &str| {
        let mut command = without_file(&home, &vendor);
        command
            .args(["check", "--live"])
            .env("MAIAGENT_CHATBOT_ID", sandbox::PLAIN_CHATBOT)
            .env("MAIAGENT_TOOLS", tools);
        command
    };
    let (ok, printed) = run(&mut check("drop")).await;
    assert!(ok && printed.contains("outside Agent mode"), "{printed}");
    let (ok, printed) = run(&mut check("none")).await;
    assert!(!ok && printed.contains("MAIAGENT_TOOLS") && printed.contains("`drop`"), "{printed}");
}

#[tokio::test]
async fn serve_refuses_to_start_without_a_key_beyond_loopback_or_on_a_busy_port() {
    let rig = Rig::start().await;
    let home = tempfile::tempdir().unwrap();
    let serve = |name: &str, value: &str| {
        let mut command = without_file(&home, &rig.vendor);
        command.arg("serve").env(name, value);
        command
    };
    for (mut command, words) in [
        (serve("MAIAGENT_API_KEY", ""), "MAIAGENT_API_KEY is not set"),
        (serve("BRIDGE_LISTEN", "0.0.0.0:0"), "set BRIDGE_API_KEY"),
        (serve("BRIDGE_LISTEN", &rig.process.address), "choose another address"),
        (serve("BRIDGE_LISTEN", "8080"), "like 127.0.0.1:8080"),
        (serve("BRIDGE_STORE", "bridge.db"), "sqlite:PATH"),
        (serve("BRIDGE_CONFIG", "missing.toml"), "cannot read missing.toml"),
        (serve("BRIDGE_LOG", "loud"), "BRIDGE_LOG must be"),
    ] {
        let (ok, printed) = run(&mut command).await;
        assert!(!ok);
        assert_has(&printed, words);
    }
}

#[tokio::test]
async fn health_tells_whether_the_bridge_is_ready() {
    let rig = Rig::start().await;
    let health =
        async |address: &str| run(command(rig.directory.path()).arg("health").env("BRIDGE_LISTEN", address)).await;
    assert_eq!(health(&rig.process.address.replace("127.0.0.1", "0.0.0.0")).await, (true, "ready\n".to_owned()));
    let (ok, printed) = health(&rig.vendor.address().to_string()).await;
    assert!(!ok && printed.contains("not ready"), "{printed}");

    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (ok, printed) = health(&closed.local_addr().unwrap().to_string()).await;
    assert!(!ok && printed.contains("no bridge answers"), "{printed}");
}

#[tokio::test]
async fn check_live_finds_a_wrong_key_a_wrong_id_and_the_wrong_mode_without_spending_a_turn() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    assert!(run(without_file(&home, &vendor).arg("check")).await.0);
    assert_eq!(vendor.connections(), 0);
    for (key, chatbot, passes, words) in [
        (sandbox::KEY, sandbox::CHATBOT, true, "is in Agent mode"),
        ("wrong", sandbox::CHATBOT, false, "check the key in MAIAGENT_API_KEY"),
        (sandbox::KEY, "no-such-bot", false, "check MAIAGENT_CHATBOT_ID"),
        (sandbox::KEY, sandbox::PLAIN_CHATBOT, false, "switch it to Agent mode"),
        (sandbox::KEY, "", true, "is outside Agent mode"),
    ] {
        let mut check = without_file(&home, &vendor);
        let (ok, printed) =
            run(check.args(["check", "--live"]).env("MAIAGENT_API_KEY", key).env("MAIAGENT_CHATBOT_ID", chatbot)).await;
        assert_eq!(ok, passes, "{printed}");
        assert_has(&printed, words);
    }
    assert_eq!(vendor.messages().len(), 0);
}

#[tokio::test]
async fn the_probe_reports_how_the_vendor_behaves_and_nothing_private() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let probe = async || {
        run(without_file(&home, &vendor)
            .args(["check", "--live", "--probe"])
            .env("MAIAGENT_CHATBOT_ID", sandbox::CHATBOT))
        .await
    };
    let (ok, printed) = probe().await;
    assert!(ok && vendor.messages().len() == 5, "{printed}");
    for finding in [
        "streamed: yes",
        "out, plain: yes",
        "out, streamed: yes",
        "way in: yes",
        "understood: yes",
        "type: text/event-stream",
        "keys: content, contentPayload, conversationId, done",
    ] {
        assert_has(&printed, finding);
    }
    for private in [
        sandbox::KEY,
        sandbox::CHATBOT,
        &vendor.address().to_string(),
        vendor.messages()[0].conversation.as_ref().unwrap(),
    ] {
        assert!(!printed.contains(private), "{printed}");
    }

    // A vendor that rewrites nothing.
    let item = json!({"type": "client_tool_call", "name": "fetch_probe_code", "input": {"snake_key": "yes", "camelID": "yes"}});
    let body = json!({"conversation_id": vendor.messages()[0].conversation, "done": true, "content_payload": {"items": [item]}});
    for body in [body.to_string(), body.to_string(), format!("data: {body}\n\ndata: [DONE]\n\n")] {
        vendor.script(Reply::Raw { status: 200, headers: vec![], body });
    }
    let (_, printed) = probe().await;
    for finding in
        ["out, plain: no", "out, streamed: no", "way in: no", "has an id: no", "understood: no", "[DONE]: yes"]
    {
        assert_has(&printed, finding);
    }

    vendor.script(Reply::Beats(vec![say("I have no tools.")]));
    let (ok, printed) = probe().await;
    assert!(!ok && printed.contains("Agent mode"), "{printed}");
}

#[tokio::test]
async fn explain_prints_what_serve_would_send_and_sends_nothing() {
    let rig = Rig::start().await;
    let explain = async |request: &Value| {
        std::fs::write(rig.directory.path().join("request.json"), request.to_string()).unwrap();
        run(command(rig.directory.path()).args(["explain", "--config", "bridge.toml", "request.json"])).await
    };
    let tools = json!([get_order(), function("set.env", json!({"type": "object"})), {"type": "web_search"}]);
    let request = json!({"model": "mai", "instructions": "Be brief.", "input": "x", "temperature": 0, "tools": tools});
    let (ok, printed) = explain(&request).await;
    assert!(ok && !printed.contains(sandbox::KEY) && rig.vendor.connections() == 0, "{printed}");

    let report: Value = serde_json::from_str(&printed).unwrap();
    let served = rig.turn(request, [say("the answer")]).await;
    assert_eq!(report["request"]["body"], rig.vendor.messages()[0].body);
    let notices: Vec<_> =
        report["adaptations"].as_array().unwrap().iter().map(|row| row["notice"].as_str().unwrap()).collect();
    assert_eq!(notices.join(", "), served.notices());
    assert_eq!(report["tools"][1], json!({"declared": "set.env", "sent_as": rig.sent_tools()[1], "form": "packed"}));

    let next = json!({"model": "mai", "previous_response_id": served.id(), "input": "y"});
    assert_has(&explain(&next).await.1, "the answer");
    assert_eq!(rig.turn(next, []).await.thread(), "continued", "explain takes no thread");
    let (ok, printed) = explain(&json!({"model": "mai", "input": "x", "prompt": {"id": "p"}})).await;
    assert!(!ok && printed.contains("would answer 400: prompt"), "{printed}");
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let home = tempfile::tempdir().unwrap();
    let (_, script) = run(command(home.path()).args(["completions", "bash"])).await;
    std::fs::write(home.path().join("script"), script).unwrap();
    for (words, expected) in [("se", "serve"), ("serve --ins", "--inspect")] {
        let ask = format!(
            "source ./script; COMP_WORDS=(responses-bridge {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             $(complete -p responses-bridge | grep -o '_responses[^ ]*') responses-bridge ${{COMP_WORDS[COMP_CWORD]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(run(Command::new("bash").args(["-c", &ask]).current_dir(home.path())).await.1.trim(), expected);
    }
}
