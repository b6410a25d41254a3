//! A session whose turn runs whether or not anyone listens. Its events are live only.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::sandbox::http::{self, HttpReply};
use crate::sandbox::{Beat, Record, Shared, lock, playback};

#[derive(Default)]
pub(in crate::sandbox) struct Session {
    pub(super) id: String,
    pub(super) tools: Vec<String>,
    /// The latest turn.
    pub(super) turn: Value,
    pub(super) items: Vec<Value>,
    pub(super) actions: Vec<Value>,
    /// Results that were stored without running the model.
    pub(super) unread: String,
    turns: usize,
    /// An assistant's message or reasoning that is still growing: its type and text.
    open: Option<(&'static str, String)>,
    calls: Vec<Value>,
    listeners: Vec<mpsc::UnboundedSender<Bytes>>,
    running: Option<Record>,
    player: JoinSet<()>,
}

impl Session {
    pub(super) fn new(id: String, tools: Vec<String>) -> Self {
        Self { id, tools, ..Self::default() }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.turn["status"] == "in_progress" || self.turn["status"] == "waiting"
    }

    pub(super) fn view(&self) -> Value {
        let status = match (self.actions.is_empty(), self.is_busy()) {
            (false, _) => "requires_action",
            (true, true) => "in_progress",
            (true, false) => "idle",
        };
        json!({"id": self.id, "object": "agent.session", "status": status, "required_actions": self.actions, "error": null})
    }

    pub(super) fn subscribe(&mut self) -> HttpReply {
        let (listener, events) = mpsc::unbounded_channel();
        self.listeners.push(listener);
        http::chunked(true, EventBody(events))
    }

    pub(super) fn begin_turn(&mut self) {
        self.turns += 1;
        self.turn = json!({"id": format!("turn_{}", self.turns), "status": "in_progress"});
        self.emit("turn.created", "turn", self.turn.clone());
    }

    pub(super) fn run(&mut self, beats: Vec<Beat>, record: Record, shared: &Shared) {
        lock(&record).conversation = Some(self.id.clone());
        self.running = Some(record);
        self.turn["status"] = json!("in_progress");
        let id = self.id.clone();
        let shared = shared.clone();
        self.player.spawn(async move {
            for beat in beats.into_iter().map(Some).chain([None]) {
                playback::wait(beat.clone().unwrap_or(Beat::Stop)).await;
                let mut state = shared.lock();
                let Some(session) = state.sessions.get_mut(&id).filter(|session| session.running.is_some()) else {
                    return;
                };
                session.play(beat);
            }
        });
    }

    pub(super) fn cancel(&mut self) {
        self.player.abort_all();
        if let Some(record) = &self.running {
            lock(record).abandoned = true;
        }
        self.actions.clear();
        if self.is_busy() {
            self.end_turn("cancelled", "error", Value::Null);
        }
    }

    pub(super) fn announce(&mut self, kind: &str) {
        self.send(json!({"type": format!("agent.session.{kind}"), "session": self.view()}));
    }

    fn play(&mut self, beat: Option<Beat>) {
        match beat {
            Some(Beat::Text(text)) => self.grow("message", "output_text", &text),
            Some(Beat::Reasoning(text)) => self.grow("reasoning", "reasoning_summary_text", &text),
            Some(Beat::Item(item)) => self.add(item),
            Some(Beat::Call { id, name, input }) => {
                let arguments: Value = serde_json::from_str(&input).unwrap_or_default();
                let call = json!({"type": "function_call", "turn_id": self.turn["id"], "call_id": id, "name": name, "arguments": arguments});
                self.close();
                self.emit("turn.item.added", "item", call.clone());
                self.add(call.clone());
                self.calls.push(call);
            }
            Some(Beat::Stop | Beat::Cut) => self.listeners.clear(),
            Some(Beat::Fail) => self.fail("server_error"),
            Some(Beat::Length) => self.fail("max_output_tokens"),
            Some(Beat::FailAs(code)) => self.fail(code),
            None if self.calls.is_empty() => {
                self.end_turn("completed", "usage", json!({"input_tokens": 10, "output_tokens": 5}))
            }
            None => {
                self.close();
                self.actions = std::mem::take(&mut self.calls);
                self.running = None;
                self.turn["status"] = json!("waiting");
                self.announce("requires_action");
            }
            Some(_) => {}
        }
    }

    fn grow(&mut self, kind: &'static str, event: &str, delta: &str) {
        if self.open.as_ref().is_none_or(|(open, _)| *open != kind) {
            self.close();
            self.emit(
                "turn.item.added",
                "item",
                json!({"type": kind, "role": (kind == "message").then_some("assistant")}),
            );
        }
        self.open.get_or_insert((kind, String::new())).1 += delta;
        self.emit(&format!("turn.{event}.delta"), "delta", json!(delta));
    }

    fn close(&mut self) {
        match self.open.take() {
            Some((kind @ "message", text)) => {
                self.add(json!({"type": kind, "role": "assistant", "content": [{"type": "output_text", "text": text}]}))
            }
            Some((kind, text)) => self.add(json!({"type": kind, "summary": [{"type": "summary_text", "text": text}]})),
            None => {}
        }
    }

    fn add(&mut self, mut item: Value) {
        self.close();
        item["id"] = json!(format!("item_{}", self.items.len()));
        item["turn_id"] = self.turn["id"].clone();
        self.emit("turn.item.done", "item", item.clone());
        self.items.push(item);
    }

    fn fail(&mut self, code: &str) {
        self.end_turn("failed", "error", json!({"code": code, "message": "A scripted failure."}));
    }

    fn end_turn(&mut self, status: &str, field: &str, value: Value) {
        self.close();
        self.turn["status"] = json!(status);
        self.running = None;
        self.turn[field] = value;
        self.emit(&format!("turn.{status}"), "turn", self.turn.clone());
        self.announce("idle");
    }

    fn emit(&mut self, kind: &str, field: &str, value: Value) {
        self.send(json!({"type": format!("agent.session.{kind}"), "session_id": self.id, "turn_id": self.turn["id"], field: value}));
    }

    fn send(&mut self, event: Value) {
        let frame = Bytes::from(format!("data: {event}\n\n"));
        self.listeners.retain(|listener| listener.send(frame.clone()).is_ok());
    }
}

struct EventBody(mpsc::UnboundedReceiver<Bytes>);

impl Body for EventBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|frame| frame.map(|frame| Ok(Frame::data(frame))))
    }
}
