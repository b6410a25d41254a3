//! The tools of a turn, and the two-way table between their declared and sent forms. Does no I/O.

mod direct;
mod form;
mod keys;
mod length;
mod names;
mod offer;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;

pub(crate) use form::Fitted;
pub(crate) use keys::folded;
pub(crate) use offer::{Offer, VendorCall};

use crate::error::Error;
use crate::item::ToolName;
use crate::notice::{Fate, Notice};
use crate::responses::{Tool, ToolList};
use crate::schema::Compiler;

/// What a vendor accepts.
#[derive(Clone, Copy)]
pub(crate) struct ToolLimits {
    pub(crate) max_tools: usize,
    pub(crate) max_name_chars: usize,
    pub(crate) max_schema_chars: usize,
}

/// A `tools` array, and the path by which errors and notices name it.
pub(crate) struct Source {
    pub(crate) path: String,
    pub(crate) json: Bytes,
}

/// Every tool of a turn, fitted to one vendor. It depends on nothing but its sources, so it can be cached by digest.
pub(crate) struct ToolSet {
    tools: IndexMap<ToolName, Fitted>,
    by_sent_name: HashMap<String, usize>,
    max_tools: usize,
    /// The `tools` of a response.
    pub(crate) echo: Arc<RawValue>,
    pub(crate) notices: Vec<Notice>,
    /// Roughly its size in memory.
    pub(crate) weight: usize,
}

impl ToolSet {
    /// Where sources share a name, the later one's tool counts.
    pub(crate) fn fit(sources: &[Source], limits: ToolLimits) -> Result<Self, Error> {
        let mut declared: IndexMap<ToolName, Tool> = IndexMap::new();
        let mut notices = Vec::new();
        for Source { path, json } in sources {
            let list = ToolList::parse(json).map_err(|error| error.within(path))?;
            notices.extend(
                list.hosted.iter().map(|index| Notice::new(&format!("{path}[{index}]"), Fate::Dropped, HOSTED)),
            );
            for tool in list.tools {
                declared.insert(tool.name.clone(), Tool { path: format!("{path}{}", tool.path), ..tool });
            }
            if declared.len() > ToolList::MAX_TOOLS {
                return Err(Error::invalid(path, format!("a turn may have at most {} tools", ToolList::MAX_TOOLS)));
            }
        }

        let sent_names = names::assign(declared.keys(), limits.max_name_chars);
        let by_sent_name = sent_names.iter().cloned().zip(0..).collect();
        let mut compiler = Compiler::default();
        let mut tools = IndexMap::with_capacity(declared.len());
        for (tool, sent_name) in declared.values().zip(sent_names) {
            let fitted = Fitted::new(tool, sent_name, limits, &mut compiler, &mut notices)
                .map_err(|error| error.within("parameters").within(&tool.path))?;
            tools.insert(tool.name.clone(), fitted);
        }
        let echo = crate::json::raw(&declared.values().filter_map(Tool::echo).collect::<Vec<_>>()).into();
        let weight = 1024 + compiler.weight() + tools.values().map(Fitted::weight).sum::<usize>();
        Ok(Self { tools, by_sent_name, max_tools: limits.max_tools, echo, notices, weight })
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Fitted> {
        self.tools.values()
    }

    pub(crate) fn has_strict(&self) -> bool {
        self.iter().any(Fitted::is_strict)
    }

    pub(crate) fn get(&self, name: &ToolName) -> Option<&Fitted> {
        self.tools.get(name)
    }

    /// The tool that `tool_choice` means. It has no field for a namespace, so a name that is unique is enough.
    pub(crate) fn chosen(&self, name: &ToolName) -> Option<&Fitted> {
        self.get(name).or_else(|| {
            let mut namesakes = self.iter().filter(|tool| name.namespace.is_none() && tool.name.name == name.name);
            namesakes.next().filter(|_| namesakes.next().is_none())
        })
    }

    fn by_sent_name(&self, sent_name: &str) -> Option<&Fitted> {
        self.tools.get_index(*self.by_sent_name.get(sent_name)?).map(|(_, tool)| tool)
    }
}

const HOSTED: &str = "Only OpenAI can run a hosted tool.";
