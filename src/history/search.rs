//! Says where a request's thread may be: at a turn whose id it shows, or under the key of an ending.
//!
//! Each turn records its ending under the keys that a later replay would compute. An ending is never removed while its
//! history is stored, so a key under which two threads have ended never leads to either.

use super::evidence::{HistoryMode, Proof};
use super::fingerprint::Fingerprint;
use super::heard::Heard;
use super::request::Identity;
use super::timeline::{History, HistoryEnd, Point};
use crate::model::{Digest, TurnId};

/// A key under which a turn may have recorded that it ended at this point.
pub(crate) struct Lead {
    pub(crate) point: Point,
    pub(crate) key: Digest,
    pub(crate) proof: Proof,
}

/// Lists the keys to look up, for the points after the last one that has an id. The latest point comes first.
pub(crate) fn leads(history: &History, identity: Identity) -> Vec<Lead> {
    let points = history.points.iter().rev().take_while(|point| point.turn.is_none() && history.parent.is_none());
    points.flat_map(|point| leads_at(*point, identity)).collect()
}

pub(crate) fn leads_at(point: Point, identity: Identity) -> impl Iterator<Item = Lead> {
    keys(&point.fingerprint, identity).map(move |(proof, key)| Lead { point, key, proof })
}

/// Picks a lead, given how many threads have ended under each.
/// Also returns whether it identifies the client, or is shared.
///
/// Only the latest point at which any has ended counts. Going further back would move a chat between two threads.
pub(crate) fn choose_lead(leads: &[Lead], counts: &[usize]) -> Option<(usize, bool)> {
    let first = counts.iter().position(|count| *count > 0)?;
    let mut at_point = (first..counts.len()).take_while(|&index| leads[index].point.items == leads[first].point.items);
    let is_conclusive = |&index: &usize| counts[index] == 1 || leads[index].proof == Proof::Chat;
    Some(at_point.find(is_conclusive).map_or((first, false), |index| (index, true)))
}

/// Lists the turns whose ids the request shows, and whose threads it may continue, best first.
pub(crate) fn points_with_ids(history: &History) -> Vec<(Point, TurnId)> {
    let mut with_ids = history.points.iter().filter_map(|point| Some((*point, point.turn?)));
    let Some(latest) = with_ids.next_back() else { return Vec::new() };
    // The input may only quote another response. The result of a call, though, belongs to the thread that made it.
    let has_later_call = latest.0.fingerprint.minted_call != history.start.minted_call;
    let parent = with_ids.next().filter(|(_, turn)| history.parent == Some(*turn) && !has_later_call);
    [latest].into_iter().chain(parent).collect()
}

/// Lists the keys under which `turn` records its ending. `thread` is the one that it leaves.
pub(crate) fn ending_keys(turn: TurnId, end: &HistoryEnd, thread: Option<&Heard>, identity: Identity) -> Vec<Digest> {
    let fingerprint = end.summary.fingerprint;
    // The next request must have the call's id, which finds the turn without a key.
    if fingerprint.minted_call == Some(turn) {
        return Vec::new();
    }
    let mut fingerprints = vec![fingerprint];
    for mut other in thread.into_iter().flat_map(Heard::other_fingerprints) {
        other.minted_call = fingerprint.minted_call;
        fingerprints.push(other);
    }
    fingerprints.iter().flat_map(|fingerprint| keys(fingerprint, identity)).map(|(_, key)| key).collect()
}

/// Returns the keys of one ending. The one with the strongest proof comes first.
fn keys(fingerprint: &Fingerprint, identity: Identity) -> impl Iterator<Item = (Proof, Digest)> + use<> {
    let last = fingerprint.last.to_be_bytes();
    let key = |kind: &str, owner: &[u8]| identity.end_user.then([kind.as_bytes(), owner, &last]);
    let counts_user = identity.chat.is_none() && identity.names_user && identity.mode == Some(HistoryMode::Tolerant);
    let of_user = counts_user.then(|| (Proof::User, key("user", &[])));
    let own = match (identity.chat, fingerprint.minted_call) {
        (Some(chat), _) => (Proof::Chat, key("chat", &chat.0)),
        (None, Some(turn)) => (Proof::Call, key("call", &turn.to_bytes())),
        (None, None) => {
            (Proof::History, key("history", &[identity.model, fingerprint.digest].map(u64::to_be_bytes).concat()))
        }
    };
    of_user.into_iter().chain([own])
}
