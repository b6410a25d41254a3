//! Finds the calls of earlier turns that were stopped, failed or were killed, so that the model does not make them again.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::call_log::{self, Asker, LoggedRound};
use crate::engine::prepare::{Files, Plan};
use crate::engine::state::Engine;
use crate::model::{Error, Item, ServerCall, ServerItem, ServerItemKind, TurnId};
use crate::store::{Key, Label, Row, StoreError};

#[derive(Default)]
pub(crate) struct Recovered {
    /// Those that the turn's history lacks, oldest first.
    pub(super) calls: Vec<ServerCall>,
    /// Whether any was made for the question that this turn asks.
    pub(super) is_for_same_question: bool,
    /// The rounds that no later turn needs once this one has an answer, each with the row that takes its place.
    pub(super) settled: Vec<(Key, Option<Row>)>,
}

/// What a request shares with the turn that logged a round.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Conversation,
    Chat,
    Response,
}

pub(crate) async fn recover(engine: &Engine, plan: &Plan, files: &Files<'_>) -> Result<Recovered, Error> {
    let mut recovered = Recovered::default();
    if engine.mcp.is_empty() || !plan.wants_answer() || plan.request.thread_hints.is_detached {
        return Ok(recovered);
    }
    let asker = Asker::of(plan);
    let in_history: HashSet<&str> = plan.history.items.iter().filter_map(Item::own_id).collect();
    let deadline = Instant::now() + MAX_WAIT;
    for (key, link) in find_rounds(engine, plan).await? {
        // This turn holds the conversation, so no other is running there.
        let has_ended = link == Link::Conversation || await_end(engine, plan, key.turn_id(), deadline).await?;
        let Some(round) = engine.store.read::<LoggedRound>(&plan.tenant, key).await? else { continue };
        let is_same_question = round.asker.question == asker.question;
        let is_other_chat = round.asker.chat.zip(asker.chat).is_some_and(|(its, own)| its != own);
        if link != Link::Conversation && (round.asker.end_user != asker.end_user || is_other_chat) {
            continue;
        }
        // A turn that is still running from the same response is another branch.
        if link == Link::Response && !has_ended {
            continue;
        }
        // A request for a chat's title has the chat's id too, but neither its question nor its past.
        let has_tools = !plan.toolbox.servers.is_empty();
        let goes_on = plan.history.has_past() && (has_tools || round.asker.model == asker.model);
        let is_next_turn = !plan.past.is_replay() || is_same_question || goes_on;
        if !is_next_turn && !has_tools {
            continue;
        }

        for item in round.open(engine, &plan.tenant, key, Some(files)).await? {
            if let Item::Server(ServerItem { id, kind: ServerItemKind::Call(call) }) = item
                && !in_history.contains(id.as_str())
            {
                recovered.calls.push(call);
                recovered.is_for_same_question |= is_same_question;
            }
        }
        if is_next_turn && has_ended {
            recovered.settled.push((key, round.is_background.then(|| for_its_job_alone(plan, key, &round))));
        }
    }
    Ok(recovered)
}

/// Lists the keys in the order of their turns, each with its closest link.
async fn find_rounds(engine: &Engine, plan: &Plan) -> Result<BTreeMap<Key, Link>, StoreError> {
    let mut rounds = BTreeMap::new();
    for (label, link) in call_log::labels(plan).into_iter().zip([Link::Conversation, Link::Chat, Link::Response]) {
        let Some(label) = label else { continue };
        for key in engine.store.all_keys(&plan.tenant, label).await? {
            rounds.entry(key).or_insert(link);
        }
    }
    Ok(rounds)
}

/// Returns whether a turn has ended by the deadline. A client that stops one may go on before it has noticed.
async fn await_end(engine: &Engine, plan: &Plan, turn: TurnId, deadline: Instant) -> Result<bool, StoreError> {
    while engine.store.is_locked(&plan.tenant, Key::logged_round(turn, 0)).await? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(POLL).await;
    }
    Ok(true)
}

/// Makes a round's row again, without the labels by which a next turn finds it.
fn for_its_job_alone(plan: &Plan, key: Key, round: &LoggedRound) -> Row {
    let of_job = Label::logged_rounds(Key::turn(key.turn_id()));
    Row::new(key, round).with_labels([of_job]).with_labels(plan.end_users.clone())
}

const MAX_WAIT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(25);
