//! What each field and block of a request becomes, and what is refused.

use super::*;
use crate::backends::PNG;

fn base64_block(kind: &str, media_type: &str, data: &str) -> Value {
    json!({"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}})
}

#[tokio::test]
async fn images_documents_and_search_results_reach_the_model() {
    let rig = Rig::of_all_kinds().await;
    let upload = crate::files::upload(&rig.client, "notes.txt", b"From a file.").await;
    let blocks = json!([
        base64_block("image", "image/png", "iVBORw0K\nGgo="),
        with(base64_block("document", "application/pdf", "JVBERi0="), json!({"title": "Q3/Q4", "context": "A draft."})),
        {"type": "document", "source": {"type": "text", "data": "Plain words."}, "citations": {"enabled": true}},
        {"type": "document", "title": "Rules", "source": {"type": "content", "content": [text("Rule one.")]}},
        {"type": "document", "source": {"type": "file", "file_id": upload.id()}},
        {"type": "search_result", "title": "Hit", "source": "https://a.example", "content": [text("Found.")]},
    ]);
    let reply = rig.message(json!({"model": "chat", "messages": [from_user(blocks)]}), []).await;
    assert_eq!(reply.notices(), "messages.citations=dropped");
    let sent = rig.last().body.to_string();
    for part in [PNG, "data:application/pdf;base64,JVBERi0=", "Q3-Q4.pdf"] {
        assert_has(&sent, part);
    }
    rig.assert_heard_once(&[
        "A draft.",
        "Plain words.",
        "Rules",
        "Rule one.",
        "From a file.",
        "https://a.example",
        "Found.",
    ]);
}

#[tokio::test]
async fn a_history_from_anthropic_goes_on_with_its_failed_result_and_without_its_private_blocks() {
    let rig = Rig::of_all_kinds().await;
    let answer = json!([
        {"type": "thinking", "thinking": "Private.", "signature": "RXFRQg=="},
        {"type": "redacted_thinking", "data": "RXFRQg=="},
        text("Let me "),
        text("look."),
        {"type": "tool_use", "id": "toolu_1", "name": "get_order", "input": {"order_id": "A1024"}},
    ]);
    let content = json!([text("No such order."), base64_block("image", "image/png", "iVBORw0KGgo=")]);
    let failed = json!({"type": "tool_result", "tool_use_id": "toolu_1", "is_error": true, "content": content});
    let messages =
        json!([user("x"), {"role": "assistant", "content": answer}, from_user(json!([text("Hurry!"), failed]))]);
    let reply = rig.message(json!({"model": "chat", "messages": messages}), []).await;
    assert_eq!(reply.notices(), "messages.content=dropped, messages[1].content[0]=dropped");
    rig.assert_heard_once(&["Let me look.", "Error:\nNo such order.", "Hurry!"]);
    let sent = rig.last().body.to_string();
    assert!(sent.contains(PNG) && !sent.contains("Private."), "{sent}");
}

#[tokio::test]
async fn what_claude_code_adds_is_honoured_or_named() {
    let rig = Rig::of_all_kinds().await;
    let once = |words| json!({"role": "system", "content": words, "clear_at": "next_user_message"});
    let lasting = json!({"role": "system", "content": [text("Lasting.")], "output_config": {"effort": "low"}});
    let body = json!({
        "model": "chat",
        "system": [text("x-anthropic-billing-header: cc_version=2;"), text("Be brief.")],
        "messages": [user("One."), lasting, once("Expired."), assistant("Yes."), user("Two."), once("Current.")],
        "metadata": {"user_id": "u".repeat(150)},
        "output_config": {"effort": "high"},
        "context_management": {"edits": []},
        "tools": [{"type": "tool_search_tool_regex_20251119"}, with(order_tool(), json!({"defer_loading": true})), {"type": "web_search_20250305"}],
        "temperature": 0.5,
        "top_k": 5,
    });
    let reply = rig.message(body, []).await;
    assert_eq!(
        reply.notices(),
        "tools.tool_search=dropped, context_management=dropped, top_k=dropped, tools[2]=dropped"
    );
    let sent = rig.last();
    assert_eq!(sent.body["messages"][0]["content"], "Be brief.\n\nLasting.\n\nCurrent.");
    assert_eq!([&sent.body["reasoning_effort"], &sent.body["temperature"]], [&json!("low"), &json!(0.5)]);
    assert!(sent.body["user"].as_str().unwrap().len() <= 64);
    assert_eq!(sent.tools, ["get_order"]);
}

#[tokio::test]
async fn a_web_search_reaches_a_responses_backend_as_its_own() {
    let rig = Rig::of_all_kinds().await;
    let search = json!({"type": "web_search_20250305", "name": "web_search", "allowed_domains": ["a.example"]});
    rig.message(with(ask("x"), json!({"model": "responses", "tools": [search]})), []).await;
    assert_eq!(
        rig.last().body["tools"],
        json!([{"type": "web_search", "filters": {"allowed_domains": ["a.example"]}}])
    );
    // Another model would invent the results.
    rig.client.message(with(ask("x"), json!({"tools": [search]}))).await.invalid("tools[0]", "hosted_tools");
}

#[tokio::test]
async fn a_faulty_request_is_refused_under_this_apis_names() {
    let rig = Rig::start().await;
    let block = |block: Value| json!({"messages": [from_user(json!([text("x"), block]))]});
    let call = json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]});
    let at_url = json!({"type": "image", "source": {"type": "url", "url": "ftp://a.example/a.png"}});
    for (fields, param, words) in [
        (json!({"messages": []}), "messages", "at least one"),
        (json!({"messages": [{"role": "tool", "content": "x"}]}), "messages[0].role", "user, assistant"),
        (json!({"messages": [user("x"), call, user("y")]}), "messages", "needs its output"),
        (
            json!({"messages": [with(assistant("x"), json!({"tool_calls": [{}]}))]}),
            "messages[0].tool_calls",
            "tool_use",
        ),
        (
            block(json!({"type": "tool_result", "tool_use_id": "a"})),
            "messages[0].content[1].tool_use_id",
            "no open call",
        ),
        (block(json!({"type": "image_url"})), "messages[0].content[1].type", "image, document"),
        (block(base64_block("image", "image/png", "!")), "messages[0].content[1].source.data", "base64"),
        (block(base64_block("image", "png\r\n", "AA==")), "messages[0].content[1].source.media_type", "image/png"),
        (block(at_url), "messages[0].content[1].source.url", "http"),
        (json!({"system": [{"type": "image"}]}), "system[0].type", "send text"),
        (json!({"tools": [{"name": "f"}]}), "tools[0].input_schema", "required"),
        (json!({"tools": [{"name": "f", "input_schema": {"type": "string"}}]}), "tools[0].input_schema.type", "object"),
        (json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}), "tools[0].type", "input_schema"),
        (
            json!({"tools": [{"type": "web_search_20250305", "blocked_domains": ["a"]}]}),
            "tools[0].blocked_domains",
            "allowed",
        ),
        (json!({"tool_choice": {"type": "tool", "name": "f"}}), "tool_choice", "no tool is named"),
        (json!({"thinking": {"type": "much"}}), "thinking.type", "adaptive"),
        (json!({"output_config": {"format": {"type": "json_schema", "schema": 1}}}), "output_config.format.schema", ""),
        (json!({"thread": {"type": "create"}}), "thread", "whole history"),
        (json!({"mcp_servers": [{"type": "url"}]}), "mcp_servers", "remove it"),
        (json!({"response_format": {"type": "json_object"}}), "response_format", "output_config.format"),
        (json!({"metadata": {"query_metadata": {}}}), "metadata.query_metadata", "restricts nothing"),
    ] {
        let reply = rig.client.message(with(ask("x"), fields)).await;
        reply.invalid(param, words);
        assert_eq!([&reply.body["type"], &reply.body["error"]["type"]], ["error", "invalid_request_error"]);
    }
    assert!(rig.vendor.messages().is_empty());
}

#[tokio::test]
async fn the_limits_on_size_nesting_and_items_hold_on_both_routes() {
    let rig = Rig::with(Setup { tail: "[limits]\nbody_size = '64KiB'\nitems = 4", ..Setup::default() }).await;
    for path in ["/v1/messages", "/v1/messages/count_tokens"] {
        let large = rig.client.post_to(path, ask(&"x".repeat(70_000))).await;
        large.refused(413, "body_too_large");
        assert_eq!(large.body["error"]["type"], "request_too_large");
        rig.client
            .send("POST", path, format!("{{\"messages\":{}", "[".repeat(5000)))
            .await
            .invalid("", "limits.nesting");
        assert_has(rig.client.post_to(path, json!({"messages": vec![user("x"); 5]})).await.error(), "limits.items");
    }
}

#[tokio::test]
async fn explain_reads_this_api() {
    let rig = Rig::start().await;
    let explained = rig.explain(&with(ask("Where?"), json!({"model": "mai", "tools": [order_tool()]})), &[]).await;
    assert_eq!(explained["tools"][0]["declared"], "get_order");
}
