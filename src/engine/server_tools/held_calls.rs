//! Keeps the calls that the bridge ran in a turn which ended with open calls, until the client answers those.
//!
//! A Chat Completions client never sees them, and others may drop them. The row is encrypted with the turn's id and
//! the configuration's keys, since it holds content under `store: false` too.

use std::borrow::Cow;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::engine::prepare::{Files, Plan};
use crate::engine::state::Engine;
use crate::model::{Blob, Digest, Error, Item, ServerItemKind, TurnId};
use crate::seal;
use crate::store::{Key, Row};

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
struct HeldCalls {
    calls: Vec<Item>,
    /// The images in their results, in base64.
    files: Vec<String>,
}

/// Makes the row for a turn's output, if it needs one. `own_items` has the calls that the turn ran.
pub(crate) fn row(
    engine: &Engine,
    plan: &Plan,
    files: &Files<'_>,
    own_items: &[Item],
    output: &[Item],
) -> Result<Option<Row>, Error> {
    if !output.iter().any(Item::is_open_call) {
        return Ok(None);
    }
    let calls: Vec<Item> = own_items.iter().filter(|item| is_call(item)).cloned().collect();
    if calls.is_empty() {
        return Ok(None);
    }
    let is_in_result = |file: &&Blob| calls.iter().flat_map(Item::attachments).any(|image| image.digest == file.digest);
    let files = files.added().iter().filter(is_in_result).map(|file| BASE64_STANDARD.encode(&file.bytes)).collect();
    let id = plan.id;
    let encrypted = seal::seal(encryption_key(engine, id), crate::json::bytes(&HeldCalls { calls, files }))?;
    Ok(Some(Row::new(Key::server_calls(id), &encrypted).with_labels(plan.end_users.clone())))
}

/// Loads the calls that an earlier turn holds, and adds their images to this turn's files.
pub(crate) async fn load(engine: &Engine, plan: &Plan, files: &Files<'_>, earlier: TurnId) -> Result<Vec<Item>, Error> {
    let encrypted: Option<String> = engine.store.read(&plan.tenant, Key::server_calls(earlier)).await?;
    let opened = encrypted.and_then(|encrypted| seal::open(encryption_key(engine, earlier), &encrypted));
    let Some(json) = opened else { return Ok(Vec::new()) };
    crate::quota::memory::charge(json.len()).await?;
    let held: HeldCalls = crate::store::parse(&json)?;
    for file in held.files {
        files.add(Blob::new(BASE64_STANDARD.decode(file).map_err(Error::internal)?))?;
    }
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

fn encryption_key(engine: &Engine, turn: TurnId) -> Digest {
    engine.key_digest.then([b"server calls encryption".as_slice(), &turn.to_bytes()])
}
