//! One chat message: check it against the app, upload its files, post it, and read the answer as it arrives.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::app::Needs;
use super::conversation::Conversation;
use super::decoder::{AnswerDecoder, Reading};
use super::options::{INPUTS, INSTRUCTIONS_INPUT, WORKFLOW_ID};
use super::{Dify, errors, upload};
use crate::history::InstructionUpdate;
use crate::json;
use crate::model::{Error, Notice};
use crate::observe::{Recorder, TraceContext};
use crate::vendors::common::api::{Api, JSON};
use crate::vendors::common::message::Message;
use crate::vendors::common::reader::Reader;
use crate::vendors::{Fault, Prompt, Run, Step};

pub(super) struct ChatRun<'a> {
    backend: &'a Dify,
    prompt: Prompt<'a>,
    conversation: Conversation,
    message: Message<'a>,
    reader: Option<Reader<AnswerDecoder>>,
}

/// An answer whose stream has been read until it named its conversation or failed.
struct Started {
    reader: Reader<AnswerDecoder>,
    steps: Vec<Step>,
    read: Result<(), Fault>,
    guard: RetireOnDrop,
}

/// Stops an answer and deletes its conversation when it is dropped, unless that has been taken out.
struct RetireOnDrop {
    api: Arc<Api>,
    conversation: Option<Conversation>,
}

const PATH: &str = "chat-messages";

#[async_trait]
impl Run for ChatRun<'_> {
    fn notices(&self) -> Vec<Notice> {
        self.message.notices()
    }

    fn preview(&self) -> Value {
        let files = self.message.attachments.iter().map(|file| upload::entry(file, "(after upload)", &[]));
        self.backend.api.preview(PATH, &self.body(files.collect()))
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let read = match &mut self.reader {
            Some(reader) => reader.next(steps).await,
            None => {
                let mut started = self.start().await?;
                started.guard.conversation = None;
                steps.append(&mut started.steps);
                self.reader = Some(started.reader);
                started.read
            }
        };
        if read.is_err() && self.reader.as_ref().is_some_and(|reader| reader.framed.decoder.is_replaced) {
            self.backend.app.note_moderation().await;
        }
        read
    }
}

impl<'a> ChatRun<'a> {
    pub(super) fn new(backend: &'a Dify, prompt: Prompt<'a>, conversation: Conversation) -> Result<Self, Error> {
        let message = match instructions_input(&prompt) {
            Some(_) => Message::compose(&Prompt { instruction_update: &InstructionUpdate::Known, ..prompt })?,
            None => Message::compose(&prompt)?,
        };
        Ok(Self { backend, prompt, conversation, message, reader: None })
    }

    /// Dify reads the inputs on each turn, and its agents answer only with a stream.
    fn body(&self, files: Vec<Value>) -> Value {
        let options = &self.prompt.vendor_options.fields;
        let mut inputs = options.get(INPUTS).and_then(Value::as_object).cloned().unwrap_or_default();
        if let Some(variable) = instructions_input(&self.prompt) {
            inputs.insert(variable.to_owned(), self.prompt.instructions.into());
        }
        let mut body = json!({
            "query": self.message.text,
            "inputs": inputs,
            "files": files,
            "user": self.conversation.user,
            "conversation_id": self.conversation.id,
            "response_mode": "streaming",
            // A name would cost another call of the model.
            "auto_generate_name": false,
        });
        if let Some(version) = options.get(WORKFLOW_ID) {
            body[WORKFLOW_ID] = version.clone();
        }
        body
    }

    async fn start(&self) -> Result<Started, Fault> {
        let Dify { api, app, overall_timeout } = self.backend;
        let prompt = &self.prompt;
        let attachments = &self.message.attachments;
        let needs = Needs { file: attachments.first().copied(), instructions_input: instructions_input(prompt) };
        let settings = app.settings_for(api, &needs).await?;

        let mut files = Vec::new();
        for file in attachments {
            let id = upload::upload(api, prompt, file, &self.conversation.user).await.map_err(Fault::before_message)?;
            files.push(upload::entry(file, &id, &settings.file_types));
        }
        let body = json::bytes(&self.body(files));
        let holds_text = settings.moderates_answers.unwrap_or(!prompt.stream);
        let reading = Reading { holds_text, wants_json: prompt.wants_json(), max_bytes: api.max_event_bytes };

        // A task of its own, so that the answer is stopped even if the client leaves before its id is known.
        let start = timeout(*overall_timeout, Started::post(api.clone(), body, self.conversation.clone(), reading));
        let task = tokio::spawn(Recorder::current().scope(TraceContext::scope(TraceContext::current(), start)));
        task.await.map_err(Error::internal)?.map_err(|_| Fault::cut_short())?
    }
}

fn instructions_input<'a>(prompt: &Prompt<'a>) -> Option<&'a str> {
    prompt.vendor_options.fields.get(INSTRUCTIONS_INPUT)?.as_str()
}

impl Started {
    async fn post(api: Arc<Api>, body: Vec<u8>, conversation: Conversation, reading: Reading) -> Result<Self, Fault> {
        let response = api.post(PATH, JSON, body).await?.map_err(|refusal| {
            errors::of_refusal(&api, &refusal).lost_if(!conversation.id.is_empty() && errors::is_lost(&refusal))
        })?;
        let mut reader = Reader::new(&api, response, true, AnswerDecoder::new(conversation, reading));
        let mut steps = Vec::new();
        let mut read = Ok(());
        while read.is_ok() && steps.is_empty() {
            read = reader.next(&mut steps).await;
        }
        let conversation = Some(reader.framed.decoder.conversation.clone()).filter(|known| !known.id.is_empty());
        Ok(Self { reader, steps, read, guard: RetireOnDrop { api, conversation } })
    }
}

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        if let Some(conversation) = self.conversation.take() {
            let api = self.api.clone();
            tokio::spawn(timeout(MAX_RETIREMENT, async move { conversation.retire(&api).await }));
        }
    }
}

const MAX_RETIREMENT: Duration = Duration::from_secs(30);
