//! Compares a request with what a thread has heard. It is the same for a replay, a response's id and a conversation.

use super::evidence::{Evidence, Loss, Proof};
use super::heard::Heard;
use super::request::ThreadRequest;
use super::timeline::Point;
use super::transcript::{Differences, Edited};
use crate::model::{Item, RebuildReason};

pub(crate) enum Alignment {
    /// The thread holds nothing that the request lacks.
    Exact {
        new: Unheard,
    },
    /// It holds more, and the request's evidence allows each loss.
    Lossy {
        new: Unheard,
        losses: Vec<Loss>,
    },
    Diverged(RebuildReason),
}

/// What the thread must be sent.
pub(crate) struct Unheard {
    /// The history's items from this one on.
    pub(crate) first_item: usize,
    /// The text that the client has put around the question of the open tool loop.
    pub(crate) added_text: Option<String>,
}

/// Decides whether the request may continue a thread that `proof` has found at this point of its history.
pub(crate) fn align(heard: &Heard, request: &ThreadRequest<'_>, point: Point, proof: Proof) -> Alignment {
    match allowed_differences(heard, request, point, proof) {
        Err(reason) => Alignment::Diverged(reason),
        Ok(Differences { losses, added_text }) => {
            let new = Unheard { first_item: point.items, added_text };
            if losses.is_empty() { Alignment::Exact { new } } else { Alignment::Lossy { new, losses } }
        }
    }
}

fn allowed_differences(
    heard: &Heard,
    request: &ThreadRequest<'_>,
    point: Point,
    proof: Proof,
) -> Result<Differences, RebuildReason> {
    check_owner(heard, request, proof)?;
    let evidence = evidence(heard, request, point, proof);
    let has_same_instructions = request.instructions.were_heard(&heard.instructions, request.history, point);
    if !has_same_instructions && is_side_request(heard, request, point) {
        return Err(RebuildReason::SideRequest);
    }

    let mut differences = heard.transcript.compare(request.history, point).map_err(|Edited| RebuildReason::Edited)?;
    if differences.added_text.is_some() && !evidence.allows_added_text() {
        return Err(RebuildReason::Edited);
    }
    let is_compacting_own_thread = request.is_compaction && evidence.has_minted_id;
    if !has_same_instructions && !is_compacting_own_thread {
        differences.losses.push(Loss::Instructions);
    }
    if heard.destination.metadata != request.destination.metadata {
        differences.losses.push(Loss::Metadata);
    }
    if heard.holds_more {
        differences.losses.push(Loss::Earlier);
    }
    differences.losses.dedup();
    match differences.losses.iter().find(|loss| !evidence.allows(**loss)) {
        Some(loss) => Err(loss.reason()),
        None => Ok(differences),
    }
}

fn check_owner(heard: &Heard, request: &ThreadRequest<'_>, proof: Proof) -> Result<(), RebuildReason> {
    let ThreadRequest { identity, destination, .. } = request;
    if heard.end_user != identity.end_user.prefix() {
        return Err(RebuildReason::OtherEndUser);
    }
    // An application may send the chat's id on some requests only.
    let may_lack_chat = proof == Proof::Id && (heard.chat.is_none() || identity.chat.is_none());
    if heard.chat != identity.chat && !may_lack_chat {
        return Err(RebuildReason::OtherChat);
    }
    let has_same_target = heard.destination.target == destination.target;
    if !has_same_target && heard.model == identity.model {
        return Err(RebuildReason::OtherBackend);
    }
    // Other credentials may be another person's, unless an id shows that they have only been renewed.
    let has_same_access =
        heard.destination.tool_access == destination.tool_access || matches!(proof, Proof::Id | Proof::Chat);
    if !has_same_target || !has_same_access || heard.destination.restriction != destination.restriction {
        return Err(RebuildReason::OtherDestination);
    }
    Ok(())
}

fn evidence(heard: &Heard, request: &ThreadRequest<'_>, point: Point, proof: Proof) -> Evidence {
    let last_item = request.history.items[..point.items].iter().rfind(|item| !item.is_auxiliary());
    // A call id that came with a transcript may be an example that every user's history has.
    let has_own_call = heard.minted_call.is_some() && heard.minted_call == point.fingerprint.minted_call;
    Evidence {
        mode: request.identity.mode,
        is_by_id: request.history.parent.is_some(),
        has_chat_id: heard.chat.is_some() && heard.chat == request.identity.chat,
        has_minted_id: proof == Proof::Id || (proof == Proof::Call && has_own_call),
        is_in_open_loop: proof == Proof::Id && last_item.is_some_and(Item::is_open_call),
        has_user: proof == Proof::User,
    }
}

/// Whether it is a replay that puts a new question under an unrelated prompt, as a guardrail does.
///
/// Without a new question, other instructions are a handoff inside a tool loop.
fn is_side_request(heard: &Heard, request: &ThreadRequest<'_>, point: Point) -> bool {
    let history = request.history;
    let has_question = !request.is_compaction && history.items[point.items..].iter().any(Item::is_from_user);
    history.parent.is_none() && has_question && !request.instructions.resemble(&heard.instructions)
}
