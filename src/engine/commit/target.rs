//! Decides under which parent, and in which conversation, a turn is stored.

use std::borrow::Cow;

use crate::engine::context::{EarlierTurn, VendorContext};
use crate::engine::prepare::Plan;
use crate::history::Proof;
use crate::model::{Blob, ConversationId};
use crate::store::{Lease, Leased, Record, Store, StoreError};

pub(crate) struct StorageTarget<'p> {
    pub(super) parent: Option<Parent<'p>>,
    /// `None` when the turn leaves no record.
    pub(crate) conversation: Option<ConversationId>,
    /// Held when the turn joins its parent's conversation without having named it.
    pub(super) lease: Option<Box<Lease>>,
}

pub(super) struct Parent<'p> {
    pub(super) record: Cow<'p, Record>,
    /// How many of the history's items it and its ancestors hold.
    pub(super) items: usize,
}

impl<'p> StorageTarget<'p> {
    /// Finds the turn's parent, and takes the lease of the parent's conversation if the turn is to join that.
    pub(crate) async fn choose(store: &Store, plan: &'p Plan, context: &VendorContext) -> Result<Self, StoreError> {
        let keeps_content = plan.request.settings.store;
        if !plan.wants_answer() {
            return Ok(Self::new_history(keeps_content));
        }
        let past = &plan.past;
        let named =
            past.record.as_ref().map(|record| Parent { record: Cow::Borrowed(record), items: past.stored_items });
        if past.lease.is_some() || !keeps_content {
            return Ok(Self { parent: named, conversation: past.lease.as_ref().map(|lease| lease.id), lease: None });
        }

        let mut parent = named;
        let mut has_its_id = true;
        if let Some((earlier, has_thread)) = context.earlier_turn()
            && let Some(replayed) = replayed_parent(store, plan, earlier, has_thread).await?
        {
            parent = Some(replayed);
            has_its_id = earlier.proof == Some(Proof::Id);
        }
        // A turn with the same content may be the parent, to save space. Only its id allows joining its conversation.
        let lease = match &parent {
            Some(parent) if has_its_id && !context.is_side_request(plan) => lease_if_last(store, plan, parent).await?,
            _ => None,
        };
        let conversation = lease.as_ref().map_or_else(ConversationId::mint, |lease| lease.id);
        Ok(Self { parent, conversation: Some(conversation), lease })
    }

    /// Puts a turn at the start of a new history.
    pub(super) fn new_history(keeps_content: bool) -> Self {
        Self { parent: None, conversation: keeps_content.then(ConversationId::mint), lease: None }
    }
}

/// Returns the earlier turn if it stores just the items that the input has up to there.
async fn replayed_parent<'p>(
    store: &Store,
    plan: &Plan,
    earlier: EarlierTurn,
    has_thread: bool,
) -> Result<Option<Parent<'p>>, StoreError> {
    if earlier.point.items <= plan.history.first_input {
        return Ok(None);
    }
    let Some(record) = store.response(&plan.tenant, earlier.turn).await? else { return Ok(None) };
    let owner_is_known = has_thread || matches!(earlier.proof, Some(Proof::Id | Proof::Chat));
    // The stored reasoning may quote instructions, so another person's turn is shared only if those are the same.
    let has_same_prompt = || {
        let instructions = plan.request.instructions.clone().map(|text| Blob::new(text).digest);
        record.inherited.system_messages == plan.inherited.system_messages
            && record.inherited.vendor_options == plan.inherited.vendor_options
            && record.content.as_ref().is_some_and(|content| content.instructions == instructions)
    };
    let is_replayed = record.is_complete
        && earlier.point.fingerprint.is_stored_as(&record.summary.fingerprint, owner_is_known)
        && (owner_is_known || has_same_prompt());
    if !is_replayed {
        return Ok(None);
    }
    plan.history.note_tokens(earlier.point, record.summary.tokens);
    Ok(Some(Parent { record: Cow::Owned(record), items: earlier.point.items }))
}

/// Takes the lease of the parent's conversation, if that is free and ends with it.
async fn lease_if_last(store: &Store, plan: &Plan, parent: &Parent<'_>) -> Result<Option<Box<Lease>>, StoreError> {
    let Leased::Held(lease) = store.lease(&plan.tenant, parent.record.conversation).await? else { return Ok(None) };
    let is_last = lease.conversation.head == Some(parent.record.id) && !lease.conversation.is_edited();
    Ok(is_last.then_some(lease))
}
