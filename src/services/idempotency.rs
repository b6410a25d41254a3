//! `Idempotency-Key`: one turn for one key and request. A turn that fails leaves the key free, unless it has called
//! an MCP server.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Services;

use crate::model::{Digest, Error, ErrorKind, FinishedTurn, Retry, TurnId, now_millis};
use crate::seal;
use crate::store::{Commit, EndUsers, Expect, IDEMPOTENCY_LIFETIME, Keep, Key, Label, Lock, Row, StoreError};

/// What a request finds under its key.
pub(crate) enum Claimed {
    /// Nothing, so its turn is to run.
    Fresh(IdempotencyLock),
    Stored(TurnId),
    Unstored(Box<FinishedTurn>),
}

/// The right to run a key's turn. Other requests with that key wait until it is dropped.
pub(crate) struct IdempotencyLock {
    key: Key,
    history: TurnId,
    /// Made from the key and the request, neither of which is stored.
    secret: Digest,
    claimed_at: u64,
    /// The record as it stands until the turn has answered.
    unanswered: Bytes,
    has_called_tool: bool,
    /// How many erasures the tenant had made when the request began to wait for another, if it did.
    pub(crate) erasures_at_arrival: Option<u32>,
    _lock: Lock,
}

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
struct IdempotencyRecord {
    request: Digest,
    /// On the store's clock.
    at: u64,
    /// On the system's clock. Formats 1 and 2 had that in `at`.
    system_time: Option<u64>,
    answer: Option<Answer>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Stored(TurnId),
    /// Under `store: false` the turn is kept so that only the same request can read it.
    #[serde(rename = "sealed")]
    Encrypted(String),
    /// None yet, and the turn has called an MCP server. If it has ended, it cannot be run again.
    Interrupted,
}

