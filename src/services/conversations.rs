//! Conversations and their items. Added items wait in the conversation until its next turn takes them as input.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::listing::{ItemCursor, Listing};
use super::paging::Pager;
use super::{ItemPage, Paging, Services};
use crate::engine::{self, Access, loaded_tools};
use crate::history::{InputItem, ItemSource};
use crate::model::{ConversationId, Error, ErrorKind, Input, TurnId, quoted};
use crate::store::{
    Addition, AdditionKind, Commit, Conversation, EndUsers, Expect, Inherited, Key, Lease, Listed, StoreError,
};
use crate::tools::{ToolList, for_storage};

pub(crate) struct ConversationInfo {
    pub(crate) id: ConversationId,
    pub(crate) metadata: Map<String, Value>,
}

/// Items that a client adds to a conversation.
#[derive(Default)]
pub(crate) struct NewItems {
    pub(crate) input: Input,
    /// The ids that the client gave them, by index.
    pub(crate) ids: HashMap<usize, String>,
}

impl Services<'_> {
    pub(crate) async fn create_conversation(
        self,
        metadata: Map<String, Value>,
        items: NewItems,
        end_users: &EndUsers,
    ) -> Result<ConversationInfo, Error> {
        let id = ConversationId::mint();
        let mut conversation = Conversation::new(TurnId::mint(), None, true);
        conversation.end_users.extend(end_users.labels());
        let mut commit = self.append(id, &mut conversation, Listing::empty(self), items).await?;
        if !end_users.is_empty() {
            commit.puts.push(Conversation::participant(Key::creator(id), end_users.labels().collect()));
        }
        commit.puts.push(Conversation::metadata_row(id, &metadata));
        self.commit_if_room(commit.unless_erased(end_users)).await?;
        Ok(ConversationInfo { id, metadata })
    }

    pub(crate) async fn conversation(self, id: &str) -> Result<ConversationInfo, Error> {
        let id = self.open(id, Access::ReadOnly).await?.id;
        let metadata = self.store.read(self.tenant, Key::metadata(id)).await?.unwrap_or_default();
        Ok(ConversationInfo { id, metadata })
    }

    pub(crate) async fn update_conversation(
        self,
        id: &str,
        metadata: Map<String, Value>,
    ) -> Result<ConversationInfo, Error> {
        let Lease { id, conversation, .. } = *self.open(id, Access::ReadOnly).await?;
        let commit = Commit::to(conversation.history).expect(Key::conversation(id), Expect::Present);
        self.commit(commit.put(Conversation::metadata_row(id, &metadata))).await?;
        Ok(ConversationInfo { id, metadata })
    }

    pub(crate) async fn delete_conversation(self, id: &str) -> Result<(), Error> {
        let lease = self.open(id, Access::Exclusive).await?;
        self.prune_conversation(lease.id).await?;
        Ok(self.store.expire_history(self.tenant, lease.conversation.history).await?)
    }

    pub(crate) async fn conversation_items(self, id: &str, paging: &Paging) -> Result<ItemPage, Error> {
        let lease = self.open(id, Access::ReadOnly).await?;
        Pager::new(self, Listing::of_conversation(self, &lease).await?).page(paging).await
    }

    /// Returns a page that has only this item.
    pub(crate) async fn conversation_item(self, id: &str, item_id: &str) -> Result<ItemPage, Error> {
        let lease = self.open(id, Access::ReadOnly).await?;
        let mut listing = Listing::of_conversation(self, &lease).await?;
        let cursor = cursor_of(item_id, &mut listing).await?;
        Pager::new(self, listing).page_from(cursor, 1, true).await
    }

    /// Adds items, and returns them as they are now listed.
    pub(crate) async fn add_items(self, id: &str, new_items: NewItems) -> Result<ItemPage, Error> {
        let mut lease = self.open(id, Access::Exclusive).await?;
        let first_added = ItemCursor::Pending(lease.conversation.pending_end());
        let listing = Listing::of_conversation(self, &lease).await?;
        let commit = self.append(lease.id, &mut lease.conversation, listing, new_items).await?;
        self.commit_if_room(lease.guard(commit)).await?;
        Pager::new(self, Listing::of_conversation(self, &lease).await?).page_from(first_added, usize::MAX, true).await
    }

    pub(crate) async fn delete_item(self, id: &str, item_id: &str) -> Result<ConversationInfo, Error> {
        let mut lease = self.open(id, Access::Exclusive).await?;
        let mut listing = Listing::of_conversation(self, &lease).await?;
        let cursor = cursor_of(item_id, &mut listing).await?;
        lease.conversation.named = true;
        let commit = match cursor {
            ItemCursor::Pending(index) => {
                let chunk = self.store.chunk_before(self.tenant, Key::conversation(lease.id), index + 1).await?;
                lease.without_pending(chunk.ok_or(StoreError::Gone)?, index)
            }
            ItemCursor::Leading(_) | ItemCursor::Turn(_) => {
                let listed = listing.get(cursor).await?;
                let is_system_message = listed.is_some_and(|listed| listed.item.as_system_message().is_some());
                self.without_heard_item(&mut lease, cursor, is_system_message).await?
            }
        };
        self.commit(commit).await?;
        self.conversation(id).await
    }

    /// Makes the commit that deletes an item which the model has heard. Turns never change, so the conversation only
    /// notes what to leave out, and its next turn starts a new thread.
    async fn without_heard_item(
        self,
        lease: &mut Lease,
        cursor: ItemCursor,
        is_system_message: bool,
    ) -> Result<Commit, Error> {
        let conversation = &mut lease.conversation;
        let head = self.store.turn(self.tenant, conversation.head.ok_or(StoreError::Gone)?).await?;
        let Some(head) = head.filter(|record| record.is_complete) else {
            let message = "a history with turns under store: false cannot be edited";
            return Err(Error::new(ErrorKind::HistoryNotStored, message));
        };
        let deleted = conversation.deleted.get_or_insert(head.item_range.deleted);
        let inherited = conversation.inherited.get_or_insert(head.inherited);
        let mut rows = Vec::new();
        let mut blobs = Vec::new();
        if let ItemCursor::Leading(index) = cursor {
            let mut messages = self.store.leading_system_messages(self.tenant, inherited).await?;
            messages.remove_leading(index);
            blobs.extend(messages.blob());
            inherited.system_messages = blobs.first().map(|blob| blob.digest);
        } else if let ItemCursor::Turn(index) = cursor {
            rows.extend(deleted.add(index, head.id));
            if is_system_message {
                // The next turn stores those that remain.
                inherited.later_system_messages = None;
            }
        }
        let mut commit = lease.saved().with_blobs(blobs);
        commit.puts.extend(rows);
        commit.retires.push(head.id);
        Ok(commit)
    }

    async fn commit_if_room(self, commit: Commit) -> Result<(), StoreError> {
        let addition = Addition { kind: AdditionKind::Kept, history: Some(commit.history), bytes: commit.size() };
        let _reservation = self.store.reserve(self.tenant, addition).await?;
        self.commit(commit).await
    }

    async fn open(self, id: &str, access: Access) -> Result<Box<Lease>, Error> {
        engine::open_conversation(self.store, self.tenant, id, access).await
    }

    /// Returns what the conversation's next turn would inherit.
    async fn inherited(self, conversation: &Conversation) -> Result<Inherited, StoreError> {
        match (&conversation.inherited, conversation.head) {
            (Some(edited), _) => Ok(edited.clone()),
            (None, Some(head)) => Ok(self.store.turn(self.tenant, head).await?.ok_or(StoreError::Gone)?.inherited),
            (None, None) => Ok(Inherited::default()),
        }
    }

    /// Adds items to the pending ones, and returns the commit that stores them with the conversation.
    async fn append(
        self,
        id: ConversationId,
        conversation: &mut Conversation,
        listing: Listing<'_>,
        new_items: NewItems,
    ) -> Result<Commit, Error> {
        let NewItems { mut input, ids } = new_items;
        let of_files = engine::resolve_uploads(self.store, self.tenant, "items", &mut input).await?;
        let items = engine::expand_references(self.store, self.tenant, "items", input.entries).await?;
        let mut commit = Commit::to(conversation.history).with_blobs(input.files);
        commit.puts = conversation.add_pending(id, with_ids(items, ids, listing).await?);
        for end_user in of_files {
            if !conversation.end_users.contains(&end_user) {
                conversation.end_users.push(end_user);
                let key = Key::participant(id, end_user.in_tenant(self.tenant));
                commit.puts.push(Conversation::participant(key, vec![end_user]));
            }
        }
        if conversation.pending_bytes() > MAX_PENDING_BYTES {
            let message = format!("the items added since the last turn may have {MAX_PENDING_BYTES} bytes");
            return Err(Error::too_long(message).at("items"));
        }
        for (index, list) in &mut input.tool_lists {
            let in_list = |error: Error| error.within(format!("items[{index}].tools"));
            ToolList::parse(&list.bytes).map_err(in_list)?;
            *list = for_storage(list).map_err(in_list)?;
        }
        if !input.tool_lists.is_empty() {
            let mut inherited = self.inherited(conversation).await?;
            inherited.loaded_tools =
                loaded_tools(inherited.loaded_tools, &input.tool_lists).map_err(|error| error.at("items"))?;
            conversation.inherited = Some(inherited);
            commit.blobs.extend(input.tool_lists.into_iter().map(|(_, list)| list));
        }
        conversation.named = true;
        Ok(commit.put(conversation.row(id)))
    }
}

