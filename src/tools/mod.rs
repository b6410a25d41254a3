//! The tools of a turn, and the two-way table between their declared and sent forms. Does no I/O.

mod credentials;
mod declaration;
mod direct;
mod form;
mod hosted;
mod inherited;
mod keys;
mod length;
mod names;
mod offer;
mod prompted;
mod selection;
mod server;
mod update;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;

pub(crate) use credentials::{Credentials, may_have_mcp_tool, take_credentials, without_secrets};
pub(crate) use declaration::{HostedFields, HostedTool, ToolList, tool_name};
pub(crate) use form::{FittedTool, SentTool};
pub(crate) use hosted::{FileSearchTool, McpTool, Ranking};
pub(crate) use inherited::{for_storage, inherited_from_item, inherited_from_request};
pub(crate) use keys::folded;
pub(crate) use offer::{Offer, VendorCall};
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use prompted::fuzzing::scanning;
pub(crate) use prompted::{CallScanner, Nonce, NonceFilter, ToolProtocol};
pub(crate) use selection::plain_functions_in;
pub(crate) use server::{ServerTools, ToolGroup};

use self::selection::Selection;
use crate::model::{Error, Fate, Notice, ToolKind, ToolName, quoted, tokens};
use crate::schema::Compiler;

/// Why a hosted tool search is left out.
pub(crate) const NO_TOOL_SEARCH: &str = "Every tool is offered at once, so there is none to search for.";

/// What a vendor accepts.
#[derive(Clone, Copy)]
pub(crate) struct ToolLimits {
    pub(crate) max_tools: usize,
    pub(crate) is_reserved: fn(&str) -> bool,
    pub(crate) schemas: Schemas,
    pub(crate) authority: ToolAuthority,
    pub(crate) runs_hosted: bool,
}

/// What a vendor does to a tool's schema.
#[derive(Clone, Copy)]
pub(crate) enum Schemas {
    /// The vendor leaves a schema as it is.
    Verbatim,
    /// The vendor changes the case of keys, and takes this many characters.
    Recased { max_chars: usize },
    /// The vendor gets it only as text for its model.
    Prompted,
}

/// Who decides which tools the model has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ToolAuthority {
    Request,
    /// The vendor's agent may have more, which it asks the client to run too.
    Both,
    /// They are saved at the vendor, and cannot be sent.
    Agent,
    /// The vendor has no field for the client's tools, and never asks the client to run one.
    Nobody,
}

impl ToolLimits {
    /// Tools as OpenAI takes them.
    pub(crate) const PLAIN: Self = Self {
        max_tools: ToolList::MAX_TOOLS,
        is_reserved: |_| false,
        schemas: Schemas::Verbatim,
        authority: ToolAuthority::Request,
        runs_hosted: false,
    };

    /// Tools by prompt, whatever the vendor.
    pub(crate) const PROMPTED: Self = Self { schemas: Schemas::Prompted, ..Self::PLAIN };

    /// For a vendor that cannot be given tools.
    pub(crate) const NONE: Self = Self { authority: ToolAuthority::Nobody, ..Self::PLAIN };
}

/// A `tools` array, and the path by which errors and notices name it.
pub(crate) struct Source {
    pub(crate) path: String,
    pub(crate) json: Bytes,
}

impl Source {
    /// The path of the model's own list.
    pub(crate) const CONFIGURED: &str = "client_tools";
}

/// Every tool of a turn, fitted to one vendor. It depends on nothing but its sources, so it can be cached by digest.
pub(crate) struct ToolSet {
    tools: IndexMap<ToolName, FittedTool>,
    by_sent_name: HashMap<String, usize>,
    pub(crate) limits: ToolLimits,
    /// The hosted tools as the client declared them, if the vendor runs such tools.
    pub(crate) hosted: Vec<Box<RawValue>>,
    /// The paths of the hosted tools that nobody runs.
    pub(crate) dropped_hosted: Vec<String>,
    /// The functions that are in no namespace, as a tool list.
    pub(crate) plain_functions: Arc<RawValue>,
    /// An estimate of the tokens that the tools add to a prompt.
    pub(crate) tokens: u64,
    pub(crate) notices: Vec<Notice>,
    /// Roughly its size in memory.
    pub(crate) weight: usize,
}

