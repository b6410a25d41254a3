//! The `configuration_update` item, which changes tools, reasoning and the format from its place in a history on.

use crate::rig::*;

fn update(fields: Value) -> Value {
    with(json!({"type": "configuration_update"}), fields)
}

fn reference(name: &str) -> Value {
    json!({"type": "function", "name": name})
}

fn tool(name: &str) -> Value {
    function(name, object(json!({})))
}

#[tokio::test]
async fn a_removed_tool_is_neither_offered_nor_called_in_any_way_of_continuing() {
    let rig = Rig::of_all_kinds().await;
    let removal = update(json!({"tools": {"remove": [reference("get_order")]}}));
    for kind in ["maiagent", "rebyte", "responses", "chat"] {
        let base = json!({"model": kind, "tools": [get_order(), tool("ping")]});
        let first = rig.turn(with(base.clone(), json!({"input": [removal, user("x")]})), [say("a")]).await;
        assert_eq!((rig.last().tools, first.notices()), (vec!["ping".to_owned()], ""));
        assert_eq!(first.body["tools"].as_array().unwrap().len(), 1);
        assert_eq!(rig.client.get(&first.path("")).await.body["tools"], first.body["tools"]);

        for next in [
            json!({"conversation": first.conversation(), "input": "y"}),
            json!({"previous_response_id": first.id(), "input": "y"}),
            json!({"input": [removal, user("x"), first.output()[0], user("y")], "store": false}),
        ] {
            rig.turn(with(base.clone(), next), [say("b")]).await;
            assert_eq!(rig.last().tools, ["ping"], "{kind}");
        }
    }

    rig.script([order_call()]);
    let corrected = rig.turn(json!({"input": [removal, user("x")], "tools": [get_order()]}), [say("I cannot.")]).await;
    assert_eq!(corrected.types(), ["message"]);
    rig.post(json!({"model": "rebyte-responses", "input": [removal, user("x")]}))
        .await
        .invalid("input[0].tools", "owns its tools");
}

#[tokio::test]
async fn tools_are_added_replaced_and_restored_in_order() {
    let rig = Rig::of_all_kinds().await;
    let namespace = json!({"type": "namespace", "name": "crm", "tools": [tool("find"), tool("note")]});
    let tools = json!([tool("a"), namespace, {"type": "web_search"}]);
    let mut last = rig.turn(json!({"model": "responses", "input": "x", "tools": tools}), [say("Go on.")]).await;
    let note = with(reference("note"), json!({"namespace": "crm"}));
    let crm = json!({"type": "namespace", "name": "crm"});
    let search = json!({"type": "web_search"});
    for (change, expected) in [
        (json!({"add": [{"definition": tool("b")}], "remove": [note]}), "a crm__find b web_search"),
        (json!({"remove": [crm, search, reference("unheard_of")]}), "a b"),
        (json!({"replace": [{"reference": crm}, {"definition": tool("c")}]}), "crm__find crm__note c"),
        (json!({"replace": []}), ""),
        (json!({"add": [{"reference": reference("a")}, {"reference": search}]}), "a web_search"),
        (json!({"add": [{"definition": {"type": "web_search", "search_context_size": "low"}}]}), "a web_search"),
    ] {
        let input = json!([update(json!({"tools": change})), user("y")]);
        let next = json!({"model": "responses", "previous_response_id": last.id(), "input": input, "tools": tools});
        last = rig.turn(next, [say("Go on.")]).await;
        assert_eq!((rig.last().tools.join(" ").as_str(), last.notices()), (expected, ""));
    }
    assert_eq!(rig.last().body["tools"][1]["search_context_size"], "low");
}

#[tokio::test]
async fn a_replacement_leaves_the_models_own_tools() {
    let model = "client_tools = [{ type = 'function', name = 'own', strict = false }]";
    let rig = Rig::with(Setup { model, ..Setup::default() }).await;
    let input = json!([update(json!({"tools": {"replace": []}})), user("x")]);
    let reply = rig.turn(json!({"input": input, "tools": [get_order()]}), []).await;
    assert_eq!(rig.sent_tools(), ["own"]);
    assert_eq!(rig.client.get(&reply.path("")).await.body["tools"], reply.body["tools"]);
}

#[tokio::test]
async fn reasoning_and_a_format_hold_until_a_later_update_even_after_a_restart() {
    let setup = Setup { kinds: true, ..Setup::default() };
    let mut rig = Rig::with(setup).await;
    let base = json!({"model": "responses", "reasoning": {"effort": "low", "summary": "auto"}});
    let format = json!({"type": "json_schema", "name": "n", "strict": false, "schema": {"required": ["crates"]}});
    let change = update(json!({"reasoning": {"effort": "high"}, "text": {"format": format}}));
    let first = rig.turn(with(base.clone(), json!({"input": [change, user("x")]})), [say(r#"{"crates":1}"#)]).await;

    rig.crash_and_restart(setup);
    rig.script([say("Two.")]);
    let next = with(base.clone(), json!({"previous_response_id": first.id(), "input": "y"}));
    let second = rig.turn(next, [say(r#"{"crates":2}"#)]).await;
    assert_eq!((second.text(), &second.body["reasoning"]["effort"]), (r#"{"crates":2}"#, &json!("high")));
    assert_eq!(rig.last().body["reasoning"], json!({"effort": "high", "summary": "auto"}));
    assert_eq!(rig.last().body["text"]["format"], format);

    let at_maiagent = json!({"previous_response_id": second.id(), "input": "z"});
    let moved = rig.turn(at_maiagent, [say(r#"{"crates":3}"#)]).await;
    assert_eq!(moved.notices(), "reasoning=dropped, text.format=emulated");

    let input = json!([update(json!({"text": {"format": {"type": "text"}}})), user("z")]);
    rig.turn(with(base, json!({"previous_response_id": second.id(), "input": input})), [say("Three.")]).await;
    let body = rig.last().body;
    assert_eq!((&body["text"], &body["reasoning"]["effort"]), (&Value::Null, &json!("high")));
}

#[tokio::test]
async fn a_mistake_in_an_update_is_named() {
    let rig = Rig::start().await;
    let ask = |fields| json!({"input": [user("x"), update(fields)]});
    let method = json!({"type": "mcp", "server_label": "s", "name": "m"});
    let list_of_strings = function("f", json!({"type": "array"}));
    for (fields, param, words) in [
        (json!({"tools": {"replace": [], "add": []}}), "tools.replace", "alone"),
        (json!({"tools": {"add": [tool("a")]}}), "tools.add[0].definition", "required"),
        (
            json!({"tools": {"add": [{"definition": list_of_strings}]}}),
            "tools.add[0].definition.parameters.type",
            "object",
        ),
        (json!({"tools": {"remove": [method]}}), "tools.remove[0].name", "whole server"),
        (json!({"text": {"format": {"type": "xml"}}}), "text.format.type", "json_schema"),
    ] {
        rig.post(ask(fields)).await.invalid(&format!("input[1].{param}"), words);
    }
    let unknown = rig.turn(ask(json!({"tools": {"add": [{"reference": reference("a")}]}})), []).await;
    assert_eq!(unknown.notices(), "input[1].tools.add[0].reference=dropped");
}
