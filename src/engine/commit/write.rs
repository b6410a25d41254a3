//! Makes a turn's commit, and writes it.

use super::target::StorageTarget;
use crate::engine::context::{ContextRows, ending_rows};
use crate::engine::prepare::Plan;
use crate::engine::reply::Sink;
use crate::engine::server_tools::ToolRows;
use crate::engine::state::Engine;
use crate::history::{HistoryEnd, HistorySummary};
use crate::model::{Blob, ConversationId, Error, ErrorKind, FinishedTurn, Item, Message, TurnId};
use crate::store::{
    Commit, Conversation, Expect, Inherited, ItemRange, Key, Kind, Record, Row, StoreError, TurnContent,
};

/// All that a commit is made from.
pub(crate) struct TurnWrite<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) target: StorageTarget<'a>,
    pub(crate) finished: &'a FinishedTurn,
    pub(crate) end: HistoryEnd,
    /// The files that were downloaded for this turn, or came from its tools.
    pub(crate) fetched: Vec<Blob>,
    pub(crate) context_rows: ContextRows,
    pub(crate) tool_rows: ToolRows,
}

impl TurnWrite<'_> {
    /// Stores an answer, with what its sink adds. Returns the conversation in which the turn has ended up.
    pub(crate) async fn store_answer(
        self,
        engine: &Engine,
        sink: &mut dyn Sink,
    ) -> Result<Option<ConversationId>, Error> {
        self.store(engine, Some(sink)).await
    }

    /// Stores what is left of a stream that broke off. The turn has failed already, so a second failure is only logged.
    ///
    /// The client may bring the text that it has as the model's reply, so the turn records an ending. If the client
    /// itself left, a stored response also keeps the text, and can be continued. A `conversation` stays where it was.
    pub(crate) async fn store_unfinished(mut self, engine: &Engine, cause: &Error) {
        let plan = self.plan;
        let has_client_left = cause.kind == ErrorKind::ClientDeparted && !plan.request.settings.background;
        self.target.lease = None;
        if !has_client_left || plan.past.lease.is_some() {
            self.target = StorageTarget::new_history(false);
        }
        if let Err(error) = self.store(engine, None).await {
            tracing::warn!(response_id = %plan.id, outcome = error.kind.code(), "unfinished turn not stored");
        }
    }

    async fn store(
        mut self,
        engine: &Engine,
        mut sink: Option<&mut dyn Sink>,
    ) -> Result<Option<ConversationId>, Error> {
        let plan = self.plan;
        loop {
            let mut commit = self.make_commit();
            if let Some(sink) = &mut sink {
                commit = sink.amend(commit, self.finished)?;
            }
            // Erasing the end user must find the rows that it would not reach through the turn's record.
            for row in commit.puts.iter_mut().filter(|row| row.key.is(Kind::Turn) || row.key.is(Kind::Idempotency)) {
                row.labels.extend(plan.end_users.labels());
            }
            commit.puts.extend_from_slice(&self.tool_rows.puts);
            commit.removes.extend_from_slice(&self.tool_rows.removes);
            // The rows that follow only help a later turn, so this one does not fail for them.
            let is_needed = !commit.is_empty();
            commit.puts.extend(self.context_rows.reply_state.clone());
            if sink.is_some() || self.finished.output.iter().any(Item::is_reply) {
                let has_record = self.target.conversation.is_some();
                commit.puts.extend(ending_rows(engine, plan, &self.end, self.context_rows.thread.as_ref(), has_record));
            }
            if commit.is_empty() {
                return Ok(None);
            }

            // An answer has cost a vendor turn, and is worth waiting for a store that is unavailable.
            let store = if is_needed && sink.is_some() { engine.store.with_retries() } else { engine.store.clone() };
            match store.commit(&plan.tenant, commit).await {
                Ok(()) => return Ok(self.target.conversation),
                Err(StoreError::Erased) if !is_needed => return Ok(None),
                Err(cause) if !is_needed => {
                    tracing::warn!(%cause, "vendor state not stored");
                    return Ok(None);
                }
                Err(cause) => self.recover_from(cause)?,
            }
        }
    }

    /// Prepares another try after a commit has failed. Passes the error on if there can be none.
    ///
    /// A turn can do without a parent or a conversation that its request did not name.
    fn recover_from(&mut self, cause: StoreError) -> Result<(), Error> {
        let is_conflict_on = |kind| matches!(&cause, StoreError::Conflict(key) if key.is(kind));
        let parent_is_gone = is_conflict_on(Kind::Turn);
        let conversation_has_changed = is_conflict_on(Kind::Conversation);
        if !parent_is_gone && !conversation_has_changed {
            return Err(cause.into());
        }
        let target = &mut self.target;
        let past = &self.plan.past;
        let can_recover =
            if parent_is_gone { past.is_replay() && target.parent.is_some() } else { target.lease.is_some() };
        if !can_recover {
            return Err(gone_meanwhile(past.lease.is_some()));
        }
        if parent_is_gone {
            target.parent = None;
        }
        if target.lease.take().is_some() {
            target.conversation = Some(ConversationId::mint());
        }
        Ok(())
    }

    fn make_commit(&self) -> Commit {
        let past = &self.plan.past;
        let mut commit = Commit::to(self.history()).unless_erased(&self.plan.end_users);
        commit.removes.extend(self.context_rows.taken.map(|(key, _)| key));
        commit.puts.extend(self.context_rows.thread.as_ref().map(|thread| thread.row()));
        if let Some(parent) = self.parent().or(past.record.as_ref()) {
            commit = commit.expect(Key::turn(parent.id), Expect::Present);
        }
        let Some(conversation) = self.target.conversation else { return commit };
        self.add_record(&mut commit, conversation);
        if self.finished.outcome.is_cancelled() {
            return commit;
        }

        let lease = past.lease.as_ref().or(self.target.lease.as_ref());
        let is_named = past.lease.is_some() || lease.is_some_and(|lease| lease.conversation.named);
        commit.puts.push(Conversation::new(commit.history, Some(self.plan.id), is_named).row(conversation));
        let Some(lease) = lease else { return commit };
        commit.removes.extend_from_slice(&lease.pending_keys);
        lease.guard(commit)
    }

    fn parent(&self) -> Option<&Record> {
        self.target.parent.as_ref().map(|parent| parent.record.as_ref())
    }

    /// Chooses the history that gets the rows. That is the one with the blobs that the turn inherits, or under
    /// `store: false` the one with its thread.
    fn history(&self) -> TurnId {
        let plan = self.plan;
        let of_conversation = plan.past.lease.as_ref().map(|lease| lease.conversation.history);
        let of_named = plan.past.record.as_ref().map(|record| record.history);
        let of_thread = self.context_rows.taken.filter(|_| !plan.request.settings.store).map(|(_, history)| history);
        let existing = self.parent().map(|parent| parent.history).or(of_conversation).or(of_named).or(of_thread);
        existing.unwrap_or(plan.id)
    }

    /// Adds the turn's record, and under `store: true` the content that it refers to.
    fn add_record(&self, commit: &mut Commit, conversation: ConversationId) {
        let plan = self.plan;
        let keeps_content = plan.request.settings.store;
        let parent = self.parent();
        let instructions = plan.request.instructions.clone().filter(|_| keeps_content).map(Blob::new);
        let content = self.content(instructions.as_ref());

        let inherited = if keeps_content {
            // What the parent has brought already does not count toward the history's size again.
            let parents_blobs: Vec<_> = parent.into_iter().flat_map(Record::blobs).collect();
            let blobs = plan.blobs().chain(&self.fetched).chain(&instructions);
            commit.blobs = blobs.filter(|blob| !parents_blobs.contains(&blob.digest)).cloned().collect();
            Inherited { later_system_messages: self.add_system_messages(commit), ..plan.inherited.clone() }
        } else {
            plan.past.inherited().cloned().unwrap_or_default()
        };
        let mut summary = self.end.summary.clone();
        summary.tokens.get_or_insert_with(|| {
            let before = if plan.wants_answer() { plan.history.tokens() } else { 0 };
            HistorySummary::tokens_after(before, &self.finished.output)
        });
        let record = Record {
            id: plan.id,
            history: commit.history,
            parent: parent.map(|parent| parent.id),
            conversation,
            summary,
            item_range: parent.map_or_else(|| ItemRange::first(plan.id), |parent| parent.item_range.next(parent.id)),
            inherited,
            is_complete: keeps_content && parent.is_none_or(|parent| parent.is_complete),
            hidden: !keeps_content,
            content,
        };
        record.with_item_counts().add_to(commit);
    }

    /// Adds a row for the later system messages that the parent's rows lack.
    /// Returns the turn whose row ends their chain.
    fn add_system_messages(&self, commit: &mut Commit) -> Option<TurnId> {
        let plan = self.plan;
        // A summary starts a history in which they all are leading ones.
        if !plan.wants_answer() {
            return None;
        }
        let previous = self.parent().and_then(|parent| parent.inherited.later_system_messages);
        let messages: Vec<&Message> = match previous {
            Some(_) => self.new_items().iter().filter_map(Item::as_system_message).collect(),
            None => plan.history.later_messages(plan.history.items.len()),
        };
        let stored = &plan.history.system_messages.later;
        let latest_stored = stored.iter().rev().take(messages.len());
        let only_repeat = previous.is_some() && latest_stored.eq(messages.iter().rev().copied());
        if messages.is_empty() || only_repeat {
            return previous;
        }
        let row = Row::new(Key::system_messages(plan.id), &messages);
        commit.puts.push(row.with_parent(previous.map(Key::system_messages)));
        Some(plan.id)
    }

    /// Returns what the record holds. Under `store: false`, that is only the items that were pending.
    fn content(&self, instructions: Option<&Blob>) -> Option<TurnContent> {
        let plan = self.plan;
        let history = &plan.history;
        let keeps_content = plan.request.settings.store;
        let pending = history.pending.iter().cloned();
        let (input, input_ids) = if !plan.wants_answer() {
            Default::default()
        } else if keeps_content {
            let first_new = history.items.len() - self.new_items().len();
            (self.new_items().to_vec(), pending.map(|(index, id)| (index - first_new, id)).collect())
        } else {
            pending.enumerate().map(|(nth, (index, id))| (history.items[index].clone(), (nth, id))).unzip()
        };
        (keeps_content || !input.is_empty()).then(|| TurnContent {
            input,
            input_ids,
            output: if keeps_content { self.finished.output.clone() } else { Vec::new() },
            created_at: self.finished.header.created_at,
            outcome: self.finished.outcome,
            instructions: instructions.map(|blob| blob.digest),
            model_tools: plan.model.client_tools.as_ref().map(|blob| blob.digest),
            fetched: self.fetched.iter().filter(|_| keeps_content).map(|file| file.digest).collect(),
            settings: if keeps_content { self.finished.header.settings.clone() } else { Default::default() },
        })
    }

    /// Returns the history's items that the parent lacks.
    fn new_items(&self) -> &[Item] {
        &self.plan.history.items[self.target.parent.as_ref().map_or(0, |parent| parent.items)..]
    }
}

fn gone_meanwhile(names_conversation: bool) -> Error {
    if names_conversation {
        return Error::not_found("conversation", "it was changed, deleted or evicted while this turn ran");
    }
    Error::new(ErrorKind::PreviousResponseNotFound, "it was deleted or evicted while this turn ran")
        .at("previous_response_id")
}
