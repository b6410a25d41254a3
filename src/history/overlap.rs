//! Finds the input that only repeats the parent. LlamaIndex sends an id and the whole history; the AI SDK sends a
//! conversation and all that the application has said in this run.
//!
//! A user may say the same words twice, so equal text alone is never a repeat: it takes an item that the model
//! produced, or the open calls that the input goes on to answer.

use super::Indexed;
use crate::item::{Content, Item};
use crate::store::Record;

/// Whether it is worth loading the parent's whole history.
pub(super) fn is_possible(input: &[Indexed], open_calls: &[String]) -> bool {
    let before_answers = first_answer(input, open_calls).map_or(&[][..], |answer| &input[..answer]);
    spoken(before_answers).next().is_some() || input.iter().any(|(_, item)| item.is_reply())
}

/// How many of the first input items `held` already has.
pub(super) fn length(input: &[Indexed], held: &[Item], open_calls: &[String]) -> usize {
    // Clients leave items out, so the input need only be a subsequence.
    let mut unmatched = held.iter();
    let is_held = |(_, item): &&Indexed| item.as_guidance().is_some() || unmatched.any(|held| same(item, held));
    let matched = input.iter().take_while(is_held).count();
    if let Some(answer) = first_answer(input, open_calls) {
        return matched.min(answer);
    }

    let first_identified = input.iter().position(|(_, item)| item.origin().is_some() || item.as_call().is_some());
    let last_reply =
        held.iter().rfind(|item| matches!(item, Item::Message(m) if item.is_reply() && !m.content.text().is_empty()));
    let ends_overlap = |&end: &usize| {
        let (_, last) = &input[end - 1];
        let ends_reply = last.is_reply() && input.get(end).is_none_or(|(_, next)| next.as_call().is_none());
        ends_reply && (first_identified.is_some_and(|at| at < end) || last_reply.is_some_and(|held| same(last, held)))
    };
    (1..=matched).rfind(ends_overlap).unwrap_or(0)
}

/// Whether the input ends with the tool outputs that `head` has already answered.
pub(super) fn is_retry(input: &[Indexed], head: &Record) -> bool {
    let Some(transcript) = &head.transcript else { return false };
    let mut resent = spoken(input).rev();
    let mut answered = transcript.input.iter().filter(|item| item.as_guidance().is_none()).rev();
    transcript.input.iter().any(|item| matches!(item, Item::Output(_)))
        && answered.all(|held| resent.next().is_some_and(|item| same(item, held)))
}

fn spoken(input: &[Indexed]) -> impl DoubleEndedIterator<Item = &Item> {
    input.iter().map(|(_, item)| item).filter(|item| item.as_guidance().is_none())
}

fn first_answer(input: &[Indexed], open_calls: &[String]) -> Option<usize> {
    input.iter().position(|(_, item)| matches!(item, Item::Output(output) if open_calls.contains(&output.call_id)))
}

fn same(item: &Item, held: &Item) -> bool {
    match (item, held) {
        (Item::Message(item), Item::Message(held)) => {
            let same_turn = item.origin.is_none() || held.origin.is_none() || item.origin == held.origin;
            item.role == held.role && same_turn && same_content(&item.content, &held.content)
        }
        (Item::Call(item), Item::Call(held)) => item.call_id == held.call_id,
        (Item::Output(item), Item::Output(held)) => {
            item.call_id == held.call_id && same_content(&item.content, &held.content)
        }
        _ => false,
    }
}

fn same_content(a: &Content, b: &Content) -> bool {
    a.text() == b.text() && a.attachments().map(|file| file.digest).eq(b.attachments().map(|file| file.digest))
}
