//! A request's history: its items, their normal form, and the points at which an earlier turn may have ended.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::entry::Entry;
use super::fingerprint::Fingerprint;
use super::input::{InputItem, ItemSource};
use super::summary::HistorySummary;
use super::system_messages::{SystemMessages, without_restated};
use crate::model::{Error, ErrorKind, Item, Message, Role, TurnId};

pub(crate) struct History {
    /// The turn that the request follows by id. Its ancestors' items are not here.
    pub(crate) parent: Option<TurnId>,
    /// The parent's output, which holds the open calls, and then the input.
    pub(crate) items: Vec<Item>,
    /// The index among the items at which the input starts.
    pub(crate) first_input: usize,
    /// The index of each item that a conversation had pending, and its id there.
    pub(crate) pending: Vec<(usize, String)>,
    /// The summary after all the items.
    pub(crate) summary: HistorySummary,
    /// Those that come before the input.
    pub(crate) system_messages: SystemMessages,
    /// The fingerprint before the input.
    pub(super) start: Fingerprint,
    /// The input's normal form.
    pub(super) entries: Vec<Entry>,
    /// The latest points, oldest first.
    pub(super) points: Vec<Point>,
    tokens_before_input: u64,
    /// An earlier turn's estimate, with the number of items that it stands for.
    earlier_tokens: OnceLock<(usize, u64)>,
    tokens: OnceLock<u64>,
}

/// A point in a history at which a turn may have ended.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    /// How many of the history's items come before it.
    pub(crate) items: usize,
    /// How many of its entries come before it.
    pub(super) entries: usize,
    pub(crate) fingerprint: Fingerprint,
    /// The turn that did end there, if an id says so.
    pub(crate) turn: Option<TurnId>,
}

/// How a history ends once a turn's output is added, as the client will replay it.
pub(crate) struct HistoryEnd {
    pub(crate) summary: HistorySummary,
    /// The output's normal form.
    pub(super) entries: Vec<Entry>,
    /// The forms in which a client may join the start of a reply that it wrote with the model's rest.
    pub(super) joined_replies: Vec<Entry>,
}

impl History {
    /// Reads a history from its start.
    pub(crate) fn new(system_messages: SystemMessages, input: Vec<InputItem>) -> Result<Self, Error> {
        Self::before_input(None, HistorySummary::default(), Vec::new(), system_messages).with_input(input)
    }

    /// Reads the input that follows a stored turn with this summary and output.
    pub(crate) fn after(
        parent: TurnId,
        summary: HistorySummary,
        output: Vec<Item>,
        system_messages: SystemMessages,
        input: Vec<InputItem>,
    ) -> Result<Self, Error> {
        let summary = HistorySummary { old_fingerprint: None, ..summary };
        let mut history = Self::before_input(Some(parent), summary, output, system_messages);
        history.add_point(Some(parent));
        history.with_input(input)
    }

    /// Refuses a history that is empty, or that has a call without its output.
    pub(crate) fn check_answerable(&self) -> Result<(), Error> {
        if self.parent.is_none() && self.items.is_empty() && self.system_messages.leading.is_empty() {
            let message = "the conversation is empty; send a message";
            return Err(Error::new(ErrorKind::MissingParameter, message).at("input"));
        }
        self.summary.check_no_open_calls()
    }

    pub(crate) fn input(&self) -> &[Item] {
        &self.items[self.first_input..]
    }

    /// Estimates the tokens of all the items from the start, without system messages. They are counted on first use.
    pub(crate) fn tokens(&self) -> u64 {
        *self.tokens.get_or_init(|| {
            let (items, before) =
                self.earlier_tokens.get().copied().unwrap_or((self.first_input, self.tokens_before_input));
            HistorySummary::tokens_after(before, &self.items[items..])
        })
    }

    /// Notes the estimate of a turn that had just the items before this point, so that they need no counting.
    pub(crate) fn note_tokens(&self, point: Point, tokens: Option<u64>) {
        if let Some(tokens) = tokens {
            self.earlier_tokens.get_or_init(|| (point.items, tokens));
        }
    }

    /// Whether the model has spoken before, so that a fresh vendor conversation is a rebuilt one.
    pub(crate) fn has_past(&self) -> bool {
        let replies = self.items.iter().filter(|item| item.is_reply()).count();
        let is_prefill = |message: &Message| message.origin.is_none();
        self.parent.is_some() || replies > usize::from(self.final_reply().is_some_and(is_prefill))
    }

    /// Whether the model's replies all stand before this point, except the start of one that it is to continue.
    pub(crate) fn has_no_reply_after(&self, point: Point) -> bool {
        let end = self.items.len() - usize::from(self.final_reply().is_some());
        !self.items.get(point.items..end).unwrap_or_default().iter().any(Item::is_reply)
    }

    /// Returns the system messages inside the transcript, up to this many items.
    pub(crate) fn later_messages(&self, items: usize) -> Vec<&Message> {
        let input = self.items.get(self.first_input..items).unwrap_or_default();
        without_restated(self.system_messages.later.iter().chain(input.iter().filter_map(Item::as_system_message)))
    }

    /// Returns all the system messages as leading ones, for a history that starts afresh.
    pub(crate) fn restarted_system_messages(&self) -> SystemMessages {
        let all = self.system_messages.all().chain(self.input().iter().filter_map(Item::as_system_message));
        SystemMessages::with_leading(without_restated(all).into_iter().cloned().collect())
    }

