//! End users as MaiAgent's contacts.

use super::*;

fn inbox() -> String {
    format!("maiagent.contacts_inbox = '{}'", sandbox::INBOX)
}

async fn sender(rig: &Rig, client: &Client, end_user: Value) -> Value {
    client.post(with(json!({"input": "x"}), end_user)).await.completed();
    rig.sent()["sender"].take()
}

#[tokio::test]
async fn each_end_user_of_each_tenant_has_one_contact() {
    let model = inbox();
    let setup = Setup { top: "[store]\nurl = 'memory:'", model: &model, ..TWO_TENANTS };
    let mut rig = Rig::with(setup).await;
    let users = ["ann-2", "Ann", "ann", "ann ", "王 小明&x=1", &"長".repeat(300)];
    let mut senders = Vec::new();
    for (tenant, user) in ["a", "b"].into_iter().flat_map(|tenant| users.map(|user| (tenant, user))) {
        senders.push(sender(&rig, &rig.tenant(tenant), json!({"user": user})).await);
    }
    assert_eq!(senders, rig.vendor.contacts().iter().map(|contact| json!(contact.id)).collect::<Vec<_>>());

    // The store is lost, and the vendor's loose search gives `ann-2` and `Ann` before `ann`.
    rig.crash_and_restart(setup);
    assert_eq!(sender(&rig, &rig.tenant("a"), json!({"safety_identifier": "ann", "user": "other"})).await, senders[2]);
    assert_eq!(rig.vendor.contacts().len(), 12);
}

#[tokio::test]
async fn concurrent_first_turns_on_two_replicas_create_one_contact() {
    let model = inbox();
    let setup = Setup { model: &model, ..Setup::default() };
    let rig = Rig::with(setup).await;
    let (_process, replica) = rig.replica(setup);
    let turns = [&rig.client, &replica]
        .into_iter()
        .cycle()
        .take(16)
        .map(|client| client.spawn(json!({"input": "x", "user": "ann"})));
    for turn in turns.collect::<Vec<_>>() {
        turn.await.unwrap().completed();
    }
    let about_contacts: Vec<_> =
        rig.vendor.requests().into_iter().filter(|request| request.ends_with("contacts")).collect();
    assert_eq!(about_contacts, ["GET contacts", "POST contacts"]);
    assert!(
        rig.vendor.messages().iter().all(|message| message.body["message"]["sender"] == rig.vendor.contacts()[0].id)
    );
}

#[tokio::test]
async fn no_turn_runs_without_its_contact() {
    let rig = Rig::with(Setup { model: &inbox(), ..Setup::default() }).await;
    for anonymous in [json!({}), json!({"user": " "})] {
        rig.post(with(json!({"input": "x"}), anonymous)).await.invalid("safety_identifier", "contact");
    }
    rig.post(json!({"input": "x", "user": "ann", "maiagent": {"sender": "the-boss"}}))
        .await
        .invalid("maiagent.sender", "contacts_inbox");
    rig.vendor.override_route("POST contacts", 500, json!({}));
    rig.post(json!({"input": "x", "user": "ann"})).await.error();
    assert!(rig.vendor.messages().is_empty());
}

#[tokio::test]
async fn erasing_the_user_deletes_the_contact() {
    let rig = Rig::with(Setup { model: &inbox(), ..Setup::default() }).await;
    let first = sender(&rig, &rig.client, json!({"user": "ann", "store": false})).await;
    sender(&rig, &rig.client, json!({"user": "bob"})).await;
    assert_eq!(rig.client.delete("/v1/end_users/ann").await.status, 200);
    eventually(|| rig.vendor.contacts().len() == 1).await;
    assert_eq!(rig.vendor.contacts()[0].source_id, "default:bob");
    assert_ne!(sender(&rig, &rig.client, json!({"user": "ann"})).await, first);
}
