//! Items in chunks, so that reading one does not load thousands. A small input stays inside its turn's record instead.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::shared_input::{self, SharedChunk, listed_input};
use super::{Commit, Key, Kind, Label, ROWS_AT_ONCE, Record, Row, Scan, Store, StoreError, parse};
use crate::model::{Item, Tenant, TurnId};

/// An item with the id under which it is listed. Part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) id: String,
    pub(crate) item: Item,
}

/// Consecutive items of a turn's input, or of those that wait in a conversation.
pub(crate) struct Chunk {
    pub(crate) first_index: usize,
    /// `None` stands for a deleted one.
    pub(crate) items: Vec<Option<Listed>>,
}

/// The turn or conversation that chunks belong to.
#[derive(Clone, Copy)]
pub(super) struct ChunkOwner {
    pub(super) key: Key,
    /// The id under which items are found: see [`Label::item`].
    pub(super) scope: [u8; 16],
}

impl ChunkOwner {
    /// Divides items into chunks, and makes their rows.
    pub(super) fn rows(self, mut first_index: usize, items: impl IntoIterator<Item = Option<Listed>>) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut open: Vec<(Option<Listed>, Box<RawValue>)> = Vec::new();
        let mut open_bytes = 0;
        for listed in items {
            let json = crate::json::raw(&listed);
            if !open.is_empty() && open_bytes + json.get().len() > CHUNK_BYTES {
                rows.push(self.row(first_index, &open));
                first_index += open.len();
                open.clear();
                open_bytes = 0;
            }
            open_bytes += json.get().len();
            open.push((listed, json));
        }
        if !open.is_empty() {
            rows.push(self.row(first_index, &open));
        }
        rows
    }

    /// Returns the label by which an item is found, unless its id names the owner.
    pub(super) fn label(self, item_id: &str) -> Option<Label> {
        let is_own = TurnId::in_item_id(item_id).is_some_and(|(turn, _)| Key::turn(turn) == self.key);
        (!is_own).then(|| Label::item(self.scope, item_id))
    }

    fn row(self, first_index: usize, items: &[(Option<Listed>, Box<RawValue>)]) -> Row {
        let value: Vec<&RawValue> = items.iter().map(|(_, json)| json.as_ref()).collect();
        let mut row = Row::new(Key::chunk(self.key, first_index), &value).with_labels([Label::owned_by(self.key)]);
        for Listed { id, item } in items.iter().filter_map(|(listed, _)| listed.as_ref()) {
            row.labels.extend(self.label(id));
            row.blobs.extend(item.attachments().map(|file| file.digest));
        }
        row
    }
}

impl Chunk {
    /// Returns the index after its last item.
    pub(crate) fn end(&self) -> usize {
        self.first_index + self.items.len()
    }

    pub(crate) fn spans(&self, index: usize) -> bool {
        (self.first_index..self.end()).contains(&index)
    }

    pub(crate) fn get(&self, index: usize) -> Option<&Listed> {
        self.items.get(index.checked_sub(self.first_index)?)?.as_ref()
    }

    /// Renumbers it for a list in which this many items come before its owner's.
    pub(crate) fn after(self, earlier: usize) -> Self {
        Self { first_index: self.first_index + earlier, ..self }
    }
}

impl Store {
    pub(crate) async fn chunk(&self, tenant: &Tenant, key: Key) -> Result<Option<Chunk>, StoreError> {
        let Some(value) = self.value(tenant, key).await? else { return Ok(None) };
        let (items, bytes) = self.items_in(tenant, key, &value).await?;
        super::reads::charge_if_large(bytes).await?;
        Ok(Some(Chunk { first_index: key.part(), items }))
    }

    /// Reads the items of a chunk's row, which has either them or their blobs. Also returns how many bytes they had.
    async fn items_in(
        &self,
        tenant: &Tenant,
        key: Key,
        value: &[u8],
    ) -> Result<(Vec<Option<Listed>>, usize), StoreError> {
        if value.starts_with(b"[") {
            return Ok((parse(value)?, value.len()));
        }
        parse::<SharedChunk>(value)?.load(self, tenant, key).await
    }

    /// Returns the owner's last chunk that starts before this index.
    pub(crate) async fn chunk_before(
        &self,
        tenant: &Tenant,
        owner: Key,
        index: usize,
    ) -> Result<Option<Chunk>, StoreError> {
        let scan = Scan { after: Some(Key::chunk(owner, index)), ..Scan::last(Label::owned_by(owner), 1) };
        self.first_chunk_in(tenant, scan).await
    }

    /// Returns the owner's first chunk that starts at this index or later.
    pub(crate) async fn chunk_from(
        &self,
        tenant: &Tenant,
        owner: Key,
        index: usize,
    ) -> Result<Option<Chunk>, StoreError> {
        let after = index.checked_sub(1).map(|before| Key::chunk(owner, before));
        self.first_chunk_in(tenant, Scan { after, ..Scan::first(Label::owned_by(owner), 1) }).await
    }

