//! One completions call: upload what it attaches, post it, and read the reply as it arrives.

use std::time::Duration;

use async_trait::async_trait;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::MaiAgent;
use super::api::JSON;
use super::decoder::{self, Decoder};
use super::message::Message;
use crate::backend::{Fault, Prompt, Run, Step, read_body};
use crate::error::Error;
use crate::notice::{Fate, Notice};

pub(super) struct Completion<'a> {
    backend: &'a MaiAgent,
    prompt: Prompt<'a>,
    conversation: Option<&'a str>,
    message: Message<'a>,
    reply: Option<(Incoming, Decoder)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CompletionBody<'a> {
    /// Null for a new one: a stock UUID field refuses the empty string that the vendor's page shows.
    conversation: Option<&'a str>,
    is_streaming: bool,
    message: CompletionMessage<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CompletionMessage<'a> {
    content: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<Value>,
    /// The vendor forgets them after each message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    client_tools: Vec<ClientTool<'a>>,
    #[serde(flatten)]
    options: &'a Map<String, Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClientTool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
}

impl<'a> Completion<'a> {
    pub(super) fn new(backend: &'a MaiAgent, prompt: Prompt<'a>, conversation: Option<&'a str>) -> Result<Self, Error> {
        Ok(Self { backend, prompt, conversation, message: Message::compose(&prompt)?, reply: None })
    }

    fn path(&self) -> String {
        format!("chatbots/{}/completions", self.prompt.target.id)
    }

    fn body(&self, attachments: Vec<Value>) -> CompletionBody<'_> {
        let tools = self.prompt.tools.sent();
        let client_tools = tools.map(|tool| ClientTool {
            name: &tool.name,
            description: &tool.description,
            input_schema: &tool.schema,
        });
        CompletionBody {
            conversation: self.conversation,
            is_streaming: self.prompt.stream,
            message: CompletionMessage {
                content: &self.message.text,
                attachments,
                client_tools: client_tools.collect(),
                options: &self.prompt.options.fields,
            },
        }
    }

    async fn post(&self) -> Result<Response<Incoming>, Fault> {
        let MaiAgent { api, uploads } = self.backend;
        let mut afresh = false;
        loop {
            let mut attachments = Vec::new();
            for attachment in &self.message.attachments {
                attachments.push(uploads.get(api, &self.prompt, attachment, afresh).await.map_err(Fault::refused)?);
            }
            let body = crate::json::bytes(&self.body(attachments));
            match api.send(&self.path(), Some((JSON, body))).await? {
                Ok(response) => return Ok(response),
                // Whether an upload can be attached twice is undocumented.
                Err(refusal) if refusal.is_about_attachments() && !afresh => afresh = true,
                Err(refusal) => return Err(api.fault(&refusal, &self.prompt.target.setting, self.conversation)),
            }
        }
    }

    /// The content type is undocumented, so it counts only where it is plain.
    fn is_event_stream(&self, response: &Response<Incoming>) -> bool {
        match response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes()) {
            Some(kind) if kind.starts_with(b"text/event-stream") => true,
            Some(kind) if kind.starts_with(JSON.as_bytes()) => false,
            _ => self.prompt.stream,
        }
    }

    async fn read(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let (mut body, mut decoder) = match self.reply.take() {
            Some(reply) => reply,
            None => {
                let response = self.post().await?;
                self.message.text = String::new();
                let decoder = Decoder::new(self.is_event_stream(&response), self.conversation);
                (response.into_body(), decoder)
            }
        };
        match body.frame().await.transpose().map_err(|_| decoder::cut_short())? {
            Some(frame) => frame.data_ref().map_or(Ok(()), |chunk| decoder.feed(chunk, steps))?,
            None => return decoder.finish(steps),
        }
        if decoder.is_done() && !body.is_end_stream() {
            // Only a connection whose body was read to its end returns to the pool.
            tokio::spawn(tokio::time::timeout(DRAIN_WAIT, read_body(body, MAX_DRAINED_BYTES)));
        } else {
            self.reply = Some((body, decoder));
        }
        Ok(())
    }
}

#[async_trait]
impl Run for Completion<'_> {
    fn notices(&self) -> Vec<Notice> {
        let reason = "The oldest turns were left out to fit max_message_chars.";
        self.message.truncated.then(|| Notice::new("input", Fate::Truncated, reason)).into_iter().collect()
    }

    fn preview(&self) -> Value {
        let pending =
            self.message.attachments.iter().map(|file| json!({"id": "(after upload)", "filename": file.filename}));
        json!({"method": "POST", "url": self.backend.api.url(&self.path()), "body": self.body(pending.collect())})
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.read(steps).await.map_err(|mut fault| {
            fault.error.detail = fault.error.detail.map(|detail| self.backend.api.scrub(&detail));
            fault
        })
    }
}

const DRAIN_WAIT: Duration = Duration::from_secs(1);
const MAX_DRAINED_BYTES: usize = 4096;
