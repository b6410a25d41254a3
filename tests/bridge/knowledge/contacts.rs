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

#[tokio::test]
async fn a_contact_is_found_behind_hundreds_that_match_loosely_under_either_way_of_paging() {
    for pages_by_offset in [false, true] {
        let rig = Rig::with(Setup { model: &inbox(), ..Setup::default() }).await;
        if pages_by_offset {
            rig.vendor.page_contacts_by_offset();
        }
        for number in 0..300 {
            rig.vendor.add_contact(&format!("default:1{number}"));
        }
        let contact = rig.vendor.add_contact("default:1");
        assert_eq!(sender(&rig, &rig.client, json!({"user": "1"})).await, contact);
        assert_eq!(rig.vendor.requests().iter().filter(|request| request.ends_with("contacts")).count(), 7);
    }
}

#[tokio::test]
async fn a_page_that_repeats_ends_the_search() {
    let rig = Rig::with(Setup { model: &inbox(), ..Setup::default() }).await;
    let page = json!({"count": 300, "results": [{"id": "c1", "sourceId": "default:ann-2"}]});
    rig.vendor.override_route("GET contacts", 200, page);
    sender(&rig, &rig.client, json!({"user": "ann"})).await;
    assert_eq!(rig.vendor.requests()[..3], ["GET contacts", "GET contacts", "POST contacts"]);
}

#[tokio::test]
async fn a_wrong_inbox_gets_an_error_that_names_the_setting() {
    let rig = Rig::with(Setup { model: "maiagent.contacts_inbox = 'wrong'", ..Setup::default() }).await;
    let question = json!({"input": "x", "user": "ann"});
    assert_has(rig.post(question.clone()).await.refused(502, "vendor_target_not_found"), "maiagent.contacts_inbox");
    // A server may list no contact for it, and refuse only a new one.
    rig.vendor.override_route("GET contacts", 200, json!({"count": 0, "results": []}));
    assert_has(rig.post(question).await.refused(502, "vendor_target_not_found"), "maiagent.contacts_inbox");
}
