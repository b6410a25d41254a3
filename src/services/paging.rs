//! Shows a history as items with stable ids, a page at a time.

use std::collections::HashMap;

use bytes::Bytes;

use super::Services;
use super::listing::{ItemCursor, Listing};
use crate::model::{Digest, Error, Item, MAX_OPEN_CALLS, ToolKind, TurnId, quoted};
use crate::quota::memory;
use crate::store::{Listed, StoreError};

pub(crate) struct Paging {
    /// The id of the item after which the page starts.
    pub(crate) after: Option<String>,
    pub(crate) limit: usize,
    pub(crate) oldest_first: bool,
}

pub(crate) struct ItemPage {
    pub(crate) items: Vec<ShownItem>,
    pub(crate) has_more: bool,
}

/// An item with all that it takes to show it.
pub(crate) struct ShownItem {
    pub(crate) id: String,
    pub(crate) item: Item,
    /// For a tool's output, the kind of tool that was called, if the history has the call.
    pub(crate) answers: Option<ToolKind>,
    /// The bytes of its inline attachments.
    pub(crate) files: HashMap<Digest, Bytes>,
}

/// Reads pages from one listing.
pub(super) struct Pager<'a> {
    services: Services<'a>,
    listing: Listing<'a>,
    /// The calls that have been seen so far, by their ids.
    tool_kinds: HashMap<String, ToolKind>,
    /// The earliest item that has been seen, and how many more may be read before it in search of calls.
    earliest: ItemCursor,
    look_back: usize,
}

impl Services<'_> {
    /// Lists everything that the model had before it gave this response.
    pub(crate) async fn input_items(self, id: TurnId, paging: &Paging) -> Result<ItemPage, Error> {
        let Some(record) = self.store.response(self.tenant, id).await? else {
            self.status(id).await?;
            return Err(Error::invalid("", "a background response lists its input once it has finished"));
        };
        Pager::new(self, Listing::of_input(self, record).await?).page(paging).await
    }
}

impl<'a> Pager<'a> {
    pub(super) fn new(services: Services<'a>, listing: Listing<'a>) -> Self {
        Self { services, listing, tool_kinds: HashMap::new(), earliest: ItemCursor::END, look_back: MAX_LOOK_BACK }
    }

    pub(super) async fn page(mut self, paging: &Paging) -> Result<ItemPage, Error> {
        let start = match &paging.after {
            None if paging.oldest_first => ItemCursor::START,
            None => ItemCursor::END,
            Some(id) => {
                // If several items have this id, the page starts beyond them all, so that paging always ends.
                let cursors = self.listing.find(id).await?;
                let cursor = if paging.oldest_first {
                    cursors.last().map(|cursor| cursor.next())
                } else {
                    cursors.first().copied()
                };
                cursor.ok_or_else(|| Error::not_found("after", format!("no item here has the id {}", quoted(id))))?
            }
        };
        self.page_from(start, paging.limit, paging.oldest_first).await
    }

    /// Returns the items from this cursor on, or those before it. A page with large items ends early.
    pub(super) async fn page_from(
        mut self,
        mut from: ItemCursor,
        limit: usize,
        oldest_first: bool,
    ) -> Result<ItemPage, Error> {
        let mut items = Vec::new();
        let mut bytes = 0;
        loop {
            let next = if oldest_first {
                self.listing.first_from(from).await?
            } else {
                self.listing.last_before(from).await?
            };
            let Some(cursor) = next.filter(|_| items.len() < limit && bytes <= MAX_PAGE_BYTES) else {
                return Ok(ItemPage { items, has_more: next.is_some() });
            };
            let Listed { id, item } = self.listing.get(cursor).await?.ok_or(StoreError::Gone)?.clone();
            let text_bytes = crate::json::bytes(&item).len();
            memory::charge(text_bytes).await?;
            let files = self.files_of(&item).await?;
            bytes += text_bytes + files.values().map(Bytes::len).sum::<usize>();
            let answers = self.answered_kind(&item, cursor).await?;
            items.push(ShownItem { id, item, answers, files });
            from = if oldest_first { cursor.next() } else { cursor };
        }
    }

    async fn files_of(&self, item: &Item) -> Result<HashMap<Digest, Bytes>, StoreError> {
        let Services { store, tenant, .. } = self.services;
        let mut files = HashMap::new();
        // A tool's images are not shown.
        if item.as_server_item().is_some() {
            return Ok(files);
        }
        for file in item.attachments().filter(|file| file.url.is_none() && file.file_id.is_none()) {
            files.insert(file.digest, store.required_blob(tenant, file.digest).await?);
        }
        Ok(files)
    }

    /// Looks back from an output to its call, which stands in the same round.
    async fn answered_kind(&mut self, item: &Item, cursor: ItemCursor) -> Result<Option<ToolKind>, StoreError> {
        self.earliest = self.earliest.min(cursor);
        if let Item::Call(call) = item {
            self.tool_kinds.insert(call.call_id.clone(), call.tool.kind);
        }
        let Item::Output(output) = item else { return Ok(None) };
        while self.look_back > 0 && !self.tool_kinds.contains_key(&output.call_id) {
            let Some(earlier) = self.listing.last_before(self.earliest).await? else {
                self.look_back = 0;
                break;
            };
            if let Some(Listed { item: Item::Call(call), .. }) = self.listing.get(earlier).await? {
                self.tool_kinds.entry(call.call_id.clone()).or_insert(call.tool.kind);
            }
            self.earliest = earlier;
            self.look_back -= 1;
        }
        Ok(self.tool_kinds.get(&output.call_id).copied())
    }
}

/// The calls and outputs of the largest round, beyond the largest page.
const MAX_LOOK_BACK: usize = 2 * MAX_OPEN_CALLS + 100;
const MAX_PAGE_BYTES: usize = 32 << 20;
