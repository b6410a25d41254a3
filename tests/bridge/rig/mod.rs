//! A bridge process, a sandbox, and a client between them.

mod build;
mod chat;
mod chat_checker;
mod checker;
mod client;
mod deployment;
mod mcp;
mod messages_checker;
mod nginx;
mod process;
mod redis;
mod socket;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub(crate) use responses_bridge::sandbox::{self, Beat, Reply, Sandbox};
pub(crate) use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) use self::build::*;
pub(crate) use self::client::{Client, FRONTS, Front, Outcome};
pub(crate) use self::deployment::{Deployment, Layout, ask};
pub(crate) use self::mcp::{McpServer, PNG};
pub(crate) use self::nginx::{Link, Nginx};
pub(crate) use self::process::{Process, command, run};
pub(crate) use self::redis::{RedisServer, has_redis};
pub(crate) use self::socket::Socket;

pub(crate) struct Rig {
    pub(crate) process: Process,
    pub(crate) vendor: Sandbox,
    pub(crate) client: Client,
    pub(crate) directory: TempDir,
    /// With `TEST_ON_REDIS` set, each rig has one in place of the default store.
    redis: Option<RedisServer>,
}

/// Additions to the configuration, which has the backend `mai` and the model `mai`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setup<'a> {
    pub(crate) top: &'a str,
    pub(crate) backend: &'a str,
    pub(crate) model: &'a str,
    pub(crate) base_url: Option<&'a str>,
    /// Adds a backend and a model for each of the [`KINDS`], under its name.
    pub(crate) kinds: bool,
    /// More tables.
    pub(crate) tail: &'a str,
    pub(crate) env: &'a [(&'a str, &'a str)],
}

impl Setup<'_> {
    pub(crate) fn write(&self, directory: &TempDir, vendor: &Sandbox) -> PathBuf {
        let Setup { top, backend, model, tail, .. } = self;
        let kinds: String = KINDS.iter().filter(|_| self.kinds).map(|kind| kind_tables(kind, vendor)).collect();
        let base_url = self.base_url.map_or_else(|| vendor.base_url(), str::to_owned);
        let target = sandbox::CHATBOT;
        let config = format!(
            "{top}\n[backends.mai]\nkind = 'maiagent'\nbase_url = '{base_url}'\napi_key_env = 'VENDOR_KEY'\n{backend}\n\
             [models.mai]\nbackend = 'mai'\ntarget = '{target}'\n{model}\n{kinds}\n{tail}\n"
        );
        let path = directory.path().join("bridge.toml");
        std::fs::write(&path, config).unwrap();
        path
    }
}

pub(crate) const KINDS: [&str; 9] =
    ["maiagent", "rebyte", "rebyte-responses", "dify", "responses", "chat", "messages", "ag-ui", "a2a"];

/// Those that have no tools of their own. Their models get them by prompt.
pub(crate) const PROMPTED_KINDS: [&str; 2] = ["dify", "a2a"];

/// Each has a stand-in at the sandbox's URL for its name.
pub(crate) const DIALECTS: [&str; 11] =
    ["openai", "azure", "anthropic", "gemini", "mistral", "deepseek", "openrouter", "groq", "xai", "vllm", "ollama"];

/// A backend and a model of one name. `settings` start on the fifth line.
pub(crate) fn own_tables(name: &str, kind: &str, url: &str, settings: &str) -> String {
    format!(
        "[backends.{name}]\nkind = '{kind}'\nbase_url = '{url}'\napi_key_env = 'VENDOR_KEY'\n{settings}\n\
         [models.{name}]\nbackend = '{name}'\ntarget = '{}'\n{}",
        target_of(kind),
        tools_setting(kind)
    )
}

pub(crate) fn dialect_tables(vendor: &Sandbox) -> String {
    DIALECTS.map(|name| own_tables(name, "chat", &vendor.url(name), &format!("dialect = '{name}'"))).concat()
}

pub(crate) fn target_of(kind: &str) -> &'static str {
    match kind {
        "maiagent" => sandbox::CHATBOT,
        "rebyte-responses" => sandbox::AGENT,
        "dify" => "",
        _ => sandbox::MODEL,
    }
}

fn tools_setting(kind: &str) -> &'static str {
    if PROMPTED_KINDS.contains(&kind) { "tools = 'prompt'\n" } else { "" }
}

