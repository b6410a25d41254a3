//! Looks in the store for the turn with which a request's history ends, and for the thread that it left.

use std::time::Duration;

use crate::engine::prepare::{Plan, Route};
use crate::history::{self, Alignment, Heard, Lead, Loss, Point, Proof, ThreadRequest, Unheard};
use crate::model::{Digest, Rebuild, RebuildReason, Remedy, TurnId};
use crate::store::{Store, StoreError, StoredThread, Thread};
use crate::vendors::Options;

/// A turn that has ended at a point of the request's history.
#[derive(Clone, Copy)]
pub(crate) struct EarlierTurn {
    pub(crate) turn: TurnId,
    pub(crate) point: Point,
    /// `None` if other turns have ended in the same way, so that it may be anybody's.
    pub(crate) proof: Option<Proof>,
}

/// A thread that the turn has taken, with what it has heard and what it has not.
pub(super) struct TakenThread {
    pub(super) stored: StoredThread,
    pub(super) heard: Heard,
    pub(super) new: Unheard,
    pub(super) losses: Vec<Loss>,
    pub(super) earlier: EarlierTurn,
}

/// Lists the turns that the history may go on from, best first, or says why there is none.
pub(super) async fn earlier_turns(
    store: &Store,
    plan: &Plan,
) -> Result<Result<Vec<EarlierTurn>, RebuildReason>, StoreError> {
    let leads = history::leads(&plan.history, plan.identity);
    let found = store.find_endings(&plan.tenant, leads.iter().map(wanted_endings)).await?;
    let counts: Vec<usize> = found.iter().map(Vec::len).collect();
    let Some((index, is_conclusive)) = history::choose_lead(&leads, &counts) else {
        let by_id = history::points_with_ids(&plan.history).into_iter();
        let turns: Vec<_> = by_id.map(|(point, turn)| EarlierTurn { turn, point, proof: Some(Proof::Id) }).collect();
        return Ok(if turns.is_empty() { Err(RebuildReason::UnknownReply) } else { Ok(turns) });
    };
    let Lead { point, proof, .. } = leads[index];
    let proof = is_conclusive.then_some(proof);
    let endings = store.endings(&plan.tenant, &found[index]).await?;
    let turns: Vec<_> =
        endings.iter().filter_map(|ending| Some(EarlierTurn { turn: ending.turn?, point, proof })).collect();
    Ok(if turns.is_empty() { Err(RebuildReason::NoThreadLeft) } else { Ok(turns) })
}

/// Takes the first of these turns' threads that the request may continue, or says why there is none.
pub(super) async fn take_thread(
    store: &Store,
    plan: &Plan,
    route: &Route,
    options: &Options,
    request: &ThreadRequest<'_>,
    turns: &[EarlierTurn],
) -> Result<Result<TakenThread, Rebuild>, StoreError> {
    let mut refusal = None;
    let threads = store.free_threads(&plan.tenant, turns.iter().map(|earlier| earlier.turn)).await?;
    for (&earlier, stored) in turns.iter().zip(threads) {
        let Some(proof) = earlier.proof else {
            let is_latest = plan.history.has_no_reply_after(earlier.point);
            let reason = if is_latest { RebuildReason::SharedHistory } else { RebuildReason::UnknownAfterShared };
            return Ok(Err(reason.into()));
        };
        let Some(stored) = stored else { continue };
        let aligned = align_with(&stored.thread, plan, route, options, request, earlier.point, proof);
        let (heard, new, losses) = match aligned {
            Ok(aligned) => aligned,
            Err(rebuild) => {
                refusal.get_or_insert(rebuild);
                continue;
            }
        };
        let timeout = route.serving_model.vendor.timeouts.overall + TAKEN_MARGIN;
        if !store.take_thread(&plan.tenant, &stored, timeout, &plan.end_users).await? {
            refusal.get_or_insert(RebuildReason::Interrupted.into());
            continue;
        }
        if losses.is_empty() && new.added_text.is_none() {
            plan.history.note_tokens(earlier.point, heard.tokens);
        }
        return Ok(Ok(TakenThread { stored, heard, new, losses, earlier }));
    }
    Ok(Err(match (refusal, turns.first()) {
        (Some(rebuild), _) => rebuild,
        (None, Some(earlier)) => Box::pin(why_gone(store, plan, earlier)).await?.into(),
        (None, None) => RebuildReason::UnknownReply.into(),
    }))
}

