//! Each mistake in a file is reported with its place and the way out.

use crate::rig::*;

const BASE: &str = "[backends.mai]\nkind = 'maiagent'\nbase_url = 'http://127.0.0.1:1'\napi_key_env = 'VENDOR_KEY'\n\n\
                    [models.m]\nbackend = 'mai'\ntarget = 'bot'\n";

async fn check(config: &str) -> (bool, String) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("b.toml"), config).unwrap();
    run(command(home.path()).args(["check", "--config", "b.toml"])).await
}

/// Checks a tool of the model with these `parameters`, written as an inline table.
async fn check_tool(parameters: &Value, strict: bool) -> (bool, String) {
    let parameters = toml::Value::try_from(parameters).unwrap();
    check(&format!("{BASE}[[models.m.client_tools]]\ntype = 'function'\nname = 'f'\ndescription = 'd'\nstrict = {strict}\nparameters = {parameters}")).await
}

fn closed(properties: Value) -> Value {
    let names: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": names, "additionalProperties": false})
}

#[tokio::test]
async fn every_example_in_config_is_valid() {
    let home = tempfile::tempdir().unwrap();
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap();
    let examples: Vec<_> = examples
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "toml"))
        .collect();
    let all: String = examples.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    KINDS.iter().for_each(|kind| assert_has(&all, &format!("kind = \"{kind}\"")));
    for example in examples {
        let mut check = command(home.path());
        let (ok, printed) = run(check
            .args(["check", "--config"])
            .arg(example)
            .envs(
                ["MAIAGENT_API_KEY", "REBYTE_API_KEY", "DIFY_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"]
                    .map(|name| (name, "a")),
            )
            .env("CONSOLE_KEY", "b"))
        .await;
        assert!(ok, "{printed}");
    }
}

