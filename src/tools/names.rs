//! The names under which tools are sent. They are looked up on the way back, never taken apart.

use std::collections::HashSet;

use crate::digest::Digest;
use crate::item::ToolName;

/// The tool behind which the others sit when there are too many.
pub(super) const DISPATCHER: &str = "call_listed_tool";

/// One distinct, legal name for each tool.
pub(super) fn assign<'a>(tools: impl Iterator<Item = &'a ToolName>, max_chars: usize) -> Vec<String> {
    let mut tools: Vec<(usize, &ToolName)> = tools.enumerate().collect();
    let mut names = vec![String::new(); tools.len()];
    let mut used = HashSet::from([DISPATCHER.to_owned()]);
    // A plain tool keeps its own name even if a namespaced one flattens to the same.
    tools.sort_by_key(|(_, tool)| tool.namespace.is_some());
    for (index, tool) in tools {
        let natural = Some(join(tool.namespace.as_deref().unwrap_or_default(), &tool.name))
            .filter(|name| name.len() <= max_chars && name.chars().all(is_legal));
        let mut candidates = natural.into_iter().chain((0..).map(|attempt| alias(tool, attempt, max_chars)));
        names[index] = candidates.find(|name| used.insert(name.clone())).unwrap_or_default();
    }
    names
}

/// As much of the name as fits, then of the namespace, and a digest of both.
fn alias(tool: &ToolName, attempt: u32, max_chars: usize) -> String {
    let namespace = tool.namespace.as_deref().unwrap_or_default();
    let suffix = Digest::of([namespace.as_bytes(), tool.name.as_bytes(), &attempt.to_be_bytes()]).short();
    let room = max_chars.saturating_sub(suffix.len() + 1);
    let legal =
        |text: &str, room| text.chars().map(|c| if is_legal(c) { c } else { '_' }).take(room).collect::<String>();
    let name = legal(&tool.name, room);
    format!("{}_{suffix}", join(&legal(namespace, room.saturating_sub(name.len() + 2)), &name))
}

fn join(namespace: &str, name: &str) -> String {
    let separator = if namespace.is_empty() || namespace.ends_with("__") { "" } else { "__" };
    format!("{namespace}{separator}{name}")
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
