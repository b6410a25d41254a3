//! Parses the configuration file. An unknown key is an error.

use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use super::backend::BackendTable;
use super::inspector::InspectorTable;
use super::mcp::McpServerTable;
use super::model_table::{ModelTable, add_defaults, take_vendor_tables};
use super::source::{Source, defined};
use super::spanned::Spanned;
use super::store::StoreTable;
use super::tenant::TenantTable;
use super::tls::TlsTable;
use super::vector_store::VectorStoreTable;
use super::{Config, DEFAULT_LISTEN, Inputs, Keys, Limits, Pacing, Shutdown, values};

/// The configuration file. Relative paths count from it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "responses-bridge", extend("required" = ["backends", "models"]))]
pub(super) struct File {
    /// The address of the API. Any address beyond loopback needs a tenant key.
    #[schemars(extend("default" = "127.0.0.1:8080"))]
    listen: Option<Spanned<String>>,
    /// A second address, which serves only `/healthz`, `/readyz` and `/metrics`. It needs no key and never uses TLS.
    admin_listen: Option<Spanned<String>>,
    /// How many threads serve requests. The default is one.
    #[schemars(with = "Option<usize>", range(min = 1, max = 256))]
    workers: Option<Workers>,
    /// The model that answers when a request names an unknown one. Without it, such a request gets a 404.
    default_model: Option<Spanned<String>>,
    /// The only web pages that may call the API, each written like `http://localhost:5173`. The default is none.
    #[serde(default)]
    cors_origins: Vec<Spanned<String>>,
    /// The only hosts from which image and file URLs are fetched. The default is none.
    #[serde(default)]
    fetch_hosts: Vec<Spanned<String>>,
    /// The only hosts that the `server_url` of a request's `mcp` tool may name, each with any port that is not the usual one.
    #[serde(default)]
    pub(super) mcp_hosts: Vec<Spanned<String>>,
    /// Where responses, conversations and files are kept, and for how long.
    #[serde(default)]
    store: StoreTable,
    /// The timing of streamed replies.
    #[serde(default)]
    stream: Pacing,
    /// The limits of each process. A request that passes one gets an error that names it.
    #[serde(default)]
    limits: Limits,
    /// How the bridge stops after SIGTERM.
    #[serde(default)]
    shutdown: Shutdown,
    /// With this table, the API is served over HTTPS. The `health` command then needs `admin_listen`.
    tls: Option<TlsTable>,
    /// This table turns on the page at `/inspect`. The page needs a key of its own wherever clients need one.
    inspector: Option<InspectorTable>,
    /// A tenant is the owner of a client key. Tenants share no data.
    #[serde(default)]
    tenants: IndexMap<Spanned<String>, TenantTable>,
    /// A backend is a vendor's address and key.
    #[serde(default)]
    pub(super) backends: IndexMap<Spanned<String>, BackendTable>,
    /// This table takes any setting of a model, which then holds for every model that does not set it. A vendor's own table,
    /// such as `maiagent`, is completed key by key at every depth. A model's own list replaces the default one.
    #[serde(default, rename = "defaults")]
    #[schemars(with = "Option<ModelTable>")]
    _defaults: Option<DefaultsTable>,
    /// A model is a name that clients put in the `model` field.
    #[serde(default)]
    pub(super) models: IndexMap<Spanned<String>, ModelTable>,
    /// Each table is an MCP server whose tools the bridge runs. Its name is the `server_label` in requests.
    #[serde(default)]
    pub(super) mcp_servers: IndexMap<Spanned<String>, McpServerTable>,
    /// Each table is a knowledge base at a vendor. Clients call it `vs_NAME`.
    #[serde(default)]
    pub(super) vector_stores: IndexMap<Spanned<String>, VectorStoreTable>,
}

/// Its settings are read as a part of each model's table.
#[derive(Deserialize)]
#[serde(expecting = "a [defaults] table")]
struct DefaultsTable {}

#[derive(Deserialize)]
struct Workers(#[serde(deserialize_with = "values::count::<_, 256>")] usize);

pub(super) fn parse(path: &Path, keys: Keys, inputs: &Inputs) -> Result<Config, String> {
    let text = &inputs.read(path)?;
    let source = Source { path, text, keys, inputs };
    // toml's own rendering quotes the line, which may hold a key that someone pasted there.
    let file = File::parse(text).map_err(|cause| source.parse_error(&cause))?;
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
        cors_origins: file
            .cors_origins
            .iter()
            .map(|origin| source.checked(origin, values::origin))
            .collect::<Result<_, _>>()?,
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

impl File {
    /// Reads the vendors' own tables apart from the rest, since only the registry knows their names.
    fn parse(text: &str) -> Result<Self, toml::de::Error> {
        let mut document = DeTable::parse(text)?;
        let mut vendor_tables = IndexMap::new();
        let defaults = document.get_ref().get("defaults").and_then(|defaults| defaults.get_ref().as_table());
        let defaults = defaults.cloned().unwrap_or_default();
        if let Some(DeValue::Table(models)) = document.get_mut().get_mut("models").map(toml::Spanned::get_mut) {
            for (name, model) in models.iter_mut() {
                add_defaults(name.get_ref(), model.get_mut(), &defaults);
                vendor_tables.insert(name.get_ref().to_string(), take_vendor_tables(model.get_mut())?);
            }
        }
        let mut file = Self::deserialize(toml::Deserializer::from(document))?;
        for (name, model) in &mut file.models {
            model.vendor_tables = vendor_tables.swap_remove(name.get_ref()).unwrap_or_default();
        }
        Ok(file)
    }
}
