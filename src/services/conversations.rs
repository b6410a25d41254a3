//! Conversations and their items. Added items wait in the conversation until its next turn takes them as input.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::deletion::Target;
use super::{ItemPage, Paging, Services};
use crate::engine::history::{self, Access};
use crate::model::{Blob, ConversationId, Error, ErrorKind, Input, TurnId, quoted};
use crate::store::{Commit, Conversation, Expect, Inherited, Key, Lease, Listed, Row, StoreError};
use crate::tools::ToolList;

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
    ) -> Result<ConversationInfo, Error> {
        let id = ConversationId::mint();
        let history = TurnId::mint();
        let mut conversation = Conversation { history, head: None, named: true, pending: Vec::new(), inherited: None };
        let blobs = self.append(&mut conversation, &[], items).await?;
        let puts = vec![Row::new(Key::conversation(id), &conversation), Row::new(Key::metadata(id), &metadata)];
        self.commit(Commit { blobs, puts, ..Commit::to(history) }).await?;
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
        self.commit(commit.put(Row::new(Key::metadata(id), &metadata))).await?;
        Ok(ConversationInfo { id, metadata })
    }

    pub(crate) async fn delete_conversation(self, id: &str) -> Result<(), Error> {
        let lease = self.open(id, Access::Exclusive).await?;
        Ok(self.prune(lease.conversation.history, Target::Conversation(lease.id)).await?)
    }

    pub(crate) async fn conversation_items(self, id: &str, paging: &Paging) -> Result<ItemPage, Error> {
        let lease = self.open(id, Access::ReadOnly).await?;
        let items = self.items_of(&lease.conversation).await?;
        self.page(&items, &items, paging).await
    }

    /// Returns a page that has only this item.
    pub(crate) async fn conversation_item(self, id: &str, item_id: &str) -> Result<ItemPage, Error> {
        let lease = self.open(id, Access::ReadOnly).await?;
        let items = self.items_of(&lease.conversation).await?;
        let index = index_of(item_id, &items)?;
        self.page(&items[index..=index], &items, &Paging::ALL).await
    }

    /// Adds items, and returns them as they are now listed.
    pub(crate) async fn add_items(self, id: &str, new_items: NewItems) -> Result<ItemPage, Error> {
        let mut lease = self.open(id, Access::Exclusive).await?;
        let mut items = self.items_of(&lease.conversation).await?;
        let first_added = items.len();
        let already_pending = lease.conversation.pending.len();

        let blobs = self.append(&mut lease.conversation, &items, new_items).await?;
        self.commit(Commit { blobs, ..lease.saved() }).await?;
        items.extend(lease.conversation.pending.drain(already_pending..));
        self.page(&items[first_added..], &items, &Paging::ALL).await
    }

    pub(crate) async fn delete_item(self, id: &str, item_id: &str) -> Result<ConversationInfo, Error> {
        let mut lease = self.open(id, Access::Exclusive).await?;
        let conversation = &mut lease.conversation;
        let mut retires = Vec::new();
        let is_pending = index_of(item_id, &conversation.pending).is_ok();
        if let Some(head) = conversation.head.filter(|_| !is_pending) {
            // Turns never change, so the conversation leaves them, and its next turn brings all that remains.
            if !self.store.turn(self.tenant, head).await?.is_some_and(|record| record.whole) {
                let message = "a history with turns under store: false cannot be edited";
                return Err(Error::new(ErrorKind::HistoryNotStored, message));
            }
            let inherited = self.inherited(conversation).await?;
            conversation.inherited =
                Some(Inherited { system_messages: None, later_system_messages: None, ..inherited });
            conversation.pending = self.items_of(conversation).await?;
            conversation.head = None;
            retires.push(head);
        }
        conversation.pending.remove(index_of(item_id, &conversation.pending)?);
        conversation.named = true;
        self.commit(Commit { retires, ..lease.saved() }).await?;
        self.conversation(id).await
    }

    async fn open(self, id: &str, access: Access) -> Result<Box<Lease>, Error> {
        history::lease(self.store, self.tenant, id, access).await
    }

    async fn items_of(self, conversation: &Conversation) -> Result<Vec<Listed>, StoreError> {
        let mut items = match conversation.head {
            Some(head) => self.items_through(head).await?,
            None => Vec::new(),
        };
        items.extend_from_slice(&conversation.pending);
        Ok(items)
    }

    /// Returns what the conversation's next turn would inherit.
    async fn inherited(self, conversation: &Conversation) -> Result<Inherited, StoreError> {
        match (&conversation.inherited, conversation.head) {
            (Some(edited), _) => Ok(edited.clone()),
            (None, Some(head)) => Ok(self.store.turn(self.tenant, head).await?.ok_or(StoreError::Gone)?.inherited),
            (None, None) => Ok(Inherited::default()),
        }
    }

    /// Adds items to the pending ones, after the `listed` ones. Returns the blobs that they need.
    async fn append(
        self,
        conversation: &mut Conversation,
        listed: &[Listed],
        new_items: NewItems,
    ) -> Result<Vec<Blob>, Error> {
        let NewItems { input, mut ids } = new_items;
        let batch = TurnId::mint();
        let mut used_ids: HashSet<String> = listed.iter().map(|listed| listed.id.clone()).collect();
        for (index, item) in history::expand(self.store, self.tenant, "items", input.entries).await? {
            // A client that keeps its history here sends our own ids, by which its replays are recognised.
            let id = match ids.remove(&index) {
                Some(id) if is_plain_id(&id) && used_ids.insert(id.clone()) => id,
                _ => item.id(batch, format_args!("i{index}")),
            };
            conversation.pending.push(Listed { id, item });
        }

        let mut blobs = input.files;
        for (index, list) in input.tool_lists {
            ToolList::parse(&list.bytes).map_err(|error| error.within(format!("items[{index}].tools")))?;
            let mut inherited = self.inherited(conversation).await?;
            inherited.loaded_tools.push(list.digest);
            conversation.inherited = Some(inherited);
            blobs.push(list);
        }
        if crate::json::bytes(&conversation.pending).len() > MAX_PENDING_BYTES {
            let message = format!("the items added since the last turn may have {MAX_PENDING_BYTES} bytes");
            return Err(Error::too_long(message).at("items"));
        }
        conversation.named = true;
        Ok(blobs)
    }
}

fn is_plain_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn index_of(id: &str, items: &[Listed]) -> Result<usize, Error> {
    let index = items.iter().position(|listed| listed.id == id);
    index.ok_or_else(|| Error::not_found("", format!("the conversation has no item with the id {}", quoted(id))))
}

const MAX_PENDING_BYTES: usize = 32 << 20;
