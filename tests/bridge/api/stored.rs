//! Retrieving, listing and deleting responses.

use crate::rig::*;

#[tokio::test]
async fn a_response_is_retrieved_as_it_was_given_even_after_a_crash() {
    let mut rig = Rig::start().await;
    let body = json!({"input": "x", "instructions": "i", "tools": [get_order()], "metadata": {"k": "v"}, "top_p": 0.5});
    let given = rig.turn(body, [say("Looking."), order_call()]).await;
    rig.crash_and_restart(Setup::default());
    assert_eq!(rig.client.get(&given.path("")).await.body, given.body);
    assert_eq!(rig.client.get(&given.path("?stream=true")).await.body, given.body);
    rig.client.get(&given.path("?stream=true&starting_after=3")).await.invalid("starting_after", "background");

    let unstored = rig.turn(json!({"input": "x", "store": false}), []).await;
    for path in [unstored.path(""), unstored.path("/input_items"), "/v1/responses/nonsense".to_owned()] {
        rig.client.get(&path).await.refused(404, "not_found");
    }
}

#[tokio::test]
async fn input_items_are_the_whole_context_in_pages() {
    let rig = Rig::start().await;
    let first =
        rig.turn(json!({"input": [system("s"), user("one")], "tools": [get_order()]}), [say("a"), order_call()]).await;
    let input = [output(first.call(), "r"), user("two")];
    let second = rig.turn(json!({"previous_response_id": first.id(), "input": input}), [say("b")]).await;
    let list = async |query: &str| rig.client.get(&second.path(&format!("/input_items{query}"))).await;

    let all = list("?order=asc").await;
    assert_eq!(all.listed(), ["s", "one", "a", "function_call", "function_call_output", "two"]);
    assert_eq!(&all.body["data"][3], first.call());
    let page = list("?limit=4").await;
    assert_eq!((page.listed()[0], &page.body["has_more"]), ("two", &json!(true)));
    let rest = list(&format!("?limit=2&after={}", page.body["last_id"].as_str().unwrap())).await;
    assert_eq!((rest.listed(), &rest.body["has_more"]), (vec!["one", "s"], &json!(false)));

    list("?limit=101").await.invalid("limit", "1 to 100");
    list("?order=up").await.invalid("order", "asc");
    list("?after=msg_x").await.refused(404, "not_found");
}

#[tokio::test]
async fn a_deleted_response_is_gone_and_its_content_goes_with_its_last_descendant() {
    let rig = Rig::of_all_kinds().await;
    let first = rig.turn(json!({"model": "rebyte", "input": "one"}), [say("a")]).await;
    let second =
        rig.turn(json!({"model": "rebyte", "previous_response_id": first.id(), "input": "two"}), [say("b")]).await;

    let deleted = rig.client.delete(&first.path("")).await;
    assert_eq!(deleted.body, json!({"id": first.id(), "object": "response.deleted", "deleted": true}));
    rig.client.get(&first.path("")).await.refused(404, "not_found");
    rig.client.delete(&first.path("")).await.refused(404, "not_found");
    rig.post(json!({"previous_response_id": first.id(), "input": "x"}))
        .await
        .refused(400, "previous_response_not_found");
    assert_eq!(rig.client.get(&second.path("/input_items")).await.listed(), ["two", "a", "one"]);

    rig.client.delete(&second.path("")).await;
    rig.vendor_got("DELETE", 1).await;
    let store = rusqlite::Connection::open(rig.store_path()).unwrap();
    let with_content = "SELECT count(*) FROM entries WHERE value LIKE '%transcript%'";
    assert_eq!(store.query_row(with_content, [], |row| row.get(0)), Ok(0));
}

#[tokio::test]
async fn deleting_a_conversations_last_response_takes_it_out_of_the_history() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let second = rig.turn(json!({"previous_response_id": first.id(), "input": "regretted"}), [say("b")]).await;
    rig.client.delete(&second.path("")).await;
    rig.turn(json!({"conversation": first.conversation(), "input": "three"}), []).await;
    rig.assert_heard_once(&["one", "three"]);
    assert!(!rig.context().contains("regretted"));
}

#[tokio::test]
async fn a_conversation_whose_id_a_client_has_used_outlasts_its_deleted_responses() {
    let rig = Rig::start().await;
    let path = |response: &Outcome| format!("/v1/conversations/{}", response.conversation().as_str().unwrap());
    let unnamed = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let with_metadata = rig.turn(json!({"input": "two"}), [say("b")]).await;
    rig.client.post_to(&path(&with_metadata), json!({"metadata": {"topic": "tea"}})).await;
    let with_failed_turn = rig.turn(json!({"input": "three"}), [say("c")]).await;
    rig.script_raw(500, "text/plain", "down");
    rig.post(json!({"conversation": with_failed_turn.conversation(), "input": "x"})).await.refused(502, "vendor_error");

    for response in [&unnamed, &with_metadata, &with_failed_turn] {
        rig.client.delete(&response.path("")).await;
    }
    rig.client.get(&path(&unnamed)).await.refused(404, "not_found");
    assert_eq!(rig.client.get(&path(&with_metadata)).await.body["metadata"], json!({"topic": "tea"}));
    assert_eq!(rig.client.get(&format!("{}/items", path(&with_failed_turn))).await.listed(), ["c", "three"]);
}
