//! `Idempotency-Key`: one turn for one key and body. A turn that fails leaves the key free.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Archive;
use crate::digest::Digest;
use crate::error::{Error, Retry};
use crate::id::{TurnId, now_millis};
use crate::responses::Finished;
use crate::seal;
use crate::store::{Commit, Expect, Key, Lock, Row, StoreError};

pub(crate) enum Claimed {
    Fresh(Ticket),
    Stored(TurnId),
    Unstored(Box<Finished>),
}

/// The right to run a key's turn. Others with that key wait until it is dropped.
pub(crate) struct Ticket {
    key: Key,
    history: TurnId,
    /// Made from the key and the body, neither of which is stored.
    secret: Digest,
    unanswered: Bytes,
    _lock: Lock,
}

/// A key's answer, ready to be committed with its turn.
pub(crate) struct Settlement {
    row: Row,
    unanswered: Bytes,
}

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
struct Receipt {
    request: Digest,
    at: u64,
    answer: Option<Answer>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Stored(TurnId),
    /// Under `store: false` the response is kept so that only the same request can read it.
    Sealed(String),
}

impl Archive<'_> {
    /// Waits while another request with this key runs.
    pub(crate) async fn claim(self, idempotency_key: &[u8], body: &[u8]) -> Result<Claimed, Error> {
        let Self { store, tenant, .. } = self;
        let name = Digest::of([b"idempotency", tenant.name().as_bytes(), idempotency_key]);
        let (key, secret) = (Key::receipt(name), Digest::of([idempotency_key, &identity(body).0]));
        loop {
            let lock = store.lock(tenant, key).await?;
            let stored = store.row(tenant, key).await?;
            let receipt: Option<Receipt> =
                stored.as_deref().map(serde_json::from_slice).transpose().map_err(StoreError::from)?;
            let receipt = receipt.filter(|receipt| receipt.at + KEPT_MILLIS > now_millis());
            if receipt.as_ref().is_some_and(|receipt| receipt.request != secret.then([])) {
                let message = "this Idempotency-Key came with another body; use a new key for a new request";
                return Err(Error::new(StatusCode::CONFLICT, "idempotency_key_in_use", message).retry(Retry::Never));
            }
            match (receipt.and_then(|receipt| receipt.answer), lock) {
                (Some(Answer::Stored(id)), _) => return Ok(Claimed::Stored(id)),
                (Some(Answer::Sealed(sealed)), _) => {
                    let finished = seal::open(secret, &sealed).unwrap_or_default();
                    return Ok(Claimed::Unstored(serde_json::from_slice(&finished).map_err(StoreError::from)?));
                }
                (None, Some(_lock)) => {
                    let (history, row) = (TurnId::mint(), Receipt::row(key, secret, None));
                    let ticket = Ticket { key, history, secret, unanswered: row.value.clone(), _lock };
                    self.commit(Commit::to(history).expect(key, stored.map_or(Expect::Absent, Expect::Equal)).put(row))
                        .await?;
                    return Ok(Claimed::Fresh(ticket));
                }
                (None, None) => tokio::time::sleep(POLL).await,
            }
        }
    }

    pub(crate) async fn give_up(self, ticket: Ticket) {
        // If this fails, the same request can still be sent again.
        let removal = Commit { removes: vec![ticket.key], ..Commit::to(ticket.history) };
        // A commit that seemed to fail may have answered the key after all.
        self.commit(removal.expect(ticket.key, Expect::Equal(ticket.unanswered))).await.ok();
    }
}

impl Ticket {
    pub(crate) fn stored(&self, id: TurnId) -> Settlement {
        self.settled(Answer::Stored(id))
    }

    pub(crate) fn sealed(&self, finished: &Finished) -> Result<Settlement, Error> {
        Ok(self.settled(Answer::Sealed(seal::seal(self.secret, crate::json::bytes(finished))?)))
    }

    fn settled(&self, answer: Answer) -> Settlement {
        Settlement { row: Receipt::row(self.key, self.secret, Some(answer)), unanswered: self.unanswered.clone() }
    }
}

impl Settlement {
    /// A lock can lapse, so the commit also depends on no other turn having claimed the key.
    pub(crate) fn add_to(&self, commit: Commit) -> Commit {
        commit.expect(self.row.key, Expect::Equal(self.unanswered.clone())).put(self.row.clone())
    }
}

impl Receipt {
    fn row(key: Key, secret: Digest, answer: Option<Answer>) -> Row {
        Row::new(key, &Self { request: secret.then([]), at: now_millis(), answer })
    }
}

/// The order of the fields does not count, nor whether the answer is to be streamed.
fn identity(body: &[u8]) -> Digest {
    let Ok(mut fields) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(body) else { return Digest::of([body]) };
    fields.remove("stream");
    Digest::of(fields.iter().flat_map(|(name, value)| [name.as_bytes(), value.get().as_bytes()]))
}

const KEPT_MILLIS: u64 = 24 * 3600 * 1000;
const POLL: Duration = Duration::from_millis(50);
