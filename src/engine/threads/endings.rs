//! Records which thread has ended with which reply, so that a client can prove its thread without an id.
//!
//! Assistants give stock answers, and some applications send one `user` for everybody. So once two threads have had
//! the same ending it proves nothing, even after one of them has moved on or gone.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::check::Proof;
use crate::engine::plan::Plan;
use crate::model::{Digest, RebuildReason, TurnId};
use crate::store::{Commit, Expect, Key, Replies, Row, Store, StoreError, Thread};

/// Who has had an ending. Part of the store's format.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Owner {
    /// The thread that `first_turn` opened, most recently at `turn`.
    Thread {
        first_turn: TurnId,
        turn: TurnId,
    },
    /// A reply that left no thread. Its client may still bring it.
    Nobody,
    Several,
}

/// The rows for one ending, under each identity that a turn has.
struct Keys {
    /// The last reply after a call id of ours.
    call: Option<Key>,
    /// The last reply in one chat.
    chat: Option<Key>,
    /// The last reply to one `user` and `safety_identifier`.
    end_user: Option<Key>,
    /// The last two replies to anyone.
    tenant: Option<Key>,
}

/// Returns the turn at which the only thread with these replies ended, and how strong a proof they are.
pub(super) async fn owner(
    store: &Store,
    plan: &Plan,
    replies: &Replies,
) -> Result<Result<(TurnId, Proof), RebuildReason>, StoreError> {
    let keys = Keys::of(plan, replies);
    if let Some(key) = keys.call
        && let Some(Owner::Thread { turn, .. }) = store.read(&plan.tenant, key).await?
    {
        return Ok(Ok((turn, Proof::Direct)));
    }
    let Some(key) = keys.chat.or(keys.end_user).or(keys.tenant) else {
        return Ok(Err(if replies.last.is_some() { RebuildReason::OneReply } else { RebuildReason::UnknownReply }));
    };
    Ok(match store.read(&plan.tenant, key).await? {
        Some(Owner::Thread { turn, .. }) => Ok((turn, Proof::Ending)),
        Some(Owner::Nobody) => Err(RebuildReason::NoThreadLeft),
        Some(Owner::Several) => Err(RebuildReason::SharedReply),
        None => Err(RebuildReason::UnknownReply),
    })
}

/// Returns the turn at which the only thread with these last two replies ended, whoever's it is.
pub(super) async fn any_owner(store: &Store, plan: &Plan, replies: &Replies) -> Result<Option<TurnId>, StoreError> {
    let Some(key) = Keys::of(plan, replies).tenant else { return Ok(None) };
    Ok(match store.read(&plan.tenant, key).await? {
        Some(Owner::Thread { turn, .. }) => Some(turn),
        Some(Owner::Nobody | Owner::Several) | None => None,
    })
}

/// The rows that record a turn's ending.
#[derive(Default)]
pub(in crate::engine) struct EndingUpdate(Vec<RowUpdate>);

struct RowUpdate {
    key: Key,
    /// What the row held when it was read.
    stored: Option<Bytes>,
    owner: Owner,
}

impl EndingUpdate {
    /// Reads the rows for these replies, and works out their new values. `thread` is the one that the turn leaves.
    pub(in crate::engine) async fn prepare(
        store: &Store,
        plan: &Plan,
        replies: &Replies,
        thread: Option<&Thread>,
    ) -> Result<Self, StoreError> {
        let keys = Keys::of(plan, replies);
        // A call id that came with a transcript may be an example that every user's history has.
        let own_call = keys.call.filter(|_| thread.is_some_and(|thread| thread.minted_call));
        let newcomer = match thread {
            Some(Thread { turn, details: Some(details), .. }) => {
                Owner::Thread { first_turn: details.first_turn, turn: *turn }
            }
            _ => Owner::Nobody,
        };

        let update = async |key| {
            let stored = store.value(&plan.tenant, key).await?;
            let earlier = stored.as_deref().map(serde_json::from_slice).transpose()?;
            Ok::<_, StoreError>(RowUpdate { key, stored, owner: newcomer.after(earlier) })
        };
        let keys = [own_call, keys.chat, keys.end_user, keys.tenant].into_iter().flatten();
        Ok(Self(futures_util::future::try_join_all(keys.map(update)).await?))
    }

    /// Adds the rows to a commit. Each moves to the commit's history, and so lasts as long as its latest owner.
    pub(in crate::engine) fn add_to(&self, commit: &mut Commit) {
        for RowUpdate { key, stored, owner } in &self.0 {
            if !matches!(owner, Owner::Several) {
                commit.expects.push((*key, stored.clone().map_or(Expect::Absent, Expect::Equal)));
            }
            commit.puts.push(Row::new(*key, owner));
        }
    }

    /// Notes that another turn wrote this row in the meantime. Returns false if it is none of these rows.
    pub(in crate::engine) fn yield_to_rival(&mut self, key: Key) -> bool {
        let contested = self.0.iter_mut().find(|row| row.key == key && !matches!(row.owner, Owner::Several));
        let Some(row) = contested else { return false };
        row.owner = Owner::Several;
        true
    }
}

impl Owner {
    /// Returns who has had an ending, once this owner has had it after the `earlier` one.
    fn after(self, earlier: Option<Self>) -> Self {
        match (earlier, self) {
            (None, _) => self,
            (Some(Self::Thread { first_turn: theirs, .. }), Self::Thread { first_turn, .. })
                if theirs == first_turn =>
            {
                self
            }
            _ => Self::Several,
        }
    }
}

impl Keys {
    fn of(plan: &Plan, replies: &Replies) -> Self {
        let key = |kind: &str, identity: &[u8]| {
            let last = replies.last?.to_be_bytes();
            Some(Key::ending(Digest::of([plan.tenant.name().as_bytes(), kind.as_bytes(), identity, &last])))
        };
        let names = [&plan.settings.user, &plan.settings.safety_identifier];
        let names = names.map(|name| name.as_deref().unwrap_or_default().as_bytes());
        let end_user = names.iter().any(|name| !name.is_empty()).then(|| Digest::of(names));
        Self {
            call: replies.last_minted_call.and_then(|turn| key("call", &turn.to_bytes())),
            chat: plan.thread_hints.chat.and_then(|chat| key("chat", &chat.0)),
            end_user: end_user.and_then(|end_user| key("end user", &end_user.0)),
            tenant: replies.previous.and_then(|previous| key("previous reply", &previous.to_be_bytes())),
        }
    }
}
