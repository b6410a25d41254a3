//! Turns a tool's result into content that every vendor can be given: text and images.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Attachment, Blob, CallFailure, Content, Part};

pub(crate) struct CallOutcome {
    pub(crate) result: Result<Content, CallFailure>,
    /// The bytes of the images in the result.
    pub(crate) files: Vec<Blob>,
}

/// A field may have any type, so that a malformed one does not fail the whole result.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ToolResult {
    content: Value,
    structured_content: Option<Box<RawValue>>,
    is_error: Value,
    result_type: Option<String>,
}

impl CallOutcome {
    pub(crate) fn failed(failure: CallFailure) -> Self {
        Self { result: Err(failure), files: Vec::new() }
    }

    /// Reads a result. `max_text_bytes` limits its text, and its images are limited only as they arrive.
    pub(super) fn read(result: &RawValue, max_text_bytes: usize) -> Self {
        let Ok(result) = serde_json::from_str::<ToolResult>(result.get()) else {
            return Self::unusable("the server's result is not MCP".to_owned());
        };
        if result.result_type.is_some_and(|kind| kind != "complete") {
            return Self::unusable(
                "the tool asks for more input or starts a task, and the bridge supports neither".to_owned(),
            );
        }
        let blocks = match result.content {
            Value::Array(blocks) => blocks,
            Value::Null => Vec::new(),
            block => vec![block],
        };
        let mut content = Content::default();
        let mut files = Vec::new();
        for block in &blocks {
            match image(block) {
                Some((attachment, file)) => {
                    content.0.push(Part::Attachment(attachment));
                    files.push(file);
                }
                None => content.0.push(Part::Text(text(block).into())),
            }
        }
        if let Some(structured) = result.structured_content.filter(|structured| !is_repeated(structured, &content)) {
            content.0.push(Part::Text(structured.get().into()));
        }

        let bytes = content.text().len();
        if bytes > max_text_bytes || files.len() > MAX_IMAGES {
            let message = format!(
                "the tool ran, but its result of {bytes} bytes and {} images passes the limit of {max_text_bytes} bytes \
                 (limits.tool_result_size) or {MAX_IMAGES} images",
                files.len()
            );
            return Self::unusable(message);
        }
        let result = if result.is_error == true { Err(CallFailure::Tool(content)) } else { Ok(content) };
        Self { result, files }
    }

    fn unusable(message: String) -> Self {
        Self::failed(CallFailure::Protocol { code: CallFailure::INTERNAL_ERROR, message })
    }
}

/// Reads a block that is an image, or a resource that holds one.
fn image(block: &Value) -> Option<(Attachment, Blob)> {
    let source = block.get("resource").unwrap_or(block);
    let media_type = source["mimeType"].as_str()?;
    let extension = media_type.strip_prefix("image/").filter(|kind| ["png", "jpeg", "gif", "webp"].contains(kind))?;
    let data = source["data"].as_str().or(source["blob"].as_str())?;
    let file = Blob::new(BASE64_STANDARD.decode(data).ok().filter(|bytes| !bytes.is_empty())?);
    let attachment = Attachment {
        digest: file.digest,
        filename: format!("image-{}.{extension}", file.digest.short()),
        media_type: media_type.to_owned(),
        url: None,
        file_id: None,
        detail: None,
    };
    Some((attachment, file))
}

/// Returns a block's text. A link, a sound or another file is described by its fields, without its bytes.
fn text(block: &Value) -> String {
    let source = block.get("resource").unwrap_or(block);
    if let Some(text) = source["text"].as_str().or(block.as_str()) {
        return text.to_owned();
    }
    let mut described = source.clone();
    for field in ["data", "blob"] {
        if let Some(bytes) = described.get_mut(field) {
            *bytes = "(left out: only text and images reach the model)".into();
        }
    }
    described.to_string()
}

/// Servers are told to repeat a structured result as text. The Python SDK wraps one that is no object in `result`.
fn is_repeated(structured: &RawValue, content: &Content) -> bool {
    let structured: &Value = &serde_json::from_str(structured.get()).unwrap_or_default();
    let text = content.text();
    let is_written =
        |value: &Value| *value == *text || serde_json::from_str::<Value>(&text).is_ok_and(|read| read == *value);
    let wrapped = structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("result"));
    is_written(structured) || wrapped.is_some_and(is_written)
}

const MAX_IMAGES: usize = 16;