#[tokio::test]
async fn a_mistake_is_reported_with_its_place_and_the_way_out() {
    let changed = |from: &str, to: &str| BASE.replace(from, to);
    let before = |text: &str| format!("{text}\n{BASE}");
    let after = |text: &str| format!("{BASE}{text}");
    let tool = |fields: &str| after(&format!("[[models.m.client_tools]]\n{fields}"));
    for (config, place, words) in [
        (String::new(), "b.toml:", "add a [models.NAME] table"),
        (before("lisen = 'x'"), "b.toml:1:1:", "expected one of `listen`"),
        (before("listen = '8080'"), "b.toml:1:10:", "like 127.0.0.1:8080"),
        (before("default_model = 'x'"), "b.toml:1:17:", "choose from m"),
        (before("fetch_hosts = ['https://a.example/']"), "b.toml:1:16:", "one exact name"),
        (before("store.url = 'postgres://:hunter2@cache'"), "b.toml:1:13:", "sqlite:PATH"),
        (before("store.url = 'sqlite:~/b.db'"), "b.toml:1:13:", "whole path"),
        (changed("models.m", "models.gpt-4.1"), "b.toml:6:15:", "needs quotes"),
        (changed(":1'", ":1/chatbots/x/completions/'"), "b.toml:3:12:", "before /chatbots/"),
        (changed("api_key_env = 'VENDOR_KEY'", "api_key = 'hunter2'"), "b.toml:4:1:", "keys never go in this file"),
        (changed("api_key_env = 'VENDOR_KEY'", r#"api_key_file = "C:\Users\k""#), "b.toml:4:21:", "single quotes"),
        (changed("api_key_env = 'VENDOR_KEY'", r#"api_key_file = "keys\new""#), "b.toml:4:16:", "single quotes"),
        (before("store.retention = 30"), "b.toml:1:19:", "with its unit"),
        (before("store.max_size = '1KiB'"), "b.toml:1:18:", "at least"),
        (before("stream.heartbeat = '0s'"), "b.toml:1:20:", "above zero"),
        (
            after("[tenants.a]\napi_key_env = 'VENDOR_KEY'\nmcp_hosts = ['a.example']"),
            "b.toml:11:14:",
            "top of the file",
        ),
        (after("maiagent.shared_memory = 1"), "b.toml:6:9:", "maiagent.shared_memory: write true or false"),
        (before("[tenants.a]"), "b.toml:1:10:", "needs api_key_env or api_key_file"),
        (
            before("tenants = { a.api_key_env = 'VENDOR_KEY', b.api_key_env = 'VENDOR_KEY' }"),
            "",
            "give each tenant its own",
        ),
        (changed("'maiagent'", "'openai'"), "b.toml:2:8:", "expected one of `maiagent`"),
        (changed("http://", "http://me:hunter2@"), "b.toml:3:12:", "no user or fragment"),
        (changed("http://", ""), "b.toml:3:12:", "http or https URL"),
        (changed("VENDOR_KEY", "UNSET"), "b.toml:4:15:", "UNSET is not set"),
        (changed("VENDOR_KEY", "abc.hunter2"), "b.toml:4:15:", "not the key"),
        (changed("api_key_env = 'VENDOR_KEY'", "api_key = 'hunter2'"), "b.toml:4:1:", "`api_key_env`"),
        (changed("api_key_env", "api_key_file"), "b.toml:4:16:", "cannot read VENDOR_KEY"),
        (changed("\n\n", "\nca_file = 'b.toml'\n"), "b.toml:1:11:", "no PEM certificate"),
        (changed("backend = 'mai'", "backend = 'mia'"), "b.toml:7:11:", "choose from mai"),
        (changed("'bot'", "'../bot'"), "b.toml:8:10:", "id alone"),
        (changed("target = 'bot'", ""), "b.toml:6:9:", "needs a target; write the chatbot's id"),
        (after("maigent.sender = 'x'"), "b.toml:9:1:", "`history`, `maiagent`"),
        (after("maiagent.sendr = 'x'"), "b.toml:6:9:", "models.m.maiagent.sendr: expected sender"),
        (tool("name = 'f'"), "b.toml:9:1:", "client_tools[0].type: write \"function\""),
        (tool("type = 'function'\nparamters = {}"), "b.toml:9:1:", "paramters: unknown key"),
        (tool("type = 'function'\nname = 'a.b'"), "b.toml:9:1:", "name: write 1 to 64"),
        (tool("type = 'function'\nname = 'f'"), "b.toml:9:1:", "description: say"),
        (tool("type = 'function'\nname = 'f'\ndescription = 'd'"), "b.toml:9:1:", "parameters: give a schema"),
        (
            after(&"[[models.m.client_tools]]\ntype = 'custom'\nname = 'f'\n".repeat(2)),
            "b.toml:6:9:",
            "client_tools[1].name: an earlier tool",
        ),
    ] {
        let (ok, printed) = check(&config).await;
        assert!(
            !ok && printed.starts_with(&format!("error: {place}")) && !printed.contains("hunter2"),
            "{config}\n{printed}"
        );
        assert_has(&printed, words);
    }
}

#[tokio::test]
async fn a_file_saved_on_windows_works_with_paths_relative_to_itself() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let folder = home.path().join("etc");
    let config = format!("\u{feff}store.url = 'sqlite:state/b.db'\n{BASE}instructions = '''\none\ntwo'''\n")
        .replace("api_key_env = 'VENDOR_KEY'", "api_key_file = 'key.txt'")
        .replace("http://127.0.0.1:1", &vendor.base_url())
        .replace("bot", sandbox::CHATBOT);
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("b.toml"), config.replace('\n', "\r\n")).unwrap();
    std::fs::write(folder.join("key.txt"), format!("\u{feff}{}\r\n", sandbox::KEY)).unwrap();
    let bridge =
        Process::start(command(home.path()).args(["serve", "--config", "etc/b.toml", "--listen", "localhost:0"]));
    Client::new(&bridge.address).post(json!({"model": "m", "input": "x"})).await.completed();
    assert_has(vendor.messages()[0].body["message"]["content"].as_str().unwrap(), "\none\ntwo\n");
    assert!(folder.join("state/b.db").exists());
}

#[tokio::test]
async fn a_vendors_url_is_read_as_people_write_it() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("r.json"), r#"{"model":"m","input":"x"}"#).unwrap();
    let maiagent =
        ["", "/", "/api", "/api/", "/api/v1/"].map(|path| ("maiagent", path, "/api/v1/chatbots/bot/completions/"));
    let chat = ["", "/v1/", "/v1/chat/completions"].map(|path| ("chat", path, "/v1/chat/completions"));
    let kept = [("chat", "/chat/completions", "/chat/completions"), ("responses", "/openai", "/openai/responses")];
    for (kind, path, sent) in maiagent.into_iter().chain(chat).chain(kept) {
        std::fs::write(
            home.path().join("b.toml"),
            BASE.replace("maiagent", kind).replace(":1'", &format!(":1{path}'")),
        )
        .unwrap();
        let (_, printed) = run(command(home.path()).args(["explain", "--config", "b.toml", "r.json"])).await;
        assert_has(&printed, &format!("\"http://127.0.0.1:1{sent}\""));
    }
}

/// The parser lists a table's keys when it meets an unknown one.
#[tokio::test]
async fn the_schema_is_current_describes_each_setting_and_admits_every_example() {
    let printed = run(command(&std::env::temp_dir()).arg("schema")).await.1;
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/config/schema.json");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &printed).unwrap();
    }
    assert!(printed == std::fs::read_to_string(path).unwrap(), "run UPDATE_DOCS=1 cargo test");
    let schema: Value = serde_json::from_str(&printed).unwrap();
    let mut tables = vec![&schema];
    while let Some(table) = tables.pop() {
        tables.extend(table.get("additionalProperties"));
        for (name, setting) in table["properties"].as_object().into_iter().flatten() {
            assert!(setting["description"].is_string(), "{name} has no description");
            tables.push(setting);
        }
    }
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|path| path.extension().is_some_and(|kind| kind == "toml")) {
        jsonschema::validate(&schema, &toml::from_str(&std::fs::read_to_string(file).unwrap()).unwrap()).unwrap();
    }
    for wrong in
        [BASE.replace("maiagent", "other"), BASE.replace("target", "tagret"), format!("stream.hold = 3\n{BASE}")]
    {
        assert!(!jsonschema::is_valid(&schema, &toml::from_str(&wrong).unwrap()), "{wrong}");
    }
}

