//! The MCP servers that a turn may reach: those in the configuration, and the URLs on `mcp_hosts`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use indexmap::IndexMap;

use crate::config::{Config, McpServerSettings};
use crate::http::{HttpClient, is_listed};
use crate::mcp::{Endpoint, McpClient};
use crate::model::{CallFailure, Digest, Error, ErrorKind, ListedTool, Tenant, quoted};
use crate::tools::{Credentials, McpTool, ToolGroup, without_secrets};

pub(crate) struct McpServers {
    pub(crate) client: McpClient,
    configured: IndexMap<String, (Arc<McpServerSettings>, Endpoint)>,
    hosts: Vec<String>,
    /// For the servers on `hosts`. Its URL is still to be filled in.
    listed: Endpoint,
    /// The servers of each tenant that may not use all.
    allowed: HashMap<Tenant, Vec<String>>,
}

/// A server as one turn uses it.
pub(crate) struct Server {
    pub(crate) label: String,
    pub(crate) endpoint: Endpoint,
    /// Those that the model is offered.
    pub(crate) tools: Vec<ListedTool>,
    /// How errors and notices name it.
    path: String,
    settings: Option<Arc<McpServerSettings>>,
    /// The request's `mcp` tool, if that names it.
    declared: Option<McpTool>,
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
        let limited =
            config.tenants.iter().filter_map(|entry| Some((entry.tenant.clone(), entry.mcp_servers.clone()?)));
        Ok(Self {
            client: McpClient::new(),
            configured,
            hosts: config.mcp_hosts.clone(),
            listed,
            allowed: limited.collect(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.configured.is_empty() && self.hosts.is_empty()
    }

    /// Whether the bridge runs an `mcp` tool with this label and URL.
    pub(crate) fn serves(&self, tenant: &Tenant, label: &str, url: Option<&str>) -> bool {
        self.named(tenant, label, url).is_some() || url.is_some_and(|url| self.is_on_listed_host(url))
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
            (None, Some(url)) if self.is_on_listed_host(url) => {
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
        Ok(Some(Server { path: path.to_owned(), declared: Some(declared), ..server }))
    }

    /// A label with another URL is not the configured server, whose credentials go to its own URL only.
    fn named(&self, tenant: &Tenant, label: &str, url: Option<&str>) -> Option<Server> {
        let (settings, endpoint) = self.configured.get(label)?;
        let is_allowed = self.allowed.get(tenant).is_none_or(|labels| labels.iter().any(|allowed| allowed == label));

        let is_same = url.is_none_or(|url| url.is_empty() || is_same_url(url, &settings.url));
        (is_allowed && is_same).then(|| Server::new(label, endpoint.clone(), Some(settings)))
    }

    fn is_on_listed_host(&self, url: &str) -> bool {
        url.parse().is_ok_and(|uri| is_listed(&self.hosts, &uri))
    }
}

impl Server {
    fn new(label: &str, endpoint: Endpoint, settings: Option<&Arc<McpServerSettings>>) -> Self {
        Self {
            label: label.to_owned(),
            endpoint,
            tools: Vec::new(),
            path: format!("mcp_servers.{label}"),
            settings: settings.cloned(),
            declared: None,
        }
    }

    pub(crate) fn is_named_by_request(&self) -> bool {
        self.declared.is_some()
    }

    /// Fills in the tools that both the configuration and the request allow.
    pub(crate) async fn list(&mut self, client: &McpClient, owner: Digest) -> Result<(), Error> {
        let listed = client.tools(&self.endpoint, owner).await.map_err(|failure| self.unlisted(&failure))?;
        self.tools = listed.iter().filter(|tool| self.allows(tool)).cloned().collect();
        Ok(())
    }

    /// Does the same with the list that is known already, and does not ask the server.
    pub(crate) async fn list_known(&mut self, client: &McpClient) {
        let listed = client.known_tools(&self.endpoint).await.unwrap_or_default();
        self.tools = listed.iter().filter(|tool| self.allows(tool)).cloned().collect();
    }

    pub(crate) fn is_configured(&self) -> bool {
        self.settings.is_some()
    }

    pub(crate) fn offers(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.name == name)
    }

    /// Whether the configuration or the request wants a call of this tool approved first.
    pub(crate) fn needs_approval(&self, name: &str) -> bool {
        let by_operator = self.settings.as_ref().is_some_and(|settings| settings.require_approval.applies_to(name));
        let by_request =
            |declared: &McpTool| self.tools.iter().any(|tool| tool.name == name && declared.approval.applies_to(tool));
        by_operator || self.declared.as_ref().is_some_and(by_request)
    }

    /// Removes those tools, and returns their paths.
    pub(crate) fn withhold_tools_that_need_approval(&mut self) -> Vec<String> {
        let (withheld, kept): (Vec<_>, Vec<_>) =
            self.tools.iter().cloned().partition(|tool| self.needs_approval(&tool.name));
        self.tools = kept;
        withheld.iter().map(|tool| format!("{}.{}", self.path, tool.name)).collect()
    }

    /// Returns the names in its settings that no offered tool has.
    pub(crate) fn unknown_tools(&self) -> impl Iterator<Item = &String> {
        self.settings.iter().flat_map(|settings| settings.named_tools()).filter(|name| !self.offers(name))
    }

    pub(crate) fn tool_group(&self) -> ToolGroup {
        ToolGroup {
            label: Some(self.label.clone()),
            description: self.declared.as_ref().and_then(|declared| declared.description.clone()),
            path: self.path.clone(),
            tools: self.tools.clone(),
        }
    }

    fn allows(&self, tool: &ListedTool) -> bool {
        let of_operator = self.settings.as_ref().and_then(|settings| settings.allowed_tools.as_ref());
        of_operator.is_none_or(|names| names.contains(&tool.name))
            && self.declared.as_ref().is_none_or(|declared| declared.allowed.chooses(tool))
    }

    fn unlisted(&self, failure: &CallFailure) -> Error {
        let message =
            format!("the tools of the MCP server {} cannot be listed: {}", quoted(&self.label), failure.message());
        Error::new(ErrorKind::ToolServerFailed, message).at("tools")
    }
}

fn is_same_url(first: &str, second: &str) -> bool {
    without_secrets(first).trim_end_matches('/').eq_ignore_ascii_case(without_secrets(second).trim_end_matches('/'))
}

const CONNECT_WAIT: Duration = Duration::from_secs(5);
