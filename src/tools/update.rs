//! Parses the part of a configuration update that adds, removes or replaces tools.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::declaration::{HostedTool, Tool, ToolList, tool_name};
use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::model::{Error, ToolKind, ToolName};

/// What an update does to the tools that were declared before it.
#[derive(Default)]
pub(super) struct ToolChanges {
    pub(super) removes_all: bool,
    pub(super) removed: HashSet<Reference>,
    /// Each with its path in the update.
    pub(super) restored: IndexMap<Reference, String>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Reference {
    Tool(ToolName),
    Namespace(String),
    Hosted { kind: String, server_label: Option<String> },
}

/// Returns the tools that the update defines, with its changes to the others.
pub(super) fn parse(update: Json<'_>) -> Result<ToolList, Error> {
    let mut update = Fields::of(update)?;
    let removes_all = update.has("replace");
    if removes_all && (update.has("add") || update.has("remove")) {
        return Err(Error::invalid("replace", "send this alone, or send add and remove"));
    }
    let removed = update.nested("remove", |list| fields::each(list, |_, tool| Reference::parse(tool)))?;
    let mut changes =
        ToolChanges { removes_all, removed: removed.into_iter().flatten().collect(), ..Default::default() };

    let mut list = ToolList::default();
    let field = if removes_all { "replace" } else { "add" };
    let add_entry = |index, entry| {
        let mut entry = Fields::of(entry)?;
        if let Some(reference) = entry.nested("reference", Reference::parse)? {
            changes.restored.insert(reference, format!(".{field}[{index}].reference"));
            return Ok(());
        }
        entry.required_nested("definition", |tool| list.add(format!(".{field}[{index}].definition"), tool))
    };
    update.nested(field, |entries| fields::each(entries, add_entry))?;
    list.changes = Some(changes);
    Ok(list)
}

impl Reference {
    fn parse(reference: Json<'_>) -> Result<Self, Error> {
        let mut reference = Fields::of(reference)?;
        let kind: String = reference.required("type")?;
        match kind.as_str() {
            "function" => tool_name(ToolKind::Function, &mut reference).map(Self::Tool),
            "custom" => tool_name(ToolKind::Custom, &mut reference).map(Self::Tool),
            "namespace" => reference.required("name").map(Self::Namespace),
            "mcp" if reference.has("name") => {
                let message = "only a whole server can be named; to change its methods, define it with allowed_tools";
                Err(Error::unsupported("name", message))
            }
            _ => Ok(Self::Hosted { kind, server_label: reference.optional("server_label")? }),
        }
    }

    /// Lists the references that name this tool.
    pub(super) fn to_tool(tool: &Tool) -> Vec<Self> {
        if tool.name.kind == ToolKind::Search {
            return vec![Self::Hosted { kind: tool.name.name.clone(), server_label: None }];
        }
        let mut references = vec![Self::Tool(tool.name.clone())];
        references.extend(tool.name.namespace.clone().map(Self::Namespace));
        references
    }

    pub(super) fn to_hosted(tool: &HostedTool) -> Self {
        Self::Hosted { kind: tool.kind.clone(), server_label: tool.server_label.clone() }
    }
}
