//! Where a turn will be stored: under which parent, and in which conversation.

use super::{History, TakenThread};
use crate::model::{ConversationId, Item, Tenant, TurnId};
use crate::store::{Lease, Leased, Record, Store, StoreError};

pub(crate) struct Placement {
    pub(crate) parent: Option<Parent>,
    /// `None` when the turn leaves no record.
    pub(crate) conversation: Option<ConversationId>,
    /// Held when the turn joins its parent's conversation.
    pub(crate) lease: Option<Box<Lease>>,
}

pub(crate) struct Parent {
    pub(crate) id: TurnId,
    pub(crate) history: TurnId,
    pub(crate) whole: bool,
    conversation: ConversationId,
    /// How many of the history's items it holds.
    held: usize,
}

impl History {
    pub(crate) async fn place(
        &self,
        store: &dyn Store,
        tenant: &Tenant,
        taken: Option<&TakenThread>,
        keep_content: bool,
    ) -> Result<Placement, StoreError> {
        let base = self.base.as_ref().map(|base| Parent::new(base, self.first_input));
        if self.lease.is_some() || !keep_content {
            let conversation = self.lease.as_ref().map(|lease| lease.id);
            return Ok(Placement { parent: base, conversation, lease: None });
        }

        let (parent, identified) = match self.replayed_parent(store, tenant, taken).await? {
            Some((parent, identified)) => (Some(parent), identified),
            None => (base, true),
        };
        // Equal words make a parent worth sharing for storage, but they give no right to add to its conversation.
        let mut lease = None;
        if let Some(parent) = parent.as_ref().filter(|_| identified)
            && let Leased::Held(held) = store.lease(tenant, parent.conversation).await?
        {
            lease = Some(held)
                .filter(|held| held.conversation.head == Some(parent.id) && held.conversation.pending.is_empty());
        }
        let conversation = lease.as_ref().map_or_else(ConversationId::mint, |lease| lease.id);
        Ok(Placement { parent, conversation: Some(conversation), lease })
    }

    /// The latest stored turn that the input replays, and whether the input has its id.
    async fn replayed_parent(
        &self,
        store: &dyn Store,
        tenant: &Tenant,
        taken: Option<&TakenThread>,
    ) -> Result<Option<(Parent, bool)>, StoreError> {
        let by_id = self.marks.iter().rev().find_map(|mark| Some((*mark, mark.turn?)));
        let by_thread = taken.map(|taken| (taken.mark, taken.thread.turn));
        let latest = by_id.into_iter().chain(by_thread).max_by_key(|(mark, _)| mark.at);
        let Some((mark, turn)) = latest.filter(|(mark, _)| mark.at > self.first_input) else { return Ok(None) };
        let record = store.response(tenant, turn).await?;
        let record = record.filter(|record| record.whole && record.position.fingerprint == mark.fingerprint);
        Ok(record.map(|record| (Parent::new(&record, mark.at), mark.turn.is_some())))
    }

    /// The items that the turn's record holds, and the ids of those that were pending. Under `store: false` it has only these.
    pub(crate) fn recorded_input(
        &self,
        parent: Option<&Parent>,
        keep_content: bool,
    ) -> (Vec<Item>, Vec<(usize, String)>) {
        let (held, pending) = (parent.map_or(0, |parent| parent.held), self.pending.iter().cloned());
        if keep_content {
            return (self.items[held..].to_vec(), pending.map(|(at, id)| (at - held, id)).collect());
        }
        pending.enumerate().map(|(nth, (at, id))| (self.items[at].clone(), (nth, id))).unzip()
    }
}

impl Placement {
    /// At the start of a new lineage.
    pub(crate) fn afresh(keep_content: bool) -> Self {
        Self { parent: None, conversation: keep_content.then(ConversationId::mint), lease: None }
    }
}

impl Parent {
    fn new(record: &Record, held: usize) -> Self {
        Self { id: record.id, history: record.history, whole: record.whole, conversation: record.conversation, held }
    }
}
