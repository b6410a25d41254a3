//! Any item of a history as the wire lists it, and the pages of such a list.

use std::collections::HashMap;
use std::fmt::Display;

use bytes::Bytes;
use serde_json::{Value, json};

use super::output::{ItemStatus, OutputItem};
use crate::digest::Digest;
use crate::error::{Error, quoted};
use crate::id::TurnId;
use crate::item::{Call, Content, Item, Message, Output, Part, Role, ToolKind};

/// The bytes of inline attachments.
pub(crate) type Files = HashMap<Digest, Bytes>;

pub(crate) fn listed_id(turn: TurnId, item: &Item, place: impl Display) -> String {
    let prefix = match item {
        Item::Message(Message { sealed: Some(_), .. }) => "cmp",
        Item::Message(_) => "msg",
        Item::Call(call) => match call.tool.kind {
            ToolKind::Function => "fc",
            ToolKind::Custom => "ctc",
            ToolKind::Search => "tsc",
        },
        Item::Output(_) => "fco",
        Item::Reasoning(_) => "rs",
        Item::Hosted(hosted) if !hosted.text("id").is_empty() => return hosted.text("id").to_owned(),
        Item::Hosted(_) => "item",
    };
    turn.item_id(prefix, place)
}

/// An output has the type that goes with its call, which is looked for in `calls`.
pub(crate) fn listed(id: &str, item: &Item, calls: &[&Call], files: &Files) -> Value {
    let mut listed = match item {
        Item::Message(Message { role, content, sealed: None, .. }) if *role != Role::Assistant => {
            json!({"type": "message", "role": role, "content": parts(content, files), "status": "completed"})
        }
        Item::Output(output) => self::output(output, calls, files),
        _ => json!(OutputItem { turn: TurnId::from_bytes([0; 16]), index: 0, item, status: ItemStatus::Completed }),
    };
    listed["id"] = json!(id);
    listed
}

fn output(Output { call_id, content }: &Output, calls: &[&Call], files: &Files) -> Value {
    let output = if let [Part::Text(text)] = content.0.as_slice() { json!(text) } else { parts(content, files) };
    let kind = match calls.iter().rfind(|call| call.call_id == *call_id).map(|call| call.tool.kind) {
        Some(ToolKind::Custom) => "custom_tool_call_output",
        _ => "function_call_output",
    };
    json!({"type": kind, "call_id": call_id, "output": output, "status": "completed"})
}

fn parts(content: &Content, files: &Files) -> Value {
    let part = |part: &Part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Attachment(file) => {
            let url = file.url.clone().or_else(|| files.get(&file.digest).map(|bytes| file.data_url(bytes)));
            let field = if file.url.is_some() { "file_url" } else { "file_data" };
            match file.is_image() {
                true => {
                    json!({"type": "input_image", "image_url": url, "detail": file.detail.as_deref().unwrap_or("auto")})
                }
                false => json!({"type": "input_file", "filename": file.filename, field: url}),
            }
        }
    };
    content.0.iter().map(part).collect()
}

pub(crate) struct Paging {
    after: Option<String>,
    pub(crate) limit: usize,
    ascending: bool,
}

impl Paging {
    pub(crate) const ALL: Self = Self { after: None, limit: usize::MAX, ascending: true };

    pub(crate) fn parse(query: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let limit =
            query("limit").map_or(Some(20), |limit| limit.parse().ok().filter(|limit| (1..=100).contains(limit)));
        let ascending = match query("order").as_deref() {
            None | Some("desc") => false,
            Some("asc") => true,
            Some(other) => return Err(Error::invalid("order", format!("{} is neither asc nor desc", quoted(other)))),
        };
        let limit = limit.ok_or_else(|| Error::invalid("limit", "write a whole number from 1 to 100"))?;
        Ok(Self { after: query("after"), limit, ascending })
    }

    /// The items from the cursor on, in the order asked for. `all` is oldest first.
    pub(crate) fn rest<'a, T>(&self, all: &'a [T], id: impl Fn(&T) -> &str) -> Result<Vec<&'a T>, Error> {
        let mut items: Vec<&T> = if self.ascending { all.iter().collect() } else { all.iter().rev().collect() };
        if let Some(after) = &self.after {
            let cursor = items.iter().rposition(|item| id(item) == after);
            items.drain(
                ..=cursor
                    .ok_or_else(|| Error::not_found("after", format!("no item here has the id {}", quoted(after))))?,
            );
        }
        Ok(items)
    }

    pub(crate) fn page(data: Vec<Value>, has_more: bool) -> Value {
        let [first, last] = [data.first(), data.last()].map(|item| item.map(|item| item["id"].clone()));
        let mut page =
            json!({"object": "list", "data": null, "first_id": first, "last_id": last, "has_more": has_more});
        page["data"] = data.into();
        page
    }
}