    /// Adds a turn's output. A client that has room for a `single_message` replays the output's texts as one.
    pub(crate) fn end_with(&self, output: &[Item], single_message: bool) -> Result<HistoryEnd, Error> {
        let output = if single_message { with_joined_text(output) } else { output.into() };
        let mut end = HistoryEnd::after(self.summary.clone(), &output)?;
        end.summary.tokens = self.tokens.get().map(|tokens| HistorySummary::tokens_after(*tokens, &output));
        if let Some(start) = self.final_reply().filter(|_| matches!(self.entries.last(), Some(Entry::Text(_))))
            && let Some(rest) = output.iter().find_map(reply_text)
            && matches!(end.entries.iter().find(|entry| !matches!(entry, Entry::ServerResult(_))), Some(Entry::Text(_)))
        {
            let join = |separator| Entry::of(&reply([&*start.content.text(), &rest].join(separator)));
            end.joined_replies = ["", " ", "\n"].into_iter().filter_map(join).collect();
        }
        Ok(end)
    }

    fn before_input(
        parent: Option<TurnId>,
        mut summary: HistorySummary,
        items: Vec<Item>,
        system_messages: SystemMessages,
    ) -> Self {
        Self {
            parent,
            first_input: items.len(),
            items,
            pending: Vec::new(),
            start: summary.fingerprint,
            tokens_before_input: summary.tokens.take().unwrap_or(0),
            earlier_tokens: OnceLock::new(),
            tokens: OnceLock::new(),
            summary,
            system_messages,
            entries: Vec::new(),
            points: Vec::new(),
        }
    }

    fn with_input(mut self, input: Vec<InputItem>) -> Result<Self, Error> {
        let mut ends = possible_ends(&input).into_iter().peekable();
        self.items.reserve(input.len());
        for (index, InputItem { source, item }) in input.into_iter().enumerate() {
            if item.replaces_history() {
                self.points.clear();
            }
            self.entries.extend(self.summary.advance(&item).map_err(|error| source.locate(error))?);
            if let ItemSource::Pending(id) = source {
                self.pending.push((self.items.len(), id));
            }
            self.items.push(item);
            if let Some((_, turn)) = ends.next_if(|(last_item, _)| *last_item == index) {
                self.add_point(turn);
            }
        }
        Ok(self)
    }

    fn add_point(&mut self, turn: Option<TurnId>) {
        let fingerprint = self.summary.fingerprint;
        self.points.push(Point { items: self.items.len(), entries: self.entries.len(), fingerprint, turn });
    }

    /// Returns the model's message with which the input ends, if it ends with one. The model is then to continue it.
    fn final_reply(&self) -> Option<&Message> {
        match self.input().last()? {
            Item::Message(message) if message.role == Role::Assistant => Some(message),
            _ => None,
        }
    }
}

impl HistoryEnd {
    /// Makes the end of a history that has only these items.
    pub(crate) fn of(items: &[Item]) -> Result<Self, Error> {
        Self::after(HistorySummary::default(), items)
    }

    fn after(mut summary: HistorySummary, items: &[Item]) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for item in items {
            entries.extend(summary.advance(item)?);
        }
        Ok(Self { summary, entries, joined_replies: Vec::new() })
    }
}

/// Lists the latest items with which a turn may have ended, each with that turn if an id names it.
fn possible_ends(input: &[InputItem]) -> Vec<(usize, Option<TurnId>)> {
    let mut ends = Vec::new();
    let mut next: Option<&Item> = None;
    let newest_first = input.iter().map(|next| &next.item).enumerate().rev();
    for (index, item) in newest_first.filter(|(_, item)| !item.is_auxiliary()) {
        let may_end = match next.replace(item) {
            Some(next) if next.is_open_call() => false,
            _ if item.is_reply() => true,
            // An empty answer may have stood here, and the client has left it out.
            Some(next @ Item::Message(_)) => !next.is_reply() && item.as_system_message().is_none(),
            _ => false,
        };
        if may_end {
            let turn = item.origin();
            let is_of_same_turn =
                |later: &&InputItem| turn.is_some() && later.item.is_auxiliary() && later.item.origin() == turn;
            let trailing = input[index + 1..].iter().take_while(is_of_same_turn).count();
            ends.push((index + trailing, turn));
        }
        if ends.len() == MAX_POINTS {
            break;
        }
    }
    ends.reverse();
    ends
}

fn with_joined_text(output: &[Item]) -> Cow<'_, [Item]> {
    let texts: Vec<_> = output.iter().filter_map(reply_text).collect();
    if texts.len() < 2 {
        return output.into();
    }
    let others = output.iter().filter(|item| reply_text(item).is_none()).cloned();
    [reply(texts.join("\n\n"))].into_iter().chain(others).collect()
}

fn reply_text(item: &Item) -> Option<Cow<'_, str>> {
    match item {
        Item::Message(message) if message.role == Role::Assistant && !message.is_refusal => {
            Some(message.content.text())
        }
        _ => None,
    }
}

fn reply(text: String) -> Item {
    Item::Message(Message::new(Role::Assistant, text.into()))
}

/// Each point costs a look-up, and a thread further back than this saves little.
const MAX_POINTS: usize = 8;
