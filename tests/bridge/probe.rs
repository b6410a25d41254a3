//! `check --live --probe`, beyond the MaiAgent report that `commands` covers.

use tempfile::TempDir;

use crate::rig::*;

/// Probes a configuration, and returns whether that succeeded and what it printed.
async fn probe(home: &TempDir, config: &str) -> (bool, String) {
    std::fs::write(home.path().join("bridge.toml"), config).unwrap();
    run(command(home.path()).args(["check", "--live", "--probe", "--config", "bridge.toml"])).await
}

async fn start() -> (TempDir, Sandbox) {
    (tempfile::tempdir().unwrap(), Sandbox::start().await.unwrap())
}

fn script(vendor: &Sandbox, replies: impl IntoIterator<Item = Vec<Beat>>) {
    for beats in replies {
        vendor.script(Reply::Beats(beats));
    }
}

fn maiagent(vendor: &Sandbox) -> String {
    own_tables("m", "maiagent", &vendor.base_url(), "")
}

/// The replies to MaiAgent's first three turns.
fn maiagent_loop() -> [Vec<Beat>; 3] {
    let probe_call = || vec![call("fetch_probe_code", json!({"snake_key": "yes"}))];
    [probe_call(), vec![say("7431")], probe_call()]
}

#[tokio::test]
async fn every_maiagent_turn_has_the_models_own_restrictions() {
    let (home, vendor) = start().await;
    let options =
        "maiagent = { sender = 'contact-7', query_metadata = { knowledge_bases = [{ knowledge_base_id = 'KB' }] } }";
    let (ok, printed) = probe(&home, &(maiagent(&vendor) + &options.replace("KB", sandbox::MANUALS))).await;
    assert!(ok && !printed.contains("contact-7") && !printed.contains("WARNING"), "{printed}");
    assert_eq!(vendor.messages().len(), 5);
    for message in vendor.messages() {
        assert_eq!(message.body["message"]["sender"], "contact-7");
        assert_eq!(
            message.body["message"]["queryMetadata"],
            json!({"knowledge_bases": [{"knowledge_base_id": sandbox::MANUALS}]})
        );
    }
}

#[tokio::test]
async fn a_stream_that_a_turn_can_read_passes_though_it_stays_open_or_ends_in_rubbish() {
    let (home, vendor) = start().await;
    let last_event = bytes(": ping\n\ndata: {\"content\":\"\",\"done\":true}\n\n");
    for after_the_end in [stall(), bytes("event: error\ndata: gone\n\n"), bytes("data: <html>\n\n")] {
        let mut replies = maiagent_loop();
        replies[2].extend([last_event.clone(), after_the_end]);
        script(&vendor, replies);
        let (ok, printed) = probe(&home, &maiagent(&vendor)).await;
        assert!(ok, "{printed}");
        assert_has(&printed, "tools honoured, streamed: yes");
    }

    let mut replies = maiagent_loop();
    replies[2].push(Beat::Stop);
    script(&vendor, replies);
    let (ok, printed) = probe(&home, &maiagent(&vendor)).await;
    assert!(!ok && printed.contains("before its end marker"), "{printed}");
}

#[tokio::test]
async fn the_two_assumptions_without_a_fallback_are_tried() {
    let (home, vendor) = start().await;
    script(&vendor, maiagent_loop());
    script(&vendor, [vec![call("fetch_probe_code", json!({"password": "7431"}))], vec![say("It is 7431.")]]);
    let (_, printed) = probe(&home, &maiagent(&vendor)).await;
    assert_has(&printed, "description read to its end: yes");
    assert_has(&printed, "after its upload: yes");
    let messages = vendor.messages();
    let description = messages[3].body["message"]["clientTools"][0]["description"].as_str().unwrap();
    assert!(description.find("7431").unwrap() > 15_000);
    assert_eq!(messages[4].body["message"]["attachments"][0]["id"], vendor.uploads()[0].id);
    assert!(!messages[3].heard.contains("7431") && !messages[4].heard.contains("7431"));

    script(&vendor, maiagent_loop());
    let body = json!({"message": {"clientTools": ["Private words."]}}).to_string();
    vendor.script(Reply::Raw { status: 400, headers: vec![], body });
    script(&vendor, [vec![say("I see no file.")]]);
    let (_, printed) = probe(&home, &maiagent(&vendor)).await;
    assert_has(&printed, "read to its end: no: MaiAgent refused the request. Packed and dispatched tools may fail");
    assert_has(&printed, "after its upload: no: the reply does not show it");
    assert!(!printed.contains("Private words") && !printed.contains("I see"), "{printed}");
}

#[tokio::test]
async fn an_assistant_whose_memory_is_on_gets_a_warning() {
    let (home, vendor) = start().await;
    let settings = json!({
        "replyMode": "agent",
        "enableVectorMemory": false,
        "enableCrossConversationSearch": true,
        "enable_member_memory_injection": true,
    });
    vendor.override_route(&format!("GET chatbots/{}", sandbox::CHATBOT), 200, settings);
    let (ok, printed) = probe(&home, &maiagent(&vendor)).await;
    assert!(ok, "{printed}");
    assert_has(&printed, "memory is on (enableCrossConversationSearch, enableMemberMemoryInjection)");
}

