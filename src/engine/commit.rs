//! Writes a turn to the store in one atomic step: its record, its conversation's new head, its thread and its ending.

use std::borrow::Cow;
use std::sync::Arc;

use super::answer::Answer;
use super::history::{Placement, RecordedInput};
use super::plan::Plan;
use super::reply_states;
use super::route::Route;
use super::threads::{self, EndingUpdate};
use super::turn::Turn;
use super::{Engine, approvals, held_calls, usage};
use crate::model::{
    Blob, ConversationId, Error, ErrorKind, FinishedTurn, IncompleteReason, Item, Message, Outcome, Purpose, Role,
    TurnHeader, TurnId, now_seconds,
};
use crate::store::{
    Commit, Conversation, Expect, Inherited, Key, Kind, OutlineEntry, Place, Position, Record, Row, StoreError, Thread,
    Transcript,
};

/// Commits the answer, and returns it once it is durable.
pub(super) async fn write(
    turn: &mut Turn<'_>,
    header: Arc<TurnHeader>,
    placement: Placement,
    mut answer: Answer,
) -> Result<FinishedTurn, Error> {
    let (position, outline) = position_after(turn.plan, &answer.output)?;
    let next_thread = threads::successor(turn.plan, &answer, &position, &outline);
    if next_thread.is_none() {
        answer.thread.retire();
    }
    let reply_state = reply_states::row(turn.plan, &answer)?;
    let mut tool_rows = approvals::rows(turn.plan, &answer.output);
    tool_rows.extend(held_calls::row(turn, &answer.output)?);
    let outcome = Outcome { at: answer.outcome.at.max(header.created_at), ..answer.outcome };
    let mut finished = FinishedTurn { header, output: answer.output, outcome };

    let continued = answer.thread.taken().map(|taken| &taken.thread);
    let fetched = turn.files.added();
    let change = Change {
        plan: turn.plan,
        finished: &finished,
        position,
        fetched,
        continued,
        next_thread,
        reply_state,
        tool_rows,
    };
    let conversation = change.store(turn, placement).await?;
    answer.thread.committed();
    if conversation != finished.header.conversation {
        finished.header = Arc::new(TurnHeader { conversation, ..TurnHeader::clone(&finished.header) });
    }
    Ok(finished)
}

/// Stores what is left of a stream that broke off. The turn has failed already, so a second failure is only logged.
///
/// The client may bring the text that it has as the model's reply, so that counts as an ending. If the client itself
/// left, a stored response also keeps the text, and can be continued. A `conversation` stays where it was.
pub(super) async fn write_unfinished(
    turn: &mut Turn<'_>,
    route: &Route,
    header: Arc<TurnHeader>,
    placement: Placement,
    cause: &Error,
) {
    let plan = turn.plan;
    if !plan.stream || !turn.downstream.has_flushed() || plan.purpose != Purpose::Answer {
        return;
    }
    let is_kept = cause.kind == ErrorKind::ClientDeparted && !plan.settings.background && plan.history.lease.is_none();
    let placement = if is_kept { Placement { lease: None, ..placement } } else { Placement::afresh(false) };
    let output = turn.output.sent_so_far();
    let usage = usage::of_turn(plan, route, None, &output);
    let incomplete = Some(IncompleteReason::Cancelled);
    let outcome = Outcome { at: now_seconds(), incomplete, usage, ..Outcome::default() };
    let finished = FinishedTurn { header, output, outcome };

    let stored = async {
        let (position, _) = position_after(plan, &finished.output)?;
        let fetched = turn.files.added();
        let change = Change {
            plan,
            finished: &finished,
            position,
            fetched,
            continued: None,
            next_thread: None,
            reply_state: None,
            tool_rows: Vec::new(),
        };
        change.store(turn, placement).await
    };
    if let Err(error) = stored.await {
        tracing::warn!(response_id = %plan.id, outcome = error.kind.code(), "unfinished turn not stored");
    }
}

/// Returns the position after a turn's output, and the output's outline.
fn position_after(plan: &Plan, output: &[Item]) -> Result<(Position, Vec<OutlineEntry>), Error> {
    let mut position = match plan.purpose {
        Purpose::Summary { .. } => Position::start(&plan.tenant),
        Purpose::Answer | Purpose::WarmUp => plan.history.position.clone(),
    };
    let mut outline = Vec::new();
    let output = if plan.client.single_message { with_joined_text(output) } else { output.into() };
    for item in output.iter() {
        outline.extend(position.advance(item)?);
    }
    Ok((position, outline))
}

