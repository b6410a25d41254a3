//! Removes from a request that continues by id the input that only repeats the stored history.
//!
//! LlamaIndex sends an id and the whole history. The AI SDK sends a conversation and all that the application has said
//! in this run. A user may say the same words twice, so a message is a repeat only beside what it led to: the same
//! reply, or the same calls. All that has no such match is new, wherever it stands.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::entry::Entry;
use super::input::InputItem;
use super::question::Question;
use super::summary::HistorySummary;
use super::system_messages::SystemMessages;
use crate::model::{Item, TurnId};

/// The turn that a request follows by id.
pub(crate) struct StoredParent<'a> {
    pub(crate) id: TurnId,
    pub(crate) summary: &'a HistorySummary,
    /// Its output at least, and the whole history if [`needs_ancestors`] says so. Turns under `store: false` have none.
    pub(crate) items: &'a [Item],
    /// Where its own input stands among those, if a request that sends that again is to get the same response.
    pub(crate) own_input: Option<Range<usize>>,
    /// Whether its content was stored.
    pub(crate) has_content: bool,
}

pub(crate) enum Echo {
    New(Vec<InputItem>),
    /// The input is the parent's own, with the tool outputs that it answered. The client has missed the response.
    Retry,
}

/// The stored history, by exchange. An exchange is a question with all that follows it.
struct StoredExchanges<'a> {
    parent: &'a StoredParent<'a>,
    /// The exchanges in which each entry stands, with the turn that made it.
    occurrences: HashMap<Entry, Vec<(usize, Option<TurnId>)>>,
    turns: HashSet<TurnId>,
    last_exchange: usize,
    last_question: OnceCell<Question>,
}

/// Whether the input may repeat more than the parent's own output.
pub(crate) fn needs_ancestors(input: &[InputItem], parent: TurnId, summary: &HistorySummary) -> bool {
    let is_of_last_exchange = |item: &Item| item.origin() == Some(parent) || answers_open_call(item, summary);
    let is_after_question = |item: &Item| item.is_reply() || item.answers_call();
    let end = input.iter().rposition(|next| is_after_question(&next.item)).map_or(0, |index| index + 1);
    let mut compared = input[..end].iter().map(|next| &next.item).filter(|item| Entry::of(item).is_some());
    compared.any(|item| !is_of_last_exchange(item))
}

/// Returns the new input. Leading system messages that come with a repeat of the whole history replace the stored ones.
pub(crate) fn without_repeats(
    mut input: Vec<InputItem>,
    parent: &StoredParent<'_>,
    system_messages: &mut SystemMessages,
) -> Echo {
    let is_new = |item: &Item| {
        item.is_from_user() || item.as_system_message().is_some() || answers_open_call(item, parent.summary)
    };
    // The usual request has only a question or only results, and needs no comparison.
    let is_all_new = input.iter().all(|next| is_new(&next.item)) && !needs_ancestors(&input, parent.id, parent.summary);
    let (mut repeats, starts_at_start) =
        if is_all_new { (vec![false; input.len()], false) } else { StoredExchanges::new(parent).find_repeats(&input) };
    if is_retry(&input, &repeats, parent) {
        return Echo::Retry;
    }
    // With nothing after it, an output that has been answered is an error. It stays, so that the client is told.
    if let Some((InputItem { item: Item::Output(_), .. }, is_repeat)) = input.last().zip(repeats.last_mut()) {
        *is_repeat = false;
    }
    mark_system_messages(&input, &mut repeats, starts_at_start, system_messages);

    let mut is_repeat = repeats.into_iter();
    input.retain(|_| is_repeat.next() == Some(false));
    // Vendors want the results of open calls before any other input.
    input.sort_by_key(|next| !answers_open_call(&next.item, parent.summary));
    Echo::New(input)
}

