//! Renders a prompt as a Chat Completions request.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::SAME_NAME;
use super::decoder::ChatDecoder;
use super::messages::{Message, MessageWriter, ORIGINAL_DETAIL};
use crate::json;
use crate::model::{Attachment, Error, Fate, Format, Notice, ToolChoice};
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::openai_server::OpenAiServer;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::rounds::Rounds;
use crate::vendors::common::schema_format::SchemaFormat;
use crate::vendors::common::single_request::SingleRequest;
use crate::vendors::common::truncation::MinInputTokens;
use crate::vendors::prompt::Extras;
use crate::vendors::{Fault, Prompt, SystemPlacement};

pub(super) struct Completion<'a> {
    server: &'a OpenAiServer,
    prompt: Prompt<'a>,
    history: Rounds<'a>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Message<'a>>,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(flatten)]
    extras: Extras<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Declaration<'a>,
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    strict: bool,
}

impl Body<'_> {
    /// Estimates the bytes of its JSON, so that a long history need not be copied as it grows.
    fn size(&self) -> usize {
        let tools = self
            .tools
            .iter()
            .map(|Tool { function }| function.description.len() + function.parameters.get().len() + 128);
        1024 + self.messages.iter().map(Message::size).chain(tools).sum::<usize>()
    }
}

const PATH: &str = "chat/completions";

#[async_trait]
impl<'a> SingleRequest for Completion<'a> {
    type Decoder = ChatDecoder<'a>;

    fn notices(&self) -> Vec<Notice> {
        let is_original = |file: &&Attachment| file.detail.as_deref() == Some(ORIGINAL_DETAIL);
        let lowered = self.history.attachments().into_iter().find(is_original);
        let reason = "Few Chat Completions servers know the detail `original`, so the image is sent with `high`.";
        lowered.map(|_| Notice::new("detail", Fate::Dropped, reason)).into_iter().collect()
    }

    fn preview(&self) -> Value {
        self.server.api.preview(PATH, &json::verbatim::value(&self.body(&Inlined::default())))
    }

    async fn send(self) -> Result<Reader<ChatDecoder<'a>>, Fault> {
        let api = &self.server.api;
        let prompt = self.prompt;
        let files = Inlined::load_with_text(prompt.files, self.history.attachments()).await?;
        let body = self.body(&files);
        let max_tokens = body.extras.get(self.server.dialect.max_tokens_field.name());
        let max_tokens = max_tokens.and_then(|limit| limit.get().parse().ok());
        let body = json::verbatim::bytes(&body, body.size());
        let min_input = MinInputTokens::of(&self.server.dialect, &prompt, &self.history, Some(&files));
        // Neither is needed while the vendor answers.
        drop(files);
        drop(self);

        let response = api.post_json(PATH, body, &prompt.target.setting).await?;
        let tool_names = prompt.tools.sent().map(|tool| tool.name.as_str()).collect();
        let mut decoder = ChatDecoder::new(tool_names, max_tokens, api.max_event_bytes);
        decoder.min_input = min_input;
        Ok(Reader::new(api, response, prompt.stream, decoder))
    }
}

impl<'a> Completion<'a> {
    /// Fails if the server would lose a part of the prompt in silence.
    pub(super) fn new(server: &'a OpenAiServer, prompt: Prompt<'a>) -> Result<Self, Error> {
        let dialect = &server.dialect;
        dialect.check_length(&prompt)?;
        // Many chat templates refuse a system message anywhere but first.
        let mut history =
            Rounds::of(&prompt, dialect.system_messages.unwrap_or(SystemPlacement::Merged), dialect.call_ids);
        dialect.check_files(&history.attachments())?;
        if dialect.uses_json_mode(&prompt) {
            history.mention_json(&prompt);
        }
        Ok(Self { server, prompt, history })
    }

    fn body(&self, files: &Inlined) -> Body<'_> {
        let writer = MessageWriter { dialect: &self.server.dialect, owner_tag: self.prompt.owner_tag, files };
        let tools = self.tools();
        Body {
            model: &self.prompt.target.id,
            messages: writer.write(&self.history),
            stream: self.prompt.stream,
            extras: self.extras(!tools.is_empty()),
            tools,
        }
    }

    fn tools(&self) -> Vec<Tool<'a>> {
        let sends_strict = self.sends("tools.strict");
        let declarations = self.prompt.callable_tools().map(|tool| Declaration {
            name: &tool.name,
            description: &tool.description,
            parameters: &tool.schema,
            strict: tool.strict && sends_strict,
        });
        declarations.map(|function| Tool { function }).collect()
    }

    fn extras(&self, has_tools: bool) -> Extras<'a> {
        let dialect = &self.server.dialect;
        let options = self.prompt.options;
        let mut extras = self.prompt.extras(SAME_NAME);
        for (field, option) in [
            (dialect.max_tokens_field.name(), "max_output_tokens"),
            ("verbosity", "text.verbosity"),
            ("parallel_tool_calls", "parallel_tool_calls"),
            ("stop", "stop"),
            ("top_logprobs", "top_logprobs"),
        ] {
            if let Some(value) = options.get(option).filter(|_| self.sends(option)) {
                extras.insert(field, value.to_owned());
            }
        }
        if options.wants_logprobs() {
            extras.insert("logprobs", json::raw(&true));
        }
        let reasoning = json!(options.get("reasoning"));
        if !reasoning["effort"].is_null() && self.sends("reasoning") {
            extras.insert("reasoning_effort", json::raw(&reasoning["effort"]));
        }
        if let Some(format) = self.response_format().filter(|_| self.sends("text.format")) {
            extras.insert("response_format", format);
        }

        // Servers refuse the tool options without tools, and the stream's without a stream.
        if !has_tools {
            extras.shift_remove("parallel_tool_calls");
        } else if let Some(choice) = self.tool_choice().filter(|_| self.sends("tool_choice")) {
            extras.insert("tool_choice", json::raw(&choice));
        }
        if self.prompt.stream {
            extras.entry("stream_options").or_insert_with(|| json::raw(&json!({"include_usage": true})));
        } else {
            extras.shift_remove("stream_options");
        }
        dialect.omit_from(&mut extras, &self.prompt);
        extras
    }

    fn sends(&self, option: &str) -> bool {
        !self.server.dialect.withholds(option, self.prompt.tools.has_tools())
    }

    fn tool_choice(&self) -> Option<Value> {
        match self.prompt.tool_choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => Some(json!("required")),
            ToolChoice::Named(tool) => {
                Some(json!({"type": "function", "function": {"name": self.prompt.vendor_tool_name(tool)}}))
            }
            _ => None,
        }
    }

    fn response_format(&self) -> Option<Box<RawValue>> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "json_schema")]
        struct Wrapped<'a> {
            json_schema: SchemaFormat<'a>,
        }

        match self.prompt.format {
            Format::JsonObject => Some(json::raw(&json!({"type": "json_object"}))),
            format => SchemaFormat::of(format).map(|json_schema| json::raw(&Wrapped { json_schema })),
        }
    }
}
