//! One atomic change to a tenant's rows.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use super::storage::{blob_size, row_size};
use super::{Key, Label};
use crate::model::{Blob, Digest, TurnId};

/// Stands for the history of the rows that have a due time. It never expires, and is never evicted.
pub(super) const NO_HISTORY: TurnId = TurnId::from_bytes([0; 16]);

#[derive(Clone)]
pub(crate) struct Commit {
    /// Tells a repeat of this commit from another one.
    pub(super) id: u128,
    /// The history that gets the rows. A row of another history moves to this one.
    pub(crate) history: TurnId,
    pub(crate) touch: Touch,
    pub(crate) expects: Vec<(Key, Expect)>,
    /// They are removed before the puts are written, and may be of any history.
    pub(crate) removes: Vec<Key>,
    pub(crate) puts: Vec<Row>,
    /// The bytes of blobs that the puts list. Those that an expected row lists already need not be here.
    pub(crate) blobs: Vec<Blob>,
    /// The turns whose threads are to be removed, and deleted at their vendors.
    pub(crate) retires: Vec<TurnId>,
    /// The commit fails if its history would then weigh more.
    pub(super) max_weight: Option<u64>,
}

/// What a commit does to its history's time of last use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Touch {
    Now,
    /// In milliseconds since 1970, for a history that is being upgraded.
    At(u64),
    /// It stays. Such a commit only cleans up, so it is tried even when the store is full.
    Never,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) key: Key,
    pub(crate) parent: Option<Key>,
    pub(crate) value: Bytes,
    /// What it can be found by, beside its key and its history.
    pub(crate) labels: Vec<Label>,
    /// The blobs that it keeps in being.
    pub(crate) blobs: Vec<Digest>,
    /// When it is to be acted on. A row with such a time belongs to no history.
    pub(crate) due_in: Option<Duration>,
    /// Its size with the blobs that came with it.
    pub(super) weight: u64,
}

#[derive(Clone)]
pub(crate) enum Expect {
    Absent,
    Present,
    Equal(Bytes),
    /// The row is a turn's, and so many turns follow it directly.
    Children(usize),
}

impl Commit {
    /// Makes a commit to this history that changes nothing yet.
    pub(crate) fn to(history: TurnId) -> Self {
        Self {
            id: rand::random(),
            history,
            touch: Touch::Now,
            expects: Vec::new(),
            removes: Vec::new(),
            puts: Vec::new(),
            blobs: Vec::new(),
            retires: Vec::new(),
            max_weight: None,
        }
    }

    /// Makes a commit that cleans up, and so does not count as a use of its history.
    pub(crate) fn removing(history: TurnId, removes: Vec<Key>) -> Self {
        Self { touch: Touch::Never, removes, ..Self::to(history) }
    }

    /// Makes a commit that changes no history's time of last use, for rows that have due times.
    pub(crate) fn outside_histories() -> Self {
        Self::removing(NO_HISTORY, Vec::new())
    }

    /// Whether it would write nothing.
    pub(crate) fn is_empty(&self) -> bool {
        self.puts.is_empty() && self.removes.is_empty() && self.retires.is_empty()
    }

    pub(crate) fn expect(mut self, key: Key, expect: Expect) -> Self {
        self.expects.push((key, expect));
        self
    }

    pub(crate) fn put(mut self, row: Row) -> Self {
        self.puts.push(row);
        self
    }

    /// Adds the blobs that some of its rows need.
    pub(crate) fn with_blobs(mut self, blobs: Vec<Blob>) -> Self {
        self.blobs.extend(blobs);
        self
    }

    /// Marks the rows so far as stored for these end users.
    pub(crate) fn label_all(&mut self, end_users: &[Label]) {
        for row in &mut self.puts {
            row.labels.extend_from_slice(end_users);
        }
    }

    pub(super) fn is_growth(&self) -> bool {
        self.touch != Touch::Never && !self.puts.is_empty()
    }

    pub(super) fn history_of(&self, row: &Row) -> TurnId {
        if row.due_in.is_some() { NO_HISTORY } else { self.history }
    }

    /// Returns all the labels of one of its rows, once each.
    pub(super) fn labels_of(&self, row: &Row) -> Vec<Label> {
        let mut labels = [row.labels.as_slice(), &[Label::history(self.history_of(row))]].concat();
        labels.sort_unstable();
        labels.dedup();
        labels
    }

    /// Returns what its rows add to its history's weight.
    pub(super) fn weight(&self) -> u64 {
        self.puts.iter().filter(|row| self.history_of(row) == self.history).map(|row| row.weight).sum()
    }

    /// Returns the most that its history may weigh before it, if there is a limit.
    pub(super) fn room(&self) -> Option<i64> {
        let added = Some(self.weight()).filter(|added| *added > 0)?;
        Some(i64::try_from(self.max_weight?).unwrap_or(i64::MAX).saturating_sub_unsigned(added))
    }

    pub(super) fn is_too_large(&self, history_weight: u64) -> bool {
        self.room().is_some_and(|room| history_weight.cast_signed() > room)
    }

    /// Sets each row's weight, and leaves only the blobs that a row lists, once each.
    pub(super) fn weigh(&mut self) {
        let mut unclaimed: HashMap<Digest, Blob> = self.blobs.drain(..).map(|blob| (blob.digest, blob)).collect();
        for row in &mut self.puts {
            row.blobs.sort_unstable_by_key(|digest| digest.0);
            row.blobs.dedup();
            row.weight = row_size(row.value.len(), 1);
            for blob in row.blobs.iter().filter_map(|digest| unclaimed.remove(digest)) {
                row.weight += blob_size(blob.bytes.len());
                self.blobs.push(blob);
            }
        }
    }
}

impl Row {
    pub(crate) fn new(key: Key, value: &impl Serialize) -> Self {
        Self::of_bytes(key, crate::json::bytes(value).into())
    }

    pub(crate) fn of_bytes(key: Key, value: Bytes) -> Self {
        let weight = row_size(value.len(), 1);
        Self { key, parent: None, value, labels: Vec::new(), blobs: Vec::new(), due_in: None, weight }
    }

    pub(crate) fn with_parent(self, parent: Option<Key>) -> Self {
        Self { parent, ..self }
    }

    pub(crate) fn with_labels(mut self, labels: impl IntoIterator<Item = Label>) -> Self {
        self.labels.extend(labels);
        self
    }
}

impl Expect {
    /// Checks the expectation. `value` reads the row, and `children` counts up to a limit.
    pub(super) fn is_met<E>(
        &self,
        value: impl FnOnce() -> Result<Option<Bytes>, E>,
        children: impl FnOnce(usize) -> Result<usize, E>,
    ) -> Result<bool, E> {
        Ok(match self {
            Self::Absent => value()?.is_none(),
            Self::Present => value()?.is_some(),
            Self::Equal(expected) => value()?.as_ref() == Some(expected),
            Self::Children(expected) => children(expected + 1)? == *expected,
        })
    }
}
