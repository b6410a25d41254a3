//! A turn's dealings with the store: what it takes before the vendor is called, and what it writes afterwards.

use std::time::Duration;

use super::exchange::Answer;
use super::plan::Plan;
use super::route::Route;
use super::{Bridge, compaction};
use crate::archive::{Settlement, Ticket};
use crate::digest::Blob;
use crate::error::Error;
use crate::history::{Placement, Taken};
use crate::id::{ConversationId, TurnId};
use crate::item::{Item, SentCall};

use crate::responses::{Envelope, Finished};
use crate::store::{Commit, Conversation, Expect, Key, Kind, Position, Record, Row, StoreError, Thread, Transcript};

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
    route.scope.remembers || (plan.keep_content && plan.history.base.is_none() && plan.history.lease.is_none())
}

impl Footing {
    pub(super) async fn take(bridge: &Bridge, plan: &Plan, route: &Route) -> Result<Self, Error> {
        let taken = take_thread(bridge, plan, route).await?;
        let placement = match plan.compaction {
            Some(_) => Placement::afresh(plan.keep_content),
            None => plan.history.place(bridge.store.as_ref(), &plan.tenant, taken.as_ref(), plan.keep_content).await?,
        };
        Ok(Self { taken, placement })
    }

    /// Returns the answer once it is durable.
    pub(super) async fn commit(
        &mut self,
        bridge: &Bridge,
        plan: &Plan,
        envelope: &Envelope,
        mut answer: Answer,
        ticket: Option<&Ticket>,
    ) -> Result<Answer, Error> {
        let mut position = plan.history.position.clone();
        if plan.compaction.is_some() {
            compaction::conclude(bridge, plan, &mut answer).await?;
            position = Position::start(&plan.tenant);
        }
        if self.placement.conversation.is_none() && !keeps_thread(plan, &answer.route) && ticket.is_none() {
            return Ok(answer);
        }
        answer.outcome.at = answer.outcome.at.max(envelope.created_at);
        answer.output.iter().try_for_each(|item| position.advance(item))?;
        let receipt = ticket.map(|ticket| match plan.keep_content {
            true => Ok(ticket.stored(envelope.id)),
            false => ticket.sealed(&Finished {
                envelope: envelope.clone(),
                output: answer.output.clone(),
                outcome: answer.outcome,
            }),
        });

        let (archive, turn) = (
            bridge.archive(&plan.tenant),
            Answered { plan, envelope, answer: &answer, position, receipt: receipt.transpose()? },
        );
        let is_about_parent = |cause: &StoreError| {
            matches!(cause, StoreError::TooLarge)
                || matches!(cause, StoreError::Conflict(key) if !key.is(Kind::Verdict))
        };
        match archive.commit(turn.commit(self)).await {
            // A request that brought its whole history must not fail because of what was stored.
            Err(cause) if is_about_parent(&cause) && plan.history.base.is_none() && self.placement.parent.is_some() => {
                (self.placement.parent, self.placement.lease) = (None, None);
                archive.commit(turn.commit(self)).await?;
            }
            committed => committed?,
        }
        // A compacted history never continues its thread.
        if plan.compaction.is_none() {
            answer.custody.release();
        }
        Ok(answer)
    }
}

struct Answered<'a> {
    plan: &'a Plan,
    envelope: &'a Envelope,
    answer: &'a Answer,
    /// After the answer.
    position: Position,
    receipt: Option<Settlement>,
}

impl Answered<'_> {
    fn commit(&self, Footing { taken, placement }: &Footing) -> Commit {
        let Self { plan, envelope, .. } = *self;
        let continued = taken.as_ref().map(|taken| &taken.thread);
        let (parent, lease) = (placement.parent.as_ref(), plan.history.lease.as_ref().or(placement.lease.as_ref()));
        // A turn stays with the blobs that it inherits, and an unstored one with the history that its thread started.
        let history = (parent.map(|parent| parent.history))
            .or(lease.map(|lease| lease.conversation.history))
            .or(plan.history.base.as_ref().map(|base| base.history))
            .or(continued.filter(|_| !plan.keep_content).map(|thread| thread.history))
            .unwrap_or(envelope.id);

        let mut commit = Commit {
            continued: continued.map(|thread| thread.turn),
            thread: self.thread(history, continued),
            ..Commit::to(history)
        };
        let footing = parent.map(|parent| parent.id).or(plan.history.base.as_ref().map(|base| base.id));
        commit.expects.extend(footing.map(|turn| (Key::turn(turn), Expect::Present)));
        commit.expects.extend(envelope.settings.background.then_some((Key::verdict(envelope.id), Expect::Absent)));
        commit = self.receipt.iter().fold(commit, |commit, receipt| receipt.add_to(commit));
        let instructions = envelope.instructions.clone().filter(|_| plan.keep_content).map(Blob::new);
        if let Some(id) = placement.conversation {
            let named = plan.history.lease.is_some() || lease.is_some_and(|lease| lease.conversation.named);
            let conversation =
                Conversation { history, head: Some(envelope.id), named, pending: Vec::new(), carried: None };
            commit.puts.push(Row::of_turn(&self.record(history, id, placement, instructions.as_ref())));
            commit.puts.push(Row::new(Key::conversation(id), &conversation));
        }
        if plan.keep_content {
            commit.blobs = plan.blobs.iter().chain(&self.answer.fetched).cloned().chain(instructions).collect();
        }
        lease.iter().fold(commit, |commit, lease| lease.guard(commit))
    }

    fn record(
        &self,
        history: TurnId,
        conversation: ConversationId,
        placement: &Placement,
        instructions: Option<&Blob>,
    ) -> Record {
        let (Self { plan, envelope, .. }, parent) = (self, placement.parent.as_ref());
        let (input, input_ids) = match plan.compaction {
            Some(_) => Default::default(),
            None => plan.history.recorded_input(parent, plan.keep_content),
        };
        let transcript = (plan.keep_content || !input.is_empty()).then(|| Transcript {
            input,
            input_ids,
            output: if plan.keep_content { self.answer.output.clone() } else { Vec::new() },
            created_at: envelope.created_at,
            outcome: self.answer.outcome,
            instructions: instructions.map(|blob| blob.digest),
            own_tools: plan.model.client_tools.as_ref().map(|blob| blob.digest),
            settings: if plan.keep_content { envelope.settings.clone() } else { Default::default() },
        });
        Record {
            id: envelope.id,
            history,
            parent: parent.map(|parent| parent.id),
            conversation,
            position: self.position.clone(),
            carried: if plan.keep_content {
                plan.carried.clone()
            } else {
                plan.history.inherited().cloned().unwrap_or_default()
            },
            whole: plan.keep_content && parent.is_none_or(|parent| parent.whole),
            hidden: !plan.keep_content,
            transcript,
        }
    }

    fn thread(&self, history: TurnId, continued: Option<&Thread>) -> Option<Thread> {
        let route = Some(self.answer.route.as_ref())
            .filter(|route| keeps_thread(self.plan, route) && self.plan.compaction.is_none())?;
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
