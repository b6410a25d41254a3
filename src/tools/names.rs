//! The names under which tools are sent. They are looked up on the way back, never taken apart.

use std::collections::HashSet;

use crate::model::{Digest, ToolName};

/// The tool behind which the others sit when there are too many.
pub(super) const DISPATCHER: &str = "call_listed_tool";

const MAX_CHARS: usize = 64;

/// One distinct, legal name for each tool.
pub(super) fn assign<'a>(tools: impl Iterator<Item = &'a ToolName>, is_reserved: fn(&str) -> bool) -> Vec<String> {
    let mut tools: Vec<(usize, &ToolName)> = tools.enumerate().collect();
    let mut names = vec![String::new(); tools.len()];
    let mut used = HashSet::from([DISPATCHER.to_owned()]);
    // A plain tool keeps its own name even if a namespaced one flattens to the same.
    tools.sort_by_key(|(_, tool)| tool.namespace.is_some());
    for (index, tool) in tools {
        let natural = Some(join(tool.namespace.as_deref().unwrap_or_default(), &tool.name))
            .filter(|name| name.len() <= MAX_CHARS && name.chars().all(is_legal));
        // A vendor may reserve a whole prefix.
        let aliases = (0..).map(|attempt| alias(if attempt == 0 { "" } else { "app_" }, tool, attempt));
        let mut candidates = natural.into_iter().chain(aliases);
        names[index] = candidates.find(|name| !is_reserved(name) && used.insert(name.clone())).unwrap_or_default();
    }
    names
}

/// As much of the name as fits, then of the namespace, and a digest of both.
fn alias(prefix: &str, tool: &ToolName, attempt: u32) -> String {
    let namespace = tool.namespace.as_deref().unwrap_or_default();
    let suffix = Digest::of([namespace.as_bytes(), tool.name.as_bytes(), &attempt.to_be_bytes()]).short();
    let room = MAX_CHARS - prefix.len() - suffix.len() - 1;
    let legal =
        |text: &str, room| text.chars().map(|c| if is_legal(c) { c } else { '_' }).take(room).collect::<String>();
    let name = legal(&tool.name, room);
    format!("{prefix}{}_{suffix}", join(&legal(namespace, room.saturating_sub(name.len() + 2)), &name))
}

fn join(namespace: &str, name: &str) -> String {
    let separator = if namespace.is_empty() || namespace.ends_with("__") { "" } else { "__" };
    format!("{namespace}{separator}{name}")
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
