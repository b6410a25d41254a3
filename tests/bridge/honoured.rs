//! A limit or a tool that a request names is honoured, or the request is refused.

use crate::rig::*;

#[tokio::test]
async fn an_answer_is_cut_at_its_token_limit_where_the_vendor_takes_none() {
    let rig = Rig::of_all_kinds().await;
    let long = || (0..100).map(|number| say(&format!("This is sentence number {number}. ")));
    for model in ["mai", "rebyte", "rebyte-responses"] {
        let mut texts = Vec::new();
        for stream in [false, true] {
            rig.script(long());
            let cut = rig.post(json!({"model": model, "input": "x", "max_output_tokens": 16, "stream": stream})).await;
            assert_eq!(
                [&cut.body["status"], &cut.body["incomplete_details"]["reason"]],
                ["incomplete", "max_output_tokens"]
            );
            assert!((10..40).contains(&cut.text().split(' ').count()), "{}", cut.text());
            texts.push(cut.text().to_owned());

            // The vendor has words that the client never saw.
            let next = rig.turn(json!({"model": model, "previous_response_id": cut.id(), "input": "y"}), []).await;
            assert!(next.thread() == "rebuilt" && !rig.context().contains("number 99"));
        }
        assert_eq!(texts[0], texts[1]);
    }

    let chat = rig.chat(json!({"messages": [user("x")], "max_tokens": 16}), long()).await;
    assert_eq!(chat.body["choices"][0]["finish_reason"], "length");
    let fits = "Your order has shipped, and it will arrive on Friday at about noon.";
    assert_eq!(rig.turn(json!({"input": "x", "max_output_tokens": 16}), [say(fits)]).await.text(), fits);
}

#[tokio::test]
async fn responses_honours_the_limit_and_the_stop_sequences_of_chat_completions() {
    let rig = Rig::with(Setup { kinds: true, ..Setup::default() }).await;
    for name in ["max_tokens", "max_completion_tokens"] {
        rig.script([say(&"word ".repeat(500))]);
        let cut = rig.post(json!({"model": "mai", "input": "x", name: 16})).await;
        assert_eq!([&cut.body["status"], &cut.body["max_output_tokens"]], [&json!("incomplete"), &json!(16)]);
    }
    for model in ["mai", "chat", "responses"] {
        let stopped = rig.turn(json!({"model": model, "input": "x", "stop": "END"}), [say("One END two")]).await;
        assert_eq!(stopped.text(), "One ", "{model}");
    }
}

#[tokio::test]
async fn a_hosted_tool_that_nobody_runs_is_refused_unless_it_is_a_web_search() {
    let tail = format!("[models.lax]\nbackend = 'mai'\ntarget = '{}'\nhosted_tools = 'drop'", sandbox::CHATBOT);
    let rig = Rig::with(Setup { kinds: true, tail: &tail, ..Setup::default() }).await;
    for (tool, way_out) in [
        (json!({"type": "file_search", "vector_store_ids": ["vs_unknown"]}), "GET /v1/vector_stores"),
        (json!({"type": "mcp", "server_label": "crm", "server_url": "http://127.0.0.1:1/mcp"}), "mcp_hosts"),
        (json!({"type": "code_interpreter", "container": {"type": "auto"}}), "remove it"),
    ] {
        let ask = |model| json!({"model": model, "input": "x", "tools": [get_order(), tool]});
        for model in ["mai", "chat"] {
            rig.post(ask(model)).await.invalid("tools[1]", way_out);
        }
        assert_eq!(rig.turn(ask("lax"), []).await.notices(), "tools[1]=dropped");
        rig.turn(ask("responses"), []).await;
        assert_eq!(rig.last().tools.len(), 2);
    }
    assert_eq!(
        rig.turn(json!({"input": "x", "tools": [{"type": "web_search"}]}), []).await.notices(),
        "tools[0]=dropped"
    );
}

#[tokio::test]
async fn a_new_output_of_a_hosted_tool_that_the_vendor_lacks_is_refused() {
    let rig = Rig::start().await;
    let result = json!({"type": "shell_call_output", "call_id": "c1", "output": [{"stdout": "ok"}]});
    rig.post(json!({"input": [user("x"), result]})).await.invalid("input[1]", "would not hear its output");
    rig.turn(json!({"input": [user("x"), result, assistant("Done."), user("y")]}), []).await;
}

#[tokio::test]
async fn tools_for_an_assistant_outside_agent_mode_are_refused_or_dropped_as_the_model_says() {
    let table =
        |name, more| format!("[models.{name}]\nbackend = 'mai'\ntarget = '{}'\n{more}\n", sandbox::PLAIN_CHATBOT);
    let tail = table("plain", "") + &table("faq", "tools = 'drop'");
    let mut rig = Rig::with(Setup { tail: &tail, ..Setup::default() }).await;
    let ask = |model, more| with(json!({"model": model, "input": "Where is A1024?", "tools": [get_order()]}), more);
    for front in FRONTS {
        rig.use_front(front);
        for stream in [false, true] {
            let refusal = rig.post(ask("plain", json!({"stream": stream}))).await;
            refusal.invalid("tools", "Agent mode");
            refusal.invalid("tools", "tools = \"drop\"");
        }
        rig.turn(ask("plain", json!({"tool_choice": "none"})), []).await;
        assert_eq!(rig.turn(ask("faq", json!({})), []).await.notices(), "tools=dropped");
        assert!(rig.sent_tools().is_empty());
        rig.post(ask("faq", json!({"tool_choice": "required"}))).await.invalid("tool_choice", "tools = \"drop\"");
    }
}

#[tokio::test]
async fn an_assistants_settings_are_read_once_and_not_for_a_plain_turn() {
    let rig = Rig::start().await;
    let reads = || rig.vendor.requests().iter().filter(|line| line.starts_with("GET")).count();
    rig.turn(json!({"input": "x"}), []).await;
    assert_eq!(reads(), 0);
    let turns: Vec<_> = (0..8).map(|_| rig.client.spawn(json!({"input": "x", "tools": [get_order()]}))).collect();
    for turn in turns {
        turn.await.unwrap().completed();
    }
    assert_eq!(reads(), 1);
}

#[tokio::test]
async fn the_usage_of_a_turn_has_that_of_its_summary() {
    let rig = Rig::of_all_kinds().await;
    let ask = |model, threshold| {
        let rule = json!({"type": "compaction", "compact_threshold": threshold});
        json!({"model": model, "input": "word ".repeat(2000), "context_management": [rule]})
    };
    for model in ["chat", "mai"] {
        let alone =
            rig.turn(ask(model, 100_000), [say("Noted.")]).await.body["usage"]["total_tokens"].as_u64().unwrap();
        rig.script([say("Noted.")]);
        let reply = rig.turn(ask(model, 1000), [say("Noted.")]).await;
        assert_eq!(reply.types(), ["message", "compaction"]);
        let total = reply.body["usage"]["total_tokens"].as_u64().unwrap();
        assert!((2 * alone..2 * alone + 10).contains(&total), "{model}: {total} against {alone}");
    }
}
