//! One tool in the first form that is provably reversible, and the way back from a call to it.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::declaration::Tool;
use super::keys::Spellings;
use super::{Schemas, ToolLimits, direct};
use crate::json;
use crate::model::{Error, Fate, Notice, ToolKind, ToolName};
use crate::schema::{Compiler, Validator};

pub(crate) struct Fitted {
    pub(crate) name: ToolName,
    pub(crate) sent: SentTool,
    form: Form,
    /// Its line in the dispatcher's catalogue.
    pub(super) listing: String,
    validator: Option<Validator>,
}

/// A tool as the vendor gets it.
#[derive(Clone)]
pub(crate) struct SentTool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) schema: Box<RawValue>,
    pub(crate) strict: bool,
}

enum Form {
    Verbatim,
    Direct(Spellings),
    /// One string property holds the arguments as JSON text, because vendors do not rewrite values.
    Packed,
    /// One string property holds a custom tool's input.
    Text,
}

impl Fitted {
    pub(super) fn new(
        tool: &Tool,
        sent_name: String,
        limits: ToolLimits,
        compiler: &mut Compiler,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, Error> {
        let mut description = describe(tool, &sent_name);
        let declared = match (&tool.parameters, tool.name.kind) {
            (_, ToolKind::Custom) => {
                Cow::Owned(string_properties(&[("input", "The tool's whole input, as plain text.")]))
            }
            (Some(parameters), _) => Cow::Borrowed(parameters),
            (None, _) if tool.strict => {
                Cow::Owned(json!({"type": "object", "properties": {}, "additionalProperties": false}))
            }
            (None, _) => Cow::Owned(json!({"type": "object", "properties": {}})),
        };
        let listing = json!({"name": sent_name, "description": description, "parameters": declared}).to_string();
        let fitted = match limits.schemas {
            Schemas::Verbatim => Ok((object_schema(&declared), Form::Verbatim)),
            Schemas::Recased { max_chars } => {
                direct::fit(&declared, tool.strict, max_chars).map(|(schema, keys)| (schema, Form::Direct(keys)))
            }
        };
        let strict = tool.strict && tool.name.kind != ToolKind::Custom;
        let (schema, form) = match fitted {
            Ok((schema, _)) if tool.name.kind == ToolKind::Custom => (schema, Form::Text),
            Ok(fitted) => fitted,
            Err(reason) => {
                notices.push(Notice::new(&tool.path, Fate::Packed, reason));
                description = format!("{description}\n\n{PACKED_USAGE}\n{declared}").trim_start().to_owned();
                (string_properties(&[("arguments", "A JSON object, written as text.")]), Form::Packed)
            }
        };
        if !sent_name.ends_with(&tool.name.name) {
            notices.push(Notice::new(&format!("{}.name", tool.path), Fate::Aliased, ALIASED));
        }
        if tool.grammar.is_some() {
            notices.push(Notice::new(&format!("{}.format", tool.path), Fate::Dropped, UNCHECKED_GRAMMAR));
        }
        Ok(Self {
            name: tool.name.clone(),
            sent: SentTool { name: sent_name, description, schema: json::raw(&schema), strict },
            form,
            listing,
            validator: strict.then(|| compiler.compile(&declared)).transpose()?,
        })
    }

    pub(super) fn is_strict(&self) -> bool {
        self.validator.is_some()
    }

    pub(super) fn form_name(&self) -> &'static str {
        match self.form {
            Form::Verbatim => "verbatim",
            Form::Direct(_) => "direct",
            Form::Packed => "packed",
            Form::Text => "text",
        }
    }

    pub(super) fn weight(&self) -> usize {
        512 + self.listing.len() * if self.is_strict() { 16 } else { 5 }
    }

    /// The arguments of a call to the tool itself, as the client expects them. An error is meant for the model.
    pub(super) fn read(&self, input: &RawValue) -> Result<String, String> {
        match self.form {
            Form::Packed => self.read_declared(&unpack(input, &[])?),
            Form::Verbatim | Form::Direct(_) | Form::Text => self.read_declared(input),
        }
    }

