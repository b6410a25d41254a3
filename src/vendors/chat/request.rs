//! Renders a prompt as a Chat Completions request.

use std::borrow::Cow;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::calls::Calls;
use super::decoder::{ChatDecoder, REASONING_FIELDS};
use super::{ChatServer, SAME_NAME};
use crate::json;
use crate::model::{Attachment, Content, Format, Item, Part, Role, ToolChoice};
use crate::vendors::MaxTokensField;
use crate::vendors::common::api::JSON;
use crate::vendors::common::call::Call;
use crate::vendors::common::inline::{self, Inlined};
use crate::vendors::common::reader::Reader;
use crate::vendors::common::rounds::{Answered, Piece, Reply, Round, Rounds};
use crate::vendors::prompt::Extras;
use crate::vendors::responses::SchemaFormat;
use crate::vendors::{Fault, Prompt};

pub(super) struct Completion<'a> {
    server: &'a ChatServer,
    prompt: Prompt<'a>,
    history: Rounds<'a>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Message<'a>>,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Typed<'a, Declaration<'a>>>,
    #[serde(flatten)]
    extras: Extras<'a>,
}

#[derive(Default, Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Option<Words<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Typed<'a, Invocation<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
}

/// A string wherever that will do, since servers without vision refuse parts.
#[derive(Serialize)]
#[serde(untagged)]
enum Words<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Typed<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    function: T,
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    strict: bool,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

const PATH: &str = "chat/completions";

#[async_trait]
impl<'a> Call for Completion<'a> {
    type Decoder = ChatDecoder<'a>;

    fn preview(&self) -> Value {
        self.server.api.preview(PATH, &self.body(&Inlined::default()))
    }

    async fn send(self) -> Result<Reader<ChatDecoder<'a>>, Fault> {
        let (api, prompt) = (&self.server.api, self.prompt);
        let body = json::bytes(&self.body(&Inlined::load(prompt.files, self.history.attachments()).await?));
        drop(self);
        let reply = api.post(PATH, JSON, body).await?;
        let response = reply.map_err(|refusal| api.fault(&refusal, &prompt.target.setting))?;
        let calls = Calls::new(prompt.tools.sent().map(|tool| tool.name.as_str()).collect(), api.max_event_bytes);
        let max_tokens = prompt.options.get("max_output_tokens").and_then(|limit| limit.get().parse().ok());
        Ok(Reader::new(api, response, prompt.stream, ChatDecoder::new(calls, max_tokens)))
    }
}

impl<'a> Completion<'a> {
    pub(super) fn new(server: &'a ChatServer, prompt: Prompt<'a>) -> Self {
        Self { server, prompt, history: Rounds::of(&prompt, server.system_messages) }
    }

