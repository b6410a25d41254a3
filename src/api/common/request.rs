//! The request fields that several APIs write alike.

use serde_json::{Map, Value};

use crate::config::Limits;
use crate::json::Json;
use crate::json::fields::{self, Fields, MAX_OBJECT_BYTES};
use crate::model::{Blob, Error, Format, RequestOptions, Settings, ToolChoice, ToolName, quoted};
use crate::tools::ToolList;

/// Takes the settings from a body. `store` is the API's default for that field.
pub(in crate::api) fn settings(body: &mut Fields<'_>, store: bool) -> Result<Settings, Error> {
    let mut echo = Map::new();
    if let Some(metadata) = body.nested("metadata", metadata)?.filter(|metadata| !metadata.is_empty()) {
        echo.insert("metadata".to_owned(), metadata.into());
    }
    Ok(Settings {
        model: body.nested("model", label)?.unwrap_or_default(),
        store: body.optional("store")?.unwrap_or(store),
        background: false,
        parallel_tool_calls: body.optional("parallel_tool_calls")?.unwrap_or(true),
        truncation: body.optional("truncation")?.unwrap_or_default(),
        user: body.nested("user", id)?,
        safety_identifier: body.nested("safety_identifier", id)?,
        prompt_cache_key: body.nested("prompt_cache_key", label)?,
        echo,
    })
}

/// Takes `stop` from a body, and adds it to the options.
pub(in crate::api) fn stop(body: &mut Fields<'_>, options: &mut RequestOptions) -> Result<Vec<String>, Error> {
    let sequences = body.nested("stop", stop_sequences)?.unwrap_or_default();
    if !sequences.is_empty() {
        options.add("stop", crate::json::raw(&sequences));
    }
    Ok(sequences)
}

/// Reads one string or a list. An empty string would end every answer at once, and is left out.
pub(in crate::api) fn stop_sequences(stop: Json<'_>) -> Result<Vec<String>, Error> {
    let mut sequences =
        if stop.is_string() { vec![label(stop)?] } else { fields::each(stop, |_, sequence| label(sequence))? };
    sequences.retain(|sequence| !sequence.is_empty());
    if sequences.len() > MAX_STOP_SEQUENCES {
        return Err(Error::invalid("", format!("at most {MAX_STOP_SEQUENCES} sequences may be given")));
    }
    Ok(sequences)
}

/// Whether an option only states what would happen without it.
pub(in crate::api) fn is_default(name: &str, value: Json<'_>) -> bool {
    matches!(
        (name, value.get()),
        ("tool_choice" | "service_tier", "\"auto\"")
            | ("service_tier", "\"default\"")
            | ("truncation", "\"disabled\"")
            | ("parallel_tool_calls", "true")
            | ("background", "false")
            | ("top_logprobs", "0")
            | (_, "[]")
    )
}

/// Reads a short string that is echoed, stored and perhaps logged.
pub(in crate::api) fn label(value: Json<'_>) -> Result<String, Error> {
    let label: String = fields::parse(value)?;
    if label.len() > MAX_LABEL_BYTES {
        return Err(Error::invalid("", format!("{} bytes; the limit is {MAX_LABEL_BYTES}", label.len())));
    }
    Ok(label)
}

/// Reads an application's id for a person, which may be its database's number.
pub(in crate::api) fn id(value: Json<'_>) -> Result<String, Error> {
    let is_number = value.get().len() <= MAX_LABEL_BYTES && value.get().bytes().all(|byte| byte.is_ascii_digit());
    if is_number { Ok(value.get().to_owned()) } else { label(value) }
}

/// Takes a message's `name`. A blank one is none.
pub(in crate::api) fn speaker_name(message: &mut Fields<'_>) -> Result<Option<String>, Error> {
    let name = message.nested("name", label)?.unwrap_or_default();
    let name = name.trim();
    Ok((!name.is_empty()).then(|| name.to_owned()))
}

