//! Modules depend on each other one way, in the order of the table in `docs/architecture.md`.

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
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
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
    for module in ["engine", "model", "services"] {
        assert_never_mentions(module, &vendors);
        assert_never_mentions(module, &["crate::api", "\"maiagent", "\"rebyte", "\"response.", "\"chat.completion"]);
    }
    assert_never_mentions("model", &["hyper", "tokio"]);
}

#[test]
fn the_front_ends_know_neither_each_other_nor_the_vendors() {
    assert_never_mentions("api/chat", &["responses::"]);
    assert_never_mentions("api/responses", &["chat::"]);
    assert_never_mentions("api/common", &["chat::", "responses::"]);
    assert_never_mentions("api", &["crate::vendors"]);
    assert_never_mentions("store", &["crate::vendors"]);
}
