//! Renders a prompt as a Messages request.

use std::borrow::Cow;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::decoder::MessagesDecoder;
use super::history::{self, Block, HistoryWriter, MarkedBlock, Message};
use super::{MessagesServer, schema};
use crate::json::{self, Document};
use crate::model::{Digest, Error, Format, ToolChoice};
use crate::vendors::common::api::{JSON, Refusal};
use crate::vendors::common::call::Call;
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::rounds::Rounds;
use crate::vendors::fault::reason;
use crate::vendors::{CallIdForm, Fault, Prompt, SystemPlacement};

pub(super) struct MessagesCall<'a> {
    server: &'a MessagesServer,
    prompt: Prompt<'a>,
    history: Rounds<'a>,
    /// The format's schema, if the server can be given it.
    schema: Option<Value>,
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

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Cow<'a, RawValue>,
}

const ROUTE: &str = "messages";
/// The API requires a limit. This one leaves room for thinking, and all of Anthropic's present models allow it.
const DEFAULT_MAX_TOKENS: u64 = 16_384;

#[async_trait]
impl<'a> Call for MessagesCall<'a> {
    type Decoder = MessagesDecoder;

    fn preview(&self) -> Value {
        let body = json::verbatim::value(&self.body(&Inlined::default(), true));
        self.server.api.preview(&self.server.path(ROUTE), &body)
    }

    async fn send(self) -> Result<Reader<MessagesDecoder>, Fault> {
        let api = &self.server.api;
        let path = self.server.path(ROUTE);
        let files = Inlined::load_with_text(self.prompt.files, self.history.attachments()).await?;
        let body = self.body(&files, true);
        let has_thinking = body.has_thinking();
        let mut reply = api.post(&path, JSON, body.into_bytes()).await?;
        // A block of thinking is valid only after the very prompt that it followed, and clients change theirs.
        if has_thinking && reply.as_ref().is_err_and(is_about_thinking_blocks) {
            reply = api.post(&path, JSON, self.body(&files, false).into_bytes()).await?;
        }
        let response = reply.map_err(|refusal| api.fault(&refusal, &self.prompt.target.setting))?;
        Ok(Reader::new(api, response, self.prompt.stream, MessagesDecoder::new(api.max_event_bytes)))
    }
}

impl<'a> MessagesCall<'a> {
    pub(super) fn new(server: &'a MessagesServer, prompt: Prompt<'a>) -> Result<Self, Error> {
        // Only some models take a system message inside the history.
        let mut history = Rounds::of(&prompt, SystemPlacement::Merged, CallIdForm::Plain);
        history::check_files(&history.attachments())?;
        let schema = match prompt.format {
            Format::JsonSchema { schema, .. } => serde_json::from_slice(&schema.bytes).ok(),
            Format::Text | Format::JsonObject => None,
        };
        let fitted = schema.as_ref().and_then(schema::fit);
        if prompt.wants_json() && fitted.is_none() {
            history.ask_for_json(&prompt, schema.map(|schema| schema.to_string()).as_deref());
        }
        Ok(Self { server, prompt, history, schema: fitted })
    }

