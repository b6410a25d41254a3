//! Modules depend on each other one way, in the order of the table in `docs/contributing/architecture.md`.

use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The code of a file or of all files in a folder, without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|entry| code(entry)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).map(|line| format!("{line}\n")).collect()
}

#[track_caller]
fn assert_never_mentions<S: AsRef<str> + std::fmt::Debug>(module: &str, words: &[S]) {
    let code = code(&root().join("src").join(module));
    let found: Vec<_> = words.iter().filter(|word| code.contains(word.as_ref())).collect();
    assert!(found.is_empty(), "{module} has {found:?}");
}

#[test]
fn no_module_uses_one_above_it() {
    let page = std::fs::read_to_string(root().join("docs/contributing/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module")).take_while(|line| !line.is_empty());
    let layers: Vec<&str> = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).collect();
    for path in entries(&root().join("src")) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let place = layers.iter().position(|layer| *layer == name);
        assert!(place.is_some() || path.is_file(), "{name} is missing from the table");
        let above = &layers[..place.unwrap_or(if name == "fuzzing" { 0 } else { layers.len() })];
        // A grouped import would hide what it brings.
        let forbidden: Vec<_> =
            above.iter().map(|layer| format!("crate::{layer}")).chain(["use crate::{".to_owned()]).collect();
        assert_never_mentions(path.file_name().unwrap().to_str().unwrap(), &forbidden);
    }
}

#[test]
fn the_engine_and_its_model_know_no_wire_format_and_no_vendor_by_name() {
    let folders = entries(&root().join("src/vendors")).into_iter().filter(|path| path.is_dir());
    let vendors: Vec<_> = folders.map(|path| format!("vendors::{}", path.file_name().unwrap().display())).collect();
    for module in ["engine", "history", "model", "services"] {
        assert_never_mentions(module, &vendors);
        assert_never_mentions(module, &["crate::api", "\"maiagent", "\"rebyte", "\"response.", "\"chat.completion"]);
    }
    assert_never_mentions("model", &["hyper", "tokio"]);
}

#[test]
fn the_front_ends_know_neither_each_other_nor_the_vendors() {
    assert_never_mentions("api/chat", &["responses::", "api::messages"]);
    assert_never_mentions("api/responses", &["chat::", "messages::"]);
    assert_never_mentions("api/messages", &["chat::", "responses::"]);
    assert_never_mentions("api/common", &["chat::", "responses::", "messages::"]);
    assert_never_mentions("api", &["crate::vendors"]);
    assert_never_mentions("store", &["crate::vendors"]);
}

/// Lists a folder's modules, each with the path of its file or folder.
fn modules(folder: &Path) -> Vec<(String, PathBuf)> {
    let named = |path: PathBuf| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path);
    entries(folder).into_iter().map(named).filter(|(name, _)| !["mod", "properties"].contains(&name.as_str())).collect()
}

/// Returns the first name of each path in the code that starts with `prefix`. A path may end in a group of names.
fn names_after(code: &str, prefix: &str) -> Vec<String> {
    let first_name =
        |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_' || *c == '*').collect();
    let after_prefix = code.match_indices(prefix).map(|(at, _)| code.split_at(at + prefix.len()).1);
    let paths = after_prefix.flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split_once("};").unwrap().0.split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_name).filter(|name: &String| !name.is_empty()).collect()
}

/// Lists the modules beside it that a module uses. Inside a folder, only the full path reaches those.
fn siblings_used(path: &Path) -> Vec<String> {
    let parent = path.parent().unwrap().strip_prefix(root().join("src")).unwrap();
    let full_path = format!("crate::{}::", parent.to_str().unwrap().replace('/', "::"));
    let own_file = if path.is_dir() { path.join("mod.rs") } else { path.to_owned() };
    let without_tests = code(&own_file).split("#[cfg(test)]").next().unwrap().to_owned();
    assert!(!code(path).contains("super::super"), "{}", path.display());
    [names_after(&without_tests, "super::"), names_after(&code(path), &full_path)].concat()
}

/// Removes the modules that use no other, until none is left. A circle would remain.
fn assert_has_no_circle(folder: &Path) {
    let modules = modules(folder);
    let mut remaining: Vec<(&String, Vec<String>)> = Vec::new();
    for (name, path) in &modules {
        let mut used = siblings_used(path);
        // What comes through the folder's own `mod.rs` would hide the module that it is from.
        let hidden: Vec<_> = used.iter().filter(|used| modules.iter().all(|(other, _)| other != *used)).collect();
        assert!(hidden.is_empty(), "{} takes {hidden:?} from its parent", path.display());
        used.retain(|other| other != name);
        remaining.push((name, used));
        if path.is_dir() {
            assert_has_no_circle(path);
        }
    }
    while let Some(index) = remaining.iter().position(|(_, used)| used.is_empty()) {
        let (name, _) = remaining.remove(index);
        remaining.iter_mut().for_each(|(_, used)| used.retain(|other| other != name));
    }
    assert!(remaining.is_empty(), "{} has a circle among {remaining:?}", folder.display());
}

#[test]
fn the_engine_and_the_history_have_no_import_circle() {
    for folder in ["engine", "history", "catalog"] {
        assert_has_no_circle(&root().join("src").join(folder));
    }
}

#[test]
fn nothing_in_the_engine_uses_the_turn() {
    for (name, path) in modules(&root().join("src/engine")) {
        assert!(!siblings_used(&path).contains(&"turn".to_owned()), "{name}");
    }
}

#[test]
fn the_history_does_no_io() {
    assert_never_mentions("history", &["async ", "tokio", "std::fs", "std::time", "now_millis", "now_seconds"]);
}
