//! Keeps what a vendor attached to a reply, for a vendor that gets its whole history back on each turn.
//!
//! A client may bring back nothing but a call's id. That names the turn, and the turn's id finds the row and opens it.
//! Under `store: false` the store does not learn that id, so the row is of no use there.

use futures_util::StreamExt;
use indexmap::IndexSet;

use crate::engine::prepare::{Plan, Route};
use crate::engine::reply::Reply;
use crate::model::{CallState, Digest, Error, Item, ReplyState, ReplyStates, Tenant, TurnId};
use crate::seal;
use crate::store::{Key, Row, Store};

/// Makes the row for a turn's state, unless it has nothing to keep or no later request could find it.
pub(super) fn row(plan: &Plan, state: &ReplyState) -> Result<Option<Row>, Error> {
    // A conversation's record has the turn's id, even where no content may be stored.
    let would_be_readable = !plan.request.settings.store && plan.past.lease.is_some();
    if !plan.wants_answer() || would_be_readable {
        return Ok(None);
    }
    let has_calls_to_find = !state.calls.is_empty() && !plan.request.client.lacks_call_ids;
    let has_message_to_find =
        (!state.fields.is_empty() || !state.earlier_rounds.is_empty()) && !plan.request.client.lacks_item_ids;
    if !has_calls_to_find && !has_message_to_find {
        return Ok(None);
    }
    let encrypted = seal::seal(encryption_key(plan.id), crate::json::bytes(state))?;
    Ok(Some(Row::new(Key::reply_state(plan.id), &encrypted).with_labels(plan.end_users.clone())))
}

/// Loads the states that the route's backend and target left on these items.
///
/// A reply whose state is missing is sent as if another vendor had made it, so a store that fails stops no turn.
pub(super) async fn load(store: &Store, tenant: &Tenant, route: &Route, items: &[Item]) -> ReplyStates {
    let mut states = ReplyStates::new();
    let newest_first: IndexSet<TurnId> =
        items.iter().rev().filter(|item| item.is_reply()).filter_map(Item::origin).collect();
    let read = |turn| async move { (turn, store.read::<String>(tenant, Key::reply_state(turn)).await) };
    let mut rows = futures_util::stream::iter(newest_first).take(MAX_REPLIES).map(read).buffered(READS_AT_ONCE);
    let mut bytes = 0;
    while let Some((turn, row)) = rows.next().await {
        let encrypted = match row {
            Ok(Some(encrypted)) => encrypted,
            Ok(None) => continue,
            Err(cause) => {
                tracing::warn!(%cause, "vendor state not loaded");
                break;
            }
        };
        bytes += encrypted.len();
        if let Some(state) = open(turn, &encrypted).filter(|state| state.owner_tag == route.serving_model.owner_tag) {
            states.insert(turn, state);
        }
        if bytes > MAX_BYTES {
            break;
        }
    }
    states
}

/// Makes the state of one reply, which has added these items to the output.
pub(super) fn of_round(route: &Route, reply: &Reply, output: &[Item]) -> ReplyState {
    let calls = reply.calls.iter().map(|call| CallState {
        call_id: call.id.clone(),
        vendor_id: call.made.id.clone(),
        fields: call.made.fields.clone(),
    });
    let phase = output.iter().rev().find_map(|item| match item {
        Item::Message(message) => message.phase,
        _ => None,
    });
    ReplyState {
        owner_tag: route.serving_model.owner_tag.clone(),
        reasoning: output.iter().filter(|item| matches!(item, Item::Reasoning(_))).cloned().collect(),
        phase,
        fields: reply.fields.clone(),
        calls: calls.collect(),
        earlier_rounds: Vec::new(),
    }
}

fn open(turn: TurnId, encrypted: &str) -> Option<ReplyState> {
    serde_json::from_slice(&seal::open(encryption_key(turn), encrypted)?).ok()
}

fn encryption_key(turn: TurnId) -> Digest {
    Digest::of([b"reply state encryption".as_slice(), &turn.to_bytes()])
}

/// Servers check only the replies since the user's last message, so the oldest can go without.
const MAX_REPLIES: usize = 1000;
const MAX_BYTES: usize = 32 << 20;
const READS_AT_ONCE: usize = 32;
