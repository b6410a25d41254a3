//! Restrictions on retrieval fail closed, and only ever narrow.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn labelled(label: &str) -> Value {
    json!({"query_metadata": {"label_relations": {"operator": "OR", "conditions": [{"label_id": label}]}}})
}

#[tokio::test]
async fn require_refuses_a_turn_without_a_restriction_in_the_body_or_the_header() {
    let rig = Rig::with(Setup { model: "maiagent.require = ['query_metadata']", ..Setup::default() }).await;
    for nothing in [json!(null), json!({}), json!({"query_metadata": null}), json!({"sender": "ann"})] {
        rig.post(json!({"input": "x", "maiagent": nothing}))
            .await
            .invalid("maiagent.query_metadata", "x-bridge-maiagent");
    }
    rig.client.chat(json!({"messages": [user("x")]})).await.invalid("maiagent.query_metadata", "requires");
    rig.client
        .header("x-bridge-maiagent", "{{template}}")
        .post(json!({"input": "x"}))
        .await
        .invalid("x-bridge-maiagent", "JSON");
    assert!(rig.vendor.messages().is_empty());

    let gateway = rig.client.header("x-bridge-maiagent", &labelled("業務").to_string());
    assert_eq!(gateway.chat(json!({"messages": [user("x")], "maiagent": labelled("admin")})).await.status, 200);
    assert_eq!(rig.sent()["queryMetadata"], labelled("業務")["query_metadata"], "the header wins over the body");
}

#[tokio::test]
async fn a_search_that_cannot_honour_a_restriction_is_refused_on_every_path() {
    let rig = library(Setup { model: "vector_stores = ['manuals']\nfallbacks = ['chat']", ..Setup::default() }).await;
    let restricted = json!({"input": QUESTION, "maiagent": labelled("sales")});
    rig.post(with(restricted.clone(), json!({"model": "chat", "tools": file_search(&["vs_manuals"])})))
        .await
        .invalid("maiagent", "cannot be held");
    rig.script_raw(503, "application/json", "{}");
    rig.post(restricted).await.error();
    let gateway = rig.client.header("x-bridge-maiagent", &labelled("sales").to_string());
    gateway
        .post_to("/v1/vector_stores/vs_manuals/search", json!({"query": QUESTION}))
        .await
        .invalid("maiagent", "cannot be held");
    gateway.get("/v1/vector_stores/vs_manuals/files").await.invalid("maiagent", "cannot be held");

    let strict = library(Setup { model: "maiagent.require = ['query_metadata']", ..Setup::default() }).await;
    strict
        .client
        .post_to("/v1/vector_stores/vs_manuals/search", json!({"query": QUESTION}))
        .await
        .invalid("maiagent.query_metadata", "requires");
    for vendor in [&rig.vendor, &strict.vendor] {
        assert!(
            !vendor.requests().iter().any(|request| request.contains("knowledge-bases") || request.contains("chat/"))
        );
    }
}

/// A document is a knowledge base, a file or an FAQ in it, and a set of labels as bits.
type Document = (&'static str, &'static str, u8);

const BASES: [&str; 2] = [sandbox::MANUALS, sandbox::POLICIES];
const FILES: [&str; 2] = ["f0", "f1"];
const FAQS: [&str; 2] = ["q0", "q1"];

/// What MaiAgent might show under a restriction. Where it is undocumented, `is_generous` picks the reading.
fn visible(restriction: &Value, is_generous: bool) -> BTreeSet<Document> {
    let allows_file = |entry: &Value, file: &str| {
        let list = if FAQS.contains(&file) { "faq_ids" } else { "chatbot_file_ids" };
        let listed = entry[list].as_array().filter(|ids| !ids.is_empty());
        match (entry["has_user_selected_all"].as_bool(), listed) {
            (Some(true), Some(ids)) => is_generous || !ids.contains(&json!(file)),
            (_, Some(ids)) => ids.contains(&json!(file)),
            (Some(false), None) if !entry[list].is_null() => is_generous,
            (_, None) => true,
        }
    };
    let allows_base = |base: &str, file| match restriction["knowledge_bases"].as_array() {
        Some(entries) if entries.is_empty() => is_generous,
        Some(entries) => entries.iter().any(|entry| entry["knowledge_base_id"] == base && allows_file(entry, file)),
        None => true,
    };
    let documents = BASES.into_iter().flat_map(|base| {
        FILES.into_iter().chain(FAQS).flat_map(move |file| (0..8).map(move |labels| (base, file, labels)))
    });
    documents
        .filter(|(base, file, labels)| allows_base(base, file) && matches(&restriction["label_relations"], *labels))
        .collect()
}

