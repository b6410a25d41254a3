//! Reads and echoes the two request fields that constrain a reply: `tool_choice` and `text.format`.

use serde_json::{Value, json};

use crate::api::common::request::{allowed_tools, hosted_tool, tool_mode};
use crate::json::Json;
use crate::json::fields::Fields;
use crate::model::{Error, Format, ToolChoice, ToolKind, ToolName};
use crate::tools::tool_name;

pub(super) fn tool_choice(choice: Json<'_>) -> Result<ToolChoice, Error> {
    if choice.is_string() {
        return tool_mode(choice);
    }
    let mut fields = Fields::of(choice)?;
    if fields.required::<String>("type")? == "allowed_tools" {
        return allowed_tools(&mut fields, chosen_tool);
    }
    match chosen_tool(choice)? {
        Some(name) => Ok(ToolChoice::Named(name)),
        None => hosted_tool(choice).map(ToolChoice::Hosted),
    }
}

/// Reads the name of the tool that a choice mentions. Returns `None` for a hosted tool.
fn chosen_tool(tool: Json<'_>) -> Result<Option<ToolName>, Error> {
    let mut tool = Fields::of(tool)?;
    let kind = match tool.required::<String>("type")?.as_str() {
        "function" => ToolKind::Function,
        "custom" => ToolKind::Custom,
        "tool_search" => return Ok(Some(ToolName::search())),
        _ => return Ok(None),
    };
    tool_name(kind, &mut tool).map(Some)
}

/// Writes a choice as a response shows it. Returns `None` for the default.
pub(super) fn echo_tool_choice(choice: &ToolChoice) -> Option<Value> {
    let mention = |tool: &ToolName| match tool.kind {
        ToolKind::Function | ToolKind::Server => json!({"type": "function", "name": tool.name}),
        ToolKind::Custom => json!({"type": "custom", "name": tool.name}),
        ToolKind::Search => json!({"type": "tool_search"}),
    };
    Some(match choice {
        ToolChoice::Auto => return None,
        ToolChoice::None => json!("none"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Named(tool) => mention(tool),
        ToolChoice::Hosted(tool) => tool.clone(),
        ToolChoice::Allowed { tools, hosted, required } => json!({
            "type": "allowed_tools",
            "mode": if *required { "required" } else { "auto" },
            "tools": tools.iter().map(mention).chain(hosted.iter().cloned()).collect::<Value>(),
        }),
    })
}

/// Writes a format as a response shows it. Returns `None` for the default.
pub(super) fn echo_format(format: &Format) -> Result<Option<Value>, Error> {
    Ok(match format {
        Format::Text => None,
        Format::JsonObject => Some(json!({"type": "json_object"})),
        Format::JsonSchema { name, description, schema, strict } => {
            let mut echo = json!({"type": "json_schema", "name": name, "description": description, "strict": strict});
            // The Open Responses schema allows only null here, but OpenAI's clients need the object.
            echo["schema"] = crate::schema::parse(&schema.bytes).map_err(|error| error.within("text.format.schema"))?;
            Some(echo)
        }
    })
}
