//! The direct form: a schema of the declared shape, written so that both of the vendor's key rewrites can be undone.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::keys::{self, Spellings};
use super::length::vendor_length;
use crate::schema;

/// Why a schema cannot travel in the direct form.
pub(super) type Unfit = &'static str;

const FREE_FORM: Unfit = "It has values whose keys the schema does not list, which could not be restored.";
const COLLISION: Unfit = "It has keys that differ only in case or underscores, which the vendor would merge.";
const TOO_LARGE: Unfit = "Its schema is recursive, or larger than the vendor takes.";
const UNTRANSLATABLE: Unfit = "Its schema has a keyword or $ref that the vendor's key rewriting would break.";

/// Writes a schema in the direct form, and records the declared spellings of its keys.
pub(super) fn fit(declared: &Value, strict: bool, max_chars: usize) -> Result<(Value, Spellings), Unfit> {
    let mut spellings = Spellings::default();
    let mut translator = Translator { root: declared, budget: max_chars, fills_nulls: strict };
    let mut sent = translator.node(declared, &mut spellings, 0)?;
    sent.insert("type".to_owned(), json!("object"));
    sent.entry("properties").or_insert_with(|| json!({}));
    let sent = Value::Object(sent);
    if vendor_length(&sent) > max_chars { Err(TOO_LARGE) } else { Ok((sent, spellings)) }
}

struct Translator<'a> {
    root: &'a Value,
    /// Characters left. Everything written is charged, which bounds the expansion of `$ref`s.
    budget: usize,
    /// A strict schema writes "optional" as required and nullable, but a model that nothing constrains leaves the key out.
    fills_nulls: bool,
}

/// A schema's keywords once `$ref`, a lone `allOf` and a union with null are looked through.
#[derive(Default)]
struct Flat<'a> {
    keywords: IndexMap<&'a str, &'a Value>,
    nullable: bool,
}

impl<'a> Translator<'a> {
    /// Translates one schema with all below it.
    fn node(&mut self, node: &'a Value, spellings: &mut Spellings, depth: usize) -> Result<Map<String, Value>, Unfit> {
        let mut flat = Flat::default();
        self.flatten(node, &mut flat, depth)?;
        if flat.has_unlisted_keys(depth == 0) {
            return Err(FREE_FORM);
        }
        let mut sent = Map::new();
        // The inbound rewrite may turn `minLength` into a word that means nothing, but it leaves text alone.
        let mut notes = Map::new();
        for (&keyword, &value) in &flat.keywords {
            let Some(translated) = self.keyword(keyword, value, &flat, spellings, depth)? else { continue };
            let is_schema = matches!(keyword, "properties" | "items" | "anyOf" | "oneOf" | "allOf");
            let has_rewritten_keys = !is_schema && holds_keys(&translated);
            if has_rewritten_keys || (keys::sent(keyword) != keyword && keyword != "additionalProperties") {
                self.charge(vendor_length(&translated))?;
                notes.insert(keyword.to_owned(), translated.clone());
            }
            if !has_rewritten_keys {
                sent.insert(keyword.to_owned(), translated);
            }
        }
        if self.fills_nulls {
            spellings.optional = required_nullables(&flat, &sent);
        }
        if flat.nullable {
            allow_null(&mut sent);
        }
        if !notes.is_empty() {
            let description = sent.get("description").and_then(Value::as_str).unwrap_or_default();
            let description = format!("{description} Schema also says: {}", Value::Object(notes));
            sent.insert("description".to_owned(), json!(description.trim_start()));
        }
        Ok(sent)
    }

    /// Translates the value of one keyword. Returns `None` for a keyword that means nothing once `$ref`s are inlined.
    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        flat: &Flat<'a>,
        spellings: &mut Spellings,
        depth: usize,
    ) -> Result<Option<Value>, Unfit> {
        Ok(Some(match (keyword, value) {
            ("$schema" | "$id" | "$anchor" | "$comment" | "$defs" | "definitions" | "discriminator", _) => {
                return Ok(None);
            }
            ("properties", Value::Object(properties)) => {
                let translated = properties.iter().map(|(key, property)| {
                    self.charge(key.len())?;
                    let below = spellings.declare(key).map_err(|_| COLLISION)?;
                    Ok((keys::sent(key), Value::Object(self.node(property, below, depth + 1)?)))
                });
                Value::Object(translated.collect::<Result<_, Unfit>>()?)
            }
            ("required", Value::Array(names)) => {
                self.charge(vendor_length(value))?;
                let properties = flat.keywords.get("properties");
                let listed = |name: &Value| {
                    name.as_str().filter(|name| properties.is_some_and(|all| all.get(name).is_some())).map(keys::sent)
                };
                names.iter().map(listed).collect::<Option<Value>>().ok_or(FREE_FORM)?
            }
            ("items", Value::Object(_)) => Value::Object(self.node(value, spellings.items(), depth + 1)?),
            ("anyOf" | "oneOf" | "allOf", Value::Array(branches)) => {
                // Which branch a value means is unknown, so none may add keys to it.
                let fills_nulls = std::mem::take(&mut self.fills_nulls);
                let translated =
                    branches.iter().map(|branch| self.node(branch, spellings, depth + 1).map(Value::Object));
                let translated = translated.collect::<Result<_, _>>()?;
                self.fills_nulls = fills_nulls;
                translated
            }
            ("additionalProperties", Value::Bool(false)) => value.clone(),
            ("additionalProperties" | "patternProperties" | "propertyNames", _) => return Err(FREE_FORM),
            ("enum" | "const", _) if holds_keys(value) => return Err(FREE_FORM),
            _ if STRUCTURAL.contains(&keyword) => return Err(UNTRANSLATABLE),
            _ => {
                self.charge(vendor_length(value))?;
                value.clone()
            }
        }))
    }

    /// Adds the keywords of `node` to `flat`, and those of the schemas that it merely wraps.
    fn flatten(&mut self, node: &'a Value, flat: &mut Flat<'a>, depth: usize) -> Result<(), Unfit> {
        let node = node.as_object().ok_or(FREE_FORM)?;
        self.charge(2 + node.len())?;
        if depth > MAX_DEPTH {
            return Err(TOO_LARGE);
        }
        let mut inner = Vec::new();
        for (keyword, value) in node {
            match (keyword.as_str(), value.as_array().map(Vec::as_slice)) {
                ("$ref", _) => {
                    inner.push(value.as_str().and_then(|to| schema::resolve(self.root, to)).ok_or(UNTRANSLATABLE)?)
                }
                ("allOf" | "anyOf" | "oneOf", Some([only])) => inner.push(only),
                ("anyOf" | "oneOf", Some([a, b])) if is_null(a) != is_null(b) && !node.contains_key("type") => {
                    flat.nullable |= !flat.keywords.contains_key("type");
                    inner.push(if is_null(a) { b } else { a });
                }
                (keyword, _) => flat.add(keyword, value)?,
            }
        }
        inner.into_iter().try_for_each(|inner| self.flatten(inner, flat, depth + 1))
    }

    fn charge(&mut self, chars: usize) -> Result<(), Unfit> {
        self.budget = self.budget.checked_sub(chars).ok_or(TOO_LARGE)?;
        Ok(())
    }
}

