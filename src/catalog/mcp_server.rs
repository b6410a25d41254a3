//! One MCP server in one turn: which of its tools are offered, and which need approval.

use std::sync::Arc;

use crate::config::McpServerSettings;
use crate::mcp::{Endpoint, McpClient, Owner};
use crate::model::{CallFailure, Error, ErrorKind, ListedTool, quoted};
use crate::tools::{McpTool, ToolGroup};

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

impl Server {
    pub(super) fn new(label: &str, endpoint: Endpoint, settings: Option<&Arc<McpServerSettings>>) -> Self {
        Self {
            label: label.to_owned(),
            endpoint,
            tools: Vec::new(),
            path: format!("mcp_servers.{label}"),
            settings: settings.cloned(),
            declared: None,
        }
    }

    /// Notes the request's `mcp` tool that names it, and that tool's path.
    pub(super) fn named_by(self, declared: McpTool, path: &str) -> Self {
        Self { path: path.to_owned(), declared: Some(declared), ..self }
    }

    pub(crate) fn is_named_by_request(&self) -> bool {
        self.declared.is_some()
    }

    /// Fills in the tools that both the configuration and the request allow.
    pub(crate) async fn list(&mut self, client: &McpClient, owner: &Owner) -> Result<(), Error> {
        let listed = client.tools(&self.endpoint, owner).await.map_err(|failure| self.unlisted(&failure))?;
        self.check_names_needing_approval(&listed)?;
        self.tools = listed.iter().filter(|tool| self.allows(tool)).cloned().collect();
        Ok(())
    }

    /// Does the same with the list that is known already, and does not ask the server.
    pub(crate) fn list_known(&mut self, client: &McpClient) {
        let listed = client.known_tools(&self.endpoint).unwrap_or_default();
        self.tools = listed.iter().filter(|tool| self.allows(tool)).cloned().collect();
    }

    pub(crate) fn is_configured(&self) -> bool {
        self.settings.is_some()
    }

    pub(crate) fn tool(&self, name: &str) -> Option<&ListedTool> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    /// Whether a call of this tool must be approved first. Where nobody has set a rule, the tool's own hint decides.
    pub(crate) fn needs_approval(&self, tool: &ListedTool) -> bool {
        let of_operator = self.settings.as_ref().and_then(|settings| settings.require_approval.as_ref());
        let by_operator = of_operator.map(|rule| rule.applies_to(&tool.name));
        let by_request = self.declared.as_ref().map(|declared| declared.approval.applies_to(tool));
        by_operator.max(by_request).unwrap_or(tool.is_destructive)
    }

    /// Removes those tools, and returns their paths.
    pub(crate) fn withhold_tools_that_need_approval(&mut self) -> Vec<String> {
        let (withheld, kept): (Vec<_>, Vec<_>) = self.tools.iter().cloned().partition(|tool| self.needs_approval(tool));
        self.tools = kept;
        withheld.iter().map(|tool| format!("{}.{}", self.path, tool.name)).collect()
    }

    /// Returns the names in its `allowed_tools` that no tool has.
    pub(crate) fn unknown_tools(&self) -> impl Iterator<Item = &String> {
        let allowed = self.settings.iter().flat_map(|settings| settings.allowed_tools.iter().flatten());
        allowed.filter(|name| self.tool(name).is_none())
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

    /// Fails if a rule names a tool that the server lacks. The tool that was meant would run unasked.
    fn check_names_needing_approval(&self, listed: &[ListedTool]) -> Result<(), Error> {
        let is_unknown = |name: &&String| !listed.iter().any(|tool| tool.name == **name);
        let message = |name: &str| format!("the MCP server {} has no tool named {}", quoted(&self.label), quoted(name));
        if let Some(name) = self.settings.iter().flat_map(|settings| settings.names_needing_approval()).find(is_unknown)
        {
            let message = format!("{}; correct mcp_servers.{}.require_approval", message(name), self.label);
            return Err(Error::new(ErrorKind::ToolServerFailed, message).at("tools"));
        }
        match self.declared.iter().flat_map(|declared| declared.approval.names_needing_approval()).find(is_unknown) {
            Some(name) => Err(Error::invalid("require_approval", message(name)).within(&self.path)),
            None => Ok(()),
        }
    }

    fn unlisted(&self, failure: &CallFailure) -> Error {
        let message =
            format!("the tools of the MCP server {} cannot be listed: {}", quoted(&self.label), failure.message());
        Error::new(ErrorKind::ToolServerFailed, message).at("tools")
    }
}
