//! Steps through the items of a history in either direction, and reads only the rows that hold the items it visits.

use std::collections::HashMap;

use super::Services;

use crate::model::{ConversationId, TurnId};
use crate::store::{Chunk, IndexRanges, Inherited, ItemRange, Key, Kind, Label, Lease, Listed, Record, StoreError};

/// Where an item stands. The order of cursors is the order of the items.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ItemCursor {
    /// Among the system messages that open the history.
    Leading(usize),
    /// Among the items of its turns.
    Turn(usize),
    /// Among the items that wait in a conversation.
    Pending(usize),
}

pub(super) struct Listing<'a> {
    services: Services<'a>,
    turns: Option<Turns>,
    conversation: Option<ConversationId>,
    /// The chunk of pending items that was read last.
    pending: Option<Chunk>,
    /// The ids in the rows that have each label, so that looking up many ids reads no row twice.
    labelled: HashMap<Label, HashMap<String, Vec<ItemCursor>>>,
}

/// The turns of the history.
struct Turns {
    history: TurnId,
    inherited: Inherited,
    /// Read when first needed, each with its index.
    leading: Option<Vec<(usize, Listed)>>,
    /// The index after the last item that is listed.
    end: usize,
    deleted: IndexRanges,
    /// The last turn, and then the ancestors by which the latest item was reached.
    path: Vec<(TurnId, ItemRange)>,
    /// The items that were read last, by their indexes in the history.
    loaded: Option<Chunk>,
}

impl ItemCursor {
    pub(super) const START: Self = Self::Leading(0);
    pub(super) const END: Self = Self::Pending(usize::MAX);

    pub(super) fn next(self) -> Self {
        match self {
            Self::Leading(index) => Self::Leading(index + 1),
            Self::Turn(index) => Self::Turn(index + 1),
            Self::Pending(index) => Self::Pending(index + 1),
        }
    }
}

impl<'a> Listing<'a> {
    /// Lists everything that the model had before it gave this turn's output.
    pub(super) async fn of_input(services: Services<'a>, record: Record) -> Result<Self, StoreError> {
        let deleted = record.item_range.deleted.load(services.store, services.tenant).await?;
        let end = record.item_range.start + record.item_range.inputs;
        Ok(Self::new(services, Some(Turns { end, ..Turns::new(record, deleted) }), None))
    }

    pub(super) async fn of_conversation(services: Services<'a>, lease: &Lease) -> Result<Self, StoreError> {
        let Services { store, tenant, .. } = services;
        let conversation = &lease.conversation;
        let mut turns = None;
        if let Some(head) = conversation.head {
            let mut record = store.turn(tenant, head).await?.ok_or(StoreError::Gone)?;
            let deleted =
                conversation.deleted.as_ref().unwrap_or(&record.item_range.deleted).load(store, tenant).await?;
            if let Some(inherited) = &conversation.inherited {
                record.inherited = inherited.clone();
            }
            turns = Some(Turns::new(record, deleted));
        }
        Ok(Self::new(services, turns, (conversation.pending_end() > 0).then_some(lease.id)))
    }

    pub(super) fn empty(services: Services<'a>) -> Self {
        Self::new(services, None, None)
    }

    fn new(services: Services<'a>, turns: Option<Turns>, conversation: Option<ConversationId>) -> Self {
        Self { services, turns, conversation, pending: None, labelled: HashMap::new() }
    }

    /// Finds the first item at this cursor or after it.
    pub(super) async fn first_from(&mut self, mut cursor: ItemCursor) -> Result<Option<ItemCursor>, StoreError> {
        loop {
            cursor = match (cursor, &mut self.turns) {
                (ItemCursor::Leading(from), Some(turns)) => {
                    let leading = turns.leading(self.services).await?;
                    match leading.get(leading.partition_point(|(index, _)| *index < from)) {
                        Some((index, _)) => return Ok(Some(ItemCursor::Leading(*index))),
                        None => ItemCursor::Turn(0),
                    }
                }
                (ItemCursor::Turn(index), Some(turns)) if index < turns.end => match turns.deleted.around(index) {
                    Some(deleted) => ItemCursor::Turn(deleted.end),
                    None => return Ok(Some(cursor)),
                },
                (ItemCursor::Leading(_) | ItemCursor::Turn(_), _) => ItemCursor::Pending(0),
                (ItemCursor::Pending(index), _) => match self.pending_chunk(index, true).await? {
                    None => return Ok(None),
                    Some(chunk) if index < chunk.first_index => ItemCursor::Pending(chunk.first_index),
                    Some(chunk) if chunk.get(index).is_some() => return Ok(Some(cursor)),
                    Some(_) => cursor.next(),
                },
            };
        }
    }

