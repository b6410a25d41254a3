//! Reads the JSON Schemas that clients send, and checks values against them, within stated bounds.

use std::collections::HashSet;

use jsonschema::PatternOptions;
use serde_json::Value;

use crate::error::{Error, shortened};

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

pub(crate) struct Validator(jsonschema::Validator);

/// Compiles the schemas of one request, which share a budget for patterns.
#[derive(Default)]
pub(crate) struct Compiler {
    patterns: HashSet<String>,
    compiled_patterns: jsonschema::PatternCache,
}

impl Compiler {
    pub(crate) fn compile(&mut self, schema: &Value) -> Result<Validator, Error> {
        self.count_costs(schema, &mut 0)?;
        // Zod's e-mail pattern has look-aheads. Patterns without them still run in linear time on this engine.
        let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS).size_limit(MAX_PATTERN_BYTES);
        let options = jsonschema::options().offline().should_validate_formats(true).with_pattern_options(patterns);
        options.with_pattern_cache(self.compiled_patterns.clone()).build(schema).map(Validator).map_err(|cause| {
            let place = shortened(cause.instance_path().as_str(), 200);
            Error::invalid(
                "",
                format!("this schema cannot be checked, at #{place}: {}", shortened(&cause.to_string(), 300)),
            )
        })
    }

    /// What a cache should charge for the compiled patterns.
    pub(crate) fn weight(&self) -> usize {
        self.patterns.len() * (64 << 10)
    }

    fn count_costs(&mut self, node: &Value, references: &mut usize) -> Result<(), Error> {
        if let Some(reference) = ["$ref", "$dynamicRef", "$recursiveRef"].iter().find_map(|key| node.get(key)?.as_str())
        {
            *references += 1;
            if reference.contains("://") {
                return Err(Error::unsupported("", "a remote $ref is never fetched; put its target under $defs"));
            }
        }
        let keyed = node.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(|map| map.keys());
        for pattern in keyed.map(String::as_str).chain(node.get("pattern").and_then(Value::as_str)) {
            if pattern.len() > MAX_PATTERN_CHARS {
                return Err(Error::invalid(
                    "",
                    format!("a checked pattern may have at most {MAX_PATTERN_CHARS} characters"),
                ));
            }
            self.patterns.insert(pattern.to_owned());
        }
        if *references > MAX_REFERENCES || self.patterns.len() > MAX_PATTERNS {
            let limits = format!("{MAX_REFERENCES} $refs each and {MAX_PATTERNS} distinct patterns together");
            return Err(Error::invalid("", format!("checked schemas may have at most {limits}")));
        }
        children(node).try_for_each(|child| self.count_costs(child, references))
    }
}

impl Validator {
    /// Says what is wrong with the JSON text, in words for the model.
    pub(crate) fn check(&self, json: &str) -> Result<(), String> {
        let value: Value = serde_json::from_str(json).map_err(|cause| cause.to_string())?;
        self.0.validate(&value).map_err(|fault| {
            let place = shortened(fault.instance_path().as_str(), 200);
            format!("at #{place}, {}", shortened(&fault.masked().to_string(), 500))
        })
    }
}

fn depth(node: &Value) -> usize {
    usize::from(node.is_object() || node.is_array()) + children(node).map(depth).max().unwrap_or(0)
}

fn children(node: &Value) -> impl Iterator<Item = &Value> {
    node.as_object().into_iter().flat_map(|map| map.values()).chain(node.as_array().into_iter().flatten())
}

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1000;
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_CHARS: usize = 4096;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 100_000;
