//! Modules depend on each other one way, in the order of the table in `docs/architecture.md`.

use std::path::Path;

fn source(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn no_module_uses_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = source(&root.join("docs/architecture.md"));
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module")).take_while(|line| !line.is_empty());
    let layers: Vec<&str> = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).collect();
    for path in std::fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, text) = (path.file_stem().unwrap().to_str().unwrap(), source(&path));
        let place = layers.iter().position(|layer| *layer == name);
        assert!(place.is_some() || path.is_file(), "{name} is missing from the table");
        let above = &layers[..place.unwrap_or(if name == "fuzzing" { 0 } else { layers.len() })];
        let used: Vec<_> = above.iter().filter(|layer| text.contains(&format!("crate::{layer}"))).collect();
        assert!(used.is_empty(), "{name} uses {used:?}");
    }
}
