//! Makes the thread that an answered turn leaves.

use super::{Scope, TakenThread, is_foreign_result, outline, plain_alias};
use crate::engine::answer::{Answer, MadeCall};
use crate::engine::instructions;
use crate::engine::plan::Plan;
use crate::model::{Digest, Purpose, Sketch};
use crate::store::{OutlineEntry, Position, Thread, ThreadDetails};

/// Returns the thread that stands at the end of the answer, if it leaves one. The commit sets its history.
///
/// `position` is the one after the answer, and `answer_outline` has the entries of its items.
pub(in crate::engine) fn successor(
    plan: &Plan,
    answer: &Answer,
    position: &Position,
    answer_outline: &[OutlineEntry],
) -> Option<Thread> {
    let scope = &answer.route.scope;
    if !plan.keeps_thread(&answer.route) || plan.purpose != Purpose::Answer {
        return None;
    }
    let state = if scope.remembers { answer.thread.state()? } else { "" };
    let taken = answer.thread.taken().map(AsRef::as_ref);

    let mut details = details(plan, scope, taken, position);
    if scope.remembers && plan.is_tolerant() && plan.history.is_replay() {
        details.outline = next_outline(plan, taken, answer_outline);
    }
    let last_call = position.replies.last_minted_call;
    if last_call == Some(plan.id) {
        details.last_minted_call = last_call;
    }
    let minted_call = (last_call.is_some() && last_call == details.last_minted_call)
        || taken.is_some_and(|taken| taken.is_exact && taken.thread.minted_call);

    let key = scope.key(position.fingerprint);
    let preamble = heard_preamble(plan, scope, taken);
    let alias = if minted_call { Some(key) } else { preamble.map(|preamble| plain_alias(key, preamble, details.chat)) };
    Some(Thread {
        turn: plan.id,
        history: plan.id,
        key,
        alias,
        backend: answer.route.serving_model.vendor.name.clone(),
        state: state.to_owned(),
        instructions: plan.instructions_digest,
        preamble,
        minted_call,
        calls: answer.calls.iter().map(MadeCall::as_sent).collect(),
        end_users: plan.end_users(),
        details: Some(details),
    })
}

fn details(plan: &Plan, scope: &Scope, taken: Option<&TakenThread>, position: &Position) -> ThreadDetails {
    let earlier = taken.and_then(|taken| taken.thread.details.clone());
    let has_same_instructions =
        earlier.is_some() && taken.is_some_and(|taken| taken.thread.instructions == plan.instructions_digest);
    let mut details = ThreadDetails {
        destination: scope.destination,
        end_user: scope.end_user,
        tool_access: scope.tool_access,
        narrations: [plan.history.position.replies.narration, position.replies.narration],
        tokens: position.tokens.unwrap_or(0),
        outline: Vec::new(),
        ..earlier.unwrap_or_else(|| ThreadDetails::new(plan.id))
    };
    details.chat = plan.thread_hints.chat.or(details.chat);
    if !scope.remembers {
        return details;
    }

    details.metadata = Sketch::of(&scope.metadata);
    details.heard.age = taken.map_or(0, |taken| taken.instructions.age_after(details.heard.age));
    if !has_same_instructions {
        details.heard.lines = instructions::line_digests(plan);
        let prompt = Sketch::of(&plan.client_instructions());
        details.prompts.retain(|heard| !heard.is_like(&prompt));
        details.prompts.insert(0, prompt);
        details.prompts.truncate(MAX_PROMPTS);
    }
    details
}

fn next_outline(plan: &Plan, taken: Option<&TakenThread>, answer: &[OutlineEntry]) -> Vec<OutlineEntry> {
    let history = &plan.history.outline;
    let Some(TakenThread { thread: Thread { details: Some(details), .. }, boundary, .. }) = taken else {
        return [history, answer].concat();
    };
    let (kept, unseen) = history.split_at(boundary.outline_at);
    outline::extended(&details.outline, kept, &[unseen, answer].concat())
}

/// Returns the preamble if the thread holds nothing but what this request brings. Anyone who brings the same may have it.
fn heard_preamble(plan: &Plan, scope: &Scope, taken: Option<&TakenThread>) -> Option<Digest> {
    let whole = scope.preamble_with_results.unwrap_or(scope.preamble);
    let Some(taken) = taken else { return Some(whole) };
    let earlier = taken.thread.preamble.filter(|_| taken.is_exact)?;
    let without_results = match taken.thread.details {
        Some(_) => scope.preamble,
        // The first release did not trim.
        None => super::preamble(&plan.opening_instructions, &scope.metadata),
    };
    if earlier != without_results {
        return (earlier == whole).then_some(whole);
    }
    let hears_results = plan.history.items[taken.boundary.at..].iter().any(is_foreign_result);
    Some(if hears_results { whole } else { scope.preamble })
}

/// As many as the agents that hand one chat to each other.
const MAX_PROMPTS: usize = 8;