    fn body(&self, files: &Inlined) -> Body<'_> {
        let tools = self.prompt.callable_tools().map(|tool| {
            let (name, description) = (&tool.name, &tool.description);
            Typed {
                id: None,
                function: Declaration { name, description, parameters: &tool.schema, strict: tool.strict },
            }
        });
        let tools: Vec<_> = tools.collect();
        let (model, extras) = (&self.prompt.target.id, self.extras(!tools.is_empty()));
        Body { model, messages: self.messages(files), stream: self.prompt.stream, tools, extras }
    }

    fn extras(&self, has_tools: bool) -> Extras<'a> {
        let (asked, mut extras) = (self.prompt.options, self.prompt.extras(SAME_NAME));
        let max_tokens = match self.server.max_tokens_field {
            MaxTokensField::MaxTokens => "max_tokens",
            MaxTokensField::MaxCompletionTokens => "max_completion_tokens",
        };
        let renamed = [(max_tokens, "max_output_tokens"), ("verbosity", "text.verbosity")];
        let renamed = renamed.into_iter().chain([("parallel_tool_calls", "parallel_tool_calls")]);
        extras.extend(renamed.filter_map(|(theirs, ours)| Some((theirs, asked.get(ours)?.to_owned()))));
        extras.extend(asked.get("stop").map(|stop| ("stop", stop.to_owned())));
        let reasoning = json!(asked.get("reasoning"));
        let effort = reasoning.get("effort").filter(|effort| !effort.is_null());
        extras.extend(effort.map(|effort| ("reasoning_effort", json::raw(effort))));
        extras.extend(self.response_format().map(|format| ("response_format", format)));

        // Servers refuse these without tools, and that without a stream.
        if has_tools {
            extras.extend(self.tool_choice().map(|choice| ("tool_choice", json::raw(&choice))));
        } else {
            extras.shift_remove("parallel_tool_calls");
        }
        if self.prompt.stream {
            extras.entry("stream_options").or_insert_with(|| json::raw(&json!({"include_usage": true})));
        } else {
            extras.shift_remove("stream_options");
        }
        extras
    }

    fn tool_choice(&self) -> Option<Value> {
        match self.prompt.tool_choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => Some(json!("required")),
            ToolChoice::Named(tool) => {
                Some(json!({"type": "function", "function": {"name": self.prompt.entrance(tool)}}))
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

    fn messages(&self, files: &Inlined) -> Vec<Message<'_>> {
        let instructions = Some(self.history.instructions).filter(|text| !text.is_empty());
        let mut messages = Vec::from_iter(instructions.map(|text| Message::new("system", Words::Text(text.into()))));
        for round in &self.history.rounds {
            match round {
                Round::Said(Role::User, content) => messages.push(Message::new("user", words(content, files))),
                Round::Said(_, content) => messages.push(Message::new("system", Words::Text(content.text()))),
                Round::Reply(reply) => {
                    messages.extend(self.assistant(reply));
                    messages.extend(reply.calls.iter().map(result));
                    // A tool's message holds only text.
                    let attached: Vec<Value> = reply.calls.iter().flat_map(|call| attached(call, files)).collect();
                    messages.extend((!attached.is_empty()).then(|| Message::new("user", Words::Parts(attached))));
                }
            }
        }
        messages
    }

    fn assistant<'r>(&self, reply: &'r Reply<'_>) -> Option<Message<'r>> {
        let (mut texts, mut thoughts) = (Vec::new(), [Vec::new(), Vec::new()]);
        for piece in &reply.pieces {
            match piece {
                Piece::Text(text, _) => texts.push(text.as_ref()),
                // Servers that reason want it back beside the calls, in the field where they put it.
                Piece::Auxiliary(Item::Reasoning(reasoning))
                    if !reply.calls.is_empty() && !reasoning.text.is_empty() =>
                {
                    let field = reasoning.payload_for(self.prompt.owner_tag);
                    let slot = REASONING_FIELDS[..2].iter().position(|known| Some(*known) == field);
                    slot.into_iter().for_each(|slot| thoughts[slot].push(reasoning.text.as_str()));
                }
                Piece::Auxiliary(_) => {}
            }
        }
        let joined = |texts: Vec<&str>| (!texts.is_empty()).then(|| texts.join("\n\n"));
        let [reasoning_content, reasoning] = thoughts.map(joined);
        let calls = reply.calls.iter().map(|Answered { id, name, arguments, .. }| Typed {
            id: Some(id.as_ref()),
            function: Invocation { name, arguments },
        });
        let (content, tool_calls) = (joined(texts).map(|text| Words::Text(text.into())), calls.collect::<Vec<_>>());
        (content.is_some() || !tool_calls.is_empty()).then_some(Message {
            role: "assistant",
            content,
            reasoning_content,
            reasoning,
            tool_calls,
            tool_call_id: None,
        })
    }
}

impl<'a> Message<'a> {
    fn new(role: &'static str, content: Words<'a>) -> Self {
        Self { role, content: Some(content), ..Self::default() }
    }
}

fn result<'r>(call: &'r Answered<'_>) -> Message<'r> {
    Message { tool_call_id: Some(&call.id), ..Message::new("tool", Words::Text(call.result.text())) }
}

fn attached(call: &Answered<'_>, files: &Inlined) -> Vec<Value> {
    let heading = || text_part(&format!("Attached to the result of {} ({}):", call.name, call.id));
    call.result.attachments().flat_map(|file| [heading(), file_part(file, files)]).collect()
}

fn words<'c>(content: &'c Content, files: &Inlined) -> Words<'c> {
    if content.attachments().next().is_none() {
        return Words::Text(content.text());
    }
    let parts = content.0.iter().map(|part| match part {
        Part::Text(text) => text_part(text),
        Part::Attachment(file) => file_part(file, files),
    });
    Words::Parts(parts.collect())
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn file_part(file: &Attachment, files: &Inlined) -> Value {
    if file.is_image() {
        let image = [("url", Some(files.data_url(file))), ("detail", file.detail.clone())];
        json!({"type": "image_url", "image_url": Value::from_iter(image.into_iter().filter(|(_, value)| value.is_some()))})
    } else if inline::is_text(file) {
        text_part(&files.text(file))
    } else {
        json!({"type": "file", "file": {"filename": file.filename, "file_data": files.data_url(file)}})
    }
}