fn matches(rule: &Value, labels: u8) -> bool {
    let mut conditions = rule["conditions"].as_array().into_iter().flatten();
    match (rule["label_id"].as_str(), rule["operator"].as_str()) {
        (Some(label), _) => labels & (1 << label.parse::<u8>().unwrap()) != 0,
        (_, Some("OR")) if rule["conditions"] != json!([]) => conditions.any(|condition| matches(condition, labels)),
        _ => conditions.all(|condition| matches(condition, labels)),
    }
}

fn any_rule(random: &mut StdRng, depth: u8) -> Value {
    let condition = |random: &mut StdRng| match depth > 0 && random.random_bool(0.3) {
        true => any_rule(random, depth - 1),
        false => json!({"label_id": random.random_range(0..3).to_string()}),
    };
    let conditions: Value = (0..random.random_range(1..3)).map(|_| condition(random)).collect();
    json!({"operator": if random.random_bool(0.5) { "AND" } else { "OR" }, "conditions": conditions})
}

fn any_entry(random: &mut StdRng, base: &str) -> Value {
    let mut entry = json!({"knowledge_base_id": base});
    for (list, ids) in [("chatbot_file_ids", FILES), ("faq_ids", FAQS)] {
        match random.random_range(0..8) {
            0 => entry[list] = json!("all"),
            1 => entry[list] = json!(ids),
            2 | 3 => entry[list] = json!([ids[random.random_range(0..2)]]),
            _ => {}
        }
    }
    let is_whole = entry.as_object().unwrap().len() == 1;
    match random.random_range(0..3) {
        0 => entry["has_user_selected_all"] = json!(is_whole),
        1 => entry["has_user_selected_all"] = json!(if is_whole { "True" } else { "False" }),
        _ => {}
    }
    entry
}

fn any_restriction(random: &mut StdRng) -> Value {
    let mut restriction = json!({});
    let mut entries = Vec::new();
    for base in BASES {
        if random.random_bool(0.6) {
            entries.push(any_entry(random, base));
        }
    }
    if entries.is_empty() || random.random_bool(0.4) {
        restriction["label_relations"] = any_rule(random, 1);
    }
    if !entries.is_empty() {
        restriction["knowledge_bases"] = entries.into();
    }
    restriction
}

/// What a restriction allows by the manual: of an entry with a list, only what it lists.
fn allowed(restriction: &Value) -> BTreeSet<Document> {
    let mut restriction = restriction.clone();
    for entry in restriction["knowledge_bases"].as_array_mut().into_iter().flatten() {
        let has_list = entry.get("chatbot_file_ids").or(entry.get("faq_ids")).is_some();
        entry["has_user_selected_all"] = json!(!has_list);
        for list in ["chatbot_file_ids", "faq_ids"] {
            if entry[list] == "all" {
                entry[list] = Value::Null;
            } else if has_list && entry[list].is_null() {
                entry[list] = json!([]);
            }
        }
    }
    visible(&restriction, false)
}

