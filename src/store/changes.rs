//! Works out all that a commit changes: rows, the uses of blobs, the weights of histories, and sizes. It does no I/O.
//!
//! A storage loads what [`State::missing_for`] asks for, and applies the [`Changes`] in one atomic step.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;

use super::keep::{Keep, LastUse};
use super::state::{
    BlobState, COUNTERS, FILES, Header, HistoryState, KEPT, Query, State, StoredBytes, blob_size, row_size,
};
use super::storage::millis;
use super::{Commit, Key, Kind, Row, StoreError};
use crate::model::{Digest, TurnId};

pub(super) struct Changes<'a> {
    /// The rows that exist, and are removed or replaced.
    pub(super) removed: Vec<(Key, &'a Header)>,
    pub(super) inserted: Vec<NewRow<'a>>,
    pub(super) blobs: Vec<BlobChange<'a>>,
    pub(super) histories: Vec<HistoryChange>,
    /// What is added to the tenant's size.
    pub(super) growth: i64,
    /// What the tenant has stored afterwards.
    pub(super) usage: StoredBytes,
}

pub(super) struct NewRow<'a> {
    pub(super) key: Key,
    pub(super) header: Header,
    pub(super) due_at: Option<u64>,
    pub(super) value: &'a Bytes,
}

pub(super) struct BlobChange<'a> {
    pub(super) digest: Digest,
    pub(super) uses: Count,
    /// The length that it has before the commit.
    pub(super) length: Option<u64>,
    pub(super) action: BlobAction<'a>,
}

pub(super) enum BlobAction<'a> {
    /// Only its uses change.
    Count,
    Write(&'a Bytes),
    /// Its bytes and its count both go.
    Remove,
}

pub(super) struct HistoryChange {
    pub(super) id: TurnId,
    pub(super) weight: Count,
    /// The positions that it may have before the commit, for the change to be right. `None` allows any, or none.
    pub(super) valid_positions: Option<RangeInclusive<u64>>,
    pub(super) action: HistoryAction,
}

pub(super) enum HistoryAction {
    /// It is a counter, which has no position and is never removed.
    Count,
    MoveTo(u64),
    Remove,
}

/// An addition to a number.
pub(super) struct Count {
    pub(super) added: i64,
    /// The values that the number may have before, for the change to be right. A storage checks this if others can
    /// write between its loading and its applying.
    pub(super) valid: RangeInclusive<i64>,
}

impl State {
    /// Returns what has yet to be loaded for a commit. The rows that it replaces may name more.
    pub(super) fn missing_for(&self, commit: &Commit) -> Option<Query> {
        let replaced = || self.rows.values().flatten();
        let histories = COUNTERS.into_iter().chain([commit.history]).chain(commit.moves.iter().map(|to| to.history));
        let histories = histories.chain(replaced().map(|header| header.history));
        let blobs = commit.puts.iter().flat_map(|row| &row.blobs).chain(replaced().flat_map(|header| &header.blobs));
        let query = Query {
            rows: not_in(&self.rows, commit.changed_keys()),
            histories: not_in(&self.histories, histories),
            blobs: not_in(&self.blobs, blobs.copied()),
        };
        (!query.is_empty()).then_some(query)
    }
}

impl<'a> Changes<'a> {
    /// `now` is the time on the store's clock.
    pub(super) fn of(commit: &'a Commit, state: &'a State, now: u64) -> Result<Self, StoreError> {
        if commit.moves.iter().any(|to| state.history(to.history).last_use != Some(to.from)) {
            return Err(StoreError::Conflict(Key::NONE));
        }
        let removed: Vec<_> = state.rows.iter().filter_map(|(key, header)| Some((*key, header.as_ref()?))).collect();
        let inserted = new_rows(commit, state, &removed, now);

        let mut sums = Sums::default();
        for (key, header) in &removed {
            sums.add(*key, header, -1);
        }
        for row in &inserted {
            sums.add(row.key, &row.header, 1);
        }
        let blobs = blob_changes(commit, state, &sums.blob_uses);
        let growth = sums.size + blobs.iter().map(BlobChange::growth).sum::<i64>();
        let histories = history_changes(commit, state, sums.weights, now);

        let added_to = |id| histories.iter().rfind(|change| change.id == id).map_or(0, |change| change.weight.added);
        let usage =
            StoredBytes::of(state.size.saturating_add_signed(growth), |id| state.history(id).weight + added_to(id));
        Ok(Self { removed, inserted, blobs, histories, growth, usage })
    }
}

