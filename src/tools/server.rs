//! The tools that the bridge runs itself, in the form in which they join a turn's other tools.

use std::sync::{Arc, LazyLock};

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::declaration::Tool;
use crate::model::{Fate, ListedTool, Notice, ToolChoice, ToolKind, ToolName};

#[derive(Clone, Default, Serialize)]
pub(crate) struct ServerTools {
    pub(crate) groups: Vec<ToolGroup>,
    /// The paths of the request's hosted tools that the bridge serves. No vendor gets them.
    pub(crate) served: Vec<String>,
}

/// The tools of one MCP server, or the search of the vector stores.
#[derive(Clone, Serialize)]
pub(crate) struct ToolGroup {
    /// `None` for the search.
    pub(crate) label: Option<String>,
    pub(crate) description: Option<String>,
    /// How notices name it.
    pub(crate) path: String,
    pub(crate) tools: Vec<ListedTool>,
}

impl ServerTools {
    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.served.is_empty()
    }

    /// Declares each tool. One whose schema cannot be used is left out, since no client could fix it.
    pub(super) fn declare(&self, notices: &mut Vec<Notice>) -> Vec<Tool> {
        let mut declared = Vec::new();
        for group in &self.groups {
            for listed in &group.tools {
                let path = format!("{}.{}", group.path, listed.name);
                match Tool::of_server(group, listed, path.clone()) {
                    Ok(tool) => declared.push(tool),
                    Err(_) => notices.push(Notice::new(&path, Fate::Dropped, UNUSABLE_SCHEMA)),
                }
            }
        }
        declared
    }

    /// Replaces each mention of a hosted tool that is served here with the names of its tools.
    pub(crate) fn translate(&self, choice: &ToolChoice) -> ToolChoice {
        match choice {
            ToolChoice::Hosted(mention) => match self.named_by(mention).as_deref() {
                Some([name]) => ToolChoice::Named(name.clone()),
                Some(names) => ToolChoice::Allowed { tools: names.to_vec(), hosted: Vec::new(), required: true },
                None => choice.clone(),
            },
            ToolChoice::Allowed { tools, hosted: mentions, required } => {
                let mut tools = tools.clone();
                let mut hosted = Vec::new();
                for mention in mentions {
                    match self.named_by(mention) {
                        Some(names) => tools.extend(names),
                        None => hosted.push(mention.clone()),
                    }
                }
                ToolChoice::Allowed { tools, hosted, required: *required }
            }
            _ => choice.clone(),
        }
    }

    fn named_by(&self, mention: &Value) -> Option<Vec<ToolName>> {
        let label = match mention["type"].as_str()? {
            "mcp" => Some(mention["server_label"].as_str()?),
            "file_search" => None,
            _ => return None,
        };
        let group = self.groups.iter().find(|group| group.label.as_deref() == label)?;
        Some(match mention["name"].as_str() {
            Some(name) => vec![group.tool_name(name)],
            None => group.tools.iter().map(|tool| group.tool_name(&tool.name)).collect(),
        })
    }
}

impl ToolGroup {
    /// Makes the search tool. `subjects` names the vector stores.
    pub(crate) fn search(path: String, subjects: &str) -> Self {
        let description = format!(
            "Searches the knowledge base ({subjects}), and returns the passages that match best. Search before you \
             answer any question that it may cover."
        );
        let name = ToolName::file_search().name;
        let tool = ListedTool {
            name,
            description: Some(description),
            schema: SEARCH_SCHEMA.clone(),
            is_read_only: true,
            is_destructive: false,
        };
        Self { label: None, description: None, path, tools: vec![tool] }
    }

    pub(super) fn tool_name(&self, name: &str) -> ToolName {
        ToolName { kind: ToolKind::Server, namespace: self.label.clone(), name: name.to_owned() }
    }
}

static SEARCH_SCHEMA: LazyLock<Arc<RawValue>> = LazyLock::new(|| {
    let query = json!({"type": "string", "description": "What to look for, as a question or a few words."});
    crate::json::raw(&json!({"type": "object", "properties": {"query": query}, "required": ["query"]})).into()
});

const UNUSABLE_SCHEMA: &str = "The server gave this tool a name or a schema that cannot be used.";
