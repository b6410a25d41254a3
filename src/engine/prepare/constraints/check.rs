//! Checks a reply against a request's constraints.

use serde_json::value::RawValue;

use super::rules::{Constraints, RequiredJson};
use crate::model::{ENGLISH, Error, ErrorKind, JsonViolation, Phrasebook, ToolName, Violation};
use crate::tools::{Offer, VendorCall};

pub(crate) struct ValidReply {
    /// The text that the client has yet to get.
    pub(crate) text: String,
    /// Each call's tool and arguments, as the client declared them.
    pub(crate) calls: Vec<(ToolName, String)>,
}

pub(crate) struct Violations {
    /// The first constraint that was broken.
    pub(crate) constraint: Constraint,
    violations: Vec<Violation>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Constraint {
    AllowedTools,
    RequiredCall,
    Arguments,
    SingleCall,
    Format,
}

impl Constraints {
    /// Checks a reply's text and calls. Text that `is_sent` already cannot be taken out of a fence.
    pub(crate) fn check(
        &self,
        offer: &Offer,
        text: &str,
        is_sent: bool,
        calls: &[VendorCall],
    ) -> Result<ValidReply, Violations> {
        let mut violations = Vec::new();
        let mut valid = ValidReply { text: text.to_owned(), calls: Vec::new() };
        for call in calls {
            match self.check_call(offer, call) {
                Ok(call) => valid.calls.push(call),
                Err(violation) => violations.push(violation),
            }
        }
        if self.needs_call && calls.is_empty() {
            violations.push((Constraint::RequiredCall, Violation::NoCall));
        }
        if self.single_call && calls.len() > 1 {
            violations.push((Constraint::SingleCall, Violation::TooManyCalls(calls.len())));
        }
        match self.json.as_ref().map(|json| json.extract(text, is_sent)) {
            None => {}
            Some(Ok(_)) if is_sent => valid.text.clear(),
            Some(Ok(bare)) => valid.text = bare,
            // The SDKs parse every text as the format, even a remark beside a call.
            Some(Err(_)) if !calls.is_empty() || self.needs_call => valid.text.clear(),
            Some(Err(violation)) => violations.push((Constraint::Format, Violation::Format(violation))),
        }

        let Some(&(constraint, _)) = violations.first() else { return Ok(valid) };
        violations.dedup();
        let violations = violations.into_iter().take(MAX_VIOLATIONS).map(|(_, violation)| violation).collect();
        Err(Violations { constraint, violations })
    }

    fn check_call(&self, offer: &Offer, call: &VendorCall) -> Result<(ToolName, String), (Constraint, Violation)> {
        if self.allowed.as_ref().is_some_and(Vec::is_empty) {
            return Err((Constraint::AllowedTools, Violation::NoToolAllowed));
        }
        let (tool, arguments) = offer.read(call).map_err(|violation| (Constraint::Arguments, violation))?;
        if self.allowed.as_ref().is_some_and(|allowed| !allowed.contains(&tool)) {
            let name = offer.set.get(&tool).map_or(&tool.name, |fitted| &fitted.sent.name);
            return Err((Constraint::AllowedTools, Violation::ToolNotAllowed(name.clone())));
        }
        Ok((tool, arguments))
    }
}

impl Violations {
    /// Returns the violations that a vendor's error reports, if it reports one.
    pub(crate) fn reported(error: &Error) -> Option<Self> {
        let constraint = match error.kind {
            ErrorKind::CallRejected => Constraint::Arguments,
            ErrorKind::JsonRejected => Constraint::Format,
            _ => return None,
        };
        Some(Self {
            constraint,
            violations: vec![Violation::Reported(error.detail.clone().unwrap_or_else(|| error.message.clone()))],
        })
    }

    pub(crate) fn of_call(violation: Violation) -> Self {
        Self { constraint: Constraint::Arguments, violations: vec![violation] }
    }

    /// Says what was wrong, with one entry for each violation.
    pub(crate) fn sentences(&self, phrases: &Phrasebook) -> Vec<String> {
        self.violations.iter().map(phrases.violation).collect()
    }

    pub(crate) fn is_about_text(&self) -> bool {
        self.constraint == Constraint::Format
    }

    /// Makes the error for a reply that will not be corrected again.
    pub(crate) fn into_error(self, corrections: u32, missing_call_hint: &str) -> Error {
        let error = |message| Error::new(ErrorKind::ConstraintViolated, message).at(self.constraint.field());
        if self.constraint == Constraint::RequiredCall {
            return error(format!("the model made no call, even after {corrections} corrections. {missing_call_hint}"));
        }
        error(format!("the model's reply was still wrong after {corrections} corrections"))
            .detail(self.sentences(&ENGLISH).join(" "))
    }
}

impl Constraint {
    /// The request field that sets it.
    pub(crate) fn field(self) -> &'static str {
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
    fn extract(&self, text: &str, must_be_bare: bool) -> Result<String, JsonViolation> {
        let parse = |text| serde_json::from_str::<&RawValue>(text).map(RawValue::get);
        let json = match (parse(text), inside_fence(text)) {
            (Err(_), Some(inside)) if !must_be_bare => parse(inside),
            (parsed, _) => parsed,
        };
        let json = json.map_err(|cause| JsonViolation::Syntax(cause.to_string()))?;
        match self {
            Self::Schema(schema) => schema.validator.check(json)?,
            Self::AnyObject if !json.starts_with('{') => return Err(JsonViolation::NotAnObject),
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

const MAX_VIOLATIONS: usize = 8;
