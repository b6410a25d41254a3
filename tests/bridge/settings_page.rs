//! The manual's list of settings, which is written from the configuration's schema.

use crate::rig::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/settings.md");
const FIRST_HEADING: &str = "## Top level\n";

#[tokio::test]
async fn the_manual_lists_every_setting_of_the_schema() {
    let printed = run(command(&std::env::temp_dir()).arg("schema")).await.1;
    let schema: Value = serde_json::from_str(&printed).unwrap();
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(FIRST_HEADING).unwrap();

    let current = format!("{introduction}{FIRST_HEADING}{}", section("", &schema));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "docs/reference/settings.md is stale; run UPDATE_DOCS=1 cargo test");
}

/// Lists a table's plain settings, and then each table inside it under a heading of its own.
fn section(prefix: &str, table: &Value) -> String {
    let mut rows = String::from("\n| Setting | Value | Default | Meaning |\n|---|---|---|---|\n");
    let mut inner_sections = String::new();
    for (name, setting) in table["properties"].as_object().unwrap() {
        let meaning = setting["description"].as_str().unwrap().replace('\n', " ");
        if let Some((suffix, inner)) = inner_table(setting) {
            let path = format!("{prefix}{name}{suffix}");
            inner_sections += &format!("\n## `[{path}]`\n\n{meaning}\n");
            // Its settings are those of a model.
            if name != "defaults" {
                inner_sections += &section(&format!("{path}."), inner);
            }
        } else {
            rows += &format!("| `{name}` | {} | {} | {meaning} |\n", values(setting).join(", "), default(table, name));
        }
    }
    rows + &inner_sections
}

/// The table that a setting is, or of which it holds one under each name.
fn inner_table(setting: &Value) -> Option<(&str, &Value)> {
    let candidates = [("", setting), (".NAME", &setting["additionalProperties"])];
    candidates.into_iter().find(|(_, table)| table["properties"].is_object())
}

fn values(setting: &Value) -> Vec<String> {
    if let Some(choices) = setting["anyOf"].as_array().or(setting["oneOf"].as_array()) {
        return choices.iter().flat_map(values).collect();
    }
    if let Some(words) = setting["enum"].as_array() {
        return words.iter().map(|word| format!("`{word}`")).collect();
    }
    if let Some(word) = setting.get("const") {
        return vec![format!("`{word}`")];
    }
    let kind = match setting["type"].as_str() {
        Some("string") if setting["pattern"].is_string() => "duration".to_owned(),
        Some("array") => format!("list of {}", values(&setting["items"]).join(", ")),
        Some("object") => "table".to_owned(),
        Some(other) => other.to_owned(),
        // Only a size has two types: "32MiB", or a number of bytes.
        None => "size".to_owned(),
    };
    vec![kind]
}

fn default(table: &Value, name: &str) -> String {
    let is_required = table["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
    match table["properties"][name].get("default") {
        Some(value) => format!("`{value}`"),
        None if is_required => "Required".to_owned(),
        None => String::new(),
    }
}
