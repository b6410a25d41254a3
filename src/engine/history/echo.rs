//! Keeps the new input that a client has put among its echo of the parent's items, or just before that.
//!
//! All that stands before an item of the parent counts as a repeat, and would be dropped with it.

use super::Indexed;
use super::digest::digest_of;
use crate::model::{Item, Sketch, Tenant};
use crate::store::{Record, Store, StoreError};

/// Moves what is new behind the parent's items.
pub(super) async fn move_new_items_back(
    store: &Store,
    tenant: &Tenant,
    input: &mut Vec<Indexed>,
    parent: &Record,
) -> Result<(), StoreError> {
    let is_parents = |(_, item): &Indexed| item.origin() == Some(parent.id);
    let (Some(first), Some(last)) = (input.iter().position(is_parents), input.iter().rposition(is_parents)) else {
        return Ok(());
    };
    let is_from_client = |entry: &mut Indexed| !is_parents(entry) && (entry.1.is_from_user() || entry.1.answers_call());
    let among: Vec<Indexed> = input.extract_if(first..last, is_from_client).collect();
    let repeated = repeated_count(store, tenant, &input[..first], parent).await?;
    let before: Vec<Indexed> = input.extract_if(repeated..first, |(_, item)| item.is_from_user()).collect();
    let after_parent = last + 1 - among.len() - before.len();
    input.splice(after_parent..after_parent, before.into_iter().chain(among));
    Ok(())
}

/// Returns how many of the items before the echo repeat the history. A user's message after those is new.
///
/// Before a reply without calls, a message is taken for the question that it answered, however the client has changed it.
async fn repeated_count(
    store: &Store,
    tenant: &Tenant,
    before: &[Indexed],
    parent: &Record,
) -> Result<usize, StoreError> {
    // The text beside the parent's calls may have come back without its id.
    let without_text = before.iter().rposition(|(_, item)| !item.is_reply()).map_or(0, |index| index + 1);
    let mut since_reply = before[..without_text].iter().rev().map(|(_, item)| item).take_while(|item| !item.is_reply());
    let last_message = since_reply.find(|item| item.is_from_user());
    let own_question =
        parent.transcript.iter().flat_map(|transcript| &transcript.input).rfind(|item| item.is_from_user());
    let is_own = |message: &Item| digest_of(message) == own_question.and_then(digest_of);
    if parent.position.open_calls.is_empty() || !parent.whole || last_message.is_none_or(is_own) {
        return Ok(before.len());
    }

    let held = store.items_through(tenant, parent).await?;
    let Some(question) = held.iter().rfind(|item| item.is_from_user()) else { return Ok(0) };
    let digest = digest_of(question);
    let same = before.iter().rposition(|(_, item)| digest_of(item) == digest);
    // Only the last few are compared, since each comparison reads the whole question.
    let messages = before.iter().enumerate().rev().filter(|(_, (_, item))| item.is_from_user());
    let alike = || messages.take(MAX_COMPARED).find(|(_, (_, item))| is_alike(item, question)).map(|(index, _)| index);
    let has_earlier_turns = before[..without_text].iter().any(|(_, item)| item.is_reply());
    Ok(match same.or_else(alike) {
        Some(index) => index + 1,
        None if has_earlier_turns => before.len(),
        None => 0,
    })
}

/// Clients replay a question without its context or its files, merged with another, or with a later time in it.
fn is_alike(message: &Item, question: &Item) -> bool {
    let (Item::Message(message), Item::Message(question)) = (message, question) else { return false };
    let message = message.content.text();
    let question = question.content.text();
    let holds = |text: &str, part: &str| !part.trim().is_empty() && text.contains(part.trim());
    holds(&question, &message) || holds(&message, &question) || Sketch::of(&message).is_like(&Sketch::of(&question))
}

const MAX_COMPARED: usize = 4;
