//! One chat message: check it against the app, upload its files, post it, and read the answer as it arrives.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::app::Needs;
use super::conversation::Conversation;
use super::decoder::{AnswerDecoder, DecoderSettings};
use super::options::{INPUTS, INSTRUCTIONS_INPUT, WORKFLOW_ID};
use super::{Dify, errors, upload};
use crate::history::InstructionUpdate;
use crate::json;
use crate::model::{Error, Notice};
use crate::vendors::common::api::{Api, JSON};
use crate::vendors::common::detached::{self, Cleanup, Opened};
use crate::vendors::common::reader::Reader;
use crate::vendors::common::text_message::TextMessage;
use crate::vendors::{Fault, Prompt, Run, Step};

pub(super) struct ChatRun<'a> {
    backend: &'a Dify,
    prompt: Prompt<'a>,
    conversation: Conversation,
    message: TextMessage<'a>,
    reader: Option<Reader<AnswerDecoder>>,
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
                let mut opened = self.start().await?;
                steps.append(&mut opened.steps);
                self.reader = Some(opened.reader);
                opened.read
            }
        };
        if read.is_err() && self.reader.as_ref().is_some_and(|reader| reader.decoder().is_replaced) {
            self.backend.app.note_moderation().await;
        }
        read
    }
}

impl<'a> ChatRun<'a> {
    pub(super) fn new(backend: &'a Dify, prompt: Prompt<'a>, conversation: Conversation) -> Result<Self, Error> {
        let message = match instructions_input(&prompt) {
            Some(_) => TextMessage::compose(&Prompt { instruction_update: &InstructionUpdate::Known, ..prompt })?,
            None => TextMessage::compose(&prompt)?,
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

    async fn start(&self) -> Result<Opened<AnswerDecoder>, Fault> {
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
        let buffers_text = settings.moderates_answers.unwrap_or(!prompt.stream);
        let decoder_settings =
            DecoderSettings { buffers_text, wants_json: prompt.wants_json(), max_bytes: api.max_event_bytes };
        detached::open(*overall_timeout, post(api.clone(), body, self.conversation.clone(), decoder_settings)).await
    }
}

fn instructions_input<'a>(prompt: &Prompt<'a>) -> Option<&'a str> {
    prompt.vendor_options.fields.get(INSTRUCTIONS_INPUT)?.as_str()
}

async fn post(
    api: Arc<Api>,
    body: Vec<u8>,
    conversation: Conversation,
    decoder_settings: DecoderSettings,
) -> Result<(Opened<AnswerDecoder>, Cleanup), Fault> {
    let response = api.post(PATH, JSON, body).await?.map_err(|refusal| {
        let is_lost = !conversation.id.is_empty() && errors::is_lost(&refusal);
        errors::of_refusal(&api, &refusal).lost_if(is_lost)
    })?;
    let mut reader = Reader::new(&api, response, true, AnswerDecoder::new(conversation, decoder_settings));
    let mut steps = Vec::new();
    let mut read = Ok(());
    while read.is_ok() && steps.is_empty() {
        read = reader.next(&mut steps).await;
    }
    let conversation = reader.decoder().conversation.clone();
    let cleanup = Cleanup::new(MAX_RETIREMENT, async move {
        if !conversation.id.is_empty() {
            conversation.retire(&api).await.ok();
        }
    });
    Ok((Opened { reader, steps, read }, cleanup))
}

const MAX_RETIREMENT: Duration = Duration::from_secs(30);