/// What rows add to each number.
#[derive(Default)]
struct Sums {
    size: i64,
    weights: HashMap<TurnId, i64>,
    blob_uses: HashMap<Digest, i64>,
}

impl Sums {
    fn add(&mut self, key: Key, header: &Header, sign: i64) {
        self.size += sign * header.size.cast_signed();
        let weight = sign * header.weight.cast_signed();
        *self.weights.entry(header.history).or_default() += weight;
        if key.is(Kind::File) {
            *self.weights.entry(FILES).or_default() += weight;
        }
        for digest in &header.blobs {
            *self.blob_uses.entry(*digest).or_default() += sign;
        }
    }
}

/// A blob's size is added to the weight of the first row that lists it, if the commit brings it or takes it over from a
/// removed row.
fn new_rows<'a>(commit: &'a Commit, state: &State, removed: &[(Key, &Header)], now: u64) -> Vec<NewRow<'a>> {
    let taken_over = removed.iter().flat_map(|(_, header)| &header.blobs);
    let taken_over = taken_over.filter_map(|digest| Some((*digest, state.blob(*digest).length?)));
    let brought = commit.blobs.iter().map(|blob| (blob.digest, blob.bytes.len() as u64));
    let mut unweighed: HashMap<Digest, u64> = taken_over.chain(brought).collect();

    let new_row = |row: &'a Row| {
        let labels = commit.labels_of(row);
        let blobs = distinct(row.blobs.iter().copied());
        let size = row_size(row.value.len(), labels.len());
        let weight = size + blobs.iter().filter_map(|digest| unweighed.remove(digest)).map(blob_size).sum::<u64>();
        let header = Header { history: commit.history_of(row), parent: row.parent, weight, size, labels, blobs };
        let due_at = row.due_in.map(|due_in: Duration| now + millis(due_in));
        NewRow { key: row.key, header, due_at, value: &row.value }
    };
    commit.puts.iter().map(new_row).collect()
}

/// A blob exists while rows list it.
fn blob_changes<'a>(commit: &'a Commit, state: &State, added_uses: &HashMap<Digest, i64>) -> Vec<BlobChange<'a>> {
    let brought: HashMap<Digest, &Bytes> = commit.blobs.iter().map(|blob| (blob.digest, &blob.bytes)).collect();
    let change = |(&digest, &added): (&Digest, &i64)| {
        let BlobState { uses, length } = state.blob(digest);
        let (action, uses) = match brought.get(&digest) {
            _ if uses + added <= 0 => (BlobAction::Remove, Count::from_exactly(uses, added)),
            Some(bytes) if length.is_none() => (BlobAction::Write(bytes), Count::staying_positive(added)),
            _ if added == 0 => return None,
            _ => (BlobAction::Count, Count::staying_positive(added)),
        };
        Some(BlobChange { digest, uses, length, action })
    };
    added_uses.iter().filter_map(change).collect()
}

