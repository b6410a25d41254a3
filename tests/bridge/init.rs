//! `init`, and `check --live` with variables alone.

use std::process::Command;

use crate::rig::*;

struct Account {
    home: tempfile::TempDir,
    vendor: Sandbox,
}

impl Account {
    async fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), vendor: Sandbox::start().await.unwrap() }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = command(self.home.path());
        command.args(arguments.split(' ')).env("BRIDGE_LISTEN", "127.0.0.1:0");
        command.env("MAIAGENT_API_KEY", sandbox::KEY).env("MAIAGENT_BASE_URL", self.vendor.base_url());
        command
    }

    async fn succeeds(&self, arguments: &str) -> String {
        let (ok, printed) = run(&mut self.command(arguments)).await;
        assert!(ok, "{printed}");
        printed
    }

    fn file(&self) -> Option<String> {
        std::fs::read_to_string(self.home.path().join("bridge.toml")).ok()
    }
}

#[tokio::test]
async fn the_file_passes_the_live_check_and_serves_every_assistant() {
    let account = Account::new().await;
    assert_has(&account.succeeds("init").await, "Shop assistant\n  常見問題: outside Agent mode");
    let file = account.file().unwrap();
    assert!(!file.contains(sandbox::KEY) && file.contains(&account.vendor.base_url()), "{file}");
    account.succeeds("check --live").await;
    assert!(account.vendor.messages().is_empty());

    let bridge = Process::start(&mut account.command("serve"));
    let client = Client::new(&bridge.address);
    let ask = |model| json!({"model": model, "input": "Where is A1024?", "tools": [get_order()]});
    assert_eq!(client.post(ask("Shop assistant")).await.completed().types(), ["function_call"]);
    let plain = client.post(ask("常見問題")).await.completed();
    assert_eq!((plain.types(), plain.notices()), (vec!["message"], "tools=dropped"));
    let without_file = client.post(json!({"model": sandbox::CHATBOT, "input": "x"})).await;
    without_file.refused(404, "model_not_found");
    let named = client.post(json!({"model": "常見問題", "input": "x"})).await;
    assert_eq!(named.header("x-bridge-model"), "%E5%B8%B8%E8%A6%8B%E5%95%8F%E9%A1%8C");
}

#[tokio::test]
async fn any_name_stays_a_name_and_shared_memory_is_noted() {
    let account = Account::new().await;
    let name = "a.b \"c\" 'd' \\ ]\n[tenants.x] # '''";
    let listed = [sandbox::CHATBOT, sandbox::PLAIN_CHATBOT].map(|id| json!({"id": id, "name": name}));
    account.vendor.override_route("GET chatbots", 200, json!({"results": listed}));
    let settings = json!({"replyMode": "agent", "enableCrossConversationSearch": true});
    account.vendor.override_route(&format!("GET chatbots/{}", sandbox::CHATBOT), 200, settings);
    account.succeeds("init").await;

    let file = account.file().unwrap();
    assert_eq!(file.matches("# maiagent.shared_memory").count(), 1, "{file}");
    let file: toml::Table = file.parse().unwrap();
    let names: Vec<&String> = file["models"].as_table().unwrap().keys().collect();
    let expected = [1, 2].map(|end| format!("{} ({end:012})", name.replace('\n', " ")));
    assert_eq!(names, Vec::from_iter(&expected));
    account.succeeds("check --config bridge.toml").await;
}

#[tokio::test]
async fn a_name_may_have_both_kinds_of_quotes_and_a_closed_assistant_is_left_out() {
    let account = Account::new().await;
    let listed =
        json!([{"id": sandbox::CHATBOT, "name": "Bob's \"best\""}, {"id": sandbox::PLAIN_CHATBOT, "name": "FAQ"}]);
    account.vendor.override_route("GET chatbots", 200, json!({"results": listed}));
    account.vendor.override_route(&format!("GET chatbots/{}", sandbox::PLAIN_CHATBOT), 403, json!({}));
    assert_has(&account.succeeds("init").await, "Left out FAQ");
    assert_has(&account.succeeds("check --live").await, "with 1 named model(s)\nBob's \"best\": the key works");
}

#[tokio::test]
async fn the_other_variables_carry_over_to_the_file() {
    let account = Account::new().await;
    let variables =
        [("MAIAGENT_CHATBOT_ID", sandbox::PLAIN_CHATBOT), ("MAIAGENT_TOOLS", "prompt"), ("MAIAGENT_HISTORY", "exact")];
    assert!(run(account.command("init").envs(variables)).await.0);
    let file: toml::Table = account.file().unwrap().parse().unwrap();
    assert_eq!(json!(file["models"]), json!({"常見問題": {"backend": "maiagent", "target": sandbox::PLAIN_CHATBOT}}));
    assert_eq!(
        json!([file["default_model"], file["defaults"]]),
        json!(["常見問題", {"tools": "prompt", "history": "exact"}])
    );
}

#[tokio::test]
async fn a_failure_names_its_cause_and_writes_nothing() {
    let account = Account::new().await;
    let fails = async |variable: (&str, &str), words: &str| {
        let (ok, printed) = run(account.command("init").envs([variable])).await;
        assert!(!ok && account.file().is_none(), "{printed}");
        assert_has(&printed, words);
    };
    fails(("MAIAGENT_API_KEY", ""), "set MAIAGENT_API_KEY").await;
    fails(("MAIAGENT_API_KEY", "wrong"), "MAIAGENT_API_KEY").await;
    fails(("MAIAGENT_BASE_URL", &format!("{}?key=of-a-gateway", account.vendor.base_url())), "has a query").await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    fails(("MAIAGENT_BASE_URL", &format!("http://{}", closed.local_addr().unwrap())), "check MAIAGENT_BASE_URL").await;
    fails(("BRIDGE_CONFIG", "missing/bridge.toml"), "cannot write missing/bridge.toml").await;
    account.vendor.override_route(&format!("GET chatbots/{}", sandbox::PLAIN_CHATBOT), 500, json!({}));
    fails(("BRIDGE_CONFIG", ""), "常見問題: ").await;
    account.vendor.override_route("GET chatbots", 200, json!({"results": []}));
    fails(("BRIDGE_CONFIG", ""), "no assistant").await;
}

#[tokio::test]
async fn a_file_is_never_overwritten() {
    let account = Account::new().await;
    std::fs::write(account.home.path().join("bridge.toml"), "# mine").unwrap();
    let (ok, printed) = run(&mut account.command("init")).await;
    assert!(!ok && printed.contains("bridge.toml exists"), "{printed}");
    assert_eq!(account.file().unwrap(), "# mine");
    assert_has(&account.succeeds("init --config other.toml").await, "serve --config \"other.toml\"");
}

#[tokio::test]
async fn the_live_check_needs_only_the_key() {
    let account = Account::new().await;
    let printed = account.succeeds("check --live").await;
    assert_has(&printed, "Shop assistant: the key works, and the assistant is in Agent mode");
    assert_has(&printed, "常見問題: the key works, and the assistant is outside Agent mode");
    assert!(!run(account.command("check --live").env("MAIAGENT_API_KEY", "wrong")).await.0);
    assert_has(&run(&mut account.command("check --live --probe")).await.1, "MAIAGENT_CHATBOT_ID");
    assert!(account.vendor.messages().is_empty());
}
