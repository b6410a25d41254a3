//! Asks the configured MCP servers, knowledge bases and inboxes about themselves, for `check --live`.

use super::mcp_server::Server;
use super::mcp_servers::McpServers;
use super::models::{Catalog, Model};
use super::vector_stores::VectorStores;
use crate::config::Config;
use crate::mcp::{McpClient, Owner};
use crate::model::{Error, ToolKind, quoted};
use crate::tools::{Offer, ServerTools};

/// All that a configuration names, bound as a running bridge would bind it.
pub(crate) struct Survey {
    pub(crate) catalog: Catalog,
    pub(crate) vector_stores: VectorStores,
    mcp: McpServers,
}

/// What one MCP server offers.
pub(crate) struct ServerListing(Server);

impl Survey {
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        let catalog = Catalog::new(config)?;
        Ok(Self { vector_stores: VectorStores::new(config, &catalog)?, mcp: McpServers::new(config)?, catalog })
    }

    /// Lists the tools of each configured server, under its label.
    pub(crate) async fn servers(&self) -> Vec<(String, Result<ServerListing, Error>)> {
        let client = &McpClient::new();
        let list = |mut server: Server| async move {
            let listed = server.list(client, &Owner::default()).await;
            (server.label.clone(), listed.map(|()| ServerListing(server)))
        };
        futures_util::future::join_all(self.mcp.all().map(list)).await
    }
}

impl ServerListing {
    /// Returns each tool's name, and whether it needs approval.
    pub(crate) fn tools(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.tools.iter().map(|tool| (tool.name.as_str(), self.0.needs_approval(tool)))
    }

    /// Fails if `allowed_tools` names a tool that the server lacks.
    pub(crate) fn check_named_tools(&self) -> Result<(), Error> {
        let Some(name) = self.0.unknown_tools().next() else { return Ok(()) };
        let message = format!("no offered tool is named {}; correct allowed_tools", quoted(name));
        Err(Error::invalid("", message))
    }
}

impl Model {
    /// Describes the form in which this model's vendor gets each tool of the servers that the model lists.
    pub(crate) fn server_tool_forms(&self, listings: &[&ServerListing]) -> Result<Vec<String>, Error> {
        let own = listings.iter().filter(|listing| self.settings.mcp_servers.contains(&listing.0.label));
        let tools = ServerTools { groups: own.map(|listing| listing.0.tool_group()).collect(), served: Vec::new() };
        let offer = Offer::new(self.own_tools_with(&tools)?.into(), std::iter::empty());
        let forms = offer.forms().filter(|(declared, ..)| declared.kind == ToolKind::Server);
        let lines = forms.map(|(declared, sent, form)| format!("{declared}: {form}, sent as {sent}"));
        let dropped = offer.set.notices.iter().filter(|notice| notice.field.starts_with("mcp_servers."));
        Ok(lines.chain(dropped.map(|notice| format!("{notice}: {}", notice.reason))).collect())
    }
}
