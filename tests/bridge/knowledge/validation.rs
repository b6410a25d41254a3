//! A restriction means the same wherever it is written, and a faulty one is an error.

use super::*;

fn of_manuals(more: Value) -> Value {
    json!({"knowledge_bases": [with(json!({"knowledge_base_id": sandbox::MANUALS}), more)]})
}

fn in_file(restriction: &Value) -> String {
    format!("maiagent.query_metadata = {}", toml::Value::try_from(restriction).unwrap())
}

/// Each restriction has the path of its mistake, and some words of the error.
fn faulty_restrictions() -> Vec<(Value, &'static str, &'static str)> {
    let rule = |operator, conditions| json!({"label_relations": {"operator": operator, "conditions": conditions}});
    let both = json!({"has_user_selected_all": "True", "faq_ids": ["a"]});
    vec![
        (json!({}), "", "restricts nothing"),
        (json!("manuals"), "", "expected an object"),
        (json!({"knowledge_bases": []}), ".knowledge_bases", "empty list"),
        (json!({"knowledge_base": [{"knowledge_base_id": "a"}]}), ".knowledge_base", "choose from knowledge_bases"),
        (json!({"knowledge_bases": ["a"]}), ".knowledge_bases[0]", "knowledge_base_id"),
        (only(&["a", "A"])["query_metadata"].take(), ".knowledge_bases", "twice"),
        (of_manuals(json!({"knowledge_base_id": " "})), ".knowledge_bases[0].knowledge_base_id", "an id"),
        (of_manuals(json!({"knowledgeBaseId": "b"})), ".knowledge_bases[0].knowledge", "twice"),
        (of_manuals(json!({"file_ids": ["a"]})), ".knowledge_bases[0].file_ids", "chatbot_file_ids"),
        (of_manuals(json!({"chatbot_file_ids": []})), ".knowledge_bases[0]", "selects nothing"),
        (of_manuals(json!({"chatbot_file_ids": "a"})), ".knowledge_bases[0].chatbot_file_ids", "a list of ids"),
        (of_manuals(json!({"has_user_selected_all": "False"})), ".knowledge_bases[0]", "selects nothing"),
        (of_manuals(json!({"has_user_selected_all": "no"})), ".knowledge_bases[0].has_user_selected_all", "or false"),
        (of_manuals(both), ".knowledge_bases[0].has_user_selected_all", "beside a list"),
        (rule("OR", json!([])), ".label_relations.conditions", "empty list"),
        (rule("NOT", json!([{"label_id": "a"}])), ".label_relations.operator", "AND or OR"),
        (rule("OR", json!([{"label_id": ""}])), ".label_relations.conditions[0].label_id", "an id"),
        (rule("OR", json!([{"label": "a"}])), ".label_relations.conditions[0].label", "label_id"),
    ]
}

#[tokio::test]
async fn a_faulty_restriction_is_refused_in_a_body_and_in_a_header_for_every_model() {
    let model = in_file(&of_manuals(json!({})));
    let rig = library(Setup { model: &model, ..Setup::default() }).await;
    for (restriction, path, words) in faulty_restrictions() {
        let options = json!({"query_metadata": restriction});
        let gateway = rig.client.header("x-bridge-maiagent", &options.to_string());
        let mut replies = vec![gateway.get("/v1/vector_stores/vs_manuals/files").await];
        for model in ["mai", "maiagent", "chat"] {
            replies.push(rig.post(json!({"model": model, "input": "x", "maiagent": options})).await);
            replies.push(gateway.chat(json!({"model": model, "messages": [user("x")]})).await);
        }
        for reply in replies {
            assert_eq!(reply.status, 400, "{options}");
            assert_has(reply.body["error"]["param"].as_str().unwrap(), &format!("maiagent.query_metadata{path}"));
            assert_has(reply.error(), words);
        }
    }
    assert!(rig.vendor.requests().is_empty());
}

#[tokio::test]
async fn a_faulty_restriction_in_the_file_stops_the_start_on_every_kind_of_model() {
    let home = tempfile::tempdir().unwrap();
    for (kind, (restriction, path, words)) in ["maiagent", "chat"].into_iter().cycle().zip(faulty_restrictions()) {
        let config = own_tables("m", kind, "http://127.0.0.1:1", "") + &in_file(&restriction);
        std::fs::write(home.path().join("b.toml"), config).unwrap();
        let (ok, printed) = run(command(home.path()).args(["check", "--config", "b.toml"])).await;
        assert!(!ok, "{restriction}");
        assert_has(&printed, &format!("models.m.maiagent.query_metadata{path}"));
        assert_has(&printed, words);
    }
}