/// Returns what the thread has heard, what it has not, and what the request lacks. Fails if it cannot be continued.
fn align_with(
    thread: &Thread,
    plan: &Plan,
    route: &Route,
    options: &Options,
    request: &ThreadRequest<'_>,
    point: Point,
    proof: Proof,
) -> Result<(Heard, Unheard, Vec<Loss>), Rebuild> {
    let heard = match &thread.heard {
        Some(heard) => heard.clone(),
        None => of_old_format(thread, plan, route, options, request)?,
    };
    match history::align(&heard, request, point, proof) {
        Alignment::Exact { new } => Ok((heard, new, Vec::new())),
        Alignment::Lossy { new, losses } => Ok((heard, new, losses)),
        Alignment::Diverged(reason @ RebuildReason::SideRequest) => {
            let can_continue_by_id = !plan.request.client.lacks_item_ids && plan.request.settings.store;
            Err(Rebuild { reason, remedy: can_continue_by_id.then_some(Remedy::ContinueById) })
        }
        Alignment::Diverged(reason) => Err(Rebuild { reason, remedy: history::remedy(&heard, request, point, proof) }),
    }
}

/// Formats 1 and 2 kept one key of a thread's end user, destination and history. It can be checked at the parent only.
fn of_old_format(
    thread: &Thread,
    plan: &Plan,
    route: &Route,
    options: &Options,
    request: &ThreadRequest<'_>,
) -> Result<Heard, RebuildReason> {
    let parent = plan.past.record.as_ref().filter(|parent| parent.id == thread.turn).ok_or(RebuildReason::OldFormat)?;
    let model = &route.serving_model;
    let vendor = &model.vendor;
    let destination =
        [&vendor.name, &vendor.base_url, model.backend().profile().kind, &model.target.id, &options.scope];
    let scope = plan.identity.end_user.then(destination.map(str::as_bytes));
    let key = parent.summary.old_fingerprint.map(|fingerprint| scope.then([fingerprint.0.as_slice()]));
    if key != thread.old_key {
        return Err(RebuildReason::OldFormat);
    }
    Ok(Heard::at_parent(parent.id, thread.old_instructions.unwrap_or_default(), request))
}

/// Says why an earlier turn has no free thread.
async fn why_gone(store: &Store, plan: &Plan, earlier: &EarlierTurn) -> Result<RebuildReason, StoreError> {
    let tenant = &plan.tenant;
    if store.is_thread_taken(tenant, earlier.turn).await? {
        return Ok(RebuildReason::Interrupted);
    }
    let mut history = store.turn(tenant, earlier.turn).await?.map(|record| record.history);
    if history.is_none() {
        let leads: Vec<Lead> = history::leads_at(earlier.point, plan.identity).collect();
        let keys = store.find_endings(tenant, leads.iter().map(wanted_endings)).await?.concat();
        let endings = store.endings(tenant, &keys).await?;
        history = endings.iter().find(|ending| ending.turn == Some(earlier.turn)).map(|ending| ending.history);
    }
    Ok(match history {
        Some(history) if store.has_thread_after(tenant, history, earlier.turn).await? => {
            if plan.history.has_no_reply_after(earlier.point) { RebuildReason::Branched } else { RebuildReason::Edited }
        }
        _ => RebuildReason::NoThreadLeft,
    })
}

/// Returns a lead's key, and how many endings to read under it. Two show that it is shared.
fn wanted_endings(lead: &Lead) -> (Digest, usize) {
    // A chat's side requests may have had the same reply as the chat itself.
    (lead.key, if lead.proof == Proof::Chat { 64 } else { 2 })
}

/// How long after the overall limit a taken thread counts as abandoned.
const TAKEN_MARGIN: Duration = Duration::from_secs(120);
