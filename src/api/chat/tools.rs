//! Reads `tools` and `tool_choice`, or the legacy `functions` and `function_call`.

use serde_json::{Value, json};

use super::field_names::ChatFieldNames;
use crate::api::common::request::{allowed_tools, tool_mode};
use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::model::{Blob, Error, ErrorKind, ToolChoice, ToolKind, ToolName, quoted};
use crate::tools::tool_name;

pub(super) struct DeclaredTools {
    /// As a tool list of the engine's.
    pub(super) tools: Option<Blob>,
    pub(super) choice: ToolChoice,
    /// Whether they came as `functions`, so that a call must go back as `function_call`.
    pub(super) is_legacy: bool,
}

pub(super) fn parse(body: &mut Fields<'_>, names: &mut ChatFieldNames) -> Result<DeclaredTools, Error> {
    let tools =
        body.nested("tools", |tools| fields::each(tools, |_, tool| unwrap_tool(tool, names)))?.unwrap_or_default();
    // A legacy function is written as the engine's lists have it.
    let functions = body
        .nested("functions", |list| fields::each(list, |_, function| Ok(function.get().to_owned())))?
        .unwrap_or_default();
    let is_legacy = !functions.is_empty();
    if is_legacy && !tools.is_empty() {
        return Err(Error::new(ErrorKind::MutuallyExclusive, "send this or tools, not both").at("functions"));
    }
    if is_legacy {
        names.rename("tools", "functions");
    }
    let list = if is_legacy { functions } else { tools };

    let legacy_choice = body.nested("function_call", function_choice)?;
    let choice = body.nested("tool_choice", tool_choice)?.or(legacy_choice).unwrap_or_default();
    Ok(DeclaredTools {
        tools: (!list.is_empty()).then(|| Blob::new(format!("[{}]", list.join(",")))),
        choice,
        is_legacy,
    })
}

/// Reads the `type` of a tool, a call or a choice, and takes the object under the field of that name.
pub(super) fn unwrap<'a>(outer: &mut Fields<'a>) -> Result<Option<(ToolKind, &'static str, Json<'a>)>, Error> {
    let Some((kind, wrapper)) = kind_of(outer)? else { return Ok(None) };
    let inner = outer.raw(wrapper).ok_or_else(|| Error::missing(wrapper))?;
    Ok(Some((kind, wrapper, inner)))
}

/// Reads the `type` alone. Returns `None` for a hosted tool.
fn kind_of(outer: &mut Fields<'_>) -> Result<Option<(ToolKind, &'static str)>, Error> {
    Ok(match outer.word("type")?.as_deref() {
        None | Some("function") => Some((ToolKind::Function, "function")),
        Some("custom") => Some((ToolKind::Custom, "custom")),
        Some(_) => None,
    })
}

/// Whether a tool or a choice has its name at the top, as in Responses. Cursor mixes the two forms.
fn is_flat(tool: Json<'_>) -> bool {
    tool.member("name").is_some() && tool.member("function").is_none() && tool.member("custom").is_none()
}

/// Writes one tool in the form of the engine's lists.
fn unwrap_tool(tool: Json<'_>, names: &mut ChatFieldNames) -> Result<String, Error> {
    let wrapped = if is_flat(tool) { None } else { unwrap(&mut Fields::of(tool)?)? };
    let Some((kind, wrapper, inner)) = wrapped else {
        // Other servers have hosted tools here, and the engine decides what becomes of them.
        names.tool_wrappers.push("");
        return Ok(tool.get().to_owned());
    };
    names.tool_wrappers.push(wrapper);
    let converted = Fields::of(inner)
        .and_then(|fields| if kind == ToolKind::Custom { custom_tool(fields) } else { Ok(function(fields)) });
    converted.map_err(|error| error.within(wrapper))
}

/// Keeps the fields of a function as they were written. Some clients add others, such as a `type` of their own.
fn function(mut function: Fields<'_>) -> String {
    let mut pieces = vec!["{"];
    for name in ["name", "description", "parameters"] {
        pieces.extend(function.raw(name).into_iter().flat_map(|value| ["\"", name, "\":", value.get(), ","]));
    }
    // In this API a tool is not strict unless it says so, and in Responses it is.
    pieces.extend(["\"strict\":", function.raw("strict").map_or("false", Json::get), "}"]);
    pieces.concat()
}

fn custom_tool(mut tool: Fields<'_>) -> Result<String, Error> {
    let grammar = tool.nested("format", custom_format)?.flatten();
    let name: String = tool.required("name")?;
    let description: Option<String> = tool.optional("description")?;
    Ok(crate::json::text(&json!({"type": "custom", "name": name, "description": description, "format": grammar})))
}

fn custom_format(format: Json<'_>) -> Result<Option<Value>, Error> {
    let mut format = Fields::of(format)?;
    match format.word("type")?.as_deref() {
        None | Some("text") => format.nested("grammar", grammar),
        Some(_) => format.required_nested("grammar", grammar).map(Some),
    }
}

fn grammar(grammar: Json<'_>) -> Result<Value, Error> {
    let mut grammar = Fields::of(grammar)?;
    Ok(
        json!({"syntax": grammar.required::<String>("syntax")?, "definition": grammar.required::<String>("definition")?}),
    )
}

fn tool_choice(choice: Json<'_>) -> Result<ToolChoice, Error> {
    if choice.is_string() {
        return tool_mode(choice);
    }
    let mut fields = Fields::of(choice)?;
    let kind = fields.word("type")?.unwrap_or_default();
    if kind == "allowed_tools" {
        return fields
            .required_nested("allowed_tools", |allowed| allowed_tools(&mut Fields::of(allowed)?, chosen_tool));
    }
    let unknown =
        || Error::invalid("type", format!("{} is not one of function, custom and allowed_tools", quoted(&kind)));
    chosen_tool(choice)?.map(ToolChoice::Named).ok_or_else(unknown)
}

/// Reads the name of the tool that a choice mentions. Returns `None` for a hosted tool.
fn chosen_tool(tool: Json<'_>) -> Result<Option<ToolName>, Error> {
    let mut fields = Fields::of(tool)?;
    if is_flat(tool) {
        return kind_of(&mut fields)?.map(|(kind, _)| tool_name(kind, &mut fields)).transpose();
    }
    let Some((kind, wrapper, inner)) = unwrap(&mut fields)? else { return Ok(None) };
    let name = Fields::of(inner).and_then(|mut inner| tool_name(kind, &mut inner));
    name.map(Some).map_err(|error| error.within(wrapper))
}

fn function_choice(choice: Json<'_>) -> Result<ToolChoice, Error> {
    if choice.is_string() {
        return tool_mode(choice);
    }
    tool_name(ToolKind::Function, &mut Fields::of(choice)?).map(ToolChoice::Named)
}