    /// Returns the keys of all an owner's chunks, and their items.
    pub(super) async fn all_chunks(&self, tenant: &Tenant, owner: Key) -> Result<(Vec<Key>, Vec<Listed>), StoreError> {
        let mut keys = self.all_keys(tenant, Label::owned_by(owner)).await?;
        keys.retain(|key| key.is(Kind::Chunk));
        let mut items = Vec::new();
        for keys in keys.chunks(ROWS_AT_ONCE) {
            for (key, row) in keys.iter().zip(self.rows(tenant, keys).await?) {
                let (listed, bytes) = self.items_in(tenant, *key, &row.ok_or(StoreError::Gone)?.value).await?;
                crate::quota::memory::charge(bytes).await?;
                items.extend(listed.into_iter().flatten());
            }
        }
        Ok((keys, items))
    }

    /// Returns a turn's input, wherever it is stored.
    pub(crate) async fn input_of(&self, tenant: &Tenant, record: &Record) -> Result<Vec<Item>, StoreError> {
        Ok(self.listed_input_of(tenant, record).await?.into_iter().map(|listed| listed.item).collect())
    }

    pub(crate) async fn listed_input_of(&self, tenant: &Tenant, record: &Record) -> Result<Vec<Listed>, StoreError> {
        if !record.has_chunks() {
            return Ok(record.clone().take_input());
        }
        let (_, listed) = self.all_chunks(tenant, Key::turn(record.id)).await?;
        if listed.len() == record.item_range.inputs { Ok(listed) } else { Err(StoreError::Gone) }
    }

    /// Returns the items from the start of a history to the end of this turn's output, without the deleted ones.
    pub(crate) async fn items_through(&self, tenant: &Tenant, last: &Record) -> Result<Vec<Item>, StoreError> {
        let mut items = Vec::new();
        for value in self.chain(tenant, Key::turn(last.id)).await? {
            let record: Record = parse(&value)?;
            if record.has_chunks() {
                items.extend(self.input_of(tenant, &record).await?);
            }
            if let Some(content) = record.content {
                items.extend(content.input);
                items.extend(content.output);
            }
        }
        let deleted = last.item_range.deleted.load(self, tenant).await?;
        let remaining = items.into_iter().enumerate().filter(|(index, _)| deleted.around(*index).is_none());
        Ok(remaining.map(|(_, item)| item).collect())
    }

    async fn first_chunk_in(&self, tenant: &Tenant, scan: Scan) -> Result<Option<Chunk>, StoreError> {
        match self.keys(tenant, scan).await?.pop().filter(|key| key.is(Kind::Chunk)) {
            Some(key) => self.chunk(tenant, key).await,
            None => Ok(None),
        }
    }
}

impl Record {
    /// Whether its input is in rows of its own.
    pub(crate) fn has_chunks(&self) -> bool {
        self.content.as_ref().is_some_and(|content| content.input.len() < self.item_range.inputs)
    }

    /// Returns the items that the record itself holds, by their indexes in the history. They end with its output.
    pub(crate) fn into_chunk(mut self) -> Chunk {
        let mut listed = self.take_input();
        let output = self.content.into_iter().flat_map(|content| content.output);
        listed.extend(output.enumerate().map(|(index, item)| Listed { id: item.id(self.id, index), item }));
        let first_index = self.item_range.end().saturating_sub(listed.len());
        Chunk { first_index, items: listed.into_iter().map(Some).collect() }
    }

    /// Adds the rows of a new turn to a commit.
    pub(crate) fn add_to(mut self, commit: &mut Commit) {
        let owner = self.owner();
        if let Some(content) = &mut self.content
            && content.input.iter().chain(&content.output).map(|item| ITEM_BYTES + item.size()).sum::<usize>()
                > MAX_RECORD_BYTES
        {
            if content.input_ids.is_empty() {
                shared_input::add(owner, &std::mem::take(&mut content.input), commit);
            } else {
                commit.puts.extend(owner.rows(0, self.take_input().into_iter().map(Some)));
            }
        }
        commit.puts.push(self.row());
    }

    pub(super) fn owner(&self) -> ChunkOwner {
        ChunkOwner { key: Key::turn(self.id), scope: self.history.to_bytes() }
    }

    fn take_input(&mut self) -> Vec<Listed> {
        let Some(content) = &mut self.content else { return Vec::new() };
        let mut given_ids: HashMap<usize, String> = content.input_ids.drain(..).collect();
        let listed = |(index, item)| match given_ids.remove(&index) {
            Some(id) => Listed { id, item },
            None => listed_input(self.id, index, item),
        };
        content.input.drain(..).enumerate().map(listed).collect()
    }
}

const MAX_RECORD_BYTES: usize = 16 << 10;
/// The JSON around an item's text.
const ITEM_BYTES: usize = 64;
pub(super) const CHUNK_BYTES: usize = 32 << 10;