    fn body(&self, files: &Inlined, returns_thinking: bool) -> Body<'_> {
        let writer = HistoryWriter { prompt: &self.prompt, files, returns_thinking };
        let instructions = Some(&*self.history.instructions).filter(|text| !text.trim().is_empty());
        let tools = self.prompt.callable_tools().map(|tool| Tool {
            name: &tool.name,
            description: &tool.description,
            input_schema: with_object_type(&tool.schema),
        });
        let tools: Vec<Tool<'_>> = tools.collect();
        let mut body = Body {
            model: &self.prompt.target.id,
            system: instructions.map(|text| Block::own_text(text).into()).into_iter().collect(),
            messages: writer.write(&self.history),
            stream: self.prompt.stream,
            settings: self.settings(!tools.is_empty(), returns_thinking),
            tools,
        };
        body.mark_for_cache();
        body
    }

    /// Returns the operator's fields, overlaid with what the request asks for.
    fn settings(&self, has_tools: bool, returns_thinking: bool) -> Map<String, Value> {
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
        let choice = self.tool_choice().filter(|_| has_tools);
        let forces_call = choice.as_ref().is_some_and(|choice| choice["type"] != "auto");
        settings.extend(choice.map(|choice| ("tool_choice".to_owned(), choice)));

        let reasoning = json!(options.get("reasoning"));
        let budget = settings.get("thinking").and_then(|thinking| thinking["budget_tokens"].as_u64());
        match budget {
            _ if reasoning["effort"] == "none" => _ = settings.shift_remove("thinking"),
            // A model that thinks by budget takes no effort. It refuses a forced call, and a tool loop without its thinking.
            Some(budget) if forces_call || budget >= max_tokens || !returns_thinking => {
                settings.shift_remove("thinking");
            }
            Some(_) => {}
            None => add_reasoning(&mut settings, &reasoning),
        }
        settings
    }

    fn tool_choice(&self) -> Option<Value> {
        let is_single_call = self.prompt.options.get("parallel_tool_calls").is_some_and(|flag| flag.get() == "false");
        let mut choice = match self.prompt.tool_choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => json!({"type": "any"}),
            ToolChoice::Named(tool) => json!({"type": "tool", "name": self.prompt.vendor_tool_name(tool)}),
            _ if is_single_call => json!({"type": "auto"}),
            _ => return None,
        };
        if is_single_call || choice["type"] == "tool" {
            choice["disable_parallel_tool_use"] = true.into();
        }
        Some(choice)
    }
}

impl Body<'_> {
    /// Marks the instructions, which other chats share, and the end of the history, which the next turn repeats.
    fn mark_for_cache(&mut self) {
        let mark = match self.settings.shift_remove("cache_control") {
            Some(Value::Bool(false)) => return,
            None | Some(Value::Bool(true)) => json!({"type": "ephemeral"}),
            Some(mark) => mark,
        };
        let end = self.messages.last_mut().and_then(|message| message.content.last_mut());
        for block in self.system.last_mut().into_iter().chain(end) {
            block.cache_control = Some(mark.clone());
        }
    }

    fn has_thinking(&self) -> bool {
        self.settings.contains_key("thinking") || self.messages.iter().any(Message::has_thinking)
    }

    fn into_bytes(self) -> Vec<u8> {
        let tools = self.tools.iter().map(|tool| tool.description.len() + tool.input_schema.get().len() + 128);
        json::verbatim::bytes(&self, 4096 + self.messages.iter().map(Message::size).chain(tools).sum::<usize>())
    }
}

fn add_reasoning(settings: &mut Map<String, Value>, reasoning: &Value) {
    let effort = reasoning["effort"].as_str();
    if effort.is_some() || reasoning["summary"].is_string() {
        settings.entry("thinking").or_insert_with(|| json!({"type": "adaptive", "display": "summarized"}));
    }
    if let Some(effort) = effort {
        set_within(settings, "output_config", "effort", if effort == "minimal" { "low" } else { effort }.into());
    }
}

/// Sets one key of an object, and keeps the others that the operator has set there.
fn set_within(settings: &mut Map<String, Value>, object: &str, key: &str, value: Value) {
    if let Value::Object(fields) = settings.entry(object).or_insert_with(|| json!({})) {
        fields.insert(key.to_owned(), value);
    }
}

/// Anthropic refuses a tool's schema that does not say so.
fn with_object_type(schema: &RawValue) -> Cow<'_, RawValue> {
    let says_object =
        |schema: Document<'_>| schema.root().member("type").is_some_and(|kind| kind.get() == "\"object\"");
    if Document::parse(schema.get()).is_ok_and(says_object) {
        return Cow::Borrowed(schema);
    }
    let mut keywords: Map<String, Value> = serde_json::from_str(schema.get()).unwrap_or_default();
    keywords.insert("type".to_owned(), "object".into());
    Cow::Owned(json::raw(&keywords))
}

/// The API has no code for this, so only the words tell.
fn is_about_thinking_blocks(refusal: &Refusal) -> bool {
    let words = reason(&refusal.body);
    refusal.status == 400 && words.contains("thinking") && (words.contains("block") || words.contains("signature"))
}