    /// Finds the last item before this cursor.
    pub(super) async fn last_before(&mut self, mut cursor: ItemCursor) -> Result<Option<ItemCursor>, StoreError> {
        let found = loop {
            cursor = match (cursor, &mut self.turns) {
                (ItemCursor::Pending(0), _) => ItemCursor::Turn(usize::MAX),
                (ItemCursor::Pending(end), _) => match self.pending_chunk(end - 1, false).await? {
                    None => ItemCursor::Pending(0),
                    Some(chunk) if chunk.end() < end => ItemCursor::Pending(chunk.end()),
                    Some(chunk) if chunk.get(end - 1).is_some() => break ItemCursor::Pending(end - 1),
                    Some(_) => ItemCursor::Pending(end - 1),
                },
                (ItemCursor::Turn(end), Some(turns)) => match end.min(turns.end).checked_sub(1) {
                    None => ItemCursor::Leading(usize::MAX),
                    Some(index) => match turns.deleted.around(index) {
                        Some(deleted) => ItemCursor::Turn(deleted.start),
                        None => break ItemCursor::Turn(index),
                    },
                },
                (ItemCursor::Leading(end), Some(turns)) => {
                    let leading = turns.leading(self.services).await?;
                    match leading[..leading.partition_point(|(index, _)| *index < end)].last() {
                        Some((index, _)) => break ItemCursor::Leading(*index),
                        None => return Ok(None),
                    }
                }
                (ItemCursor::Leading(_) | ItemCursor::Turn(_), None) => return Ok(None),
            };
        };
        Ok(Some(found))
    }

    /// Returns the cursors of the items with this id, in order. A client can bring an item's id more than once.
    pub(super) async fn find(&mut self, id: &str) -> Result<Vec<ItemCursor>, StoreError> {
        let mut candidates = Vec::from_iter(self.cursor_in_id(id).await?);
        let of_turns = self.turns.as_ref().map(|turns| (turns.history.to_bytes(), false));
        let of_pending = self.conversation.map(|conversation| (conversation.to_bytes(), true));
        for (scope, is_pending) in of_turns.into_iter().chain(of_pending) {
            let label = Label::item(scope, id);
            if !self.labelled.contains_key(&label) {
                let ids = self.ids_under(label, is_pending).await?;
                self.labelled.insert(label, ids);
            }
            candidates.extend(self.labelled.get(&label).and_then(|ids| ids.get(id)).into_iter().flatten());
        }
        candidates.sort_unstable();
        candidates.dedup();

        // A candidate may be of another branch of the history, or deleted.
        let mut cursors = Vec::new();
        for cursor in candidates {
            if self.get(cursor).await?.is_some_and(|listed| listed.id == id) {
                cursors.push(cursor);
            }
        }
        Ok(cursors)
    }

    pub(super) async fn get(&mut self, cursor: ItemCursor) -> Result<Option<&Listed>, StoreError> {
        let services = self.services;
        if let ItemCursor::Pending(index) = cursor {
            return Ok(self.pending_chunk(index, false).await?.and_then(|chunk| chunk.get(index)));
        }
        match (cursor, &mut self.turns) {
            (ItemCursor::Leading(wanted), Some(turns)) => {
                let leading = turns.leading(services).await?;
                let found = leading.binary_search_by_key(&wanted, |(index, _)| *index);
                Ok(found.ok().map(|nth| &leading[nth].1))
            }
            (ItemCursor::Turn(index), Some(turns)) if index < turns.end && turns.deleted.around(index).is_none() => {
                turns.item(services, index).await
            }
            _ => Ok(None),
        }
    }

    /// Returns the chunk that holds a pending item.
    /// If none does, it returns the one before, or with `or_later` the next.
    async fn pending_chunk(&mut self, index: usize, or_later: bool) -> Result<Option<&Chunk>, StoreError> {
        let Services { store, tenant, .. } = self.services;
        let Some(owner) = self.conversation.map(Key::conversation) else { return Ok(None) };
        if !self.pending.as_ref().is_some_and(|chunk| chunk.spans(index)) {
            self.pending = store.chunk_before(tenant, owner, index.saturating_add(1)).await?;
            if or_later && !self.pending.as_ref().is_some_and(|chunk| chunk.spans(index)) {
                self.pending = store.chunk_from(tenant, owner, index).await?;
            }
        }
        Ok(self.pending.as_ref())
    }