/// Gives each item the id that its client chose, if that is free, and else a new one.
///
/// A client that keeps its history here sends our own ids, by which its replays are recognised.
async fn with_ids(
    items: Vec<InputItem>,
    mut given_ids: HashMap<usize, String>,
    mut listing: Listing<'_>,
) -> Result<Vec<Listed>, StoreError> {
    let mut listed = Vec::with_capacity(items.len());
    let mut used_ids = HashSet::new();
    let mut batch = TurnId::mint();
    for InputItem { source, item } in items {
        let ItemSource::Request(index) = source else { continue };
        if listed.len() % ITEMS_PER_BATCH == 0 {
            batch = TurnId::mint();
        }
        let id = match given_ids.remove(&index).filter(|id| is_plain_id(id) && used_ids.insert(id.clone())) {
            Some(id) if listing.find(&id).await?.is_empty() => id,
            _ => item.id(batch, format_args!("i{index}")),
        };
        listed.push(Listed { id, item });
    }
    Ok(listed)
}

fn is_plain_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

async fn cursor_of(id: &str, listing: &mut Listing<'_>) -> Result<ItemCursor, Error> {
    let cursor = listing.find(id).await?.first().copied();
    cursor.ok_or_else(|| Error::not_found("", format!("the conversation has no item with the id {}", quoted(id))))
}

const MAX_PENDING_BYTES: usize = 32 << 20;
/// Looking up an id reads all the items of its batch.
const ITEMS_PER_BATCH: usize = 32;
