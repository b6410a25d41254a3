//! Takes the credentials of `mcp` tools out of a tool list, before the list is cached.

use std::sync::LazyLock;

use indexmap::IndexMap;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Blob, Error};

/// The credentials of one `mcp` tool. It cannot be printed.
#[derive(Deserialize)]
pub(crate) struct Credentials {
    pub(crate) server_label: String,
    /// The whole URL. Its query may hold a key, so the list keeps only the part before that.
    pub(crate) server_url: Option<String>,
    pub(crate) authorization: Option<String>,
    pub(crate) headers: Option<IndexMap<String, String>>,
}

/// Replaces a list with one that has no credentials, and returns them.
///
/// `is_for_vendor` gets a tool's label and URL. Such a tool stays whole, since the vendor needs it so.
pub(crate) fn take_credentials(
    list: &mut Blob,
    is_for_vendor: impl Fn(&str, Option<&str>) -> bool,
) -> Result<Vec<Credentials>, Error> {
    if !may_have_mcp_tool(list) {
        return Ok(Vec::new());
    }
    let mut json = parse_list(list)?;
    let mut taken = Vec::new();
    for tool in tools_in(&mut json) {
        let label = tool["server_label"].as_str().filter(|_| tool["type"] == "mcp");
        if label.is_none_or(|label| is_for_vendor(label, tool["server_url"].as_str())) {
            continue;
        }
        // serde's own message would quote the value.
        let wrong_type = |_| Error::invalid("", "server_url, authorization and each of the headers must be a string");
        let credentials = Credentials::deserialize(&*tool).map_err(wrong_type)?;
        if let Some(fields) = tool.as_object_mut() {
            fields.retain(|name, _| name != "authorization" && name != "headers");
            if let Some(url) = &credentials.server_url {
                fields.insert("server_url".to_owned(), without_secrets(url).into());
            }
        }
        taken.push(credentials);
    }
    if !taken.is_empty() {
        *list = Blob::new(json.to_string());
    }
    Ok(taken)
}

/// Removes a URL's query and its user's name and password.
pub(crate) fn without_secrets(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

/// A quick check, so that a list without such a tool need not be parsed.
pub(crate) fn may_have_mcp_tool(list: &Blob) -> bool {
    static MCP: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"mcp\""));
    MCP.find(&list.bytes).is_some()
}

pub(super) fn parse_list(list: &Blob) -> Result<Value, Error> {
    serde_json::from_slice(&list.bytes).map_err(|cause| Error::invalid("", cause.to_string()))
}

/// Lists the tools of an array, or those that a configuration update defines.
pub(super) fn tools_in(list: &mut Value) -> Vec<&mut Value> {
    if let Value::Array(tools) = list {
        return tools.iter_mut().collect();
    }
    let changes = list.pointer_mut("/configuration_update/tools").and_then(Value::as_object_mut);
    let lists = changes.into_iter().flat_map(|changes| changes.values_mut()).filter_map(Value::as_array_mut);
    lists.flatten().filter_map(|entry| entry.get_mut("definition")).collect()
}
