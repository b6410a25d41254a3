//! Reads a model's instructions and client tools from a Rebyte manifest of either generation.

use std::path::Path;

use serde_json::{Map, Value};

use super::{Inputs, tools};
use crate::env::variable;

#[derive(Default)]
pub(super) struct Agent {
    pub(super) instructions: String,
    /// The client tools, in the form of a request's `tools`.
    pub(super) tools: Vec<Value>,
    /// The keys that mean something only at Rebyte.
    pub(super) ignored: Vec<String>,
}

pub(super) fn read(path: &Path, inputs: &Inputs) -> Result<Agent, String> {
    let text = inputs.read(path)?;
    let manifest = toml::from_str(&text).map_err(|cause| {
        let line = text.get(..cause.span().map_or(0, |span| span.start)).unwrap_or_default().matches('\n').count() + 1;
        format!("{}:{line}: {}", path.display(), cause.message().trim())
    })?;
    parse(manifest, path.parent().unwrap_or(Path::new("")), inputs)
        .map_err(|cause| format!("{}: {cause}", path.display()))
}

fn parse(manifest: Map<String, Value>, directory: &Path, inputs: &Inputs) -> Result<Agent, String> {
    let instruction_keys: Vec<_> = manifest.keys().filter(|key| INSTRUCTIONS.contains(&key.as_str())).collect();
    if let [first, second, ..] = instruction_keys[..] {
        return Err(format!("{first} and {second} both give instructions; keep one"));
    }
    let mut agent = Agent::default();
    for (key, value) in manifest {
        match (key.as_str(), value) {
            ("prompt" | "instructions", Value::String(text)) => agent.instructions = text,
            ("prompt_file" | "instructions_file", Value::String(file)) => {
                agent.instructions = inputs.read(&directory.join(file)).map_err(|cause| format!("{key}: {cause}"))?;
            }
            ("client_tools" | "tools", Value::Array(list)) => {
                for (index, tool) in list.into_iter().enumerate() {
                    let path = format!("{key}[{index}]");
                    let Value::Object(tool) = tool else { return Err(format!("{path}: write a table")) };
                    let tool = if key == "tools" { agent.convert_tool(tool, &path) } else { Ok(Some(tool)) };
                    let tool = tool.and_then(|tool| tool.as_ref().map(tools::checked).transpose());
                    agent.tools.extend(tool.map_err(|cause| format!("{path}.{cause}"))?);
                }
            }
            ("client_tools" | "tools", _) => return Err(format!("{key}: write each tool as a [[{key}]] table")),
            _ if INSTRUCTIONS.contains(&key.as_str()) => return Err(format!("{key}: write a string")),
            _ => agent.ignored.push(key),
        }
    }
    agent.instructions = agent.instructions.trim_start_matches('\u{feff}').trim().to_owned();
    Ok(agent)
}

impl Agent {
    /// Converts an entry of the newer manifest's `tools` to a client tool. Returns `None` if Rebyte runs it itself.
    ///
    /// Functions of this generation are not held to the strict subset.
    fn convert_tool(&mut self, mut tool: Map<String, Value>, path: &str) -> Result<Option<Map<String, Value>>, String> {
        if let Some(kind) = tool.get("type").and_then(Value::as_str).filter(|kind| *kind != "function") {
            self.ignored.push(format!("{path} ({kind})"));
            return Ok(None);
        }
        if tool.shift_remove("defer_loading").is_some() {
            self.ignored.push(format!("{path}.defer_loading"));
        }
        tool.entry("strict").or_insert(false.into());
        for (key, value) in &mut tool {
            substitute(value).map_err(|cause| format!("{key}: {cause}"))?;
        }
        Ok(Some(tool))
    }
}

/// Replaces each string that is exactly `${NAME}` with the value of that environment variable.
fn substitute(value: &mut Value) -> Result<(), String> {
    match value {
        Value::String(text) => {
            let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if let Some(name) = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(is_name) {
                *text = variable(name).ok_or_else(|| format!("the environment variable {name} is not set"))?;
            }
            Ok(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(substitute),
        Value::Object(fields) => fields.values_mut().try_for_each(substitute),
        _ => Ok(()),
    }
}

const INSTRUCTIONS: [&str; 4] = ["prompt", "prompt_file", "instructions", "instructions_file"];
