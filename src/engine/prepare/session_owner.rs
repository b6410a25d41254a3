//! Decides whose sessions at MCP servers a turn uses: its end user's, else its chat's, else its history's.

use super::past::Past;
use crate::history::History;
use crate::mcp::Owner;
use crate::model::{Digest, Item, Tenant, TurnId, TurnRequest};
use crate::store::Label;

/// Returns the owner of the turn's sessions, and the digest by which the next turn inherits that.
pub(super) fn of_turn(
    id: TurnId,
    tenant: &Tenant,
    request: &TurnRequest,
    past: &Past,
    history: &History,
) -> (Owner, Digest) {
    let shown = shown_by(request, past, history);
    let person = shown.unwrap_or_else(|| of_history(id));
    let erased_with = Label::end_users(&request.settings).iter().map(|end_user| end_user.in_tenant(tenant)).collect();
    (Owner::new(tenant, person, shown.is_some(), erased_with), person)
}

/// Returns a digest that stands for that person, if the request shows one.
fn shown_by(request: &TurnRequest, past: &Past, history: &History) -> Option<Digest> {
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
fn of_history(first_turn: TurnId) -> Digest {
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
