//! The names under which tools are sent. They are looked up on the way back, never taken apart.

use std::collections::{HashMap, HashSet};

use crate::model::{Digest, ToolKind, ToolName};

/// The tool behind which the others sit when there are too many.
pub(super) const DISPATCHER: &str = "call_listed_tool";

const MAX_CHARS: usize = 64;

/// Gives each tool a distinct name that the vendor accepts, and returns the names in the tools' order.
pub(super) fn assign<'a>(tools: impl Iterator<Item = &'a ToolName>, is_reserved: fn(&str) -> bool) -> Vec<String> {
    let mut tools: Vec<(usize, &ToolName)> = tools.enumerate().collect();
    let mut names = vec![String::new(); tools.len()];
    let mut used = HashSet::from([DISPATCHER.to_owned()]);
    let mut same_named: HashMap<&str, usize> = HashMap::new();
    for (_, tool) in &tools {
        *same_named.entry(&tool.name).or_default() += 1;
    }
    // A plain tool keeps its own name even if a namespaced one flattens to the same.
    tools.sort_by_key(|(_, tool)| tool.namespace.is_some());
    for (index, tool) in tools {
        // Instructions call a server's tool by its own name, so the server is named only where two tools share that.
        let is_bare = tool.kind == ToolKind::Server && same_named.get(tool.name.as_str()) == Some(&1);
        let mut name = join(tool.namespace.as_deref().filter(|_| !is_bare).unwrap_or_default(), &tool.name);
        let mut attempt = 0;
        while name.len() > MAX_CHARS || !name.chars().all(is_legal) || is_reserved(&name) || used.contains(&name) {
            // A vendor may reserve a whole prefix.
            let prefix = if attempt == 0 { "" } else { "app_" };
            name = alias(prefix, tool, attempt);
            attempt += 1;
        }
        used.insert(name.clone());
        names[index] = name;
    }
    names
}

/// Makes a name from as much of the tool's name as fits, then of its namespace, and a digest of both.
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
