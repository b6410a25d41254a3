//! Keeps what a vendor attached to a reply, for a vendor that gets its whole history back on each turn.
//!
//! A client may bring back nothing but a call's id. That names the turn, and the turn's id finds the row and opens it.
//! Under `store: false` the store does not learn that id, so the row is of no use there.

use std::sync::LazyLock;

use futures_util::StreamExt;
use indexmap::IndexSet;

use super::answer::{Answer, MadeCall};
use super::plan::Plan;
use super::route::Route;
use crate::model::{CallState, Digest, Error, Item, Purpose, ReplyState, ReplyStates, Tenant, TurnId, VendorFields};
use crate::seal;
use crate::store::{Key, Row, Store};

pub(super) static NONE: LazyLock<ReplyStates> = LazyLock::new(ReplyStates::new);

/// Makes the row for an answer, unless it has nothing to keep or no later request could find it.
pub(super) fn row(plan: &Plan, answer: &Answer) -> Result<Option<Row>, Error> {
    // A conversation's record has the turn's id, even where no content may be stored.
    let would_be_readable = !plan.settings.store && plan.history.lease.is_some();
    if answer.route.scope.remembers || plan.purpose != Purpose::Answer || would_be_readable {
        return Ok(None);
    }
    let state = of_answer(answer);
    let has_calls_to_find = !state.calls.is_empty() && !plan.client.lacks_call_ids;
    // The API that only replays has no ids on its messages.
    let has_message_to_find =
        (!state.fields.is_empty() || !state.earlier_rounds.is_empty()) && !plan.client.replays_loosely;
    if !has_calls_to_find && !has_message_to_find {
        return Ok(None);
    }
    let encrypted = seal::seal(encryption_key(plan.id), crate::json::bytes(&state))?;
    Ok(Some(Row::new(Key::reply_state(plan.id), &encrypted).with_labels(plan.end_users())))
}

/// Loads the states that the route's backend and target left on these items.
///
/// A reply whose state is missing is sent as if another vendor had made it, so a store that fails stops no turn.
pub(super) async fn load(store: &Store, tenant: &Tenant, route: &Route, items: &[Item]) -> ReplyStates {
    let mut states = ReplyStates::new();
    if route.scope.remembers {
        return states;
    }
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

fn of_answer(answer: &Answer) -> ReplyState {
    let output = answer.output.get(answer.last_round..).unwrap_or_default();
    let last_round = of_round(&answer.route, output, answer.fields.clone(), &answer.calls);
    ReplyState { earlier_rounds: answer.earlier_rounds.clone(), ..last_round }
}

/// Makes the state of one reply, which has added these items to the output.
pub(super) fn of_round(route: &Route, output: &[Item], fields: VendorFields, calls: &[MadeCall]) -> ReplyState {
    let calls = calls.iter().map(|made| CallState {
        call_id: made.call_id.clone(),
        vendor_id: made.call.id.clone(),
        fields: made.call.fields.clone(),
    });
    let phase = output.iter().rev().find_map(|item| match item {
        Item::Message(message) => message.phase,
        _ => None,
    });
    ReplyState {
        owner_tag: route.serving_model.owner_tag.clone(),
        reasoning: output.iter().filter(|item| matches!(item, Item::Reasoning(_))).cloned().collect(),
        phase,
        fields,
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