impl Services<'_> {
    /// Looks up a key, and waits while another request with it runs. `request` is the same for each repeat.
    pub(crate) async fn claim(self, idempotency_key: &[u8], request: Digest) -> Result<Claimed, Error> {
        let Self { store, tenant, .. } = self;
        let key = Key::idempotency(Digest::of([b"idempotency", tenant.name().as_bytes(), idempotency_key]));
        let secret = Digest::of([idempotency_key, &request.0]);
        let mut erasures_at_arrival = None;
        loop {
            let lock = store.lock(tenant, key).await?;
            if lock.is_none() && erasures_at_arrival.is_none() {
                erasures_at_arrival = Some(store.erasure_count(tenant).await?);
            }
            let stored = store.value(tenant, key).await?;
            let now = store.now().await?;
            let answer = match &stored {
                Some(stored) => IdempotencyRecord::answer_in(stored, secret, now)?,
                None => None,
            };
            if matches!(answer, Some(Answer::Stored(_) | Answer::Encrypted(_))) {
                store.confirm_reads(tenant).await?;
            }
            match (answer, lock) {
                (Some(Answer::Stored(id)), _) => return Ok(Claimed::Stored(id)),
                (Some(Answer::Encrypted(encrypted)), _) => {
                    let finished = seal::open(secret, &encrypted).unwrap_or_default();
                    return Ok(Claimed::Unstored(crate::store::parse(&finished)?));
                }
                (Some(Answer::Interrupted), Some(_)) => return Err(interrupted()),
                (None, Some(lock)) => {
                    let history = TurnId::mint();
                    let row = IdempotencyRecord::row(key, secret, now, None);
                    let unanswered = row.value.clone();
                    let unchanged = stored.map_or(Expect::Absent, Expect::Equal);
                    self.commit(Commit::to(history).expect(key, unchanged).put(row)).await?;
                    return Ok(Claimed::Fresh(IdempotencyLock {
                        key,
                        history,
                        secret,
                        claimed_at: now,
                        unanswered,
                        has_called_tool: false,
                        erasures_at_arrival,
                        _lock: lock,
                    }));
                }
                (None | Some(Answer::Interrupted), None) => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Frees a key whose turn has failed, so that it may be used with another request too.
    pub(super) async fn free_key(self, lock: IdempotencyLock) {
        if lock.has_called_tool {
            return;
        }
        let removal = Commit::removing(lock.history, vec![lock.key]);
        // A commit that seemed to fail may have answered the key after all.
        let removal = removal.expect(lock.key, Expect::Equal(lock.unanswered));
        // If this fails, the same request can still be sent again.
        self.commit(removal).await.ok();
    }
}

impl IdempotencyLock {
    /// Adds to a commit that the key is answered by this stored turn.
    pub(super) fn answer_with_id(&self, commit: Commit, id: TurnId) -> Commit {
        self.answer(commit, Answer::Stored(id), Some(Label::owned_by(Key::turn(id))))
    }

    /// Adds to a commit that the key is answered by this turn. One that is not stored is kept in encrypted form.
    pub(super) fn answer_with_turn(&self, commit: Commit, turn: &FinishedTurn) -> Result<Commit, Error> {
        if turn.header.settings.store {
            return Ok(self.answer_with_id(commit, turn.header.id));
        }
        let encrypted = seal::seal(self.secret, crate::json::bytes(turn))?;
        Ok(self.answer(commit, Answer::Encrypted(encrypted), None))
    }

    /// Notes durably that the key's turn is about to call a tool, and so must not be run again.
    pub(super) async fn mark_tool_call(
        &mut self,
        services: Services<'_>,
        end_users: &EndUsers,
    ) -> Result<(), StoreError> {
        let row = IdempotencyRecord::row(self.key, self.secret, self.claimed_at, Some(Answer::Interrupted));
        let marked = row.value.clone();
        let commit = self.if_still_claimed(Commit::to(self.history)).put(row);
        services.commit(commit.for_end_users(end_users)).await?;
        self.unanswered = marked;
        self.has_called_tool = true;
        Ok(())
    }

    fn answer(&self, commit: Commit, answer: Answer, owner: Option<Label>) -> Commit {
        let row = IdempotencyRecord::row(self.key, self.secret, self.claimed_at, Some(answer)).with_labels(owner);
        self.if_still_claimed(commit).put(row)
    }

    /// A lock can lapse, so a commit also depends on no other turn having claimed the key.
    fn if_still_claimed(&self, commit: Commit) -> Commit {
        commit.expect(self.key, Expect::Equal(self.unanswered.clone()))
    }
}

impl IdempotencyRecord {
    fn row(key: Key, secret: Digest, at: u64, answer: Option<Answer>) -> Row {
        Row {
            keep: Keep::IdempotencyKey,
            ..Row::new(key, &Self { request: secret.then([]), at, system_time: Some(now_millis()), answer })
        }
    }

    /// Reads a stored record's answer, unless it has expired. Fails if the key came with another request.
    fn answer_in(stored: &[u8], secret: Digest, now: u64) -> Result<Option<Answer>, Error> {
        let record: Self = serde_json::from_slice(stored).map_err(StoreError::from)?;
        let has_passed = |at: u64, now: u64| Duration::from_millis(now.saturating_sub(at)) >= IDEMPOTENCY_LIFETIME;
        let is_other_request = record.request != secret.then([]);
        // The store's clock leaves out pauses. A wrong system clock can only free a key, and never repeats its turn.
        let is_free_for_others = has_passed(record.system_time.unwrap_or(record.at), now_millis());
        if has_passed(record.at, now) || (is_other_request && is_free_for_others) {
            return Ok(None);
        }
        if is_other_request {
            let message = "this Idempotency-Key came with another body; use a new key for a new request";
            return Err(Error::new(ErrorKind::IdempotencyKeyInUse, message).retry(Retry::Never));
        }
        Ok(record.answer)
    }
}

fn interrupted() -> Error {
    let message = "the request with this Idempotency-Key failed after it had called a tool, so it is not run again; \
        check what the tool did, and use a new key";
    Error::new(ErrorKind::IdempotencyKeyInUse, message).retry(Retry::Never)
}

const POLL: Duration = Duration::from_millis(50);
