//! `file_search`, and the routes under `/v1/vector_stores`.

use super::*;

fn search_call() -> Beat {
    call("file_search", json!({"query": QUESTION}))
}

fn annotations(reply: &Outcome) -> &Value {
    &reply.call()["content"][0]["annotations"]
}

#[tokio::test]
async fn maiagent_and_every_other_kind_give_the_same_items_and_citations() {
    let rig = library(Setup::default()).await;
    for (model, stream) in
        ["mai", "chat", "responses", "rebyte"].into_iter().flat_map(|model| [(model, false), (model, true)])
    {
        for include in [json!([]), json!(["file_search_call.results"])] {
            if model != "mai" {
                rig.script([search_call()]);
                rig.script([say("Monthly.")]);
            }
            let body = json!({"model": model, "input": QUESTION, "tools": file_search(&["vs_manuals"]), "include": include, "stream": stream});
            let reply = rig.post(body).await.completed();
            assert_eq!((reply.types(), reply.notices()), (vec!["file_search_call", "message"], ""), "{model}");
            let (item, citation) = (&reply.output()[0], &annotations(&reply)[0]);
            assert_eq!(
                [&citation["type"], &citation["filename"], &item["queries"][0]],
                ["file_citation", "kettle-manual.pdf", QUESTION]
            );
            if include == json!([]) {
                assert_eq!(item["results"], Value::Null);
            } else {
                assert_eq!(
                    [&item["results"][0]["text"], &item["results"][0]["file_id"]],
                    [&json!(PASSAGE), &citation["file_id"]]
                );
                let scores = if model == "mai" { [1.0, 0.5] } else { [0.0, 0.0] };
                assert_eq!([&item["results"][0]["score"], &item["results"][1]["score"]], scores);
            }
            if model == "mai" {
                assert_eq!(
                    (sent_bases(&rig), rig.sent_text()),
                    (vec![sandbox::MANUALS.to_owned()], QUESTION.to_owned())
                );
            } else {
                assert_has(&rig.last().heard, PASSAGE);
            }
        }
    }
}

#[tokio::test]
async fn a_replay_of_the_items_continues_the_conversation() {
    let rig = library(Setup::default()).await;
    let base = json!({"tools": file_search(&["vs_manuals"]), "include": ["file_search_call.results"], "store": false, "tool_choice": {"type": "file_search"}});
    let first = rig.post(with(base.clone(), json!({"input": QUESTION}))).await.completed();
    let input = [&[user(QUESTION)], first.output(), &[user("And the toaster?")]].concat();
    let second = rig.post(with(base, json!({"input": input}))).await.completed();
    assert_eq!((second.thread(), rig.sent_text().as_str()), ("continued", "And the toaster?"));
}

