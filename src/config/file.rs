//! Parses the configuration file. An unknown key is an error.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::backend::BackendTable;
use super::inspector::InspectorTable;
use super::mcp::McpServerTable;
use super::source::{Source, defined};
use super::tenant::TenantTable;
use super::tls::TlsTable;
use super::vector_store::VectorStoreTable;
use super::{
    Config, DEFAULT_LISTEN, HistoryMode, HostedToolsMode, Inputs, Keys, Limits, ModelSettings, Pacing, Shutdown,
    StoreSettings, UsageMode, agent_file, tools, values,
};
use crate::model::Language;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    listen: Option<Spanned<String>>,
    admin_listen: Option<Spanned<String>>,
    workers: Option<Workers>,
    default_model: Option<Spanned<String>>,
    #[serde(default)]
    fetch_hosts: Vec<Spanned<String>>,
    #[serde(default)]
    mcp_hosts: Vec<Spanned<String>>,
    #[serde(default)]
    store: StoreTable,
    #[serde(default)]
    stream: Pacing,
    #[serde(default)]
    limits: Limits,
    #[serde(default)]
    shutdown: Shutdown,
    tls: Option<TlsTable>,
    inspector: Option<InspectorTable>,
    #[serde(default)]
    tenants: IndexMap<Spanned<String>, TenantTable>,
    #[serde(default)]
    backends: IndexMap<Spanned<String>, BackendTable>,
    #[serde(default)]
    pub(super) models: IndexMap<Spanned<String>, ModelTable>,
    #[serde(default)]
    pub(super) mcp_servers: IndexMap<Spanned<String>, McpServerTable>,
    #[serde(default)]
    pub(super) vector_stores: IndexMap<Spanned<String>, VectorStoreTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreTable {
    url: Option<Spanned<String>>,
    retention: Option<Retention>,
    max_size: Option<Spanned<ByteSize>>,
}

