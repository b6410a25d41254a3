//! Decides which models, MCP servers and vector stores each tenant may reach. Nothing else reads a tenant's lists.

use std::collections::HashMap;

use hyper::Uri;

use crate::config::{Config, ModelSettings, TenantSettings};
use crate::http::is_listed;
use crate::model::Tenant;

pub(super) struct Permissions(HashMap<Tenant, Allowed>);

/// The names that one tenant may use. `None` allows all.
struct Allowed {
    models: Option<Vec<String>>,
    mcp_servers: Option<Vec<String>>,
    mcp_hosts: Option<Vec<String>>,
    vector_stores: Option<Vec<String>>,
    /// Whether `vector_stores` is the tenant's own list, and not that of its models.
    lists_stores: bool,
}

impl Permissions {
    pub(super) fn new(config: &Config) -> Self {
        Self(config.tenants.iter().map(|settings| (settings.tenant.clone(), Allowed::of(settings, config))).collect())
    }

    pub(super) fn allows_model(&self, tenant: &Tenant, name: &str) -> bool {
        self.allows(tenant, name, |allowed| &allowed.models)
    }

    pub(super) fn allows_model_to_several(&self, name: &str) -> bool {
        self.0.keys().filter(|tenant| self.allows_model(tenant, name)).nth(1).is_some()
    }

    pub(super) fn allows_all_models(&self, tenant: &Tenant) -> bool {
        self.0.get(tenant).is_none_or(|allowed| allowed.models.is_none())
    }

    pub(super) fn allows_server(&self, tenant: &Tenant, label: &str) -> bool {
        self.allows(tenant, label, |allowed| &allowed.mcp_servers)
    }

    /// Whether the tenant may name a server that is not configured, by a URL on one of the file's `mcp_hosts`.
    pub(super) fn allows_server_url(&self, tenant: &Tenant, url: &Uri) -> bool {
        let hosts = self.0.get(tenant).and_then(|allowed| allowed.mcp_hosts.as_ref());
        hosts.is_none_or(|hosts| is_listed(hosts, url))
    }

    /// Whether the tenant may name this store, in a turn or outside one.
    pub(super) fn allows_store(&self, tenant: &Tenant, name: &str) -> bool {
        self.allows(tenant, name, |allowed| &allowed.vector_stores)
    }

    /// Whether the tenant's turns may retrieve only from its stores, whatever a model or its vendor would add.
    pub(super) fn limits_retrieval(&self, tenant: &Tenant) -> bool {
        self.0.get(tenant).is_some_and(|allowed| allowed.lists_stores)
    }

    pub(super) fn limits_any_retrieval(&self) -> bool {
        self.0.values().any(|allowed| allowed.lists_stores)
    }

    fn allows(&self, tenant: &Tenant, name: &str, list: fn(&Allowed) -> &Option<Vec<String>>) -> bool {
        let names = self.0.get(tenant).and_then(|allowed| list(allowed).as_ref());
        names.is_none_or(|names| names.iter().any(|allowed| allowed == name))
    }
}

impl Allowed {
    fn of(tenant: &TenantSettings, config: &Config) -> Self {
        let of_its_models = |list: fn(&ModelSettings) -> &Vec<String>| {
            let models = tenant.models.as_ref()?.iter().filter_map(|name| config.models.get(name));
            Some(models.flat_map(list).cloned().collect())
        };
        let has_limited_servers = tenant.models.is_some() || tenant.mcp_servers.is_some();
        Self {
            models: tenant.models.clone(),
            mcp_servers: tenant.mcp_servers.clone().or_else(|| of_its_models(|model| &model.mcp_servers)),
            mcp_hosts: tenant.mcp_hosts.clone().or(has_limited_servers.then(Vec::new)),
            vector_stores: tenant.vector_stores.clone().or_else(|| of_its_models(|model| &model.vector_stores)),
            lists_stores: tenant.vector_stores.is_some(),
        }
    }
}
