//! Looks for the thread that has heard most of a turn's history: by an id, by the exact history, or by its ending.

use std::time::Duration;

use super::check::{self, Proof};
use super::{Scope, TakenThread, endings, plain_alias, preamble};
use crate::engine::history::Boundary;
use crate::engine::plan::Plan;
use crate::model::{Digest, RebuildReason, TurnId};
use crate::store::{Conversation, FoundThread, Key, Store, StoreError, ThreadQuery};

/// A thread, or why there is none.
pub(super) type Finding = Result<TakenThread, RebuildReason>;

pub(super) struct Search<'a> {
    pub(super) store: &'a Store,
    pub(super) plan: &'a Plan,
    pub(super) scope: &'a Scope,
}

/// A place to look for a thread, and the boundary where that thread would stand.
type Lead = (Boundary, ThreadQuery);

impl Search<'_> {
    /// Finds a thread and takes it, until `hold` has passed.
    pub(super) async fn take(&self, hold: Duration) -> Result<Finding, StoreError> {
        // Another turn may take it first. If that one had the same history, a second thread may have it too.
        for _ in 0..MAX_ATTEMPTS {
            let found = match self.find().await? {
                Ok(found) => found,
                Err(reason) => return Ok(Err(reason)),
            };
            if self.store.take(&self.plan.tenant, &found.thread, hold).await? {
                return Ok(Ok(found));
            }
        }
        Ok(Err(RebuildReason::Interrupted))
    }

    async fn find(&self) -> Result<Finding, StoreError> {
        let history = &self.plan.history;
        let Some(last_reply) = history.last_reply() else { return Ok(Err(RebuildReason::UnknownReply)) };
        let preambles: Vec<Digest> =
            self.scope.preamble_with_results.into_iter().chain([self.scope.preamble]).collect();
        let leads = self.leads(&history.boundaries, &preambles, self.plan.thread_hints.chat);
        match self.follow(leads).await? {
            Some(Ok(found)) if found.boundary.at >= last_reply.at => Ok(Ok(found)),
            // The rest is for the rarer turns, and is boxed so that the others keep no room for it.
            direct => Box::pin(self.find_further(last_reply, direct)).await,
        }
    }

    /// Goes on where no thread stands exactly at the last reply. `direct` is what was found so far.
    async fn find_further(&self, last_reply: Boundary, direct: Option<Finding>) -> Result<Finding, StoreError> {
        let reason = match last_reply.turn {
            _ if !self.scope.remembers => RebuildReason::UnknownReply,
            Some(turn) => self.why_gone(turn).await?,
            None => match self.by_ending(last_reply).await? {
                Ok(found) => return Ok(Ok(found)),
                Err(reason) => reason,
            },
        };
        // A thread at an earlier reply will do, and gets the turns that it missed.
        if let Some(Ok(found)) = direct {
            return Ok(Ok(found));
        }
        if let Some(Ok(found)) = self.of_first_release().await? {
            return Ok(Ok(found));
        }
        Ok(direct.unwrap_or(Err(reason)))
    }

    /// Lists where to look, latest boundary first. Before an id of its own, a history has no claim on another's thread.
    fn leads(&self, boundaries: &[Boundary], preambles: &[Digest], chat: Option<Digest>) -> Vec<Lead> {
        let mut has_shown_id = self.plan.history.base.is_some();
        let mut leads = Vec::new();
        for &boundary in boundaries.iter().rev() {
            if let Some(turn) = boundary.turn {
                has_shown_id = true;
                if self.scope.remembers {
                    leads.push((boundary, ThreadQuery::Turn(turn)));
                }
            } else if !has_shown_id {
                let key = self.scope.key(boundary.fingerprint);
                leads.push((boundary, ThreadQuery::Alias(key)));
                for &preamble in preambles {
                    leads.push((boundary, ThreadQuery::Alias(plain_alias(key, preamble, chat))));
                }
            }
        }
        leads
    }

    /// Returns the first thread that passes its check, or else why the one at the last reply did not, if there is one.
    async fn follow(&self, leads: Vec<Lead>) -> Result<Option<Finding>, StoreError> {
        if leads.is_empty() {
            return Ok(None);
        }
        let queries: Vec<ThreadQuery> = leads.iter().map(|(_, query)| *query).collect();
        let mut refusal = None;
        for ((boundary, _), found) in leads.into_iter().zip(self.store.find_threads(&self.plan.tenant, &queries).await?)
        {
            let Some(found) = found else { continue };
            match self.check(found, boundary, Proof::Direct) {
                Ok(found) => return Ok(Some(Ok(found))),
                Err(reason) if self.plan.history.is_last_reply(boundary) => refusal = refusal.or(Some(reason)),
                Err(_) => {}
            }
        }
        Ok(refusal.map(Err))
    }

    /// Looks for the one thread that has ended as the history does.
    async fn by_ending(&self, last_reply: Boundary) -> Result<Finding, StoreError> {
        match endings::owner(self.store, self.plan, &last_reply.replies).await? {
            Ok((turn, proof)) => self.at_turn(turn, last_reply, proof).await,
            Err(RebuildReason::UnknownReply) => Ok(Err(self.why_unknown(last_reply).await?)),
            Err(reason) => Ok(Err(reason)),
        }
    }

    /// Says whether a reply that this chat or user has never had is known under another chat id or user.
    async fn why_unknown(&self, last_reply: Boundary) -> Result<RebuildReason, StoreError> {
        let owner = endings::any_owner(self.store, self.plan, &last_reply.replies).await?;
        let Some(turn) = owner else { return Ok(RebuildReason::UnknownReply) };
        Ok(match self.at_turn(turn, last_reply, Proof::Ending).await? {
            Err(reason @ (RebuildReason::OtherChat | RebuildReason::OtherEndUser)) => reason,
            _ => RebuildReason::UnknownReply,
        })
    }

    async fn at_turn(&self, turn: TurnId, last_reply: Boundary, proof: Proof) -> Result<Finding, StoreError> {
        let found = self.store.find_threads(&self.plan.tenant, &[ThreadQuery::Turn(turn)]).await?.pop().flatten();
        Ok(found.map_or(Err(RebuildReason::Branched), |found| self.check(found, last_reply, proof)))
    }

    /// Looks again with the fingerprints and aliases of the first release, which knew no chat ids.
    async fn of_first_release(&self) -> Result<Option<Finding>, StoreError> {
        let boundaries = self.plan.history.verbatim_boundaries(&self.plan.tenant);
        let preamble = preamble(&self.plan.opening_instructions, &self.scope.metadata);
        self.follow(self.leads(&boundaries, &[preamble], None)).await
    }

    fn check(&self, found: FoundThread, boundary: Boundary, proof: Proof) -> Finding {
        match found {
            FoundThread::Free(thread) => check::check(self.plan, self.scope, *thread, boundary, proof),
            FoundThread::Taken => Err(RebuildReason::Interrupted),
        }
    }

    /// Says why a turn that the history names by its id has no thread.
    async fn why_gone(&self, turn: TurnId) -> Result<RebuildReason, StoreError> {
        let tenant = &self.plan.tenant;
        let Some(record) = self.store.turn(tenant, turn).await? else { return Ok(RebuildReason::Branched) };
        if record.is_cancelled() {
            return Ok(RebuildReason::NoThreadLeft);
        }
        let conversation: Option<Conversation> =
            self.store.read(tenant, Key::conversation(record.conversation)).await?;
        Ok(match conversation {
            Some(Conversation { head: None, .. } | Conversation { deleted: Some(_), .. }) => RebuildReason::Edited,
            Some(Conversation { head: Some(head), .. }) if head == turn => RebuildReason::NoThreadLeft,
            _ => RebuildReason::Branched,
        })
    }
}

const MAX_ATTEMPTS: usize = 64;
