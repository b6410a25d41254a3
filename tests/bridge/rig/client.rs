//! An HTTP client that checks every response and stream that it reads.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::chat::ChatApplication;
use super::{Socket, Value, assert_has, chat_checker, checker, json, messages_checker, with};

#[derive(Clone)]
pub(crate) struct Client {
    http: hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>,
    address: String,
    headers: Vec<(String, String)>,
    /// Set if `post` goes through Chat Completions.
    chat: Option<Arc<ChatApplication>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Front {
    Responses,
    Chat,
}

pub(crate) const FRONTS: [Front; 2] = [Front::Responses, Front::Chat];

/// A reply whose headers have arrived.
pub(crate) struct Pending {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    body: Incoming,
    received: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: u16,
    headers: HeaderMap,
    /// The JSON body, or the response object of a stream's last event.
    pub(crate) body: Value,
    pub(crate) events: Vec<Value>,
}

impl Client {
    pub(crate) fn new(address: &str) -> Self {
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
        Self { http, address: address.to_owned(), headers: Vec::new(), chat: None }
    }

    pub(crate) fn through(&self, front: Front) -> Self {
        Self { chat: (front == Front::Chat).then(Arc::default), ..self.clone() }
    }

    /// Sends a body that is written for Chat Completions.
    pub(crate) async fn chat(&self, body: Value) -> Outcome {
        self.post_to("/v1/chat/completions", with(json!({"model": "mai"}), body)).await
    }

    /// Sends a body that is written for Anthropic's Messages API.
    pub(crate) async fn message(&self, body: Value) -> Outcome {
        self.post_to("/v1/messages", with(json!({"model": "mai", "max_tokens": 1024}), body)).await
    }

    pub(crate) fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub(crate) async fn begin(&self, body: Value) -> Pending {
        self.open("POST", "/v1/responses", with(json!({"model": "mai"}), body).to_string()).await
    }

    pub(crate) async fn post(&self, body: Value) -> Outcome {
        self.try_post(body).await.expect("the bridge did not answer")
    }

    /// Runs a turn while the test goes on. Aborting the task closes the connection.
    pub(crate) fn spawn(&self, body: Value) -> tokio::task::JoinHandle<Outcome> {
        let client = self.clone();
        tokio::spawn(async move { client.post(body).await })
    }

    pub(crate) async fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Outcome {
        self.open(method, path, body).await.finish().await
    }

    pub(crate) async fn get(&self, path: &str) -> Outcome {
        self.send("GET", path, "").await
    }

    pub(crate) async fn delete(&self, path: &str) -> Outcome {
        self.send("DELETE", path, "").await
    }

    pub(crate) async fn post_to(&self, path: &str, body: Value) -> Outcome {
        self.send("POST", path, body.to_string()).await
    }

    /// The error is the status of a refused handshake.
    pub(crate) async fn socket(&self) -> Result<Socket, u16> {
        Socket::open(&self.address, &self.headers).await
    }

    /// `None` if the connection fails or breaks.
    pub(crate) async fn try_post(&self, body: Value) -> Option<Outcome> {
        let Some(application) = &self.chat else { return self.try_turn("/v1/responses", body).await };
        let request = application.request(body);
        let mut outcome = self.try_turn("/v1/chat/completions", request.clone()).await?;
        if outcome.status == 200 {
            outcome.body = application.response(&request, &outcome.body);
        }
        Some(outcome)
    }

    async fn try_turn(&self, path: &str, body: Value) -> Option<Outcome> {
        let mut pending = self.try_open("POST", path, with(json!({"model": "mai"}), body).to_string()).await?;
        while let Some(frame) = pending.body.frame().await {
            pending.received.extend(frame.ok()?.into_data().unwrap());
        }
        Some(pending.finish().await)
    }

    /// Asks until the status is this one. The limit only keeps a broken test from hanging.
    pub(crate) async fn until(&self, path: &str, status: u16) {
        let started = std::time::Instant::now();
        loop {
            let answer = self.get(path).await;
            if answer.status == status {
                return;
            }
            assert!(started.elapsed().as_secs() < 90, "{path} never answered {status}: {answer:?}");
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    pub(crate) async fn metrics(&self) -> String {
        let mut pending = self.open("GET", "/metrics", "").await;
        pending.read_until("# EOF", 1).await;
        pending.received()
    }

    pub(crate) async fn open(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Pending {
        self.try_open(method, path, body).await.expect("the bridge did not answer")
    }

    async fn try_open(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Option<Pending> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value.as_bytes()));
        let (head, body) = self.http.request(request.body(Full::new(body.into())).unwrap()).await.ok()?.into_parts();
        Some(Pending { status: head.status.as_u16(), headers: head.headers, body, received: Vec::new() })
    }
}

impl Pending {
    /// Reads until `text` has come this many times.
    pub(crate) async fn read_until(&mut self, text: &str, times: usize) {
        while self.received().matches(text).count() < times {
            let frame = self.body.frame().await.unwrap_or_else(|| panic!("{text:?} never came:\n{}", self.received()));
            self.received.extend(frame.unwrap().into_data().unwrap());
        }
    }

    pub(crate) fn received(&self) -> String {
        String::from_utf8_lossy(&self.received).into_owned()
    }

