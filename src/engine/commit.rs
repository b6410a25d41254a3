//! Writes an answered turn to the store: its record, its conversation's new head, and its thread.

use std::sync::Arc;

use super::exchange::Answer;
use super::history::Placement;
use super::plan::Plan;
use super::route::Route;
use super::thread_guard::ThreadGuard;
use super::turn::Turn;
use crate::model::{Blob, ConversationId, Error, FinishedTurn, Item, Outcome, Purpose, SentCall, TurnHeader, TurnId};
use crate::store::{Commit, Conversation, Expect, Key, Kind, Position, Record, Row, StoreError, Thread, Transcript};
use crate::tools::VendorCall;

/// Commits the answer in one atomic step, and returns it once it is durable.
pub(super) async fn write(
    turn: &mut Turn<'_>,
    header: Arc<TurnHeader>,
    mut placement: Placement,
    answer: Answer,
) -> Result<FinishedTurn, Error> {
    let Turn { engine, plan, files, .. } = *turn;
    let Answer { route, output, outcome, calls, thread, .. } = answer;
    let outcome = Outcome { at: outcome.at.max(header.created_at), ..outcome };
    let finished = FinishedTurn { header, output, outcome };

    let mut position = match plan.purpose {
        Purpose::Summary { .. } => Position::start(&plan.tenant),
        Purpose::Answer | Purpose::WarmUp => plan.history.position.clone(),
    };
    for item in &finished.output {
        position.advance(item)?;
    }
    let fetched = files.fetched();
    let answered =
        Answered { plan, route: &route, finished: &finished, calls: &calls, thread: &thread, position, fetched };

    loop {
        let commit = turn.downstream.sink().amend(answered.commit(&placement), &finished)?;
        if commit.is_empty() {
            break;
        }
        match engine.commit(&plan.tenant, commit).await {
            Ok(()) => break,
            // A request that brought its whole history must not fail because of what was stored.
            Err(cause) if is_about_parent(&cause) && plan.history.base.is_none() && placement.parent.is_some() => {
                placement.parent = None;
                placement.lease = None;
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    thread.committed();
    Ok(finished)
}

fn is_about_parent(cause: &StoreError) -> bool {
    match cause {
        StoreError::TooLarge => true,
        StoreError::Conflict(key) => !key.is(Kind::JobFailure),
        _ => false,
    }
}

/// All that a commit is made from.
struct Answered<'a> {
    plan: &'a Plan,
    route: &'a Route,
    finished: &'a FinishedTurn,
    calls: &'a [VendorCall],
    thread: &'a ThreadGuard,
    /// The position after the answer.
    position: Position,
    /// The files that were downloaded for this turn.
    fetched: Vec<Blob>,
}

impl Answered<'_> {
    fn commit(&self, placement: &Placement) -> Commit {
        let plan = self.plan;
        let history = self.history(placement);
        let mut commit = Commit::to(history);
        commit.continued = self.continued().map(|thread| thread.turn);
        commit.thread = self.next_thread(history);

        let parent = placement.parent.as_ref().map(|parent| parent.id);
        if let Some(turn) = parent.or(plan.history.base.as_ref().map(|base| base.id)) {
            commit = commit.expect(Key::turn(turn), Expect::Present);
        }

        let instructions = plan.request_instructions.clone().filter(|_| plan.settings.store).map(Blob::new);
        let lease = plan.history.lease.as_ref().or(placement.lease.as_ref());
        if let Some(id) = placement.conversation {
            let named = plan.history.lease.is_some() || lease.is_some_and(|lease| lease.conversation.named);
            let conversation =
                Conversation { history, head: Some(plan.id), named, pending: Vec::new(), inherited: None };
            commit.puts.push(Row::of_turn(&self.record(history, id, placement, instructions.as_ref())));
            commit.puts.push(Row::new(Key::conversation(id), &conversation));
        }
        if plan.settings.store {
            commit.blobs = plan.blobs.iter().chain(&self.fetched).cloned().chain(instructions).collect();
        }
        match lease {
            Some(lease) => lease.guard(commit),
            None => commit,
        }
    }

    /// Chooses the history. A turn stays with the blobs that it inherits, and an unstored one with its thread.
    fn history(&self, placement: &Placement) -> TurnId {
        let history = &self.plan.history;
        let of_parent = placement.parent.as_ref().map(|parent| parent.history);
        let of_conversation = history.lease.as_ref().map(|lease| lease.conversation.history);
        let of_base = history.base.as_ref().map(|base| base.history);
        let of_thread = self.continued().filter(|_| !self.plan.settings.store).map(|thread| thread.history);
        of_parent.or(of_conversation).or(of_base).or(of_thread).unwrap_or(self.plan.id)
    }

    fn continued(&self) -> Option<&Thread> {
        self.thread.taken().map(|taken| &taken.thread)
    }

    fn record(
        &self,
        history: TurnId,
        conversation: ConversationId,
        placement: &Placement,
        instructions: Option<&Blob>,
    ) -> Record {
        let plan = self.plan;
        let keeps_content = plan.settings.store;
        let parent = placement.parent.as_ref();
        let (input, input_ids) = match plan.purpose {
            Purpose::Summary { .. } => Default::default(),
            Purpose::Answer | Purpose::WarmUp => plan.history.recorded_input(parent, keeps_content),
        };
        let transcript = (keeps_content || !input.is_empty()).then(|| Transcript {
            input,
            input_ids,
            output: if keeps_content { self.finished.output.clone() } else { Vec::new() },
            created_at: self.finished.header.created_at,
            outcome: self.finished.outcome,
            instructions: instructions.map(|blob| blob.digest),
            own_tools: plan.model.client_tools.as_ref().map(|blob| blob.digest),
            settings: if keeps_content { plan.settings.clone() } else { Default::default() },
        });
        let inherited = if keeps_content { Some(&plan.inherited) } else { plan.history.inherited() };
        Record {
            id: plan.id,
            history,
            parent: parent.map(|parent| parent.id),
            conversation,
            position: self.position.clone(),
            inherited: inherited.cloned().unwrap_or_default(),
            whole: keeps_content && parent.is_none_or(|parent| parent.whole),
            hidden: !keeps_content,
            transcript,
        }
    }

    /// Makes the thread that stands at the end of this turn, if it leaves one.
    fn next_thread(&self, history: TurnId) -> Option<Thread> {
        if !self.plan.keeps_thread(self.route) || self.plan.purpose != Purpose::Answer {
            return None;
        }
        let scope = &self.route.scope;
        let state = if scope.remembers { self.thread.state()? } else { "" };
        let continued = self.continued();
        let key = scope.key(self.position.fingerprint);
        let has_one_preamble = continued.is_none_or(|thread| thread.preamble == Some(scope.preamble));
        let preamble = has_one_preamble.then_some(scope.preamble);
        let mints_call = !self.calls.is_empty() && !self.plan.client.lacks_call_ids;
        let minted_call = mints_call || continued.is_some_and(|thread| thread.minted_call);
        Some(Thread {
            turn: self.plan.id,
            history,
            key,
            alias: Thread::alias(key, minted_call, preamble),
            backend: self.route.serving_model.vendor.name.clone(),
            state: state.to_owned(),
            instructions: self.plan.instructions_digest(),
            preamble,
            minted_call,
            calls: self.sent_calls(),
        })
    }

    fn sent_calls(&self) -> Vec<SentCall> {
        let calls = self.finished.output.iter().filter_map(Item::as_call);
        let pairs = calls.zip(self.calls);
        pairs
            .map(|(ours, theirs)| SentCall {
                call_id: ours.call_id.clone(),
                vendor_id: theirs.id.clone(),
                vendor_name: theirs.name.clone(),
            })
            .collect()
    }
}
