//! Works out which tools the bridge itself runs in a turn: those of MCP servers, and the search of vector stores.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::by_id::Access;
use crate::catalog::{Model, SearchPlan, Server};
use crate::engine::caches::ToolSource;
use crate::engine::state::Engine;
use crate::mcp::Owner;
use crate::model::{
    Error, Fate, Invocation, ListedTool, Notice, Tenant, ToolChoice, ToolKind, ToolName, TurnRequest, quoted,
};
use crate::tools::{Credentials, HostedTool, McpTool, ServerTools, take_credentials};

#[derive(Default)]
pub(crate) struct Toolbox {
    pub(crate) servers: Vec<Server>,
    /// The search that the request asks for, if it asks for one of ours.
    pub(crate) search: Option<SearchPlan>,
    pub(crate) notices: Vec<Notice>,
    /// Whose sessions at the servers the turn uses.
    pub(crate) owner: Owner,
    /// The paths of the request's hosted tools that the bridge serves.
    served: Vec<String>,
}

/// The parts of a turn that decide which tools the bridge runs.
pub(super) struct ToolboxInput<'a> {
    pub(super) tenant: &'a Tenant,
    pub(super) model: &'a Model,
    pub(super) request: &'a TurnRequest,
    pub(super) sources: &'a [ToolSource],
    pub(super) credentials: &'a [Credentials],
    pub(super) access: Access,
    pub(super) owner: Owner,
}

/// Takes the credentials of `mcp` tools out of the request, so that nothing which is cached or stored holds them.
pub(super) fn take_all_credentials(
    engine: &Engine,
    tenant: &Tenant,
    model: &Model,
    request: &mut TurnRequest,
) -> Result<Vec<Credentials>, Error> {
    let runs_hosted = model.tool_limits().runs_hosted;
    let is_for_vendor = |label: &str, url: Option<&str>| runs_hosted && !engine.mcp.serves(tenant, label, url);
    let mut credentials = Vec::new();
    if let Some(list) = &mut request.tools {
        credentials = take_credentials(list, is_for_vendor).map_err(|error| error.within("tools"))?;
    }
    for (index, list) in &mut request.input.tool_lists {
        let taken =
            take_credentials(list, is_for_vendor).map_err(|error| error.within(format!("input[{index}].tools")))?;
        credentials.extend(taken);
    }
    Ok(credentials)
}

impl Toolbox {
    /// Finds the turn's servers and vector stores, and lists the servers' tools.
    pub(super) async fn make(engine: &Engine, input: &ToolboxInput<'_>) -> Result<Self, Error> {
        let mut toolbox = Self::default();
        if !engine.has_mcp_servers() && engine.vector_stores.is_empty() {
            return Ok(toolbox);
        }
        for label in &input.model.settings.mcp_servers {
            toolbox.servers.extend(engine.mcp.of_model(input.tenant, label));
        }
        let hosted: Arc<[HostedTool]> = engine.caches.hosted_tools(&engine.store, input.tenant, input.sources).await?;
        for tool in hosted.iter() {
            toolbox.add(engine, input, tool).map_err(|error| error.within(&tool.path))?;
        }
        toolbox.check_runs_once(input.request)?;
        toolbox.owner = input.owner.clone();
        let client = &engine.mcp_client;
        if input.access == Access::ReadOnly {
            toolbox.servers.iter_mut().for_each(|server| server.list_known(client));
        } else {
            try_join_all(toolbox.servers.iter_mut().map(|server| server.list(client, &toolbox.owner))).await?;
        }
        if input.request.client.lacks_approvals {
            toolbox.withhold_tools_that_need_approval();
        }
        Ok(toolbox)
    }

    /// Returns the servers' tools, in the form in which they join the turn's others.
    pub(crate) fn server_tools(&self) -> ServerTools {
        ServerTools { groups: self.servers.iter().map(Server::tool_group).collect(), served: self.served.clone() }
    }

    /// Finds a call's tool, and the server that offers it.
    pub(crate) fn find(&self, call: &Invocation) -> Option<(&Server, &ListedTool)> {
        let server = self.servers.iter().find(|server| server.label == call.server)?;
        Some((server, server.tool(&call.name)?))
    }

    /// Whether a call is the bridge's own, and needs no approval.
    pub(crate) fn runs_at_once(&self, tool: &ToolName, arguments: &str) -> bool {
        let needs_approval =
            |call: Invocation| self.find(&call).is_some_and(|(server, tool)| server.needs_approval(tool));
        tool.kind == ToolKind::Server && !Invocation::of(tool, arguments).is_some_and(needs_approval)
    }

    pub(crate) fn is_configured(&self, label: &str) -> bool {
        self.servers.iter().any(|server| server.label == label && server.is_configured())
    }

    /// Refuses several choices where each could call the same tool of a server.
    /// A search has no effect, and may be repeated.
    fn check_runs_once(&self, request: &TurnRequest) -> Result<(), Error> {
        if request.choice.count > 1 && !self.servers.is_empty() && !matches!(request.tool_choice, ToolChoice::None) {
            let message = "each choice could run the same MCP tool again; ask for one, or send tool_choice: \"none\"";
            return Err(Error::unsupported("n", message));
        }
        Ok(())
    }

    /// Adds a hosted tool of the request, if it is ours to run.
    fn add(&mut self, engine: &Engine, input: &ToolboxInput<'_>, tool: &HostedTool) -> Result<(), Error> {
        match tool.kind.as_str() {
            "mcp" if engine.has_mcp_servers() => {
                let declared = McpTool::parse(&tool.json)?;
                let Some(server) = engine.mcp.of_request(input.tenant, declared, &tool.path, input.credentials)? else {
                    return Ok(());
                };
                self.add_server(server)?;
            }
            "file_search" if !engine.vector_stores.is_empty() => {
                let Some(search) = engine.vector_stores.requested_search(input.tenant, input.model, tool)? else {
                    return Ok(());
                };
                if self.search.replace(search).is_some() {
                    return Err(Error::invalid("", "name all the vector stores in one file_search tool"));
                }
            }
            _ => return Ok(()),
        }
        self.served.push(tool.path.clone());
        Ok(())
    }

    /// Adds a server that the request names. It takes the place of the model's server with that label.
    fn add_server(&mut self, server: Server) -> Result<(), Error> {
        self.servers.retain(|other| other.label != server.label || other.is_named_by_request());
        if self.servers.iter().any(|other| other.label == server.label) {
            return Err(Error::invalid("server_label", format!("two tools have the label {}", quoted(&server.label))));
        }
        if self.servers.len() >= MAX_SERVERS {
            return Err(Error::invalid("", format!("a turn may have at most {MAX_SERVERS} MCP servers")));
        }
        self.servers.push(server);
        Ok(())
    }

    fn withhold_tools_that_need_approval(&mut self) {
        for server in &mut self.servers {
            let withheld = server.withhold_tools_that_need_approval();
            self.notices.extend(withheld.iter().map(|path| Notice::new(path, Fate::Dropped, NO_APPROVALS)));
        }
    }
}

const MAX_SERVERS: usize = 32;
const NO_APPROVALS: &str = "This tool needs approval, and Chat Completions has no way to ask for it.";
