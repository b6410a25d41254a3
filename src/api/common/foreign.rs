//! Fields of another API that change what a request means. Other unknown fields are dropped with a notice.

use super::misplaced;
use super::request::is_default;
use crate::json::Json;
use crate::json::fields::Fields;
use crate::model::{Error, ErrorKind};

/// Names of fields, with what to do in their place.
pub(in crate::api) type ForeignFields = [(&'static [&'static str], &'static str)];

/// Refuses a body that has one of `own_api`'s foreign fields, or one that neither of OpenAI's APIs has.
pub(in crate::api) fn check_body(body: &Fields<'_>, own_api: &ForeignFields) -> Result<(), Error> {
    check(body, own_api)?;
    check(body, OTHER_SERVERS)
}

/// Refuses a message that has content in a field which the bridge does not read.
pub(in crate::api) fn check_message(message: &Fields<'_>) -> Result<(), Error> {
    misplaced::check_nested(message)?;
    check(message, MEDIA_FIELDS)?;
    // Beside `content`, these only repeat it.
    let has_content = message.iter().any(|(name, value)| name == "content" && value.get() != "\"\"");
    if !has_content {
        check(message, TEXT_FIELDS)?;
    }
    Ok(())
}

pub(in crate::api) fn check(object: &Fields<'_>, foreign: &ForeignFields) -> Result<(), Error> {
    for (name, value) in object.iter().filter(|(name, _)| !is_usual(name)) {
        let Some((_, way_out)) = foreign.iter().find(|(names, _)| names.contains(&name)) else { continue };
        if !asks_for_nothing(name, value) {
            let message = format!("the bridge cannot honour this field here; {way_out}");
            return Err(Error::new(ErrorKind::UnsupportedParameter, message).at(name));
        }
    }
    Ok(())
}

/// Saves the search for the fields that nearly every message has.
fn is_usual(name: &str) -> bool {
    matches!(name, "role" | "content" | "type" | "id" | "status" | "tool_call_id" | "annotations")
}

fn asks_for_nothing(name: &str, value: Json<'_>) -> bool {
    let compact: String = value.get().chars().filter(|c| !c.is_whitespace()).take(16).collect();
    let is_empty = matches!(compact.as_str(), "[]" | "{}" | "false") || value.get() == "\"\"";
    let is_neutral = matches!(
        (name, compact.as_str()),
        ("n", "1") | ("logprobs", "0") | ("modalities", r#"["text"]"#) | ("function_call", r#""auto""#)
    );
    is_empty || is_neutral || is_default(name, value)
}

const OTHER_SERVERS: &ForeignFields = &[
    // vLLM, SGLang, llama.cpp and Ollama constrain the answer with these.
    (
        &["guided_json", "guided_choice", "structured_outputs", "json_schema", "format"],
        "send a JSON Schema as `response_format`, or as `text.format` in Responses",
    ),
    (
        &["guided_regex", "guided_grammar", "regex", "grammar", "ebnf"],
        "send a JSON Schema with a `pattern`, or force a custom tool that has a regex grammar",
    ),
    (
        &["bad_words", "allowed_token_ids", "stop_token_ids", "continue_final_message"],
        "remove it, or set it in the model's `chat` or `responses` table",
    ),
    (&["max_new_tokens", "n_predict", "num_predict"], "send `max_tokens`, or `max_output_tokens` in Responses"),
    (&["stop_sequences"], "send `stop`"),
    (&["system"], "send a system message"),
    (&["documents"], "send the documents in a message"),
    // Azure, xAI and Anthropic give the model its sources with these.
    (&["data_sources", "search_parameters", "mcp_servers"], "remove it, or send a tool to /v1/responses"),
    (&["audio"], "the bridge answers only in text, so remove it"),
];

const MEDIA_FIELDS: &ForeignFields = &[
    (&["audio"], "send its transcript as `content`"),
    (
        &["images", "attachments", "experimental_attachments", "file_ids", "documents"],
        "send each image or file as a part of a user's `content`",
    ),
];

const TEXT_FIELDS: &ForeignFields = &[(&["text", "parts"], "send the text as `content`")];
