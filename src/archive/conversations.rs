//! Conversations and their items. Added items wait in the conversation until its next turn takes them as input.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::Archive;
use super::deletion::Target;
use crate::digest::Blob;
use crate::error::{Error, quoted};
use crate::history::{self, no_conversation};
use crate::id::{ConversationId, TurnId};
use crate::responses::{Addition, ConversationBody, Paging, echo_tools, listed_id};
use crate::store::{Carried, Commit, Conversation, Expect, Key, Listed, Row, StoreError};

impl Archive<'_> {
    pub(crate) async fn create_conversation(self, body: ConversationBody) -> Result<Value, Error> {
        let (id, history) = (ConversationId::mint(), TurnId::mint());
        let mut conversation = Conversation { history, head: None, named: true, pending: Vec::new(), carried: None };
        let blobs = match body.items {
            Some(addition) => self.append(&mut conversation, &[], addition).await?,
            None => Vec::new(),
        };
        let commit = Commit { blobs, ..Commit::to(history) }.put(Row::new(Key::conversation(id), &conversation));
        self.commit(commit.put(Row::new(Key::metadata(id), &body.metadata))).await?;
        Ok(shown(id, &body.metadata))
    }

    pub(crate) async fn conversation(self, id: &str) -> Result<Value, Error> {
        let (id, _) = self.find(id).await?;
        Ok(shown(id, &self.store.read(self.tenant, Key::metadata(id)).await?.unwrap_or_default()))
    }

    pub(crate) async fn update_conversation(self, id: &str, metadata: Map<String, Value>) -> Result<Value, Error> {
        let (id, conversation) = self.find(id).await?;
        let commit = Commit::to(conversation.history).expect(Key::conversation(id), Expect::Present);
        self.commit(commit.put(Row::new(Key::metadata(id), &metadata))).await?;
        Ok(shown(id, &metadata))
    }

    pub(crate) async fn delete_conversation(self, id: &str) -> Result<Value, Error> {
        let lease = history::lease(self.store, self.tenant, id).await?;
        self.prune(lease.conversation.history, Target::Conversation(lease.id)).await?;
        Ok(json!({"id": id, "object": "conversation.deleted", "deleted": true}))
    }

    pub(crate) async fn conversation_items(self, id: &str, paging: &Paging) -> Result<Value, Error> {
        let items = self.items_of(&self.find(id).await?.1).await?;
        self.page(&items, &items, paging).await
    }

    pub(crate) async fn conversation_item(self, id: &str, item_id: &str) -> Result<Value, Error> {
        let items = self.items_of(&self.find(id).await?.1).await?;
        let at = place_of(item_id, &items)?;
        Ok(self.page(&items[at..=at], &items, &Paging::ALL).await?["data"][0].take())
    }

    pub(crate) async fn add_items(self, id: &str, addition: Addition) -> Result<Value, Error> {
        let mut lease = history::lease(self.store, self.tenant, id).await?;
        let (mut items, waiting) = (self.items_of(&lease.conversation).await?, lease.conversation.pending.len());
        let blobs = self.append(&mut lease.conversation, &items, addition).await?;
        self.commit(Commit { blobs, ..lease.saved() }).await?;
        let first_added = items.len();
        items.extend(lease.conversation.pending.drain(waiting..));
        self.page(&items[first_added..], &items, &Paging::ALL).await
    }

    pub(crate) async fn delete_item(self, id: &str, item_id: &str) -> Result<Value, Error> {
        let mut lease = history::lease(self.store, self.tenant, id).await?;
        let (conversation, mut retires) = (&mut lease.conversation, Vec::new());
        if let Some(head) = conversation.head.filter(|_| place_of(item_id, &conversation.pending).is_err()) {
            // Turns never change, so the conversation leaves them, and its next turn brings all that remains.
            if !self.store.turn(self.tenant, head).await?.is_some_and(|record| record.whole) {
                return Err(Error::invalid("", "a history with turns under store: false cannot be edited")
                    .coded("history_not_stored"));
            }
            conversation.carried = Some(Carried { guidance: None, ..self.carried(conversation).await? });
            conversation.pending = self.items_of(conversation).await?;
            retires.extend(conversation.head.take());
        }
        conversation.pending.remove(place_of(item_id, &conversation.pending)?);
        conversation.named = true;
        self.commit(Commit { retires, ..lease.saved() }).await?;
        self.conversation(id).await
    }

    async fn find(self, id: &str) -> Result<(ConversationId, Conversation), Error> {
        let parsed = id.parse().map_err(|_| no_conversation(id))?;
        Ok((parsed, self.store.read(self.tenant, Key::conversation(parsed)).await?.ok_or_else(|| no_conversation(id))?))
    }

    async fn items_of(self, conversation: &Conversation) -> Result<Vec<Listed>, StoreError> {
        let mut items = match conversation.head {
            Some(head) => self.items_through(head).await?,
            None => Vec::new(),
        };
        items.extend_from_slice(&conversation.pending);
        Ok(items)
    }

    async fn carried(self, conversation: &Conversation) -> Result<Carried, StoreError> {
        Ok(match (&conversation.carried, conversation.head) {
            (None, Some(head)) => self.store.turn(self.tenant, head).await?.ok_or(StoreError::Gone)?.carried,
            (carried, _) => carried.clone().unwrap_or_default(),
        })
    }

    /// Returns the blobs that the new items need.
    async fn append(
        self,
        conversation: &mut Conversation,
        held: &[Listed],
        addition: Addition,
    ) -> Result<Vec<Blob>, Error> {
        let (Addition { mut input, mut ids }, batch) = (addition, TurnId::mint());
        let mut taken: HashSet<String> = held.iter().map(|listed| listed.id.clone()).collect();
        let is_plain = |id: &str| {
            (1..=64).contains(&id.len()) && id.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c))
        };
        for (index, item) in history::expand(self.store, self.tenant, "items", input.entries).await? {
            // A client that keeps its history here sends our own ids, by which its replays are recognised.
            let id = ids.remove(&index).filter(|id| is_plain(id) && taken.insert(id.clone()));
            conversation
                .pending
                .push(Listed { id: id.unwrap_or_else(|| listed_id(batch, &item, format_args!("i{index}"))), item });
        }
        for (index, list) in input.tool_lists {
            echo_tools(std::slice::from_ref(&list.bytes))
                .map_err(|error| error.within(format!("items[{index}].tools")))?;
            let carried = self.carried(conversation).await?;
            conversation.carried.insert(carried).loaded_tools.push(list.digest);
            input.files.push(list);
        }
        if crate::json::bytes(&conversation.pending).len() > MAX_PENDING_BYTES {
            return Err(Error::too_long(format!(
                "the items added since the last turn may have {MAX_PENDING_BYTES} bytes"
            ))
            .at("items"));
        }
        conversation.named = true;
        Ok(input.files)
    }
}

fn shown(id: ConversationId, metadata: &Map<String, Value>) -> Value {
    json!({"id": id, "object": "conversation", "created_at": id.minted_at(), "metadata": metadata})
}

fn place_of(id: &str, items: &[Listed]) -> Result<usize, Error> {
    let place = items.iter().position(|listed| listed.id == id);
    place.ok_or_else(|| Error::not_found("", format!("the conversation has no item with the id {}", quoted(id))))
}

const MAX_PENDING_BYTES: usize = 32 << 20;
