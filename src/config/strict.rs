//! The strict schema subset of Rebyte's client tools. A tool that passes can move between vendors unchanged.

use std::collections::HashSet;

use serde_json::{Map, Value};

/// Checks that a schema keeps to the subset. An error starts with the path into the schema.
pub(super) fn check(schema: &Value) -> Result<(), String> {
    if schema.get("type").is_none_or(|kind| kind != "object") {
        return Err("parameters.type: the root must have type \"object\"".to_owned());
    }
    Checker { root: schema, properties: 0, enum_values: 0, characters: 0 }.node(schema, "parameters", 1)
}

struct Checker<'a> {
    root: &'a Value,
    properties: usize,
    enum_values: usize,
    characters: usize,
}

type Node = Map<String, Value>;

impl Checker<'_> {
    fn node(&mut self, node: &Value, path: &str, depth: usize) -> Result<(), String> {
        let node = node.as_object().ok_or_else(|| format!("{path}: a schema must be a table"))?;
        if depth > MAX_DEPTH {
            return Err(format!("{path}: a schema may nest at most {MAX_DEPTH} levels"));
        }
        let kind = node.get("type").map(value_type).transpose().map_err(|cause| format!("{path}.type: {cause}"))?;
        for (keyword, value) in node {
            self.keyword(keyword, value, kind, node).map_err(|cause| format!("{path}.{keyword}: {cause}"))?;
        }
        if ["type", "anyOf", "$ref"].into_iter().filter(|form| node.contains_key(*form)).count() != 1 {
            return Err(format!("{path}: give exactly one of type, anyOf and $ref"));
        }
        let needed: &[&str] = match kind {
            Some("object") => &["properties", "required", "additionalProperties"],
            Some("array") => &["items"],
            _ => &[],
        };
        if let Some(missing) = needed.iter().find(|keyword| !node.contains_key(**keyword)) {
            return Err(format!("{path}.{missing}: every {} must have this", kind.unwrap_or_default()));
        }
        self.check_totals().map_err(|cause| format!("{path}: {cause}"))?;
        children(node, path).try_for_each(|(path, child)| self.node(child, &path, depth + 1))
    }

    fn keyword(&mut self, keyword: &str, value: &Value, kind: Option<&str>, node: &Node) -> Result<(), String> {
        let only_for = |kinds: &[&str]| {
            require(kind.is_some_and(|kind| kinds.contains(&kind)), format!("this is for type {}", kinds[0]))
        };
        let length = || require(value.is_u64(), "write a whole number, zero or more");
        match keyword {
            "type" => Ok(()),
            "description" => require(value.is_string(), "write a string"),
            "$schema" => require(value == DRAFT_07, format!("only {DRAFT_07} is accepted")),
            "anyOf" => {
                require(value.as_array().is_some_and(|branches| !branches.is_empty()), "list at least one schema")
            }
            "$ref" => self.reference(value),
            "$defs" | "definitions" => self.names(value).map(drop),
            "properties" => {
                self.properties += self.names(value)?;
                only_for(&["object"])
            }
            "required" => only_for(&["object"]).and_then(|()| required(value, node)),
            "additionalProperties" => only_for(&["object"]).and(require(value == false, "this must be false")),
            "items" => only_for(&["array"]),
            "minItems" | "maxItems" => only_for(&["array"]).and(length()),
            "minLength" | "maxLength" => only_for(&["string"]).and(length()),
            "pattern" => only_for(&["string"]).and(require(value.is_string(), "write a string")),
            "format" => only_for(&["string"]).and(require(
                FORMATS.iter().any(|format| value == format),
                format!("choose from {}", FORMATS.join(", ")),
            )),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                only_for(&["number", "integer"]).and(require(value.is_number(), "write a finite number"))
            }
            "multipleOf" => only_for(&["number", "integer"])
                .and(require(value.as_f64().is_some_and(|step| step > 0.0), "write a number above zero")),
            "const" => self.literal(value, kind).map(drop),
            "enum" => self.enumeration(value, kind),
            _ => Err("this keyword is outside the strict subset; remove it".to_owned()),
        }
    }

    fn reference(&self, reference: &Value) -> Result<(), String> {
        let reference = reference.as_str().unwrap_or_default();
        let entry = reference.strip_prefix("#/$defs/").or_else(|| reference.strip_prefix("#/definitions/"));
        let is_local = reference == "#" || entry.is_some_and(|name| !name.contains('/'));
        require(is_local, "refer to #, or to an entry of the root's $defs or definitions")?;
        require(crate::schema::resolve(self.root, reference).is_some(), format!("nothing is defined at {reference}"))
    }

    /// Counts a table's names, and returns how many there are.
    fn names(&mut self, table: &Value) -> Result<usize, String> {
        let table = table.as_object().ok_or("write a table of schemas")?;
        self.characters += table.keys().map(|name| characters(name)).sum::<usize>();
        Ok(table.len())
    }

    fn enumeration(&mut self, values: &Value, kind: Option<&str>) -> Result<(), String> {
        let values = values.as_array().filter(|values| !values.is_empty()).ok_or("list at least one value")?;
        self.enum_values += values.len();
        let characters = values.iter().map(|value| self.literal(value, kind)).sum::<Result<usize, _>>()?;
        require(values.iter().collect::<HashSet<_>>().len() == values.len(), "list each value once")?;
        require(
            values.len() <= LARGE_ENUM || characters <= MAX_LARGE_ENUM_CHARACTERS,
            format!("an enum of more than {LARGE_ENUM} values may have {MAX_LARGE_ENUM_CHARACTERS} characters"),
        )
    }

    /// Counts a value's characters, and returns them.
    fn literal(&mut self, value: &Value, kind: Option<&str>) -> Result<usize, String> {
        let matches = match kind {
            Some("string") => value.is_string(),
            Some("number") => value.is_number(),
            Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            Some("boolean") => value.is_boolean(),
            Some("object") => value.is_object(),
            Some("array") => value.is_array(),
            Some(_) => value.is_null(),
            None => true,
        };
        require(matches, format!("{value} is not of the declared type"))?;
        let length = value.as_str().map_or(0, characters);
        self.characters += length;
        Ok(length)
    }

    fn check_totals(&self) -> Result<(), String> {
        require(self.properties <= MAX_PROPERTIES, format!("a schema may have at most {MAX_PROPERTIES} properties"))?;
        require(
            self.enum_values <= MAX_ENUM_VALUES,
            format!("a schema may have at most {MAX_ENUM_VALUES} enum values"),
        )?;
        require(
            self.characters <= MAX_CHARACTERS,
            format!("a schema's names, enum values and constants may have at most {MAX_CHARACTERS} characters"),
        )
    }
}

