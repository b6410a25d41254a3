//! The tools that go with one turn's messages: some in their own place, and the rest behind a dispatcher.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ToolSet;
use super::form::{self, Fitted, SentTool};
use super::names::DISPATCHER;
use crate::error::quoted;
use crate::item::ToolName;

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
    pub(crate) input: Box<RawValue>,
}

impl Offer {
    /// `preferred` tools get a place first. The rest go in declared order, so the choice changes only when they do.
    pub(crate) fn new<'a>(set: Arc<ToolSet>, preferred: impl Iterator<Item = &'a ToolName>) -> Self {
        let all = 0..set.tools.len();
        if all.len() <= set.max_tools {
            return Self { set, placed: all.collect(), dispatcher: None };
        }
        let mut chosen = HashSet::new();
        let candidates = preferred.filter_map(|name| set.tools.get_index_of(name)).chain(all);
        let mut placed: Vec<usize> = candidates.filter(|index| chosen.insert(*index)).take(set.max_tools - 1).collect();
        placed.sort_unstable();

        let listed = set.iter().enumerate().filter(|(index, _)| !chosen.contains(index));
        let lines: Vec<&str> =
            [DISPATCHER_USAGE].into_iter().chain(listed.map(|(_, tool)| tool.listing.as_str())).collect();
        let schema = form::string_properties(&[
            ("name", "The name of a listed tool."),
            ("arguments", "A JSON object that matches that tool's parameters, written as text."),
        ]);
        let dispatcher =
            SentTool { name: DISPATCHER.to_owned(), description: lines.join("\n"), schema: crate::json::raw(&schema) };
        Self { set, placed, dispatcher: Some(dispatcher) }
    }

    /// An offer of nothing, for `tool_choice: "none"`.
    pub(crate) fn withheld(set: Arc<ToolSet>) -> Self {
        Self { set, placed: Vec::new(), dispatcher: None }
    }

    pub(crate) fn sent(&self) -> impl Iterator<Item = &SentTool> {
        self.placed.iter().map(|&index| &self.set.tools[index].sent).chain(&self.dispatcher)
    }

    pub(crate) fn has_dispatcher(&self) -> bool {
        self.dispatcher.is_some()
    }

    pub(crate) fn is_dispatched(&self, tool: &ToolName) -> bool {
        self.has_dispatcher() && self.set.tools.get_index_of(tool).is_some_and(|index| !self.placed.contains(&index))
    }

    /// How to name a tool to the model.
    pub(crate) fn mention(&self, tool: &Fitted) -> String {
        let name = &tool.sent.name;
        if self.is_dispatched(&tool.name) { format!("{name} (through {DISPATCHER})") } else { name.clone() }
    }

    /// The tool that a call means, and its arguments as declared. An error is meant for the model.
    pub(crate) fn read(&self, call: &VendorCall) -> Result<(&Fitted, String), String> {
        #[derive(Deserialize)]
        struct Dispatch {
            name: String,
        }

        let find =
            |name: &str| self.set.by_sent_name(name).ok_or_else(|| format!("There is no tool named {}.", quoted(name)));
        let (tool, arguments) = if call.name == DISPATCHER {
            let dispatch = serde_json::from_str::<Dispatch>(call.input.get());
            let tool = find(
                &dispatch.map_err(|_| format!("A call to {DISPATCHER} needs the `name` of a listed tool."))?.name,
            )?;
            (tool, form::unpack(&call.input, &["name"]).and_then(|arguments| tool.read_declared(&arguments)))
        } else {
            let tool = find(&call.name)?;
            (tool, tool.read(&call.input))
        };
        Ok((tool, arguments.map_err(|fault| format!("The call to {} is wrong: {fault}.", tool.sent.name))?))
    }
}

const DISPATCHER_USAGE: &str =
    "Calls one of the tools listed here, which are as available as any other. One tool to a line:";
