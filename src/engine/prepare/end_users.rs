//! Finds the end users whose erasure must reach what a turn stores: its own, and those whose content it builds on.

use indexmap::IndexSet;

use super::past::Past;
use crate::engine::state::Engine;
use crate::history::{self, History};
use crate::model::{Continuation, Tenant, TurnRequest};
use crate::store::{EndUsers, Key, Label, Record, Store, StoreError, parse};

/// A turn's end users, as far as they are known before anything is read for it.
pub(super) struct EndUserSearch {
    own: Vec<Label>,
    /// How many erasures the tenant had made by then. `None` for an anonymous replay, which seldom needs the count.
    erasures: Option<u32>,
}

impl EndUserSearch {
    /// This must come before the turn reads anything, so that an erasure of what it reads is counted as a later one.
    pub(super) async fn begin(engine: &Engine, tenant: &Tenant, request: &TurnRequest) -> Result<Self, StoreError> {
        let own = Label::end_users(&request.settings);
        let is_anonymous_replay = own.is_empty() && matches!(request.continuation, Continuation::Replay);
        let erasures = if is_anonymous_replay { None } else { Some(engine.catch_up_on_erasures(tenant).await?) };
        Ok(Self { own, erasures })
    }

    /// Returns all the turn's end users, and those among them that its request does not name.
    ///
    /// `of_files` are the end users for whom the files in its input were uploaded.
    pub(super) async fn finish(
        self,
        engine: &Engine,
        tenant: &Tenant,
        request: &TurnRequest,
        past: &Past,
        history: &History,
        of_files: Vec<Label>,
    ) -> Result<(EndUsers, Vec<Label>), StoreError> {
        let Self { own, mut erasures } = self;
        let mut of_input = of_files;
        if erasures.is_none() {
            of_input.extend(of_replayed_turn(&engine.store, tenant, history).await?);
            if !of_input.is_empty() {
                erasures = Some(engine.catch_up_on_erasures(tenant).await?);
            }
        }
        let earlier = earlier_end_users(past, of_input, &own);
        let erasures = request.erasures_at_arrival.or(erasures).unwrap_or(0);
        let mut all = EndUsers::new([own.as_slice(), &earlier].concat(), erasures);
        if request.erasures_at_arrival.is_some() {
            all = Box::pin(engine.store.unless_erased(tenant, &all)).await?;
        }
        Ok((all, earlier))
    }
}

/// Lists the end users whose messages and files the turn builds on, without its `own`.
fn earlier_end_users(past: &Past, of_input: Vec<Label>, own: &[Label]) -> Vec<Label> {
    let creators = past.lease.iter().flat_map(|lease| lease.conversation.end_users.iter().copied());
    let of_parent = past.record.iter().flat_map(Record::end_users);
    let earlier: IndexSet<Label> = of_input.into_iter().chain(creators).chain(of_parent).collect();
    earlier.into_iter().filter(|end_user| !own.contains(end_user)).take(MAX_EARLIER_END_USERS).collect()
}

/// Lists the end users of the last stored turn whose id a replay shows.
async fn of_replayed_turn(store: &Store, tenant: &Tenant, history: &History) -> Result<Vec<Label>, StoreError> {
    let Some(&(_, turn)) = history::points_with_ids(history).first() else { return Ok(Vec::new()) };
    // A damaged record must not stop a request that brings its whole history.
    let record = store.value(tenant, Key::turn(turn)).await?.and_then(|value| parse::<Record>(&value).ok());
    Ok(record.iter().flat_map(Record::end_users).collect())
}

/// Each is a label on several rows of every turn, and some applications send a new `user` each time.
const MAX_EARLIER_END_USERS: usize = 8;
