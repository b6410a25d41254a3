//! A history's items, as lists show them.

use serde_json::{Value, json};

use super::output::{ItemStatus, OutputItem};
use crate::api::common::paging;
use crate::model::{Attachment, Content, Item, Message, Part, Role, ToolKind};
use crate::services::{ItemPage, ShownItem};

pub(super) fn page(ItemPage { items, has_more }: &ItemPage) -> Value {
    paging::page(items.iter().map(item).collect(), *has_more)
}

/// Shows any item of a history, whether it was input or output.
pub(in crate::api) fn item(shown: &ShownItem) -> Value {
    let mut item = match &shown.item {
        Item::Message(Message { role, content, encrypted_summary: None, .. }) if *role != Role::Assistant => {
            json!({"type": "message", "role": role, "content": parts(content, shown), "status": "completed"})
        }
        Item::Output(output) => {
            let kind = match shown.answers {
                Some(ToolKind::Custom) => "custom_tool_call_output",
                _ => "function_call_output",
            };
            let value = match output.content.0.as_slice() {
                [Part::Text(text)] => json!(text),
                _ => parts(&output.content, shown),
            };
            json!({"type": kind, "call_id": output.call_id, "output": value, "status": "completed"})
        }
        item => json!(OutputItem { id: shown.id.clone(), item, status: ItemStatus::Completed }),
    };
    item["id"] = json!(shown.id);
    if let Item::Message(Message { name: Some(name), .. }) = &shown.item {
        item["name"] = json!(name);
    }
    item
}

fn parts(content: &Content, shown: &ShownItem) -> Value {
    let part = |part: &Part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Attachment(file) => attachment(file, shown),
    };
    content.0.iter().map(part).collect()
}

fn attachment(file: &Attachment, shown: &ShownItem) -> Value {
    if let Some(id) = file.file_id {
        return match file.is_image() {
            true => json!({"type": "input_image", "file_id": id, "detail": file.detail.as_deref().unwrap_or("auto")}),
            false => json!({"type": "input_file", "file_id": id, "filename": file.filename}),
        };
    }
    let inline = || shown.files.get(&file.digest).map(|bytes| file.data_url(bytes));
    let url = file.url.clone().or_else(inline);
    if file.is_image() {
        return json!({"type": "input_image", "image_url": url, "detail": file.detail.as_deref().unwrap_or("auto")});
    }
    let field = if file.url.is_some() { "file_url" } else { "file_data" };
    json!({"type": "input_file", "filename": file.filename, field: url})
}
