//! Each dialect against a stand-in that enforces its server's rules. They pass the suite in `every_kind` too.

use super::PNG;
use crate::rig::*;

fn days_format() -> Value {
    let schema = object(json!({"days": {"type": "integer"}}));
    json!({"format": {"type": "json_schema", "name": "n", "strict": true, "schema": schema}})
}

/// A rig whose model `own` is on a stand-in, with these settings on its backend.
pub(super) async fn rig_with(kind: &str, site: &str, settings: &str) -> Rig {
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("own", kind, &vendor.url(site), settings);
    Rig::around(vendor, Setup { tail: &tail, ..Setup::default() })
}

/// Starts a tool loop at MaiAgent, and has `model` finish it, with all that some server refuses.
async fn take_over(rig: &Rig, model: &str, stream: bool) -> Result<(), String> {
    let input = json!([assistant("Welcome!"), user("Hello."), system("Be brief."), user("Where is it?")]);
    let mut last = rig.turn(json!({"input": input, "tools": [get_order()]}), [order_call()]).await;
    let pictured =
        json!({"output": [{"type": "input_text", "text": "shipped"}, {"type": "input_image", "image_url": PNG}]});
    let mut input = json!([output(last.call(), "unknown")]);
    let options = json!({
        "model": model, "stream": stream, "text": days_format(), "max_output_tokens": 99, "user": "ann",
        "presence_penalty": 0.1, "frequency_penalty": 0.1,
    });
    for round in 0..3 {
        match round {
            2 => rig.script([say(r#"{"days":3}"#)]),
            _ => rig.script([think("Once more."), call_as(Some(&format!("v{round}")), "get_order", json!({}))]),
        }
        last = rig.post(with(options.clone(), json!({"previous_response_id": last.id(), "input": input}))).await;
        if last.body["status"] != "completed" {
            return Err(last.error().to_owned());
        }
        input = match round {
            0 => json!([output(last.call(), "packed")]),
            _ => json!([with(output(last.call(), ""), pictured.clone())]),
        };
    }
    assert_eq!(last.text(), r#"{"days":3}"#);
    rig.assert_heard_once(&["Welcome!", "Hello.", "Be brief.", "Where is it?", "unknown", "packed", "shipped"]);
    Ok(())
}

#[tokio::test]
async fn each_dialect_takes_over_from_maiagent_between_a_call_and_its_output() {
    for front in FRONTS {
        let mut rig = Rig::of_all_dialects().await;
        rig.use_front(front);
        for dialect in DIALECTS {
            for stream in [false, true] {
                assert_eq!(take_over(&rig, dialect, stream).await, Ok(()), "{dialect}, stream: {stream}");
            }
        }
    }
}

#[tokio::test]
async fn without_its_dialect_a_strict_server_refuses_that() {
    for (site, cause) in [
        ("openai", "max_tokens"),
        ("azure", "max_tokens"),
        ("gemini", "frequency_penalty"),
        ("mistral", "user"),
        ("deepseek", "response_format"),
        ("groq", "cannot be combined"),
        ("xai", "presence_penalty"),
        ("vllm", "length of 9"),
    ] {
        let rig = rig_with("chat", site, "").await;
        assert_has(&take_over(&rig, "own", false).await.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn each_fact_can_be_set_alone_and_replaces_the_dialects() {
    let mistral = "call_ids = 'nine-characters'\nalternate_roles = true\nomit_fields = ['user', 'response_format']";
    let gemini = "omit_fields = ['frequency_penalty']\nemulate = ['text.format-with-tools']\n\
        foreign_call_fields.extra_content.google.thought_signature = 'skip_thought_signature_validator'";
    for (site, settings, refusal) in [
        ("mistral", mistral, None),
        ("gemini", gemini, None),
        ("deepseek", "return_reasoning = 'always'\nemulate = ['text.format']", None),
        ("openai", "max_tokens_field = 'max_completion_tokens'", None),
        ("mistral", "dialect = 'mistral'\ncall_ids = 'plain'", Some("length of 9")),
        ("mistral", "dialect = 'mistral'\nalternate_roles = false", Some("Unexpected role")),
        ("gemini", "dialect = 'gemini'\nforeign_call_fields = {}", Some("thought_signature")),
        ("deepseek", "dialect = 'deepseek'\nreturn_reasoning = 'with-calls'", Some("reasoning_content")),
        ("openrouter", "omit_fields = ['messages.reasoning_details']", Some("Invalid signature")),
    ] {
        let result = take_over(&rig_with("chat", site, settings).await, "own", false).await;
        match refusal {
            None => assert_eq!(result, Ok(()), "{settings}"),
            Some(cause) => assert_has(&result.unwrap_err(), cause),
        }
    }
}

#[tokio::test]
async fn a_promise_that_a_server_would_ignore_or_refuse_is_asked_for_in_words() {
    let rig = Rig::of_all_dialects().await;
    for dialect in DIALECTS {
        for tools in [json!([]), json!([get_order()])] {
            let is_emulated = matches!(dialect, "anthropic" | "deepseek")
                || (tools != json!([]) && matches!(dialect, "gemini" | "mistral" | "groq" | "vllm" | "ollama"));
            let body = json!({"model": dialect, "input": "x", "tools": tools, "text": days_format(), "stream": true});
            let reply = rig.turn(body, [say("```json\n{\"days\":3}\n```")]).await;
            assert_eq!(reply.text(), r#"{"days":3}"#);
            assert_eq!(reply.notices().contains("text.format=emulated"), is_emulated, "{dialect}");
            assert_eq!(rig.last().heard.contains(r#""days""#), is_emulated, "{dialect}");
            assert_eq!(rig.last().body["response_format"].is_null(), is_emulated, "{dialect}");
        }

        let is_emulated = matches!(dialect, "deepseek" | "ollama");
        let body = json!({"model": dialect, "input": "x", "tools": [get_order()], "tool_choice": "required"});
        assert_eq!(rig.turn(body, [order_call()]).await.notices().contains("tool_choice=emulated"), is_emulated);
        assert_eq!(rig.last().heard.contains("You must call"), is_emulated, "{dialect}");
        assert_eq!(rig.last().body["tool_choice"].is_null(), is_emulated, "{dialect}");
    }
}

#[tokio::test]
async fn a_responses_server_has_a_dialect_too() {
    let rig =
        rig_with("responses", "responses", "emulate = ['text.format', 'tool_choice']\nomit_fields = ['top_p']").await;
    let body = json!({"model": "own", "input": "x", "text": days_format(), "top_p": 0.5});
    assert_has(rig.turn(body, [say(r#"{"days":3}"#)]).await.notices(), "top_p=dropped");
    assert_has(rig.last().body["instructions"].as_str().unwrap(), r#""days""#);
    assert!(rig.last().body["text"].is_null() && rig.last().body["top_p"].is_null());

    rig.turn(json!({"model": "own", "input": "x", "tools": [get_order()], "tool_choice": "required"}), [order_call()])
        .await;
    assert!(rig.last().heard.contains("You must call") && rig.last().body["tool_choice"].is_null());
}

#[tokio::test]
async fn an_omitted_strict_keeps_the_meaning_that_it_has_in_the_clients_api() {
    for (front, expected) in FRONTS.into_iter().zip([None, Some(json!(false))]) {
        let mut rig = Rig::of_all_kinds().await;
        rig.use_front(front);
        rig.turn(json!({"model": "responses", "input": "x", "tools": [get_order()]}), []).await;
        assert_eq!(rig.last().body["tools"][0].get("strict"), expected.as_ref());
    }
}

#[tokio::test]
async fn an_omitted_option_gets_a_notice_and_the_operators_own_value_stays() {
    let rig = Rig::of_all_dialects().await;
    let ask = |model| json!({"model": model, "messages": [user("x")], "stop": ["END"], "seed": 7});
    for dialect in DIALECTS {
        let reply = rig.chat(ask(dialect), [say("One END two")]).await;
        assert_eq!(reply.body["choices"][0]["message"]["content"], "One ");
        for option in ["stop", "seed"] {
            assert_eq!(rig.last().body[option].is_null(), reply.notices().contains(option), "{dialect}: {option}");
        }
    }

    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("own", "chat", &vendor.url("chat"), "omit_fields = ['seed']") + "chat.seed = 1";
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    rig.chat(ask("own"), []).await;
    assert_eq!(rig.last().body["seed"], 1);
}

#[tokio::test]
async fn what_a_server_would_lose_in_silence_is_refused() {
    let rig = rig_with("chat", "ollama", "dialect = 'ollama'\ncontext_tokens = 1000").await;
    let file = |name: &str, data: &str| {
        let part = json!({"type": "input_file", "filename": name, "file_data": data});
        json!({"model": "own", "input": [{"role": "user", "content": [part]}]})
    };
    assert_has(
        rig.post(file("a.pdf", "data:application/pdf;base64,JVBERg==")).await.refused(400, "unsupported_value"),
        "a.pdf",
    );
    let long = json!({"model": "own", "input": "word ".repeat(1100)});
    assert_has(rig.post(long.clone()).await.refused(400, "context_length_exceeded"), "context_tokens");
    assert!(rig.vendor.messages().is_empty());

    rig.turn(file("a.txt", "data:text/plain;base64,aGk="), []).await;
    rig.turn(with(long, json!({"truncation": "auto"})), []).await;
}

#[tokio::test]
async fn logit_bias_is_sent_or_refused() {
    let rig = Rig::of_all_dialects().await;
    for model in KINDS.into_iter().chain(DIALECTS) {
        let ask = |bias: Value| json!({"model": model, "messages": [user("x")], "logit_bias": bias});
        if ["chat", "openai", "azure", "deepseek", "openrouter", "xai", "vllm"].contains(&model) {
            rig.chat(ask(json!({"1": -100})), []).await;
            assert_eq!(rig.last().body["logit_bias"], json!({"1": -100}));
        } else {
            rig.client.chat(ask(json!({"1": -100}))).await.invalid("logit_bias", "Remove");
            rig.chat(ask(json!({})), []).await;
        }
    }
}

/// Scripts a reply of either API that counts this many input tokens, and this many cached ones.
fn script_count(rig: &Rig, kind: &str, input: u64, cached: u64) {
    let usage = json!({"input_tokens": input, "output_tokens": 1, "input_tokens_details": {"cached_tokens": cached}});
    let message = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]});
    let reply = match kind {
        "chat" => json!({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}),
        _ => json!({"status": "completed", "output": [message], "usage": usage}),
    };
    rig.script_raw(200, "application/json", &reply.to_string());
}

#[tokio::test]
async fn an_input_that_ollama_has_cut_is_an_error_and_one_that_fits_is_not() {
    let words = json!({"model": "own", "input": "word ".repeat(40_000)});
    let text = |text: String| json!({"model": "own", "input": text});
    for kind in ["chat", "responses"] {
        let rig = rig_with(kind, kind, "dialect = 'ollama'").await;
        for (body, cached) in [(words.clone(), 0), (words.clone(), 4000), (text("退貨期限".repeat(5000)), 0)] {
            script_count(&rig, kind, 4096, cached);
            assert_has(rig.post(body).await.refused(400, "context_length_exceeded"), "read 4096 tokens");
        }
        for (body, input, cached) in [
            (words.clone(), 40_010, 0),
            (words.clone(), 4096, 36_000),
            (words.clone(), 12, 0),
            (with(words.clone(), json!({"truncation": "auto"})), 4096, 0),
            (text(("-".repeat(79) + "\n").repeat(2000)), 4096, 0),
            (text("退貨期限".repeat(2000)), 4096, 0),
        ] {
            script_count(&rig, kind, input, cached);
            rig.post(body).await.completed();
        }

        let other = rig_with(kind, kind, "").await;
        script_count(&other, kind, 4096, 0);
        other.post(words.clone()).await.completed();
    }
}

#[tokio::test]
async fn a_stream_fails_when_its_usage_shows_that_ollama_cut_a_file() {
    let rig = rig_with("chat", "chat", "dialect = 'ollama'").await;
    let answer = json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 4096, "completion_tokens": 1}});
    rig.script_raw(200, "text/event-stream", &format!("data: {answer}\n\ndata: {usage}\n\ndata: [DONE]\n\n"));
    let file = json!({"type": "input_file", "file_data": format!("data:text/csv,{}", "a,b%0A".repeat(20_000))});
    let reply = rig.post(json!({"model": "own", "stream": true, "input": [file]})).await;
    assert_has(&reply.body["error"].to_string(), "context_length_exceeded");
}

#[tokio::test]
async fn azures_deployment_routes_and_anthropics_list_pass_a_live_check() {
    let vendor = Sandbox::start().await.unwrap();
    let url = format!("http://{}/azure/openai/deployments/{}?api-version=2024-10-21", vendor.address(), sandbox::MODEL);
    let tail = own_tables("own", "chat", &url, "dialect = 'azure'") + &dialect_tables(&vendor);
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    assert_eq!(take_over(&rig, "own", true).await, Ok(()));

    let check = || {
        let mut command = command(rig.directory.path());
        command.args(["check", "--live", "--config", "bridge.toml"]);
        command
    };
    let (ok, printed) = run(&mut check()).await;
    assert!(ok, "{printed}");
    assert_has(&printed, "\nanthropic: the server answers, and has the model");
    let (_, refused) = run(check().env("VENDOR_KEY", "wrong")).await;
    for name in DIALECTS.into_iter().chain(["own"]) {
        assert_has(&refused, &format!("check the key in VENDOR_KEY (backends.{name}.api_key_env)"));
    }
}

/// `check` without `--live` and `explain` send nothing, so the URLs keep their real hosts.
#[tokio::test]
async fn each_url_in_the_manual_picks_its_dialect() {
    let page = include_str!("../../../docs/vendors/openai-compatible.md");
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("request.json"), r#"{"model": "support", "input": "x"}"#).unwrap();
    for dialect in DIALECTS {
        let (_, row) = page.split_once(&format!("| `{dialect}` | `")).unwrap();
        let (base_url, _) = row.split_once('`').unwrap();
        let named = if dialect == "vllm" { "dialect = 'vllm'" } else { "" };
        let file = format!(
            "[backends.own]\nkind = 'chat'\nbase_url = '{base_url}'\n{named}\n\
             [models.support]\nbackend = 'own'\ntarget = 'some'"
        );
        std::fs::write(home.path().join("bridge.toml"), file).unwrap();
        let bridge = async |arguments: &[&str]| {
            run(command(home.path()).args(arguments).env("BRIDGE_CONFIG", "bridge.toml")).await.1
        };
        assert_has(&bridge(&["check"]).await, &format!("backends.own: the dialect is {dialect}"));

        let explained: Value = serde_json::from_str(&bridge(&["explain", "request.json"]).await).unwrap();
        assert_eq!(explained["request"]["url"], format!("{base_url}/chat/completions"));
    }
}
