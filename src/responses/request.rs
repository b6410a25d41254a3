//! The body of `POST /v1/responses`. Parsing is lenient; what a backend supports is decided afterwards.

use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::fields::{self, Fields};
use super::raw::Raw;
use super::response::{Settings, Truncation};
use super::{Format, Input, ToolChoice};
use crate::digest::Blob;
use crate::error::Error;

pub(crate) struct Request {
    /// As it came.
    pub(crate) body: Bytes,
    pub(crate) stream: bool,
    /// False for a warm-up, which only a WebSocket takes.
    pub(crate) generate: bool,
    pub(crate) compaction: Option<Compaction>,
    pub(crate) continuation: Continuation,
    pub(crate) input: Input,
    pub(crate) instructions: Option<String>,
    /// The `tools` array, unparsed: a list seen before is recognised by its digest.
    pub(crate) tools: Option<Blob>,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) format: Format,
    pub(crate) settings: Settings,
    pub(crate) asked: Asked,
}

/// The options that ask for something other than the default. What becomes of each depends on the backend.
#[derive(Default)]
pub(crate) struct Asked(Vec<(String, Box<RawValue>)>);

/// The limits on a body that the operator sets.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) nesting: usize,
    pub(crate) items: usize,
}

/// How a request asks for a summary in place of an answer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Compaction {
    Route,
    Trigger,
}

/// How a request names the history that it follows.
#[derive(Clone)]
pub(crate) enum Continuation {
    /// The input is the whole history.
    Replay,
    Response(String),
    Conversation(String),
}

impl Request {
    /// An application sends the same `tools` on every turn, and they are most of its bytes. So `last_tools`, from an
    /// earlier request, spares reading and hashing them again.
    pub(crate) fn parse(body: &Bytes, bounds: Bounds, last_tools: &mut Option<Blob>) -> Result<Box<Self>, Error> {
        let mut fields = Fields::of_body(body, bounds.nesting, last_tools.as_ref().map_or(&[], |tools| &tools.bytes))?;
        let mut asked = Asked::default();
        asked.add(&fields, "");
        let mut settings = settings(&mut fields)?;
        let continuation = continuation(&mut fields)?;
        if let Continuation::Response(id) = &continuation {
            settings.previous_response_id = Some(id.clone());
        }

        let tool_choice = fields.nested("tool_choice", ToolChoice::parse)?.unwrap_or_default();
        let format = fields.nested("text", |text| {
            let mut text = Fields::of(text)?;
            asked.add(&text, "text.");
            text.nested("format", Format::parse)
        })?;
        let format = format.flatten().unwrap_or_default();
        settings.tool_choice = tool_choice.echo();
        settings.format = format.echo();
        asked.0.retain(|(field, _)| field != "text.format" || settings.format.is_some());

        let input = fields.nested("input", |input| Input::parse(input, body, bounds.items))?.unwrap_or_default();
        let generate = fields.optional("generate")?.unwrap_or(true);
        if generate && input.entries.is_empty() && matches!(continuation, Continuation::Replay) {
            let hint = fields.raw("messages").map_or("", |_| "; `messages` is the name in Chat Completions");
            return Err(Error {
                message: format!("send a string or at least one message{hint}"),
                ..Error::missing("input")
            });
        }
        if settings.background && !settings.store {
            return Err(Error::invalid("store", "a background response must be stored, so that it can be fetched"));
        }
        Ok(Box::new(Self {
            body: body.clone(),
            stream: fields.optional("stream")?.unwrap_or(false),
            generate,
            compaction: input.compacts.then_some(Compaction::Trigger),
            instructions: fields.nested("instructions", fields::text)?,
            tools: fields.raw("tools").map(|tools| tool_list(tools.get(), last_tools)),

            continuation,
            input,
            tool_choice,
            format,
            settings,
            asked,
        }))
    }
}

