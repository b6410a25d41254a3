//! Parses a tool list into the tools that a client can run.
//!
//! A tool list is a JSON array. Its form is part of the store's format, and is also that of `client_tools` in the
//! configuration. A front end whose API declares tools otherwise converts them to it. A stored configuration
//! update may stand in the place of a list.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::ToolGroup;
use super::update::{self, ToolChanges};
use crate::json::fields::{self, Fields};
use crate::json::{Document, Json};
use crate::model::{ConfigurationUpdate, Error, ListedTool, ToolKind, ToolName, quoted};

#[derive(Default)]
pub(crate) struct ToolList {
    /// The tools that the client runs, including the members of namespaces.
    pub(crate) tools: Vec<Tool>,
    pub(super) hosted: Vec<HostedTool>,
    /// Only a configuration update has any.
    pub(super) changes: Option<ToolChanges>,
}

/// A tool of a type that only the vendor can know, such as a web search.
#[derive(Clone)]
pub(crate) struct HostedTool {
    pub(crate) path: String,
    pub(crate) kind: String,
    pub(crate) server_label: Option<String>,
    pub(crate) json: Box<RawValue>,
    pub(super) is_deferred: bool,
    pub(super) is_removed: bool,
}

pub(crate) struct Tool {
    pub(crate) name: ToolName,
    pub(super) description: Option<String>,
    pub(super) namespace_description: Option<String>,
    /// A JSON Schema. Custom tools have none.
    pub(super) parameters: Option<Value>,
    /// What a custom tool's input must follow.
    pub(super) grammar: Option<Grammar>,
    pub(super) strict: bool,
    pub(super) leaves_strict_unset: bool,
    /// The fields that only a vendor with hosted tools can take.
    pub(super) hosted_fields: HostedFields,
    pub(super) is_async: bool,
    /// Whether the model is to learn of it only through a search.
    pub(super) is_deferred: bool,
    /// Where in its list it was declared, for errors.
    pub(super) path: String,
    pub(super) is_removed: bool,
}

pub(super) enum Grammar {
    Regex(String),
    Lark(String),
}

pub(crate) type HostedFields = IndexMap<&'static str, Box<RawValue>>;

impl ToolList {
    pub(crate) const MAX_TOOLS: usize = 8192;

    pub(crate) fn parse(json: &[u8]) -> Result<Self, Error> {
        let list = match ConfigurationUpdate::of_tool_list(json) {
            Some(ConfigurationUpdate { tools: Some(tools), .. }) => update::parse(fields::document(&tools)?.root())?,
            Some(_) => Self::default(),
            None => Self::of_array(json)?,
        };
        let mut names = HashSet::new();
        if let Some(repeated) = list.tools.iter().find(|tool| !names.insert(&tool.name)) {
            let message = format!("an earlier tool is also named {}; rename one", quoted(&repeated.name.to_string()));
            return Err(Error::invalid("name", message).within(&repeated.path));
        }
        Ok(list)
    }

    pub(super) fn of_tools(tools: Vec<Tool>) -> Self {
        Self { tools, ..Self::default() }
    }

    fn of_array(json: &[u8]) -> Result<Self, Error> {
        let json = std::str::from_utf8(json).map_err(Error::internal)?;
        let array = Document::parse(json).map_err(Error::internal)?;
        let mut list = Self::default();
        fields::each(array.root(), |index, tool| list.add(format!("[{index}]"), tool))?;
        Ok(list)
    }

    pub(super) fn add(&mut self, path: String, json: Json<'_>) -> Result<(), Error> {
        let mut tool = Fields::of(json)?;
        match kind(&mut tool)?.as_str() {
            "function" => self.push(Tool::parse(ToolKind::Function, tool, path)?),
            "custom" => self.push(Tool::parse(ToolKind::Custom, tool, path)?),
            "namespace" => self.add_namespace(tool, &path),
            "tool_search" if tool.optional::<String>("execution")?.as_deref() == Some("client") => {
                self.push(Tool::parse(ToolKind::Search, tool, path)?)
            }
            kind => {
                let server_label = tool.optional("server_label").ok().flatten();
                let kind = kind.to_owned();
                let is_deferred = is_deferred(&mut tool);
                self.hosted.push(HostedTool {
                    path,
                    kind,
                    server_label,
                    json: json.to_raw(),
                    is_deferred,
                    is_removed: false,
                });
                Ok(())
            }
        }
    }

    fn add_namespace(&mut self, mut namespace: Fields<'_>, path: &str) -> Result<(), Error> {
        let name = name(&mut namespace)?;
        let description: Option<String> = namespace.optional("description")?;
        let add_member = |index, member| {
            let mut member = Fields::of(member)?;
            let kind = match kind(&mut member)?.as_str() {
                "function" => ToolKind::Function,
                "custom" => ToolKind::Custom,
                _ => return Err(Error::invalid("type", "a namespace holds only function and custom tools")),
            };
            let mut tool = Tool::parse(kind, member, format!("{path}.tools[{index}]"))?;
            tool.name.namespace = Some(name.clone());
            // Every member repeats it, so only the first gets a long one.
            tool.namespace_description = description.as_ref().filter(|text| index == 0 || text.len() <= 256).cloned();
            self.push(tool)
        };
        namespace.required_nested("tools", |members| fields::each(members, add_member))?;
        Ok(())
    }

    fn push(&mut self, tool: Tool) -> Result<(), Error> {
        if self.tools.len() == Self::MAX_TOOLS {
            return Err(Error::invalid("", format!("a list may have at most {} tools", Self::MAX_TOOLS)));
        }
        self.tools.push(tool);
        Ok(())
    }
}

