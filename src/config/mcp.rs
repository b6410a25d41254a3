//! The `[mcp_servers]` tables.

use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::headers::HeadersTable;
use super::schema;
use super::source::Source;
use super::spanned::Spanned;
use super::values::Wait;
use crate::model::Secret;

pub(crate) struct McpServerSettings {
    pub(crate) url: String,
    /// With the key, if there is one.
    pub(crate) headers: HeaderMap,
    pub(crate) secrets: Vec<Secret>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) allowed_tools: Option<Vec<String>>,
    /// `None` leaves it to the request, or else to each tool's `destructiveHint`.
    pub(crate) require_approval: Option<RequireApproval>,
    pub(crate) timeout: Duration,
}

/// Which of a server's tools need approval, whatever a request says.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write \"always\", \"never\", or a list of the tools that need approval")]
pub(crate) enum RequireApproval {
    All(ApprovalMode),
    Listed(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApprovalMode {
    Always,
    Never,
}

/// An MCP server whose tools the bridge runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct McpServerTable {
    /// The server's Streamable HTTP endpoint.
    url: Spanned<String>,
    /// The variable that holds a bearer token for the server.
    api_key_env: Option<Spanned<String>>,
    /// The file that holds a bearer token for the server.
    api_key_file: Option<Spanned<String>>,
    /// More headers for every request.
    #[serde(default)]
    headers: HeadersTable,
    /// A PEM file with more root certificates to trust.
    ca_file: Option<PathBuf>,
    /// The only tools that are offered. The default is all.
    allowed_tools: Option<Vec<String>>,
    /// "always", "never", or the names of the tools that need a client's approval. Unset, destructive tools need it.
    require_approval: Option<RequireApproval>,
    /// How long one call may take.
    #[schemars(schema_with = "schema::time", default, extend("default" = "60s"))]
    timeout: Option<Wait>,
}

impl McpServerSettings {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

    /// Returns the names in `require_approval`.
    pub(crate) fn names_needing_approval(&self) -> &[String] {
        match &self.require_approval {
            Some(RequireApproval::Listed(names)) => names,
            Some(RequireApproval::All(_)) | None => &[],
        }
    }
}

impl RequireApproval {
    pub(crate) fn applies_to(&self, tool: &str) -> bool {
        match self {
            Self::All(mode) => *mode == ApprovalMode::Always,
            Self::Listed(names) => names.iter().any(|name| name == tool),
        }
    }
}

impl McpServerTable {
    pub(super) fn checked(&self, name: &Spanned<String>, source: &Source<'_>) -> Result<McpServerSettings, String> {
        source.checked(name, super::values::label)?;
        let has_key = self.api_key_env.is_some() || self.api_key_file.is_some();
        let (mut headers, mut secrets) = self.headers.checked(source, has_key.then_some("authorization"))?;
        if has_key {
            let key = source.key(name, &self.api_key_env, &self.api_key_file)?;
            let bearer = HeaderValue::try_from(format!("Bearer {}", key.value.expose_secret()));
            let mut bearer = bearer.map_err(|cause| source.mistake(name.span(), &cause.to_string()))?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
            secrets.push(key);
        }
        Ok(McpServerSettings {
            url: source.checked(&self.url, url)?,
            headers,
            secrets,
            ca_file: source.watched_path(self.ca_file.as_deref()),
            allowed_tools: self.allowed_tools.clone(),
            require_approval: self.require_approval.clone(),
            timeout: self.timeout.map_or(McpServerSettings::DEFAULT_TIMEOUT, |Wait(wait)| wait),
        })
    }
}

fn url(url: &str) -> Result<String, String> {
    let is_plain = |uri: Uri| {
        let has_plain_host = uri.authority().is_some_and(|authority| !authority.as_str().contains('@'));
        has_plain_host && matches!(uri.scheme_str(), Some("http" | "https"))
    };
    if !url.trim().parse().is_ok_and(is_plain) {
        return Err("write an http or https URL with no user, like http://127.0.0.1:9000/mcp".to_owned());
    }
    Ok(url.trim().to_owned())
}
