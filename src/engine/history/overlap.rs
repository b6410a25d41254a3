//! Finds the input that only repeats the parent. LlamaIndex sends an id and the whole history; the AI SDK sends a
//! conversation and all that the application has said in this run.
//!
//! A user may say the same words twice, so equal text alone is never a repeat: it takes an item that the model
//! produced, or the open calls that the input goes on to answer.

use super::Indexed;
use super::digest::digest_of;
use crate::model::{Digest, Item, Tenant, TurnId};
use crate::store::{Record, Store, StoreError};

pub(super) enum Overlap {
    /// The parent has this many of the first input items.
    Prefix(usize),
    /// The parent has them all, and they end with the tool outputs that it answered.
    Retry,
}

/// Compares the input with its parent. A retry is looked for only if `may_be_retry`.
///
/// The parent's history is read only when its own record cannot decide.
pub(super) async fn find(
    store: &Store,
    tenant: &Tenant,
    input: &[Indexed],
    parent: &Record,
    may_be_retry: bool,
) -> Result<Overlap, StoreError> {
    let open_calls = &parent.position.open_calls;
    let is_parents = |item: &Item| item.origin() == Some(parent.id);
    if let Some(last) = input.iter().rposition(|(_, item)| is_parents(item)) {
        return Ok(Overlap::Prefix(last + 1));
    }
    let answer =
        input.iter().position(|(_, item)| matches!(item, Item::Output(output) if open_calls.contains(&output.call_id)));
    let may_repeat = match answer {
        Some(answer) => input[..answer].iter().any(|(_, item)| is_spoken(item)),
        None => input.iter().any(|(_, item)| item.is_reply() || matches!(item, Item::Output(_))),
    };
    if !may_repeat {
        return Ok(Overlap::Prefix(0));
    }

    let held = store.items_through(tenant, parent).await?;
    let matched = subsequence(input, &held);
    Ok(match answer {
        Some(answer) => Overlap::Prefix(before_answers(&input[..matched.min(answer)], &held)),
        None if may_be_retry && matched == input.len() && repeats_outputs(input, parent, &held) => Overlap::Retry,
        None => {
            let ends_reply = |&end: &usize| {
                input[end - 1].1.is_reply() && input.get(end).is_none_or(|(_, next)| next.as_call().is_none())
            };
            Overlap::Prefix((1..=matched).rfind(ends_reply).unwrap_or(0))
        }
    })
}

/// Returns how many of the first input items are in `held`, in order. Clients leave items out, so there may be gaps.
fn subsequence(input: &[Indexed], held: &[Item]) -> usize {
    let mut unmatched = held.iter().map(Likeness::of);
    let is_held = |(_, item): &&Indexed| {
        let likeness = Likeness::of(item);
        !is_spoken(item) || unmatched.any(|held| likeness.matches(&held))
    };
    input.iter().take_while(is_held).count()
}

/// Returns how many of the matched items repeat the parent.
///
/// A repeated run ends with the question that led to the open calls. Other words are new, even if said before.
fn before_answers(matched: &[Indexed], held: &[Item]) -> usize {
    let question = held.iter().rfind(|item| item.is_from_user()).map(Likeness::of);
    let is_new =
        |&at: &usize| !question.as_ref().is_some_and(|question| Likeness::of(&matched[at].1).matches(question));
    matched.iter().rposition(|(_, item)| item.is_from_user()).filter(is_new).unwrap_or(matched.len())
}

fn repeats_outputs(input: &[Indexed], parent: &Record, held: &[Item]) -> bool {
    if parent.hidden {
        return false;
    }
    let before_output = &held[..held.len().saturating_sub(parent.place.outputs)];
    let parents_input = &before_output[before_output.len().saturating_sub(parent.place.inputs)..];
    let is_spoken = |item: &&Item| is_spoken(item);
    let mut resent = input.iter().map(|(_, item)| item).filter(is_spoken).map(Likeness::of).rev();
    let mut answered = parents_input.iter().filter(is_spoken).map(Likeness::of).rev();
    parents_input.iter().any(|item| matches!(item, Item::Output(_)))
        && answered.all(|held| resent.next().is_some_and(|item| item.matches(&held)))
}

fn is_spoken(item: &Item) -> bool {
    item.as_system_message().is_none() && !item.is_auxiliary()
}

/// What two copies of an item share, whichever client has handled them.
struct Likeness {
    digest: Option<Digest>,
    origin: Option<TurnId>,
}

impl Likeness {
    fn of(item: &Item) -> Self {
        Self { digest: digest_of(item), origin: item.origin() }
    }

    fn matches(&self, held: &Self) -> bool {
        self.digest == held.digest && self.origin.zip(held.origin).is_none_or(|(ours, theirs)| ours == theirs)
    }
}
