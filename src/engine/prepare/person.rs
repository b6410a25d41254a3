//! Decides whose sessions at MCP servers a turn uses: its end user's, else its chat's, else its history's.

use super::past::Past;
use crate::history::History;
use crate::model::{Digest, Item, TurnId, TurnRequest};

/// Returns a digest that stands for that person. A turn that shows none is a person of its own.
pub(super) fn of_turn(turn: TurnId, request: &TurnRequest, past: &Past, history: &History) -> Digest {
    let settings = &request.settings;
    let of_id = |kind: &str, id: &[u8]| Digest::of([kind.as_bytes(), id]);
    if settings.end_user_ids().next().is_some() {
        let ids = [&settings.user, &settings.safety_identifier].map(|id| id.as_deref().unwrap_or_default().as_bytes());
        return of_id("end user", &Digest::of(ids).0);
    }
    if let Some(chat) = request.thread_hints.chat {
        return of_id("chat", &chat.0);
    }
    if let Some(person) = past.inherited().and_then(|inherited| inherited.session_owner) {
        return person;
    }
    if let Some(lease) = &past.lease {
        return of_id("conversation", &lease.id.to_bytes());
    }
    let first_turn = first_turn_shown(&history.items).filter(|_| past.is_replay());
    of_id("history", &first_turn.unwrap_or(turn).to_bytes())
}

/// Finds the first turn whose id a replay has kept.
///
/// A call's id counts only in the open tool loop. An earlier one may be an example that every user's history has.
fn first_turn_shown(items: &[Item]) -> Option<TurnId> {
    let open_loop = items.iter().rposition(Item::is_from_user).unwrap_or(0);
    let (earlier, in_loop) = items.split_at(open_loop);
    earlier.iter().filter(|item| item.as_call().is_none()).chain(in_loop).find_map(Item::origin)
}