impl<'a> StoredExchanges<'a> {
    fn new(parent: &'a StoredParent<'a>) -> Self {
        let mut occurrences: HashMap<Entry, Vec<_>> = HashMap::new();
        let mut last_exchange = 0;
        for (exchange, range) in exchange_ranges(parent.items.iter()).into_iter().enumerate() {
            last_exchange = exchange;
            for (entry, item) in parent.items[range].iter().filter_map(|item| Some((Entry::of(item)?, item))) {
                occurrences.entry(entry).or_default().push((exchange, item.origin()));
            }
        }
        if let Some(question) = parent.summary.question {
            occurrences.entry(question).or_default().push((last_exchange, None));
        }
        let turns = parent.items.iter().filter_map(Item::origin).chain([parent.id]).collect();
        Self { parent, occurrences, turns, last_exchange, last_question: OnceCell::new() }
    }

    /// Marks the items that the history has. Also returns whether the input starts with the history's first question.
    fn find_repeats(&self, input: &[InputItem]) -> (Vec<bool>, bool) {
        let mut repeats = Vec::with_capacity(input.len());
        let mut starts_at_start = false;
        let mut earliest = 0;
        for range in exchange_ranges(input.iter().map(|next| &next.item)) {
            let items: Vec<(&Item, Option<Entry>)> =
                input[range].iter().map(|next| (&next.item, Entry::of(&next.item))).collect();
            let Some(exchange) = self.exchange_of(&items, earliest) else {
                repeats.extend(items.iter().map(|(item, entry)| entry.is_none() && self.is_from_stored_turn(item)));
                continue;
            };
            let first = repeats.len();
            for (item, entry) in &items {
                repeats.push(match entry {
                    Some(entry) => self.has(exchange, item, *entry) || self.is_shortened_question(exchange, item),
                    None if item.origin().is_some() => self.is_from_stored_turn(item),
                    None => item.as_system_message().is_none(),
                });
            }
            let has_question = items.iter().zip(&repeats[first..]).any(|((item, _), has)| *has && item.is_from_user());
            starts_at_start |= first == 0 && exchange == 0 && has_question && self.parent.has_content;
            earliest = exchange + 1;
        }
        (repeats, starts_at_start)
    }

    /// Finds the exchange that a question and what follows it repeat, from `earliest` on.
    fn exchange_of(&self, items: &[(&Item, Option<Entry>)], earliest: usize) -> Option<usize> {
        let compared = || items.iter().filter_map(|(item, entry)| Some((*item, (*entry)?)));
        // An id identifies the exchange, even if its question has changed.
        for (item, entry) in compared().filter(|(item, _)| !item.is_from_user()) {
            if item.origin() == Some(self.parent.id) || answers_open_call(item, self.parent.summary) {
                return Some(self.last_exchange);
            }
            if item.origin().is_some() || matches!(item, Item::Call(_) | Item::Output(_)) {
                let mut exchanges = self.exchanges_with(item, entry).filter(|exchange| *exchange >= earliest);
                if let Some(exchange) = exchanges.next() {
                    return Some(exchange);
                }
            }
        }
        // A reply without an id identifies it only together with its question.
        let (reply, entry) = compared().find(|(item, _)| item.is_reply())?;
        let questions: Vec<_> = compared().filter(|(item, _)| item.is_from_user()).collect();
        let has_question = |exchange: &usize| {
            let is_there = |(item, entry): &(&Item, Entry)| {
                self.has(*exchange, item, *entry) || self.is_shortened_question(*exchange, item)
            };
            if questions.is_empty() { *exchange == self.last_exchange } else { questions.iter().any(is_there) }
        };
        self.exchanges_with(reply, entry).filter(|exchange| *exchange >= earliest).find(has_question)
    }

    fn has(&self, exchange: usize, item: &Item, entry: Entry) -> bool {
        let is_unstored_output = !self.parent.has_content && item.origin() == Some(self.parent.id);
        let occurrences = self.occurrences.get(&entry).map_or(&[][..], Vec::as_slice);
        let from_exchange = &occurrences[occurrences.partition_point(|(earlier, _)| *earlier < exchange)..];
        let mut in_exchange = from_exchange.iter().take_while(|(later, _)| *later == exchange);
        is_unstored_output || in_exchange.any(|(_, turn)| is_same_turn(item.origin(), *turn))
    }