impl<'a> Flat<'a> {
    /// Adds a keyword. An outer annotation replaces an inner one, but two different constraints cannot be merged.
    fn add(&mut self, keyword: &'a str, value: &'a Value) -> Result<(), Unfit> {
        let outer = *self.keywords.entry(keyword).or_insert(value);
        let is_annotation =
            matches!(keyword, "title" | "description" | "default" | "examples") || keyword.starts_with('$');
        if is_annotation || std::ptr::eq(outer, value) || outer == value { Ok(()) } else { Err(UNTRANSLATABLE) }
    }

    /// Whether a value that matches may hold keys that the schema does not name.
    fn has_unlisted_keys(&self, is_root: bool) -> bool {
        let has = |keyword| self.keywords.contains_key(keyword);
        let properties = self.keywords.get("properties").and_then(|all| all.as_object());
        let lists_keys = has("additionalProperties") || properties.is_some_and(|all| is_root || !all.is_empty());
        let may_be = |kind: &str| match self.keywords.get("type") {
            Some(Value::Array(kinds)) => kinds.iter().any(|other| other == kind),
            Some(other) => *other == kind,
            None if is_root => kind == "object" && ["anyOf", "oneOf", "allOf"].into_iter().any(has),
            None => !["properties", "items", "enum", "const", "anyOf", "oneOf", "allOf"].into_iter().any(has),
        };
        (may_be("object") && !lists_keys) || (may_be("array") && !has("items"))
    }
}

/// Lists the declared keys that are required and may be null.
fn required_nullables(flat: &Flat<'_>, sent: &Map<String, Value>) -> Vec<String> {
    let is_nullable = |key: &&str| {
        let kinds = sent.get("properties").and_then(|all| all.get(keys::sent(key))?.get("type")?.as_array());
        kinds.is_some_and(|kinds| kinds.iter().any(|kind| kind == "null"))
    };
    let required = flat.keywords.get("required").and_then(|names| names.as_array()).into_iter().flatten();
    required.filter_map(Value::as_str).filter(is_nullable).map(str::to_owned).collect()
}

fn is_null(schema: &Value) -> bool {
    schema.get("type").is_some_and(|kind| kind == "null")
}

/// Widens a translated schema to take null too.
fn allow_null(sent: &mut Map<String, Value>) {
    if let Some(constant) = sent.shift_remove("const") {
        sent.insert("enum".to_owned(), json!([constant]));
    }
    let alternatives = [("type", json!("null")), ("enum", Value::Null)];
    for (keyword, null) in alternatives {
        match sent.get_mut(keyword) {
            Some(Value::Array(allowed)) if !allowed.contains(&null) => allowed.push(null),
            Some(only @ Value::String(_)) if *only != null => *only = Value::Array(vec![only.take(), null]),
            _ => {}
        }
    }
    if !sent.contains_key("type") && !sent.contains_key("enum") {
        let description = sent.get("description").and_then(Value::as_str).unwrap_or_default();
        sent.insert("description".to_owned(), json!(format!("{description} May be null.").trim_start()));
    }
}

/// Whether a value has an object with keys in it, which the vendor would rewrite.
fn holds_keys(value: &Value) -> bool {
    match value {
        Value::Object(object) => !object.is_empty(),
        Value::Array(array) => array.iter().any(holds_keys),
        _ => false,
    }
}

/// Also what ends a recursive `$ref`.
const MAX_DEPTH: usize = 32;

/// Keywords that hold schemas or name properties, in a form that [`Translator::keyword`] does not translate.
const STRUCTURAL: [&str; 21] = [
    "properties",
    "required",
    "items",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "if",
    "then",
    "else",
    "prefixItems",
    "additionalItems",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
    "$dynamicAnchor",
];
