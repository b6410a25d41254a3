//! The names under which models are listed and found.

use crate::rig::*;

fn serve_without_file(home: &tempfile::TempDir, vendor: &Sandbox, variables: &[(&str, &str)]) -> (Process, Client) {
    let mut command = command(home.path());
    command.args(["serve", "--listen", "127.0.0.1:0", "--store", "memory:"]);
    command.env("MAIAGENT_API_KEY", sandbox::KEY).env("MAIAGENT_BASE_URL", vendor.base_url());
    let process = Process::start(command.envs(variables.iter().copied()));
    let client = Client::new(&process.address);
    (process, client)
}

async fn listed(client: &Client) -> Vec<String> {
    let list = client.get("/v1/models").await.body;
    list["data"].as_array().unwrap().iter().map(|model| model["id"].as_str().unwrap().to_owned()).collect()
}

async fn assert_reaches(client: &Client, vendor: &Sandbox, model: &str, chatbot: &str) {
    let reply = client.chat(json!({"model": model, "messages": [user("x")]})).await;
    assert_eq!((&reply.body["model"], reply.notices()), (&json!(model), ""), "{}", reply.body);
    assert_eq!(vendor.requests().pop().unwrap(), format!("POST chatbots/{chatbot}/completions"));
}

#[tokio::test]
async fn without_a_file_every_chatbot_is_listed_by_a_name_that_works() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let (_bridge, client) = serve_without_file(&home, &vendor, &[]);
    // A client may bring a name that it saved before this process started.
    assert_reaches(&client, &vendor, "常見問題", sandbox::PLAIN_CHATBOT).await;
    assert_eq!(listed(&client).await, ["Shop assistant", "常見問題"]);
    assert_reaches(&client, &vendor, "Shop assistant", sandbox::CHATBOT).await;
    assert_eq!(client.get("/v1/models/Shop%20assistant").await.body["id"], "Shop assistant");
    assert_has(client.post(json!({"model": "Shop", "input": "x"})).await.refused(404, "model_not_found"), "常見問題");
}

#[tokio::test]
async fn with_a_chatbot_id_only_that_one_is_served_and_each_reply_names_it() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let (_bridge, client) = serve_without_file(&home, &vendor, &[("MAIAGENT_CHATBOT_ID", sandbox::CHATBOT)]);
    for name in ["Shop assistant", "常見問題", "gpt-5", &sandbox::CHATBOT.to_uppercase()] {
        let completion = client.chat(json!({"model": name, "messages": [user("x")], "stream": true})).await;
        let response = client.post(json!({"model": name, "input": "x"})).await.completed();
        let stored = client.get(&response.path("")).await;
        assert_eq!([completion, response, stored].map(|reply| reply.body["model"].clone()), [sandbox::CHATBOT; 3]);
    }
    client.post(json!({"model": sandbox::PLAIN_CHATBOT, "input": "x"})).await.refused(404, "model_not_found");
    client.get(&format!("/v1/models/{}", sandbox::PLAIN_CHATBOT)).await.refused(404, "model_not_found");
    assert_eq!(vendor.requests(), vec![format!("POST chatbots/{}/completions", sandbox::CHATBOT); 8]);
    assert_eq!(listed(&client).await, ["Shop assistant"]);
}

#[tokio::test]
async fn a_vendor_that_lists_nothing_is_an_error_unless_the_id_is_known() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let (_bridge, client) = serve_without_file(&home, &vendor, &[("MAIAGENT_API_KEY", "wrong")]);
    assert_has(client.get("/v1/models").await.refused(502, "vendor_key_rejected"), "MAIAGENT_API_KEY");

    let variables = [("MAIAGENT_API_KEY", "wrong"), ("MAIAGENT_CHATBOT_ID", sandbox::CHATBOT)];
    let (_bridge, client) = serve_without_file(&home, &vendor, &variables);
    assert_eq!(listed(&client).await, [sandbox::CHATBOT]);
}

#[tokio::test]
async fn a_name_that_falls_to_the_default_model_gets_a_notice() {
    let rig = Rig::with(Setup { top: "default_model = 'mai'", ..Setup::default() }).await;
    for (model, notices) in [(json!("mia"), "model=defaulted"), (json!("mai"), ""), (Value::Null, "")] {
        let reply = rig.turn(json!({"model": model, "input": "x"}), []).await;
        assert_eq!((reply.notices(), &reply.body["model"]), (notices, &json!("mai")));
    }
}

#[tokio::test]
async fn a_context_length_is_listed_where_the_operator_or_the_vendor_states_one() {
    let sibling = "[models.sibling]\nbackend = 'chat'\ntarget = 'other'";
    let rig = Rig::with(Setup { kinds: true, model: "context_length = 8192", tail: sibling, ..Setup::default() }).await;
    let entries = json!([{"id": "other", "context_window": 1024}, {"id": sandbox::MODEL, "max_model_len": 4096}]);
    rig.vendor.override_route("GET models", 200, json!({"data": entries}));
    rig.vendor.override_route(&format!("GET models/{}", sandbox::MODEL), 200, json!({"max_input_tokens": 200_000}));

    let expected = json!({"mai": 8192, "responses": 4096, "chat": 4096, "messages": 200_000, "sibling": 1024});
    let anthropic = rig.client.header("anthropic-version", "2023-06-01");
    for (client, field) in [(&rig.client, "context_length"), (&anthropic, "max_input_tokens")] {
        let list = client.get("/v1/models").await.body;
        let stated = list["data"].as_array().unwrap().iter().filter(|model| !model[field].is_null());
        let lengths: Value = stated.map(|model| (model["id"].as_str().unwrap(), model[field].clone())).collect();
        assert_eq!(lengths, expected);
        assert_eq!(client.get("/v1/models/sibling").await.body[field], 1024);
    }
    assert_eq!(rig.vendor.requests().len(), 3, "each backend is asked once");
}

#[tokio::test]
async fn a_vendor_that_fails_is_listed_without_a_length() {
    let rig = Rig::of_all_kinds().await;
    rig.vendor.override_route("GET models", 500, json!({}));
    let model = rig.client.get("/v1/models/chat").await;
    assert_eq!((model.status, model.body.get("context_length")), (200, None));
}
