//! Scripted vendors on one loopback port, for `demo`, tests and benchmarks. No model runs.
//!
//! Each enforces its vendor's documented rules. They share no wire type with the bridge, so that a mistake in one cannot
//! hide in the other.

mod a2a;
mod ag_ui;
mod chat;
mod dialects;
mod dify;
mod http;
mod logprobs;
mod maiagent;
mod messages;
mod playback;
mod prompted;
mod rebyte;
mod rebyte_responses;
mod responses;
mod tool_search;

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use self::http::{HttpReply, HttpRequest};
pub use self::maiagent::{camelize, underscoreize};
pub use self::prompted::NONCE;
use self::prompted::Prompted;
use crate::sync::lock;

/// The one key that the sandbox accepts.
pub const KEY: &str = "sandbox.scripted-key";
/// A chatbot in Agent mode.
pub const CHATBOT: &str = "0b6f3c1e-0000-4000-8000-000000000001";
/// A chatbot that is not in Agent mode, and so ignores tools.
pub const PLAIN_CHATBOT: &str = "0b6f3c1e-0000-4000-8000-000000000002";

/// A knowledge base with the manuals of a kettle and a toaster, and one FAQ.
pub const MANUALS: &str = "0b6f3c1e-0000-4000-8000-000000000011";
/// A knowledge base with the rules for refunds.
pub const POLICIES: &str = "0b6f3c1e-0000-4000-8000-000000000012";
/// The one inbox.
pub const INBOX: &str = "0b6f3c1e-0000-4000-8000-000000000021";
/// A saved agent at Rebyte. In the Agents API it has a web search, and in the earlier API the client tool `get_order`.
pub const AGENT: &str = "agent_5a4db0c5";
/// The one model of the other kinds.
pub const MODEL: &str = "scripted-1";

/// Serves until it is dropped.
pub struct Sandbox {
    address: SocketAddr,
    state: Shared,
    server: JoinHandle<()>,
}

