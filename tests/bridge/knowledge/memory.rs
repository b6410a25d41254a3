//! End users share an assistant's memory only if the operator says so.

use super::*;

/// Turns on cross-conversation search for the assistant of the model `mai`.
async fn rig_that_remembers(model: &str, tail: &str) -> Rig {
    let rig = Rig::with(Setup { model, tail, kinds: true, ..Setup::default() }).await;
    let settings = json!({"replyMode": "agent", "enableCrossConversationSearch": true});
    rig.vendor.override_route(&settings_route(), 200, settings);
    rig
}

fn settings_route() -> String {
    format!("GET chatbots/{}", sandbox::CHATBOT)
}

fn reads(rig: &Rig) -> usize {
    rig.vendor.requests().iter().filter(|request| **request == settings_route()).count()
}

#[tokio::test]
async fn an_end_user_with_no_contact_is_refused_and_one_read_serves_every_check() {
    let rig = rig_that_remembers("", "").await;
    rig.turn(json!({"input": "x"}), []).await;
    rig.turn(json!({"input": "x", "user": "ann", "maiagent": {"sender": "contact-of-ann"}}), []).await;
    assert_eq!(reads(&rig), 0);

    rig.post(json!({"input": "x", "user": "ann", "tools": [get_order()]})).await.invalid("model", "shared_memory");
    assert_eq!(reads(&rig), 1);
    rig.client
        .chat(json!({"messages": [user("x")], "safety_identifier": "ann"}))
        .await
        .invalid("model", "contacts_inbox");
    let by_request = json!({"input": "x", "user": "ann", "maiagent": {"shared_memory": true}});
    rig.post(by_request).await.invalid("maiagent.shared_memory", "expected sender");
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn a_contact_for_each_or_the_operators_consent_lets_the_turn_run() {
    let question = json!({"input": "x", "user": "ann"});
    for model in ["maiagent.shared_memory = true", &format!("maiagent.contacts_inbox = '{}'", sandbox::INBOX)] {
        let rig = rig_that_remembers(model, "").await;
        rig.turn(question.clone(), []).await;
        assert_eq!((reads(&rig), rig.sent().get("shared_memory")), (0, None));
    }
    let one_for_all = rig_that_remembers("maiagent.sender = 'everybody'", "").await;
    one_for_all.post(question).await.invalid("model", "cross-conversation search");
}

#[tokio::test]
async fn settings_that_cannot_be_read_do_not_stop_a_turn() {
    let rig = Rig::start().await;
    rig.vendor.override_route(&settings_route(), 403, json!({}));
    for _ in 0..2 {
        rig.turn(json!({"input": "x", "user": "ann"}), []).await;
    }
    assert_eq!(reads(&rig), 1);
}

#[tokio::test]
async fn a_fallback_needs_its_own_consent() {
    let spare =
        format!("[models.spare]\nbackend = 'mai'\ntarget = '{}'\nmaiagent.shared_memory = true", sandbox::CHATBOT);
    let rig = rig_that_remembers("fallbacks = ['maiagent', 'spare']\nmaiagent.shared_memory = true", &spare).await;
    rig.script_raw(503, "application/json", "{}");
    let reply = rig.turn(json!({"input": "x", "user": "ann"}), [say("ok")]).await;
    assert_eq!((reply.header("x-bridge-model"), rig.vendor.messages().len()), ("spare", 2));
}

#[tokio::test]
async fn a_chat_id_or_a_second_tenant_shows_that_there_may_be_several_people() {
    let rig = rig_that_remembers("", "").await;
    rig.client
        .header("x-bridge-chat", "17")
        .chat(json!({"messages": [user("x")]}))
        .await
        .invalid("model", "shared_memory");

    let rig = Rig::with(TWO_TENANTS).await;
    rig.vendor.override_route(&settings_route(), 200, json!({"enableCrossConversationSearch": true}));
    rig.tenant("a").post(json!({"input": "x"})).await.invalid("model", "shared_memory");
}
