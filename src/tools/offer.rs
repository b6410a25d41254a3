//! The tools that go with one turn's messages: some in their own place, and the rest behind a dispatcher.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::form::{self, FittedTool, SentTool};
use super::names::{self, DISPATCHER};
use super::{HostedFields, ServerTools, ToolAuthority, ToolLimits, ToolSet};
use crate::json;
use crate::model::{Call, Error, Phrasebook, ToolKind, ToolName, VendorFields, Violation, quoted};

/// The tools that a vendor is sent. Past its limit, one more tool, the dispatcher, lists the rest and takes their calls.
#[derive(Clone)]
pub(crate) struct Offer {
    pub(crate) set: Arc<ToolSet>,
    /// The indexes of the tools that have their own place, in declared order.
    placed: Vec<usize>,
    dispatcher: Option<SentTool>,
}

/// A call as the vendor's model made it.
#[derive(Debug)]
pub(crate) struct VendorCall {
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) input: Box<RawValue>,
    /// What else the vendor put on it, such as a signature.
    pub(crate) fields: VendorFields,
}

impl Offer {
    /// `preferred` tools get a place first. The rest go in declared order, so the choice changes only when they do.
    pub(crate) fn new<'a>(set: Arc<ToolSet>, preferred: impl Iterator<Item = &'a ToolName>) -> Self {
        let all = 0..set.tools.len();
        let max_tools = set.limits.max_tools;
        if all.len() <= max_tools {
            return Self { set, placed: all.collect(), dispatcher: None };
        }
        let mut chosen = HashSet::new();
        let candidates = preferred.filter_map(|name| set.index_of(name)).chain(all);
        let mut placed: Vec<usize> = candidates.filter(|index| chosen.insert(*index)).take(max_tools - 1).collect();
        placed.sort_unstable();

        let listed = set.iter().enumerate().filter(|(index, _)| !chosen.contains(index));
        let lines: Vec<&str> =
            [DISPATCHER_USAGE].into_iter().chain(listed.map(|(_, tool)| tool.listing.as_str())).collect();
        let schema = form::string_properties(&[
            ("name", "The name of a listed tool."),
            ("arguments", "A JSON object that matches that tool's parameters, written as text."),
        ]);
        let dispatcher = SentTool {
            name: DISPATCHER.to_owned(),
            description: lines.join("\n"),
            schema: json::raw(&schema),
            strict: false,
            leaves_strict_unset: false,
            hosted_fields: HostedFields::new(),
            is_deferred: false,
            member: None,
        };
        Self { set, placed, dispatcher: Some(dispatcher) }
    }

    /// Offers none of the set's tools, for `tool_choice: "none"`.
    pub(crate) fn withheld(set: Arc<ToolSet>) -> Self {
        Self { set, placed: Vec::new(), dispatcher: None }
    }

    /// Makes an offer whose set has no tools either.
    pub(crate) fn of_nothing() -> Result<Self, Error> {
        Ok(Self::withheld(ToolSet::fit(&[], &ServerTools::default(), ToolLimits::PLAIN, 0)?.into()))
    }

    /// Lists the tools that have their own place, each as one line of JSON.
    pub(super) fn listings(&self) -> impl Iterator<Item = &str> {
        self.placed.iter().map(|&index| self.set.tools[index].listing.as_str())
    }

    pub(crate) fn sent(&self) -> impl Iterator<Item = &SentTool> {
        self.placed.iter().map(|&index| &self.set.tools[index].sent).chain(&self.dispatcher)
    }

    pub(crate) fn has_tools(&self) -> bool {
        self.sent().next().is_some()
    }

    pub(crate) fn has_dispatcher(&self) -> bool {
        self.dispatcher.is_some()
    }

    fn is_dispatched(&self, tool: &ToolName) -> bool {
        self.has_dispatcher() && self.set.index_of(tool).is_some_and(|index| !self.placed.contains(&index))
    }

    /// Lists each tool's declared name, sent name and form.
    pub(crate) fn forms(&self) -> impl Iterator<Item = (&ToolName, &str, &'static str)> {
        let form = |tool: &FittedTool| if self.is_dispatched(&tool.name) { "dispatched" } else { tool.form_name() };
        self.set.iter().map(move |tool| (&tool.name, tool.sent.name.as_str(), form(tool)))
    }

    /// Returns the words that name a tool to the model.
    pub(crate) fn mention(&self, tool: &FittedTool, phrases: &Phrasebook) -> String {
        if self.is_dispatched(&tool.name) {
            return (phrases.constraints.through_dispatcher)(&tool.sent.name, DISPATCHER);
        }
        tool.sent.name.clone()
    }

    /// Returns the name under which the model calls a tool.
    pub(crate) fn vendor_tool_name(&self, tool: &ToolName) -> Cow<'_, str> {
        match self.set.get(tool) {
            _ if self.is_dispatched(tool) => DISPATCHER.into(),
            Some(fitted) => fitted.sent.name.as_str().into(),
            None => names::assign([tool].into_iter(), self.set.limits.is_reserved).concat().into(),
        }
    }

    /// Writes an earlier call's arguments as the model would under this offer. Servers want a JSON object.
    pub(crate) fn arguments<'a>(&self, call: &'a Call) -> Cow<'a, str> {
        let arguments = match call.tool.kind {
            ToolKind::Custom => json!({"input": call.arguments}).to_string().into(),
            ToolKind::Function | ToolKind::Search | ToolKind::Server => as_object(&call.arguments),
        };
        match self.set.get(&call.tool).filter(|_| self.is_dispatched(&call.tool)) {
            Some(tool) => json!({"name": tool.sent.name, "arguments": arguments}).to_string().into(),
            None => arguments,
        }
    }

    /// Returns the tool that a call means, and its arguments as the client declared them.
    pub(crate) fn read(&self, call: &VendorCall) -> Result<(ToolName, String), Violation> {
        #[derive(Deserialize)]
        struct Dispatch {
            name: String,
        }

        if self.set.limits.authority != ToolAuthority::Request && self.set.by_sent_name(&call.name).is_none() {
            let agent_tool = ToolName { kind: ToolKind::Function, namespace: None, name: call.name.clone() };
            return Ok((agent_tool, call.arguments().into_owned()));
        }
        let find = |name: &str| self.set.by_sent_name(name).ok_or_else(|| Violation::UnknownTool(quoted(name)));
        let (tool, arguments) = if call.name == DISPATCHER {
            let dispatch: Dispatch =
                serde_json::from_str(call.input.get()).map_err(|_| Violation::NoNameForDispatcher(DISPATCHER))?;
            let tool = find(&dispatch.name)?;
            (tool, form::unpack(&call.input, &["name"]).and_then(|arguments| tool.read_declared(&arguments)))
        } else {
            let member = call.namespace.as_ref().and_then(|namespace| self.set.member(namespace, &call.name));
            let tool = member.map_or_else(|| find(&call.name), Ok)?;
            (tool, tool.read(&call.input))
        };
        let arguments = arguments.map_err(|cause| Violation::Arguments { tool: tool.sent.name.clone(), cause })?;
        Ok((tool.name.clone(), arguments))
    }
}

impl VendorCall {
    /// Text that is no JSON is kept as a string, which no tool accepts, so that the model is asked again.
    pub(crate) fn from_text(id: Option<String>, name: String, arguments: &str) -> Self {
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        Self {
            id,
            name,
            namespace: None,
            fields: VendorFields::new(),
            input: serde_json::from_str(arguments).unwrap_or_else(|_| json::raw(&arguments)),
        }
    }

    pub(crate) fn arguments(&self) -> Cow<'_, str> {
        as_object(self.input.get())
    }
}

/// Returns the text if it is a JSON object, and otherwise wraps it in one.
fn as_object(text: &str) -> Cow<'_, str> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) if json.get().starts_with('{') => text.into(),
        _ if text.trim().is_empty() => "{}".into(),
        _ => json!({"arguments": text}).to_string().into(),
    }
}

const DISPATCHER_USAGE: &str =
    "Calls one of the tools listed here, which are as available as any other. One tool to a line:";
