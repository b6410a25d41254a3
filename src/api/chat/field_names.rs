//! Translates the engine's paths into the fields of one Chat Completions request.

use std::collections::{HashMap, HashSet};

use crate::api::common::request::element_of;
use crate::model::FieldNames;

/// What the parser has learned of how one request wrote things.
#[derive(Default)]
pub(super) struct ChatFieldNames {
    /// The request's name for each option that the engine names otherwise.
    renamed: HashMap<String, String>,
    /// Where each tool keeps its name and parameters: under `function`, under `custom`, or at its top.
    pub(super) tool_wrappers: Vec<&'static str>,
    /// The messages in which a call's id is not in `tool_call_id`, each with the field that stands for it.
    pub(super) call_fields: HashMap<usize, &'static str>,
    /// The fields of messages that have been reported as dropped.
    pub(super) dropped: HashSet<&'static str>,
}

impl ChatFieldNames {
    pub(super) fn rename(&mut self, engine_name: &str, own_name: &str) {
        self.renamed.insert(engine_name.to_owned(), own_name.to_owned());
    }

    fn own_name<'a>(&'a self, engine_name: &'a str) -> &'a str {
        self.renamed.get(engine_name).map_or(engine_name, String::as_str)
    }

    fn message_path(&self, index: usize, rest: &str) -> String {
        match rest {
            ".call_id" => format!("messages[{index}].{}", self.call_fields.get(&index).unwrap_or(&"tool_call_id")),
            _ => format!("messages[{index}]{rest}"),
        }
    }

    fn tool_path(&self, index: usize, rest: &str) -> String {
        let list = self.own_name("tools");
        match self.tool_wrappers.get(index) {
            Some(wrapper) if !wrapper.is_empty() && !matches!(rest, "" | ".type") => {
                format!("{list}[{index}].{wrapper}{rest}")
            }
            _ => format!("{list}[{index}]{rest}"),
        }
    }
}

impl FieldNames for ChatFieldNames {
    fn translate(&self, path: &str) -> String {
        if let Some((index, rest)) = element_of("input", path) {
            return self.message_path(index, rest);
        }
        if let Some((index, rest)) = element_of("tools", path) {
            return self.tool_path(index, rest);
        }
        if let Some(rest) = path.strip_prefix("text.format.") {
            return format!("response_format.json_schema.{rest}");
        }
        match path {
            "input" => "messages".to_owned(),
            _ => self.own_name(path).to_owned(),
        }
    }
}
