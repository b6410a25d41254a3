//! Adds to a request's input the calls that earlier turns of its history ran, and that its client was never given.
//!
//! They stand where they were made, under their own ids, and reading them uses nothing up. So every later request gets
//! the same history, whatever side requests come between.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::engine::sealed_calls::{Calls, SealedCalls};
use crate::engine::state::Engine;
use crate::history::{InputItem, ItemSource, TurnAnchor};
use crate::model::{Blob, Digest, Error, Item, Tenant, TurnId, TurnRequest};
use crate::store::{Key, Label, Scan};

/// One round of calls. Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct LoggedRound {
    #[serde(rename = "asker")]
    pub(crate) requester: Requester,
    #[serde(rename = "place")]
    pub(crate) anchor: TurnAnchor,
    pub(in crate::engine) calls: SealedCalls,
}

/// Digests of whose turn it was. Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Requester {
    end_user: Option<Digest>,
    chat: Option<Digest>,
}

/// What a request names by id.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NamedParent {
    Nothing,
    Response(TurnId),
    /// The key of its last turn, or its own while it has none.
    Conversation(Key),
}

/// The rounds that belong to a request's history, oldest first.
#[derive(Default)]
pub(super) struct LoggedCalls(Vec<Round>);

struct Round {
    turn: TurnId,
    anchor: TurnAnchor,
    calls: Calls,
    /// Whether only the same question shows that the round is this client's.
    needs_same_question: bool,
}

impl Requester {
    pub(crate) fn of(request: &TurnRequest) -> Self {
        Self { end_user: request.settings.named_end_user(), chat: request.thread_hints.chat }
    }
}

impl LoggedRound {
    /// Returns the label of what a request follows: the last turn that it names or shows, or a conversation without
    /// one.
    pub(crate) fn label_of_parent(named: NamedParent, items: &[Item]) -> Option<Label> {
        let key = match named {
            NamedParent::Response(parent) => Key::turn(parent),
            NamedParent::Conversation(key) => key,
            NamedParent::Nothing => Key::turn(turns_shown(items.iter()).pop()?),
        };
        Some(Label::logged_rounds(key))
    }

    pub(crate) fn purpose(turn: TurnId) -> Digest {
        Digest::of([b"logged round".as_slice(), &turn.to_bytes()])
    }
}

impl LoggedCalls {
    pub(super) async fn find(
        engine: &Engine,
        tenant: &Tenant,
        request: &TurnRequest,
        named: NamedParent,
        input: &[InputItem],
    ) -> Result<Self, Error> {
        let store = &engine.store;
        let requester = Requester::of(request);
        let mut labels = Vec::new();
        if named == NamedParent::Nothing {
            labels.extend(requester.chat.map(Label::logged_rounds_in_chat));
            let turns = turns_shown(input.iter().map(|next| &next.item)).into_iter().rev().take(MAX_ROUNDS);
            labels.extend(turns.map(|turn| Label::logged_rounds(Key::turn(turn))));
        } else {
            labels.extend(LoggedRound::label_of_parent(named, &[]));
        }
        let scans: Vec<Scan> = labels.into_iter().map(|label| Scan::last(label, MAX_ROUNDS)).collect();
        let keys: BTreeSet<Key> = store.keys_of_each(tenant, &scans).await?.into_iter().flatten().collect();

        let may_be_shared = match named {
            NamedParent::Response(parent) if !keys.is_empty() => {
                has_other_branch(engine, tenant, parent, &keys).await?
            }
            _ => false,
        };
        let mut rounds = Vec::new();
        for key in keys.iter().skip(keys.len().saturating_sub(MAX_ROUNDS)) {
            let Some(round) = store.read::<LoggedRound>(tenant, *key).await? else { continue };
            let chats = round.requester.chat.zip(requester.chat);
            let is_of_other_chat = chats.is_some_and(|(of_round, of_request)| of_round != of_request);
            let is_other = round.requester.end_user != requester.end_user || is_of_other_chat;
            let is_anonymous = requester.end_user.is_none() && chats.is_none();
            let is_own = match named {
                NamedParent::Conversation(_) => true,
                NamedParent::Response(_) if is_anonymous && may_be_shared => false,
                NamedParent::Response(_) | NamedParent::Nothing => !is_other,
            };
            if !is_own {
                continue;
            }
            let calls = round.calls.open(&engine.keyring, tenant, LoggedRound::purpose(key.turn_id())).await?;
            rounds.push(Round {
                turn: key.turn_id(),
                anchor: round.anchor,
                calls,
                needs_same_question: is_anonymous && named == NamedParent::Nothing,
            });
        }
        Ok(Self(rounds))
    }

