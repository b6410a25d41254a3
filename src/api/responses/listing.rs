//! Lists of items: the query that asks for a page, and the page.

use hyper::Uri;
use serde_json::{Value, json};

use super::output::{ItemStatus, OutputItem};
use super::query_parameter;
use crate::model::{Attachment, Content, Error, Item, Message, Part, Role, ToolKind, quoted};
use crate::services::{ItemPage, Paging, ShownItem};

pub(super) fn paging(uri: &Uri) -> Result<Paging, Error> {
    let oldest_first = match query_parameter(uri, "order").as_deref() {
        None | Some("desc") => false,
        Some("asc") => true,
        Some(other) => return Err(Error::invalid("order", format!("{} is neither asc nor desc", quoted(other)))),
    };
    let limit = match query_parameter(uri, "limit").map(|limit| limit.parse()) {
        None => 20,
        Some(Ok(limit @ 1..=100)) => limit,
        Some(_) => return Err(Error::invalid("limit", "write a whole number from 1 to 100")),
    };
    Ok(Paging { after: query_parameter(uri, "after"), limit, oldest_first })
}

pub(super) fn page(ItemPage { items, has_more }: &ItemPage) -> Value {
    let first_id = items.first().map(|item| &item.id);
    let last_id = items.last().map(|item| &item.id);
    let mut page =
        json!({"object": "list", "data": null, "first_id": first_id, "last_id": last_id, "has_more": has_more});
    // Moved in afterwards, since the macro would copy every file.
    page["data"] = items.iter().map(item).collect();
    page
}

/// Shows any item of a history, whether it was input or output.
pub(super) fn item(shown: &ShownItem) -> Value {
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
    let inline = || shown.files.get(&file.digest).map(|bytes| file.data_url(bytes));
    let url = file.url.clone().or_else(inline);
    if file.is_image() {
        return json!({"type": "input_image", "image_url": url, "detail": file.detail.as_deref().unwrap_or("auto")});
    }
    let field = if file.url.is_some() { "file_url" } else { "file_data" };
    json!({"type": "input_file", "filename": file.filename, field: url})
}