    /// The same for arguments that have the declared shape already.
    pub(super) fn read_declared(&self, arguments: &RawValue) -> Result<String, String> {
        #[derive(Deserialize)]
        struct Custom {
            input: String,
        }

        if !arguments.get().starts_with('{') {
            return Err("the arguments must be a JSON object".to_owned());
        }
        let arguments = match &self.form {
            Form::Direct(spellings) => spellings.restore(arguments).get().to_owned(),
            Form::Verbatim | Form::Packed => arguments.get().to_owned(),
            Form::Text => {
                let custom = serde_json::from_str::<Custom>(arguments.get());
                return custom.map(|custom| custom.input).map_err(|_| "`input` must be a string".to_owned());
            }
        };
        // The fault has the declared spelling, and the model was shown another.
        let aside =
            if matches!(self.form, Form::Direct(_)) { " (case and underscores in keys do not matter)" } else { "" };
        self.validator.iter().try_for_each(|validator| validator.check(&arguments).map_err(|fault| fault + aside))?;
        Ok(arguments)
    }
}

/// The JSON text in an input's `arguments` property. `others` are the properties that may stand beside it.
pub(super) fn unpack(input: &RawValue, others: &[&str]) -> Result<Box<RawValue>, String> {
    // An object there, or an argument beside it, has been through the vendor's rewrite and cannot be trusted.
    let misplaced = || "every argument must be inside `arguments`, which is a string of JSON text".to_owned();
    let mut input: Map<String, Value> = serde_json::from_str(input.get()).map_err(|_| misplaced())?;
    let text = match input.remove("arguments") {
        _ if input.keys().any(|key| !others.contains(&key.as_str())) => return Err(misplaced()),
        Some(Value::String(text)) if !text.trim().is_empty() => text,
        Some(Value::Object(object)) if object.is_empty() => "{}".to_owned(),
        Some(Value::String(_) | Value::Null) | None => "{}".to_owned(),
        Some(_) => return Err(misplaced()),
    };
    serde_json::from_str(&text).map_err(|cause| format!("`arguments` is not valid JSON: {cause}"))
}

/// Servers refuse parameters that leave out either keyword.
fn object_schema(declared: &Value) -> Value {
    let mut schema = declared.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), json!("object"));
    schema.entry("properties").or_insert_with(|| json!({}));
    schema.into()
}

/// An object schema of required strings, whose one-word names no rewrite touches.
pub(super) fn string_properties(properties: &[(&str, &str)]) -> Value {
    let schemas = properties.iter().map(|(name, text)| (*name, json!({"type": "string", "description": text})));
    let names: Vec<&str> = properties.iter().map(|(name, _)| *name).collect();
    json!({"type": "object", "properties": schemas.collect::<Value>(), "required": names})
}

fn describe(tool: &Tool, sent_name: &str) -> String {
    let ToolName { namespace, name, .. } = &tool.name;
    let paragraphs = [
        tool.description.clone(),
        // Instructions call the tool by the name that the application knows.
        (!sent_name.ends_with(name)).then(|| format!("Also known as {}.", tool.name)),
        namespace.as_ref().zip(tool.namespace_description.as_ref()).map(|(name, text)| format!("About {name}: {text}")),
        tool.grammar.as_ref().map(|(syntax, rules)| format!("The input must follow this {syntax} grammar:\n{rules}")),
    ];
    paragraphs.into_iter().flatten().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

const PACKED_USAGE: &str = "Put all arguments in `arguments`, as the text of one JSON object that matches this schema:";
const ALIASED: &str = "The name is too long, has characters that the vendor refuses, or is taken or reserved.";
const UNCHECKED_GRAMMAR: &str = "The model is shown the grammar, but its input is not checked against it.";
