//! Renders a prompt as a Responses request.

use std::borrow::Cow;

use async_trait::async_trait;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decoder::{ENCRYPTED, PLAIN_TEXT};
use super::tools::{Tool, Tools};
use super::{PROFILE, ResponseDecoder, SAME_NAME};
use crate::json;
use crate::model::{
    Content, Digest, Error, Format, Hosted, Item, Notice, Part, Phase, Reasoning, Role, ToolChoice, VendorFields,
};
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::openai_server::OpenAiServer;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::rounds::{AnsweredCall, Piece, Reply, Round, Rounds};
use crate::vendors::common::schema_format::SchemaFormat;
use crate::vendors::common::single_request::SingleRequest;
use crate::vendors::common::truncation::MinInputTokens;
use crate::vendors::prompt::Extras;
use crate::vendors::{Fault, Prompt, SystemPlacement};

pub(super) struct ResponseRequest<'a> {
    server: &'a OpenAiServer,
    prompt: Prompt<'a>,
    history: Rounds<'a>,
    tools: Tools<'a>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: &'a str,
    input: Vec<InputItem<'a>>,
    stream: bool,
    store: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tools: &'a [Tool<'a>],
    #[serde(flatten)]
    extras: Extras<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputItem<'a> {
    Message {
        role: Role,
        content: ItemContent<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<Phase>,
    },
    FunctionCall {
        call_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<&'a str>,
        name: &'a str,
        arguments: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        caller: Option<&'a Value>,
        #[serde(flatten)]
        fields: Option<&'a VendorFields>,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: ItemContent<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        caller: Option<&'a Value>,
    },
    #[serde(untagged)]
    Reasoning(Value),
    #[serde(untagged)]
    Hosted(&'a Hosted),
}

#[derive(Serialize)]
#[serde(untagged)]
enum ItemContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

const PATH: &str = "responses";

#[async_trait]
impl SingleRequest for ResponseRequest<'_> {
    type Decoder = ResponseDecoder;

    fn notices(&self) -> Vec<Notice> {
        self.tools.notice().into_iter().collect()
    }

    fn preview(&self) -> Value {
        self.server.api.preview(PATH, &self.body(&Inlined::default()))
    }

    async fn send(self) -> Result<Reader<ResponseDecoder>, Fault> {
        let api = &self.server.api;
        let prompt = self.prompt;
        let files = if self.quotes_text_files() {
            Inlined::load_with_text(prompt.files, self.history.attachments()).await?
        } else {
            Inlined::load(prompt.files, self.history.attachments()).await?
        };
        let body = self.body(&files);
        let mut decoder = ResponseDecoder::new(api, &prompt);
        decoder.max_tokens = body.extras.get("max_output_tokens").and_then(|limit| limit.get().parse().ok());
        let text_files = self.quotes_text_files().then_some(&files);
        decoder.min_input = MinInputTokens::of(&self.server.dialect, &prompt, &self.history, text_files);
        let body = json::bytes(&body);
        // Neither is needed while the vendor answers.
        drop(files);
        drop(self);

        let response = api.post_json(PATH, body, &prompt.target.setting).await?;
        Ok(Reader::new(api, response, prompt.stream, decoder))
    }
}

impl<'a> ResponseRequest<'a> {
    /// Fails if the server would lose a part of the prompt.
    pub(super) fn new(server: &'a OpenAiServer, prompt: Prompt<'a>) -> Result<Self, Error> {
        let dialect = &server.dialect;
        dialect.check_length(&prompt)?;
        let system_messages = dialect.system_messages.unwrap_or(SystemPlacement::InPlace);
        let mut history = Rounds::of(&prompt, system_messages, dialect.call_ids);
        dialect.check_files(&history.attachments())?;
        // OpenAI looks for the word only in `input`, so the instructions become its first message.
        if dialect.uses_json_mode(&prompt) && !history.has_message_about_json() {
            history.mention_json(&prompt);
            let instructions = std::mem::take(&mut history.instructions).into_owned();
            history.rounds.insert(0, Round::Message(Role::System, Cow::Owned(instructions.into())));
        }
        Ok(Self { server, prompt, history, tools: Tools::of(&prompt, dialect) })
    }

