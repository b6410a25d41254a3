//! Renders a prompt as a Messages request, and sends it in a form that the model takes.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::decoder::MessagesDecoder;
use super::history::{self, Block, HistoryWriter, MarkedBlock, Message};
use super::refusal::RefusedPart;
use super::thinking::{ReturnedThinking, Thinking};
use super::tools::{self, Tool};
use super::{MessagesServer, schema, set_within};
use crate::json;
use crate::model::{Digest, Error, Format};
use crate::vendors::common::api::JSON;
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::refusal::Refusal;
use crate::vendors::common::rounds::Rounds;
use crate::vendors::common::single_request::SingleRequest;
use crate::vendors::{CallIdForm, Fault, Prompt, SystemPlacement};

pub(super) struct MessagesRequest<'a> {
    server: &'a MessagesServer,
    prompt: Prompt<'a>,
    history: Rounds<'a>,
    /// The format's schema, if the server can be given it.
    schema: Option<Value>,
    thinking: Thinking,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<MarkedBlock<'a>>,
    messages: Vec<Message<'a>>,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

const ROUTE: &str = "messages";
/// The API requires a limit. This one leaves room for thinking, and all of Anthropic's present models allow it.
const DEFAULT_MAX_TOKENS: u64 = 16_384;

#[async_trait]
impl<'a> SingleRequest for MessagesRequest<'a> {
    type Decoder = MessagesDecoder;

    fn preview(&self) -> Value {
        let body = json::verbatim::value(&self.body(&Inlined::default()));
        self.server.api.preview(&self.server.path(ROUTE), &body)
    }

    async fn send(mut self) -> Result<Reader<MessagesDecoder>, Fault> {
        let api = &self.server.api;
        let path = self.server.path(ROUTE);
        let files = Inlined::load_with_text(self.prompt.files, self.history.attachments()).await?;
        let response = loop {
            let body = self.body(&files).into_bytes();
            let refusal = match api.post(&path, JSON, body).await? {
                Ok(response) => break response,
                Err(refusal) => refusal,
            };
            if !self.adapt_to(&refusal) {
                return Err(api.fault(&refusal, &self.prompt.target.setting));
            }
        };
        Ok(Reader::new(api, response, self.prompt.stream, MessagesDecoder::new(api.max_event_bytes)))
    }
}

impl<'a> MessagesRequest<'a> {
    pub(super) fn new(server: &'a MessagesServer, prompt: Prompt<'a>) -> Result<Self, Error> {
        // Only some models take a system message inside the history.
        let history = Rounds::of(&prompt, SystemPlacement::Merged, CallIdForm::Plain);
        history::check_files(&history.attachments())?;
        let schema = declared_schema(&prompt).as_ref().and_then(schema::fit);
        let mut request = Self { server, prompt, history, schema, thinking: Thinking::default() };
        if prompt.wants_json() && request.schema.is_none() {
            request.ask_for_json_in_words();
        }
        Ok(request)
    }

    /// Changes the part that was refused. Returns false if it has no other form, so each form is tried once.
    fn adapt_to(&mut self, refusal: &Refusal) -> bool {
        let returned = self.thinking.returned;
        match RefusedPart::of(refusal) {
            Some(RefusedPart::AdaptiveThinking) if !self.thinking.needs_budget => self.thinking.needs_budget = true,
            Some(RefusedPart::ThinkingBlocks) if returned != ReturnedThinking::Nothing => {
                let has_older = returned == ReturnedThinking::All && history::has_older_thinking(&self.history);
                self.thinking.returned =
                    if has_older { ReturnedThinking::OfToolLoop } else { ReturnedThinking::Nothing };
            }
            Some(RefusedPart::OutputSchema) if self.schema.is_some() => self.ask_for_json_in_words(),
            _ => return false,
        }
        true
    }

    fn ask_for_json_in_words(&mut self) {
        self.schema = None;
        let schema = declared_schema(&self.prompt).map(|schema| schema.to_string());
        self.history.ask_for_json(&self.prompt, schema.as_deref());
    }

    fn body(&self, files: &Inlined) -> Body<'_> {
        let writer = HistoryWriter { prompt: &self.prompt, files, returned_thinking: self.thinking.returned };
        let instructions = Some(&*self.history.instructions).filter(|text| !text.trim().is_empty());
        let tools: Vec<Tool<'_>> = self.prompt.callable_tools().map(Tool::of).collect();
        let mut body = Body {
            model: &self.prompt.target.id,
            system: instructions.map(|text| Block::own_text(text).into()).into_iter().collect(),
            messages: writer.write(&self.history),
            stream: self.prompt.stream,
            settings: self.settings(!tools.is_empty()),
            tools,
        };
        body.mark_for_cache();
        body
    }

    /// Returns the operator's fields, overlaid with what the request asks for.
    fn settings(&self, has_tools: bool) -> Map<String, Value> {
        let options = self.prompt.options;
        let mut settings = self.prompt.vendor_options.fields.clone();
        let configured_limit = settings.get("max_tokens").and_then(Value::as_u64);
        let max_tokens = options.token_limit().or(configured_limit).unwrap_or(DEFAULT_MAX_TOKENS);
        settings.insert("max_tokens".to_owned(), max_tokens.into());
        // Anthropic asks for an opaque id, and this one may be a name or an address.
        if let Some(user) = options.get("user") {
            let digest = Digest::of([user.get().as_bytes()]).to_string();
            set_within(&mut settings, "metadata", "user_id", digest.into());
        }
        if let Some(schema) = &self.schema {
            set_within(&mut settings, "output_config", "format", json!({"type": "json_schema", "schema": schema}));
        }
        if has_tools && let Some(choice) = tools::choice(&self.prompt) {
            settings.insert("tool_choice".to_owned(), choice);
        }
        self.thinking.apply(&json!(options.get("reasoning")), max_tokens, &mut settings);
        settings
    }
}

impl Body<'_> {
    /// Marks the instructions, which other chats share, and the end of the history, which the next turn repeats.
    ///
    /// The server looks for a cached prefix only 20 blocks back from a mark, and ten parallel calls add that many. So
    /// the end of the previous request is marked too.
    fn mark_for_cache(&mut self) {
        let mark = match self.settings.shift_remove("cache_control") {
            Some(Value::Bool(false)) => return,
            None | Some(Value::Bool(true)) => json!({"type": "ephemeral"}),
            Some(mark) => mark,
        };
        let user_messages = self.messages.iter_mut().rev().step_by(2);
        let ends = user_messages.take(2).filter_map(|message| message.content.last_mut());
        for block in self.system.last_mut().into_iter().chain(ends) {
            block.cache_control = Some(mark.clone());
        }
    }

    fn into_bytes(self) -> Vec<u8> {
        let messages: usize = self.messages.iter().map(Message::size).sum();
        let tools: usize = self.tools.iter().map(Tool::size).sum();
        json::verbatim::bytes(&self, 4096 + messages + tools)
    }
}

fn declared_schema(prompt: &Prompt<'_>) -> Option<Value> {
    let Format::JsonSchema { schema, .. } = prompt.format else { return None };
    serde_json::from_slice(&schema.bytes).ok()
}
