//! Decides whether a turn may continue a thread that the search has found.

use super::search::Finding;
use super::{Scope, TakenThread, outline};
use crate::engine::history::Boundary;
use crate::engine::instructions::InstructionUpdate;
use crate::engine::plan::Plan;
use crate::model::{Item, Purpose, RebuildReason, Sketch};
use crate::store::{Thread, ThreadDetails};

/// What shows that the thread is this client's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    /// An id that was minted on it, or all that it has ever heard.
    Direct,
    /// Its last replies, with which no other thread has ended.
    Ending,
}

pub(super) fn check(plan: &Plan, scope: &Scope, thread: Thread, boundary: Boundary, proof: Proof) -> Finding {
    let has_same_key = thread.key == scope.key(boundary.fingerprint);
    let is_exact = match &thread.details {
        Some(details) => {
            let comparison = Comparison { plan, scope, thread: &thread, details, boundary, proof };
            comparison.check_owner()?;
            comparison.check_instructions()?;
            comparison.check_history(has_same_key)?
        }
        None if has_same_key => true,
        None => return Err(RebuildReason::Edited),
    };
    let instructions = InstructionUpdate::of(plan, &thread, &plan.history.items[boundary.at..]);
    Ok(TakenThread { thread, boundary, instructions, is_exact })
}

struct Comparison<'a> {
    plan: &'a Plan,
    scope: &'a Scope,
    thread: &'a Thread,
    details: &'a ThreadDetails,
    boundary: Boundary,
    proof: Proof,
}

impl Comparison<'_> {
    fn check_owner(&self) -> Result<(), RebuildReason> {
        if self.details.end_user != self.scope.end_user {
            return Err(RebuildReason::OtherEndUser);
        }
        // A client that shows an id may have renewed its credentials.
        let has_other_access = self.proof == Proof::Ending && self.details.tool_access != self.scope.tool_access;
        if self.details.destination != self.scope.destination || has_other_access {
            return Err(RebuildReason::OtherDestination);
        }
        match (self.details.chat, self.plan.thread_hints.chat) {
            (theirs, ours) if theirs == ours => Ok(()),
            // An application may send the chat's id on some requests only.
            (None, _) | (_, None) if self.proof == Proof::Direct => Ok(()),
            _ => Err(RebuildReason::OtherChat),
        }
    }

    /// Refuses a side request, such as a guardrail's. New instructions inside a tool loop are a handoff, and may pass.
    fn check_instructions(&self) -> Result<(), RebuildReason> {
        let history = &self.plan.history;
        // The request for a summary is the bridge's own, and clients leave their instructions out when they compact.
        let is_summary = matches!(self.plan.purpose, Purpose::Summary { .. });
        let brings_question = !is_summary && history.items[self.boundary.at..].iter().any(Item::is_from_user);
        let may_change = !history.is_replay() || (self.proof == Proof::Direct && !brings_question);
        if may_change || !self.scope.remembers || self.thread.instructions == self.plan.instructions_digest {
            return Ok(());
        }
        let prompt = Sketch::of(&self.plan.client_instructions());
        if self.details.prompts.iter().any(|heard| heard.is_like(&prompt)) {
            Ok(())
        } else {
            Err(RebuildReason::SideRequest)
        }
    }

    /// Returns whether the history is just what the thread has heard. If not, it differs only in ways that are tolerated.
    fn check_history(&self, has_same_key: bool) -> Result<bool, RebuildReason> {
        let history = &self.plan.history;
        let narration = self.boundary.replies.narration;
        let is_same = has_same_key && (narration.is_none() || self.details.narrations.contains(&narration));
        if is_same && self.proof == Proof::Direct {
            return Ok(true);
        }
        if !history.is_replay() || !history.is_last_reply(self.boundary) {
            return Err(RebuildReason::Edited);
        }

        if !self.plan.is_tolerant() {
            return Err(match is_same {
                true => RebuildReason::InstructionsChanged,
                false if self.boundary.tokens < self.details.tokens => RebuildReason::Shortened,
                false => RebuildReason::Edited,
            });
        }
        if !is_same && outline::align(&self.details.outline, history.outline_before(self.boundary)).is_none() {
            return Err(RebuildReason::Edited);
        }
        if self.proof == Proof::Ending && !self.details.metadata.is_like(&Sketch::of(&self.scope.metadata)) {
            return Err(RebuildReason::MetadataChanged);
        }
        Ok(false)
    }
}
