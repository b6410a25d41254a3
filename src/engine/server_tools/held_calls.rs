//! Keeps the calls that the bridge ran in a turn which ended with open calls, until the client answers those.
//!
//! A Chat Completions client never sees them, and others may drop them.

use std::borrow::Cow;

use indexmap::IndexSet;

use crate::engine::prepare::{Files, Plan};
use crate::engine::sealed_calls::{Calls, SealedCalls};
use crate::engine::state::Engine;
use crate::model::{Digest, Error, Item, ServerItemKind, TurnId};
use crate::seal;
use crate::store::{Key, Row};

/// Makes the row for a turn's output, if it needs one. `tool_items` has the calls that the turn ran.
pub(crate) fn row(
    engine: &Engine,
    plan: &Plan,
    files: &Files<'_>,
    tool_items: &[Item],
    output: &[Item],
) -> Result<Option<Row>, Error> {
    if !output.iter().any(Item::is_open_call) {
        return Ok(None);
    }
    let calls: Vec<Item> = tool_items.iter().filter(|item| is_call(item)).cloned().collect();
    if calls.is_empty() {
        return Ok(None);
    }
    let calls = Calls::new(calls, &files.added());
    let sealed = calls.seal(&engine.keyring, &plan.tenant, purpose(plan.id), plan.request.settings.store)?;
    Ok(Some(Row::new(Key::server_calls(plan.id), &sealed).with_labels(plan.end_users.labels())))
}

/// Loads the calls that an earlier turn holds, and adds their images to this turn's files.
pub(crate) async fn load(engine: &Engine, plan: &Plan, files: &Files<'_>, earlier: TurnId) -> Result<Vec<Item>, Error> {
    let Some(row) = engine.store.value(&plan.tenant, Key::server_calls(earlier)).await? else { return Ok(Vec::new()) };
    let held = match crate::store::parse::<String>(&row) {
        Ok(of_format_2) => {
            let key = engine.key_digest.then([PURPOSE, &earlier.to_bytes()]);
            let Some(json) = seal::open(key, &of_format_2) else { return Ok(Vec::new()) };
            Calls::parse(&json).await?
        }
        Err(_) => {
            crate::store::parse::<SealedCalls>(&row)?.open(&engine.keyring, &plan.tenant, purpose(earlier)).await?
        }
    };
    held.files()?.into_iter().try_for_each(|file| files.add(file))?;
    Ok(held.calls)
}

/// Puts the held calls back into the tool loop that a history ends with.
pub(crate) async fn restore(
    engine: &Engine,
    plan: &Plan,
    files: &Files<'_>,
    items: &mut Cow<'_, [Item]>,
) -> Result<(), Error> {
    let open_loop = items.iter().rev().take_while(|item| !item.is_from_user());
    let turns: IndexSet<TurnId> = open_loop.filter(|item| item.is_open_call()).filter_map(Item::origin).collect();
    for earlier in turns {
        for call in load(engine, plan, files, earlier).await? {
            let items = items.to_mut();
            let is_next_call = |item: &Item| item.is_open_call() && item.origin() == Some(earlier);
            if let Some(index) = items.iter().rposition(|item| item.own_id() == call.own_id()) {
                items[index] = call;
            } else if let Some(index) = items.iter().position(is_next_call) {
                items.insert(index, call);
            }
        }
    }
    Ok(())
}

fn is_call(item: &Item) -> bool {
    item.as_server_item().is_some_and(|item| match &item.kind {
        ServerItemKind::Call(_) => true,
        ServerItemKind::Search(search) => search.is_call,
        _ => false,
    })
}

fn purpose(turn: TurnId) -> Digest {
    Digest::of([PURPOSE, &turn.to_bytes()])
}

const PURPOSE: &[u8] = b"server calls encryption";
