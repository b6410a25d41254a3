//! Parses the body of `POST /v1/messages`. An unknown field is dropped with a notice, unless it is a foreign one.

use std::sync::Arc;

use super::field_names::MessagesFieldNames;
use super::message::Style;
use super::thinking::{Display, Thinking};
use super::{history, tools};
use crate::api::common::foreign::{self, ForeignFields};
use crate::api::common::misplaced;
use crate::api::common::request::{id, is_default, label, stop_sequences};
use crate::config::Limits;
use crate::json::fields::Fields;
use crate::json::{self, Json, JsonBody, numbers};
use crate::model::{
    Blob, ClientTraits, Digest, Error, Format, Purpose, RequestOptions, Settings, ToolChoice, TurnRequest, quoted,
};

/// Whether a body has a field that tells it from one for Chat Completions.
pub(in crate::api) fn has_own_fields(body: &Fields<'_>) -> bool {
    body.iter().any(|(name, value)| match name {
        "system" | "stop_sequences" | "output_config" => true,
        "tools" => value.elements().any(|tool| tool.member("input_schema").is_some()),
        _ => false,
    })
}

pub(crate) fn parse(body: &JsonBody<'_>, limits: &Limits) -> Result<(Box<TurnRequest>, Style), Error> {
    let mut fields = body.fields()?;
    misplaced::check_body(&fields)?;
    foreign::check(&fields, FOREIGN_FIELDS)?;
    let mut options = RequestOptions::default();
    let mut names = MessagesFieldNames::default();

    let history = history::parse(&mut fields, limits, &mut options)?;
    names.sources = history.sources;
    let needs_web_search = fields.iter().any(|(name, list)| name == "tools" && tools::is_web_search_alone(list));
    let tools = fields.nested("tools", |list| tools::list(list, &mut options, &mut names))?.flatten();
    let choice = tool_choice(&mut fields, &mut options)?;
    let output = output_config(&mut fields, &mut options)?;

    let thinking = fields.nested("thinking", Thinking::parse)?.unwrap_or_default();
    names.has_thinking = thinking.display != Display::Off;
    if let Some(reasoning) = thinking.option(history.effort.or(output.effort).as_deref()) {
        options.add("reasoning", json::raw(&reasoning));
    }
    let max_tokens = fields.nested("max_tokens", numbers::TOKEN_LIMIT)?.flatten().and_then(|limit| limit.as_u64());
    if let Some(limit) = max_tokens {
        options.add("max_output_tokens", json::raw(&limit));
    }
    // The answer must name the sequence that ended it, which no vendor tells. So they are no option for the vendor.
    let stop = fields.nested("stop_sequences", stop_sequences)?.unwrap_or_default();
    let settings = Settings {
        model: fields.nested("model", label)?.unwrap_or_default(),
        parallel_tool_calls: !choice.is_single_call,
        truncation: fields.optional("truncation")?.unwrap_or_default(),
        user: end_user(&mut fields, &mut options)?,
        ..Settings::default()
    };
    let stream = fields.optional("stream")?.unwrap_or(false);
    let is_private = fields.iter().any(|(name, value)| name == "store" && value.get() == "false");
    add_other_options(&fields, &mut options)?;

    // This API asks for a warm-up by allowing no tokens.
    let is_warm_up = max_tokens == Some(0);
    let style = Style { thinking: thinking.display, stop_sequences: stop.clone(), is_warm_up };
    let client = ClientTraits {
        single_message: true,
        lacks_item_ids: true,
        lacks_approvals: true,
        lacks_call_ids: false,
        field_names: Some(Arc::new(names)),
    };
    let request = TurnRequest {
        purpose: if is_warm_up { Purpose::WarmUp } else { Purpose::Answer },
        stream,
        input: history.input,
        tools,
        tool_choice: choice.tools,
        needs_web_search,
        format: output.format,
        stop,
        settings,
        options,
        client,
        inspectable_body: (!is_private).then(|| body.bytes.clone()),
        ..TurnRequest::default()
    };
    Ok((Box::new(request), style))
}