#[tokio::test]
async fn the_strict_subset_names_the_path_of_each_broken_rule() {
    let text = || json!({"type": "string"});
    let typed = |kind: &str, more: Value| closed(json!({"a": with(json!({"type": kind}), more)}));
    let without = |keyword: &str| {
        closed(json!({"a": text()}))
            .as_object()
            .unwrap()
            .clone()
            .into_iter()
            .filter(|(key, _)| key != keyword)
            .collect::<Value>()
    };
    let at = |path: &str| format!(".properties.a{path}");
    for (schema, path, words) in [
        (json!({"anyOf": [closed(json!({}))]}), ".type".into(), "root must have"),
        (without("properties"), ".properties".into(), "must have this"),
        (without("required"), ".required".into(), "must have this"),
        (
            closed(json!({"a": {"anyOf": [without("additionalProperties")]}})),
            at(".anyOf[0].additionalProperties"),
            "must have this",
        ),
        (
            with(closed(json!({})), json!({"additionalProperties": true})),
            ".additionalProperties".into(),
            "must be false",
        ),
        (with(closed(json!({"a": text()})), json!({"required": []})), ".required".into(), "list \"a\" too"),
        (with(closed(json!({"a": text()})), json!({"required": ["a", "a"]})), ".required".into(), "exactly once"),
        (
            with(closed(json!({})), json!({"$schema": "https://json-schema.org/draft/2020-12/schema"})),
            ".$schema".into(),
            "draft-07",
        ),
        (with(closed(json!({})), json!({"$defs": {"d": {"enum": ["x"]}}})), ".$defs.d".into(), "exactly one of"),
        (typed("string", json!({"anyOf": [text()]})), at(""), "exactly one of"),
        (closed(json!({"a": {"anyOf": []}})), at(".anyOf"), "at least one"),
        (closed(json!({"a": {"$ref": "#/properties/b"}})), at(".$ref"), "root's $defs"),
        (closed(json!({"a": {"$ref": "#/$defs/missing"}})), at(".$ref"), "nothing is defined"),
        (closed(json!({"a": {"type": ["string", "integer"]}})), at(".type"), "one type and"),
        (closed(json!({"a": {"type": ["string"]}})), at(".type"), "as a string"),
        (typed("text", json!({})), at(".type"), "choose from"),
        (typed("array", json!({})), at(".items"), "must have this"),
        (typed("array", json!({"items": [text()]})), at(".items"), "must be a table"),
        (typed("string", json!({"default": "x"})), at(".default"), "outside the strict subset"),
        (typed("string", json!({"title": "x"})), at(".title"), "outside the strict subset"),
        (closed(json!({"a": {"oneOf": [text()]}})), at(".oneOf"), "outside the strict subset"),
        (typed("string", json!({"format": "uri"})), at(".format"), "date-time"),
        (typed("string", json!({"minLength": -1})), at(".minLength"), "whole number"),
        (typed("string", json!({"minItems": 1})), at(".minItems"), "for type array"),
        (typed("string", json!({"pattern": "("})), "".into(), "#/properties/a/pattern"),
        (typed("number", json!({"multipleOf": 0})), at(".multipleOf"), "above zero"),
        (typed("number", json!({"minimum": "1"})), at(".minimum"), "finite number"),
        (typed("string", json!({"enum": ["x", "x"]})), at(".enum"), "each value once"),
        (typed("integer", json!({"const": "x"})), at(".const"), "declared type"),
    ] {
        let (ok, printed) = check_tool(&schema, true).await;
        assert!(!ok, "{schema}");
        assert_has(&printed, &format!("models.m.client_tools[0].parameters{path}: "));
        assert_has(&printed, words);
        assert!(check_tool(&schema, false).await.0, "{schema}");
    }
}

