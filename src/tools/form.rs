//! Fits one tool to a vendor in the first form that is provably reversible, and reads the calls to it.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::declaration::{Grammar, HostedFields, Tool};
use super::keys::Spellings;
use super::{Schemas, ToolLimits, direct};
use crate::json;
use crate::model::{Error, Fate, JsonViolation, Notice, ToolKind, ToolName};
use crate::schema::{Compiler, RegexGrammar, Validator};

/// A declared tool, with the form in which one vendor gets it.
pub(crate) struct FittedTool {
    pub(crate) name: ToolName,
    pub(crate) sent: SentTool,
    form: Form,
    /// Its line in the dispatcher's description, or in a prompt.
    pub(super) listing: String,
    /// Only a strict tool has one.
    validator: Option<Validator>,
    /// Only a custom tool can have one.
    grammar: Option<RegexGrammar>,
}

/// A tool as the vendor gets it.
#[derive(Clone)]
pub(crate) struct SentTool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) schema: Box<RawValue>,
    pub(crate) strict: bool,
    /// Whether the client left `strict` out. A Responses server then makes the tool strict if its schema allows.
    pub(crate) leaves_strict_unset: bool,
    pub(crate) hosted_fields: HostedFields,
    /// Whether a vendor that searches tools may keep it from the model until a search finds it.
    pub(crate) is_deferred: bool,
    /// Its place in the client's namespace, if the vendor can search tools.
    pub(crate) member: Option<NamespaceMember>,
}

/// A tool as it stands inside its namespace, where its name and description need not repeat the namespace's.
#[derive(Clone)]
pub(crate) struct NamespaceMember {
    pub(crate) namespace: String,
    pub(crate) namespace_description: Option<String>,
    pub(crate) name: String,
    pub(crate) description: String,
}

enum Form {
    /// The schema is sent as it was declared.
    Verbatim,
    /// The schema is shown to the model in its prompt, as it was declared.
    Prompted,
    /// The schema keeps its shape, and the keys in a call get their declared spellings back.
    Direct(Spellings),
    /// One string property holds the arguments as JSON text, because vendors do not rewrite values.
    Packed,
    /// One string property holds a custom tool's input.
    Text,
}

