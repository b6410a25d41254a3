//! Lists a history as items with lasting ids, a page at a time.

use std::collections::HashMap;

use bytes::Bytes;

use super::Services;
use crate::engine::history::SystemMessages;
use crate::model::{Digest, Error, Item, ToolKind, TurnId, quoted};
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

impl Paging {
    pub(super) const ALL: Self = Self { after: None, limit: usize::MAX, oldest_first: true };

    /// Returns the items from the cursor on, in the order asked for.
    fn rest<'a>(&self, oldest_first: &'a [Listed]) -> Result<Vec<&'a Listed>, Error> {
        let mut items: Vec<&Listed> = oldest_first.iter().collect();
        if !self.oldest_first {
            items.reverse();
        }
        let Some(after) = &self.after else { return Ok(items) };
        match items.iter().rposition(|item| item.id == *after) {
            Some(cursor) => Ok(items.split_off(cursor + 1)),
            None => Err(Error::not_found("after", format!("no item here has the id {}", quoted(after)))),
        }
    }
}

impl Services<'_> {
    /// Lists everything that the model had before it gave this response.
    pub(crate) async fn input_items(self, id: TurnId, paging: &Paging) -> Result<ItemPage, Error> {
        let Some(record) = self.store.response(self.tenant, id).await? else {
            self.status(id).await?;
            return Err(Error::invalid("", "a background response lists its input once it has finished"));
        };
        let output_count = record.transcript.map_or(0, |transcript| transcript.output.len());
        let mut items = self.items_through(id).await?;
        items.truncate(items.len().saturating_sub(output_count));
        self.page(&items, &items, paging).await
    }

    /// Returns the items from the start of a history to the end of this turn's output.
    pub(super) async fn items_through(self, turn: TurnId) -> Result<Vec<Listed>, StoreError> {
        let lineage = self.store.lineage(self.tenant, turn).await?;
        let (Some(first), Some(last)) = (lineage.first(), lineage.last()) else { return Err(StoreError::Gone) };
        let mut items = Vec::new();

        let system_messages = SystemMessages::load(self.store, self.tenant, &last.inherited).await?;
        for (index, message) in system_messages.leading().iter().enumerate() {
            let item = Item::Message(message.clone());
            items.push(Listed { id: item.id(first.id, format_args!("g{index}")), item });
        }
        for record in lineage {
            let Some(transcript) = record.transcript else { continue };
            let mut given_ids: HashMap<usize, String> = transcript.input_ids.into_iter().collect();
            for (index, item) in transcript.input.into_iter().enumerate() {
                let id = given_ids.remove(&index).unwrap_or_else(|| item.id(record.id, format_args!("i{index}")));
                items.push(Listed { id, item });
            }
            for (index, item) in transcript.output.into_iter().enumerate() {
                items.push(Listed { id: item.id(record.id, index), item });
            }
        }
        Ok(items)
    }

    /// Returns one page of `listed`, which is a part of `history`. A page with large files ends early.
    pub(super) async fn page(self, listed: &[Listed], history: &[Listed], paging: &Paging) -> Result<ItemPage, Error> {
        let calls = history.iter().filter_map(|listed| listed.item.as_call());
        let tool_kinds: HashMap<&str, ToolKind> = calls.map(|call| (call.call_id.as_str(), call.tool.kind)).collect();
        let rest = paging.rest(listed)?;
        let mut items = Vec::new();
        let mut file_bytes = 0;
        for Listed { id, item } in rest.iter().take(paging.limit) {
            let mut files = HashMap::new();
            for file in item.attachments().filter(|file| file.url.is_none()) {
                let bytes = self.store.blob(self.tenant, file.digest).await?.ok_or(StoreError::Gone)?;
                file_bytes += bytes.len();
                files.insert(file.digest, bytes);
            }
            let answers = match item {
                Item::Output(output) => tool_kinds.get(output.call_id.as_str()).copied(),
                _ => None,
            };
            items.push(ShownItem { id: id.clone(), item: item.clone(), answers, files });
            if file_bytes > MAX_PAGE_FILE_BYTES {
                break;
            }
        }
        Ok(ItemPage { has_more: items.len() < rest.len(), items })
    }
}

const MAX_PAGE_FILE_BYTES: usize = 32 << 20;
