//! Which thread a history may take, and what a thread must remember for the next one.

use std::time::Duration;

use super::History;
use super::position::Mark;
use crate::model::{Digest, Tenant};
use crate::store::{Claim, Conversation, Key, Store, StoreError, Thread};

/// What must match, beside the fingerprint, before two requests may share a vendor conversation.
pub(crate) struct Scope {
    /// The backend, target, end user and vendor options: all that decides what the vendor may show.
    pub(crate) route: Digest,
    /// What the vendor hears and the fingerprint leaves out: the opening instructions, and facts about the user.
    pub(crate) preamble: Digest,
    /// Whether the vendor keeps conversations. If not, a thread only leads a replay without ids to its parent.
    pub(crate) remembers: bool,
}

#[derive(Clone)]
pub(crate) struct TakenThread {
    pub(crate) thread: Thread,
    pub(super) mark: Mark,
}

impl TakenThread {
    /// How many of the history's items the vendor has.
    pub(crate) fn seen(&self) -> usize {
        self.mark.at
    }
}

impl History {
    pub(crate) async fn take_thread(
        &self,
        store: &dyn Store,
        tenant: &Tenant,
        scope: &Scope,
        hold: Duration,
    ) -> Result<Option<TakenThread>, StoreError> {
        let (marks, claims): (Vec<Mark>, Vec<Claim>) = self.claims(scope).into_iter().unzip();

        let taken = store.take(tenant, claims, hold).await?;
        Ok(taken.and_then(|(claim, thread)| Some(TakenThread { thread, mark: *marks.get(claim)? })))
    }

    /// For people: the likeliest reason why [`Self::take_thread`] found none.
    pub(crate) async fn why_threadless(
        &self,
        store: &dyn Store,
        tenant: &Tenant,
        model: &str,
        end_user: Digest,
    ) -> Result<&'static str, StoreError> {
        let Some((mark, turn)) = self.marks.iter().rev().find_map(|mark| Some((mark, mark.turn?))) else {
            return Ok("the input has no id of this bridge, and no free thread has its words and instructions");
        };
        let Some(record) = store.turn(tenant, turn).await? else {
            return Ok(
                "the last reply is not stored; it was branched from or failed under store: false, or has expired",
            );
        };
        let conversation: Option<Conversation> = store.read(tenant, Key::conversation(record.conversation)).await?;
        Ok(match record.transcript.map(|transcript| transcript.settings) {
            _ if record.position.fingerprint != mark.fingerprint => "the history before the last reply was edited",
            _ if conversation.is_some_and(|conversation| conversation.head != Some(turn)) => {
                "another turn has already gone on from the same response"
            }
            Some(settings) if settings.end_user() != end_user => "user, safety_identifier or prompt_cache_key changed",
            Some(settings) if settings.model != model => "the model changed",
            _ => {
                "an earlier turn from here failed or is still running, or the backend, its options or the items changed"
            }
        })
    }

    /// Longest prefix first. A history that has shown an id has no business with a stranger's thread before it.
    fn claims(&self, scope: &Scope) -> Vec<(Mark, Claim)> {
        let mut identified = self.base.is_some();
        let mut claims = Vec::new();
        for &mark in self.marks.iter().rev() {
            let key = scope.key(mark.fingerprint);
            if let Some(turn) = mark.turn {
                identified = true;
                claims.extend(scope.remembers.then_some((mark, Claim::Own { turn, key })));
            } else if !identified {
                claims.extend([key, with_preamble(key, scope.preamble)].map(|alias| (mark, Claim::Alias(alias))));
            }
        }
        claims
    }
}

impl Scope {
    pub(crate) fn key(&self, fingerprint: Digest) -> Digest {
        self.route.then([fingerprint.0.as_slice()])
    }
}

impl Thread {
    /// Without a message id, a replay proves itself by a call id minted here, or else by bringing the only
    /// instructions that this thread has ever heard. So two users who both said "hi" never swap hidden context.
    pub(crate) fn alias(key: Digest, minted_call: bool, preamble: Option<Digest>) -> Option<Digest> {
        if minted_call { Some(key) } else { preamble.map(|preamble| with_preamble(key, preamble)) }
    }
}

fn with_preamble(key: Digest, preamble: Digest) -> Digest {
    key.then([preamble.0.as_slice()])
}
