//! Any schema, any kind and any number of tools reach MaiAgent, and their calls return as declared.

use crate::rig::*;

/// Declares one tool, has the model call it with `input`, and returns the schema sent and the arguments received.
async fn round_trip(rig: &Rig, parameters: Value, input: &str) -> (Value, Outcome) {
    let beat = Beat::Call { id: None, name: "f".into(), input: input.into() };
    let reply = rig.turn(json!({"input": "x", "tools": [function("f", parameters)]}), [beat]).await;
    (rig.sent()["clientTools"][0].take(), reply)
}

fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|n| function(&format!("t{n}"), object(json!({"item_id": {"type": "integer"}})))).collect()
}

fn dispatch(name: &str, arguments: &str) -> Beat {
    call("call_listed_tool", json!({"name": name, "arguments": arguments}))
}

#[tokio::test]
async fn keys_come_back_as_declared_at_every_depth_and_values_keep_their_bytes() {
    let rig = Rig::start().await;
    let text = json!({"type": "string"});
    let number = json!({"type": "number"});
    let line = object(json!({"unitPrice": number, "SKU": text, "_private": number}));
    let schema = object(
        json!({"order_id": text, "line1": text, "X-Api-Key": text, "HTTPStatus": number, "訂單_id": {"type": "array", "items": {"type": "array", "items": line}}}),
    );
    let input = r#"{"order_id":"a_b","line_1":"\u00e9","x-api-key":"{\"in_text\":1}","http_status":12345678901234567890123,"訂單_id":[[{"unit_price":1.50,"sku":"s","_private":1e2}]]}"#;
    let (tool, reply) = round_trip(&rig, schema, input).await;
    let sent: Vec<_> = tool["inputSchema"]["properties"].as_object().unwrap().keys().collect();
    assert_eq!(sent, ["order_id", "line_1", "x-api-key", "http_status", "訂單_id"]);
    assert_eq!(
        reply.call()["arguments"],
        r#"{"order_id":"a_b","line1":"\u00e9","X-Api-Key":"{\"in_text\":1}","HTTPStatus":12345678901234567890123,"訂單_id":[[{"unitPrice":1.50,"SKU":"s","_private":1e2}]]}"#
    );
    assert_eq!(reply.notices(), "");
}