impl HostedTool {
    /// Whether the application runs it, and so cannot do without it.
    pub(super) fn runs_at_client(&self) -> bool {
        HOSTED_TOOLS_AT_CLIENT.contains(&self.kind.as_str())
    }
}

impl Tool {
    /// Declares a tool that the bridge runs. Its server checks the arguments, so it is never strict.
    pub(super) fn of_server(group: &ToolGroup, listed: &ListedTool, path: String) -> Result<Self, Error> {
        if !(1..=MAX_NAME_BYTES).contains(&listed.name.len()) {
            return Err(bad_name("name"));
        }
        Ok(Self {
            name: group.tool_name(&listed.name),
            description: listed.description.clone(),
            namespace_description: group.description.clone(),
            parameters: Some(parameters(fields::document(&listed.schema)?.root())?),
            grammar: None,
            strict: false,
            leaves_strict_unset: false,
            hosted_fields: HostedFields::new(),
            is_async: false,
            is_deferred: false,
            path,
            is_removed: false,
        })
    }

    fn parse(kind: ToolKind, mut tool: Fields<'_>, path: String) -> Result<Self, Error> {
        if tool.has("function") {
            let message = "this is the Chat Completions form; move name, description and parameters up beside type";
            return Err(Error::invalid("function", message));
        }
        let name = match kind {
            ToolKind::Search => ToolName::search(),
            ToolKind::Function | ToolKind::Custom | ToolKind::Server => {
                ToolName { kind, namespace: None, name: name(&mut tool)? }
            }
        };
        let strict: Option<bool> = tool.optional("strict")?;
        Ok(Self {
            name,
            description: tool.optional("description")?,
            namespace_description: None,
            parameters: tool.nested("parameters", parameters)?.filter(|_| kind != ToolKind::Custom),
            grammar: if kind == ToolKind::Custom { tool.nested("format", grammar)?.flatten() } else { None },
            strict: strict.unwrap_or(false),
            leaves_strict_unset: strict.is_none() && kind == ToolKind::Function,
            hosted_fields: hosted_fields(&mut tool),
            is_async: tool.raw("async").is_some_and(|flag| flag.get() == "true"),
            is_deferred: is_deferred(&mut tool),
            path,
            is_removed: false,
        })
    }
}

fn is_deferred(tool: &mut Fields<'_>) -> bool {
    tool.raw("defer_loading").is_some_and(|flag| flag.get() == "true")
}

fn hosted_fields(tool: &mut Fields<'_>) -> HostedFields {
    let given = |name| Some((name, tool.raw(name)?.to_raw()));
    ["allowed_callers", "output_schema"].into_iter().filter_map(given).collect()
}

/// Writes the functions that are in no namespace as a tool list, with every field present.
pub(super) fn plain_functions<'a>(tools: impl Iterator<Item = &'a Tool>) -> Arc<RawValue> {
    let functions = tools.filter(|tool| tool.name.kind == ToolKind::Function && tool.name.namespace.is_none());
    let declare = |tool: &Tool| {
        json!({
            "type": "function",
            "name": tool.name.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": tool.strict,
        })
    };
    crate::json::raw(&functions.map(declare).collect::<Value>()).into()
}

/// Reads the `name` and `namespace` by which a call or a choice refers to a tool.
pub(crate) fn tool_name(kind: ToolKind, fields: &mut Fields<'_>) -> Result<ToolName, Error> {
    let namespace = fields.optional::<String>("namespace")?.filter(|namespace| !namespace.is_empty());
    if namespace.as_ref().is_some_and(|namespace| namespace.len() > MAX_NAME_BYTES) {
        return Err(bad_name("namespace"));
    }
    Ok(ToolName { kind, namespace, name: name(fields)? })
}

fn kind(tool: &mut Fields<'_>) -> Result<String, Error> {
    Ok(tool.optional("type")?.unwrap_or_else(|| "function".to_owned()))
}

fn name(tool: &mut Fields<'_>) -> Result<String, Error> {
    let name: String = tool.required("name")?;
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(bad_name("name"));
    }
    Ok(name)
}

fn bad_name(field: &str) -> Error {
    Error::invalid(field, format!("a name has 1 to {MAX_NAME_BYTES} bytes"))
}

fn parameters(schema: Json<'_>) -> Result<Value, Error> {
    let mut schema = crate::schema::parse(schema.get().as_bytes())?;
    // Codex writes `"type": null` for a tool whose server gave none.
    if let Some(keywords) = schema.as_object_mut() {
        keywords.retain(|name, value| !value.is_null() || !["type", "properties", "required"].contains(&name.as_str()));
    }
    let allows_object = match schema.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|kind| kind == "object"),
        Some(kind) => kind == "object",
        None => true,
    };
    if !allows_object {
        return Err(Error::invalid("type", "arguments are an object, so this must be \"object\""));
    }
    Ok(schema)
}

fn grammar(format: Json<'_>) -> Result<Option<Grammar>, Error> {
    let mut format = Fields::of(format)?;
    let kind = format.word("type")?;
    if kind.is_none_or(|kind| kind == "text") && !format.has("syntax") {
        return Ok(None);
    }
    let syntax: String = format.required("syntax")?;
    let definition = format.required("definition")?;
    match syntax.as_str() {
        "regex" => Ok(Some(Grammar::Regex(definition))),
        "lark" => Ok(Some(Grammar::Lark(definition))),
        other => Err(Error::invalid("syntax", format!("{} is not one of lark and regex", quoted(other)))),
    }
}

const MAX_NAME_BYTES: usize = 512;

pub(super) const HOSTED_TOOLS_AT_CLIENT: [&str; 5] =
    ["local_shell", "shell", "apply_patch", "computer", "computer_use_preview"];
