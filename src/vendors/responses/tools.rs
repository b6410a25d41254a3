//! Declares a prompt's tools to a Responses server.
//!
//! Usually each is a plain function. While the server searches tools, they keep their namespaces and `defer_loading`,
//! since the search works on those and its output shows them to the client.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Fate, Notice, ToolChoice};
use crate::tools::{HostedFields, NO_TOOL_SEARCH, SentTool};
use crate::vendors::{Dialect, Prompt};

pub(super) struct Tools<'a> {
    pub(super) declared: Vec<Tool<'a>>,
    /// Whether the server searches the deferred tools.
    pub(super) has_search: bool,
    /// Whether the request has a search that the server is not given.
    drops_search: bool,
    /// The namespace and the name by which the model calls a tool, by its sent name. Only for those that have a namespace.
    namespaced: HashMap<&'a str, (&'a str, &'a str)>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Tool<'a> {
    Function {
        name: &'a str,
        description: &'a str,
        parameters: &'a RawValue,
        #[serde(skip_serializing_if = "Option::is_none")]
        strict: Option<bool>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        defer_loading: bool,
        #[serde(flatten)]
        hosted_fields: &'a HostedFields,
    },
    Namespace {
        name: &'a str,
        description: &'a str,
        tools: Vec<Tool<'a>>,
    },
    #[serde(untagged)]
    Hosted(&'a RawValue),
}

impl<'a> Tools<'a> {
    pub(super) fn of(prompt: &Prompt<'a>, dialect: &Dialect) -> Self {
        let parse = |tool: &'a RawValue| (tool, serde_json::from_str::<Value>(tool.get()).unwrap_or_default());
        let mut hosted: Vec<_> = prompt.tools.set.hosted.iter().map(Box::as_ref).map(parse).collect();
        hosted.retain(|(_, tool)| is_allowed(tool, prompt.tool_choice));

        let asks_for_search = hosted.iter().any(|(_, tool)| is_search(tool));
        let has_deferred = prompt.callable_tools().any(|tool| tool.is_deferred)
            || hosted.iter().any(|(_, tool)| tool["defer_loading"] == true);
        // A named choice has no field for a namespace, and leaves nothing to search for.
        let is_named = matches!(prompt.tool_choice, ToolChoice::Named(_));
        let has_search = asks_for_search && has_deferred && !is_named && !dialect.withholds("tools.tool_search", true);
        hosted.retain(|(_, tool)| has_search || !is_search(tool));

        let drops_search = asks_for_search && !has_search;
        let mut tools = Self { declared: Vec::new(), has_search, drops_search, namespaced: HashMap::new() };
        tools.declare_functions(prompt, !dialect.withholds("tools.strict", true));
        tools.declared.extend(hosted.into_iter().map(|(tool, _)| Tool::Hosted(tool)));
        tools
    }

    pub(super) fn notice(&self) -> Option<Notice> {
        self.drops_search.then(|| Notice::new("tools.tool_search", Fate::Dropped, NO_TOOL_SEARCH))
    }

    /// Returns the namespace and the name of an earlier call. OpenAI refuses a call that lacks its tool's namespace.
    pub(super) fn called_as<'n>(&'n self, sent_name: &'n str) -> (Option<&'n str>, &'n str) {
        self.namespaced.get(sent_name).map_or((None, sent_name), |&(namespace, name)| (Some(namespace), name))
    }

    fn declare_functions(&mut self, prompt: &Prompt<'a>, sends_strict: bool) {
        let has_search = self.has_search;
        let function = |tool: &'a SentTool, name, description| Tool::Function {
            name,
            description,
            parameters: &tool.schema,
            strict: (!tool.leaves_strict_unset).then_some(tool.strict && sends_strict),
            defer_loading: tool.is_deferred && has_search,
            hosted_fields: &tool.hosted_fields,
        };
        let mut namespaces: IndexMap<&str, (Option<&str>, Vec<Tool>)> = IndexMap::new();
        for tool in prompt.callable_tools() {
            if let Some(member) = tool.member.as_ref().filter(|_| has_search) {
                let (description, members) = namespaces.entry(&member.namespace).or_default();
                *description = description.or(member.namespace_description.as_deref());
                members.push(function(tool, &member.name, &member.description));
                self.namespaced.insert(&tool.name, (&member.namespace, &member.name));
                continue;
            }
            self.declared.push(function(tool, &tool.name, &tool.description));
            // A search loads such a tool into a namespace of its own name.
            if tool.is_deferred && has_search {
                self.namespaced.insert(&tool.name, (&tool.name, &tool.name));
            }
        }
        for (name, (description, tools)) in namespaces {
            self.declared.push(Tool::Namespace { name, description: description.unwrap_or(name), tools });
        }
    }
}

fn is_search(hosted: &Value) -> bool {
    hosted["type"] == "tool_search"
}

fn is_allowed(hosted: &Value, choice: &ToolChoice) -> bool {
    match choice {
        ToolChoice::None => false,
        ToolChoice::Allowed { hosted: allowed, .. } => {
            allowed.iter().any(|listed| ["type", "server_label"].iter().all(|field| listed[field] == hosted[field]))
        }
        _ => true,
    }
}
