//! The MCP servers that a turn may reach: those in the configuration, and the URLs on `mcp_hosts`.

use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use indexmap::IndexMap;

use super::mcp_server::Server;
use super::permissions::Permissions;
use crate::config::{Config, McpServerSettings};
use crate::http::{HttpClient, is_listed};
use crate::mcp::Endpoint;
use crate::model::{Error, Tenant};
use crate::tools::{Credentials, McpTool, without_secrets};

pub(crate) struct McpServers {
    configured: IndexMap<String, (Arc<McpServerSettings>, Endpoint)>,
    hosts: Vec<String>,
    /// For the servers on `hosts`. Its URL is still to be filled in.
    listed: Endpoint,
    permissions: Permissions,
}

impl McpServers {
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        let listed = Endpoint {
            url: String::new(),
            headers: HeaderMap::new(),
            timeout: McpServerSettings::DEFAULT_TIMEOUT,
            max_reply_bytes: config.limits.vendor_event_size,
            client: HttpClient::new(None, CONNECT_WAIT)?,
        };
        let mut configured = IndexMap::new();
        for (label, settings) in &config.mcp_servers {
            let client = HttpClient::new(settings.ca_file.as_deref(), CONNECT_WAIT);
            let endpoint = Endpoint {
                url: settings.url.clone(),
                headers: settings.headers.clone(),
                timeout: settings.timeout,
                max_reply_bytes: listed.max_reply_bytes,
                client: client.map_err(|cause| format!("mcp_servers.{label}: {cause}"))?,
            };
            configured.insert(label.clone(), (settings.clone(), endpoint));
        }
        Ok(Self { configured, hosts: config.mcp_hosts.clone(), listed, permissions: Permissions::new(config) })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.configured.is_empty() && self.hosts.is_empty()
    }

    /// Whether the bridge runs an `mcp` tool with this label and URL.
    pub(crate) fn serves(&self, tenant: &Tenant, label: &str, url: Option<&str>) -> bool {
        self.named(tenant, label, url).is_some() || url.is_some_and(|url| self.is_on_listed_host(tenant, url))
    }

    /// Returns a configured server, unless the tenant may not use it.
    pub(crate) fn of_model(&self, tenant: &Tenant, label: &str) -> Option<Server> {
        self.named(tenant, label, None)
    }

    /// Returns each configured server, with no tools yet.
    pub(crate) fn all(&self) -> impl Iterator<Item = Server> {
        self.configured.iter().map(|(label, (settings, endpoint))| Server::new(label, endpoint.clone(), Some(settings)))
    }

    /// Returns the server that a request's `mcp` tool names, if it is ours to run.
    pub(crate) fn of_request(
        &self,
        tenant: &Tenant,
        declared: McpTool,
        path: &str,
        credentials: &[Credentials],
    ) -> Result<Option<Server>, Error> {
        if declared.is_at_openai {
            return Ok(None);
        }
        let url = declared.url.as_deref();
        let is_its_own = |given: &&Credentials| {
            let given_url = given.server_url.as_deref().map(without_secrets).unwrap_or_default();
            given.server_label == declared.label && given_url == url.unwrap_or_default()
        };
        let credentials = credentials.iter().rfind(is_its_own);
        let whole_url = credentials.and_then(|given| given.server_url.as_deref()).or(url);

        let mut server = match (self.named(tenant, &declared.label, url), whole_url) {
            (Some(server), _) => server,
            (None, Some(url)) if self.is_on_listed_host(tenant, url) => {
                // Otherwise another label would lift the rules that the configuration sets for that server.
                if self.configured.values().any(|(settings, _)| is_same_url(url, &settings.url)) {
                    return Err(Error::invalid(
                        "server_url",
                        "this server is in the configuration; name it by its label, if this key may use it",
                    ));
                }
                Server::new(&declared.label, Endpoint { url: url.to_owned(), ..self.listed.clone() }, None)
            }
            (None, _) => return Ok(None),
        };
        if let Some(given) = credentials {
            server.endpoint = server.endpoint.with_credentials(given)?;
        }
        Ok(Some(server.named_by(declared, path)))
    }

    /// A label with another URL is not the configured server, whose credentials go to its own URL only.
    fn named(&self, tenant: &Tenant, label: &str, url: Option<&str>) -> Option<Server> {
        let (settings, endpoint) = self.configured.get(label)?;
        let is_allowed = self.permissions.allows_server(tenant, label);
        let is_same = url.is_none_or(|url| url.is_empty() || is_same_url(url, &settings.url));
        (is_allowed && is_same).then(|| Server::new(label, endpoint.clone(), Some(settings)))
    }

    fn is_on_listed_host(&self, tenant: &Tenant, url: &str) -> bool {
        url.parse().is_ok_and(|uri| is_listed(&self.hosts, &uri) && self.permissions.allows_server_url(tenant, &uri))
    }
}

fn is_same_url(first: &str, second: &str) -> bool {
    without_secrets(first).trim_end_matches('/').eq_ignore_ascii_case(without_secrets(second).trim_end_matches('/'))
}

const CONNECT_WAIT: Duration = Duration::from_secs(5);
