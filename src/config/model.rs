//! The checked settings of one model.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::history::HistoryMode;
use crate::model::Language;

#[derive(Clone)]
pub(crate) struct ModelSettings {
    pub(crate) backend: String,
    pub(crate) target: String,
    /// The setting that gave the target, for errors.
    pub(crate) target_setting: String,
    pub(crate) instructions: String,
    /// The tools that every turn has, in the form of a request's `tools`.
    pub(crate) client_tools: Vec<Value>,
    /// The names of other models, whose backends and targets answer when this one's cannot.
    pub(crate) fallbacks: Vec<String>,
    /// The names of the servers whose tools every turn has.
    pub(crate) mcp_servers: Vec<String>,
    /// The names of the stores that a turn searches if its request names none.
    pub(crate) vector_stores: Vec<String>,
    pub(crate) tools: ToolsMode,
    /// If it is unset, only those are dropped that the answer can do without.
    pub(crate) hosted_tools: Option<HostedToolsMode>,
    /// What its `agent_file` has that the bridge does not use.
    pub(crate) ignored_keys: Vec<String>,
    pub(crate) remember_tools: bool,
    pub(crate) max_tool_rounds: u32,
    pub(crate) max_message_chars: usize,
    /// In tokens, if the operator states it.
    pub(crate) context_length: Option<u64>,
    /// The language of the headings and corrections that the bridge writes.
    pub(crate) language: Language,
    pub(crate) usage: UsageMode,
    pub(crate) history: Option<HistoryMode>,
    /// The vendor's own options, by backend kind.
    pub(crate) extensions: Map<String, Value>,
    /// Where it was defined, for errors.
    pub(crate) place: String,
}

/// What a turn's usage is where the vendor gives no counts.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UsageMode {
    #[default]
    Estimated,
    /// It is left out.
    Reported,
}

/// What becomes of a hosted tool that neither the bridge nor the vendor runs.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HostedToolsMode {
    Drop,
    Refuse,
}

/// How a request's tools reach the model.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolsMode {
    /// As the vendor's own tools. They are refused where it would ignore them.
    #[default]
    Native,
    /// As text in its messages. The model writes its calls as text too.
    Prompt,
    /// Not at all.
    Drop,
}

impl ModelSettings {
    pub(super) fn new(backend: &str, target: &str, target_setting: String) -> Self {
        Self {
            backend: backend.to_owned(),
            target: target.to_owned(),
            place: target_setting.clone(),
            target_setting,
            instructions: String::new(),
            client_tools: Vec::new(),
            fallbacks: Vec::new(),
            mcp_servers: Vec::new(),
            vector_stores: Vec::new(),
            tools: ToolsMode::default(),
            hosted_tools: None,
            ignored_keys: Vec::new(),
            remember_tools: true,
            max_tool_rounds: 100,
            max_message_chars: 400_000,
            context_length: None,
            language: Language::default(),
            usage: UsageMode::default(),
            history: None,
            extensions: Map::new(),
        }
    }
}
