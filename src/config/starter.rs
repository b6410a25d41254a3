//! The text of the file that `init` writes. It serves what the variables alone would, and holds no key.

use super::environment::{BACKEND, BASE_URL};
use super::{Config, ToolsMode};
use crate::env::variable;
use crate::history::HistoryMode;

/// One of an account's assistants.
pub(crate) struct Assistant {
    /// No other assistant has it.
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) ignores_tools: bool,
    pub(crate) shares_memory: bool,
}

/// Writes the file for a configuration that was made from variables.
pub(crate) fn starter_file(config: &Config, assistants: &[Assistant]) -> Result<String, String> {
    let mut sections = vec![HEADING.to_owned()];
    if let ([only], Some(_)) = (assistants, &config.default_model) {
        sections.push(format!("default_model = {} # It answers for any other name too.", toml_string(&only.name)));
    }
    sections.push(backend(config)?);
    let tools = config.any_chatbot.as_ref().map(|settings| settings.tools).unwrap_or_default();
    sections.push(defaults(tools, config.any_chatbot.as_ref().and_then(|settings| settings.history)));
    sections.extend(assistants.iter().map(|assistant| model(assistant, tools)));
    Ok(sections.join("\n\n") + "\n")
}

fn backend(config: &Config) -> Result<String, String> {
    let mut lines = vec![format!("[backends.{BACKEND}]"), r#"kind = "maiagent""#.to_owned()];
    // Without this line, a shell that lacks the variable would send a private deployment's key to the hosted service.
    if let Some(backend) = config.backends.get(BACKEND).filter(|_| variable(BASE_URL).is_some()) {
        if !backend.query.is_empty() {
            return Err(format!(
                "{BASE_URL} has a query, which may be a key; run init without it, and add it to base_url afterwards"
            ));
        }
        lines.push(format!("base_url = {}", toml_string(&backend.base_url)));
    }
    lines.push(r#"api_key_env = "MAIAGENT_API_KEY" # The name of the variable, not the key."#.to_owned());
    Ok(lines.join("\n"))
}

fn defaults(tools: ToolsMode, history: Option<HistoryMode>) -> String {
    let mut lines = vec![
        "[defaults] # Settings for every model that does not have its own.",
        r#"# language = "zh-TW" # Write the bridge's headings for the model in Traditional Chinese."#,
    ];
    lines.extend(match tools {
        ToolsMode::Native => None,
        ToolsMode::Prompt => Some(r#"tools = "prompt""#),
        ToolsMode::Drop => Some(r#"tools = "drop""#),
    });
    lines.extend(history.map(|history| match history {
        HistoryMode::Tolerant => r#"history = "tolerant""#,
        HistoryMode::Exact => r#"history = "exact""#,
    }));
    lines.join("\n")
}

fn model(assistant: &Assistant, default_tools: ToolsMode) -> String {
    let mut lines = vec![
        format!("[models.{}]", toml_string(&assistant.name)),
        format!(r#"backend = "{BACKEND}""#),
        format!("target = {}", toml_string(&assistant.id)),
    ];
    if assistant.ignores_tools {
        lines.push("# This assistant is outside Agent mode, so MaiAgent ignores a client's tools.".to_owned());
    }
    // Tools by prompt would become a part of the assistant's search query, and some applications send tools unasked.
    if assistant.ignores_tools && default_tools == ToolsMode::Native {
        lines.push(r#"tools = "drop" # It answers without them. "prompt" describes them in its messages."#.to_owned());
    }
    if assistant.shares_memory {
        lines.push(SHARED_MEMORY.to_owned());
    }
    lines.join("\n")
}

/// TOML's own writer may choose a multi-line string, which cannot be a key. JSON's strings are TOML's basic ones.
fn toml_string(text: &str) -> String {
    crate::json::text(&text)
}

const HEADING: &str = "\
# Clients put a name from a [models.NAME] table in `model`. Rename the tables as you like, and delete those that
# nobody should reach. `responses-bridge schema` describes every setting.";

const SHARED_MEMORY: &str = r#"# Its cross-conversation search is on, so turns that may be different people's are refused. Choose one:
# maiagent.contacts_inbox = "INBOX_ID" # Give each end user a memory of their own.
# maiagent.shared_memory = true # Let everybody share one."#;
