//! The `[models.NAME]` tables, and the `[defaults]` that complete them.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::file::File;
use super::source::{Source, defined};
use super::spanned::Spanned;
use super::{HostedToolsMode, ModelSettings, ToolsMode, UsageMode, agent_file, schema, tools};
use crate::history::HistoryMode;
use crate::model::Language;
use crate::vendors::KINDS;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = schema::complete_model)]
pub(super) struct ModelTable {
    /// The name of a backend. It is required, here or in `[defaults]`.
    backend: Spanned<String>,
    /// The chatbot id, agent id or model name at the vendor. Leave it out where the backend is a single agent.
    target: Option<Spanned<String>>,
    /// Instructions for the model. They go before the application's own.
    #[serde(default)]
    instructions: String,
    /// Tools that are offered on every turn, and that the client runs. `config/client-tools.toml` has an example.
    #[serde(default)]
    #[schemars(with = "Vec<schema::Tool>")]
    client_tools: Vec<Spanned<Map<String, Value>>>,
    /// A Rebyte manifest, whose tools and instructions the model gets.
    agent_file: Option<Spanned<String>>,
    /// The models that answer while this vendor is unavailable.
    #[serde(default)]
    fallbacks: Vec<Spanned<String>>,
    /// The MCP servers whose tools are offered on every turn.
    #[serde(default)]
    mcp_servers: Vec<Spanned<String>>,
    /// The vector stores that are searched on every turn that names none.
    #[serde(default)]
    vector_stores: Vec<Spanned<String>>,
    /// Whether a request's tools go to the vendor as its own, are described in the prompt, or are left out.
    #[serde(default)]
    #[schemars(extend("default" = "native"))]
    tools: ToolsMode,
    /// What becomes of a hosted tool that neither the bridge nor the vendor runs. Unset, a web search is dropped and
    /// others are refused.
    hosted_tools: Option<HostedToolsMode>,
    /// Whether a request that continues by id inherits its tools.
    #[schemars(extend("default" = true))]
    remember_tools: Option<bool>,
    /// How many rounds of tool calls may follow one message of the user.
    #[schemars(extend("default" = 100))]
    max_tool_rounds: Option<NonZeroU32>,
    /// The length of the longest message to a vendor that keeps the history.
    #[schemars(extend("default" = 400000))]
    max_message_chars: Option<NonZeroUsize>,
    /// The number of tokens that `/v1/models` tells clients the model can read. Unset, it is what the vendor states, if anything.
    context_length: Option<NonZeroU64>,
    /// The language of the headings and corrections that the bridge writes for the model: `en` or `zh-TW`.
    #[serde(default)]
    #[schemars(with = "String", extend("examples" = ["en", "zh-TW"]), extend("default" = "en"))]
    language: Language,
    /// Whether `usage` is estimated where the vendor counts no tokens, or is null there.
    #[serde(default)]
    #[schemars(extend("default" = "estimated"))]
    usage: UsageMode,
    /// How closely a replay must agree with a vendor conversation to continue it. Unset, a request that names its
    /// chat may change its instructions, and drop context and tool results.
    history: Option<HistoryMode>,
    /// The tables that are named after a kind of vendor, with its own options.
    #[serde(skip)]
    pub(super) vendor_tables: Map<String, Value>,
}

/// Gives a model each default that it does not set. A default keeps its place in the file, for errors.
pub(super) fn add_defaults<'a>(name: &str, model: &mut DeValue<'a>, defaults: &DeTable<'a>) {
    let DeValue::Table(settings) = model else { return };
    let mut defaults = defaults.clone();
    if let Some(DeValue::Array(fallbacks)) = defaults.get_mut("fallbacks").map(toml::Spanned::get_mut) {
        *fallbacks = fallbacks.iter().filter(|other| other.get_ref().as_str() != Some(name)).cloned().collect();
    }
    add_missing(settings, &defaults);
}