#[tokio::test]
async fn a_models_stores_apply_by_default_with_citations_as_links_and_at_a_fallback_too() {
    let rig = library(Setup { model: "vector_stores = ['policies']\nfallbacks = ['chat']", ..Setup::default() }).await;
    let reply = rig.post(json!({"input": QUESTION})).await.completed();
    assert_eq!((reply.types(), sent_bases(&rig)), (vec!["message"], vec![sandbox::POLICIES.to_owned()]));
    assert_eq!([&annotations(&reply)[0]["type"], &annotations(&reply)[0]["title"]], ["url_citation", "refunds.pdf"]);

    rig.script_raw(503, "application/json", "{}");
    rig.script([search_call()]);
    let chat = rig.chat(json!({"messages": [user(QUESTION)], "stream": true}), [say("Five days.")]).await;
    assert_eq!(chat.message()["annotations"][0]["url_citation"]["title"], "refunds.pdf");
    assert!(rig.last().heard.contains("five working days") && !rig.last().heard.contains(PASSAGE));
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_and_a_vendors_own_stores_pass() {
    let rig = library(Setup::default()).await;
    let with_tool = |more| json!({"input": "x", "tools": [with(file_search(&["vs_manuals"])[0].clone(), more)]});
    rig.post(with_tool(json!({"filters": {"type": "eq", "key": "a", "value": 1}})))
        .await
        .invalid("tools[0].filters", "query_metadata");
    rig.post(with_tool(json!({"vector_store_ids": []}))).await.invalid("tools[0].vector_store_ids", "at least one");
    assert_has(
        rig.post(with_tool(json!({"vector_store_ids": ["vs_manuals", "vs_x"]}))).await.refused(404, "not_found"),
        "vs_x",
    );
    assert!(rig.vendor.messages().is_empty());

    rig.turn(json!({"model": "responses", "input": "x", "tools": file_search(&["vs_at_openai"])}), [say("ok")]).await;
    assert_eq!(rig.last().body["tools"], file_search(&["vs_at_openai"]));
}

#[tokio::test]
async fn a_search_that_fails_is_a_result_for_the_model() {
    let rig = library(Setup::default()).await;
    rig.vendor.override_route(&format!("POST knowledge-bases/{}/search", sandbox::MANUALS), 500, json!({}));
    rig.script([search_call()]);
    let reply = rig
        .turn(
            json!({"model": "chat", "input": "x", "tools": file_search(&["vs_manuals"]), "stream": true}),
            [say("Sorry.")],
        )
        .await;
    assert_eq!((&reply.output()[0]["status"], annotations(&reply)), (&json!("failed"), &json!([])));
}

#[tokio::test]
async fn stores_are_listed_searched_and_paged_for_the_tenants_that_may_see_them() {
    let tail = format!("{}\nvector_stores = ['policies']", TWO_TENANTS.tail);
    let rig = library(Setup { tail: &tail, ..TWO_TENANTS }).await;
    let (all, limited) = (rig.tenant("a"), rig.tenant("b"));
    let field = |page: Outcome, pointer: &str| -> Value {
        page.body["data"].as_array().unwrap().iter().map(|entry| entry.pointer(pointer).unwrap().clone()).collect()
    };
    assert_eq!(field(all.get("/v1/vector_stores?order=asc").await, "/id"), json!(["vs_manuals", "vs_policies"]));
    assert_eq!(field(limited.get("/v1/vector_stores").await, "/id"), json!(["vs_policies"]));
    limited.get("/v1/vector_stores/vs_manuals").await.refused(404, "not_found");
    limited.post(json!({"input": "x", "tools": file_search(&["vs_manuals"])})).await.refused(404, "not_found");
    assert_eq!(all.get("/v1/vector_stores/vs_manuals").await.body["file_counts"]["total"], 3);

    let first = all.get("/v1/vector_stores/vs_manuals/files?order=asc&limit=2").await;
    let last_id = first.body["last_id"].as_str().unwrap();
    let rest = all.get(&format!("/v1/vector_stores/vs_manuals/files?order=asc&after={last_id}")).await;
    assert_eq!([&first.body["has_more"], &rest.body["has_more"]], [true, false]);
    assert_eq!(field(rest, "/attributes/filename"), json!(["保固說明.pdf"]));
    let before = all.get(&format!("/v1/vector_stores/vs_manuals/files?order=asc&before={last_id}")).await;
    assert_eq!(field(before, "/attributes/filename"), json!(["kettle-manual.pdf"]));

    let search =
        async |more| all.post_to("/v1/vector_stores/vs_manuals/search", with(json!({"query": QUESTION}), more)).await;
    let hits = json!([{"text": "Less.", "score": 0.5}, {"text": PASSAGE, "score": 1.0}]);
    rig.vendor.override_route(&format!("POST knowledge-bases/{}/search", sandbox::MANUALS), 200, hits);
    assert_eq!(field(search(json!({})).await, "/score"), json!([1.0, 0.5]));
    for narrower in [json!({"max_num_results": "1"}), json!({"ranking_options": {"score_threshold": 0.6}})] {
        assert_eq!(field(search(narrower).await, "/content/0/text"), json!([PASSAGE]));
    }
    search(json!({"filters": {"type": "eq", "key": "a", "value": 1}})).await.invalid("filters", "");
    for write in
        [all.post_to("/v1/vector_stores", json!({})).await, all.delete("/v1/vector_stores/vs_manuals/files/f").await]
    {
        assert_has(write.error(), "MaiAgent's console");
    }
}

#[tokio::test]
async fn hits_without_a_score_pass_a_threshold_and_come_from_each_store_by_rank() {
    let rig = library(Setup::default()).await;
    let ranking = json!({"max_num_results": 2, "ranking_options": {"score_threshold": 0.1}});
    let query = with(json!({"query": QUESTION}), ranking.clone());
    let direct = rig.client.post_to("/v1/vector_stores/vs_manuals/search", query).await;
    assert_eq!(direct.listed(), [PASSAGE, "The kettle has a warranty of two years."]);

    let tool = with(file_search(&["vs_manuals", "vs_policies"])[0].take(), ranking);
    rig.script([search_call()]);
    let body = json!({"model": "chat", "input": "x", "tools": [tool], "include": ["file_search_call.results"]});
    let reply = rig.turn(body, [say("Monthly.")]).await;
    let results = reply.output()[0]["results"].as_array().unwrap();
    assert_eq!(results.iter().map(|hit| &hit["filename"]).collect::<Vec<_>>(), ["kettle-manual.pdf", "refunds.pdf"]);
}

#[tokio::test]
async fn a_deleted_file_is_not_listed() {
    let rig = library(Setup::default()).await;
    let files = ["deleted", "deleting", "processing"].map(|status| json!({"filename": status, "status": status}));
    rig.vendor.override_route(&format!("GET knowledge-bases/{}/files", sandbox::MANUALS), 200, json!(files));
    let list = rig.client.get("/v1/vector_stores/vs_manuals/files").await.body;
    assert_eq!((list["data"].as_array().unwrap().len(), &list["data"][0]["status"]), (1, &json!("in_progress")));
}

#[tokio::test]
async fn check_confirms_each_knowledge_base_and_inbox() {
    for (inbox, more, failures) in
        [(sandbox::INBOX, "", 0), ("no-such-inbox", "[vector_stores.gone]\nbackend = 'mai'\ntarget = 'gone'", 2)]
    {
        let rig =
            library(Setup { model: &format!("maiagent.contacts_inbox = '{inbox}'"), tail: more, ..Setup::default() })
                .await;
        let (ok, printed) =
            run(command(rig.directory.path()).args(["check", "--live", "--config", "bridge.toml"])).await;
        assert_eq!((ok, printed.matches("FAILED").count()), (failures == 0, failures), "{printed}");
        assert_has(&printed, "vector_stores.manuals: the knowledge base exists, with 3 file(s)");
    }
}

#[tokio::test]
async fn check_confirms_the_knowledge_bases_of_a_models_restriction() {
    let entries = format!("[{{ knowledge_base_id = '{}' }}, {{ knowledge_base_id = 'gone' }}]", sandbox::MANUALS);
    let model = format!("maiagent.query_metadata.knowledge_bases = {entries}");
    let rig = Rig::with(Setup { model: &model, ..Setup::default() }).await;
    let (ok, printed) = run(command(rig.directory.path()).args(["check", "--live", "--config", "bridge.toml"])).await;
    assert!(!ok, "{printed}");
    assert_has(&printed, &format!("mai: knowledge base {}: the knowledge base exists", sandbox::MANUALS));
    assert_has(&printed, "mai: knowledge base gone: FAILED");
}

#[tokio::test]
async fn a_silent_vendor_fails_a_search_a_listing_and_a_contacts_look_up_in_time() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/api/v1", silent.local_addr().unwrap());
    let setup = Setup { base_url: Some(&url), backend: "timeouts.first_byte = '100ms'", ..Setup::default() };
    let rig = library(setup).await;
    let with_contacts = Rig::with(Setup { model: "maiagent.contacts_inbox = 'inbox'", ..setup }).await;
    for reply in [
        rig.client.get("/v1/vector_stores").await,
        rig.client.get("/v1/vector_stores/vs_manuals/files").await,
        rig.client.post_to("/v1/vector_stores/vs_manuals/search", json!({"query": "x"})).await,
        with_contacts.post(json!({"input": "x", "user": "ann"})).await,
    ] {
        assert_has(reply.refused(504, "vendor_timeout"), "timeouts.first_byte");
    }
}
