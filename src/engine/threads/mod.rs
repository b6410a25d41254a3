//! Finds the vendor conversation that a history may continue, and records where it stands afterwards.
//!
//! A thread holds context that no request shows, such as earlier instructions and retrieved passages. So when in doubt
//! the history is rebuilt: that costs quality, while a wrong match would show one person another's data.
//!
//! | The request proves its thread by | The thread is found under | Which is written in |
//! |---|---|---|
//! | An id that was minted on it | The turn of that id, or the key alone if the id is a call's | `successor` |
//! | Bringing all that it has heard | Its plain alias: the key, the preamble and the chat | `successor` |
//! | Last replies that no other thread has had | The row for that ending | `endings` |
//!
//! `search` tries these in order, and `check` compares what it finds with the request.

mod check;
mod endings;
mod guard;
mod outline;
mod search;
mod successor;

pub(super) use self::endings::EndingUpdate;
pub(super) use self::guard::ThreadGuard;
pub(super) use self::successor::successor;
use super::history::Boundary;
use super::instructions::InstructionUpdate;
use super::plan::Plan;
use crate::model::{Digest, Item};
use crate::store::Thread;

/// What must match, beside the history, before two requests may share a vendor conversation.
pub(super) struct Scope {
    /// The backend, the target and the vendor's options that decide what it may show.
    destination: Digest,
    end_user: Digest,
    /// Both of those in one.
    route: Digest,
    /// What the fingerprint leaves out: the opening instructions, the metadata and the access of tools.
    preamble: Digest,
    /// The same with the results of tools that the request brings without an id of ours, if it brings any.
    ///
    /// They may come from elsewhere, or be a thread's own results from a client that drops ids.
    preamble_with_results: Option<Digest>,
    /// What the vendor is told about the user.
    metadata: String,
    /// The servers, credentials and stores from which tools bring results.
    tool_access: Option<Digest>,
    /// Whether the vendor keeps conversations. If not, a thread only leads a replay without ids to its parent.
    pub(super) remembers: bool,
}

/// A thread that a turn continues.
pub(super) struct TakenThread {
    pub(super) thread: Thread,
    /// Where it stands in the turn's history.
    pub(super) boundary: Boundary,
    pub(super) instructions: InstructionUpdate,
    /// Whether the history is just what the thread has heard.
    is_exact: bool,
}

impl Scope {
    pub(super) fn new(
        plan: &Plan,
        destination: &[&str],
        metadata: &str,
        tool_access: Option<Digest>,
        remembers: bool,
    ) -> Self {
        let preamble = preamble(plan.opening_instructions.trim(), metadata);
        let preamble = tool_access.map_or(preamble, |access| preamble.then([access.0.as_slice()]));
        let results = plan.history.items.iter().filter(|item| is_foreign_result(item));
        let results = results.map(|item| Digest::of([&*crate::json::bytes(item)])).reduce(Digest::plus);
        let destination = destination.iter().map(|part| part.as_bytes());
        let end_user = plan.settings.end_user();
        Self {
            destination: Digest::of(destination.clone()),
            end_user,
            route: end_user.then(destination),
            preamble,
            preamble_with_results: results.map(|results| preamble.then([results.0.as_slice()])),
            tool_access,
            metadata: metadata.to_owned(),
            remembers,
        }
    }

    /// Makes the key of a thread that stands at this fingerprint.
    fn key(&self, fingerprint: Digest) -> Digest {
        self.route.then([fingerprint.0.as_slice()])
    }
}

/// Whether an item holds a tool's result that the fingerprint leaves out, and shows no id of ours.
fn is_foreign_result(item: &Item) -> bool {
    item.is_auxiliary() && item.origin().is_none() && !matches!(item, Item::Reasoning(_))
}

fn preamble(opening_instructions: &str, metadata: &str) -> Digest {
    Digest::of([opening_instructions.as_bytes(), metadata.as_bytes()])
}

/// Makes the alias of a thread that has heard nothing but its history and this preamble.
///
/// Whoever brings the same has lost nothing to a stranger, and gains nothing: two users who both said "hi" may swap
/// threads only if their instructions were the same too.
fn plain_alias(key: Digest, preamble: Digest, chat: Option<Digest>) -> Digest {
    let chat = chat.as_ref().map(|chat| chat.0.as_slice());
    key.then([preamble.0.as_slice()].into_iter().chain(chat))
}