/// What a capable model that reasons says to each of the turns for `chat` and `responses`.
fn good_replies() -> Vec<Vec<Beat>> {
    let hello = || vec![say("Hello")];
    let probe_call = || vec![think("A door."), call("fetch_probe_code", json!({"door": "front"}))];
    let mut replies = vec![hello(); 4];
    replies.extend([probe_call(), vec![say("It is 7431.")]]);
    replies.extend(vec![hello(); 4]);
    replies.extend([probe_call(), vec![say(r#"{"salute":"ahoy"}"#)], probe_call()]);
    replies
}

/// Returns the lines that the probe says to add to the backend.
fn advice(printed: &str) -> Vec<&str> {
    let lines = printed.lines().skip_while(|line| *line != "  Set these in [backends.m]:").skip(1);
    lines.map_while(|line| line.strip_prefix("    ")).collect()
}

#[tokio::test]
async fn each_kind_and_dialect_passes_and_nothing_is_written() {
    let (home, vendor) = start().await;
    let kinds = ["chat", "responses"].map(|kind| own_tables("m", kind, &vendor.url(kind), ""));
    let dialects = DIALECTS.map(|name| own_tables("m", "chat", &vendor.url(name), &format!("dialect = '{name}'")));
    for config in kinds.into_iter().chain(dialects) {
        // Azure lists its models only above a deployment.
        let deployment = format!("azure/openai/deployments/{}?api-version=1", sandbox::MODEL);
        script(&vendor, good_replies());
        let config = config.replace("azure/v1", &deployment) + "\n[store]\nurl = 'sqlite:bridge.db'";
        let (ok, printed) = probe(&home, &config).await;
        assert!(ok && printed.matches(": yes\n").count() == 13 && advice(&printed).is_empty(), "{config}{printed}");
        let messages = vendor.take_messages();
        assert_eq!(messages.len(), 13);
        assert_has(&messages[5].heard, "The code is 7431.");
    }
    let store = rusqlite::Connection::open(home.path().join("bridge.db")).unwrap();
    assert_eq!(store.query_row("SELECT count(*) FROM entries", [], |row| row.get::<_, i64>(0)).unwrap(), 0);
}

#[tokio::test]
async fn without_its_dialect_a_server_fails_until_the_named_settings_are_added() {
    let with_tools = r#"emulate = ["text.format-with-tools"]"#;
    let nine_characters = r#"call_ids = "nine-characters""#;
    let alternate = "alternate_roles = true";
    let signature = r#"foreign_call_fields = { extra_content = { google = { thought_signature = "skip_thought_signature_validator" } } }"#;
    let cases: [(&str, &[&str]); 6] = [
        ("openai", &[r#"max_tokens_field = "max_completion_tokens""#]),
        ("gemini", &[signature, with_tools]),
        ("mistral", &[r#"omit_fields = ["stream_options", "user"]"#, nine_characters, alternate, with_tools]),
        ("deepseek", &[r#"return_reasoning = "always""#, r#"emulate = ["tool_choice", "text.format"]"#]),
        ("groq", &[with_tools]),
        ("vllm", &[nine_characters, alternate, with_tools]),
    ];
    for (server, expected) in cases {
        let (home, vendor) = start().await;
        let mut replies = good_replies();
        if server == "vllm" {
            // It holds its model to the format, in silence.
            replies.insert(12, vec![say(r#"{"salute":"ahoy"}"#)]);
        }
        script(&vendor, replies);
        let (ok, printed) = probe(&home, &own_tables("m", "chat", &vendor.url(server), "")).await;
        assert!(!ok && advice(&printed) == expected, "{server}: {printed}");

        script(&vendor, good_replies());
        let (ok, printed) = probe(&home, &own_tables("m", "chat", &vendor.url(server), &expected.join("\n"))).await;
        assert!(ok && advice(&printed).is_empty(), "{server}: {printed}");
    }
}

#[tokio::test]
async fn a_server_that_ignores_the_format_passes_with_advice_that_keeps_the_configured_list() {
    for kind in ["chat", "responses"] {
        let (home, vendor) = start().await;
        let mut replies = good_replies();
        replies.splice(11..11, [vec![say("Hello")], vec![say(r#"{"salute":"ahoy"}"#)]]);
        script(&vendor, replies);
        let (ok, printed) = probe(&home, &own_tables("m", kind, &vendor.url(kind), "emulate = ['tools.strict']")).await;
        assert!(ok, "{printed}");
        assert_has(&printed, "structured answer: yes, but only after 1 correction(s)");
        assert_eq!(advice(&printed), [r#"emulate = ["tools.strict", "text.format"]"#]);
    }
}

#[tokio::test]
async fn a_failure_that_no_setting_mends_gets_no_advice_and_no_fallback_hides_it() {
    let (home, vendor) = start().await;
    let config = own_tables("m", "chat", &vendor.url("chat"), "");
    script(&vendor, vec![vec![say("Hello")]; 40]);
    let (ok, printed) = probe(&home, &config).await;
    assert!(!ok && advice(&printed).is_empty(), "{printed}");
    assert_has(&printed, "tool call: no: the model made no call. Check that the server has tool calling turned on");
    assert_has(&printed, "tool result: not tried");

    let (home, vendor) = start().await;
    let spare = Sandbox::start().await.unwrap();
    script(&spare, good_replies());
    let body = json!({"error": {"message": format!("Slow down, {}.", sandbox::KEY)}}).to_string();
    vendor.script(Reply::Raw { status: 429, headers: vec![], body });
    let config = own_tables("m", "chat", &vendor.url("chat"), "") + "fallbacks = ['spare']\n";
    let (ok, printed) = probe(&home, &(config + &own_tables("spare", "chat", &spare.url("chat"), ""))).await;
    assert!(!ok && !printed.contains(sandbox::KEY), "{printed}");
    assert_has(&printed, "plain answer: no: the vendor is limiting the rate: Slow down");
    assert_has(&printed, "1 of 2 model(s) failed");
    assert_eq!(vendor.messages().len(), 1);
}