#[tokio::test]
async fn the_direct_form_survives_the_inbound_rewrite() {
    let rig = Rig::start().await;
    let declared = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$defs": {"PostAddr": {"type": "object", "description": "inner", "properties": {"zipCode": {"type": "string", "minLength": 3}}, "required": ["zipCode"]}},
        "type": "object",
        "properties": {
            "shipTo": {"anyOf": [{"$ref": "#/$defs/PostAddr"}, {"type": "null"}], "description": "Where.", "default": {"zipCode": "100"}},
            "mode": {"anyOf": [{"type": "null"}, {"type": "string", "enum": ["fastMail"]}]},
            "size": {"anyOf": [{"type": "integer"}, object(json!({"maxCm": {"type": "integer"}}))]},
        },
        "required": ["shipTo"],
        "additionalProperties": false,
    });
    let (tool, reply) =
        round_trip(&rig, declared, r#"{"ship_to":{"zip_code":"100"},"mode":null,"size":{"max_cm":3}}"#).await;
    let branches = json!([{"type": "integer"}, object(json!({"max_cm": {"type": "integer"}}))]);
    let expected = json!({
        "type": "object",
        "properties": {
            "ship_to": {
                "description": r#"Where. Schema also says: {"default":{"zipCode":"100"}}"#,
                "type": ["object", "null"],
                "properties": {"zip_code": {"type": "string", "minLength": 3, "description": r#"Schema also says: {"minLength":3}"#}},
                "required": ["zip_code"],
            },
            "mode": {"type": ["string", "null"], "enum": ["fastMail", null]},
            "size": {"anyOf": branches, "description": format!("Schema also says: {}", json!({"anyOf": branches}))},
        },
        "required": ["ship_to"],
        "additionalProperties": false,
    });
    assert_eq!(tool["inputSchema"], expected);
    assert_eq!(reply.arguments(), json!({"shipTo": {"zipCode": "100"}, "mode": null, "size": {"maxCm": 3}}));
}

#[tokio::test]
async fn what_cannot_be_restored_travels_packed_with_its_whole_schema() {
    let rig = Rig::start().await;
    let text = json!({"type": "string"});
    let arguments = r#"{"my_var": {"MY_VAR": 1.50, "myVar": [2]}}"#;
    for schema in [
        json!({"type": "object"}),
        object(json!({"env": {"type": "object", "additionalProperties": text}})),
        object(json!({"env": object(json!({}))})),
        object(json!({"anything": {}})),
        object(json!({"list": {"type": "array"}})),
        object(json!({"order_id": text, "orderId": text})),
        object(json!({"a": {"anyOf": [object(json!({"a_b": text})), object(json!({"aB": text}))]}})),
        object(json!({"child": {"$ref": "#"}})),
        object(json!({"far": {"$ref": "https://schemas.invalid/a.json"}})),
        object(json!({"pair": {"type": "array", "prefixItems": [text], "items": text}})),
        object(json!({"fixed": {"const": {"a_b": 1}}})),
        object(json!({"long": {"type": "string", "description": "x".repeat(4000)}})),
        object(json!({"long": {"type": "string", "description": "字".repeat(700)}})),
    ] {
        let (tool, reply) = round_trip(&rig, schema.clone(), &json!({"arguments": arguments}).to_string()).await;
        assert_eq!((&reply.call()["arguments"], reply.notices()), (&json!(arguments), "tools[0]=packed"), "{schema}");
        assert_eq!(tool["inputSchema"]["required"], json!(["arguments"]));
        assert!(tool["description"].as_str().unwrap().ends_with(&schema.to_string()));
    }
}

#[tokio::test]
async fn a_schema_stays_direct_up_to_exactly_the_vendors_limit() {
    let rig = Rig::start().await;
    let frame = r#"{"type": "object", "properties": {"a": {"type": "string", "description": ""}}}"#.len();
    for (length, notices) in [(4000, ""), (4001, "tools[0]=packed")] {
        let schema = object(json!({"a": {"type": "string", "description": "x".repeat(length - frame)}}));
        assert_eq!(round_trip(&rig, schema, "{}").await.1.notices(), notices);
    }
}

#[tokio::test]
async fn twenty_tools_go_direct_and_five_hundred_are_all_reachable() {
    let rig = Rig::start().await;
    assert_eq!(rig.turn(json!({"input": "x", "tools": numbered(20)}), []).await.notices(), "");
    assert_eq!(rig.sent_tools().last().unwrap(), "t19");

    let first = rig.turn(json!({"input": "x", "tools": numbered(500)}), [dispatch("t499", r#"{"item_id": 7}"#)]).await;
    assert_eq!(
        (&first.call()["name"], first.arguments(), first.notices()),
        (&json!("t499"), json!({"item_id": 7}), "tools=dispatched")
    );
    let catalogue = rig.sent()["clientTools"][19]["description"].as_str().unwrap().to_owned();
    let listed = catalogue.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let listed: Vec<Value> = listed.map(|tool| with(json!({"type": "function"}), tool)).collect();
    assert_eq!(listed, numbered(500)[19..]);

    rig.turn(json!({"previous_response_id": first.id(), "input": [output(first.call(), "r")]}), []).await;
    assert_eq!(
        rig.sent_text(),
        "Execution result for tool call_listed_tool (toolCallId: v1):\n```\nr\n```\nThat answers your call to t499 with:\n```\n{\"item_id\":7}\n```"
    );
}

#[tokio::test]
async fn forced_and_recently_used_tools_keep_the_direct_places_and_the_rest_stay_put() {
    let rig = Rig::start().await;
    let places = |last: &[&str]| -> Vec<String> {
        let last = last.iter().chain(&["call_listed_tool"]).map(|name| (*name).to_owned());
        (0..20 - last.clone().count()).map(|n| format!("t{n}")).chain(last).collect()
    };
    let first = rig.turn(json!({"input": "x", "tools": numbered(40)}), [dispatch("t30", "{}")]).await;
    assert_eq!(rig.sent_tools(), places(&[]));
    let next = |last: &Outcome| json!({"previous_response_id": last.id(), "input": [output(last.call(), "r")]});
    let second = rig.turn(next(&first), [call("t3", json!({}))]).await;
    assert_eq!(rig.sent_tools(), places(&["t30"]));
    let third = rig.turn(next(&second), [dispatch("t30", r#"{"itemId": 1}"#)]).await;
    assert_eq!((rig.sent_tools(), third.arguments()), (places(&["t30"]), json!({"item_id": 1})));
    rig.turn(with(next(&third), json!({"tool_choice": {"type": "function", "name": "t39"}})), [call("t39", json!({}))])
        .await;
    assert_eq!(rig.sent_tools(), places(&["t30", "t39"]));

    let replay =
        json!({"tools": numbered(40), "store": false, "input": [user("x"), first.call(), output(first.call(), "r")]});
    rig.turn(replay, []).await;
    assert_eq!(rig.sent_tools(), places(&["t30"]));
}

#[tokio::test]
async fn namespaced_and_custom_tools_return_in_the_form_declared() {
    let rig = Rig::start().await;
    let edit = json!({"type": "custom", "name": "edit", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}});
    let tools = json!([{"type": "namespace", "name": "shop", "description": "The shop.", "tools": [get_order(), edit]}, {"type": "custom", "name": "edit"}]);
    let patch = "*** Begin\n\"a_b\": \\1";
    for stream in [false, true] {
        let beats = [
            call("shop__get_order", json!({"order_id": "A1"})),
            call("shop__edit", json!({"input": ""})),
            call("edit", json!({"input": patch})),
        ];
        let first = rig.turn(json!({"input": "x", "tools": tools, "stream": stream}), beats).await;
        assert_has(
            rig.sent()["clientTools"][1]["description"].as_str().unwrap(),
            "About shop: The shop.\n\nThe input must follow this lark grammar:\nstart",
        );
        assert_eq!(first.notices(), "tools[0].tools[1].format=unchecked");
        let outline: Vec<_> = first
            .output()
            .iter()
            .map(|c| json!([c["type"], c["namespace"], c["name"], c["arguments"], c["input"]]))
            .collect();
        let expected = json!([
            ["function_call", "shop", "get_order", r#"{"order_id":"A1"}"#, null],
            ["custom_tool_call", "shop", "edit", null, ""],
            ["custom_tool_call", null, "edit", null, patch],
        ]);
        assert_eq!(json!(outline), expected);

        let outputs = first
            .output()
            .iter()
            .map(|call| with(output(call, "r"), json!({"type": format!("{}_output", call["type"].as_str().unwrap())})));
        let input: Vec<_> = [user("x")].into_iter().chain(first.output().to_vec()).chain(outputs).collect();
        assert_eq!(rig.turn(json!({"input": input, "tools": tools}), []).await.thread(), "continued");
        assert_has(&rig.sent_text(), "Execution result for tool shop__edit");
    }
}

#[tokio::test]
async fn long_illegal_reserved_and_colliding_names_get_stable_aliases() {
    let rig = Rig::start().await;
    let tool = |name: &str| json!({"type": "function", "name": name});
    let namespace = "n".repeat(40);
    let long = "f".repeat(29);
    let tools = json!([
        {"type": "namespace", "name": namespace, "tools": [tool(&format!("{long}a")), tool(&format!("{long}b"))]},
        {"type": "namespace", "name": "a", "tools": [tool("b")]},
        tool("a__b"), tool("files.read"), tool("files/read"), tool("查詢"), tool("call_listed_tool"), tool(&"x".repeat(100)),
    ]);
    assert_has(rig.turn(json!({"input": "x", "tools": tools}), []).await.notices(), "tools[3].name=aliased");
    let sent = rig.sent_tools();
    assert!(
        sent[0].contains(&format!("{long}a")) && sent[3] == "a__b" && sent[4].starts_with("files_read_"),
        "{sent:?}"
    );
    assert_eq!(rig.sent()["clientTools"][6]["description"], "Also known as 查詢.");

    let reversed: Vec<_> = tools.as_array().unwrap().iter().rev().collect();
    let reply = rig.turn(json!({"input": "x", "tools": reversed}), sent.iter().map(|name| call(name, json!({})))).await;
    let names: Vec<_> = reply
        .output()
        .iter()
        .map(|call| format!("{}/{}", call["namespace"].as_str().unwrap_or_default(), call["name"].as_str().unwrap()))
        .collect();
    let plain = ["a/b", "/a__b", "/files.read", "/files/read", "/查詢", "/call_listed_tool"].map(str::to_owned);
    assert_eq!(
        names,
        [
            &[format!("{namespace}/{long}a"), format!("{namespace}/{long}b")][..],
            &plain,
            &[format!("/{}", "x".repeat(100))]
        ]
        .concat()
    );
}

#[tokio::test]
async fn tools_are_counted_after_flattening() {
    let rig = Rig::start().await;
    let tools = json!([{"type": "namespace", "name": "shop", "tools": numbered(21)}]);
    let reply = rig.turn(json!({"input": "x", "tools": tools}), [dispatch("shop__t20", "")]).await;
    assert_eq!(
        (&reply.call()["namespace"], &reply.call()["name"], reply.arguments()),
        (&json!("shop"), &json!("t20"), json!({}))
    );
}

#[tokio::test]
async fn tools_that_input_items_bring_join_the_list_and_are_inherited() {
    let mut rig = Rig::start().await;
    let search = json!({"type": "tool_search", "execution": "client", "description": "Find tools.", "parameters": object(json!({"max_hits": {"type": "integer"}}))});
    let opening = [json!({"type": "additional_tools", "role": "developer", "tools": [search]}), user("x")];
    let first =
        rig.turn(json!({"input": opening, "stream": true}), [call("tool_search", json!({"max_hits": 2}))]).await;
    let asked = first.call();
    assert_eq!(
        json!([asked["type"], asked["execution"], asked["arguments"]]),
        json!(["tool_search_call", "client", {"max_hits": 2}])
    );

    let loaded =
        json!([{"type": "namespace", "name": "shop", "tools": [with(get_order(), json!({"defer_loading": true}))]}]);
    let found =
        json!({"type": "tool_search_output", "execution": "client", "call_id": asked["call_id"], "tools": loaded});
    let second = rig
        .turn(
            json!({"input": [opening[0], opening[1], asked, found]}),
            [call("shop__get_order", json!({"order_id": "A1"}))],
        )
        .await;
    assert_eq!(
        rig.sent_text(),
        "Execution result for tool tool_search (toolCallId: v1):\n```\nNow available: shop.get_order\n```"
    );

    rig.crash_and_restart(Setup::default());
    rig.turn(json!({"previous_response_id": second.id(), "input": [output(second.call(), "r")]}), []).await;
    assert_eq!(
        (rig.sent_tools(), rig.conversations().len()),
        (vec!["tool_search".to_owned(), "shop__get_order".to_owned()], 1)
    );
}

#[tokio::test]
async fn bad_schemas_are_handled_or_refused_within_the_limits() {
    let rig = Rig::start().await;
    let chain = |length: usize, link: &dyn Fn(Value) -> Value| {
        let definition = |n| {
            (
                format!("d{n}"),
                if n == length {
                    json!({"type": "string"})
                } else {
                    link(json!({"$ref": format!("#/$defs/d{}", n + 1)}))
                },
            )
        };
        with(
            object(json!({"a": {"$ref": "#/$defs/d0"}})),
            json!({"$defs": (0..=length).map(definition).collect::<Value>()}),
        )
    };
    let ask = |schema: &Value, strict: bool| json!({"input": "x", "tools": [with(function("f", schema.clone()), json!({"strict": strict}))]});
    let packed = |arguments: Value| call("f", json!({"arguments": arguments.to_string()}));
    for schema in [
        chain(15, &|next| json!({"allOf": [next, next, next, next, next]})),
        chain(15, &|next| json!({"anyOf": [next, next, next, next, next]})),
        chain(7, &|next| json!({"oneOf": [next, {"not": {"anyOf": [next, next, next, true]}}]})),
        chain(31, &|next| next),
    ] {
        rig.script([packed(json!({"a": 1}))]);
        assert_eq!(
            rig.turn(ask(&schema, true), [packed(json!({"a": "text"}))]).await.arguments(),
            json!({"a": "text"})
        );
    }

    // A recursive union, at the deepest that both limits allow.
    let node = |kind: u8| object(json!({"child": {"$ref": "#"}, "kind": {"const": kind}}));
    let tree = (0..27).fold(json!({"anyOf": [node(0), node(1), node(2)]}), |inner, _| json!({"allOf": [inner]}));
    let nested =
        |depth: usize, leaf: Value| packed((0..depth).fold(leaf, |child, _| json!({"child": child, "kind": 2})));
    for (wrong, fault) in [
        (nested(64, json!(1)), "does not match the schema"),
        (nested(64, json!({})), "64 levels"),
        (nested(1, json!(1)), "at #/child"),
    ] {
        rig.script([wrong]);
        rig.turn(ask(&tree, true), [nested(63, json!({}))]).await;
        assert_has(&rig.sent_text(), fault);
    }

    let pattern = |pattern: &str| object(json!({"a": {"type": "string", "pattern": pattern}}));
    for costly in ["^(a+)+$", r"^(?=(a+)+\1$)"] {
        rig.script([call("f", json!({"a": format!("{}!", "a".repeat(5000))}))]);
        rig.turn(ask(&pattern(costly), true), [say("Giving up.")]).await;
        assert_has(&rig.sent_text(), "The call to f is wrong");
    }

    let patterns: Value = (0..257).map(|n| (format!("p{n}"), json!({"pattern": format!("^{n}$")}))).collect();
    let elsewhere = Sandbox::start().await.unwrap();
    for (schema, words) in [
        (object(json!({"a": {"$ref": elsewhere.base_url()}})), "never fetched"),
        (object(json!({"a": {"$ref": "other.json"}})), "never fetched"),
        (object(json!({"a": {"$ref": "#/$defs/missing"}})), "points at nothing"),
        (pattern("((a{1000}){1000}){1000}"), "cannot be checked"),
        (pattern(&"a".repeat(5000)), "4096 characters"),
        (object(patterns), "256 distinct patterns"),
        (chain(32, &|next| next), "more than 32 schemas"),
        (chain(5000, &|next| json!({"allOf": [next, next]})), "more than 32 schemas"),
        (json!({"allOf": [{"$ref": "#"}]}), "leads back to itself"),
        (chain(1000, &|next| json!({"items": next})), "1000 $refs"),
        (object(json!({"a": {"$id": "inner", "items": {"$ref": "#"}}})), "at its root only"),
    ] {
        rig.post(ask(&schema, true)).await.invalid("tools[0].parameters", words);
        rig.turn(ask(&schema, false), []).await;
        let format = json!({"format": {"type": "json_schema", "name": "n", "schema": schema}});
        rig.post(json!({"input": "x", "text": format})).await.invalid("text.format.schema", words);
    }
    assert_eq!(elsewhere.connections(), 0);

    for (depth, param, words) in [(65, "tools[0].parameters", "64 levels"), (100_000, "", "limits.nesting")] {
        let schema = format!("{}{{}}{}", r#"{"not":"#.repeat(depth - 1), "}".repeat(depth - 1));
        let body = format!(
            r#"{{"model":"mai","input":"x","tools":[{{"type":"function","name":"f","parameters":{schema}}}]}}"#
        );
        rig.client.send("POST", "/v1/responses", body).await.invalid(param, words);
    }
    rig.turn(ask(&chain(990, &|next| (0..28).fold(next, |inner, _| json!({"items": inner}))), true), []).await;
    rig.post(ask(&json!({"description": "x".repeat(1 << 20)}), false))
        .await
        .invalid("tools[0].parameters", "limit is 1048576");
    rig.post(json!({"input": "x", "tools": numbered(2049)})).await.invalid("tools", "at most 2048 tools");
}