#[derive(Deserialize)]
struct Workers(#[serde(deserialize_with = "values::count::<_, 256>")] usize);

#[derive(Deserialize)]
struct Retention(#[serde(deserialize_with = "values::duration")] Duration);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelTable {
    backend: Spanned<String>,
    target: Spanned<String>,
    #[serde(default)]
    instructions: String,
    #[serde(default)]
    client_tools: Vec<Spanned<Map<String, Value>>>,
    agent_file: Option<Spanned<String>>,
    #[serde(default)]
    fallbacks: Vec<Spanned<String>>,
    #[serde(default)]
    mcp_servers: Vec<Spanned<String>>,
    #[serde(default)]
    vector_stores: Vec<Spanned<String>>,
    #[serde(default)]
    hosted_tools: HostedToolsMode,
    remember_tools: Option<bool>,
    max_tool_rounds: Option<NonZeroU32>,
    max_message_chars: Option<NonZeroUsize>,
    #[serde(default)]
    language: Language,
    #[serde(default)]
    usage: UsageMode,
    history: Option<HistoryMode>,
    maiagent: Option<Map<String, Value>>,
    rebyte: Option<Map<String, Value>>,
    responses: Option<Map<String, Value>>,
    chat: Option<Map<String, Value>>,
}

pub(super) fn parse(path: &Path, keys: Keys, inputs: &Inputs) -> Result<Config, String> {
    let text = &inputs.read(path)?;
    let source = Source { path, text, keys, inputs };
    // toml's own rendering quotes the line, which may hold a key that someone pasted there.
    let file: File = toml::from_str(text).map_err(|cause| source.parse_error(&cause))?;
    if file.models.is_empty() {
        return Err(format!(
            "{}: there is no model to serve; add a [models.NAME] table with backend and target",
            path.display()
        ));
    }
    let tenant = |(name, table): (_, &TenantTable)| table.checked(name, &source, &file);
    let backend = |(name, table): (&Spanned<String>, _)| {
        Ok((name.get_ref().clone(), BackendTable::checked(table, name, &source, &file.limits)?))
    };
    let model = |(name, table): (&Spanned<String>, _)| Ok((name.get_ref().clone(), source.model(name, table, &file)?));
    let mcp_server = |(name, table): (&Spanned<String>, &McpServerTable)| {
        Ok((name.get_ref().clone(), table.checked(name, &source)?.into()))
    };
    let vector_store = |(name, table): (&Spanned<String>, &VectorStoreTable)| {
        Ok((name.get_ref().clone(), table.checked(name, &source, &file.backends)?))
    };
    Ok(Config {
        listen: source.optional(&file.listen, values::address)?.unwrap_or(DEFAULT_LISTEN),
        admin_listen: source.optional(&file.admin_listen, values::address)?,
        workers: file.workers.as_ref().map_or(1, |workers| workers.0),
        store: source.store(&file.store)?,
        stream: file.stream,
        limits: file.limits,
        shutdown: file.shutdown,
        tls: file.tls.as_ref().map(|tls| tls.checked(&source)).transpose()?,
        inspector: file.inspector.as_ref().map(|inspector| inspector.checked(&source)).transpose()?,
        fetch_hosts: file
            .fetch_hosts
            .iter()
            .map(|host| source.checked(host, values::host))
            .collect::<Result<_, _>>()?,
        mcp_hosts: file.mcp_hosts.iter().map(|host| source.checked(host, values::host)).collect::<Result<_, _>>()?,
        mcp_servers: file.mcp_servers.iter().map(mcp_server).collect::<Result<_, String>>()?,
        vector_stores: file.vector_stores.iter().map(vector_store).collect::<Result<_, String>>()?,
        models: file.models.iter().map(model).collect::<Result<_, String>>()?,
        default_model: source.optional(&file.default_model, |name| defined(name, "models", &file.models))?,
        backends: file.backends.iter().map(backend).collect::<Result<_, String>>()?,
        tenants: file.tenants.iter().map(tenant).collect::<Result<_, String>>()?,
        any_chatbot: None,
    })
}

impl Source<'_> {
    fn store(&self, table: &StoreTable) -> Result<StoreSettings, String> {
        let default = StoreSettings::default();
        Ok(StoreSettings {
            location: self
                .optional(&table.url, |url| values::store(url, self.directory()))?
                .unwrap_or(default.location),
            retention: table.retention.as_ref().map_or(default.retention, |retention| retention.0),
            max_size: self.store_size(&table.max_size)?.unwrap_or(default.max_size),
        })
    }

    pub(super) fn store_size(&self, size: &Option<Spanned<ByteSize>>) -> Result<Option<u64>, String> {
        match size {
            Some(size) if *size.get_ref() < super::MIN_STORE_SIZE => {
                Err(self.mistake(size.span(), "max_size must be at least \"256KiB\""))
            }
            _ => Ok(size.as_ref().map(|size| size.get_ref().as_u64())),
        }
    }

    fn model(&self, name: &Spanned<String>, table: &ModelTable, file: &File) -> Result<ModelSettings, String> {
        let backend = self.checked(&table.backend, |name| defined(name, "backends", &file.backends))?;
        let target = self.checked(&table.target, |target| file.backends[backend.as_str()].kind.target(target))?;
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
        let extensions = [
            ("maiagent", &table.maiagent),
            ("rebyte", &table.rebyte),
            ("responses", &table.responses),
            ("chat", &table.chat),
        ];
        Ok(ModelSettings {
            instructions: instructions.collect::<Vec<_>>().join("\n\n").replace("\r\n", "\n"),
            client_tools: [agent.tools, tools].concat(),
            ignored_keys: agent.ignored,
            language: table.language,
            usage: table.usage,
            history: table.history,
            mcp_servers: self.all_defined(&table.mcp_servers, "mcp_servers", &file.mcp_servers)?,
            vector_stores: self.all_defined(&table.vector_stores, "vector_stores", &file.vector_stores)?,
            hosted_tools: table.hosted_tools,
            fallbacks: table.fallbacks.iter().map(|other| self.checked(other, fallback)).collect::<Result<_, _>>()?,
            remember_tools: table.remember_tools.unwrap_or(default.remember_tools),
            max_tool_rounds: table.max_tool_rounds.map_or(default.max_tool_rounds, NonZeroU32::get),
            max_message_chars: table.max_message_chars.map_or(default.max_message_chars, NonZeroUsize::get),
            extensions: extensions
                .into_iter()
                .filter_map(|(kind, table)| Some((kind.to_owned(), table.clone()?.into())))
                .collect(),
            place: format!("{}: models.{name}", self.place(name.span())),
            ..default
        })
    }
}