/// Reads `type`, and returns the one type that it names beside null.
fn value_type(kind: &Value) -> Result<&str, String> {
    let single = match kind.as_array().map(Vec::as_slice) {
        Some([null, other] | [other, null]) if null == "null" && other != "null" => other,
        Some(_) => return Err("a list must be one type and \"null\"; write a single type as a string".to_owned()),
        None => kind,
    };
    single.as_str().filter(|kind| TYPES.contains(kind)).ok_or_else(|| format!("choose from {}", TYPES.join(", ")))
}

fn required(names: &Value, node: &Node) -> Result<(), String> {
    let names = names.as_array().ok_or("write a list of property names")?;
    let Some(properties) = node.get("properties").and_then(Value::as_object) else { return Ok(()) };
    let listed: HashSet<&str> = names.iter().filter_map(Value::as_str).collect();
    if let Some(missing) = properties.keys().find(|name| !listed.contains(name.as_str())) {
        return Err(format!("list {missing:?} too; to make it optional, give it a type like [\"string\", \"null\"]"));
    }
    require(names.len() == properties.len(), "list each property exactly once, and nothing else")
}

fn children<'a>(node: &'a Node, path: &'a str) -> impl Iterator<Item = (String, &'a Value)> {
    let named = ["properties", "$defs", "definitions"].into_iter().flat_map(move |keyword| {
        let table = node.get(keyword).and_then(Value::as_object).into_iter().flatten();
        table.map(move |(name, child)| (format!("{path}.{keyword}.{name}"), child))
    });
    let branches = node.get("anyOf").and_then(Value::as_array).into_iter().flatten().enumerate();
    let items = node.get("items").map(|items| (format!("{path}.items"), items));
    named.chain(branches.map(move |(index, branch)| (format!("{path}.anyOf[{index}]"), branch))).chain(items)
}

fn require(holds: bool, hint: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(hint.into()) }
}

/// Counts UTF-16 code units, as JavaScript and therefore Rebyte do.
fn characters(text: &str) -> usize {
    text.encode_utf16().count()
}

const DRAFT_07: &str = "http://json-schema.org/draft-07/schema#";
const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];
const FORMATS: [&str; 9] = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
const MAX_DEPTH: usize = 10;
const MAX_PROPERTIES: usize = 5000;
const MAX_ENUM_VALUES: usize = 1000;
const MAX_CHARACTERS: usize = 120_000;
const LARGE_ENUM: usize = 250;
const MAX_LARGE_ENUM_CHARACTERS: usize = 15_000;
