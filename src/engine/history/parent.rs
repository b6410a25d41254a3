//! Where a turn will be stored: under which parent, and in which conversation.

use super::{Boundary, History};
use crate::model::{ConversationId, Digest, Item, Tenant, TurnId};
use crate::store::{Lease, Leased, Place, Record, Row, Store, StoreError};

pub(in crate::engine) struct Placement {
    pub(in crate::engine) parent: Option<Parent>,
    /// `None` when the turn leaves no record.
    pub(in crate::engine) conversation: Option<ConversationId>,
    /// Held when the turn joins its parent's conversation.
    pub(in crate::engine) lease: Option<Box<Lease>>,
}

#[derive(Clone)]
pub(in crate::engine) struct Parent {
    pub(in crate::engine) id: TurnId,
    pub(in crate::engine) history: TurnId,
    pub(in crate::engine) whole: bool,
    /// The place of a turn that follows it.
    pub(in crate::engine) next_place: Place,
    /// The blobs that it keeps in the store.
    pub(in crate::engine) blobs: Vec<Digest>,
    conversation: ConversationId,
    later_system_messages: Option<TurnId>,
    /// How many of the history's items it holds.
    held: usize,
}

/// What the search for a thread has shown about a turn's place.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a turn has one, and a box would cost it an allocation")]
pub(in crate::engine) enum ThreadPlace {
    /// The turn continues the thread that this earlier turn left at this boundary.
    After(TurnId, Boundary),
    /// It is a side request, which must leave its chat as it is.
    Beside,
    Unknown,
}

/// The input items that a turn's record holds.
#[derive(Default)]
pub(in crate::engine) struct RecordedInput {
    pub(in crate::engine) items: Vec<Item>,
    /// The ids of those that were pending in a conversation, by index.
    pub(in crate::engine) ids: Vec<(usize, String)>,
}

impl History {
    /// Finds the turn's parent, and takes the lease of the parent's conversation if the turn is to join that.
    pub(in crate::engine) async fn place(
        &self,
        store: &Store,
        tenant: &Tenant,
        thread: ThreadPlace,
        keeps_content: bool,
    ) -> Result<Placement, StoreError> {
        let base = self.base.as_ref().map(|base| Parent::new(base, self.first_input));
        if self.lease.is_some() || !keeps_content {
            let conversation = self.lease.as_ref().map(|lease| lease.id);
            let parent = base.or_else(|| self.edited_head.as_deref().cloned());
            return Ok(Placement { parent, conversation, lease: None });
        }

        let (parent, has_its_id) = match self.replayed_parent(store, tenant, thread).await? {
            Some((parent, has_its_id)) => (Some(parent), has_its_id),
            None => (base, true),
        };
        // Equal words make a parent worth sharing for storage, but they give no right to add to its conversation.
        let may_join = has_its_id && !matches!(thread, ThreadPlace::Beside);
        let lease = match &parent {
            Some(parent) if may_join => parent.lease_if_last(store, tenant).await?,
            _ => None,
        };
        let conversation = lease.as_ref().map_or_else(ConversationId::mint, |lease| lease.id);
        Ok(Placement { parent, conversation: Some(conversation), lease })
    }

    /// Returns the latest stored turn that the input replays, and whether the input has its id.
    async fn replayed_parent(
        &self,
        store: &Store,
        tenant: &Tenant,
        thread: ThreadPlace,
    ) -> Result<Option<(Parent, bool)>, StoreError> {
        let by_id = self.boundaries.iter().rev().find_map(|boundary| Some((boundary.turn?, *boundary)));
        let by_thread = match thread {
            ThreadPlace::After(turn, boundary) => Some((turn, boundary)),
            ThreadPlace::Beside | ThreadPlace::Unknown => None,
        };
        let latest = by_id.into_iter().chain(by_thread).max_by_key(|(_, boundary)| boundary.at);
        let Some((turn, boundary)) = latest.filter(|(_, boundary)| boundary.at > self.first_input) else {
            return Ok(None);
        };
        let record = store.response(tenant, turn).await?;
        let record = record.filter(|record| record.whole && self.replays(tenant, record, boundary));
        Ok(record.map(|record| (Parent::new(&record, boundary.at), boundary.turn.is_some())))
    }

    /// Whether the history up to the boundary is the one that ends with this record.
    fn replays(&self, tenant: &Tenant, record: &Record, boundary: Boundary) -> bool {
        let stored = &record.position;
        if record.is_of_first_release() {
            let verbatim = self.verbatim_boundaries(tenant);
            return verbatim.iter().any(|other| other.at == boundary.at && other.fingerprint == stored.fingerprint);
        }
        let narration = boundary.replies.narration;
        stored.fingerprint == boundary.fingerprint && (narration.is_none() || narration == stored.replies.narration)
    }

    /// Returns the items that are new to the parent. Under `store: false`, only those that were pending.
    pub(in crate::engine) fn recorded_input(&self, parent: Option<&Parent>, keeps_content: bool) -> RecordedInput {
        let pending = self.pending.iter().cloned();
        if keeps_content {
            let held = parent.map_or(0, |parent| parent.held);
            let ids = pending.map(|(at, id)| (at - held, id)).collect();
            return RecordedInput { items: self.items[held..].to_vec(), ids };
        }
        let items = self.pending.iter().map(|(at, _)| self.items[*at].clone()).collect();
        RecordedInput { items, ids: pending.map(|(_, id)| id).enumerate().collect() }
    }

    /// Makes the row for the later system messages that the parent's rows lack, if there are any.
    pub(in crate::engine) fn system_messages_row(&self, turn: TurnId, parent: Option<&Parent>) -> Option<Row> {
        match parent.and_then(|parent| Some((parent.later_system_messages?, parent.held))) {
            Some(_) if !self.has_new_system_messages => None,
            Some((previous, held)) => {
                let added = self.items[held..].iter().filter_map(Item::as_system_message);
                super::system_messages::row(turn, Some(previous), added)
            }
            None => super::system_messages::row(turn, None, self.system_messages.later()),
        }
    }
}

impl Placement {
    /// Places a turn at the start of a new history.
    pub(in crate::engine) fn afresh(keeps_content: bool) -> Self {
        Self { parent: None, conversation: keeps_content.then(ConversationId::mint), lease: None }
    }
}

impl Parent {
    pub(super) fn new(record: &Record, held: usize) -> Self {
        Self {
            id: record.id,
            history: record.history,
            whole: record.whole,
            next_place: record.place.next(record.id),
            blobs: record.blobs().collect(),
            conversation: record.conversation,
            later_system_messages: record.inherited.later_system_messages,
            held,
        }
    }

    /// Returns the last of its turns that stored later system messages.
    pub(in crate::engine) fn later_system_messages(&self) -> Option<TurnId> {
        self.later_system_messages
    }

    /// Takes the lease of its conversation, if that is free and ends with it.
    async fn lease_if_last(&self, store: &Store, tenant: &Tenant) -> Result<Option<Box<Lease>>, StoreError> {
        let Leased::Held(lease) = store.lease(tenant, self.conversation).await? else { return Ok(None) };
        let is_last = lease.conversation.head == Some(self.id) && !lease.conversation.is_edited();
        Ok(is_last.then_some(lease))
    }
}