#[tokio::test]
async fn a_restriction_in_the_wrong_place_is_refused() {
    let rig = library(Setup::default()).await;
    let options = only(&[sandbox::MANUALS]);
    let restriction = &options["query_metadata"];
    for (misplaced, param) in [
        (options.clone(), "query_metadata"),
        (json!({"queryMetadata": restriction}), "queryMetadata"),
        (json!({"knowledge_bases": []}), "knowledge_bases"),
        (json!({"sender": "ann"}), "sender"),
        (json!({"MaiAgent": options}), "MaiAgent"),
        (json!({"maigent": options}), "maigent.query_metadata"),
        (json!({"extra_body": {"maiagent": options}}), "extra_body.maiagent"),
        (json!({"metadata": {"query_metadata": restriction.to_string()}}), "metadata.query_metadata"),
        (json!({"maiagent": restriction}), "maiagent.knowledge_bases"),
        (json!({"metadata": {"maiagent": options.to_string()}}), "metadata.maiagent"),
        (json!({"maiagent": {"metadata": options}}), "maiagent.metadata.query_metadata"),
    ] {
        let ask = |body| with(body, misplaced.clone());
        rig.post(ask(json!({"input": "x"}))).await.invalid(param, "query_metadata");
        rig.client.chat(ask(json!({"messages": [user("x")]}))).await.invalid(param, "query_metadata");
        let search = rig.client.post_to("/v1/vector_stores/vs_manuals/search", ask(json!({"query": "x"}))).await;
        search.invalid(param, "query_metadata");
    }
    let on_message = json!({"messages": [with(user("x"), options.clone())]});
    rig.client.chat(on_message).await.invalid("messages[0].query_metadata", "top of the body");
    for (header, value) in [("x-bridge-maigent", options.to_string()), ("x-bridge-maiagent", "{ }".to_owned())] {
        rig.client.header(header, &value).post(json!({"input": "x", "maiagent": options})).await.invalid(header, "");
    }
    assert!(rig.vendor.requests().is_empty());
    rig.turn(json!({"input": "x", "metadata": {"sender": "web", "knowledge_bases": "manuals"}}), []).await;
}

#[tokio::test]
async fn a_flag_that_is_a_string_is_read_and_cannot_be_widened() {
    let model = in_file(&of_manuals(json!({"has_user_selected_all": "False", "chatbot_file_ids": ["kettle"]})));
    let rig = library(Setup { model: &model, ..Setup::default() }).await;
    let ask = |more| json!({"input": "x", "maiagent": {"query_metadata": of_manuals(more)}});
    for wider in [
        json!({"has_user_selected_all": true}),
        json!({"has_user_selected_all": "True"}),
        json!({"has_user_selected_all": "False", "chatbot_file_ids": ["kettle", "toaster"]}),
        json!({"faq_ids": ["discount"]}),
    ] {
        rig.post(ask(wider)).await.invalid("maiagent.query_metadata.knowledge_bases", "not widen");
    }
    rig.turn(json!({"input": "x"}), []).await;
    let sent = rig.sent()["queryMetadata"].take();
    assert_eq!(sent["knowledge_bases"][0]["has_user_selected_all"], false);
    for same in [json!({}), json!({"hasUserSelectedAll": "false", "chatbotFileIds": [" kettle "], "faqIds": []})] {
        rig.turn(ask(same), []).await;
        assert_eq!(rig.sent()["queryMetadata"], sent);
    }
}

#[tokio::test]
async fn a_list_of_files_shows_no_faq_and_a_list_of_faqs_no_file() {
    let rig = Rig::start().await;
    for (selection, cited) in [
        (json!({"chatbot_file_ids": ["toaster"]}), vec!["toaster-manual.pdf"]),
        (json!({"chatbot_file_ids": ["toaster"], "faq_ids": []}), vec!["toaster-manual.pdf"]),
        (json!({"chatbot_file_ids": "all"}), vec!["toaster-manual.pdf"]),
        (json!({"faq_ids": ["discount"]}), vec!["FAQ"]),
        (json!({"chatbot_file_ids": ["toaster"], "faq_ids": "all"}), vec!["toaster-manual.pdf", "FAQ"]),
        (json!({"has_user_selected_all": "True", "faq_ids": []}), vec!["toaster-manual.pdf", "FAQ"]),
    ] {
        let options = json!({"query_metadata": of_manuals(selection)});
        let reply = rig.post(json!({"input": "A discount on the toaster?", "maiagent": options})).await.completed();
        let annotations = reply.call()["content"][0]["annotations"].as_array().unwrap();
        assert_eq!(
            annotations.iter().map(|link| link["title"].as_str().unwrap()).collect::<Vec<_>>(),
            cited,
            "{options}"
        );
    }
}