fn tool_choice(body: &mut Fields<'_>, options: &mut RequestOptions) -> Result<tools::Choice, Error> {
    let choice = body.nested("tool_choice", tools::choice)?.unwrap_or_default();
    if !matches!(choice.tools, ToolChoice::Auto) {
        options.add("tool_choice", json::raw(&true));
    }
    if choice.is_single_call {
        options.add("parallel_tool_calls", json::raw(&false));
    }
    Ok(choice)
}

#[derive(Default)]
struct OutputConfig {
    effort: Option<String>,
    format: Format,
}

fn output_config(body: &mut Fields<'_>, options: &mut RequestOptions) -> Result<OutputConfig, Error> {
    // The format had this field while it was in beta.
    let mut output = OutputConfig { effort: None, format: body.nested("output_format", format)?.unwrap_or_default() };
    body.nested("output_config", |config| {
        let mut config = Fields::of(config)?;
        output.effort = config.nested("effort", label)?;
        if let Some(format) = config.nested("format", format)? {
            output.format = format;
        }
        for (name, value) in config.iter() {
            options.add_foreign(&format!("output_config.{name}"), value.to_raw());
        }
        Ok(())
    })?;
    if !matches!(output.format, Format::Text) {
        options.add("text.format", json::raw(&true));
    }
    Ok(output)
}

/// Reads a schema. It is not marked strict, since OpenAI would then refuse optional properties, which Anthropic allows.
/// The engine checks the answer against it all the same.
fn format(format: Json<'_>) -> Result<Format, Error> {
    let mut format = Fields::of(format)?;
    let kind: String = format.required("type")?;
    if kind != "json_schema" {
        return Err(Error::invalid("type", format!("{} is not json_schema", quoted(&kind))));
    }
    let schema = format.required_nested("schema", |schema| Ok(Blob::new(schema.get().to_owned())))?;
    Ok(Format::JsonSchema { name: "answer".to_owned(), description: None, schema, strict: false })
}

/// Takes `metadata.user_id`. OpenAI refuses an id as long as Claude Code's, so a vendor gets the digest of a long one.
fn end_user(body: &mut Fields<'_>, options: &mut RequestOptions) -> Result<Option<String>, Error> {
    let user = body.nested("metadata", |metadata| Fields::of(metadata)?.nested("user_id", id))?.flatten();
    match &user {
        Some(id) if id.len() > MAX_SENT_USER_BYTES => {
            options.add("user", json::raw(&Digest::of([id.as_bytes()]).to_string()));
        }
        Some(id) => options.add("user", json::raw(id)),
        None => {}
    }
    Ok(user)
}

/// Adds the fields that have not been taken, for the backend's rules.
fn add_other_options(rest: &Fields<'_>, options: &mut RequestOptions) -> Result<(), Error> {
    foreign::check_body(rest, &[])?;
    for (name, value) in rest.iter().filter(|(name, value)| !is_default(name, *value)) {
        match (name, value.get()) {
            // A backend decides about caching, and the others only state the default.
            ("cache_control", _) | ("service_tier", "\"standard_only\"") | ("store", "false") => {}
            ("temperature" | "top_p", _) => {
                let number = numbers::number(value).map_err(|error| error.within(name))?;
                options.add(name, json::raw(&number));
            }
            _ => options.add_foreign(name, value.to_raw()),
        }
    }
    Ok(())
}

const MAX_SENT_USER_BYTES: usize = 64;

const FOREIGN_FIELDS: &ForeignFields = &[
    (&["mcp_servers", "container"], "remove it, and declare the tools in `tools`"),
    (&["thread"], "remove it, and send the whole history in `messages`"),
    (&["input", "prompt"], "send the text in `messages`"),
    (&["instructions"], "send `system`"),
    (&["max_completion_tokens", "max_output_tokens", "max_tokens_to_sample"], "send `max_tokens`"),
    (&["stop"], "send `stop_sequences`"),
    (&["response_format", "text"], "send `output_config.format`"),
    (&["functions", "function_call", "parallel_tool_calls"], "send `tools` and `tool_choice`"),
    (&["user", "safety_identifier"], "send `metadata.user_id`"),
    (&["previous_response_id", "conversation"], "send the whole history in `messages`, or use /v1/responses"),
    (&["n", "logprobs", "top_logprobs", "logit_bias"], "use /v1/chat/completions"),
];
