//! Renders a prompt as a Responses request.

use std::borrow::Cow;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decoder::{ENCRYPTED, PLAIN_TEXT};
use super::{Output, ResponsesServer, SAME_NAME};
use crate::json;
use crate::model::{Content, Digest, Format, Hosted, Item, Part, Phase, Reasoning, Role, ToolChoice};
use crate::vendors::common::api::JSON;
use crate::vendors::common::call::Call;
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::rounds::{Answered, Piece, Reply, Round, Rounds};
use crate::vendors::prompt::Extras;
use crate::vendors::{Fault, Prompt};

pub(super) struct Creation<'a> {
    server: &'a ResponsesServer,
    prompt: Prompt<'a>,
    history: Rounds<'a>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: &'a str,
    input: Vec<Entry<'a>>,
    stream: bool,
    store: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(flatten)]
    extras: Extras<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Entry<'a> {
    Message {
        role: Role,
        content: Words<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<Phase>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Words<'a>,
    },
    #[serde(untagged)]
    Reasoning(Value),
    #[serde(untagged)]
    Hosted(&'a Hosted),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Words<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool<'a> {
    Function {
        name: &'a str,
        description: &'a str,
        parameters: &'a RawValue,
        strict: bool,
    },
    #[serde(untagged)]
    Hosted(&'a RawValue),
}

/// The fields of a `json_schema` format.
#[derive(Serialize)]
pub(in crate::vendors) struct SchemaFormat<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    pub(in crate::vendors) schema: &'a RawValue,
    pub(in crate::vendors) strict: bool,
}

impl<'a> SchemaFormat<'a> {
    pub(in crate::vendors) fn of(format: &'a Format) -> Option<Self> {
        let Format::JsonSchema { name, description, schema, strict } = format else { return None };
        let (name, schema) =
            (if name.is_empty() { "output" } else { name }, serde_json::from_slice(&schema.bytes).ok()?);
        Some(Self { name, description: description.as_deref(), schema, strict: *strict })
    }
}

const PATH: &str = "responses";

#[async_trait]
impl Call for Creation<'_> {
    type Decoder = Output;

    fn preview(&self) -> Value {
        self.server.api.preview(PATH, &self.body(&Inlined::default()))
    }

    async fn send(self) -> Result<Reader<Output>, Fault> {
        let (api, prompt, mut decoder) = (&self.server.api, self.prompt, Output::new(&self.prompt));
        decoder.max_tokens =
            prompt.extras(&["max_output_tokens"]).get("max_output_tokens").and_then(|limit| limit.get().parse().ok());
        let body = json::bytes(&self.body(&Inlined::load(prompt.files, self.history.attachments()).await?));
        drop(self);
        let reply = api.post(PATH, JSON, body).await?;
        let response = reply.map_err(|refusal| api.fault(&refusal, &prompt.target.setting))?;
        Ok(Reader::new(api, response, prompt.stream, decoder))
    }
}

impl<'a> Creation<'a> {
    pub(super) fn new(server: &'a ResponsesServer, prompt: Prompt<'a>) -> Self {
        Self { server, prompt, history: Rounds::of(&prompt, server.system_messages) }
    }

