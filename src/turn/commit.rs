//! A turn's dealings with the store: what it takes before the vendor is called, and what it writes afterwards.

use std::time::Duration;

use super::Bridge;
use super::exchange::Answer;
use super::plan::Plan;
use super::route::Route;
use crate::digest::Blob;
use crate::error::Error;
use crate::history::{Placement, Taken};
use crate::id::TurnId;
use crate::item::{Item, SentCall};
use crate::outcome::Outcome;
use crate::responses::Envelope;
use crate::store::{Commit, Position, Record, StoreError, Thread, Transcript};

pub(super) struct Footing {
    pub(super) taken: Option<Taken>,
    pub(super) placement: Placement,
}

pub(super) async fn take_thread(bridge: &Bridge, plan: &Plan, route: &Route) -> Result<Option<Taken>, Error> {
    if !keeps_thread(plan, route) {
        return Ok(None);
    }
    let hold = route.lender.vendor.timeouts.overall + HOLD_MARGIN;
    Ok(plan.history.take_thread(bridge.store.as_ref(), &plan.tenant, &route.scope, hold).await?)
}

/// Where the vendor keeps nothing, a thread is a bookmark by which the next replay finds its stored parent.
fn keeps_thread(plan: &Plan, route: &Route) -> bool {
    route.scope.remembers || (plan.keep_content && plan.history.base.is_none())
}

impl Footing {
    pub(super) async fn take(bridge: &Bridge, plan: &Plan, route: &Route) -> Result<Self, Error> {
        let taken = take_thread(bridge, plan, route).await?;
        let placement =
            plan.history.place(bridge.store.as_ref(), &plan.tenant, taken.as_ref(), plan.keep_content).await?;
        Ok(Self { taken, placement })
    }

    /// Returns the answer once it is durable.
    pub(super) async fn commit(
        &mut self,
        bridge: &Bridge,
        plan: &Plan,
        envelope: &Envelope,
        mut answer: Answer,
    ) -> Result<(Vec<Item>, Outcome), Error> {
        if self.placement.conversation.is_none() && !keeps_thread(plan, &answer.route) {
            return Ok((answer.output, answer.outcome));
        }
        answer.outcome.at = answer.outcome.at.max(envelope.created_at);
        let mut position = plan.history.position.clone();
        answer.output.iter().try_for_each(|item| position.advance(item))?;
        let mut finished = Finished { plan, envelope, answer, position };
        let evicted = match bridge.store.commit(&plan.tenant, finished.commit(self)).await {
            // A request that brought its whole history must not fail because of what was stored.
            Err(StoreError::ParentGone | StoreError::TooLarge)
                if plan.history.base.is_none() && self.placement.parent.is_some() =>
            {
                self.placement.parent = None;
                bridge.store.commit(&plan.tenant, finished.commit(self)).await
            }
            committed => committed,
        };
        bridge.retire(evicted?);
        finished.answer.custody.release();
        Ok((finished.answer.output, finished.answer.outcome))
    }
}

struct Finished<'a> {
    plan: &'a Plan,
    envelope: &'a Envelope,
    answer: Answer,
    /// After the answer.
    position: Position,
}

impl Finished<'_> {
    fn commit(&self, Footing { taken, placement }: &Footing) -> Commit {
        let Self { plan, envelope, .. } = *self;
        let continued = taken.as_ref().map(|taken| &taken.thread);
        let parent = placement.parent.as_ref();
        // A thread with no stored turn beneath it stays in the history that it started.
        let unstored_history = continued.filter(|_| !plan.keep_content).map(|thread| thread.history);
        let history = parent.map(|parent| parent.history).or(unstored_history).unwrap_or(envelope.id);

        let instructions = envelope.instructions.clone().filter(|_| plan.keep_content).map(Blob::new);
        let record = placement.conversation.map(|conversation| Record {
            id: envelope.id,
            history,
            parent: parent.map(|parent| parent.id),
            conversation,
            position: self.position.clone(),
            carried: match &plan.history.base {
                Some(base) if !plan.keep_content => base.carried.clone(),
                _ => plan.carried.clone(),
            },
            whole: plan.keep_content && parent.is_none_or(|parent| parent.whole),
            transcript: plan.keep_content.then(|| Transcript {
                input: plan.history.items_after(parent).to_vec(),
                output: self.answer.output.clone(),
                created_at: envelope.created_at,
                outcome: self.answer.outcome,
                instructions: instructions.as_ref().map(|blob| blob.digest),
                settings: envelope.settings.clone(),
            }),
        });
        Commit {
            history,
            record,
            joins: plan.history.joins(placement),
            blobs: plan
                .blobs
                .iter()
                .chain(&self.answer.fetched)
                .filter(|_| plan.keep_content)
                .cloned()
                .chain(instructions)
                .collect(),
            continued: continued.map(|thread| thread.turn),
            thread: self.thread(history, continued),
        }
    }

    fn thread(&self, history: TurnId, continued: Option<&Thread>) -> Option<Thread> {
        let route = Some(self.answer.route.as_ref()).filter(|route| keeps_thread(self.plan, route))?;
        let scope = &route.scope;
        let state = if scope.remembers { self.answer.custody.state()? } else { "" };
        let calls = self.answer.output.iter().filter_map(Item::as_call).zip(&self.answer.calls).map(|(call, made)| {
            SentCall { call_id: call.call_id.clone(), vendor_id: made.id.clone(), vendor_name: made.name.clone() }
        });
        let key = scope.key(self.position.fingerprint);
        let preamble = Some(scope.preamble).filter(|now| continued.is_none_or(|thread| thread.preamble == Some(*now)));
        let minted_call = !self.answer.calls.is_empty() || continued.is_some_and(|thread| thread.minted_call);
        Some(Thread {
            turn: self.envelope.id,
            history,
            key,
            alias: Thread::alias(key, minted_call, preamble),
            backend: route.lender.vendor.name.clone(),
            state: state.to_owned(),
            instructions: self.plan.instructions_digest(),
            preamble,
            minted_call,
            calls: calls.collect(),
        })
    }
}

/// How long after the overall limit a taken thread counts as abandoned.
const HOLD_MARGIN: Duration = Duration::from_secs(120);
