//! Records each round of calls before it starts, and again with its results.
//!
//! A round stays until the client has an answer that holds it.
//! Until then, planning puts it back into each later request.

use super::retries;
use crate::engine::prepare::{Files, LoggedRound, Plan, Requester};
use crate::engine::sealed_calls::Calls;
use crate::engine::state::Engine;
use crate::history::TurnAnchor;
use crate::model::{Error, Item, ServerItem};
use crate::store::{Commit, Key, Label, Row};

#[derive(Default)]
pub(super) struct CallLog {
    /// For each of the turn's rounds, whether it has a tool that is not marked as read-only.
    may_change: Vec<bool>,
}

impl CallLog {
    pub(super) fn is_empty(&self) -> bool {
        self.may_change.is_empty()
    }

    /// Records the calls among these items durably. None of them may start unless this succeeds.
    pub(super) async fn start_round(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        files: &Files<'_>,
        items: &[Item],
    ) -> Result<(), Error> {
        let commit = commit(engine, plan, files, items, self.may_change.len())?;
        if self.is_empty() {
            retries::commit_before_first_call(&engine.store, plan, commit).await?;
        } else {
            engine.store.commit(&plan.tenant, commit).await?;
        }
        let calls = items.iter().filter_map(Item::as_server_item).filter_map(ServerItem::as_call);
        let mut tools = calls.filter_map(|call| plan.toolbox.find(&call.invocation));
        self.may_change.push(tools.any(|(_, tool)| !tool.is_read_only));
        Ok(())
    }

    /// Replaces the latest round with the calls that did start, and the results that came.
    pub(super) async fn end_round(&self, engine: &Engine, plan: &Plan, files: &Files<'_>, items: &[Item]) {
        let written = match commit(engine, plan, files, items, self.may_change.len().saturating_sub(1)) {
            Ok(commit) => engine.store.commit(&plan.tenant, commit).await.map_err(Error::from),
            Err(error) => Err(error),
        };
        // The first record still says that the calls may have taken effect.
        if let Err(error) = written {
            tracing::warn!(response_id = %plan.id, outcome = error.kind.code(), "results of calls not recorded");
        }
    }

    /// Lists the rounds that are no longer needed once the turn has an answer.
    ///
    /// Chat Completions never shows a call, so a named chat keeps the rounds that may have changed something.
    pub(super) fn unneeded(&self, plan: &Plan) -> Vec<Key> {
        let is_hidden = plan.request.client.lacks_item_ids;
        let keeps_changes = is_hidden && plan.identity.chat.is_some() && !plan.request.thread_hints.is_detached;
        let rounds = (0..).zip(&self.may_change).filter(|(_, may_change)| !(keeps_changes && **may_change));
        rounds.map(|(round, _)| Key::logged_round(plan.id, round)).collect()
    }
}

fn commit(engine: &Engine, plan: &Plan, files: &Files<'_>, items: &[Item], round: usize) -> Result<Commit, Error> {
    let is_call = |item: &&Item| item.as_server_item().and_then(ServerItem::as_call).is_some();
    let calls = Calls::new(items.iter().filter(is_call).cloned().collect(), &files.added());
    let logged = LoggedRound {
        requester: Requester::of(&plan.request),
        anchor: TurnAnchor::at_end_of(&plan.history),
        calls: calls.seal(&engine.keyring, &plan.tenant, LoggedRound::purpose(plan.id), plan.request.settings.store)?,
    };
    let mut row = Row::new(Key::logged_round(plan.id, u32::try_from(round).unwrap_or(u32::MAX)), &logged)
        .with_labels([Label::logged_rounds(Key::turn(plan.id))])
        .with_labels(plan.end_users.labels());
    if !plan.request.thread_hints.is_detached {
        row.labels.extend(plan.identity.chat.map(Label::logged_rounds_in_chat));
        row.labels.extend(LoggedRound::label_of_parent(plan.past.named_parent(), &plan.history.items));
    }
    // A conversation must be told of the calls however late it goes on, so they last as long as it does.
    let history = plan.past.lease.as_ref().map_or(plan.id, |lease| lease.conversation.history);
    Ok(Commit::to(history).put(row).unless_erased(&plan.end_users))
}
