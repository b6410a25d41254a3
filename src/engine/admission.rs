//! What a turn reserves and writes in the store before it asks any vendor.

use super::prepare::Plan;
use crate::model::Item;
use crate::store::{
    Addition, AdditionKind, Commit, Conversation, Expect, Key, Label, Record, Reservation, Store, StoreError,
};

/// Reserves room for the turn, and notes who has named its conversation.
/// `has_key` says that it answers an idempotency key.
pub(super) async fn admit(store: &Store, plan: &Plan, has_key: bool) -> Result<Reservation, StoreError> {
    let past = &plan.past;
    let kind = if has_key || past.lease.is_some() { AdditionKind::Kept } else { AdditionKind::Response };
    let of_conversation = past.lease.as_ref().map(|lease| lease.conversation.history);
    let history = of_conversation.or(past.record.as_ref().map(|record| record.history));
    let bytes = if plan.request.settings.store && store.limits_size_of(&plan.tenant) {
        TURN_BYTES + content_bytes(plan)
    } else if kind == AdditionKind::Kept {
        TURN_BYTES
    } else {
        0
    };
    let reservation = store.reserve(&plan.tenant, Addition { kind, history, bytes: bytes as u64 }).await?;
    if let Some(lease) = past.lease.as_ref().filter(|lease| !lease.conversation.named) {
        // The conversation is named from now on, even if this turn fails. Its own row must stay as the lease read it.
        let naming = Commit::to(lease.conversation.history).expect(Key::metadata(lease.id), Expect::Absent);
        let naming = lease.guard(naming).put(Conversation::metadata_row(lease.id, &serde_json::Map::new()));
        match Box::pin(store.commit(&plan.tenant, naming)).await {
            Ok(()) | Err(StoreError::Conflict(_)) => {}
            Err(cause) => return Err(cause),
        }
    }
    if let Some(commit) = participation(plan) {
        Box::pin(store.commit(&plan.tenant, commit)).await?;
    }
    Ok(reservation)
}

/// Makes the commit by which an erasure finds the conversation even if this turn fails, unless it would find it anyway.
fn participation(plan: &Plan) -> Option<Commit> {
    let lease = plan.past.lease.as_ref()?;
    let settings = &plan.request.settings;
    let of_last_turn = plan.past.record.as_ref().map(Record::end_users).unwrap_or_default();
    if Label::end_users(settings).iter().all(|label| of_last_turn.contains(label)) {
        return None;
    }
    let row =
        Conversation::participant(Key::participant(lease.id, settings.named_end_user()?), Label::end_users(settings));
    Some(lease.guard(Commit::to(lease.conversation.history)).put(row).unless_erased(&plan.end_users))
}

/// Estimates what the request adds to the history that it names. All of a replay counts.
fn content_bytes(plan: &Plan) -> usize {
    let inherited: Vec<_> = plan.past.record.iter().flat_map(Record::blobs).collect();
    let blobs = plan.blobs().filter(|blob| !inherited.contains(&blob.digest)).map(|blob| blob.bytes.len());
    let items = plan.history.items.iter().skip(plan.past.stored_items).map(Item::size);
    blobs.chain(items).chain(plan.request.instructions.as_ref().map(String::len)).sum()
}

/// A turn's rows, with an answer of the usual length.
const TURN_BYTES: usize = 4096;
