//! Decides whose sessions at MCP servers a turn uses: its end user's, else its chat's, else its history's.

use super::past::Past;
use crate::history::History;
use crate::model::{Digest, Item, TurnId, TurnRequest};

/// Returns a digest that stands for that person, if the request shows one.
pub(super) fn shown_by(request: &TurnRequest, past: &Past, history: &History) -> Option<Digest> {
    let of_id = |kind: &str, id: &[u8]| Digest::of([kind.as_bytes(), id]);
    if let Some(end_user) = request.settings.named_end_user() {
        return Some(of_id("end user", &end_user.0));
    }
    if let Some(chat) = request.thread_hints.chat {
        return Some(of_id("chat", &chat.0));
    }
    if let Some(person) = past.inherited().and_then(|inherited| inherited.session_owner) {
        return Some(person);
    }
    if let Some(lease) = &past.lease {
        return Some(of_id("conversation", &lease.id.to_bytes()));
    }
    first_turn_shown(&history.items).filter(|_| past.is_replay()).map(of_history)
}

/// Returns the person whose history starts with this turn.
pub(super) fn of_history(first_turn: TurnId) -> Digest {
    Digest::of([b"history".as_slice(), &first_turn.to_bytes()])
}

/// Finds the first turn whose id a replay has kept.
///
/// A greeting, or a call before the open tool loop, may be an example that every user's history has.
fn first_turn_shown(items: &[Item]) -> Option<TurnId> {
    let open_loop = items.iter().rposition(Item::is_from_user).unwrap_or(0);
    let (earlier, in_loop) = items.split_at(open_loop);
    let earlier = earlier.iter().skip_while(|item| !item.is_from_user());
    earlier.filter(|item| item.as_call().is_none()).chain(in_loop).find_map(Item::origin)
}
