//! Keeps what a vendor attached to a reply, for a vendor that gets its whole history back on each turn.
//!
//! A client may bring back nothing but a call's id. That names the turn, and the turn's id finds the row.

use indexmap::IndexSet;

use crate::engine::prepare::{Plan, Route};
use crate::engine::reply::Reply;
use crate::engine::state::Engine;
use crate::model::{CallState, Digest, Error, Item, ReplyState, ReplyStates, Tenant, TurnId};
use crate::store::{Key, Row};

/// Makes the row for a turn's state, unless it has nothing to keep or no later request could find it.
pub(super) fn row(engine: &Engine, plan: &Plan, state: &ReplyState) -> Result<Option<Row>, Error> {
    let is_stored = plan.request.settings.store;
    // A conversation that lacks its content cannot go on at such a vendor.
    if !plan.wants_answer() || (!is_stored && plan.past.lease.is_some()) {
        return Ok(None);
    }
    let has_calls_to_find = !state.calls.is_empty() && !plan.request.client.lacks_call_ids;
    let has_message_to_find =
        (!state.fields.is_empty() || !state.earlier_rounds.is_empty()) && !plan.request.client.lacks_item_ids;
    if !has_calls_to_find && !has_message_to_find {
        return Ok(None);
    }
    let encrypted = engine.keyring.seal(&plan.tenant, purpose(plan.id), is_stored, crate::json::bytes(state))?;
    Ok(Some(Row::new(Key::reply_state(plan.id), &encrypted).with_labels(plan.end_users.labels())))
}

/// Loads the states that the route's backend and target left on these items.
///
/// A reply whose state is missing is sent as if another vendor had made it, so a store that fails stops no turn.
pub(super) async fn load(engine: &Engine, tenant: &Tenant, route: &Route, items: &[Item]) -> ReplyStates {
    let mut states = ReplyStates::new();
    let newest_first: IndexSet<TurnId> =
        items.iter().rev().filter(|item| item.is_reply()).filter_map(Item::origin).collect();
    let turns: Vec<TurnId> = newest_first.into_iter().take(MAX_REPLIES).collect();
    let mut bytes = 0;
    for turns in turns.chunks(READS_AT_ONCE) {
        let keys: Vec<Key> = turns.iter().copied().map(Key::reply_state).collect();
        let rows = engine.store.rows(tenant, &keys).await;
        let Ok(rows) = rows.inspect_err(|cause| tracing::warn!(%cause, "vendor state not loaded")) else { break };
        for (&turn, row) in turns.iter().zip(rows) {
            let Some(row) = row else { continue };
            bytes += row.value.len();
            if let Some(state) = open(engine, tenant, turn, &row.value)
                && state.owner_tag == route.serving_model.owner_tag
            {
                states.insert(turn, state);
            }
            if bytes > MAX_BYTES {
                return states;
            }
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

fn open(engine: &Engine, tenant: &Tenant, turn: TurnId, row: &[u8]) -> Option<ReplyState> {
    let encrypted: &str = serde_json::from_slice(row).ok()?;
    serde_json::from_slice(&engine.keyring.open(tenant, purpose(turn), encrypted)?).ok()
}

fn purpose(turn: TurnId) -> Digest {
    Digest::of([b"reply state encryption".as_slice(), &turn.to_bytes()])
}

/// Servers check only the replies since the user's last message, so the states of the oldest can be left out.
const MAX_REPLIES: usize = 1000;
const MAX_BYTES: usize = 32 << 20;
const READS_AT_ONCE: usize = 128;