impl Asked {
    fn add(&mut self, fields: &Fields<'_>, prefix: &str) {
        let is_option = |name: &str, value: Raw<'_>| {
            !matches!(
                (name, value.get()),
                ("model" | "input" | "instructions" | "tools" | "text" | "stream" | "store", _)
                    | ("previous_response_id" | "conversation" | "type" | "generate", _)
                    | ("tool_choice" | "service_tier", "\"auto\"")
                    | ("service_tier", "\"default\"")
                    | ("truncation", "\"disabled\"")
                    | ("parallel_tool_calls", "true")
                    | ("background", "false")
                    | ("top_logprobs", "0")
                    | (_, "[]")
            )
        };
        let options = fields.iter().filter(|(name, value)| is_option(name, *value));
        self.0.extend(options.map(|(name, value)| (format!("{prefix}{name}"), value.boxed())));
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, value)| value.get() != "{}").map(|(field, _)| field.as_str())
    }

    pub(crate) fn get(&self, field: &str) -> Option<&RawValue> {
        self.0.iter().rfind(|(name, _)| name == field).map(|(_, value)| value.as_ref())
    }

    pub(crate) fn only(&self, fields: &[&str]) -> Self {
        Self(self.0.iter().filter(|(name, _)| fields.contains(&name.as_str())).cloned().collect())
    }

    /// Puts `earlier` in front, so that this one's own values count last.
    pub(crate) fn follow(&mut self, earlier: Self) {
        self.0.splice(..0, earlier.0);
    }

    /// Each value that the field was given, in order.
    pub(crate) fn objects(&self, field: &str) -> impl Iterator<Item = Result<Map<String, Value>, Error>> {
        self.0
            .iter()
            .filter(move |(name, _)| name == field)
            .map(move |(_, value)| small_object(value.as_ref().into()).map_err(|error| error.within(field)))
    }
}

fn tool_list(json: &str, last: &mut Option<Blob>) -> Blob {
    // A copy, because a slice would keep its whole request body alive.
    let list = last.take().filter(|last| last.bytes == json).unwrap_or_else(|| Blob::new(json.to_owned()));
    *last = (json.len() <= MAX_KEPT_LIST_BYTES).then(|| list.clone());
    list
}

fn settings(fields: &mut Fields<'_>) -> Result<Settings, Error> {
    Ok(Settings {
        model: label(fields, "model")?.unwrap_or_default(),
        store: fields.optional("store")?.unwrap_or(true),
        background: fields.optional("background")?.unwrap_or(false),
        parallel_tool_calls: fields.optional("parallel_tool_calls")?.unwrap_or(true),
        truncation: fields.optional::<Truncation>("truncation")?.unwrap_or_default(),
        temperature: fields.optional("temperature")?,
        top_p: fields.optional("top_p")?,
        presence_penalty: fields.optional("presence_penalty")?,
        frequency_penalty: fields.optional("frequency_penalty")?,
        top_logprobs: fields.optional("top_logprobs")?,
        max_output_tokens: fields.optional("max_output_tokens")?,
        max_tool_calls: fields.optional("max_tool_calls")?,
        metadata: fields.nested("metadata", metadata)?.unwrap_or_default(),
        user: label(fields, "user")?,
        safety_identifier: label(fields, "safety_identifier")?,
        prompt_cache_key: label(fields, "prompt_cache_key")?,
        previous_response_id: None,
        tool_choice: None,
        format: None,
    })
}

/// A short string that is echoed, stored and perhaps logged.
fn label(fields: &mut Fields<'_>, name: &str) -> Result<Option<String>, Error> {
    match fields.optional::<String>(name)? {
        Some(label) if label.len() > MAX_LABEL_BYTES => {
            Err(Error::invalid(name, format!("{} bytes; the limit is {MAX_LABEL_BYTES}", label.len())))
        }
        label => Ok(label),
    }
}

fn small_object(object: Raw<'_>) -> Result<Map<String, Value>, Error> {
    fields::small_object(object, MAX_OBJECT_BYTES)
}

pub(super) fn metadata(metadata: Raw<'_>) -> Result<Map<String, Value>, Error> {
    let metadata = small_object(metadata)?;
    match metadata.iter().find(|(_, value)| value.is_object() || value.is_array()) {
        Some((key, _)) => {
            Err(Error::invalid("", format!("the value of {} must be a string", crate::error::quoted(key))))
        }
        None => Ok(metadata),
    }
}

fn continuation(fields: &mut Fields<'_>) -> Result<Continuation, Error> {
    let conversation = fields.nested("conversation", |conversation| {
        if fields::is_string(conversation) {
            fields::parse(conversation)
        } else {
            Fields::of(conversation)?.required("id")
        }
    })?;
    // Applications often start these two variables as empty strings.
    let given = |id: Option<String>| id.filter(|id| !id.is_empty());
    match (given(fields.optional("previous_response_id")?), given(conversation)) {
        (None, None) => Ok(Continuation::Replay),
        (Some(id), None) => Ok(Continuation::Response(id)),
        (None, Some(id)) => Ok(Continuation::Conversation(id)),
        (Some(_), Some(_)) => Err(Error::invalid("conversation", "send this or previous_response_id, not both")
            .coded("mutually_exclusive_parameters")),
    }
}

const MAX_KEPT_LIST_BYTES: usize = 1 << 20;
const MAX_LABEL_BYTES: usize = 1024;
const MAX_OBJECT_BYTES: usize = 64 << 10;
