//! Reads `tools` and `tool_choice`.

use serde_json::{Value, json};

use super::field_names::MessagesFieldNames;
use crate::json::fields::{self, Fields, MAX_OBJECT_BYTES};
use crate::json::{self, Json};
use crate::model::{Blob, Error, RequestOptions, ToolChoice, ToolKind, quoted};
use crate::tools::tool_name;

#[derive(Default)]
pub(super) struct Choice {
    pub(super) tools: ToolChoice,
    pub(super) is_single_call: bool,
}

/// Writes the tools as a tool list of the engine's. What is left out is added to `options`, so that it gets a notice.
pub(super) fn list(
    tools: Json<'_>,
    options: &mut RequestOptions,
    names: &mut MessagesFieldNames,
) -> Result<Option<Blob>, Error> {
    let mut list = Vec::new();
    let mut has_examples = false;
    let mut has_tool_search = false;
    fields::each(tools, |index, tool| {
        let mut tool = Fields::of(tool)?;
        has_examples |= tool.has("input_examples");
        list.push(match tool.word("type")?.as_deref() {
            None | Some("custom") => function(tool)?,
            Some(kind) if kind.starts_with("web_search_") => web_search(tool)?,
            // The model is offered every tool, so it has nothing to search for.
            Some(kind) if kind.starts_with("tool_search_tool_") => {
                has_tool_search = true;
                return Ok(());
            }
            Some(kind) => {
                let way_out = "remove it, or declare a tool with a name and an input_schema";
                return Err(Error::unsupported("type", format!("{} is not supported; {way_out}", quoted(kind))));
            }
        });
        names.tools.push(index);
        Ok(())
    })?;
    if has_examples {
        options.add_foreign("tools.input_examples", json::raw(&true));
    }
    if has_tool_search {
        options.add_foreign("tools.tool_search", json::raw(&true));
    }
    Ok((!list.is_empty()).then(|| Blob::new(format!("[{}]", list.join(",")))))
}

/// Claude Code's WebSearch sends such a list, and gives the answer to its model as the results of a search.
pub(super) fn is_web_search_alone(tools: Json<'_>) -> bool {
    let kind_of = |tool: Json<'_>| tool.member("type").and_then(Json::string).unwrap_or_default().into_owned();
    let kinds: Vec<String> = tools.elements().take(2).map(kind_of).collect();
    matches!(kinds.as_slice(), [only] if only.starts_with("web_search_"))
}

/// Copies the fields as they were written. `cache_control` moves between requests, and would change the list's digest.
fn function(mut tool: Fields<'_>) -> Result<String, Error> {
    if !tool.has("input_schema") {
        return Err(Error::missing("input_schema"));
    }
    let mut pieces = vec!["{"];
    for (own_name, name) in [("name", "name"), ("description", "description"), ("input_schema", "parameters")] {
        pieces.extend(tool.raw(own_name).into_iter().flat_map(|value| ["\"", name, "\":", value.get(), ","]));
    }
    pieces.extend(["\"strict\":", tool.raw("strict").map_or("false", Json::get), "}"]);
    Ok(pieces.concat())
}

/// Writes Anthropic's web search as OpenAI's, which is the one that a backend may have.
fn web_search(mut tool: Fields<'_>) -> Result<String, Error> {
    if tool.optional::<Vec<String>>("blocked_domains")?.is_some_and(|domains| !domains.is_empty()) {
        return Err(Error::unsupported("blocked_domains", "no backend can block a domain; send allowed_domains"));
    }
    let mut search = json!({"type": "web_search"});
    if let Some(domains) = tool.optional::<Vec<String>>("allowed_domains")?.filter(|domains| !domains.is_empty()) {
        search["filters"] = json!({"allowed_domains": domains});
    }
    if let Some(location) = tool.nested("user_location", |location| fields::small_object(location, MAX_OBJECT_BYTES))? {
        search["user_location"] = Value::Object(location);
    }
    Ok(json::text(&search))
}

pub(super) fn choice(choice: Json<'_>) -> Result<Choice, Error> {
    let mut choice = Fields::of(choice)?;
    let tools = match choice.required::<String>("type")?.as_str() {
        "auto" => ToolChoice::Auto,
        "any" => ToolChoice::Required,
        "none" => ToolChoice::None,
        "tool" => ToolChoice::Named(tool_name(ToolKind::Function, &mut choice)?),
        other => {
            return Err(Error::invalid("type", format!("{} is not one of auto, any, tool and none", quoted(other))));
        }
    };
    Ok(Choice { tools, is_single_call: choice.optional("disable_parallel_tool_use")?.unwrap_or(false) })
}
