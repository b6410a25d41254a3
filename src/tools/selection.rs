//! Merges a turn's tool lists and configuration updates, in order, into the tools that are in force.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::Source;
use super::declaration::{HostedTool, Tool, ToolList, plain_functions};
use super::update::{Reference, ToolChanges};
use crate::model::{Error, Fate, Notice, ToolName};

/// Every tool that has been declared. One that was removed stays here, since a later update may restore it.
#[derive(Default)]
pub(super) struct Selection {
    tools: IndexMap<ToolName, Tool>,
    hosted: Vec<HostedTool>,
    pub(super) notices: Vec<Notice>,
}

impl Selection {
    /// Adds a list, which errors and notices name by `path`. Of two tools with one name, the later counts.
    pub(super) fn add(&mut self, list: ToolList, path: &str) -> Result<(), Error> {
        if let Some(changes) = &list.changes {
            let redefined: HashSet<Reference> = list.hosted.iter().map(Reference::to_hosted).collect();
            self.hosted.retain(|tool| !redefined.contains(&Reference::to_hosted(tool)));
            self.change(changes, path);
        }
        for tool in list.tools {
            self.tools.insert(tool.name.clone(), Tool { path: format!("{path}{}", tool.path), ..tool });
        }
        for tool in list.hosted {
            self.hosted.push(HostedTool { path: format!("{path}{}", tool.path), ..tool });
        }
        if self.hosted.len() > ToolList::MAX_TOOLS {
            return Err(Error::invalid(path, format!("a turn may have at most {} hosted tools", ToolList::MAX_TOOLS)));
        }
        Ok(())
    }

    fn change(&mut self, changes: &ToolChanges, path: &str) {
        let mut unknown: HashSet<&Reference> = changes.restored.keys().collect();
        let mut change_one = |references: &[Reference], is_configured: bool, is_removed: &mut bool| {
            let is_named = references.iter().any(|reference| changes.removed.contains(reference));
            // Like an empty `tools`, a replacement leaves the model's own tools alone.
            *is_removed |= is_named || (changes.removes_all && !is_configured);
            for reference in references.iter().filter(|reference| changes.restored.contains_key(*reference)) {
                unknown.remove(reference);
                *is_removed = false;
            }
        };
        for tool in self.tools.values_mut() {
            change_one(&Reference::to_tool(tool), tool.path.starts_with(Source::CONFIGURED), &mut tool.is_removed);
        }
        for tool in &mut self.hosted {
            change_one(&[Reference::to_hosted(tool)], tool.path.starts_with(Source::CONFIGURED), &mut tool.is_removed);
        }
        for (_, place) in changes.restored.iter().filter(|(reference, _)| unknown.contains(reference)) {
            self.notices.push(Notice::new(&format!("{path}{place}"), Fate::Dropped, UNKNOWN_REFERENCE));
        }
    }

    pub(super) fn has(&self, name: &ToolName) -> bool {
        self.tools.contains_key(name)
    }

    /// Counts the client's tools, with those that are removed.
    pub(super) fn declared_count(&self) -> usize {
        self.tools.len()
    }

    pub(super) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.values().filter(|tool| !tool.is_removed)
    }

    pub(super) fn hosted(&self) -> impl Iterator<Item = &HostedTool> {
        self.hosted.iter().filter(|tool| !tool.is_removed)
    }
}

/// Merges the model's own tool list and later ones into one that has only their plain functions.
pub(crate) fn plain_functions_in(configured: Option<&Bytes>, lists: &[Bytes]) -> Result<Arc<RawValue>, Error> {
    let mut selection = Selection::default();
    if let Some(list) = configured {
        selection.add(ToolList::parse(list)?, Source::CONFIGURED)?;
    }
    for list in lists {
        selection.add(ToolList::parse(list)?, "")?;
    }
    Ok(plain_functions(selection.tools()))
}

const UNKNOWN_REFERENCE: &str = "No such tool was declared before this update.";
