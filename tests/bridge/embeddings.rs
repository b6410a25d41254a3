//! `/v1/embeddings` goes to the model that is named, and to no other.

use crate::rig::*;

const PATH: &str = "/v1/embeddings";

#[tokio::test]
async fn vectors_come_in_the_order_and_the_encoding_that_the_client_asked_for() {
    let rig = Rig::of_all_kinds().await;
    let reply = rig.client.post_to(PATH, json!({"model": "chat", "input": ["a", "bcd"], "dimensions": 2})).await;
    let entry = |index: usize, vector: Value| json!({"object": "embedding", "index": index, "embedding": vector});
    let data = [entry(0, json!([1.0, 0.5])), entry(1, json!([3.0, 0.5]))];
    let usage = json!({"prompt_tokens": 2, "total_tokens": 2});
    assert_eq!(reply.body, json!({"object": "list", "data": data, "model": "chat", "usage": usage}));
    assert_eq!(rig.last().body, json!({"model": sandbox::MODEL, "input": ["a", "bcd"], "dimensions": 2}));
    let line = &rig.process.turns(1).await[0];
    assert_eq!([&line["model"], &line["input_tokens"]], [&json!("chat"), &json!(2)]);

    let packed = rig.client.post_to(PATH, json!({"model": "chat", "input": "a", "encoding_format": "base64"})).await;
    assert_eq!(packed.body["data"][0]["embedding"], "AACAPwAAAD8=");
    let shuffled = r#"{"data":[{"index":1,"embedding":"AACAPwAAAD8="},{"embedding":[2]}]}"#;
    rig.script_raw(200, "application/json", shuffled);
    let reply = rig.client.post_to(PATH, json!({"model": "chat", "input": ["a", "b"]})).await;
    assert_eq!(reply.body["data"], json!([entry(0, json!([2.0])), entry(1, json!([1.0, 0.5]))]));
}

#[tokio::test]
async fn no_other_model_answers_and_a_bad_reply_is_an_error() {
    let tail = "[models.own]\nbackend = 'chat'\ntarget = 'unknown'\nfallbacks = ['chat']";
    let rig = Rig::with(Setup { kinds: true, top: "default_model = 'chat'", tail, ..Setup::default() }).await;
    let ask = async |model: &str| rig.client.post_to(PATH, json!({"model": model, "input": ["a", "b"]})).await;
    ask("mai").await.invalid("model", "`chat` or `responses`");
    assert_has(ask("text-embedding-3-small").await.refused(404, "model_not_found"), "default_model");
    assert_eq!(ask("own").await.status, 502);
    assert!(rig.vendor.messages().is_empty());

    for body in [r#"{"data":[{"embedding":[1]}]}"#, r#"{"data":[{"embedding":[1]},{"embedding":"AAA="}]}"#, "{"] {
        rig.script_raw(200, "application/json", body);
        assert_eq!(ask("chat").await.status, 502, "{body}");
    }
    rig.client.post_to(PATH, json!({"model": "chat", "input": []})).await.invalid("input", "at least one");
    rig.client.post_to(PATH, json!({"model": "chat", "input": ["a", null]})).await.invalid("input[1]", "null");
}

#[tokio::test]
async fn tokens_go_only_to_a_model_for_which_the_client_can_have_made_them() {
    let tail = "[models.same]\nbackend = 'chat'\ntarget = 'same'\n\
        [models.openai]\nbackend = 'chat'\ntarget = 'openai/text-embedding-3-large'";
    let rig = Rig::with(Setup { kinds: true, tail, ..Setup::default() }).await;
    rig.vendor.override_route("POST embeddings", 200, json!({"data": [{"embedding": [1]}]}));
    for input in [json!([9906, 1917]), json!([[9906, 1917]])] {
        let ask = async |model: &str| rig.client.post_to(PATH, json!({"model": model, "input": input})).await;
        ask("chat").await.invalid("input", "check_embedding_ctx_length");
        for model in ["same", "openai"] {
            assert_eq!(ask(model).await.body["data"][0]["embedding"], json!([1.0]), "{model}");
        }
    }
}