    fn body(&self, files: &Inlined) -> Body<'_> {
        let mut input = Vec::new();
        for round in &self.history.rounds {
            match round {
                Round::Said(role, content) => {
                    input.push(Entry::Message { role: *role, content: words(content, files), phase: None })
                }
                Round::Reply(reply) => self.add_reply(reply, files, &mut input),
            }
        }
        let (tools, mut extras) = (self.tools(), self.prompt.extras(SAME_NAME));
        extras.extend(self.text().map(|text| ("text", text)));
        if !tools.is_empty() {
            extras.extend(self.tool_choice().map(|choice| ("tool_choice", json::raw(&choice))));
            extras.extend(
                self.prompt.options.get("parallel_tool_calls").map(|may| ("parallel_tool_calls", may.to_owned())),
            );
        }
        let (model, instructions, stream) = (&self.prompt.target.id, self.history.instructions, self.prompt.stream);
        Body { model, instructions, input, stream, store: false, tools, extras }
    }

    fn add_reply<'r>(&self, reply: &'r Reply<'_>, files: &Inlined, input: &mut Vec<Entry<'r>>) {
        let start = input.len();
        input.extend(reply.pieces.iter().filter_map(|piece| match piece {
            Piece::Text(text, phase) => Some(Entry::Message {
                role: Role::Assistant,
                content: Words::Text(text.as_ref().into()),
                phase: *phase,
            }),
            Piece::Auxiliary(Item::Reasoning(reasoning)) => self.reasoning(reasoning).map(Entry::Reasoning),
            Piece::Auxiliary(Item::Hosted(hosted)) if !self.prompt.tools.set.hosted.is_empty() => {
                Some(Entry::Hosted(hosted))
            }
            Piece::Auxiliary(_) => None,
        }));
        // OpenAI refuses reasoning that leads to nothing. The last led to the words that were joined to the one message.
        if let [.., Entry::Reasoning(_)] = input[start..]
            && reply.calls.is_empty()
        {
            input[start..].sort_by_key(|entry| matches!(entry, Entry::Message { .. }));
        }
        while reply.calls.is_empty() && matches!(input[start..], [.., Entry::Reasoning(_)]) {
            input.pop();
        }
        let calls = reply.calls.iter();
        input.extend(calls.clone().map(|Answered { id, name, arguments, .. }| Entry::FunctionCall {
            call_id: id,
            name,
            arguments,
        }));
        input.extend(
            calls.map(|call| Entry::FunctionCallOutput { call_id: &call.id, output: words(&call.result, files) }),
        );
    }

    /// Reasoning goes back only to the backend that made it, in the form in which it came.
    fn reasoning(&self, reasoning: &Reasoning) -> Option<Value> {
        let (payload, text) = (reasoning.payload_for(self.prompt.owner_tag)?, &reasoning.text);
        if payload == PLAIN_TEXT {
            // vLLM requires an id.
            let id = format!("rs_{}", Digest::of([text.as_bytes()]).short());
            let content = json!([{"type": "reasoning_text", "text": text}]);
            return Some(json!({"type": "reasoning", "id": id, "summary": [], "content": content}));
        }
        let summary = Vec::from_iter((!text.is_empty()).then(|| json!({"type": "summary_text", "text": text})));
        Some(json!({"type": "reasoning", "summary": summary, "encrypted_content": payload.strip_prefix(ENCRYPTED)?}))
    }

    fn tools(&self) -> Vec<Tool<'a>> {
        let functions = self.prompt.callable_tools().map(|tool| Tool::Function {
            name: &tool.name,
            description: &tool.description,
            parameters: &tool.schema,
            strict: tool.strict,
        });
        let is_allowed = |tool: &&RawValue| match self.prompt.tool_choice {
            ToolChoice::None => false,
            ToolChoice::Allowed { hosted, .. } => {
                let tool: Value = serde_json::from_str(tool.get()).unwrap_or_default();
                hosted.iter().any(|listed| ["type", "server_label"].iter().all(|field| listed[field] == tool[field]))
            }
            _ => true,
        };
        functions
            .chain(self.prompt.tools.set.hosted.iter().map(Box::as_ref).filter(is_allowed).map(Tool::Hosted))
            .collect()
    }

    fn tool_choice(&self) -> Option<Value> {
        match self.prompt.tool_choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => Some(json!("required")),
            ToolChoice::Named(tool) => Some(json!({"type": "function", "name": self.prompt.entrance(tool)})),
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
        let verbosity = self.prompt.options.get("text.verbosity").map(|level| ("verbosity", level.to_owned()));
        let text: Extras = format.map(|format| ("format", json::raw(&format))).into_iter().chain(verbosity).collect();
        (!text.is_empty()).then(|| json::raw(&text))
    }
}

fn words<'c>(content: &'c Content, files: &Inlined) -> Words<'c> {
    if content.attachments().next().is_none() {
        return Words::Text(content.text());
    }
    let parts = content.0.iter().map(|part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Attachment(file) if file.is_image() => {
            json!({"type": "input_image", "image_url": files.data_url(file), "detail": file.detail.as_deref().unwrap_or("auto")})
        }
        Part::Attachment(file) => {
            json!({"type": "input_file", "filename": file.filename, "file_data": files.data_url(file)})
        }
    });
    Words::Parts(parts.collect())
}
