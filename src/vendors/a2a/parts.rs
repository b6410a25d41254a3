//! The parts of messages and artifacts. Either version's shape is read anywhere, since LangGraph mixes them.

use serde_json::{Value, json};

use super::agent::Version;
use crate::model::Attachment;
use crate::vendors::common::inline::Inlined;

/// What a list of parts holds.
#[derive(Default)]
pub(super) struct Parts {
    /// With a Markdown link for each file.
    pub(super) text: String,
    pub(super) data: Vec<Value>,
}

impl Parts {
    /// Reads the parts of a message or an artifact.
    pub(super) fn of(holder: &Value) -> Self {
        let mut read = Self::default();
        for part in list(holder) {
            let metadata = &part["metadata"];
            // ADK shows its model's thoughts and its own calls as parts.
            if metadata["adk_thought"] == true || metadata["adk_type"].is_string() {
                continue;
            }
            if let Some(text) = part["text"].as_str() {
                read.text.push_str(text);
            } else if !part["data"].is_null() {
                read.data.push(part["data"].clone());
            } else if let Some(link) = link(part) {
                read.text += &if read.text.is_empty() { link } else { format!("\n\n{link}") };
            }
        }
        read
    }
}

pub(super) fn list(holder: &Value) -> impl Iterator<Item = &Value> {
    holder["parts"].as_array().into_iter().flatten()
}

/// Writes a file as a link. One that came as bytes gets a data URL, since an answer has no other place for it.
fn link(part: &Value) -> Option<String> {
    let field = |in_1_0: &str, in_0_3: &str| part[in_1_0].as_str().or(part["file"][in_0_3].as_str());
    let media_type = field("mediaType", "mimeType").unwrap_or("application/octet-stream");
    let inline = || Some(format!("data:{media_type};base64,{}", field("raw", "bytes")?));
    let url = field("url", "uri").map(str::to_owned).or_else(inline)?;
    let url = url.replace(' ', "%20").replace('(', "%28").replace(')', "%29").replace(char::is_control, "");
    let name = field("filename", "name").unwrap_or("file").replace(|c: char| c.is_control() || "[]\\".contains(c), "_");
    let mark = if media_type.starts_with("image/") { "!" } else { "" };
    Some(format!("{mark}[{name}]({url})"))
}

/// Writes a user's words and files. Text files join the words, since LangGraph keeps only the last of several texts.
pub(super) fn write(text: &str, files: &[&Attachment], inlined: &Inlined, version: Version) -> Vec<Value> {
    let mut text = text.to_owned();
    for file in files.iter().filter(|file| file.is_text()) {
        text += &format!("\n\n{}", inlined.text(file));
    }
    let mut parts = vec![version.either(json!({"kind": "text", "text": text}), json!({"text": text}))];
    for file in files.iter().filter(|file| !file.is_text()) {
        let Attachment { filename, media_type, .. } = file;
        let bytes = inlined.base64(file);
        parts.push(match version {
            Version::V0_3 => {
                json!({"kind": "file", "file": {"bytes": bytes, "mimeType": media_type, "name": filename}})
            }
            Version::V1_0 => json!({"raw": bytes, "mediaType": media_type, "filename": filename}),
        });
    }
    parts
}

pub(super) fn write_data(data: &Value, version: Version) -> Value {
    version.either(json!({"kind": "data", "data": data}), json!({"data": data}))
}
