//! Keeps an SDK's own retry from running a tool again, with no `Idempotency-Key` from the application.
//!
//! Before its first call, a turn marks its request's digest. A retry that finds the mark is refused. It is never given
//! the earlier answer, since another person may have sent the same words.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::engine::prepare::Plan;
use crate::model::{Error, ErrorKind, Retry, SdkAttempt, now_millis};
use crate::store::{Commit, Expect, Key, Row, Store, StoreError};

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
struct Mark {
    /// When the request arrived, in milliseconds since 1970.
    at: u64,
    is_retry: bool,
    is_answered: bool,
}

/// Refuses a retry of a request that has called a tool, before any vendor is asked.
pub(crate) async fn check(store: &Store, plan: &Plan) -> Result<(), Error> {
    let Some(attempt) = plan.request.attempt.filter(|attempt| attempt.is_retry) else { return Ok(()) };
    read_unless_repeated(store, plan, attempt).await.map(drop)
}

/// Writes a commit together with the mark, unless another attempt at the same request has made a call meanwhile.
pub(super) async fn commit_before_first_call(store: &Store, plan: &Plan, commit: Commit) -> Result<(), Error> {
    let Some(attempt) = plan.request.attempt else { return Ok(store.commit(&plan.tenant, commit).await?) };
    loop {
        let earlier = read_unless_repeated(store, plan, attempt).await?;
        let unchanged = earlier.map_or(Expect::Absent, Expect::Equal);
        let marking = commit.clone().expect(key(plan, attempt), unchanged).put(row(plan, attempt, false));
        match store.commit(&plan.tenant, marking).await {
            Err(StoreError::Conflict(_)) => {}
            result => return Ok(result?),
        }
    }
}

/// Makes the mark of a turn that has called a tool and has an answer.
pub(super) fn answered(plan: &Plan) -> Option<Row> {
    Some(row(plan, plan.request.attempt?, true))
}

/// Lets the retry of a first attempt run, if that has failed before any call.
/// The mark of an earlier, equal request goes.
pub(crate) async fn allow_retry(store: &Store, plan: &Plan) {
    let Some(attempt) = plan.request.attempt.filter(|attempt| !attempt.is_retry) else { return };
    let key = key(plan, attempt);
    // If the store fails here, the retry is refused, which is safe.
    let Ok(Some(row)) = store.row(&plan.tenant, key).await else { return };
    if live_mark(&row.value).is_some_and(|mark| mark.is_answered && mark.at < attempt.at) {
        let removal = Commit::removing(row.history, vec![key]).expect(key, Expect::Equal(row.value));
        store.commit(&plan.tenant, removal).await.ok();
    }
}

/// Returns the stored mark, or fails if it is that of another attempt at this request.
async fn read_unless_repeated(store: &Store, plan: &Plan, attempt: SdkAttempt) -> Result<Option<Bytes>, Error> {
    let stored = store.value(&plan.tenant, key(plan, attempt)).await?;
    // A slow first attempt can be overtaken by its own retry.
    let is_of_same_request = |mark: Mark| attempt.is_retry || (mark.is_retry && mark.at >= attempt.at);
    if stored.as_deref().and_then(live_mark).is_some_and(is_of_same_request) {
        let message = "another attempt at this request has called a tool, so it is not run again; check what the tool \
            did. To get that attempt's answer in future, send an Idempotency-Key";
        return Err(Error::new(ErrorKind::ToolAlreadyCalled, message).retry(Retry::Never));
    }
    Ok(stored)
}

fn live_mark(stored: &[u8]) -> Option<Mark> {
    serde_json::from_slice::<Mark>(stored).ok().filter(|mark| now_millis() < mark.at.saturating_add(KEPT_MILLIS))
}

fn row(plan: &Plan, attempt: SdkAttempt, is_answered: bool) -> Row {
    let mark = Mark { at: attempt.at, is_retry: attempt.is_retry, is_answered };
    Row::new(key(plan, attempt), &mark).with_labels(plan.end_users.labels())
}

fn key(plan: &Plan, attempt: SdkAttempt) -> Key {
    let chat = plan.identity.chat.unwrap_or_default();
    Key::calling_request(attempt.request.then([plan.tenant.name().as_bytes(), &chat.0]))
}

/// Longer than an SDK's attempts take together. OpenAI's makes three, of up to ten minutes each.
const KEPT_MILLIS: u64 = 3600 * 1000;