/// Completes tables at every depth, so that a model which sets one restriction keeps the others.
fn add_missing<'a>(settings: &mut DeTable<'a>, defaults: &DeTable<'a>) {
    for (key, default) in defaults {
        match (settings.get_mut(key).map(toml::Spanned::get_mut), default.get_ref()) {
            (Some(DeValue::Table(own)), DeValue::Table(inner)) => add_missing(own, inner),
            (Some(_), _) => {}
            (None, _) => drop(settings.insert(key.clone(), default.clone())),
        }
    }
}

pub(super) fn take_vendor_tables(model: &mut DeValue<'_>) -> Result<Map<String, Value>, toml::de::Error> {
    let mut tables = Map::new();
    let DeValue::Table(settings) = model else { return Ok(tables) };
    for kind in KINDS.iter().filter(|kind| kind.model_options.is_some()) {
        if let Some(table) = settings.remove(kind.name()) {
            tables.insert(kind.name().to_owned(), Value::Object(Map::deserialize(ValueDeserializer::from(table))?));
        }
    }
    Ok(tables)
}

impl Source<'_> {
    pub(super) fn model(
        &self,
        name: &Spanned<String>,
        table: &ModelTable,
        file: &File,
    ) -> Result<ModelSettings, String> {
        let backend = self.checked(&table.backend, |name| defined(name, "backends", &file.backends))?;
        let kind = file.backends[backend.as_str()].kind;
        let needs_target = |advice| self.mistake(name.span(), &format!("models.{name} needs a target; {advice}"));
        let target = match &table.target {
            Some(target) => self.checked(target, |target| kind.target(target))?,
            None => kind.target("").map_err(needs_target)?,
        };
        let default = ModelSettings::new(&backend, &target, format!("models.{name}.target"));
        let tool = |(index, tool): (usize, &Spanned<Map<String, Value>>)| {
            tools::checked(tool.get_ref())
                .map_err(|cause| self.mistake(tool.span(), &format!("models.{name}.client_tools[{index}].{cause}")))
        };
        let tools: Vec<Value> = table.client_tools.iter().enumerate().map(tool).collect::<Result<_, _>>()?;
        let agent =
            self.optional(&table.agent_file, |path| agent_file::read(&self.directory().join(path), self.inputs))?;
        let mut agent = agent.unwrap_or_default();
        agent.tools.retain(|tool| tools.iter().all(|own| own["name"] != tool["name"]));
        let instructions =
            [agent.instructions.as_str(), &table.instructions].into_iter().filter(|text| !text.is_empty());
        let fallback = |other: &str| {
            if other == name.get_ref() {
                return Err("a model cannot be its own fallback".to_owned());
            }
            defined(other, "models", &file.models)
        };
        Ok(ModelSettings {
            instructions: instructions.collect::<Vec<_>>().join("\n\n").replace("\r\n", "\n"),
            client_tools: [agent.tools, tools].concat(),
            ignored_keys: agent.ignored,
            language: table.language,
            usage: table.usage,
            history: table.history,
            mcp_servers: self.all_defined(&table.mcp_servers, "mcp_servers", &file.mcp_servers)?,
            vector_stores: self.all_defined(&table.vector_stores, "vector_stores", &file.vector_stores)?,
            tools: table.tools,
            hosted_tools: table.hosted_tools,
            fallbacks: table.fallbacks.iter().map(|other| self.checked(other, fallback)).collect::<Result<_, _>>()?,
            remember_tools: table.remember_tools.unwrap_or(default.remember_tools),
            max_tool_rounds: table.max_tool_rounds.map_or(default.max_tool_rounds, NonZeroU32::get),
            max_message_chars: table.max_message_chars.map_or(default.max_message_chars, NonZeroUsize::get),
            context_length: table.context_length.map(NonZeroU64::get),
            extensions: table.vendor_tables.clone(),
            place: format!("{}: models.{name}", self.place(name.span())),
            ..default
        })
    }
}
