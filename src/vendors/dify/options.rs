//! A model's `dify` table.

use serde_json::{Map, Value};

use crate::json;
use crate::model::Error;
use crate::vendors::Options;

/// The values of the app's variables.
pub(super) const INPUTS: &str = "inputs";
/// The name of the variable that takes the instructions.
pub(super) const INSTRUCTIONS_INPUT: &str = "instructions_input";
pub(super) const WORKFLOW_ID: &str = "workflow_id";

pub(super) fn checked(table: Option<&Map<String, Value>>) -> Result<Options, Error> {
    let fields = table.cloned().unwrap_or_default();
    for (name, value) in &fields {
        let is_name = value.as_str().is_some_and(|text| !text.trim().is_empty());
        let is_also_input = value.as_str().and_then(|variable| fields.get(INPUTS)?.get(variable)).is_some();
        let problem = match name.as_str() {
            INPUTS if !value.is_object() => "write a table with the values of the app's variables",
            INSTRUCTIONS_INPUT if !is_name => "write the name of one of the app's variables",
            INSTRUCTIONS_INPUT if is_also_input => "this variable has a value in inputs too; remove that",
            WORKFLOW_ID if !is_name => "write the id of a published version of the chatflow",
            INPUTS | INSTRUCTIONS_INPUT | WORKFLOW_ID => continue,
            _ => "expected inputs, instructions_input or workflow_id",
        };
        return Err(Error::invalid(name, problem));
    }
    Ok(Options { scope: json::text(&fields), fields, ..Options::default() })
}
