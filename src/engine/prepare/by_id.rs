//! Reads the response or the conversation that a request names by id, and waits a moment for a turn that is ending.

use std::time::Duration;

use crate::model::{Error, ErrorKind, Tenant, TurnId, now_seconds, quoted};
use crate::store::{Lease, Leased, Record, Store};

/// Whether a conversation that the request names is locked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Exclusive,
    ReadOnly,
}

/// Reads a conversation, and unless the access is read-only, locks it.
///
/// A client that stops a stream may go on before that turn has noticed, so a busy conversation is given a moment.
pub(crate) async fn open_conversation(
    store: &Store,
    tenant: &Tenant,
    id: &str,
    access: Access,
) -> Result<Box<Lease>, Error> {
    let parsed = id.parse().map_err(|_| no_conversation(id))?;
    if access == Access::ReadOnly {
        return store.read_conversation(tenant, parsed).await?.ok_or_else(|| no_conversation(id));
    }
    let mut pauses = PAUSES.into_iter();
    loop {
        match (store.lease(tenant, parsed).await?, pauses.next()) {
            (Leased::Held(lease), _) => return Ok(lease),
            (Leased::Missing, _) => return Err(no_conversation(id)),
            (Leased::Busy, Some(pause)) => tokio::time::sleep(pause).await,
            (Leased::Busy, None) => {
                let message = "another request is running on it; wait for that to end";
                return Err(Error::new(ErrorKind::ConversationLocked, message).at("conversation"));
            }
        }
    }
}

pub(super) async fn load_response(store: &Store, tenant: &Tenant, id: &str) -> Result<Record, Error> {
    if let Ok(id) = id.parse()
        && let Some(record) = await_turn(store, tenant, id).await?
        && !record.hidden
    {
        return Ok(record);
    }
    let message = format!(
        "no stored response has the id {}; it may be running, have failed, been cancelled or expired, or have had store: false",
        quoted(id)
    );
    Err(Error::new(ErrorKind::PreviousResponseNotFound, message).at("previous_response_id"))
}

/// Reads a turn, and waits a moment for a recent one. A client that stops a stream may go on before that is stored.
async fn await_turn(store: &Store, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, Error> {
    let mut record = store.turn(tenant, id).await?;
    let is_recent = now_seconds().abs_diff(id.minted_at()) < RECENT_SECONDS;
    for pause in PAUSES {
        if record.is_some() || !is_recent {
            break;
        }
        tokio::time::sleep(pause).await;
        record = store.turn(tenant, id).await?;
    }
    Ok(record)
}

pub(super) fn no_conversation(id: &str) -> Error {
    let message =
        format!("no conversation has the id {}; create one, or use conversation.id of a response", quoted(id));
    Error::not_found("conversation", message)
}

/// Few streams run for longer.
const RECENT_SECONDS: u64 = 600;
/// The waits for a stopped turn to end, which add up to a second.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(10),
    Duration::from_millis(40),
    Duration::from_millis(150),
    Duration::from_millis(300),
    Duration::from_millis(500),
];
