//! Rebyte's earlier API, where tools belong to the agent.

use crate::rig::*;

const MODEL: &str = "rebyte-responses";

#[tokio::test]
async fn outputs_go_as_strings_in_one_batch_on_the_vendors_conversation() {
    let rig = Rig::of_all_kinds().await;
    let hidden = Beat::Item(json!({"type": "mcp_call", "id": "mcp_1", "name": "search"}));
    let first = rig
        .turn(
            json!({"model": MODEL, "input": "x"}),
            [hidden, order_call(), call_as(Some("v2"), "get_order", json!({}))],
        )
        .await;
    let [a, b] = first.output() else { panic!("two calls expected") };
    let parts = with(output(a, ""), json!({"output": [{"type": "input_text", "text": "1"}]}));
    rig.turn(json!({"model": MODEL, "previous_response_id": first.id(), "input": [parts, output(b, "2")]}), []).await;

    let input = [output(&json!({"call_id": "v1"}), "1"), output(&json!({"call_id": "v2"}), "2")];
    let conversation = rig.vendor.messages()[0].conversation.clone();
    assert_eq!(
        rig.last().body,
        json!({"model": sandbox::AGENT, "input": input, "stream": false, "conversation": conversation})
    );
}

#[tokio::test]
async fn a_tool_that_the_model_does_not_list_is_refused_by_name() {
    let rig = Rig::of_all_kinds().await;
    let tools = [get_order(), function("refund", object(json!({})))];
    rig.post(json!({"model": MODEL, "input": "x", "tools": tools})).await.invalid("tools[1].name", "\"refund\"");
    assert!(rig.vendor.requests().is_empty());
}

#[tokio::test]
async fn an_erasure_names_the_uploads_that_stay_at_the_vendor() {
    let rig = Rig::of_all_kinds().await;
    let input = json!([{"role": "user", "content": [{"type": "input_image", "image_url": format!("data:image/png;base64,{PNG}")}]}]);
    rig.turn(json!({"model": MODEL, "input": input, "user": "ann"}), []).await;
    let erased = rig.client.delete("/v1/end_users/ann").await.body;
    assert_eq!(erased["remaining"]["vendor_uploads"], json!([{"backend": MODEL, "id": rig.vendor.uploads()[0].id}]));
}
