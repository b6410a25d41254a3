//! Plays beats as MaiAgent's event stream or as its one JSON body.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{Beat, Message, case, lock};

pub(super) struct Playback {
    beats: VecDeque<Beat>,
    conversation: String,
    stream: bool,
    /// What the next frame will carry. A plain reply gathers everything for its last.
    text: String,
    calls: Vec<String>,
    fields: Map<String, Value>,
    waiting: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    ended: bool,
    record: Arc<Mutex<Message>>,
}

impl Playback {
    /// Waits out the pauses and gates that come before the headers.
    pub(super) async fn start(
        beats: Vec<Beat>,
        conversation: String,
        stream: bool,
        record: Arc<Mutex<Message>>,
    ) -> Self {
        let (text, calls, fields) = Default::default();
        let mut playback = Self {
            beats: beats.into(),
            conversation,
            stream,
            text,
            calls,
            fields,
            waiting: None,
            ended: false,
            record,
        };
        while let Some(beat) = playback.beats.pop_front_if(|beat| matches!(beat, Beat::Pause(_) | Beat::Gate(_))) {
            wait(beat).await;
        }
        playback
    }

    /// The bytes that a beat sends, if any.
    fn play(&mut self, beat: Option<Beat>) -> Option<Vec<u8>> {
        match beat {
            Some(Beat::Text(text)) => self.text += &text,
            Some(Beat::Call { id, name, input }) => {
                let input = RawValue::from_string(input.clone())
                    .map_or(input, |input| case::rewrite_keys(&input, case::camelize));
                let (id, name) = (json!(id), json!(name));
                let item = format!(
                    r#"{{"type":"client_tool_call","toolCallId":{id},"name":{name},"input":{input},"startTimestamp":null}}"#
                );
                self.calls.push(item);
            }
            Some(Beat::Fields(fields)) => self.fields.extend(fields.as_object().cloned().unwrap_or_default()),
            Some(Beat::Bytes(bytes)) => return Some(bytes),
            Some(beat @ (Beat::Pause(_) | Beat::Gate(_))) => {
                self.waiting = Some(Box::pin(wait(beat)));
                return None;
            }
            Some(Beat::Stop | Beat::Cut) => {
                self.ended = true;
                return None;
            }
            None => self.ended = true,
        }
        (self.stream || self.ended).then(|| self.frame().into_bytes())
    }

    fn frame(&mut self) -> String {
        let (conversation, text) = (json!(self.conversation), json!(std::mem::take(&mut self.text)));
        let mut frame = format!(r#"{{"conversationId":{conversation},"content":{text},"done":{}"#, self.ended);
        if !self.calls.is_empty() {
            frame += &format!(r#","contentPayload":{{"items":[{}]}}"#, std::mem::take(&mut self.calls).join(","));
        }
        for (name, value) in std::mem::take(&mut self.fields) {
            frame += &format!(",{}:{value}", json!(name));
        }
        if self.stream { format!("data: {frame}}}\n\n") } else { frame + "}" }
    }
}

async fn wait(beat: Beat) {
    match beat {
        Beat::Pause(pause) => tokio::time::sleep(pause).await,
        Beat::Gate(gate) => gate.notified().await,
        _ => {}
    }
}

impl Body for Playback {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended {
            if let Some(waiting) = &mut self.waiting {
                ready!(waiting.as_mut().poll(context));
                self.waiting = None;
            }
            let beat = self.beats.pop_front();
            let is_cut = matches!(beat, Some(Beat::Cut));
            if let Some(bytes) = self.play(beat) {
                lock(&self.record).reply += &String::from_utf8_lossy(&bytes);
                // hyper drops what it has not written when a body fails, so it gets a moment first.
                if matches!(self.beats.front(), Some(Beat::Cut)) {
                    self.waiting = Some(Box::pin(tokio::task::yield_now()));
                }
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            } else if is_cut {
                return Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into())));
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for Playback {
    fn drop(&mut self) {
        lock(&self.record).abandoned = !self.ended;
    }
}