    /// Adds the calls that neither the input nor the `stored` items have. Returns the images in their results.
    pub(super) fn insert(
        self,
        is_replay: bool,
        stored: &[Item],
        input: &mut Vec<InputItem>,
    ) -> Result<Vec<Blob>, Error> {
        let mut files = Vec::new();
        if self.0.is_empty() {
            return Ok(files);
        }
        let mut rounds: Vec<_> = self.0.into_iter().filter_map(|round| round.located_in(input, is_replay)).collect();
        rounds.sort_by_key(|(index, _)| *index);
        let items = stored.iter().chain(input.iter().map(|next| &next.item));
        let known: HashSet<String> = items.filter_map(Item::own_id).map(str::to_owned).collect();
        // The last goes in first, so that the others' indices hold.
        for (index, calls) in rounds.into_iter().rev() {
            // Without a new message, the request only repeats its approval, and must be told that it is spent.
            let has_later_question = input[index..].iter().any(|next| next.item.is_from_user());
            let is_missing = |call: &Item| {
                call.own_id().is_some_and(|id| !known.contains(id))
                    && (has_later_question || request_id(call).is_none())
            };
            files.extend(calls.files()?);
            let missing = calls.calls.into_iter().filter(is_missing);
            input.splice(index..index, missing.map(|item| InputItem { source: ItemSource::Stored, item }));
        }
        Ok(files)
    }
}

impl Round {
    fn located_in(self, input: &[InputItem], is_replay: bool) -> Option<(usize, Calls)> {
        let insertion = if is_replay { self.anchor.in_replay(input)? } else { self.anchor.in_new_input(input) };
        if self.needs_same_question && !insertion.has_same_question {
            return None;
        }
        // A call that was approved follows its approval.
        let approves = |next: &InputItem| {
            let approval = next.item.as_server_item().and_then(|item| item.as_approval());
            approval.is_some_and(|approval| {
                self.calls.calls.iter().any(|call| request_id(call) == Some(&approval.request_id))
            })
        };
        let after_approval = input.iter().rposition(approves).map(|approval| approval + 1);
        // Some vendors sign the calls of one reply together, so it stays beside the client's calls of its turn.
        let is_of_its_turn = |next: &InputItem| next.item.is_open_call() && next.item.origin() == Some(self.turn);
        let index = after_approval.or(input.iter().position(is_of_its_turn)).unwrap_or(insertion.index);
        Some((index, self.calls))
    }
}

impl Engine {
    /// Returns the calls that a turn without an answer had started.
    pub(crate) async fn logged_calls(&self, tenant: &Tenant, turn: TurnId) -> Result<Vec<Item>, Error> {
        let mut calls = Vec::new();
        for key in (0..).map(|round| Key::logged_round(turn, round)) {
            let Some(round) = self.logged_round(tenant, key).await? else { break };
            calls.extend(round);
        }
        Ok(calls)
    }

    pub(crate) async fn logged_round(&self, tenant: &Tenant, key: Key) -> Result<Option<Vec<Item>>, Error> {
        let Some(round) = self.store.read::<LoggedRound>(tenant, key).await? else { return Ok(None) };
        Ok(Some(round.calls.open(&self.keyring, tenant, LoggedRound::purpose(key.turn_id())).await?.calls))
    }
}

/// Lists the turns whose ids a replay has, oldest first. A greeting before the first question may be everybody's.
fn turns_shown<'a>(items: impl Iterator<Item = &'a Item>) -> IndexSet<TurnId> {
    let replies = items.skip_while(|item| !item.is_from_user()).filter(|item| item.is_reply());
    replies.filter_map(Item::origin).collect()
}

/// Whether a turn that has none of these rounds follows the response, which may then be an opening that many share.
async fn has_other_branch(
    engine: &Engine,
    tenant: &Tenant,
    parent: TurnId,
    rounds: &BTreeSet<Key>,
) -> Result<bool, Error> {
    let children = Scan::first(Label::child_of(Key::turn(parent)), rounds.len() + 1);
    let children = engine.store.keys(tenant, children).await?;
    Ok(children.iter().any(|child| !rounds.contains(&Key::logged_round(child.turn_id(), 0))))
}

fn request_id(call: &Item) -> Option<&String> {
    call.as_server_item()?.as_call()?.request_id.as_ref()
}

/// Only this many of the newest rounds are added to an input.
const MAX_ROUNDS: usize = 64;