pub(in crate::api) fn metadata(metadata: Json<'_>) -> Result<Map<String, Value>, Error> {
    let metadata = fields::small_object(metadata, MAX_OBJECT_BYTES)?;
    match metadata.iter().find(|(_, value)| value.is_object() || value.is_array()) {
        Some((key, _)) => Err(Error::invalid("", format!("the value of {} must be a string", quoted(key)))),
        None => Ok(metadata),
    }
}

/// Refuses a request once it has brought `count` items and has another.
pub(in crate::api) fn check_item_count(count: usize, limits: &Limits) -> Result<(), Error> {
    if count >= limits.items {
        return Err(Error::invalid("", format!("a request may have {} items (limits.items)", limits.items)));
    }
    Ok(())
}

/// Reads a `tool_choice` that is one word.
pub(in crate::api) fn tool_mode(mode: Json<'_>) -> Result<ToolChoice, Error> {
    match fields::parse::<String>(mode)?.as_str() {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Required),
        other => Err(Error::invalid("", format!("{} is not one of auto, none and required", quoted(other)))),
    }
}

/// Reads the `mode` and `tools` of an `allowed_tools` choice. `name_of` gives `None` for a hosted tool.
pub(in crate::api) fn allowed_tools(
    choice: &mut Fields<'_>,
    name_of: fn(Json<'_>) -> Result<Option<ToolName>, Error>,
) -> Result<ToolChoice, Error> {
    let mut tools = Vec::new();
    let mut hosted = Vec::new();
    let add = |index, tool| {
        if index == ToolList::MAX_TOOLS {
            return Err(Error::invalid("", format!("at most {} tools may be listed", ToolList::MAX_TOOLS)));
        }
        match name_of(tool)? {
            Some(name) => tools.push(name),
            None => hosted.push(hosted_tool(tool)?),
        }
        Ok(())
    };
    choice.required_nested("tools", |listed| fields::each(listed, add))?;
    Ok(match choice.nested("mode", tool_mode)? {
        Some(ToolChoice::None) => ToolChoice::None,
        mode => ToolChoice::Allowed { tools, hosted, required: matches!(mode, Some(ToolChoice::Required)) },
    })
}

/// Reads a choice's mention of a hosted tool, which is passed on as it is.
pub(in crate::api) fn hosted_tool(tool: Json<'_>) -> Result<Value, Error> {
    fields::small_object(tool, 1024).map(Value::Object)
}

/// Reads a format. The two APIs keep a schema's fields in different places, where `read_schema` finds them.
pub(in crate::api) fn format(
    format: Json<'_>,
    read_schema: fn(&mut Fields<'_>) -> Result<Format, Error>,
) -> Result<Format, Error> {
    let mut format = Fields::of(format)?;
    match format.required::<String>("type")?.as_str() {
        "text" => Ok(Format::Text),
        "json_object" => Ok(Format::JsonObject),
        "json_schema" => read_schema(&mut format),
        other => {
            Err(Error::invalid("type", format!("{} is not one of text, json_object and json_schema", quoted(other))))
        }
    }
}

pub(in crate::api) fn schema_format(format: &mut Fields<'_>) -> Result<Format, Error> {
    Ok(Format::JsonSchema {
        name: format.optional("name")?.unwrap_or_default(),
        description: format.optional("description")?,
        schema: format.required_nested("schema", |schema| Ok(Blob::new(schema.get().to_owned())))?,
        strict: format.optional("strict")?.unwrap_or(false),
    })
}

/// Splits a path such as `input[3].call_id` into the index and what follows it.
pub(in crate::api) fn element_of<'a>(list: &str, path: &'a str) -> Option<(usize, &'a str)> {
    let (index, rest) = path.strip_prefix(list)?.strip_prefix('[')?.split_once(']')?;
    Some((index.parse().ok()?, rest))
}

const MAX_LABEL_BYTES: usize = 1024;
/// OpenAI takes 4, but clients that were written for other servers send more.
const MAX_STOP_SEQUENCES: usize = 64;