    /// Returns the cursor that an id of ours names, if the item stands in the turn that minted it.
    ///
    /// The id ends in `gN` for a leading system message, `iN` for an item of the input, and `N` for one of the output.
    async fn cursor_in_id(&self, id: &str) -> Result<Option<ItemCursor>, StoreError> {
        let Some((turn, mark)) = TurnId::in_item_id(id).filter(|_| self.turns.is_some()) else { return Ok(None) };
        if let Some(index) = mark.strip_prefix('g') {
            return Ok(index.parse().ok().map(ItemCursor::Leading));
        }
        let Some(Record { item_range, .. }) = self.services.store.turn(self.services.tenant, turn).await? else {
            return Ok(None);
        };
        let (first, index) = match mark.strip_prefix('i') {
            Some(index) => (item_range.start, index),
            None => (item_range.start + item_range.inputs, mark),
        };
        Ok(index.parse().ok().and_then(|index| first.checked_add(index)).map(ItemCursor::Turn))
    }

    /// Reads the rows with a label, and returns the cursors of the ids in them.
    async fn ids_under(&self, label: Label, is_pending: bool) -> Result<HashMap<String, Vec<ItemCursor>>, StoreError> {
        let Services { store, tenant, .. } = self.services;
        let mut ids: HashMap<String, Vec<ItemCursor>> = HashMap::new();
        for key in store.all_keys(tenant, label).await? {
            let chunk = if is_pending {
                store.chunk(tenant, key).await?
            } else if let Some(record) = store.turn(tenant, key.turn_id()).await? {
                if key.is(Kind::Chunk) {
                    store.chunk(tenant, key).await?.map(|chunk| chunk.after(record.item_range.start))
                } else {
                    Some(record.into_chunk())
                }
            } else {
                None
            };
            let Some(Chunk { first_index, items }) = chunk else { continue };
            for (index, listed) in (first_index..).zip(items) {
                let Some(Listed { id, .. }) = listed else { continue };
                let cursor = if is_pending { ItemCursor::Pending(index) } else { ItemCursor::Turn(index) };
                ids.entry(id).or_default().push(cursor);
            }
        }
        Ok(ids)
    }
}

impl Turns {
    fn new(record: Record, deleted: IndexRanges) -> Self {
        Self {
            history: record.history,
            inherited: record.inherited.clone(),
            leading: None,
            end: record.item_range.end(),
            deleted,
            path: vec![(record.id, record.item_range.clone())],
            loaded: Some(record.into_chunk()),
        }
    }

    async fn leading(&mut self, services: Services<'_>) -> Result<&[(usize, Listed)], StoreError> {
        if self.leading.is_none() {
            let Services { store, tenant, .. } = services;
            let first_turn = self.path[0].1.first_turn;
            self.leading = Some(store.listed_system_messages(tenant, &self.inherited, first_turn).await?);
        }
        Ok(self.leading.as_deref().unwrap_or_default())
    }

    async fn item(&mut self, services: Services<'_>, index: usize) -> Result<Option<&Listed>, StoreError> {
        if !self.loaded.as_ref().is_some_and(|chunk| chunk.spans(index)) {
            // Dropped first, so that two large ones are never held at once.
            self.loaded = None;
            self.loaded = self.load(services, index).await?;
        }
        Ok(self.loaded.as_ref().and_then(|chunk| chunk.get(index)))
    }

    /// Finds the turn that has an item, and reads the row that holds it.
    async fn load(&mut self, services: Services<'_>, index: usize) -> Result<Option<Chunk>, StoreError> {
        let Services { store, tenant, .. } = services;
        let kept = self.path.partition_point(|(_, range)| index < range.end());
        self.path.truncate(kept.max(1));
        let Some((nearest, range)) = self.path.last() else { return Ok(None) };
        let mut record = store.turn(tenant, range.toward(index).unwrap_or(*nearest)).await?.ok_or(StoreError::Gone)?;
        loop {
            if self.path.last().is_some_and(|(last, _)| *last != record.id) {
                self.path.push((record.id, record.item_range.clone()));
            }
            let Some(ancestor) = record.item_range.toward(index) else { break };
            record = store.turn(tenant, ancestor).await?.ok_or(StoreError::Gone)?;
        }
        let offset = index.saturating_sub(record.item_range.start);
        if !record.has_chunks() || offset >= record.item_range.inputs {
            return Ok(Some(record.into_chunk()));
        }
        let chunk = store.chunk_before(tenant, Key::turn(record.id), offset + 1).await?;
        Ok(chunk.map(|chunk| chunk.after(record.item_range.start)))
    }
}
