//! Reads the JSON Schemas that clients send, and checks values against them, within stated bounds.

mod cost;
mod patterns;

use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{PatternOptions, ValidationError};
use serde_json::Value;

use crate::model::{Error, JsonMistake, MismatchPlace, shortened};

pub(crate) fn parse(json: &[u8]) -> Result<Value, Error> {
    if json.len() > MAX_BYTES {
        return Err(Error::invalid("", format!("a schema of {} bytes; the limit is {MAX_BYTES}", json.len())));
    }
    let too_deep = || Error::invalid("", format!("a schema may nest at most {MAX_DEPTH} levels of JSON"));
    match serde_json::from_slice(json) {
        Ok(schema) if depth(&schema) > MAX_DEPTH => Err(too_deep()),
        Ok(schema @ Value::Object(_)) => Ok(schema),
        Ok(_) => Err(Error::invalid("", "expected a JSON Schema object")),
        Err(cause) if cause.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(cause) => Err(Error::invalid("", format!("not a readable schema: {cause}"))),
    }
}

/// What a local `$ref` points to. Nothing is ever fetched.
pub(crate) fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
}

pub(crate) struct Validator {
    compiled: jsonschema::Validator,
    schema: Value,
}

/// Compiles the schemas of one request, which share a budget for patterns.
#[derive(Default)]
pub(crate) struct Compiler {
    patterns: HashSet<String>,
    compiled_patterns: jsonschema::PatternCache,
}

impl Compiler {
    pub(crate) fn compile(&mut self, schema: &Value) -> Result<Validator, Error> {
        cost::admit(schema, &mut self.patterns)?;
        let mut schema = schema.clone();
        patterns::modernize(&mut schema);
        // Zod's e-mail pattern has look-aheads. Patterns without them still run in linear time on this engine.
        let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS).size_limit(MAX_PATTERN_BYTES);
        let options = jsonschema::options().offline().should_validate_formats(true).with_pattern_options(patterns);
        let compiled = options.with_pattern_cache(self.compiled_patterns.clone()).build(&schema).map_err(|cause| {
            let (place, cause) = (shortened(cause.instance_path().as_str(), 200), shortened(&cause.to_string(), 300));
            Error::invalid("", format!("this schema cannot be checked, at #{place}: {cause}"))
        })?;
        Ok(Validator { compiled, schema })
    }

    /// What a cache should charge for the compiled patterns.
    pub(crate) fn weight(&self) -> usize {
        self.patterns.len() * (64 << 10)
    }
}

impl Validator {
    /// Checks a JSON text against the schema.
    pub(crate) fn check(&self, json: &str) -> Result<(), JsonMistake> {
        let value: Value = serde_json::from_str(json).map_err(|cause| JsonMistake::Syntax(cause.to_string()))?;
        if depth(&value) > MAX_DEPTH {
            return Err(JsonMistake::TooDeep(MAX_DEPTH));
        }
        if self.compiled.is_valid(&value) {
            return Ok(());
        }
        Err(JsonMistake::Mismatch { place: self.find_mismatch(&value), keys_respelled: false })
    }

    /// Finds where a value differs from the schema, unless that would cost too much.
    fn find_mismatch(&self, value: &Value) -> Option<MismatchPlace> {
        if !cost::can_explain(&self.schema, value) {
            return None;
        }
        let error = self.compiled.validate(value).err()?;
        let error = innermost(&error);
        Some(MismatchPlace {
            pointer: shortened(error.instance_path().as_str(), 200),
            reason: shortened(&error.masked().to_string(), 500),
        })
    }
}

/// "No branch matches" does not help a model. It meant a branch of the right type and tag, and the one that got furthest.
fn innermost<'a, 'v>(fault: &'a ValidationError<'v>) -> &'a ValidationError<'v> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = fault.kind() else { return fault };
    let likelihood = |inner: &&ValidationError| {
        let wrong_type = matches!(inner.kind(), Kind::Type { .. }) && inner.instance_path() == fault.instance_path();
        let wrong_tag = matches!(inner.kind(), Kind::Constant { .. } | Kind::Enum { .. });
        (!wrong_type, !wrong_tag, inner.instance_path().iter().count())
    };
    context.iter().flatten().map(innermost).rev().max_by_key(likelihood).unwrap_or(fault)
}

fn depth(node: &Value) -> usize {
    usize::from(node.is_object() || node.is_array()) + children(node).map(depth).max().unwrap_or(0)
}

fn children(node: &Value) -> impl Iterator<Item = &Value> {
    node.as_object().into_iter().flat_map(|map| map.values()).chain(node.as_array().into_iter().flatten())
}

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 100_000;
