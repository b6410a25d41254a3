//! A history as a thread has heard it, in normal form, and how a client's copy differs from that.
//!
//! Both are compared from the end, exchange by exchange. An exchange is a question with all that follows it up to the
//! next one: tool calls and results in any order, the model's text beside them, and its reply.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::evidence::Loss;
use super::fingerprint::{Agreement, Fingerprint};
use super::question::Question;
use super::timeline::{History, HistoryEnd, Point};

/// It holds digests and no content. Part of the store's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Transcript {
    /// All that comes before the entries, and can only be compared as a whole.
    start: Fingerprint,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    entries: Vec<Entry>,
    /// The last question, sentence by sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    question: Option<Question>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prefill: Option<Prefill>,
}

/// The start of the last reply, which the client wrote and the model continued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Prefill {
    /// Its index among the entries.
    index: usize,
    /// The ways of writing both parts as one text.
    joined: Vec<Entry>,
}

/// How much of a history a later replay may change, and so how much must be kept to compare it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    LastExchange,
    LastQuestion,
    All,
}

/// How a replay differs from a transcript that it agrees with.
#[derive(Default)]
pub(super) struct Differences {
    pub(super) losses: Vec<Loss>,
    /// The text that has been put around the last question.
    pub(super) added_text: Option<String>,
}

/// The replay has something that was not heard, or lacks a question or a reply.
pub(super) struct Edited;

struct Exchange<'a> {
    question: &'a [Entry],
    rest: &'a [Entry],
}

impl Transcript {
    pub(super) fn of_fingerprint(fingerprint: Fingerprint) -> Self {
        Self { start: fingerprint, entries: Vec::new(), question: None, prefill: None }
    }

    /// Makes the transcript of a history that has been answered.
    pub(super) fn new(history: &History, end: &HistoryEnd, detail: Detail) -> Self {
        // Without the items of earlier turns, the work for one turn must not grow with the history.
        if history.parent.is_some() {
            return Self::of_fingerprint(end.summary.fingerprint);
        }
        let last_exchange = exchanges(&history.entries).next_back().map_or(0, |exchange| exchange.len());
        let first_kept = if detail == Detail::All { 0 } else { history.entries.len() - last_exchange };
        let (older, kept) = history.entries.split_at(first_kept);
        let prefill = || Prefill { index: kept.len() - 1, joined: end.joined_replies.clone() };
        Self {
            start: history.start.extended(older),
            entries: [kept, &end.entries].concat(),
            question: (detail != Detail::LastExchange).then(|| Question::last_in(&history.items)),
            prefill: (!end.joined_replies.is_empty()).then(prefill),
        }
    }

    /// Compares the history up to this point with the transcript.
    pub(super) fn compare(&self, history: &History, point: Point) -> Result<Differences, Edited> {
        if point.fingerprint.compare(&self.start.extended(&self.entries)) == Agreement::Same {
            return Ok(Differences::default());
        }
        let compare = |heard: &[Entry]| self.compare_exchanges(heard, history, point);
        if let Some(differences) = self.with_joined_prefill().find_map(|heard| compare(&heard).ok()) {
            return Ok(differences);
        }
        compare(&self.entries).or_else(|Edited| {
            let mut differences = compare(&self.without_reminder().ok_or(Edited)?)?;
            differences.losses.push(Loss::Context);
            Ok(differences)
        })
    }

