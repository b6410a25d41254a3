//! A replay continues one vendor conversation, and never somebody else's.

use super::*;

fn cached(block: Value) -> Value {
    with(block, json!({"cache_control": {"type": "ephemeral"}}))
}

#[tokio::test]
async fn a_tool_loop_says_everything_once_although_cache_marks_move_and_blocks_become_strings() {
    let rig = Rig::of_all_dialects().await;
    let displays = [json!(null), json!({"type": "adaptive"}), json!({"type": "adaptive", "display": "omitted"})];
    for kind in KINDS.into_iter().chain(DIALECTS) {
        for (number, thinking) in displays.iter().enumerate() {
            println!("{kind}, thinking: {thinking}");
            let base = json!({"model": kind, "stream": number != 1, "thinking": thinking, "system": "Be brief.", "tools": [order_tool()]});
            let opening = json!({
                "system": [cached(text("Be brief."))],
                "tools": [cached(order_tool())],
                "messages": [from_user(json!([cached(text("Where is it?"))]))],
            });
            let first = rig.message(with(base.clone(), opening), [think("Hm."), say("Looking."), order_call()]).await;

            let mut messages = vec![user("Where is it?"), replayed(&first)];
            messages.push(from_user(json!([cached(result(&first, "shipped"))])));
            let second = rig.message(with(base.clone(), json!({"messages": messages})), [say("Friday.")]).await;

            messages[2] = from_user(json!([with(result(&first, ""), json!({"content": [text("shipped")]}))]));
            messages.extend([assistant("Friday."), from_user(json!([cached(text("Thanks!"))]))]);
            let third = rig.message(with(base, json!({"messages": messages})), [say("Welcome.")]).await;
            assert_eq!([first.thread(), second.thread(), third.thread()], ["new", "continued", "continued"]);
            rig.assert_heard_once(&["Be brief.", "Where is it?", "shipped", "Thanks!"]);
        }
    }
}

#[tokio::test]
async fn reasoning_goes_back_to_its_vendor_whether_or_not_the_client_saw_it() {
    let rig = Rig::of_all_kinds().await;
    for thinking in [json!(null), json!({"type": "adaptive"}), json!({"type": "adaptive", "display": "omitted"})] {
        let base = json!({"model": "chat", "thinking": thinking, "tools": [order_tool()]});
        let first = rig.message(with(base.clone(), ask("x")), [think("Private."), order_call()]).await;
        let next =
            with(base, json!({"messages": [user("x"), replayed(&first), from_user(json!([result(&first, "ok")]))]}));
        rig.message(next.clone(), []).await;
        assert_eq!(rig.last().body.to_string().matches("Private.").count(), 1, "{thinking}");
        rig.message(with(next, json!({"model": "responses"})), []).await;
        assert!(!rig.last().body.to_string().contains("Private."));
    }
}

#[tokio::test]
async fn the_session_and_the_agent_together_are_the_chat_id() {
    let rig = Rig::start().await;
    let session = |id| rig.client.header("x-claude-code-session-id", id);
    let clients = [session("one"), session("one").header("x-claude-code-agent-id", "sub"), session("two")];
    let mut conversations = Vec::new();
    for client in &clients {
        rig.script([say("Hi.")]);
        client.message(with(ask("Hello."), json!({"system": "Be kind and brief. It is 9:00."}))).await;
        conversations.push(rig.last().conversation);
    }
    let next = json!({"system": "Be kind and brief. It is 9:05.", "messages": [user("Hello."), assistant("Hi."), user("More.")]});
    for (client, conversation) in clients.iter().zip(conversations) {
        assert_eq!(client.message(next.clone()).await.thread(), "continued");
        assert_eq!(rig.last().conversation, conversation);
    }
    assert_eq!(session("three").message(next).await.thread(), "rebuilt");
}

#[tokio::test]
async fn another_user_id_gets_another_conversation() {
    let rig = Rig::start().await;
    let of_user = |id: &str, messages: Value| json!({"metadata": {"user_id": id}, "messages": messages});
    rig.message(of_user("ann", json!([user("Hello.")])), [say("Hi.")]).await;
    let next = json!([user("Hello."), assistant("Hi."), user("More.")]);
    assert_eq!(rig.message(of_user("bob", next.clone()), [say("Yes.")]).await.thread(), "rebuilt");
    assert_eq!(rig.message(of_user("ann", next), [say("Yes.")]).await.thread(), "continued");
}

#[tokio::test]
async fn text_around_a_tool_that_the_bridge_runs_is_one_block_and_its_replay_continues() {
    let server = McpServer::start().await;
    let rig =
        Rig::with(Setup { model: "mcp_servers = ['shop']", tail: &server.table("shop"), ..Setup::default() }).await;
    for stream in [false, true] {
        let client = rig.client.header("x-bridge-chat", &format!("chat {stream}"));
        rig.script([say("Looking."), order_call()]);
        rig.script([say("Friday.")]);
        let first = client.message(with(ask("Where?"), json!({"stream": stream}))).await;
        assert_eq!(first.body["content"], json!([text("Looking.\n\nFriday.")]));
        let next = client.message(json!({"messages": [user("Where?"), replayed(&first), user("Thanks!")]})).await;
        assert_eq!(next.thread(), "continued");
    }
    assert_eq!(server.calls().len(), 2);
}
