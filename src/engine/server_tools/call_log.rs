//! Records each round of calls before it starts, and again with its results.
//!
//! A turn that ends with an answer removes its rounds, since the answer has them. However else it ends, they stay under
//! its conversation, chat and previous response, and the next turn there tells the model what ran.

use serde::{Deserialize, Serialize};

use super::retries;
use super::sealed_calls::{self, Calls};
use crate::engine::prepare::{Files, Plan};
use crate::engine::state::Engine;
use crate::model::{Digest, Error, Invocation, Item, ServerCall, ServerItem, ServerItemKind, Tenant, TurnId};
use crate::store::{Commit, Key, Label, Lock, Row};

/// One turn's rounds.
#[derive(Default)]
pub(crate) struct CallLog {
    rounds: u32,
    /// Shows other turns that this one is still running.
    lock: Option<Lock>,
}

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct LoggedRound {
    pub(super) asker: Asker,
    /// A background response shows its calls from here, so they outlast the next turn.
    pub(super) is_background: bool,
    /// The calls without their arguments and results, for a process that cannot open the rest.
    outline: Vec<Item>,
    sealed: String,
}

/// Digests of who asked whom for what. Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct Asker {
    pub(super) end_user: u64,
    pub(super) chat: Option<Digest>,
    pub(super) model: u64,
    pub(super) question: Option<u64>,
}

impl CallLog {
    /// Records the calls among these items durably. None of them may start unless this succeeds.
    pub(super) async fn start_round(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        files: &Files<'_>,
        items: &[Item],
    ) -> Result<(), Error> {
        let commit = commit(engine, plan, files, items, self.rounds)?;
        if self.rounds == 0 {
            self.lock = engine.store.lock(&plan.tenant, Key::logged_round(plan.id, 0)).await?;
            retries::commit_before_first_call(&engine.store, plan, commit).await?;
        } else {
            engine.store.commit(&plan.tenant, commit).await?;
        }
        self.rounds += 1;
        Ok(())
    }

    /// Replaces the latest round with the calls that did start, and the results that came.
    pub(super) async fn end_round(&self, engine: &Engine, plan: &Plan, files: &Files<'_>, items: &[Item]) {
        let round = self.rounds.saturating_sub(1);
        let write = async { Ok(engine.store.commit(&plan.tenant, commit(engine, plan, files, items, round)?).await?) };
        // The first record still says that the calls may have taken effect.
        if let Err::<(), Error>(error) = write.await {
            tracing::warn!(response_id = %plan.id, outcome = error.kind.code(), "results of calls not recorded");
        }
    }

    pub(super) fn keys(&self, turn: TurnId) -> impl Iterator<Item = Key> {
        (0..self.rounds).map(move |round| Key::logged_round(turn, round))
    }
}

impl Asker {
    pub(super) fn of(plan: &Plan) -> Self {
        let identity = plan.identity;
        let question = plan.history.summary.question_digest();
        Self { end_user: identity.end_user.prefix(), chat: identity.chat, model: identity.model, question }
    }
}

impl LoggedRound {
    /// Returns its calls, and adds their images to a turn's files if there is a turn.
    pub(super) async fn open(
        &self,
        engine: &Engine,
        tenant: &Tenant,
        key: Key,
        files: Option<&Files<'_>>,
    ) -> Result<Vec<Item>, Error> {
        let Some(json) = engine.keyring.open(tenant, purpose(key.turn_id()), &self.sealed) else {
            return Ok(self.outline.clone());
        };
        let calls = Calls::parse(&json).await?;
        match files {
            Some(files) => calls.add_to(files),
            None => Ok(calls.calls),
        }
    }
}

impl Engine {
    /// Returns the calls that a turn without an answer had started.
    pub(crate) async fn logged_calls(&self, tenant: &Tenant, turn: TurnId) -> Result<Vec<Item>, Error> {
        let mut calls = Vec::new();
        for key in (0..).map(|round| Key::logged_round(turn, round)) {
            let Some(round) = self.store.read::<LoggedRound>(tenant, key).await? else { break };
            calls.extend(round.open(self, tenant, key, None).await?);
        }
        Ok(calls)
    }
}

/// Returns the label of the turn's named conversation, of its chat, and of the response that it follows.
pub(super) fn labels(plan: &Plan) -> [Option<Label>; 3] {
    [
        plan.past.lease.as_ref().map(|lease| Label::logged_rounds(Key::conversation(lease.id))),
        plan.identity.chat.map(Label::logged_rounds_in_chat),
        plan.past.record.as_ref().map(|parent| Label::logged_rounds(Key::turn(parent.id))),
    ]
}

fn commit(engine: &Engine, plan: &Plan, files: &Files<'_>, items: &[Item], round: u32) -> Result<Commit, Error> {
    let (calls, outline) = items.iter().filter_map(|item| Some((item.clone(), outline(item)?))).unzip();
    let logged = LoggedRound {
        asker: Asker::of(plan),
        is_background: plan.request.settings.background,
        outline,
        sealed: sealed_calls::seal(engine, plan, files, calls, purpose(plan.id))?,
    };
    // A side request's calls are none of its chat's business.
    let labels = labels(plan).into_iter().flatten().filter(|_| !plan.request.thread_hints.is_detached);
    let row = Row::new(Key::logged_round(plan.id, round), &logged)
        .with_labels(labels)
        .with_labels([Label::logged_rounds(Key::turn(plan.id))])
        .with_labels(plan.end_users.clone());
    Ok(Commit::to(plan.id).put(row))
}

/// Returns `None` for an item that is no call of an MCP server.
fn outline(item: &Item) -> Option<Item> {
    let Item::Server(ServerItem { id, kind: ServerItemKind::Call(call) }) = item else { return None };
    let invocation = Invocation { arguments: "{}".to_owned(), ..call.invocation.clone() };
    let call = ServerCall { invocation, request_id: call.request_id.clone(), result: None };
    Some(Item::Server(ServerItem { id: id.clone(), kind: ServerItemKind::Call(call) }))
}

fn purpose(turn: TurnId) -> Digest {
    Digest::of([b"logged round".as_slice(), &turn.to_bytes()])
}