pub(crate) fn kind_tables(kind: &str, vendor: &Sandbox) -> String {
    let url = vendor.url(kind);
    let target = target_of(kind);
    let tools = Some(with(get_order(), json!({"strict": false}))).filter(|_| kind == "rebyte-responses");
    let tools = toml::Value::try_from(tools.as_slice()).unwrap();
    format!(
        "[backends.{kind}]\nkind = '{kind}'\nbase_url = '{url}'\napi_key_env = 'VENDOR_KEY'\ntimeouts.idle = '30s'\n\
             [models.{kind}]\nbackend = '{kind}'\ntarget = '{target}'\nclient_tools = {tools}\n{}",
        tools_setting(kind)
    )
}

/// The tenants `a` and `b`, whose keys are `key-a` and `key-b`.
pub(crate) const TWO_TENANTS: Setup = Setup {
    top: "",
    backend: "",
    model: "",
    base_url: None,
    kinds: false,
    tail: "[tenants.a]\napi_key_env = 'A'\n[tenants.b]\napi_key_env = 'B'",
    env: &[("A", "key-a"), ("B", "key-b")],
};

impl Rig {
    pub(crate) fn tenant(&self, name: &str) -> Client {
        self.client.header("authorization", &format!("Bearer key-{name}"))
    }

    pub(crate) async fn of_all_kinds() -> Self {
        Self::with(Setup { kinds: true, ..Setup::default() }).await
    }

    /// Has a model for each of the [`KINDS`] and the [`DIALECTS`], under its name.
    pub(crate) async fn of_all_dialects() -> Self {
        let vendor = Sandbox::start().await.unwrap();
        let tail = dialect_tables(&vendor);
        Self::around(vendor, Setup { kinds: true, tail: &tail, ..Setup::default() })
    }

    pub(crate) async fn start() -> Self {
        Self::with(Setup::default()).await
    }

    pub(crate) async fn with(setup: Setup<'_>) -> Self {
        Self::around(Sandbox::start().await.unwrap(), setup)
    }

    pub(crate) fn around(vendor: Sandbox, setup: Setup<'_>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let redis = std::env::var_os("TEST_ON_REDIS").map(|_| RedisServer::start());
        let process = serve(command(directory.path()), &setup.write(&directory, &vendor), redis.as_ref(), setup);
        Self { client: Client::new(&process.address), process, vendor, directory, redis }
    }

    /// SIGKILL, then a new process on the same store.
    pub(crate) fn crash_and_restart(&mut self, setup: Setup<'_>) {
        self.restart_as(command(self.directory.path()), setup);
    }

    /// The same, after a shell has run `prelude`.
    pub(crate) fn restart_under(&mut self, prelude: &str, setup: Setup<'_>) {
        self.restart_as(process::command_after(prelude, self.directory.path()), setup);
    }

    fn restart_as(&mut self, command: Command, setup: Setup<'_>) {
        self.process.kill();
        // A real restart keeps its port, and so its default store whatever keys it has. This one gets a new port.
        std::fs::remove_file(self.store_path().with_extension("db-owner")).ok();
        self.process = serve(command, &setup.write(&self.directory, &self.vendor), self.redis.as_ref(), setup);
        self.client = Client::new(&self.process.address);
    }

    /// A second process with the same configuration.
    pub(crate) fn replica(&self, setup: Setup<'_>) -> (Process, Client) {
        let home = self.directory.path();
        let process = serve(command(home), &home.join("bridge.toml"), self.redis.as_ref(), setup);
        let client = Client::new(&process.address);
        (process, client)
    }

    /// Runs `explain` on this rig's configuration and store.
    pub(crate) async fn explain(&self, request: &Value, flags: &[&str]) -> Value {
        std::fs::write(self.directory.path().join("request.json"), request.to_string()).unwrap();
        let mut command = command(self.directory.path());
        command.args(["explain", "request.json", "--config", "bridge.toml"]).args(flags);
        let (_, printed) = run(command.envs(self.redis.as_ref().map(|redis| ("BRIDGE_STORE", redis.url())))).await;
        serde_json::from_str(&printed).expect(&printed)
    }

    /// Needs `admin_listen`.
    pub(crate) fn admin(&self) -> Client {
        Client::new(self.process.listening["admin_address"].as_str().unwrap())
    }

    pub(crate) fn script(&self, beats: impl IntoIterator<Item = Beat>) {
        self.vendor.script(Reply::Beats(beats.into_iter().collect()));
    }

    pub(crate) fn script_raw(&self, status: u16, content_type: &str, body: &str) {
        self.vendor.script(Reply::Raw {
            status,
            headers: vec![("content-type", content_type.into())],
            body: body.into(),
        });
    }

