//! The two request fields that constrain a reply: `tool_choice` and `text.format`.

use serde_json::{Value, json};

use super::fields::{self, Fields};
use super::raw::Raw;
use super::{ToolList, declaration};
use crate::digest::Blob;
use crate::error::{Error, quoted};
use crate::item::{ToolKind, ToolName};

#[derive(Clone, Default)]
pub(crate) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(ToolName),
    /// A hosted tool, named as the client named it.
    Hosted(Value),
    Allowed {
        tools: Vec<ToolName>,
        hosted: Vec<Value>,
        required: bool,
    },
}

impl ToolChoice {
    pub(super) fn parse(choice: Raw<'_>) -> Result<Self, Error> {
        if fields::is_string(choice) {
            return Self::mode(choice);
        }
        let (json, mut choice) = (choice, Fields::of(choice)?);
        let kind: String = choice.required("type")?;
        if kind != "allowed_tools" {
            let named = tool_name(&kind, &mut choice)?;
            return named.map_or_else(|| hosted(json).map(Self::Hosted), |name| Ok(Self::Named(name)));
        }
        let (mut tools, mut hosted) = (Vec::new(), Vec::new());
        let listed = choice.nested("tools", |listed| {
            fields::each(listed, |index, json| {
                if index == ToolList::MAX_TOOLS {
                    return Err(Error::invalid("", format!("at most {} tools may be listed", ToolList::MAX_TOOLS)));
                }
                let mut tool = Fields::of(json)?;
                match tool_name(&tool.required::<String>("type")?, &mut tool)? {
                    Some(name) => tools.push(name),
                    None => hosted.push(self::hosted(json)?),
                }
                Ok(())
            })
        })?;
        listed.ok_or_else(|| Error::missing("tools"))?;
        Ok(match choice.nested("mode", Self::mode)? {
            Some(Self::None) => Self::None,
            mode => Self::Allowed { tools, hosted, required: matches!(mode, Some(Self::Required)) },
        })
    }

    fn mode(mode: Raw<'_>) -> Result<Self, Error> {
        match fields::parse::<String>(mode)?.as_str() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "required" => Ok(Self::Required),
            other => Err(Error::invalid("", format!("{} is not one of auto, none and required", quoted(other)))),
        }
    }

    pub(super) fn echo(&self) -> Option<Value> {
        let name = |tool: &ToolName| match tool.kind {
            ToolKind::Function => json!({"type": "function", "name": tool.name}),
            ToolKind::Custom => json!({"type": "custom", "name": tool.name}),
            ToolKind::Search => json!({"type": "tool_search"}),
        };
        Some(match self {
            Self::Auto => return None,
            Self::None => json!("none"),
            Self::Required => json!("required"),
            Self::Named(tool) => name(tool),
            Self::Hosted(tool) => tool.clone(),
            Self::Allowed { tools, hosted, required } => json!({
                "type": "allowed_tools",
                "mode": if *required { "required" } else { "auto" },
                "tools": tools.iter().map(name).chain(hosted.iter().cloned()).collect::<Value>(),
            }),
        })
    }
}

fn hosted(tool: Raw<'_>) -> Result<Value, Error> {
    fields::small_object(tool, 1024).map(Value::Object)
}

/// `None` for a hosted tool.
fn tool_name(kind: &str, fields: &mut Fields<'_>) -> Result<Option<ToolName>, Error> {
    let kind = match kind {
        "function" => ToolKind::Function,
        "custom" => ToolKind::Custom,
        "tool_search" => return Ok(Some(ToolName::search())),
        _ => return Ok(None),
    };
    declaration::tool_name(kind, fields).map(Some)
}

#[derive(Default)]
pub(crate) enum Format {
    #[default]
    Text,
    JsonObject,
    JsonSchema {
        name: String,
        description: Option<String>,
        schema: Blob,
        strict: bool,
    },
}

impl Format {
    pub(super) fn parse(format: Raw<'_>) -> Result<Self, Error> {
        let mut format = Fields::of(format)?;
        match format.required::<String>("type")?.as_str() {
            "text" => Ok(Self::Text),
            "json_object" => Ok(Self::JsonObject),
            "json_schema" => Ok(Self::JsonSchema {
                name: format.optional("name")?.unwrap_or_default(),
                description: format.optional("description")?,
                schema: Blob::new(format.raw("schema").ok_or_else(|| Error::missing("schema"))?.get().to_owned()),
                strict: format.optional("strict")?.unwrap_or(false),
            }),
            other => Err(Error::invalid(
                "type",
                format!("{} is not one of text, json_object and json_schema", quoted(other)),
            )),
        }
    }

    pub(super) fn echo(&self) -> Option<Value> {
        match self {
            Self::Text => None,
            Self::JsonObject => Some(json!({"type": "json_object"})),
            // The Open Responses schema allows only null for an echoed `schema`.
            Self::JsonSchema { name, description, strict, .. } => Some(
                json!({"type": "json_schema", "name": name, "description": description, "schema": null, "strict": strict}),
            ),
        }
    }
}
