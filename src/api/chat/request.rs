//! Parses the body of `POST /v1/chat/completions`. An unknown field is dropped with a notice, unless it is a foreign one.

use std::sync::Arc;

use serde_json::json;

use super::completion::Style;
use super::field_names::ChatFieldNames;
use super::{Parsed, messages, responses_body, tools};
use crate::api::common::foreign::{self, ForeignFields};
use crate::api::common::misplaced;
use crate::api::common::request::{self, is_default};
use crate::config::Limits;
use crate::json::fields::{self, Fields};
use crate::json::{Json, JsonBody, numbers};
use crate::model::{Choice, ClientTraits, Error, Format, OptionKind, RequestOptions, TurnRequest};

pub(crate) fn parse(body: &JsonBody<'_>, limits: &Limits) -> Result<Parsed, Error> {
    let mut fields = body.fields()?;
    misplaced::check_body(&fields)?;
    let mut names = ChatFieldNames::default();
    let mut options = options(&fields, &mut names)?;
    check_modalities(&mut fields)?;

    let is_private = fields.iter().any(|(name, value)| name == "store" && value.get() == "false");
    // Open WebUI describes its user with an object, for some models.
    let has_user_object = fields.iter().any(|(name, value)| name == "user" && value.is_object());
    let described_user = if has_user_object { fields.nested("user", user_id)? } else { None };
    let mut settings = request::settings(&mut fields, false)?;
    settings.user = settings.user.or(described_user);
    if let Some(user) = &settings.user {
        options.add("user", crate::json::raw(user));
    }

    let choice = Choice { index: 0, count: choice_count(&mut fields, settings.store)? };

    foreign::check_body(&fields, RESPONSES_FIELDS)?;
    let input = fields.required_nested("messages", |list| messages::parse(list, limits, &mut options, &mut names))?;
    let declared = tools::parse(&mut fields, &mut names)?;
    // The legacy form has room for one call in a reply.
    settings.parallel_tool_calls &= !declared.is_legacy;

    let format = fields.nested("response_format", |format| request::format(format, schema_format))?.unwrap_or_default();
    if let Format::Text = format {
        options.0.retain(|option| option.name != "text.format");
    }
    let stop = request::stop(&mut fields, &mut options)?;
    let include_usage = includes_usage(&mut fields)?;

    let client =
        ClientTraits { lacks_call_ids: declared.is_legacy, field_names: Some(Arc::new(names)), ..client_traits() };
    let mut request = Box::new(TurnRequest {
        stream: fields.optional("stream")?.unwrap_or(false),
        input,
        tools: declared.tools,
        tool_choice: declared.choice,
        format,
        stop,
        settings,
        options,
        client,
        choice,
        inspectable_body: (!is_private).then(|| body.bytes.clone()),
        ..TurnRequest::default()
    });
    let calls_are_functions = responses_body::restore_custom_calls(&mut request, &body.fields()?);
    let style = Style {
        legacy_calls: declared.is_legacy,
        include_usage,
        has_logprobs: request.options.wants_logprobs(),
        calls_are_functions,
        index: 0,
    };
    Ok((request, style))
}

/// Returns the limits of an answer in chat's form.
pub(super) fn client_traits() -> ClientTraits {
    ClientTraits { single_message: true, lacks_item_ids: true, lacks_approvals: true, ..ClientTraits::default() }
}

pub(super) fn includes_usage(body: &mut Fields<'_>) -> Result<bool, Error> {
    let include_usage = body.nested("stream_options", |options| Fields::of(options)?.optional("include_usage"))?;
    Ok(include_usage.flatten().unwrap_or(false))
}

