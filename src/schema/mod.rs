//! Reads the JSON Schemas that clients send, and checks values against them, within stated bounds.

mod cost;
mod grammar;
mod patterns;

use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{PatternOptions, ValidationError};
use serde_json::Value;

pub(crate) use self::grammar::RegexGrammar;
use crate::json::nests_deeper;
use crate::model::{Error, JsonViolation, MismatchPlace, shortened};

/// Parses a schema, which must be an object within the limits on size and depth.
pub(crate) fn parse(json: &[u8]) -> Result<Value, Error> {
    if json.len() > MAX_BYTES {
        return Err(Error::invalid("", format!("a schema of {} bytes; the limit is {MAX_BYTES}", json.len())));
    }
    if nests_deeper(json, MAX_DEPTH) {
        return Err(Error::invalid("", format!("a schema may nest at most {MAX_DEPTH} levels of JSON")));
    }
    match serde_json::from_slice(json) {
        Ok(schema @ Value::Object(_)) => Ok(schema),
        Ok(_) => Err(Error::invalid("", "expected a JSON Schema object")),
        Err(cause) => Err(Error::invalid("", format!("not a readable schema: {cause}"))),
    }
}

/// Returns what a local `$ref` points to. Nothing is ever fetched.
pub(crate) fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
    root.pointer(&pointer)
}

/// A compiled schema.
pub(crate) struct Validator {
    compiled: jsonschema::Validator,
    schema: Value,
}

/// Compiles the schemas of one request, which share a budget for patterns.
#[derive(Default)]
pub(crate) struct Compiler {
    patterns: HashSet<String>,
    compiled_patterns: jsonschema::PatternCache,
    grammar_bytes: usize,
}

impl Compiler {
    pub(crate) fn compile(&mut self, schema: &Value) -> Result<Validator, Error> {
        cost::check_limits(schema, &mut self.patterns)?;
        let mut schema = schema.clone();
        patterns::rewrite_all(&mut schema);
        // Zod's e-mail pattern has look-aheads. Patterns without them still run in linear time on this engine.
        let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS).size_limit(MAX_PATTERN_BYTES);
        let options = jsonschema::options().offline().should_validate_formats(true).with_pattern_options(patterns);
        let compiled = options.with_pattern_cache(self.compiled_patterns.clone()).build(&schema).map_err(|cause| {
            let place = shortened(cause.instance_path().as_str(), 200);
            let cause = shortened(&cause.to_string(), 300);
            Error::invalid("", format!("this schema cannot be checked, at #{place}: {cause}"))
        })?;
        Ok(Validator { compiled, schema })
    }

    pub(crate) fn compile_grammar(&mut self, definition: &str) -> Result<RegexGrammar, Error> {
        let bytes_left = MAX_GRAMMAR_BYTES.saturating_sub(self.grammar_bytes);
        let grammar = RegexGrammar::new(definition, bytes_left)?;
        // Parsing takes time even where the result is small, so the definition counts too.
        self.grammar_bytes += grammar.weight() + 16 * definition.len();
        Ok(grammar)
    }

    /// Estimates the memory that the compiled patterns take.
    pub(crate) fn weight(&self) -> usize {
        self.patterns.len() * (64 << 10) + self.grammar_bytes
    }
}

impl Validator {
    /// Checks a JSON text against the schema.
    pub(crate) fn check(&self, json: &str) -> Result<(), JsonViolation> {
        if nests_deeper(json.as_bytes(), MAX_DEPTH) {
            return Err(JsonViolation::TooDeep(MAX_DEPTH));
        }
        let value: Value = serde_json::from_str(json).map_err(|cause| JsonViolation::Syntax(cause.to_string()))?;
        if self.compiled.is_valid(&value) {
            return Ok(());
        }
        Err(JsonViolation::Mismatch { place: self.find_mismatch(&value), keys_respelled: false })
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

/// Finds the error in the branch of a union that the model most likely meant, since "no branch matches" is no help.
///
/// That is a branch of the right type and tag, and among those the one whose error lies deepest.
fn innermost<'a, 'v>(error: &'a ValidationError<'v>) -> &'a ValidationError<'v> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else { return error };
    let likelihood = |inner: &&ValidationError| {
        let wrong_type = matches!(inner.kind(), Kind::Type { .. }) && inner.instance_path() == error.instance_path();
        let wrong_tag = matches!(inner.kind(), Kind::Constant { .. } | Kind::Enum { .. });
        (!wrong_type, !wrong_tag, inner.instance_path().iter().count())
    };
    context.iter().flatten().map(innermost).rev().max_by_key(likelihood).unwrap_or(error)
}

/// Lists the members of an object or an array.
fn children(node: &Value) -> impl Iterator<Item = &Value> {
    node.as_object().into_iter().flat_map(|map| map.values()).chain(node.as_array().into_iter().flatten())
}

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_PATTERN_BYTES: usize = 1 << 20;
/// For all the regex grammars of a turn. `\w{1,64}` alone needs over a megabyte, since `\w` covers Unicode.
const MAX_GRAMMAR_BYTES: usize = 16 << 20;
const MAX_BACKTRACKS: usize = 100_000;