/// What to do with one valid message.
pub enum Reply {
    /// Accept it and play these beats, then the end marker.
    Beats(Vec<Beat>),
    /// Answer this instead, and add nothing to the conversation.
    Raw { status: u16, headers: Vec<(&'static str, String)>, body: String },
}

/// One step of a scripted reply.
#[derive(Clone)]
pub enum Beat {
    Text(String),
    /// The model's reasoning. MaiAgent shows none.
    Reasoning(String),
    /// A finished output item, for the vendors that have such.
    Item(Value),
    /// Ends at the token limit, for the vendors that report one.
    Length,
    /// Ends with the vendor's own report of a failure.
    Fail,
    /// Fails a turn of Rebyte's Agents API with this code.
    FailAs(&'static str),
    /// `input` is JSON text, with keys as the model would write them. With tools by prompt, it is played as text.
    Call {
        id: Option<String>,
        name: String,
        input: String,
    },
    /// More top-level fields of a MaiAgent reply, such as `citations`.
    Fields(Value),
    /// Bytes to send as they are.
    Bytes(Vec<u8>),
    Pause(Duration),
    /// Waits to be notified. As the first beat, it holds back the headers too.
    Gate(Arc<Notify>),
    /// Ends the body cleanly, without the end marker.
    Stop,
    /// Drops the connection. A Rebyte turn goes on with the next beat.
    Cut,
}

/// A request for the model that passed the vendor's checks.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub kind: &'static str,
    /// All the text in it that the model reads, in order.
    pub heard: String,
    /// The tools that the model can call, by name or by hosted type.
    pub tools: Vec<String>,
    /// As it arrived, before the inbound rewrite.
    pub body: Value,
    /// The conversation that it was added to, if the vendor keeps one and the script accepted it.
    pub conversation: Option<String>,
    /// The bytes sent back so far.
    pub reply: String,
    /// Whether the connection closed before the reply ended.
    pub abandoned: bool,
}

#[derive(Clone, Debug)]
pub struct Upload {
    pub id: String,
    pub filename: String,
    pub bytes: Vec<u8>,
    pub presigned: bool,
}

#[derive(Clone, Debug)]
pub struct Contact {
    pub id: String,
    pub source_id: String,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    messages: VecDeque<Record>,
    uploads: VecDeque<Upload>,
    contacts: VecDeque<Contact>,
    pages_contacts_by_offset: bool,
    /// Files in storage that have not been registered yet.
    stored: VecDeque<(String, Vec<u8>)>,
    requests: VecDeque<String>,
    /// The status and body that take the place of a route.
    overrides: HashMap<String, (u16, Value)>,
    sessions: HashMap<String, rebyte::Session>,
    /// Rebyte's answer to each idempotency key.
    receipts: HashMap<String, Value>,
    /// The open calls of each conversation in Rebyte's earlier API.
    open_calls: HashMap<String, Vec<String>>,
    ag_ui: ag_ui::Threads,
    a2a: a2a::Tasks,
    dify: dify::Apps,
    connections: usize,
    /// Ids are numbered, and those from `first_known` up to `issued` exist.
    issued: u64,
    first_known: u64,
}

impl Sandbox {
    pub async fn start() -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let state = Shared::default();
        Ok(Self { address, server: tokio::spawn(serve(listener, address, state.clone())), state })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the base URL for a backend of this kind.
    pub fn url(&self, kind: &str) -> String {
        if kind == "maiagent" { self.base_url() } else { format!("http://{}/{kind}/v1", self.address) }
    }

    /// Returns the base URL for MaiAgent.
    pub fn base_url(&self) -> String {
        format!("http://{}/api/v1", self.address)
    }

    /// Queues a reply. With none queued, MaiAgent plays a shop assistant that looks up orders.
    pub fn script(&self, reply: Reply) {
        self.state.lock().script.push_back(reply);
    }

    /// Answers a route with this status and body from now on. It is named as in [`Self::requests`].
    pub fn override_route(&self, route: &str, status: u16, body: Value) {
        self.state.lock().overrides.insert(route.to_owned(), (status, body));
    }

    /// The latest messages, oldest first.
    pub fn messages(&self) -> Vec<Message> {
        self.state.lock().messages.iter().map(|message| lock(message).clone()).collect()
    }

    /// Empties the log of messages, so that a long run can keep them all.
    pub fn take_messages(&self) -> Vec<Message> {
        self.state.lock().messages.drain(..).map(|message| lock(&message).clone()).collect()
    }

    /// The method and path of the latest requests, oldest first. Paths count from the base URL.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.iter().cloned().collect()
    }

    pub fn uploads(&self) -> Vec<Upload> {
        self.state.lock().uploads.iter().cloned().collect()
    }

    pub fn contacts(&self) -> Vec<Contact> {
        self.state.lock().contacts.iter().cloned().collect()
    }

    /// Adds a contact to the inbox, as an operator does in MaiAgent's console. Returns its id.
    pub fn add_contact(&self, source_id: &str) -> String {
        self.state.lock().add_contact(source_id)
    }

    /// Pages contacts by `limit` and `offset` as in MaiAgent's samples, and no longer by `page` and `pageSize`.
    pub fn page_contacts_by_offset(&self) {
        self.state.lock().pages_contacts_by_offset = true;
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// Loses every conversation and attachment so far.
    pub fn forget(&self) {
        let mut state = self.state.lock();
        state.first_known = state.issued;
        state.sessions.clear();
        state.open_calls.clear();
        state.ag_ui.clear();
        state.a2a.clear();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, address: SocketAddr, state: Shared) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        stream.set_nodelay(true).ok();
        state.lock().connections += 1;
        let state = state.clone();
        let service = service_fn(move |request| {
            let state = state.clone();
            async move { Ok::<_, Infallible>(route(HttpRequest::read(request, address).await, &state).await) }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn route(request: HttpRequest, state: &Shared) -> HttpReply {
    let name = format!("{} {}", request.method(), request.route().join("/"));
    let overridden = state.lock().overrides.get(&name).map(|(status, body)| http::reply(*status, body));
    push_bounded(&mut state.lock().requests, name);
    if let Some(reply) = overridden {
        return reply;
    }
    match request.vendor() {
        "a2a" => a2a::handle(&request, state).await,
        "ag-ui" => ag_ui::handle(&request, state).await,
        "chat" => chat::handle(&request, state).await,
        "messages" => messages::handle(&request, state).await,
        "responses" => responses::handle(&request, state).await,
        "rebyte" => rebyte::handle(&request, state),
        "rebyte-responses" => rebyte_responses::handle(&request, state).await,
        app if app.starts_with("dify") => dify::handle(&request, state).await,
        "api" | "storage" => maiagent::handle(&request, state).await,
        server if dialects::NAMES.contains(&server) && request.route() == ["responses"] => {
            responses::handle(&request, state).await
        }
        server if dialects::NAMES.contains(&server) => chat::handle(&request, state).await,
        _ => http::error(404, "No such vendor."),
    }
}

type Record = Arc<Mutex<Message>>;

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    /// Logs a valid message, and takes its reply from the script: the beats to play, if any are queued, or a refusal.
    fn accept(&mut self, mut message: Message) -> Result<(Option<Vec<Beat>>, Record), Box<HttpReply>> {
        let prompted = Prompted::of(&message.heard);
        message.tools.extend(prompted.iter().flat_map(|prompted| prompted.tools.clone()));
        let record = Arc::new(Mutex::new(message));
        push_bounded(&mut self.messages, record.clone());
        match self.script.pop_front() {
            Some(Reply::Raw { status, headers, body }) => Err(Box::new(http::raw(status, &headers, body))),
            Some(Reply::Beats(beats)) => match prompted {
                Some(prompted) => Ok((Some(prompted.play(beats)), record)),
                None => Ok((Some(beats), record)),
            },
            None => Ok((None, record)),
        }
    }

    fn add_contact(&mut self, source_id: &str) -> String {
        let id = self.issue_id();
        push_bounded(&mut self.contacts, Contact { id: id.clone(), source_id: source_id.to_owned() });
        id
    }

    fn issue_id(&mut self) -> String {
        self.issued += 1;
        format!("{ID_PREFIX}{:012}", self.issued)
    }

    fn knows(&self, id: &str) -> bool {
        let number = id.strip_prefix(ID_PREFIX).and_then(|number| number.parse().ok());
        number.is_some_and(|number| (self.first_known + 1..=self.issued).contains(&number))
    }
}

/// Adds to a log that keeps only its latest entries, since `demo` may run for long.
fn push_bounded<T>(log: &mut VecDeque<T>, entry: T) {
    if log.len() == 1000 {
        log.pop_front();
    }
    log.push_back(entry);
}

const ID_PREFIX: &str = "5a4db0c5-0000-4000-8000-";