/// A history exists while it has rows. The counters come last.
fn history_changes(commit: &Commit, state: &State, mut weights: HashMap<TurnId, i64>, now: u64) -> Vec<HistoryChange> {
    for id in commit.moves.iter().map(|to| to.history).chain([commit.history]) {
        weights.entry(id).or_default();
    }
    let mut changes = Vec::with_capacity(weights.len() + 1);
    let mut added_kept = 0;
    for (&id, &added) in weights.iter().filter(|(id, _)| !COUNTERS.contains(id)) {
        let before = state.history(id);
        let after = HistoryState { weight: before.weight + added, last_use: Some(next_use(commit, id, before, now)) };
        added_kept += kept_weight(after) - kept_weight(before);
        changes.push(history_change(id, before, after, commit.moves.iter().any(|to| to.history == id)));
    }
    weights.insert(KEPT, added_kept);

    let count = |id| match commit.old_files {
        Some(files) if id == FILES && state.history(FILES).weight == 0 => Count::from_exactly(0, files.cast_signed()),
        _ => Count { added: weights.get(&id).copied().unwrap_or(0), valid: ANY },
    };
    for (id, weight) in COUNTERS.into_iter().map(|id| (id, count(id))).filter(|(_, count)| count.added != 0) {
        changes.push(HistoryChange { id, weight, valid_positions: None, action: HistoryAction::Count });
    }
    changes
}

/// Returns a history's last use after the commit.
fn next_use(commit: &Commit, id: TurnId, before: HistoryState, now: u64) -> LastUse {
    let earlier = before.last_use.unwrap_or(LastUse { keep: Keep::Responses, at: now });
    if let Some(to) = commit.moves.iter().find(|to| to.history == id) {
        return LastUse { keep: to.keep, ..earlier };
    }
    if id != commit.history {
        return earlier;
    }
    let keep = commit.puts.iter().map(|row| row.keep).fold(commit.keep.max(earlier.keep), Keep::max);
    if !commit.is_use {
        return LastUse { keep, ..earlier };
    }
    // Each use changes the time, which is how a removal sees that it comes too late.
    let at = before.last_use.map_or(now, |earlier| now.max(earlier.at + 1));
    LastUse { keep: keep.min(Keep::Conversation), at }
}

fn kept_weight(history: HistoryState) -> i64 {
    if history.last_use.is_some_and(|last_use| !last_use.keep.is_evictable()) { history.weight } else { 0 }
}

fn history_change(id: TurnId, before: HistoryState, after: HistoryState, must_be_unused: bool) -> HistoryChange {
    let added = after.weight - before.weight;
    let keep = |history: HistoryState| history.last_use.map(|last_use| last_use.keep);
    let action = match after.last_use {
        Some(last_use) if after.weight > 0 => HistoryAction::MoveTo(last_use.position()),
        _ => HistoryAction::Remove,
    };
    // Many turns may add to one history at once, and need not start over for each other.
    let is_plain_addition = after.weight > 0 && keep(before) == keep(after);
    let weight =
        if is_plain_addition { Count::staying_positive(added) } else { Count::from_exactly(before.weight, added) };
    let is_new_use = before.last_use != after.last_use && !must_be_unused;
    let valid_positions = before
        .last_use
        .map(|last_use| if is_new_use { last_use.keep.positions() } else { last_use.position()..=last_use.position() });
    HistoryChange { id, weight, valid_positions, action }
}

impl BlobChange<'_> {
    fn growth(&self) -> i64 {
        match self.action {
            BlobAction::Count => 0,
            BlobAction::Write(bytes) => blob_size(bytes.len() as u64).cast_signed(),
            BlobAction::Remove => -self.length.map_or(0, blob_size).cast_signed(),
        }
    }
}

impl Count {
    fn from_exactly(before: i64, added: i64) -> Self {
        Self { added, valid: before..=before }
    }

    fn staying_positive(added: i64) -> Self {
        Self { added, valid: 1 - added..=i64::MAX }
    }
}

fn not_in<T: Copy + Eq + std::hash::Hash, V>(loaded: &HashMap<T, V>, wanted: impl Iterator<Item = T>) -> Vec<T> {
    distinct(wanted.filter(|name| !loaded.contains_key(name)))
}

fn distinct<T: Copy + Eq + std::hash::Hash>(names: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = foldhash::HashSet::default();
    names.filter(|name| seen.insert(*name)).collect()
}

const ANY: RangeInclusive<i64> = i64::MIN..=i64::MAX;
