//! A `tools` array, flattened to the tools that a client can run.

use std::collections::HashSet;

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::fields::{self, Fields};
use super::raw::Raw;
use crate::error::{Error, quoted};
use crate::item::{ToolKind, ToolName};

#[derive(Default)]
pub(crate) struct ToolList {
    pub(crate) tools: Vec<Tool>,
    pub(crate) hosted: Vec<HostedTool>,
}

/// A tool of a type that only a Responses server can know.
pub(crate) struct HostedTool {
    pub(crate) index: usize,
    pub(crate) kind: String,
    pub(crate) json: Box<RawValue>,
}

impl HostedTool {
    /// Whether the application runs it, and so cannot do without it.
    pub(crate) fn runs_at_client(&self) -> bool {
        matches!(self.kind.as_str(), "local_shell" | "shell" | "apply_patch" | "computer" | "computer_use_preview")
    }
}

pub(crate) struct Tool {
    pub(crate) name: ToolName,
    pub(crate) description: Option<String>,
    pub(crate) namespace_description: Option<String>,
    /// A JSON Schema. Custom tools have none.
    pub(crate) parameters: Option<Value>,
    /// The syntax and the definition that a custom tool's input should follow.
    pub(crate) grammar: Option<(String, String)>,
    pub(crate) strict: bool,
    /// Where in its list it was declared, for errors.
    pub(crate) path: String,
}

impl ToolList {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Error> {
        let array = Raw::unchecked(std::str::from_utf8(json).map_err(Error::internal)?);
        let mut list = Self::default();
        fields::each(array, |index, tool| list.add(index, tool))?;

        let mut names = HashSet::new();
        if let Some(repeated) = list.tools.iter().find(|tool| !names.insert(&tool.name)) {
            let message = format!("an earlier tool is also named {}; rename one", quoted(&repeated.name.to_string()));
            return Err(Error::invalid("name", message).within(&repeated.path));
        }
        Ok(list)
    }

    fn add(&mut self, index: usize, json: Raw<'_>) -> Result<(), Error> {
        let (path, mut tool) = (format!("[{index}]"), Fields::of(json)?);
        match kind(&mut tool)?.as_str() {
            "function" => self.push(Tool::parse(ToolKind::Function, tool, path)?),
            "custom" => self.push(Tool::parse(ToolKind::Custom, tool, path)?),
            "namespace" => self.add_namespace(tool, &path),
            "tool_search" if tool.optional::<String>("execution")?.as_deref() == Some("client") => {
                self.push(Tool::parse(ToolKind::Search, tool, path)?)
            }
            kind => {
                self.hosted.push(HostedTool { index, kind: kind.to_owned(), json: json.boxed() });
                Ok(())
            }
        }
    }

    fn add_namespace(&mut self, mut namespace: Fields<'_>, path: &str) -> Result<(), Error> {
        let name = name(&mut namespace)?;
        let description: Option<String> = namespace.optional("description")?;
        let members = namespace.nested("tools", |members| {
            fields::each(members, |index, member| {
                let mut member = Fields::of(member)?;
                let kind = match kind(&mut member)?.as_str() {
                    "function" => ToolKind::Function,
                    "custom" => ToolKind::Custom,
                    _ => return Err(Error::invalid("type", "a namespace holds only function and custom tools")),
                };
                let mut tool = Tool::parse(kind, member, format!("{path}.tools[{index}]"))?;
                tool.name.namespace = Some(name.clone());
                // Every member repeats it, so its length multiplies.
                tool.namespace_description = description.clone().filter(|text| index == 0 || text.len() <= 256);
                self.push(tool)
            })
        })?;
        members.ok_or_else(|| Error::missing("tools"))
    }

    fn push(&mut self, tool: Tool) -> Result<(), Error> {
        if self.tools.len() == Self::MAX_TOOLS {
            return Err(Error::invalid("", format!("a list may have at most {} tools", Self::MAX_TOOLS)));
        }
        self.tools.push(tool);
        Ok(())
    }

    pub(crate) const MAX_TOOLS: usize = 8192;
}

impl Tool {
    fn parse(kind: ToolKind, mut tool: Fields<'_>, path: String) -> Result<Self, Error> {
        if tool.raw("function").is_some() {
            let message = "this is the Chat Completions form; move name, description and parameters up beside type";
            return Err(Error::invalid("function", message));
        }
        Ok(Self {
            name: match kind {
                ToolKind::Search => ToolName::search(),
                _ => ToolName { kind, namespace: None, name: name(&mut tool)? },
            },
            description: tool.optional("description")?,
            namespace_description: None,
            parameters: tool.nested("parameters", parameters)?.filter(|_| kind != ToolKind::Custom),
            grammar: tool.nested("format", grammar)?.flatten(),
            strict: tool.optional("strict")?.unwrap_or(false),
            path,
        })
    }

    /// How a response lists it. The Open Responses schema has room for plain functions only.
    pub(crate) fn echo(&self) -> Option<Value> {
        (self.name.kind == ToolKind::Function && self.name.namespace.is_none()).then(|| {
            json!({
                "type": "function",
                "name": self.name.name,
                "description": self.description,
                "parameters": self.parameters,
                "strict": self.strict,
            })
        })
    }
}

/// The `tools` of a response to a turn with these lists.
pub(crate) fn echo_tools(lists: &[Bytes]) -> Result<Arc<RawValue>, Error> {
    let mut tools = IndexMap::new();
    for list in lists {
        tools.extend(ToolList::parse(list)?.tools.into_iter().map(|tool| (tool.name.clone(), tool)));
    }
    Ok(crate::json::raw(&tools.values().filter_map(Tool::echo).collect::<Vec<_>>()).into())
}

fn kind(tool: &mut Fields<'_>) -> Result<String, Error> {
    Ok(tool.optional("type")?.unwrap_or_else(|| "function".to_owned()))
}

/// The tool that a call or a `tool_choice` names.
pub(super) fn tool_name(kind: ToolKind, fields: &mut Fields<'_>) -> Result<ToolName, Error> {
    match fields.optional::<String>("namespace")? {
        Some(namespace) if namespace.len() > MAX_NAME_BYTES => Err(bad_name("namespace")),
        namespace => Ok(ToolName { kind, namespace: namespace.filter(|name| !name.is_empty()), name: name(fields)? }),
    }
}

fn bad_name(field: &str) -> Error {
    Error::invalid(field, format!("a name has 1 to {MAX_NAME_BYTES} bytes"))
}

fn name(tool: &mut Fields<'_>) -> Result<String, Error> {
    let name: String = tool.required("name")?;
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(bad_name("name"));
    }
    Ok(name)
}

fn parameters(schema: Raw<'_>) -> Result<Value, Error> {
    let schema = crate::schema::parse(schema.get().as_bytes())?;
    let allows_object = match schema.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|kind| kind == "object"),
        kind => kind.is_none_or(|kind| kind == "object"),
    };
    if allows_object {
        Ok(schema)
    } else {
        Err(Error::invalid("type", "arguments are an object, so this must be \"object\""))
    }
}

fn grammar(format: Raw<'_>) -> Result<Option<(String, String)>, Error> {
    let mut format = Fields::of(format)?;
    Ok(format.optional("syntax")?.zip(format.optional("definition")?))
}

const MAX_NAME_BYTES: usize = 512;