impl FittedTool {
    /// Chooses the tool's form, and adds a notice for each thing that had to change.
    pub(super) fn new(
        tool: &Tool,
        sent_name: String,
        limits: ToolLimits,
        compiler: &mut Compiler,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, Error> {
        let mut description = describe(tool, &sent_name);
        let declared = declared_schema(tool);
        let listing = json!({"name": sent_name, "description": description, "parameters": declared}).to_string();
        let fitted = match limits.schemas {
            Schemas::Verbatim => Ok((object_schema(&declared), Form::Verbatim)),
            Schemas::Prompted => Ok((object_schema(&declared), Form::Prompted)),
            Schemas::Recased { max_chars } => direct::fit(&declared, tool.strict, max_chars)
                .map(|(schema, spellings)| (schema, Form::Direct(spellings))),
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
        let grammar = compile_grammar(tool, compiler, notices).map_err(|error| error.within("format"))?;
        let validator = strict.then(|| compiler.compile(&declared));
        let validator = validator.transpose().map_err(|error| error.within("parameters"))?;
        for field in tool.hosted_fields.keys().filter(|_| !limits.runs_hosted) {
            notices.push(Notice::new(&format!("{}.{field}", tool.path), Fate::Dropped, NO_SUCH_FIELD));
        }
        if tool.is_async {
            notices.push(Notice::new(&format!("{}.async", tool.path), Fate::Dropped, NO_ASYNC));
        }
        Ok(Self {
            name: tool.name.clone(),
            sent: SentTool {
                name: sent_name,
                description,
                schema: json::raw(&schema),
                strict,
                leaves_strict_unset: tool.leaves_strict_unset,
                hosted_fields: tool.hosted_fields.clone(),
                is_deferred: tool.is_deferred,
                member: if limits.runs_hosted { NamespaceMember::of(tool) } else { None },
            },
            form,
            listing,
            validator,
            grammar,
        })
    }

    pub(super) fn is_strict(&self) -> bool {
        self.validator.is_some()
    }

    pub(super) fn has_grammar(&self) -> bool {
        self.grammar.is_some()
    }

    pub(super) fn form_name(&self) -> &'static str {
        match self.form {
            Form::Verbatim => "verbatim",
            Form::Prompted => "prompted",
            Form::Direct(_) => "direct",
            Form::Packed => "packed",
            Form::Text => "text",
        }
    }

    /// Estimates its size in memory.
    pub(super) fn weight(&self) -> usize {
        let hosted_fields: usize = self.sent.hosted_fields.values().map(|json| json.get().len()).sum();
        512 + hosted_fields + self.listing.len() * if self.is_strict() { 16 } else { 5 }
    }

    /// Reads the input of a call to this tool, and returns the arguments as the client expects them.
    pub(super) fn read(&self, input: &RawValue) -> Result<String, JsonViolation> {
        match self.form {
            Form::Packed => self.read_declared(&unpack(input, &[])?),
            Form::Verbatim | Form::Prompted | Form::Direct(_) | Form::Text => self.read_declared(input),
        }
    }

    /// Does the same for arguments that have the declared shape already.
    pub(super) fn read_declared(&self, arguments: &RawValue) -> Result<String, JsonViolation> {
        #[derive(Deserialize)]
        struct Custom {
            input: String,
        }

        if !arguments.get().starts_with('{') {
            return Err(JsonViolation::ArgumentsNotAnObject);
        }
        let arguments = match &self.form {
            Form::Direct(spellings) => spellings.restore(arguments).get().to_owned(),
            Form::Verbatim | Form::Prompted | Form::Packed => arguments.get().to_owned(),
            Form::Text => {
                let custom: Custom = serde_json::from_str(arguments.get()).map_err(|_| JsonViolation::InputNotText)?;
                if let Some(grammar) = &self.grammar {
                    grammar.check(&custom.input)?;
                }
                return Ok(custom.input);
            }
        };
        if let Some(validator) = &self.validator
            && let Err(mut violation) = validator.check(&arguments)
        {
            if let JsonViolation::Mismatch { keys_respelled, .. } = &mut violation {
                *keys_respelled = matches!(self.form, Form::Direct(_));
            }
            return Err(violation);
        }
        Ok(arguments)
    }
}

impl NamespaceMember {
    fn of(tool: &Tool) -> Option<Self> {
        // The namespace of a tool that the bridge runs is only its server's label.
        let namespace = tool.name.namespace.clone().filter(|_| tool.name.kind != ToolKind::Server)?;
        let paragraphs: Vec<String> = tool.description.iter().cloned().chain(describe_grammar(tool)).collect();
        Some(Self {
            namespace,
            namespace_description: tool.namespace_description.clone(),
            name: tool.name.name.clone(),
            description: paragraphs.join("\n\n"),
        })
    }
}

/// Compiles a tool's grammar if that can be checked, and adds a notice that says whether it is.
fn compile_grammar(
    tool: &Tool,
    compiler: &mut Compiler,
    notices: &mut Vec<Notice>,
) -> Result<Option<RegexGrammar>, Error> {
    let (compiled, fate, reason) = match &tool.grammar {
        None => return Ok(None),
        Some(Grammar::Regex(regex)) => (Some(compiler.compile_grammar(regex)?), Fate::Emulated, CHECKED_GRAMMAR),
        // Codex declares `apply_patch` with one, so a refusal would lock it out. It checks each patch itself.
        Some(Grammar::Lark(_)) => (None, Fate::Unchecked, UNCHECKED_GRAMMAR),
    };
    notices.push(Notice::new(&format!("{}.format", tool.path), fate, reason));
    Ok(compiled)
}

/// Parses the JSON text in an input's `arguments` property. `others` are the properties that may stand beside it.
pub(super) fn unpack(input: &RawValue, others: &[&str]) -> Result<Box<RawValue>, JsonViolation> {
    let mut input: Map<String, Value> =
        serde_json::from_str(input.get()).map_err(|_| JsonViolation::ArgumentsNotPacked)?;
    let packed = input.remove("arguments");
    // An argument beside the string, or an object in its place, has been through the vendor's rewrite of keys.
    if input.keys().any(|key| !others.contains(&key.as_str())) {
        return Err(JsonViolation::ArgumentsNotPacked);
    }
    let text = match packed {
        Some(Value::String(text)) if !text.trim().is_empty() => text,
        Some(Value::Object(object)) if object.is_empty() => "{}".to_owned(),
        Some(Value::String(_) | Value::Null) | None => "{}".to_owned(),
        Some(_) => return Err(JsonViolation::ArgumentsNotPacked),
    };
    serde_json::from_str(&text).map_err(|cause| JsonViolation::PackedSyntax(cause.to_string()))
}

/// Returns the schema of a tool's arguments, or makes one for a tool that declares none.
fn declared_schema<'a>(tool: &'a Tool) -> Cow<'a, Value> {
    if tool.name.kind == ToolKind::Custom {
        return Cow::Owned(string_properties(&[("input", "The tool's whole input, as plain text.")]));
    }
    match &tool.parameters {
        Some(parameters) => Cow::Borrowed(parameters),
        None if tool.strict => Cow::Owned(json!({"type": "object", "properties": {}, "additionalProperties": false})),
        None => Cow::Owned(json!({"type": "object", "properties": {}})),
    }
}