#[tokio::test]
async fn the_strict_subset_holds_each_limit_exactly() {
    let enumeration = |values: Vec<String>| closed(json!({"a": {"type": "string", "enum": values}}));
    let nested = |levels: usize| {
        closed(
            json!({"a": (2..levels).fold(json!({"type": "string"}), |items, _| json!({"type": "array", "items": items}))}),
        )
    };
    let properties = |count: usize| closed((0..count).map(|n| (format!("p{n}"), json!({"type": "null"}))).collect());
    let values = |count: usize| enumeration((0..count).map(|n| n.to_string()).collect());
    let characters = |count: usize| closed(json!({"a": {"type": "string", "const": "x".repeat(count - 1)}}));
    let large_enum =
        |count: usize| enumeration((0..250).map(|n| format!("{n:04}")).chain(["x".repeat(count - 1000)]).collect());
    let limits: [(&dyn Fn(usize) -> Value, usize); 5] =
        [(&nested, 10), (&properties, 5000), (&values, 1000), (&characters, 120_000), (&large_enum, 15_000)];
    for (schema, limit) in limits {
        let (ok, printed) = check_tool(&schema(limit), true).await;
        assert!(ok, "{printed}");
        let (ok, printed) = check_tool(&schema(limit + 1), true).await;
        assert!(!ok && printed.contains(&format!(" {limit} ")), "{printed}");
    }

    let node = json!({"anyOf": [{"$ref": "#"}, {"$ref": "#/definitions/id"}], "description": "d"});
    let accepted = with(
        closed(json!({"node": node, "note": {"type": ["string", "null"], "maxLength": 9, "pattern": "^a"}})),
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"id": {"type": "string", "format": "uuid"}}}),
    );
    let (ok, printed) = check_tool(&accepted, true).await;
    assert!(ok, "{printed}");
}
