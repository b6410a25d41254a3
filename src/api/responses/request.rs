//! Parses the body of `POST /v1/responses`. Parsing is lenient; what a backend supports is decided afterwards.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{constraints, input};
use crate::api::common::foreign::{self, ForeignFields};
use crate::api::common::misplaced;
use crate::api::common::request::{self, is_default};
use crate::config::Limits;
use crate::json::fields::{self, Fields};
use crate::json::{Json, JsonBody, numbers};
use crate::model::{
    Blob, ClientTraits, Continuation, EffectiveSettings, Error, ErrorKind, FieldNames, Format, Purpose, RequestOptions,
    TurnRequest, quoted,
};

pub(crate) fn parse(body: &JsonBody<'_>, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    let request = parse_without_requiring_input(body, limits)?;
    let has_history = !request.input.entries.is_empty() || !matches!(request.continuation, Continuation::Replay);
    if has_history || request.purpose == Purpose::WarmUp {
        return Ok(request);
    }
    Err(Error::new(ErrorKind::MissingParameter, "send a string or at least one message").at("input"))
}

pub(super) fn parse_without_requiring_input(body: &JsonBody<'_>, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    let mut fields = body.fields()?;
    misplaced::check_body(&fields)?;
    foreign::check_body(&fields, CHAT_FIELDS)?;
    let mut options = RequestOptions::default();
    add_options(&mut options, &fields, "");
    let field_names = read_included_logprobs(&mut options);

    let mut settings = request::settings(&mut fields, true)?;
    for (name, id) in [("user", &settings.user), ("safety_identifier", &settings.safety_identifier)] {
        options.set(name, id.as_ref().map(crate::json::raw));
    }
    settings.background = fields.optional("background")?.unwrap_or(false);
    if settings.background && !settings.store {
        return Err(Error::invalid("store", "a background response must be stored, so that it can be fetched"));
    }
    let continuation = continuation(&mut fields)?;
    let tool_choice = fields.nested("tool_choice", constraints::tool_choice)?.unwrap_or_default();
    let format = fields.nested("text", |text| text_format(text, &mut options))?.unwrap_or_default();

    let echo = &mut settings.echo;
    read_numbers(&mut fields, &mut options, echo)?;
    let stop = request::stop(&mut fields, &mut options)?;
    if let Continuation::Response(id) = &continuation {
        echo.insert("previous_response_id".to_owned(), json!(id));
    }
    if let Some(choice) = constraints::echo_tool_choice(&tool_choice) {
        echo.insert("tool_choice".to_owned(), choice);
    }
    if let Some(format) = constraints::echo_format(&format)? {
        echo.insert("format".to_owned(), format);
    }
    echo_options(echo, &options);

    let parsed = fields.nested("input", |input| input::parse(input, limits))?.unwrap_or_default();
    let purpose = match fields.optional("generate")? {
        _ if is_prewarm(&options) => Purpose::WarmUp,
        Some(false) => Purpose::WarmUp,
        _ if parsed.has_compaction_trigger => Purpose::Summary { with_system_messages: false },
        _ => Purpose::Answer,
    };
    Ok(Box::new(TurnRequest {
        purpose,
        stream: fields.optional("stream")?.unwrap_or(false),
        continuation,
        input: parsed.input,
        instructions: fields.word("instructions")?.map(Cow::into_owned),
        tools: fields.raw("tools").map(|tools| Blob::new(tools.get().to_owned())),
        tool_choice,
        format,
        stop,
        compact_threshold: fields.nested("context_management", compact_threshold)?.flatten(),
        max_tool_calls: settings.echo.get("max_tool_calls").and_then(Value::as_u64),
        shows_passages: includes(&options, "file_search_call.results"),
        inspectable_body: settings.store.then(|| body.bytes.clone()),
        settings,
        options,
        client: ClientTraits { field_names, ..ClientTraits::default() },
        ..TurnRequest::default()
    }))
}

/// Adds the fields that are left to the backend's rules, and that ask for something other than the default.
fn add_options(options: &mut RequestOptions, fields: &Fields<'_>, prefix: &str) {
    for (name, value) in fields.iter().filter(|(name, value)| !is_default(name, *value)) {
        match name {
            "model" | "input" | "instructions" | "tools" | "text" | "stream" | "store" => {}
            "previous_response_id" | "conversation" | "type" | "generate" | "stream_id" => {}
            // The engine knows these from Chat Completions.
            "stop" | "max_tokens" | "max_completion_tokens" if prefix.is_empty() => {}
            "seed" | "logit_bias" | "logprobs" => options.add_foreign(&format!("{prefix}{name}"), value.to_raw()),
            _ => options.add(&format!("{prefix}{name}"), value.to_raw()),
        }
    }
}

fn text_format(text: Json<'_>, options: &mut RequestOptions) -> Result<Format, Error> {
    let mut text = Fields::of(text)?;
    add_options(options, &text, "text.");
    let format = text.nested("format", |format| request::format(format, request::schema_format))?.unwrap_or_default();
    if let Format::Text = format {
        options.0.retain(|option| option.name != "text.format");
    }
    Ok(format)
}

/// Puts each numeric option in its plain form, and keeps it for the response to repeat.
fn read_numbers(
    fields: &mut Fields<'_>,
    options: &mut RequestOptions,
    echo: &mut Map<String, Value>,
) -> Result<(), Error> {
    for (field, name, read) in NUMBERS {
        let Some(number) = fields.nested(field, read)? else { continue };
        if echo.contains_key(name) {
            continue;
        }
        let is_default = name == "top_logprobs" && number == Some(0.into());
        options.set(name, number.as_ref().filter(|_| !is_default).map(crate::json::raw));
        echo.extend(number.map(|number| (name.to_owned(), number.into())));
    }
    Ok(())
}