impl ToolSet {
    /// Parses the tool lists and fits each tool to the vendor. Where lists share a name, the later one's tool counts.
    pub(crate) fn fit(
        sources: &[Source],
        server_tools: &ServerTools,
        limits: ToolLimits,
        max_declared: usize,
    ) -> Result<Self, Error> {
        let mut selection = select(sources, limits, max_declared)?;
        let mut notices = std::mem::take(&mut selection.notices);
        selection.add(ToolList::of_tools(server_tools.declare(&mut notices)), "")?;
        if selection.declared_count() > max_declared {
            return Err(too_many("tools", max_declared));
        }
        let mut hosted = Vec::new();
        let mut dropped_hosted = Vec::new();
        let for_vendor = || selection.hosted().filter(|tool| !server_tools.served.contains(&tool.path));
        let has_deferred = selection.tools().any(|tool| tool.is_deferred) || for_vendor().any(|tool| tool.is_deferred);
        for tool in for_vendor() {
            match reason_to_drop(tool, limits, has_deferred).map_err(|error| error.within(&tool.path))? {
                Some(reason) => {
                    notices.push(Notice::new(&tool.path, Fate::Dropped, reason));
                    dropped_hosted.push(tool.path.clone());
                }
                None => hosted.push(tool.json.clone()),
            }
        }

        let sent_names = names::assign(selection.tools().map(|tool| &tool.name), limits.is_reserved);
        let by_sent_name = sent_names.iter().cloned().zip(0..).collect();
        let mut compiler = Compiler::default();
        let mut tools = IndexMap::with_capacity(sent_names.len());
        for (tool, sent_name) in selection.tools().zip(sent_names) {
            let fitted = FittedTool::new(tool, sent_name, limits, &mut compiler, &mut notices)
                .map_err(|error| error.within(&tool.path))?;
            tools.insert(tool.name.clone(), fitted);
        }
        let plain_functions = declaration::plain_functions(selection.tools());
        let tokens = tools.values().map(|tool| tokens::in_text(&tool.listing)).sum();
        let weight = 1024
            + compiler.weight()
            + hosted.iter().map(|tool| tool.get().len()).sum::<usize>()
            + tools.values().map(FittedTool::weight).sum::<usize>();
        Ok(Self { tools, by_sent_name, limits, hosted, dropped_hosted, plain_functions, tokens, notices, weight })
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &FittedTool> {
        self.tools.values()
    }

    pub(crate) fn has_strict(&self) -> bool {
        self.iter().any(FittedTool::is_strict)
    }

    /// Whether reading a call may run a schema or a regex, which can take long.
    pub(crate) fn has_validators(&self) -> bool {
        self.iter().any(|tool| tool.is_strict() || tool.has_grammar())
    }

    pub(crate) fn get(&self, name: &ToolName) -> Option<&FittedTool> {
        self.tools.get_index(self.index_of(name)?).map(|(_, tool)| tool)
    }

    /// Finds a tool's place. OpenAI calls a deferred tool that has no namespace under one of the tool's own name.
    fn index_of(&self, name: &ToolName) -> Option<usize> {
        let exact = self.tools.get_index_of(name);
        if exact.is_some() || name.namespace.as_ref() != Some(&name.name) {
            return exact;
        }
        self.tools.get_index_of(&ToolName { namespace: None, ..name.clone() })
    }

    /// Finds the member of a namespace that a call names.
    fn member(&self, namespace: &str, name: &str) -> Option<&FittedTool> {
        let named = |kind| ToolName { kind, namespace: Some(namespace.to_owned()), name: name.to_owned() };
        [ToolKind::Function, ToolKind::Custom].into_iter().find_map(|kind| self.tools.get(&named(kind)))
    }

    /// Finds the tool that `tool_choice` means. That has no field for a namespace, so a name that is unique is enough.
    pub(crate) fn chosen(&self, name: &ToolName) -> Option<&FittedTool> {
        let exact = self.get(name);
        if exact.is_some() || name.namespace.is_some() {
            return exact;
        }
        let mut same_named = self.iter().filter(|tool| tool.name.name == name.name);
        let first = same_named.next()?;
        same_named.next().is_none().then_some(first)
    }

    fn by_sent_name(&self, sent_name: &str) -> Option<&FittedTool> {
        self.tools.get_index(*self.by_sent_name.get(sent_name)?).map(|(_, tool)| tool)
    }
}

/// Returns the hosted tools that are in force after these lists.
pub(crate) fn hosted_in(sources: &[Source]) -> Result<Vec<HostedTool>, Error> {
    Ok(select(sources, ToolLimits::PLAIN, usize::MAX)?.hosted().cloned().collect())
}

/// Parses and merges the tool lists.
fn select(sources: &[Source], limits: ToolLimits, max_declared: usize) -> Result<Selection, Error> {
    let mut selection = Selection::default();
    for Source { path, json } in sources {
        let list = ToolList::parse(json).map_err(|error| error.within(path))?;
        if limits.authority == ToolAuthority::Agent && path != Source::CONFIGURED {
            if let Some(tool) = list.tools.iter().find(|tool| !selection.has(&tool.name)) {
                return Err(unlisted(&tool.name).within(format!("{path}{}", tool.path)));
            }
            if list.changes.as_ref().is_some_and(|changes| changes.removes_all || !changes.removed.is_empty()) {
                return Err(Error::unsupported(path, "this vendor's agent owns its tools, so none can be removed"));
            }
        }
        selection.add(list, path)?;
        if selection.declared_count() > max_declared {
            return Err(too_many(path, max_declared));
        }
    }
    Ok(selection)
}

fn too_many(path: &str, max_declared: usize) -> Error {
    Error::invalid(path, format!("a turn may have at most {max_declared} tools (limits.tools)"))
}

/// Says why a hosted tool is dropped, if it is. One that the application could not do without is refused.
fn reason_to_drop(tool: &HostedTool, limits: ToolLimits, has_deferred: bool) -> Result<Option<&'static str>, Error> {
    match tool.kind.as_str() {
        // OpenAI refuses a search if no tool is deferred.
        "tool_search" if !limits.runs_hosted || !has_deferred => Ok(Some(NO_TOOL_SEARCH)),
        _ if limits.runs_hosted => Ok(None),
        kind if tool.runs_at_client() => Err(Error::unsupported(
            "type",
            format!("only OpenAI's models know how to call {kind}; declare it as a function or a custom tool"),
        )),
        "mcp" => {
            Ok(Some("This vendor cannot be given a hosted tool, and the bridge runs only mcp_servers and mcp_hosts."))
        }
        _ => Ok(Some("This vendor cannot be given a hosted tool.")),
    }
}

fn unlisted(tool: &ToolName) -> Error {
    let message = format!(
        "this vendor's agent owns its tools, and the model's client_tools do not list {}; add it to the agent and there",
        quoted(&tool.to_string())
    );
    Error::unsupported("name", message)
}