    fn exchanges_with(&self, item: &Item, entry: Entry) -> impl Iterator<Item = usize> {
        let origin = item.origin();
        let occurrences = self.occurrences.get(&entry).into_iter().flatten();
        occurrences.filter(move |(_, turn)| is_same_turn(origin, *turn)).map(|(exchange, _)| *exchange)
    }

    /// Whether it is the last question without the context that went with it.
    fn is_shortened_question(&self, exchange: usize, item: &Item) -> bool {
        let change = || self.last_question().change_to_last_in(std::slice::from_ref(item));
        exchange == self.last_exchange && item.is_from_user() && change().is_some_and(|change| change.added.is_none())
    }

    fn last_question(&self) -> &Question {
        self.last_question.get_or_init(|| Question::last_in(self.parent.items))
    }

    fn is_from_stored_turn(&self, item: &Item) -> bool {
        item.origin().is_some_and(|turn| self.turns.contains(&turn))
    }
}

/// Marks the system messages that only restate those in force.
fn mark_system_messages(input: &[InputItem], repeats: &mut [bool], starts_at_start: bool, stored: &mut SystemMessages) {
    let leading: Vec<_> = input.iter().map_while(|next| next.item.as_system_message()).collect();
    let texts: HashSet<_> = stored.all().map(|message| message.content.text()).collect();
    let end = repeats.iter().rposition(|is_repeat| *is_repeat).unwrap_or(0);
    for (next, is_repeat) in input.iter().zip(&mut *repeats).take(end) {
        *is_repeat |= next.item.as_system_message().is_some_and(|message| texts.contains(&message.content.text()));
    }
    let mut newest_first = stored.all().rev().map(|message| message.content.text());
    let are_restated = leading.iter().rev().all(|message| newest_first.next() == Some(message.content.text()));
    drop(newest_first);

    let are_new_opening = starts_at_start && repeats[..leading.len()].contains(&false);
    if are_new_opening {
        let later = std::mem::take(&mut stored.later);
        *stored = SystemMessages::with_leading(leading.iter().copied().cloned().collect());
        stored.later = later;
    }
    if are_restated || are_new_opening {
        repeats[..leading.len()].fill(true);
    }
}

fn is_retry(input: &[InputItem], repeats: &[bool], parent: &StoredParent<'_>) -> bool {
    let own_input = parent.own_input.clone().and_then(|range| parent.items.get(range)).unwrap_or_default();
    if !own_input.iter().any(|item| matches!(item, Item::Output(_))) {
        return false;
    }
    let compared = input.iter().zip(repeats).filter_map(|(next, is_repeat)| Some((Entry::of(&next.item)?, *is_repeat)));
    let mut resent = compared.rev();
    let ends_alike =
        own_input.iter().rev().filter_map(Entry::of).all(|own| resent.next().is_some_and(|(entry, _)| entry == own));
    ends_alike && resent.all(|(_, is_repeat)| is_repeat)
}

fn answers_open_call(item: &Item, summary: &HistorySummary) -> bool {
    matches!(item, Item::Output(output) if summary.open_calls.contains(&output.call_id))
}

/// Splits items before each user's message that follows anything but another. System messages do not count.
fn exchange_ranges<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let mut is_in_question = true;
    for (index, item) in items.enumerate() {
        match ranges.last_mut() {
            Some(range) if is_in_question || !item.is_from_user() => range.end += 1,
            _ => ranges.push(index..index + 1),
        }
        if item.as_system_message().is_none() {
            is_in_question = item.is_from_user();
        }
    }
    ranges
}

/// Two items with the same words are not the same if their ids name different turns.
fn is_same_turn(first: Option<TurnId>, second: Option<TurnId>) -> bool {
    first.zip(second).is_none_or(|(first, second)| first == second)
}