/// Adds `type` and `properties`, since servers refuse parameters that leave out either.
fn object_schema(declared: &Value) -> Value {
    let mut schema = declared.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), json!("object"));
    schema.entry("properties").or_insert_with(|| json!({}));
    schema.into()
}

/// Makes an object schema of required strings from their names and descriptions. No rewrite touches a one-word name.
pub(super) fn string_properties(properties: &[(&str, &str)]) -> Value {
    let schemas = properties.iter().map(|(name, text)| (*name, json!({"type": "string", "description": text})));
    let names: Vec<&str> = properties.iter().map(|(name, _)| *name).collect();
    json!({"type": "object", "properties": schemas.collect::<Value>(), "required": names})
}

/// Writes a tool's description, followed by what else the declaration says that the vendor has no field for.
fn describe(tool: &Tool, sent_name: &str) -> String {
    let mut paragraphs = Vec::new();
    if let Some(description) = tool.description.as_ref().filter(|text| !text.is_empty()) {
        paragraphs.push(description.clone());
    }
    // Instructions call the tool by the name that the application knows.
    if !sent_name.ends_with(&tool.name.name) {
        paragraphs.push(format!("Also known as {}.", tool.name));
    }
    if let (Some(namespace), Some(description)) = (&tool.name.namespace, &tool.namespace_description) {
        paragraphs.push(format!("About {namespace}: {description}"));
    }
    paragraphs.extend(describe_grammar(tool));
    paragraphs.join("\n\n")
}

fn describe_grammar(tool: &Tool) -> Option<String> {
    Some(match tool.grammar.as_ref()? {
        Grammar::Regex(regex) => format!("The whole input must match this regex:\n{regex}"),
        Grammar::Lark(rules) => format!("The input must follow this lark grammar:\n{rules}"),
    })
}

const PACKED_USAGE: &str = "Put all arguments in `arguments`, as the text of one JSON object that matches this schema:";
const ALIASED: &str = "The name is too long, has characters that the vendor refuses, or is taken or reserved.";
const CHECKED_GRAMMAR: &str = "The model is shown the regex. Its input is verified, and corrected at most twice.";
const UNCHECKED_GRAMMAR: &str = "The model is shown the Lark grammar, but its input is not checked against it.";
const NO_SUCH_FIELD: &str = "Only a Responses server takes this. The model calls the tool directly.";
const NO_ASYNC: &str = "Every call needs its output before the model goes on.";
