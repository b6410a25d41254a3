//! Checks a reply against a request's constraints.

use serde_json::value::RawValue;

use super::{Constraints, RequiredJson};
use crate::model::{Error, ErrorKind, ToolName};
use crate::tools::{Offer, VendorCall};

pub(in crate::engine) struct ValidReply {
    /// The text that the client has yet to get.
    pub(in crate::engine) text: String,
    /// Each call's tool and arguments, as the client declared them.
    pub(in crate::engine) calls: Vec<(ToolName, String)>,
}

pub(in crate::engine) struct Violation {
    /// The first constraint that was broken.
    pub(in crate::engine) constraint: Constraint,
    /// What was wrong, as sentences for the model.
    pub(in crate::engine) faults: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Constraint {
    AllowedTools,
    RequiredCall,
    Arguments,
    SingleCall,
    Format,
}

impl Constraints {
    /// Checks a reply's text and calls. Text that `is_sent` already cannot be taken out of a fence.
    pub(in crate::engine) fn check(
        &self,
        offer: &Offer,
        text: &str,
        is_sent: bool,
        calls: &[VendorCall],
    ) -> Result<ValidReply, Violation> {
        let mut faults = Vec::new();
        let mut valid = ValidReply { text: text.to_owned(), calls: Vec::new() };
        for call in calls {
            match self.check_call(offer, call) {
                Ok(call) => valid.calls.push(call),
                Err(fault) => faults.push(fault),
            }
        }
        if self.needs_call && calls.is_empty() {
            faults.push((Constraint::RequiredCall, "It called no tool.".to_owned()));
        }
        if self.single_call && calls.len() > 1 {
            faults.push((Constraint::SingleCall, format!("It made {} calls, and only one is allowed.", calls.len())));
        }
        match self.json.as_ref().map(|json| json.extract(text, is_sent)) {
            None => {}
            Some(Ok(_)) if is_sent => valid.text.clear(),
            Some(Ok(bare)) => valid.text = bare,
            // The SDKs parse every text as the format, even a remark beside a call.
            Some(Err(_)) if !calls.is_empty() || self.needs_call => valid.text.clear(),
            Some(Err(fault)) => faults.push((Constraint::Format, format!("It is not the required JSON: {fault}."))),
        }

        let Some(&(constraint, _)) = faults.first() else { return Ok(valid) };
        faults.dedup();
        let faults = faults.into_iter().take(MAX_FAULTS).map(|(_, fault)| fault).collect();
        Err(Violation { constraint, faults })
    }

    fn check_call(&self, offer: &Offer, call: &VendorCall) -> Result<(ToolName, String), (Constraint, String)> {
        if self.allowed.as_ref().is_some_and(Vec::is_empty) {
            return Err((Constraint::AllowedTools, "No tool may be called now. Answer in text.".to_owned()));
        }
        let (tool, arguments) = offer.read(call).map_err(|fault| (Constraint::Arguments, fault))?;
        if self.allowed.as_ref().is_some_and(|allowed| !allowed.contains(&tool)) {
            let name = offer.set.get(&tool).map_or(&tool.name, |fitted| &fitted.sent.name);
            return Err((Constraint::AllowedTools, format!("The tool {name} may not be called now.")));
        }
        Ok((tool, arguments))
    }
}

impl Violation {
    pub(in crate::engine) fn is_about_text(&self) -> bool {
        self.constraint == Constraint::Format
    }

    /// Makes the error for a reply that will not be corrected again.
    pub(in crate::engine) fn into_error(self, corrections: u32, missing_call_hint: &str) -> Error {
        let error = |message| Error::new(ErrorKind::ConstraintViolated, message).at(self.constraint.field());
        if self.constraint == Constraint::RequiredCall {
            return error(format!("the model made no call, even after {corrections} corrections. {missing_call_hint}"));
        }
        error(format!("the model's reply was still wrong after {corrections} corrections"))
            .detail(self.faults.join(" "))
    }
}

impl Constraint {
    /// The request field that sets it.
    pub(in crate::engine) fn field(self) -> &'static str {
        match self {
            Self::AllowedTools | Self::RequiredCall => "tool_choice",
            Self::Arguments => "tools",
            Self::SingleCall => "parallel_tool_calls",
            Self::Format => "text.format",
        }
    }
}

impl RequiredJson {
    /// Returns the JSON in a reply, bare. Models put a fence and remarks around it whatever they are told.
    fn extract(&self, text: &str, must_be_bare: bool) -> Result<String, String> {
        let parse = |text| serde_json::from_str::<&RawValue>(text).map(RawValue::get);
        let json = match (parse(text), inside_fence(text)) {
            (Err(_), Some(inside)) if !must_be_bare => parse(inside),
            (parsed, _) => parsed,
        };
        let json = json.map_err(|cause| cause.to_string())?;
        match self {
            Self::Schema(schema) => schema.validator.check(json)?,
            Self::AnyObject if !json.starts_with('{') => return Err("it must be an object".to_owned()),
            Self::AnyObject => {}
        }
        Ok(json.to_owned())
    }
}

/// Returns the text from the first fence to the last, without the language name. JSON strings may hold fences too.
fn inside_fence(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("```")?;
    let (inside, _) = rest.rsplit_once("```")?;
    let inside = inside.trim_matches('`');
    Some(inside.strip_prefix("json").or(inside.strip_prefix("JSON")).unwrap_or(inside))
}

const MAX_FAULTS: usize = 8;