    /// Sends a turn to the model `mai`, unless the body names another.
    pub(crate) async fn post(&self, body: Value) -> Outcome {
        self.client.post(body).await
    }

    /// Scripts the vendor's reply, and expects the turn to complete.
    pub(crate) async fn turn(&self, body: Value, beats: impl IntoIterator<Item = Beat>) -> Outcome {
        self.script(beats);
        self.post(body).await.completed()
    }

    /// Scripts the vendor's reply, and expects a chat completion.
    pub(crate) async fn chat(&self, body: Value, beats: impl IntoIterator<Item = Beat>) -> Outcome {
        self.script(beats);
        let reply = self.client.chat(body).await;
        assert!(reply.body["choices"][0]["finish_reason"].is_string(), "{}", reply.body);
        reply
    }

    /// Scripts the vendor's reply, and expects a message of Anthropic's API.
    pub(crate) async fn message(&self, body: Value, beats: impl IntoIterator<Item = Beat>) -> Outcome {
        self.script(beats);
        let reply = self.client.message(body).await;
        assert!(reply.body["stop_reason"].is_string(), "{}", reply.body);
        reply
    }

    /// From now on, turns that are written for Responses go through this front end.
    pub(crate) fn use_front(&mut self, front: Front) {
        println!("front end: {front:?}");
        self.client = self.client.through(front);
    }

    pub(crate) fn last(&self) -> sandbox::Message {
        self.vendor.messages().pop().expect("the vendor was not called")
    }

    /// All that the model has read when it gives its latest reply.
    pub(crate) fn context(&self) -> String {
        let last = self.last();
        if last.conversation.is_none() {
            return last.heard;
        }
        let messages = self.vendor.messages().into_iter().filter(|message| message.conversation == last.conversation);
        messages.map(|message| message.heard + "\n").collect()
    }

    #[track_caller]
    pub(crate) fn assert_heard_once(&self, facts: &[&str]) {
        let context = self.context();
        assert!(
            facts.iter().all(|fact| context.matches(fact).count() == 1),
            "{}: {facts:?} in:\n{context}",
            self.last().kind
        );
    }

    pub(crate) async fn vendor_got(&self, request: &str, times: usize) {
        eventually(|| self.vendor.requests().iter().filter(|line| line.starts_with(request)).count() == times).await;
    }

    /// The `message` of the vendor's latest request.
    pub(crate) fn sent(&self) -> Value {
        self.last().body["message"].take()
    }

    pub(crate) fn sent_text(&self) -> String {
        self.sent()["content"].as_str().unwrap().to_owned()
    }

    pub(crate) fn sent_tools(&self) -> Vec<String> {
        let tools = self.sent()["clientTools"].as_array().cloned().unwrap_or_default();
        tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    /// What each vendor conversation holds, in the order of their first messages.
    pub(crate) fn conversations(&self) -> Vec<Vec<String>> {
        let mut conversations = indexmap::IndexMap::<String, Vec<String>>::new();
        for message in self.vendor.messages() {
            if let Some(id) = message.conversation {
                conversations
                    .entry(id)
                    .or_default()
                    .push(message.body["message"]["content"].as_str().unwrap().to_owned());
            }
        }
        conversations.into_values().collect()
    }

    pub(crate) async fn vendor_has(&self, messages: usize) {
        eventually(|| self.vendor.messages().len() >= messages).await;
    }

    /// Every byte that the store has written.
    pub(crate) fn stored_bytes(&self) -> Vec<u8> {
        let on_redis = self.redis.as_ref().map(|redis| redis.directory.path().join("appendonlydir"));
        let files = std::fs::read_dir(on_redis.unwrap_or_else(|| self.store_path().with_file_name(""))).unwrap();
        let files = files.map(|file| file.unwrap().path()).filter(|path| path.is_file());
        files.flat_map(|path| std::fs::read(path).unwrap()).collect()
    }

    pub(crate) fn store_path(&self) -> PathBuf {
        let state = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
        self.directory.path().join(state).join("responses-bridge/bridge.db")
    }
}

fn serve(mut command: Command, config: &Path, redis: Option<&RedisServer>, setup: Setup<'_>) -> Process {
    command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(config);
    Process::start(command.envs(redis.map(|redis| ("BRIDGE_STORE", redis.url()))).envs(setup.env.iter().copied()))
}

/// The limit only keeps a broken test from hanging.
pub(crate) async fn eventually(holds: impl Fn() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("the condition never held");
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}
