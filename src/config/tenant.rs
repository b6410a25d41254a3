//! The `[tenants]` tables, and the rules that hold between them.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};

use bytesize::ByteSize;
use schemars::JsonSchema;

use serde::Deserialize;

use super::file::File;
use super::source::Source;
use super::spanned::Spanned;
use super::{schema, values};
use crate::model::{Secret, Tenant};

#[derive(Clone)]
pub(crate) struct TenantSettings {
    pub(crate) tenant: Tenant,
    pub(crate) keys: Vec<Secret>,
    /// The models that it may use. `None` allows every model.
    pub(crate) models: Option<Vec<String>>,
    /// As they are written. The catalog decides what follows from these lists.
    pub(crate) mcp_servers: Option<Vec<String>>,
    pub(crate) mcp_hosts: Option<Vec<String>>,
    pub(crate) vector_stores: Option<Vec<String>>,
    pub(crate) turns_per_minute: Option<NonZeroU32>,
    pub(crate) concurrent_turns: Option<NonZeroUsize>,
    /// Its share of the store, which it never exceeds.
    pub(crate) max_size: Option<u64>,
}

impl TenantSettings {
    pub(crate) fn unrestricted(name: &str) -> Self {
        Self {
            tenant: Tenant::named(name),
            keys: Vec::new(),
            models: None,
            mcp_servers: None,
            mcp_hosts: None,
            vector_stores: None,
            turns_per_minute: None,
            concurrent_turns: None,
            max_size: None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [{"required": ["api_key_env"]}, {"required": ["api_key_file"]}]))]
pub(super) struct TenantTable {
    /// The environment variable that holds its key, or a list of them.
    api_key_env: Option<Spanned<OneOrMany>>,
    /// The file that holds its key, or a list of them.
    api_key_file: Option<Spanned<OneOrMany>>,
    /// The models that it may use. The default is all.
    models: Option<Vec<Spanned<String>>>,
    /// The MCP servers that it may use. The default is those of its `models`, or all if it has no such list.
    mcp_servers: Option<Vec<Spanned<String>>>,
    /// Those of the file's `mcp_hosts` that it may name. The default is all, or none if it has `models` or `mcp_servers`.
    mcp_hosts: Option<Vec<Spanned<String>>>,
    /// The only vector stores that it may name or retrieve from. Unset, it may name those of its `models`, or all.
    vector_stores: Option<Vec<Spanned<String>>>,
    /// How many turns it may start in a minute on each replica, even all at once. The default is no limit.
    turns_per_minute: Option<NonZeroU32>,
    /// How many turns it may have running on each replica. The default is no limit.
    concurrent_turns: Option<NonZeroUsize>,
    /// Its share of the store. The default is an equal part of what other tenants leave of `store.max_size`.
    #[schemars(schema_with = "schema::size", default)]
    max_size: Option<Spanned<ByteSize>>,
}

impl TenantTable {
    pub(super) fn checked(
        &self,
        name: &Spanned<String>,
        source: &Source<'_>,
        file: &File,
    ) -> Result<TenantSettings, String> {
        let variables = each(&self.api_key_env).map(|variable| source.key(name, &Some(variable), &None));
        let files = each(&self.api_key_file).map(|file| source.key(name, &None, &Some(file)));
        let keys: Vec<Secret> = variables.chain(files).collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(source.mistake(name.span(), &format!("{name} needs api_key_env or api_key_file")));
        }
        let listed_host = |host: &str| {
            let host = values::host(host)?;
            if !file.mcp_hosts.iter().any(|listed| listed.get_ref().eq_ignore_ascii_case(&host)) {
                return Err(format!("{host} is not among the mcp_hosts at the top of the file; add it there"));
            }
            Ok(host)
        };
        let hosts = |hosts: &Vec<Spanned<String>>| hosts.iter().map(|host| source.checked(host, listed_host)).collect();

        Ok(TenantSettings {
            tenant: Tenant::named(name.get_ref()),
            keys,
            models: self.models.as_ref().map(|names| source.all_defined(names, "models", &file.models)).transpose()?,
            mcp_servers: self
                .mcp_servers
                .as_ref()
                .map(|names| source.all_defined(names, "mcp_servers", &file.mcp_servers))
                .transpose()?,
            mcp_hosts: self.mcp_hosts.as_ref().map(hosts).transpose()?,
            vector_stores: self
                .vector_stores
                .as_ref()
                .map(|names| source.all_defined(names, "vector_stores", &file.vector_stores))
                .transpose()?,
            turns_per_minute: self.turns_per_minute,
            concurrent_turns: self.concurrent_turns,
            max_size: source.store_size(&self.max_size)?,
        })
    }
}

/// Refuses a public address without tenants, and a key that two tenants share.
pub(super) fn check(tenants: &[TenantSettings], listen: SocketAddr) -> Result<(), String> {
    if tenants.is_empty() && !listen.ip().is_loopback() {
        return Err(format!(
            "listening on {listen} would let others spend the vendor key; set BRIDGE_API_KEY to a key that clients must \
             present, add a [tenants.NAME] table, or listen on 127.0.0.1"
        ));
    }
    for (at, tenant) in tenants.iter().enumerate() {
        for other in tenants[..at].iter().flat_map(|other| &other.keys) {
            if let Some(key) = tenant.keys.iter().find(|key| key.equals(other)) {
                return Err(format!(
                    "{} and {} hold the same key; give each tenant its own",
                    other.setting, key.setting
                ));
            }
        }
    }
    Ok(())
}

/// Refuses shares that leave too little of the store for the tenants without one.
pub(super) fn check_shares(tenants: &[TenantSettings], store_size: u64) -> Result<(), String> {
    let shares = tenants.iter().map(|tenant| tenant.max_size.unwrap_or(super::store::MIN_STORE_SIZE.as_u64()));
    let needed = shares.fold(0, u64::saturating_add);
    if needed > store_size && tenants.iter().any(|tenant| tenant.max_size.is_some()) {
        return Err(format!(
            "the tenants' max_size values need {}, and store.max_size is {}; raise that, or lower them",
            ByteSize(needed),
            ByteSize(store_size)
        ));
    }
    Ok(())
}

/// Lists the names in a setting, each with the setting's position.
fn each(names: &Option<Spanned<OneOrMany>>) -> impl Iterator<Item = Spanned<String>> {
    names
        .iter()
        .flat_map(|names| names.get_ref().as_slice().iter().map(|name| Spanned::new(names.span(), name.clone())))
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a string, or a list of strings")]
enum OneOrMany {
    One(String),
    More(Vec<String>),
}

impl OneOrMany {
    fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::More(names) => names,
        }
    }
}