/// Keeps the options that a response repeats, where they have a value that OpenAI's clients know.
fn echo_options(echo: &mut Map<String, Value>, options: &RequestOptions) {
    let verbosity = options.get("text.verbosity").and_then(|level| serde_json::from_str::<&str>(level.get()).ok());
    if let Some(level @ ("low" | "medium" | "high")) = verbosity {
        echo.insert("verbosity".to_owned(), json!(level));
    }
    let requested = EffectiveSettings::requested(options, |_| true);
    if !requested.is_unset() {
        echo.insert("requested".to_owned(), json!(requested));
    }
}

/// Turns the entry of `include` that asks for log probabilities into the option `logprobs`. Errors then name `include`.
fn read_included_logprobs(options: &mut RequestOptions) -> Option<Arc<dyn FieldNames>> {
    let mut entries: Vec<String> = serde_json::from_str(options.get("include")?.get()).ok()?;
    entries.extract_if(.., |entry| entry == "message.output_text.logprobs").last()?;
    options.0.retain(|option| option.name != "include");
    if !entries.is_empty() {
        options.add("include", crate::json::raw(&entries));
    }
    options.add("logprobs", crate::json::raw(&true));
    Some(Arc::new(IncludedLogprobs))
}

struct IncludedLogprobs;

impl FieldNames for IncludedLogprobs {
    fn translate(&self, path: &str) -> String {
        if path == "logprobs" { "include" } else { path }.to_owned()
    }
}

fn includes(options: &RequestOptions, wanted: &str) -> bool {
    let include = options.get("include").and_then(|include| serde_json::from_str::<Vec<String>>(include.get()).ok());
    include.is_some_and(|include| include.iter().any(|what| what == wanted))
}

/// Whether the request only prepares OpenAI's prompt cache, and wants no answer.
pub(super) fn is_prewarm(options: &RequestOptions) -> bool {
    let cache_options = options.get("prompt_cache_options").and_then(|json| fields::document(json).ok());
    cache_options.is_some_and(|options| options.root().member("prewarm").is_some_and(|prewarm| prewarm.get() == "true"))
}

fn continuation(fields: &mut Fields<'_>) -> Result<Continuation, Error> {
    let conversation = fields.nested("conversation", |conversation| {
        if conversation.is_string() { fields::parse(conversation) } else { Fields::of(conversation)?.required("id") }
    })?;
    // Applications often start these two variables as empty strings.
    let given = |id: Option<String>| id.filter(|id| !id.is_empty());
    match (given(fields.optional("previous_response_id")?), given(conversation)) {
        (None, None) => Ok(Continuation::Replay),
        (Some(id), None) => Ok(Continuation::Response(id)),
        (None, Some(id)) => Ok(Continuation::Conversation(id)),
        (Some(_), Some(_)) => {
            Err(Error::new(ErrorKind::MutuallyExclusive, "send this or previous_response_id, not both")
                .at("conversation"))
        }
    }
}

/// Reads the lowest threshold in `context_management`.
fn compact_threshold(rules: Json<'_>) -> Result<Option<u64>, Error> {
    let threshold = |_, rule| {
        let mut rule = Fields::of(rule)?;
        match rule.required::<String>("type")?.as_str() {
            "compaction" => {
                Ok(rule.nested("compact_threshold", numbers::unsigned)?.unwrap_or(DEFAULT_COMPACT_THRESHOLD))
            }
            other => Err(Error::unsupported("type", format!("{} is not supported; write compaction", quoted(other)))),
        }
    };
    Ok(fields::each(rules, threshold)?.into_iter().min())
}

/// Each field with its option. Some frameworks send Chat Completions' names for the limit to both APIs.
const NUMBERS: [(&str, &str, numbers::Reader); 9] = [
    ("temperature", "temperature", numbers::ANY),
    ("top_p", "top_p", numbers::ANY),
    ("presence_penalty", "presence_penalty", numbers::ANY),
    ("frequency_penalty", "frequency_penalty", numbers::ANY),
    ("top_logprobs", "top_logprobs", numbers::COUNT),
    ("max_tool_calls", "max_tool_calls", numbers::COUNT),
    ("max_output_tokens", "max_output_tokens", numbers::TOKEN_LIMIT),
    ("max_completion_tokens", "max_output_tokens", numbers::TOKEN_LIMIT),
    ("max_tokens", "max_output_tokens", numbers::TOKEN_LIMIT),
];

const CHAT_FIELDS: &ForeignFields = &[
    (&["messages"], "`messages` is the name in Chat Completions, so send `input`"),
    (&["response_format"], "send `text.format`"),
    (&["functions", "function_call"], "send `tools` and `tool_choice`"),
    (&["web_search_options"], "send the tool `web_search`"),
    (&["logit_bias"], "remove it, or use /v1/chat/completions"),
    (&["n"], "send one request for each answer"),
    (&["logprobs"], "add message.output_text.logprobs to `include`"),
    (&["modalities"], "the bridge answers only with text, so remove it"),
];

/// In English, that is about as much as the default `max_message_chars` lets a rebuilt conversation hold.
const DEFAULT_COMPACT_THRESHOLD: u64 = 80_000;