    fn body(&self, files: &Inlined) -> Body<'_> {
        let mut input = Vec::new();
        for round in &self.history.rounds {
            match round {
                Round::Message(role, content) => {
                    input.push(InputItem::Message { role: *role, content: self.content(content, files), phase: None })
                }
                Round::Reply(reply) => self.add_reply(reply, files, &mut input),
            }
        }
        Body {
            model: &self.prompt.target.id,
            instructions: &self.history.instructions,
            input,
            stream: self.prompt.stream,
            store: false,
            tools: &self.tools.declared,
            extras: self.extras(),
        }
    }

    fn extras(&self) -> Extras<'a> {
        let dialect = &self.server.dialect;
        let options = self.prompt.options;
        let mut extras = self.prompt.extras(SAME_NAME);
        if let Some(text) = self.text() {
            extras.insert("text", text);
        }
        if let Some(limit) = options.token_limit() {
            extras.insert("max_output_tokens", json::raw(&limit.max(PROFILE.min_output_tokens(dialect))));
        }
        if options.wants_logprobs() {
            let included = extras.get("include").and_then(|list| serde_json::from_str(list.get()).ok());
            let mut included: IndexSet<String> = included.unwrap_or_default();
            included.insert("message.output_text.logprobs".to_owned());
            extras.insert("include", json::raw(&included));
            extras.extend(options.get("top_logprobs").map(|count| ("top_logprobs", count.to_owned())));
        }
        if !self.tools.declared.is_empty() {
            if let Some(choice) = self.tool_choice().filter(|_| self.sends("tool_choice")) {
                extras.insert("tool_choice", json::raw(&choice));
            }
            if let Some(parallel) = options.get("parallel_tool_calls").filter(|_| self.sends("parallel_tool_calls")) {
                extras.insert("parallel_tool_calls", parallel.to_owned());
            }
        }
        if !self.sends("reasoning") && options.get("reasoning").is_some() {
            extras.shift_remove("reasoning");
        }
        dialect.omit_from(&mut extras, &self.prompt);
        extras
    }

    fn add_reply<'r>(&'r self, reply: &'r Reply<'_>, files: &Inlined, input: &mut Vec<InputItem<'r>>) {
        let mut items: Vec<InputItem> = reply.pieces.iter().filter_map(|piece| self.piece(piece)).collect();
        let ends_with_reasoning = |items: &[InputItem]| matches!(items, [.., InputItem::Reasoning(_)]);
        // OpenAI refuses reasoning that leads to nothing. If messages were joined, it led to the end of the one message.
        if reply.calls.is_empty() && ends_with_reasoning(&items) {
            items.sort_by_key(|item| matches!(item, InputItem::Message { .. }));
            while ends_with_reasoning(&items) {
                items.pop();
            }
        }
        input.append(&mut items);
        let attached_caller = |call: &'r AnsweredCall<'_>| call.fields.and_then(|fields| fields.get("caller"));
        // A caller names a hosted item, so it goes only where that item does.
        let replayed_caller = |call: &'r AnsweredCall<'_>| call.caller.filter(|_| self.passes_hosted());
        for call in &reply.calls {
            let (namespace, name) = match call.namespace {
                Some(namespace) => (Some(namespace), call.name.as_ref()),
                None => self.tools.called_as(&call.name),
            };
            input.push(InputItem::FunctionCall {
                call_id: &call.id,
                namespace,
                name,
                arguments: &call.arguments,
                caller: replayed_caller(call).filter(|_| attached_caller(call).is_none()),
                fields: call.fields,
            });
        }
        for call in &reply.calls {
            input.push(InputItem::FunctionCallOutput {
                call_id: &call.id,
                output: self.content(&call.result, files),
                caller: attached_caller(call).or(replayed_caller(call)),
            });
        }
    }

    fn passes_hosted(&self) -> bool {
        !self.prompt.tools.set.hosted.is_empty()
    }

    fn takes_back(&self, hosted: &Hosted) -> bool {
        if hosted.is_tool_search() {
            return self.tools.has_search;
        }
        // A search of xAI has no result in its item, and as input it would be a call that lacks its output.
        hosted.is_encrypted_message() || (self.passes_hosted() && !hosted.is_x_search())
    }

    fn piece<'r>(&self, piece: &'r Piece<'_>) -> Option<InputItem<'r>> {
        match piece {
            Piece::Text(text, phase) => {
                let content = ItemContent::Text(text.as_str().into());
                Some(InputItem::Message { role: Role::Assistant, content, phase: *phase })
            }
            Piece::Auxiliary(Item::Reasoning(reasoning)) => self.reasoning(reasoning).map(InputItem::Reasoning),
            Piece::Auxiliary(Item::Hosted(hosted)) if self.takes_back(hosted) => Some(InputItem::Hosted(hosted)),
            Piece::Auxiliary(_) => None,
        }
    }

    /// Writes reasoning in the form in which it came, and only for the backend that made it.
    fn reasoning(&self, reasoning: &Reasoning) -> Option<Value> {
        let payload = reasoning.payload_for(self.prompt.owner_tag)?;
        let parts = |kind: &str| reasoning.parts().map(|text| json!({"type": kind, "text": text})).collect::<Value>();
        if payload == PLAIN_TEXT {
            // vLLM requires an id.
            let id = format!("rs_{}", Digest::of([reasoning.text.as_bytes()]).short());
            return Some(json!({"type": "reasoning", "id": id, "summary": [], "content": parts("reasoning_text")}));
        }
        let encrypted = payload.strip_prefix(ENCRYPTED)?;
        Some(json!({"type": "reasoning", "summary": parts("summary_text"), "encrypted_content": encrypted}))
    }

    fn sends(&self, option: &str) -> bool {
        !self.server.dialect.withholds(option, self.prompt.tools.has_tools())
    }

    fn tool_choice(&self) -> Option<Value> {
        match self.prompt.tool_choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => Some(json!("required")),
            ToolChoice::Named(tool) => Some(json!({"type": "function", "name": self.prompt.vendor_tool_name(tool)})),
            ToolChoice::Hosted(tool) => Some(tool.clone()),
            _ => None,
        }
    }

    fn text(&self) -> Option<Box<RawValue>> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename_all = "snake_case")]
        enum Typed<'a> {
            JsonObject,
            JsonSchema(SchemaFormat<'a>),
        }

        let format = match self.prompt.format {
            Format::JsonObject => Some(Typed::JsonObject),
            format => SchemaFormat::of(format).map(Typed::JsonSchema),
        };
        let mut text = Extras::new();
        if let Some(format) = format.filter(|_| self.sends("text.format")) {
            text.insert("format", json::raw(&format));
        }
        if let Some(verbosity) = self.prompt.options.get("text.verbosity")
            && self.sends("text.verbosity")
        {
            text.insert("verbosity", verbosity.to_owned());
        }
        (!text.is_empty()).then(|| json::raw(&text))
    }

    /// Whether text files go as text, because the server has no parts for files.
    fn quotes_text_files(&self) -> bool {
        self.server.dialect.file_parts == Some(false)
    }

    fn content<'c>(&self, content: &'c Content, files: &Inlined) -> ItemContent<'c> {
        if content.attachments().next().is_none() {
            return ItemContent::Text(content.text());
        }
        let parts = content.0.iter().map(|part| match part {
            Part::Text(text) => json!({"type": "input_text", "text": text}),
            Part::Attachment(file) if file.is_image() => {
                let detail = file.detail.as_deref().unwrap_or("auto");
                json!({"type": "input_image", "image_url": files.data_url(file), "detail": detail})
            }
            Part::Attachment(file) if self.quotes_text_files() => {
                json!({"type": "input_text", "text": files.text(file)})
            }
            Part::Attachment(file) => {
                json!({"type": "input_file", "filename": file.filename, "file_data": files.data_url(file)})
            }
        });
        ItemContent::Parts(parts.collect())
    }
}
