//! Plays a model that has been given its tools by prompt, at any of the vendors.

use serde_json::json;

use super::Beat;

/// Stands for the nonce in the text of a beat.
pub const NONCE: &str = "{NONCE}";

/// What a message has told the model in words.
pub(super) struct Prompted {
    nonce: String,
    pub(super) tools: Vec<String>,
}

impl Prompted {
    /// Reads the English reminder of the tools. A message without one may still show the nonce in a result.
    pub(super) fn of(heard: &str) -> Option<Self> {
        let reminder = heard.rsplit_once("The application's tools are: ").map(|(_, reminder)| reminder);
        let (_, after_label) = match reminder {
            Some(reminder) => reminder.split_once("```tool_call_")?,
            None => heard.rsplit_once("```tool_result_")?,
        };
        let names = reminder.and_then(|reminder| reminder.split('.').next());
        Some(Self {
            nonce: after_label.chars().take_while(char::is_ascii_alphanumeric).collect(),
            tools: names.into_iter().flat_map(|names| names.split(", ")).map(str::to_owned).collect(),
        })
    }

    /// Writes each call as text, in two pieces that split its label.
    pub(super) fn play(&self, beats: Vec<Beat>) -> Vec<Beat> {
        let nonce = &self.nonce;
        let as_text = |beat| match beat {
            Beat::Call { name, input, .. } => {
                let rest = format!("call_{nonce}\n{{\"name\": {}, \"arguments\": {input}}}\n```", json!(name));
                vec![Beat::Text("\n```tool_".to_owned()), Beat::Text(rest)]
            }
            Beat::Text(text) => vec![Beat::Text(text.replace(NONCE, nonce))],
            Beat::Reasoning(text) => vec![Beat::Reasoning(text.replace(NONCE, nonce))],
            beat => vec![beat],
        };
        beats.into_iter().flat_map(as_text).collect()
    }
}