/// Collects the fields that are left to the backend's rules, under the engine's names.
fn options(fields: &Fields<'_>, names: &mut ChatFieldNames) -> Result<RequestOptions, Error> {
    let mut options = RequestOptions::default();
    for (name, value) in fields.iter().filter(|(name, value)| !is_default(name, *value)) {
        let mut add_number = |engine_name, read: numbers::Reader| {
            let number = read(value).map_err(|error| error.within(name))?;
            options.set(engine_name, number.as_ref().map(crate::json::raw));
            Ok::<_, Error>(())
        };
        let engine_name = match (name, value.get()) {
            // These are read elsewhere, or only state the default.
            ("model" | "messages" | "stream" | "stream_options" | "store" | "metadata", _)
            | ("tools" | "functions" | "stop" | "n" | "modalities" | "user", _)
            | ("function_call", "\"auto\"")
            | ("logprobs", "false" | "0") => continue,
            ("temperature" | "top_p" | "presence_penalty" | "frequency_penalty", _) => {
                add_number(name, numbers::ANY)?;
                continue;
            }
            ("seed", _) => {
                add_number(name, numbers::INTEGER_IF_WHOLE)?;
                continue;
            }
            ("top_logprobs", _) => {
                add_number(name, numbers::COUNT)?;
                continue;
            }
            // Where both are given, the newer one counts.
            ("max_tokens", _) if fields.has("max_completion_tokens") => continue,
            ("max_tokens" | "max_completion_tokens", _) => {
                add_number("max_output_tokens", numbers::TOKEN_LIMIT)?;
                names.rename("max_output_tokens", name);
                continue;
            }
            ("reasoning_effort", _) => {
                let effort = request::label(value).map_err(|error| error.within(name))?;
                names.rename("reasoning", name);
                options.add("reasoning", crate::json::raw(&json!({"effort": effort})));
                continue;
            }
            ("verbosity", _) => "text.verbosity",
            ("response_format", _) => "text.format",
            ("function_call", _) => "tool_choice",
            ("logprobs", _) => {
                fields::parse::<bool>(value).map_err(|error| error.within(name))?;
                name
            }
            ("web_search_options", _) => {
                options.add_as(OptionKind::HostedTool, name, value.to_raw());
                continue;
            }
            _ if SAME_NAME.contains(&name) => name,
            _ => {
                options.add_foreign(name, value.to_raw());
                continue;
            }
        };
        names.rename(engine_name, name);
        options.add(engine_name, value.to_raw());
    }
    Ok(options)
}

fn choice_count(body: &mut Fields<'_>, is_stored: bool) -> Result<u8, Error> {
    let count = body.nested("n", numbers::unsigned)?.unwrap_or(1);
    match u8::try_from(count) {
        Ok(2..=MAX_CHOICES) if is_stored => {
            Err(Error::unsupported("n", "a stored completion has one choice; ask for one, or leave out store: true"))
        }
        Ok(count @ 1..=MAX_CHOICES) => Ok(count),
        _ => Err(Error::invalid("n", format!("ask for 1 to {MAX_CHOICES} choices"))),
    }
}

fn check_modalities(fields: &mut Fields<'_>) -> Result<(), Error> {
    let modalities: Vec<String> = fields.optional("modalities")?.unwrap_or_default();
    if modalities.iter().any(|modality| modality != "text") {
        return Err(Error::unsupported("modalities", "the bridge answers only in text"));
    }
    Ok(())
}

fn user_id(user: Json<'_>) -> Result<String, Error> {
    Fields::of(user)?.required_nested("id", request::id)
}

fn schema_format(format: &mut Fields<'_>) -> Result<Format, Error> {
    format.required_nested("json_schema", |schema| request::schema_format(&mut Fields::of(schema)?))
}

/// Each choice is a turn at the vendor, and they all run at once.
const MAX_CHOICES: u8 = 8;

const RESPONSES_FIELDS: &ForeignFields = &[
    (&["input", "prompt"], "send the text in `messages`"),
    (&["instructions"], "send a system message"),
    (&["max_output_tokens"], "send `max_completion_tokens`"),
    (&["text"], "send `response_format` and `verbosity`"),
    (&["previous_response_id", "conversation"], "send the whole history in `messages`, or use /v1/responses"),
    (&["background", "max_tool_calls"], "use /v1/responses"),
];

/// The options that the engine knows by this API's names. `truncation` is borrowed from Responses.
const SAME_NAME: [&str; 11] = [
    "tool_choice",
    "parallel_tool_calls",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "service_tier",
    "logit_bias",
    "moderation",
    "reasoning",
    "truncation",
];