/// Joins an answer's messages, as a client replays them whose API has room for only one.
fn with_joined_text(output: &[Item]) -> Cow<'_, [Item]> {
    fn text_of(item: &Item) -> Option<Cow<'_, str>> {
        match item {
            Item::Message(message) if message.role == Role::Assistant && !message.is_refusal => {
                Some(message.content.text())
            }
            _ => None,
        }
    }
    let texts: Vec<_> = output.iter().filter_map(text_of).collect();
    if texts.len() < 2 {
        return output.into();
    }
    let joined = Item::Message(Message::new(Role::Assistant, texts.join("\n\n").into()));
    [joined].into_iter().chain(output.iter().filter(|item| text_of(item).is_none()).cloned()).collect()
}

/// All that a commit is made from.
struct Change<'a> {
    plan: &'a Plan,
    finished: &'a FinishedTurn,
    /// The position after the output.
    position: Position,
    /// The files that were downloaded for this turn, or came from its tools.
    fetched: Vec<Blob>,
    continued: Option<&'a Thread>,
    next_thread: Option<Thread>,
    reply_state: Option<Row>,
    /// The calls that wait for approval, and the results that wait for those of the client.
    tool_rows: Vec<Row>,
}

impl Change<'_> {
    /// Returns the conversation in which the turn has ended up.
    async fn store(&self, turn: &mut Turn<'_>, mut placement: Placement) -> Result<Option<ConversationId>, Error> {
        let Turn { engine, plan, .. } = *turn;
        let is_answer = !self.finished.outcome.is_cancelled();
        // A whole answer has cost a vendor turn, and is worth waiting for a store that is away.
        let store = if is_answer { engine.store.patient() } else { engine.store.clone() };
        let mut ending = EndingUpdate::default();
        if engine.catalog.has_threads() && self.has_ending() {
            let thread = self.next_thread.as_ref().filter(|thread| !thread.state.is_empty());
            ending = EndingUpdate::prepare(&store, plan, &self.position.replies, thread).await?;
        }
        loop {
            let mut commit = self.commit(&placement);
            if is_answer {
                commit = turn.downstream.sink().amend(commit, self.finished)?;
            }
            self.label_for_end_user(&mut commit);
            commit.puts.extend_from_slice(&self.tool_rows);
            ending.add_to(&mut commit);
            if commit.is_empty() {
                self.store_reply_state_alone(engine).await;
                return Ok(placement.conversation);
            }
            commit.puts.extend(self.reply_state.clone());
            match store.commit(&plan.tenant, commit).await {
                Ok(()) => return Ok(placement.conversation),
                Err(StoreError::Conflict(key)) if ending.yield_to_rival(key) => {}
                // The turn has not asked for its parent's conversation, and can do without.
                Err(StoreError::Conflict(key)) if key.is(Kind::Conversation) && placement.lease.is_some() => {
                    placement = Placement { parent: placement.parent, ..Placement::afresh(true) };
                }
                // A request that brought its whole history must not fail because of what was stored.
                Err(cause) if is_about_parent(&cause) && plan.history.is_replay() && placement.parent.is_some() => {
                    placement = match placement.lease {
                        Some(_) => Placement::afresh(true),
                        None => Placement { parent: None, ..placement },
                    };
                }
                Err(cause) => return Err(self.error(cause)),
            }
        }
    }

    /// Lets erasing the end user find the rows that it would not reach through the turn's record.
    fn label_for_end_user(&self, commit: &mut Commit) {
        for row in commit.puts.iter_mut().filter(|row| row.key.is(Kind::Turn) || row.key.is(Kind::Idempotency)) {
            row.labels.extend(self.plan.end_users());
        }
    }

    fn error(&self, cause: StoreError) -> Error {
        let message = "it was deleted or evicted while this turn ran";
        match cause {
            StoreError::Conflict(key) if key.is(Kind::Turn) || key.is(Kind::Conversation) => {
                match self.plan.history.lease {
                    Some(_) => {
                        Error::not_found("conversation", "it was changed, deleted or evicted while this turn ran")
                    }
                    None => Error::new(ErrorKind::PreviousResponseNotFound, message).at("previous_response_id"),
                }
            }
            cause => cause.into(),
        }
    }

    /// Stores the vendor's state for a turn that stores nothing else. Most vendors can do without, so this may fail.
    async fn store_reply_state_alone(&self, engine: &Engine) {
        let Some(row) = self.reply_state.clone() else { return };
        // The turn's id opens the row, so it must not name the history.
        let commit = Commit::to(TurnId::mint()).put(row);
        if let Err(cause) = engine.store.commit(&self.plan.tenant, commit).await {
            tracing::warn!(%cause, "vendor state not stored");
        }
    }

    /// Whether a later replay could end with this output, and have nothing better to prove its thread by.
    fn has_ending(&self) -> bool {
        let has_reply = self.finished.output.iter().any(Item::is_reply);
        let has_minted_call = self.position.replies.last_minted_call == Some(self.plan.id);
        has_reply && !has_minted_call && !self.plan.thread_hints.is_detached
    }

    fn commit(&self, placement: &Placement) -> Commit {
        let plan = self.plan;
        let history = self.history(placement);
        let mut commit = Commit::to(history);
        commit.removes.extend(self.continued.map(|thread| Key::taken_thread(thread.turn)));
        commit.puts.extend(self.next_thread.clone().map(|thread| Thread { history, ..thread }.row()));

        let parent = placement.parent.as_ref().map(|parent| parent.id);
        if let Some(turn) = parent.or(plan.history.base.as_ref().map(|base| base.id)) {
            commit = commit.expect(Key::turn(turn), Expect::Present);
        }
        let Some(conversation) = placement.conversation else { return commit };
        self.add_record(&mut commit, conversation, placement);
        if self.finished.outcome.is_cancelled() {
            return commit;
        }

        let lease = plan.history.lease.as_ref().or(placement.lease.as_ref());
        let named = plan.history.lease.is_some() || lease.is_some_and(|lease| lease.conversation.named);
        commit.puts.push(Conversation::new(history, Some(plan.id), named).row(conversation));
        let Some(lease) = lease else { return commit };
        commit.removes.extend_from_slice(&lease.pending_keys);
        lease.guard(commit)
    }

    /// Chooses the history. A turn stays with the blobs that it inherits, and an unstored one with its thread.
    fn history(&self, placement: &Placement) -> TurnId {
        let history = &self.plan.history;
        let of_parent = placement.parent.as_ref().map(|parent| parent.history);
        let of_conversation = history.lease.as_ref().map(|lease| lease.conversation.history);
        let of_base = history.base.as_ref().map(|base| base.history);
        let of_thread = self.continued.filter(|_| !self.plan.settings.store).map(|thread| thread.history);
        of_parent.or(of_conversation).or(of_base).or(of_thread).unwrap_or(self.plan.id)
    }

    /// Adds the turn's record, and under `store: true` the content that it refers to.
    fn add_record(&self, commit: &mut Commit, conversation: ConversationId, placement: &Placement) {
        let plan = self.plan;
        let keeps_content = plan.settings.store;
        let parent = placement.parent.as_ref();
        let instructions = plan.request_instructions.clone().filter(|_| keeps_content).map(Blob::new);
        let transcript = self.transcript(placement, instructions.as_ref());

        let mut inherited = plan.history.inherited().cloned().unwrap_or_default();
        if keeps_content {
            commit.blobs = plan.blobs.iter().chain(&self.fetched).cloned().chain(instructions).collect();
            // What the parent has brought already does not count toward the history's size again.
            commit.blobs.retain(|blob| !parent.is_some_and(|parent| parent.blobs.contains(&blob.digest)));
            let later_system_messages = self.add_system_messages(commit, placement);
            inherited = Inherited { later_system_messages, ..plan.inherited.clone() };
        }
        let record = Record {
            id: plan.id,
            history: commit.history,
            parent: parent.map(|parent| parent.id),
            conversation,
            position: self.position.clone(),
            place: parent.map_or_else(|| Place::first(plan.id), |parent| parent.next_place.clone()),
            inherited,
            whole: keeps_content && parent.is_none_or(|parent| parent.whole),
            hidden: !keeps_content,
            transcript,
        };
        commit.puts.extend(record.counted().into_rows());
    }

    /// Adds the later system messages that are not stored yet. Returns the turn whose row ends their chain.
    fn add_system_messages(&self, commit: &mut Commit, placement: &Placement) -> Option<TurnId> {
        // A summary starts a history in which they all are leading ones.
        if self.plan.purpose != Purpose::Answer {
            return None;
        }
        let parent = placement.parent.as_ref();
        let Some(row) = self.plan.history.system_messages_row(self.plan.id, parent) else {
            return parent?.later_system_messages();
        };
        commit.puts.push(row);
        Some(self.plan.id)
    }

    fn transcript(&self, placement: &Placement, instructions: Option<&Blob>) -> Option<Transcript> {
        let plan = self.plan;
        let keeps_content = plan.settings.store;
        let input = match plan.purpose {
            Purpose::Summary { .. } => RecordedInput::default(),
            Purpose::Answer | Purpose::WarmUp => plan.history.recorded_input(placement.parent.as_ref(), keeps_content),
        };
        (keeps_content || !input.items.is_empty()).then(|| Transcript {
            input: input.items,
            input_ids: input.ids,
            output: if keeps_content { self.finished.output.clone() } else { Vec::new() },
            created_at: self.finished.header.created_at,
            outcome: self.finished.outcome,
            instructions: instructions.map(|blob| blob.digest),
            own_tools: plan.model.client_tools.as_ref().map(|blob| blob.digest),
            fetched: self.fetched.iter().filter(|_| keeps_content).map(|file| file.digest).collect(),
            settings: if keeps_content { plan.settings.clone() } else { Default::default() },
        })
    }
}

fn is_about_parent(cause: &StoreError) -> bool {
    match cause {
        StoreError::TooLarge => true,
        StoreError::Conflict(key) => key.is(Kind::Turn),
        _ => false,
    }
}