#[tokio::test]
async fn no_request_is_ever_shown_more_than_it_or_its_model_allows() {
    let mut random = StdRng::seed_from_u64(16);
    let set: Vec<Value> = (0..40).map(|_| any_restriction(&mut random)).collect();
    let table = |(number, restriction)| {
        let restriction = toml::Value::try_from(restriction).unwrap();
        format!(
            "[models.m{number}]\nbackend = 'mai'\ntarget = '{}'\nmaiagent.query_metadata = {restriction}\n",
            sandbox::CHATBOT
        )
    };
    let rig = library(Setup {
        top: "[store]\nurl = 'memory:'",
        tail: &set.iter().enumerate().map(table).collect::<String>(),
        ..Setup::default()
    })
    .await;
    let mut narrowed = 0;
    for (number, set) in set.iter().enumerate().cycle().take(1000) {
        let requested = any_restriction(&mut random);
        let mut body = json!({"model": format!("m{number}"), "input": "x", "maiagent": {"query_metadata": requested}});
        if random.random_bool(0.3) {
            body["tools"] = file_search(&[["vs_manuals", "vs_policies"][random.random_range(0..2)]]);
        }
        let reply = rig.post(body).await;
        let Some(message) = rig.vendor.take_messages().pop() else {
            assert_eq!(reply.status, 400, "{}", reply.body);
            continue;
        };
        let sent = &message.body["message"]["queryMetadata"];
        let of_both = &allowed(set) & &allowed(&requested);
        for is_generous in [false, true] {
            assert!(visible(sent, is_generous).is_subset(&of_both), "set {set}, requested {requested}, sent {sent}");
        }
        narrowed += usize::from(visible(sent, true).len() < allowed(set).len());
    }
    assert!(narrowed > 200, "only {narrowed} requests narrowed anything");
}

#[tokio::test]
async fn a_direct_search_takes_a_required_restriction_from_the_body_or_the_header() {
    let rig = library(Setup { model: "maiagent.require = ['query_metadata']", ..Setup::default() }).await;
    let path = "/v1/vector_stores/vs_manuals/search";
    let in_body = json!({"query": QUESTION, "maiagent": only(&[sandbox::MANUALS])});
    let gateway = |base| rig.client.header("x-bridge-maiagent", &only(&[base]).to_string());
    for reply in [
        rig.client.post_to(path, in_body.clone()).await,
        gateway(sandbox::MANUALS).post_to(path, json!({"query": QUESTION})).await,
    ] {
        assert_eq!(reply.body["data"][0]["filename"], "kettle-manual.pdf", "{}", reply.body);
    }
    gateway(sandbox::POLICIES).post_to(path, in_body).await.invalid("maiagent", "cannot be held");
}

#[tokio::test]
async fn a_fallback_keeps_its_own_restriction_and_its_own_requirement() {
    let vendor = Sandbox::start().await.unwrap();
    let labels =
        "maiagent.query_metadata.label_relations = { operator = 'AND', conditions = [{ label_id = 'public' }] }\n";
    let spare = |name| own_tables(name, "maiagent", &vendor.base_url(), "");
    let tail = spare("strict") + "maiagent.require = ['sender']\n" + &spare("public") + labels;
    let model = "fallbacks = ['strict', 'public']\nmaiagent.require = []\n\
                 maiagent.query_metadata.knowledge_bases = [{ knowledge_base_id = 'a' }]";
    let rig = Rig::around(vendor, Setup { model, tail: &tail, ..Setup::default() });
    rig.script_raw(503, "application/json", "{}");
    assert_eq!(rig.turn(json!({"input": "x"}), [say("ok")]).await.header("x-bridge-model"), "public");
    assert_eq!(sent_bases(&rig), ["a"]);
    assert_eq!(rig.sent()["queryMetadata"]["label_relations"]["conditions"][0]["label_id"], "public");
}

#[tokio::test]
async fn a_narrower_fallback_answers_in_either_spelling() {
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("spare", "maiagent", &vendor.base_url(), "")
        + "maiagent.queryMetadata.knowledge_bases = [{ knowledge_base_id = 'a' }]";
    let model = "fallbacks = ['spare']\n\
                 maiagent.query_metadata.knowledge_bases = [{ knowledge_base_id = 'a' }, { knowledge_base_id = 'b' }]";
    let rig = Rig::around(vendor, Setup { model, tail: &tail, ..Setup::default() });
    rig.script_raw(503, "application/json", "{}");
    rig.turn(json!({"input": "x"}), [say("ok")]).await;
    assert_eq!(sent_bases(&rig), ["a"]);
}
