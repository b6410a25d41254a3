//! A limited tenant walks every route. The routes are read from the source, so a new one fails until it has a row here.

use std::collections::BTreeSet;
use std::path::Path;

use crate::rig::*;

/// What a request is for.
#[derive(Clone, Copy)]
enum Ask {
    /// It names something that only the other tenant may reach, and is refused.
    Forbidden(&'static str),
    /// It is served, and shows nothing of that.
    Allowed(&'static str),
    /// It takes a turn's body, and is sent each of [`forbidden_turns`].
    Turn(&'static str),
    /// It is sent those too, over a WebSocket.
    Socket,
    /// The line is no route. It leads to other lines, or to an error.
    NoRoute,
}

use Ask::{Allowed, Forbidden, NoRoute, Socket, Turn};

/// Each file with its lines that route. Deletions come after the requests that need their objects.
const ROUTES: &[(&str, &[(&str, Ask)])] = &[
    (
        "server/routes.rs",
        &[
            (r#"(Surface::Api, ["inspect", rest @ ..]) if is_get"#, Forbidden("GET /inspect/turns")),
            (r#"(Surface::Api, ["metrics"])"#, Forbidden("GET /metrics")),
            ("(Surface::Api, _)", NoRoute),
        ],
    ),
    (
        "api/mod.rs",
        &[
            (r#"["chat", "completions", rest @ ..]"#, NoRoute),
            (r#"["responses", rest @ ..]"#, NoRoute),
            (r#"["messages", rest @ ..]"#, NoRoute),
            (r#"["conversations", rest @ ..]"#, NoRoute),
            (r#"["embeddings"]"#, NoRoute),
            (r#"["end_users", ..]"#, NoRoute),
            (r#"["files", rest @ ..]"#, NoRoute),
            (r#"["vector_stores", rest @ ..]"#, NoRoute),
            (r#"["models", rest @ ..]"#, Allowed("GET /v1/models")),
        ],
    ),
    (
        "api/embeddings.rs",
        &[("if request.method() != Method::POST {", Forbidden("POST /openai/deployments/secret/embeddings"))],
    ),
    ("api/models.rs", &[("if routed_method(&request) != Method::GET {", Forbidden("GET /v1/models/secret"))]),
    (
        "api/end_users.rs",
        &[("Method::GET", Allowed("GET /v1/end_users/ann")), ("Method::DELETE", Allowed("DELETE /v1/end_users/ann"))],
    ),
    (
        "api/vector_stores.rs",
        &[
            ("([], Method::GET)", Allowed("GET /v1/vector_stores")),
            ("([id], Method::GET)", Forbidden("GET /v1/vector_stores/vs_secret")),
            (r#"([id, "search"], Method::POST)"#, Forbidden("POST /v1/vector_stores/vs_secret/search")),
            (r#"([id, "files"], Method::GET)"#, Forbidden("GET /v1/vector_stores/vs_secret/files")),
            (r#"([id, "files", file_id], Method::GET)"#, Forbidden("GET /v1/vector_stores/vs_secret/files/{document}")),
            ("(_, Method::GET)", NoRoute),
        ],
    ),
    (
        "api/responses/mod.rs",
        &[
            ("([], Method::POST)", Turn("/v1/responses")),
            ("([], Method::GET) if request.headers().contains_key(UPGRADE)", Socket),
            (r#"(["compact"], Method::POST)"#, Turn("/v1/responses/compact")),
            (r#"(["input_tokens"], Method::POST)"#, Turn("/v1/responses/input_tokens")),
            (r#"([id, "cancel"], Method::POST)"#, Forbidden("POST /v1/responses/{response}/cancel")),
            (r#"([id, "input_items"], Method::GET)"#, Forbidden("GET /v1/responses/{response}/input_items")),
            ("([id], Method::GET)", Forbidden("GET /v1/responses/{response}")),
            ("([id], Method::DELETE)", Forbidden("DELETE /v1/responses/{response}")),
        ],
    ),
    (
        "api/chat/mod.rs",
        &[
            ("([], Method::POST)", Turn(CHAT)),
            ("([id], Method::GET)", Forbidden("GET /v1/chat/completions/{completion}")),
            ("([id], Method::DELETE)", Forbidden("DELETE /v1/chat/completions/{completion}")),
        ],
    ),
    (
        "api/messages/mod.rs",
        &[
            ("([], Method::POST)", Turn("/v1/messages")),
            (r#"(["count_tokens"], Method::POST)"#, Turn("/v1/messages/count_tokens")),
        ],
    ),
    (
        "api/responses/conversation.rs",
        &[
            ("([], Method::POST)", Allowed("POST /v1/conversations")),
            ("([id], Method::GET)", Forbidden("GET /v1/conversations/{conversation}")),
            ("([id], Method::POST)", Forbidden("POST /v1/conversations/{conversation}")),
            (r#"([id, "items"], Method::GET)"#, Forbidden("GET /v1/conversations/{conversation}/items")),
            (r#"([id, "items"], Method::POST)"#, Forbidden("POST /v1/conversations/{conversation}/items")),
            (r#"([id, "items", item], Method::GET)"#, Forbidden("GET /v1/conversations/{conversation}/items/{item}")),
            (
                r#"([id, "items", item], Method::DELETE)"#,
                Forbidden("DELETE /v1/conversations/{conversation}/items/{item}"),
            ),
            ("([id], Method::DELETE)", Forbidden("DELETE /v1/conversations/{conversation}")),
        ],
    ),
    (
        "api/files.rs",
        &[
            ("([], Method::POST)", Allowed(UPLOAD)),
            ("([], Method::GET)", Allowed("GET /v1/files")),
            (r#"([id, "content"], Method::GET)"#, Forbidden("GET /v1/files/{file}/content")),
            ("([id], Method::GET)", Forbidden("GET /v1/files/{file}")),
            ("([id], Method::DELETE)", Forbidden("DELETE /v1/files/{file}")),
        ],
    ),
];

const CHAT: &str = "/v1/chat/completions";
const UPLOAD: &str = "POST /v1/files";

/// Adds each line that matches a method or a path, up to its `=>` or its first block.
fn add_routing_lines(source: &Path, path: &Path, found: &mut BTreeSet<(String, String)>) {
    if path.is_dir() {
        return std::fs::read_dir(path)
            .unwrap()
            .for_each(|entry| add_routing_lines(source, &entry.unwrap().path(), found));
    }
    let name = path.strip_prefix(source).unwrap().to_str().unwrap();
    for line in std::fs::read_to_string(path).unwrap().lines().map(str::trim) {
        let tests_method = name.starts_with("api/") && line.contains("Method::");
        let tests_path = line.starts_with("(Surface::Api") || (line.starts_with("[\"") && line.contains(" =>"));
        if tests_method || tests_path {
            let start = line.split(" =>").next().unwrap().split_inclusive('{').next().unwrap();
            found.insert((name.to_owned(), start.to_owned()));
        }
    }
}

#[test]
fn every_route_in_the_source_has_a_row() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = BTreeSet::new();
    for part in ["api", "server/routes.rs"] {
        add_routing_lines(&source, &source.join(part), &mut found);
    }
    let rows = ROUTES.iter().flat_map(|(file, rows)| rows.iter().map(|(line, _)| (file.to_string(), line.to_string())));
    let listed: BTreeSet<_> = rows.collect();
    let differences: Vec<_> = found.symmetric_difference(&listed).collect();
    assert!(differences.is_empty(), "ROUTES and the source differ in {differences:#?}");
}

/// Lists the ways in which a turn can name the other tenant's model, store, server or history.
fn forbidden_turns(path: &str, ids: &Value) -> Vec<Value> {
    let its_base = json!({"query_metadata": {"knowledge_bases": [{"knowledge_base_id": sandbox::POLICIES}]}});
    let mut ways = vec![json!({"model": "secret"}), json!({"model": "for-the-default"}), json!({"maiagent": its_base})];
    if path == CHAT || path.starts_with("/v1/messages") {
        return ways.into_iter().map(|way| with(json!({"model": "mai", "messages": [user("x")]}), way)).collect();
    }
    ways.extend([
        json!({"tools": [{"type": "file_search", "vector_store_ids": ["vs_secret"]}]}),
        json!({"previous_response_id": ids["response"]}),
        json!({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": ids["file"]}]}]}),
    ]);
    // A summary needs no tool, so one that nobody runs is dropped there.
    if !path.ends_with("compact") {
        ways.push(json!({"tools": [{"type": "mcp", "server_label": "secret"}]}));
    }
    if path == "/v1/responses" {
        ways.extend(ways.clone().into_iter().map(|way| with(way, json!({"background": true}))));
    }
    ways.into_iter().map(|way| with(json!({"model": "mai", "input": "x"}), way)).collect()
}

/// Returns the status and the body. A POST gets the fields of every route that takes no turn.
async fn send(client: &Client, request: &str, ids: &Value) -> (u16, String) {
    if request == UPLOAD {
        let reply = crate::files::upload(client, "own.txt", b"x").await;
        return (reply.status, reply.body.to_string());
    }
    let (method, path) = request.split_once(' ').unwrap();
    let fill = |path: String, (name, id): (&String, &Value)| path.replace(&format!("{{{name}}}"), id.as_str().unwrap());
    let path = ids.as_object().unwrap().iter().fold(path.to_owned(), fill);
    let body = json!({"query": "refund", "input": "x", "metadata": {"a": "b"}, "items": [user("x")]}).to_string();
    let mut reply = client.open(method, &path, if method == "POST" { body } else { String::new() }).await;
    if reply.headers["content-type"] == "application/json" {
        reply.read_until("}", 1).await;
    }
    (reply.status, reply.received())
}

/// Makes one of each kind of object, and returns their ids.
async fn objects_of(owner: &Client) -> Value {
    let response = owner.post(json!({"input": "secret", "user": "ann", "background": true, "stream": true})).await;
    let completion = owner.chat(json!({"messages": [user("secret")], "store": true})).await;
    let conversation = owner.post_to("/v1/conversations", json!({"items": [user("secret")]})).await;
    json!({
        "response": response.id(),
        "completion": completion.id(),
        "conversation": conversation.id(),
        "item": owner.get(&conversation.path("/items")).await.body["first_id"],
        "file": crate::files::upload(owner, "secret.txt", b"secret").await.id(),
        "document": owner.get("/v1/vector_stores/vs_secret/files").await.body["first_id"],
    })
}

#[tokio::test]
async fn no_route_gives_a_limited_tenant_what_is_not_its_own() {
    let server = McpServer::start().await;
    let tail = format!(
        "[models.secret]\nbackend = 'chat'\ntarget = '{}'\nmcp_servers = ['secret']\nvector_stores = ['secret']\n\
         [vector_stores.secret]\nbackend = 'mai'\ntarget = '{}'\n{}\n{}\nmodels = ['mai']",
        sandbox::MODEL,
        sandbox::POLICIES,
        server.table("secret"),
        TWO_TENANTS.tail
    );
    let top = "default_model = 'secret'\n[inspector]\napi_key_env = 'INSPECTOR'";
    let env = &[("A", "key-a"), ("B", "key-b"), ("INSPECTOR", "key-inspector")];
    let rig = Rig::with(Setup { top, tail: &tail, kinds: true, env, ..Setup::default() }).await;
    let (owner, limited) = (rig.tenant("a"), rig.tenant("b"));
    let ids = objects_of(&owner).await;
    let asks = || ROUTES.iter().flat_map(|(_, rows)| rows.iter().map(|(_, ask)| *ask));

    let requests_before = rig.vendor.requests();
    for ask in asks() {
        match ask {
            Forbidden(request) => {
                let (status, body) = send(&limited, request, &ids).await;
                assert!(matches!(status, 401 | 404), "{request}: {status} {body}");
            }
            Allowed(request) => {
                let (status, body) = send(&limited, request, &ids).await;
                assert!(status == 200 && !body.contains("secret"), "{request}: {status} {body}");
            }
            Turn(path) => {
                for body in forbidden_turns(path, &ids) {
                    let reply = limited.post_to(path, body.clone()).await;
                    assert!(matches!(reply.status, 400 | 404), "{path} {body}: {}", reply.body);
                }
            }
            Socket => {
                for body in forbidden_turns("", &ids) {
                    let reply = limited.socket().await.unwrap().turn(body.clone()).await;
                    assert!(matches!(reply.status, 400 | 404), "{body}: {}", reply.body);
                }
            }
            NoRoute => {}
        }
    }
    assert_eq!(rig.vendor.requests(), requests_before);
    assert!(server.requests("initialize").is_empty());

    // The same requests work with the right key, so it was the limit that refused them.
    for ask in asks() {
        match ask {
            Forbidden(request) => {
                let client = if request.contains("/inspect") { &rig.tenant("inspector") } else { &owner };
                let (status, body) = send(client, request, &ids).await;
                assert_eq!(status, 200, "{request}: {body}");
            }
            Turn(path) => {
                for body in forbidden_turns(path, &ids) {
                    rig.script([say("ok")]);
                    let reply = owner.post_to(path, body.clone()).await;
                    assert_eq!(reply.status, 200, "{path} {body}: {}", reply.body);
                }
            }
            Allowed(_) | Socket | NoRoute => {}
        }
    }
}
