//! Reads and checks the settings, from a file, flags and the environment. Knows nothing of HTTP.

mod agent_file;
mod backend;
mod environment;
mod file;
mod headers;
mod inputs;
mod inspector;
mod limits;
mod mcp;
mod model;
mod model_table;
mod redis;
mod schema;
mod secret;
mod source;
mod spanned;
mod starter;
mod store;
mod strict;
mod tenant;
mod tls;
mod tools;
mod values;
mod vector_store;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use secrecy::ExposeSecret;

pub(crate) use inputs::Inputs;
pub(crate) use inspector::InspectorSettings;
pub(crate) use limits::{Limits, Pacing, Shutdown};
pub(crate) use mcp::McpServerSettings;
pub(crate) use model::{HostedToolsMode, ModelSettings, ToolsMode, UsageMode};
pub(crate) use redis::{RedisAddress, Topology};
pub(crate) use secret::Keys;
pub(crate) use starter::{Assistant, starter_file};
pub(crate) use store::{StoreLocation, StoreSettings};
pub(crate) use tenant::TenantSettings;
pub(crate) use values::{address, reachable};
pub(crate) use vector_store::VectorStoreSettings;

pub(crate) use self::schema::json_schema;
use crate::env::variable;
use crate::model::{Digest, Secret, Tenant};
use crate::vendors::BackendSettings;

pub(crate) struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) admin_listen: Option<SocketAddr>,
    /// How many threads proxy.
    pub(crate) workers: usize,
    pub(crate) store: StoreSettings,
    pub(crate) stream: Pacing,
    pub(crate) cors_origins: Vec<String>,
    pub(crate) fetch_hosts: Vec<String>,
    pub(crate) mcp_hosts: Vec<String>,
    pub(crate) mcp_servers: IndexMap<String, Arc<McpServerSettings>>,
    pub(crate) vector_stores: IndexMap<String, VectorStoreSettings>,
    pub(crate) limits: Limits,
    pub(crate) shutdown: Shutdown,
    pub(crate) tls: Option<Arc<rustls::ServerConfig>>,
    pub(crate) inspector: Option<InspectorSettings>,
    pub(crate) tenants: Vec<TenantSettings>,
    pub(crate) backends: IndexMap<String, BackendSettings>,
    pub(crate) models: IndexMap<String, ModelSettings>,
    pub(crate) default_model: Option<String>,
    /// With no file, a chatbot id is a model name, served with these settings.
    pub(crate) any_chatbot: Option<ModelSettings>,
}

/// What flags and their variables say.
#[derive(Clone, Default)]
pub(crate) struct Flags {
    pub(crate) file: Option<PathBuf>,
    pub(crate) listen: Option<String>,
    pub(crate) store: Option<String>,
    pub(crate) inspect: bool,
}

pub(crate) const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

impl Config {
    /// Loads the configuration. An error says where the mistake is and how to fix it.
    ///
    /// `inputs` gets the files that were read, also after an error.
    pub(crate) fn load(flags: &Flags, keys: Keys, inputs: &Inputs) -> Result<Self, String> {
        let config = match &flags.file {
            Some(path) => file::parse(path, keys, inputs)?,
            None => environment::config(keys)?,
        };
        config.with_overrides(flags, keys)
    }

    /// Makes a configuration with one model, `demo`, on the sandbox at `base_url`.
    pub(crate) fn demo(base_url: &str, key: &str, target: &str, listen: String) -> Result<Self, String> {
        let mut config = environment::one_backend(
            secret::checked(key, "the demo".to_owned())?,
            base_url.to_owned(),
            Default::default(),
        );
        config
            .models
            .insert("demo".to_owned(), ModelSettings::new(environment::BACKEND, target, "the demo".to_owned()));
        config.default_model = Some("demo".to_owned());
        let flags = Flags { listen: Some(listen), store: Some("memory:".to_owned()), ..Flags::default() };
        let mut config = config.with_overrides(&flags, Keys::Read)?;
        let inspector =
            InspectorSettings { is_demo: true, ..InspectorSettings::default() }.with_variable(Keys::Read)?;
        if inspector.key.is_some() || config.tenants.is_empty() {
            config.inspector = Some(inspector);
        }
        config.check_access()?;
        Ok(config)
    }

    /// Applies the flags and variables, which win over the file.
    fn with_overrides(mut self, flags: &Flags, keys: Keys) -> Result<Self, String> {
        if let Some(listen) = &flags.listen {
            self.listen = address(listen).map_err(|cause| format!("--listen or BRIDGE_LISTEN: {cause}"))?;
        }
        if let Some(url) = &flags.store {
            self.store.location =
                values::store(url, Path::new("")).map_err(|cause| format!("--store or BRIDGE_STORE: {cause}"))?;
        }
        if let Some(durable) = variable("BRIDGE_STORE_DURABLE") {
            let durable = durable.trim().to_ascii_lowercase().parse();
            self.store.durable = durable.map_err(|_| "BRIDGE_STORE_DURABLE: write true or false")?;
        }
        if variable("BRIDGE_API_KEY").is_some() {
            if !self.tenants.iter().any(|settings| settings.tenant.name() == Tenant::DEFAULT) {
                self.tenants.push(TenantSettings::unrestricted(Tenant::DEFAULT));
            }
            if let Some(default) = self.tenants.iter_mut().find(|settings| settings.tenant.name() == Tenant::DEFAULT) {
                default.keys.push(keys.read_variable("BRIDGE_API_KEY")?);
            }
        }
        if let Some(store_size) = self.store.size_limit() {
            tenant::check_shares(&self.tenants, store_size)?;
        }
        let inspector = self.inspector.take().or(flags.inspect.then(InspectorSettings::default));
        self.inspector = inspector.map(|inspector| inspector.with_variable(keys)).transpose()?;
        if keys == Keys::Read {
            self.check_access()?;
        }
        Ok(self)
    }

    /// Derives a secret from the keys. It is the same at each start with the same keys.
    pub(crate) fn key_digest(&self) -> Digest {
        Digest::of(self.keys().map(|key| key.value.expose_secret().as_bytes()))
    }

    /// Returns the keys that the inspector must hide, if it is on.
    pub(crate) fn inspected_keys(&self) -> Option<Arc<[Secret]>> {
        let inspector = self.inspector.as_ref()?;
        let of_backends = self.backends.values().flat_map(BackendSettings::secrets);
        let of_servers = self.mcp_servers.values().flat_map(|server| &server.secrets);
        Some(of_backends.chain(self.keys().chain(of_servers).chain(&inspector.key).cloned()).collect())
    }

    /// Returns the keys of the backends and the tenants.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Secret> {
        let of_backends = self.backends.values().filter_map(|backend| backend.key.as_ref());
        of_backends.chain(self.tenants.iter().flat_map(|tenant| &tenant.keys))
    }

    /// Refuses a public address that needs no key, and a key that two parties share.
    pub(crate) fn check_access(&self) -> Result<(), String> {
        tenant::check(&self.tenants, self.listen)?;
        if let Some(inspector) = &self.inspector {
            inspector.check(self)?;
        }
        Ok(())
    }
}
