//! Rebyte's Agents API: sessions, their fixed settings, and their end.

use crate::rig::*;

fn rebyte(body: Value) -> Value {
    with(json!({"model": "rebyte"}), body)
}

#[tokio::test]
async fn only_required_actions_become_calls_and_results_follow_a_subscription() {
    let rig = Rig::of_all_kinds().await;
    let built_in =
        Beat::Item(json!({"type": "function_call", "call_id": "b", "name": "rebyte_web_search", "arguments": {}}));
    let first = rig.turn(rebyte(json!({"input": "x", "tools": [get_order()]})), [built_in, order_call()]).await;
    assert_eq!(first.types(), ["function_call"]);
    rig.turn(rebyte(json!({"conversation": first.conversation(), "input": [output(first.call(), "1")]})), []).await;
    let events = format!("agents/sessions/{}/events", rig.last().conversation.unwrap());
    assert_eq!(
        rig.vendor.requests(),
        ["POST agents/sessions".to_owned(), format!("GET {events}"), format!("POST {events}")]
    );
}

#[tokio::test]
async fn reserved_names_get_aliases() {
    let rig = Rig::of_all_kinds().await;
    let tools = ["exec_command", "rebyte_own"].map(|name| function(name, object(json!({}))));
    let body = rebyte(json!({"input": "x", "tools": tools}));
    assert_eq!(rig.turn(body.clone(), []).await.notices(), "tools[0].name=aliased, tools[1].name=aliased");
    let reply = rig.turn(body, rig.last().tools.iter().map(|alias| call_as(Some(alias), alias, json!({})))).await;
    assert_eq!([&reply.output()[0]["name"], &reply.call()["name"]], ["exec_command", "rebyte_own"]);
}

#[tokio::test]
async fn a_change_of_tools_or_instructions_rebuilds_and_deletes_the_old_session() {
    let rig = Rig::of_all_kinds().await;
    let mut last = rig.turn(rebyte(json!({"input": "Hello."})), [say("Hi.")]).await;
    for change in [json!({"tools": [get_order()]}), json!({"instructions": "Be brief."})] {
        let old = rig.last().conversation.unwrap();
        last = rig
            .turn(with(rebyte(json!({"previous_response_id": last.id(), "input": "More"})), change), [say("ok")])
            .await;
        assert_eq!(last.thread(), "rebuilt");
        rig.vendor_got(&format!("DELETE agents/sessions/{old}"), 1).await;
    }
    rig.assert_heard_once(&["Be brief.", "Hello.", "Hi."]);
}

#[tokio::test]
async fn a_saved_agent_keeps_its_own_tools_and_instructions() {
    let tail = format!("[models.saved]\nbackend = 'rebyte'\ntarget = '{}'", sandbox::AGENT);
    let rig = Rig::with(Setup { kinds: true, tail: &tail, ..Setup::default() }).await;
    rig.turn(json!({"model": "saved", "input": "x"}), []).await;
    assert_eq!((&rig.last().body["agent_id"], rig.last().body.get("agent")), (&json!(sandbox::AGENT), None));
    rig.turn(json!({"model": "saved", "input": "x", "instructions": "Be brief.", "tools": [get_order()]}), []).await;
    assert_eq!(rig.last().tools, ["web_search", "get_order"]);
    rig.assert_heard_once(&["You work for the shop.", "Be brief."]);
}

#[tokio::test]
async fn a_broken_stream_is_finished_from_the_stored_turn() {
    let rig = Rig::of_all_kinds().await;
    let pause = || Beat::Pause(std::time::Duration::from_millis(20));
    let base = rebyte(json!({"stream": true, "tools": [get_order()]}));
    let beats = [think("Hm."), say("Let me "), pause(), Beat::Cut, say("look."), pause(), order_call()];
    let first = rig.turn(with(base.clone(), json!({"input": "x"})), beats).await;
    assert_eq!((first.types(), first.text()), (vec!["reasoning", "message", "function_call"], "Let me look."));

    let next = with(base, json!({"previous_response_id": first.id(), "input": [output(first.call(), "1")]}));
    let second = rig.turn(next, [Beat::Cut, pause(), say("Friday.")]).await;
    assert_eq!((second.types(), second.text(), second.thread()), (vec!["message"], "Friday.", "continued"));
    let third = rebyte(json!({"previous_response_id": second.id(), "input": "y"}));
    assert_eq!(rig.turn(third.clone(), [Beat::Cut, say("Welcome.")]).await.text(), "Welcome.");
    rig.script([Beat::Cut, say("Half"), Beat::Fail]);
    assert_has(rig.post(third).await.error(), "A scripted failure.");
    assert_eq!(rig.vendor.messages().len(), 4);
}

#[tokio::test]
async fn a_session_is_cancelled_and_deleted_when_its_client_leaves() {
    let rig = Rig::of_all_kinds().await;
    rig.script([say("Half"), stall()]);
    let mut reply = rig.client.begin(rebyte(json!({"input": "x", "stream": true}))).await;
    reply.read_until("Half", 1).await;
    drop(reply);
    rig.vendor_got("DELETE", 1).await;
    assert!(rig.last().abandoned);
}

#[tokio::test]
async fn sessions_go_with_their_evicted_histories() {
    let rig =
        Rig::with(Setup { kinds: true, top: "[store]\nurl = 'memory:'\nmax_size = '256KiB'", ..Setup::default() })
            .await;
    for letter in ["a", "b"] {
        rig.turn(rebyte(json!({"input": letter.repeat(150_000)})), []).await;
    }
    rig.vendor_got(&format!("DELETE agents/sessions/{}", rig.vendor.messages()[0].conversation.as_ref().unwrap()), 1)
        .await;
}

#[tokio::test]
async fn a_post_whose_answer_is_lost_is_repeated_under_its_key_and_runs_once() {
    use tokio::io::AsyncReadExt;
    let vendor = Sandbox::start().await.unwrap();
    let lossy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = vendor.address();
    let tail = format!(
        "[backends.lossy]\nkind = 'rebyte'\nbase_url = 'http://{}/rebyte/v1'\napi_key_env = 'VENDOR_KEY'\n\
         [models.lossy]\nbackend = 'lossy'\ntarget = '{}'",
        lossy.local_addr().unwrap(),
        sandbox::MODEL
    );
    tokio::spawn(async move {
        for nth in 0.. {
            let mut near = lossy.accept().await.unwrap().0;
            let mut far = tokio::net::TcpStream::connect(address).await.unwrap();
            tokio::spawn(async move {
                if nth > 0 {
                    return drop(tokio::io::copy_bidirectional(&mut near, &mut far).await);
                }
                let (mut answers, mut requests) = far.split();
                tokio::select! { _ = tokio::io::copy(&mut near, &mut requests) => {} _ = answers.read_u8() => {} }
            });
        }
    });
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    assert_eq!(rig.turn(json!({"model": "lossy", "input": "x"}), [say("Once.")]).await.text(), "Once.");
    assert_eq!(
        (rig.vendor.requests()[..2].to_vec(), rig.vendor.messages().len()),
        (vec!["POST agents/sessions".to_owned(); 2], 1)
    );
}