    /// Returns the fingerprints that the history has if the client joins its prefill with the reply.
    pub(super) fn joined_fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.with_joined_prefill().map(|entries| self.start.extended(&entries))
    }

    fn with_joined_prefill(&self) -> impl Iterator<Item = Vec<Entry>> {
        let forms = self.prefill.iter().flat_map(|prefill| prefill.joined.iter().map(|joined| (prefill.index, joined)));
        forms.filter_map(|(index, joined)| {
            let mut entries = self.entries.clone();
            *entries.get_mut(index)? = *joined;
            let rest = (index + 1..entries.len()).find(|&later| matches!(entries[later], Entry::Text(_)))?;
            entries.remove(rest);
            Some(entries)
        })
    }

    /// Leaves out a last question that directly follows tool results. Agents put reminders there for one request.
    fn without_reminder(&self) -> Option<Vec<Entry>> {
        let last = exchanges(&self.entries).next_back()?;
        let earlier = &self.entries[..self.entries.len() - last.len()];
        matches!(earlier.last(), Some(Entry::Output(_) | Entry::Cleared(_))).then(|| [earlier, last.rest].concat())
    }

    fn compare_exchanges(&self, heard: &[Entry], history: &History, point: Point) -> Result<Differences, Edited> {
        let mut differences = Differences::default();
        let mut heard_exchanges = exchanges(heard).rev();
        let mut uncompared = &history.entries[..point.entries];
        while let Some(kept) = exchanges(uncompared).next_back()
            && let Some(heard) = heard_exchanges.next()
        {
            if kept.question.is_empty() && !heard.question.is_empty() {
                differences.losses.push(Loss::OldestMessages);
            } else if kept.question != heard.question {
                let question = self.question.as_ref().filter(|_| uncompared.len() == point.entries).ok_or(Edited)?;
                let change = question.change_to_last_in(&history.items[..point.items]).ok_or(Edited)?;
                differences.losses.extend(change.has_lost.then_some(Loss::Context));
                differences.added_text = change.added;
            }
            if kept.rest != heard.rest {
                differences.losses.extend(kept.losses_against(&heard)?);
            }
            uncompared = &uncompared[..uncompared.len() - kept.len()];
        }

        let older = history.start.extended(uncompared);
        let has_heard_more = heard_exchanges.next().is_some();
        match older.compare(&self.start) {
            _ if older.is_empty() && (has_heard_more || !self.start.is_empty()) => {
                differences.losses.push(Loss::OldestMessages);
            }
            Agreement::Same if !has_heard_more => {}
            Agreement::LacksServerResults if !has_heard_more => differences.losses.push(Loss::ServerResults),
            _ => return Err(Edited),
        }
        Ok(differences)
    }
}

impl Exchange<'_> {
    fn len(&self) -> usize {
        self.question.len() + self.rest.len()
    }

    /// Compares all that follows the question. The client may have dropped anything but the reply.
    fn losses_against(&self, heard: &Self) -> Result<Vec<Loss>, Edited> {
        let heard_entries: HashSet<&Entry> = heard.rest.iter().collect();
        let kept_entries: HashSet<&Entry> = self.rest.iter().collect();
        let is_new = |entry: &&Entry| !heard_entries.contains(entry) && !matches!(entry, Entry::Cleared(_));
        let ending = heard.ending();
        let has_same_end = match ending.first() {
            Some(text @ Entry::Text(_)) => self.ending().first() == Some(text),
            _ => ending.iter().all(|call| kept_entries.contains(call)) && !self.ends_with_text(),
        };
        if !has_same_end || self.rest.iter().any(|entry| is_new(&entry)) {
            return Err(Edited);
        }
        let loss = |entry: &Entry| match entry {
            Entry::ServerResult(_) => Some(Loss::ServerResults),
            // The client has left out the start of a reply that it had written itself.
            Entry::Text(_) if ending.contains(&entry) => Some(Loss::Context),
            Entry::Text(_) => None,
            _ => Some(Loss::ToolRounds),
        };
        Ok(heard.rest.iter().filter(|entry| !kept_entries.contains(entry)).filter_map(loss).collect())
    }

    /// Returns the texts or the open calls with which it ends, the last one first.
    fn ending(&self) -> Vec<&Entry> {
        let newest_first = self.rest.iter().rev().filter(|entry| !matches!(entry, Entry::ServerResult(_)));
        match newest_first.clone().next() {
            Some(Entry::Text(_)) => newest_first.take_while(|entry| matches!(entry, Entry::Text(_))).collect(),
            _ => newest_first.take_while(|entry| matches!(entry, Entry::Call(_))).collect(),
        }
    }

    fn ends_with_text(&self) -> bool {
        matches!(self.ending().first(), Some(Entry::Text(_)))
    }
}

fn exchanges(entries: &[Entry]) -> impl DoubleEndedIterator<Item = Exchange<'_>> {
    entries.chunk_by(|last, next| last.is_question() || !next.is_question()).map(|entries| {
        let (question, rest) = entries.split_at(entries.iter().take_while(|entry| entry.is_question()).count());
        Exchange { question, rest }
    })
}
