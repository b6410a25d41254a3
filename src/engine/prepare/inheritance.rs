//! Combines a request's tools and vendor options with those that it inherits from the turn before it.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use super::past::Past;
use crate::catalog::Model;
use crate::engine::caches::ToolSource;

use crate::json::fields::{self, MAX_OBJECT_BYTES};
use crate::model::{Blob, Digest, Error, RequestOptions, TurnRequest};
use crate::store::Inherited;
use crate::tools::{Source, folded, for_storage, inherited_from_item, inherited_from_request};
use crate::vendors::is_vendor_options;

/// The request's tool lists as they are stored, which is without the addresses and credentials of MCP servers.
pub(super) struct StoredToolLists {
    tools: Option<Blob>,
    /// One for each list that an input item brings.
    loaded: Vec<(usize, Blob)>,
}

impl StoredToolLists {
    pub(super) fn of(request: &TurnRequest) -> Result<Self, Error> {
        let loaded = request.input.tool_lists.iter().map(|(index, list)| Ok((*index, for_storage(list)?)));
        Ok(Self {
            tools: request.tools.as_ref().map(for_storage).transpose()?,
            loaded: loaded.collect::<Result<_, Error>>()?,
        })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Blob> {
        self.loaded.iter().map(|(_, list)| list).chain(&self.tools)
    }
}

/// Returns what is in force for this turn: what the request gives, and for the rest what its parent had.
pub(super) fn inherit(
    past: &Past,
    model: &Model,
    request: &TurnRequest,
    tool_lists: &StoredToolLists,
) -> Result<Inherited, Error> {
    let parent = past.inherited().cloned().unwrap_or_default();
    let remembered_tools = parent.tools.filter(|_| model.settings.remember_tools);
    Ok(Inherited {
        tools: tool_lists.tools.as_ref().map(|list| list.digest).or(remembered_tools),
        loaded_tools: loaded_tools(parent.loaded_tools, &tool_lists.loaded)?,
        vendor_options: vendor_options(parent.vendor_options, &request.options)?,
        ..Inherited::default()
    })
}

/// Lists the turn's tool lists in rising precedence: the model's, the request's, and those that items have loaded.
pub(super) fn tool_sources(
    model: &Model,
    inherited: &Inherited,
    request: &TurnRequest,
    stored: &StoredToolLists,
) -> Vec<ToolSource> {
    let mut sources = Vec::new();
    if let Some(list) = &model.client_tools {
        sources.push(ToolSource::given(Source::CONFIGURED, list));
    }
    match (&request.tools, inherited.tools) {
        (Some(list), _) => sources.push(ToolSource::given("tools", list)),
        (None, Some(digest)) => sources.push(ToolSource::stored("tools", digest, inherited_from_request)),
        (None, None) => {}
    }
    for &digest in &inherited.loaded_tools {
        let mut brought = request.input.tool_lists.iter().zip(&stored.loaded);
        sources.push(match brought.rfind(|(_, (_, stored))| stored.digest == digest) {
            Some(((index, list), _)) => ToolSource::given(format!("input[{index}].tools"), list),
            None => ToolSource::stored("input.tools", digest, inherited_from_item),
        });
    }
    sources
}

/// Adds the tool lists that items bring to those that a history has loaded.
pub(crate) fn loaded_tools(mut lists: Vec<Digest>, brought: &[(usize, Blob)]) -> Result<Vec<Digest>, Error> {
    lists.extend(brought.iter().map(|(_, list)| list.digest));
    // Of a list that comes twice the later counts, as its tools replace those between.
    let newest_first: IndexSet<Digest> = lists.into_iter().rev().collect();
    if newest_first.len() > MAX_LOADED_LISTS {
        return Err(Error::invalid("input", format!("a history may load at most {MAX_LOADED_LISTS} tool lists")));
    }
    Ok(newest_first.into_iter().rev().collect())
}

/// Adds the vendors' own options among `options` to the earlier ones, which are listed by the kind of vendor.
pub(super) fn vendor_options(
    mut by_kind: Map<String, Value>,
    options: &RequestOptions,
) -> Result<Map<String, Value>, Error> {
    for option in options.0.iter().filter(|option| is_vendor_options(&option.name)) {
        let given = fields::small_object(fields::document(&option.value)?.root(), MAX_OBJECT_BYTES)
            .map_err(|error| error.within(&option.name))?;
        if given.keys().map(|key| folded(key)).collect::<IndexSet<_>>().len() < given.len() {
            return Err(Error::invalid(&option.name, "a key is given in two spellings; keep one"));
        }
        let inherited = match by_kind.remove(&option.name) {
            // An empty object clears them all.
            Some(Value::Object(inherited)) if !given.is_empty() => inherited,
            _ => Map::new(),
        };
        by_kind.insert(option.name.clone(), overridden(inherited, given).into());
    }
    Ok(by_kind)
}

/// Overrides key by key, so that a follow-up which only sets metadata does not lift a restriction. Null clears a key.
fn overridden(inherited: Map<String, Value>, given: Map<String, Value>) -> Map<String, Value> {
    let entries = inherited.into_iter().chain(given);
    let by_folded_key: IndexMap<String, (String, Value)> = entries.map(|entry| (folded(&entry.0), entry)).collect();
    by_folded_key.into_values().filter(|(_, value)| !value.is_null()).collect()
}

const MAX_LOADED_LISTS: usize = 256;