    pub(crate) async fn bytes(self) -> Bytes {
        self.body.collect().await.unwrap().to_bytes()
    }

    pub(crate) async fn finish(self) -> Outcome {
        let Self { status, headers, body, mut received } = self;
        received.extend(body.collect().await.unwrap().to_bytes());
        assert!(headers["x-request-id"].to_str().unwrap().starts_with("req_"));
        if received.starts_with(b"data: ") {
            let (events, body) = chat_checker::stream(std::str::from_utf8(&received).unwrap());
            return Outcome { status, headers, body, events };
        }
        if received.starts_with(b"event: message_start") {
            let (events, body) = messages_checker::stream(std::str::from_utf8(&received).unwrap());
            return Outcome { status, headers, body, events };
        }
        if headers["content-type"].to_str().unwrap().starts_with("text/event-stream") {
            let events = checker::stream(std::str::from_utf8(&received).unwrap());
            return Outcome { status, headers, body: events.last().unwrap()["response"].clone(), events };
        }
        assert_eq!(headers["content-type"], "application/json");
        let body: Value = serde_json::from_slice(&received).unwrap();
        if status >= 400 {
            checker::error(&body["error"]);
        } else if body["object"] == "response" {
            checker::response(&body);
        } else if body["object"] == "chat.completion" {
            chat_checker::completion(&body);
        } else if body["type"] == "message" && body.get("usage").is_some() {
            messages_checker::message(&body);
        }
        Outcome { status, headers, body, events: Vec::new() }
    }
}

impl Outcome {
    /// A turn as a WebSocket gave it. An error in place of the events has the status that HTTP would.
    pub(super) fn of_messages(events: Vec<Value>) -> Self {
        let headers = HeaderMap::new();
        let last = events.last().unwrap();
        if let Some(status) = last["status"].as_u64() {
            checker::error(&last["error"]);
            return Self { status: status as u16, headers, body: last.clone(), events };
        }
        checker::events(&events);
        Self { status: 200, headers, body: last["response"].clone(), events }
    }

    /// The route of this response or conversation, followed by `rest`.
    pub(crate) fn path(&self, rest: &str) -> String {
        format!("/v1/{}s/{}{rest}", self.body["object"].as_str().unwrap(), self.id().as_str().unwrap())
    }

    /// Each item of a list by its text, or else by its type.
    #[track_caller]
    pub(crate) fn listed(&self) -> Vec<&str> {
        let items = self.body["data"].as_array().unwrap_or_else(|| panic!("no list: {}", self.body));
        items.iter().map(|item| item["content"][0]["text"].as_str().or(item["type"].as_str()).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn completed(self) -> Self {
        assert_eq!((self.status, &self.body["status"]), (200, &json!("completed")), "{}", self.body);
        self
    }

    /// Expects an HTTP error, and returns its message.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, code: &str) -> &str {
        assert_eq!((self.status, &self.body["error"]["code"]), (status, &json!(code)), "{}", self.body);
        self.body["error"]["message"].as_str().unwrap()
    }

    /// Expects a 400 about this field, with these words.
    #[track_caller]
    pub(crate) fn invalid(&self, param: &str, words: &str) {
        assert_eq!((self.status, &self.body["error"]["param"]), (400, &json!(param)), "{}", self.body);
        assert_has(self.body["error"]["message"].as_str().unwrap(), words);
    }

    /// Expects a stream that began and then failed, and returns the message.
    #[track_caller]
    pub(crate) fn failed(&self, code: &str) -> &str {
        assert_eq!((self.status, &self.body["status"]), (200, &json!("failed")), "{}", self.body);
        assert_eq!(self.body["error"]["code"], code);
        self.body["error"]["message"].as_str().unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn thread(&self) -> &str {
        self.header("x-bridge-thread")
    }

    pub(crate) fn notices(&self) -> &str {
        self.header("x-bridge-notices")
    }

    pub(crate) fn id(&self) -> &Value {
        &self.body["id"]
    }

    pub(crate) fn conversation(&self) -> &Value {
        &self.body["conversation"]["id"]
    }

    /// The message of a chat completion.
    pub(crate) fn message(&self) -> &Value {
        &self.body["choices"][0]["message"]
    }

    pub(crate) fn output(&self) -> &[Value] {
        self.body["output"].as_array().unwrap()
    }

    pub(crate) fn text(&self) -> &str {
        self.output().iter().find_map(|item| item["content"][0]["text"].as_str()).unwrap_or_default()
    }

    pub(crate) fn types(&self) -> Vec<&str> {
        self.output().iter().map(|item| item["type"].as_str().unwrap()).collect()
    }

    /// Expects a failure, whether or not a stream had begun, and returns the message.
    #[track_caller]
    pub(crate) fn error(&self) -> &str {
        self.body["error"]["message"].as_str().unwrap_or_else(|| panic!("no error: {}", self.body))
    }

    /// The last output item.
    pub(crate) fn call(&self) -> &Value {
        self.output().last().unwrap()
    }

    pub(crate) fn arguments(&self) -> Value {
        serde_json::from_str(self.call()["arguments"].as_str().unwrap()).unwrap()
    }
}
