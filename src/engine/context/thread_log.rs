//! Keeps the messages of a thread whose vendor wants them all with each turn, under the ids that it knows.
//!
//! The client's history cannot stand in for them. It lacks those ids, and the calls of the agent's own tools.

use crate::engine::prepare::Plan;
use crate::engine::state::Engine;
use crate::model::{Digest, Error, TurnId};
use crate::store::{SealedLog, Thread};

/// Seals the log that the turn leaves. `earlier` is the thread that it has continued.
pub(super) fn seal(
    engine: &Engine,
    plan: &Plan,
    log: &str,
    earlier: Option<&Thread>,
) -> Result<Option<SealedLog>, Error> {
    if log.is_empty() || log.len() > MAX_BYTES {
        return Ok(None);
    }
    let earlier_log = earlier.and_then(|thread| thread.log.as_ref());
    let is_stored = plan.request.settings.store && earlier_log.is_none_or(|log| log.is_stored);
    let sealed = engine.keyring.seal(&plan.tenant, purpose(plan.id), is_stored, log.into())?;
    Ok(Some(SealedLog { sealed, is_stored }))
}

/// Returns the thread's log. It is empty if no key opens it, and the backend then asks for a new thread.
pub(super) async fn open(engine: &Engine, plan: &Plan, thread: &Thread) -> Result<String, Error> {
    let Some(log) = &thread.log else { return Ok(String::new()) };
    crate::quota::memory::charge(log.sealed.len()).await?;
    let opened = engine.keyring.open(&plan.tenant, purpose(thread.turn), &log.sealed);
    Ok(opened.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default())
}

fn purpose(turn: TurnId) -> Digest {
    Digest::of([b"thread log encryption".as_slice(), &turn.to_bytes()])
}

/// Each turn writes the whole log. Past this size the thread is rebuilt, which leaves out the oldest turns.
const MAX_BYTES: usize = 8 << 20;
