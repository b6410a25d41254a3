//! One atomic change to a tenant's rows.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use super::keep::{Keep, LastUse};
use super::state::{NO_HISTORY, row_size};
use super::{EndUsers, Key, Label};
use crate::model::{Blob, Digest, TurnId};

#[derive(Clone)]
pub(crate) struct Commit {
    /// Tells a repeat of this commit from another one.
    pub(super) id: u128,
    /// The history that gets the rows. A row of another history moves to this one.
    pub(crate) history: TurnId,
    /// Whether it counts as a use of that history. Otherwise it only cleans up, and is tried even on a full store.
    pub(super) is_use: bool,
    /// A reason to keep that history, beside those of the rows.
    pub(crate) keep: Keep,
    pub(crate) expects: Vec<(Key, Expect)>,
    /// They are removed before the puts are written, and may be of any history.
    pub(crate) removes: Vec<Key>,
    pub(crate) puts: Vec<Row>,
    /// The bytes of blobs that the puts list. Those that an expected row lists already need not be here.
    pub(crate) blobs: Vec<Blob>,
    /// The turns whose threads are to be removed, and deleted at their vendors.
    pub(crate) retires: Vec<TurnId>,
    /// The commit fails if one of them has been erased.
    pub(super) end_users: EndUsers,
    pub(super) moves: Vec<Move>,
    /// The weight of the files that an older format has stored. It is counted unless that has been done.
    pub(super) old_files: Option<u64>,
}

/// A change in what keeps a history. The commit fails if the history has been used since it was looked at.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub(super) history: TurnId,
    pub(super) from: LastUse,
    pub(super) keep: Keep,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) key: Key,
    pub(crate) parent: Option<Key>,
    pub(crate) value: Bytes,
    /// What it can be found by, beside its key and its history.
    pub(crate) labels: Vec<Label>,
    /// The blobs that it refers to. A blob is stored while any row does.
    pub(crate) blobs: Vec<Digest>,
    /// When it is to be acted on. A row with such a time belongs to no history.
    pub(crate) due_in: Option<Duration>,
    /// The reason that it gives to keep its history.
    pub(crate) keep: Keep,
}

#[derive(Clone)]
pub(crate) enum Expect {
    Absent,
    Present,
    Equal(Bytes),
    /// The row is a turn's, and exactly this many turns follow it directly.
    Children(usize),
}

impl Commit {
    /// Makes a commit to this history that changes nothing yet.
    pub(crate) fn to(history: TurnId) -> Self {
        Self {
            id: rand::random(),
            history,
            is_use: true,
            keep: Keep::default(),
            expects: Vec::new(),
            removes: Vec::new(),
            puts: Vec::new(),
            blobs: Vec::new(),
            retires: Vec::new(),
            end_users: EndUsers::default(),
            moves: Vec::new(),
            old_files: None,
        }
    }

    /// Makes a commit that cleans up, and so does not count as a use of its history.
    pub(crate) fn removing(history: TurnId, removes: Vec<Key>) -> Self {
        Self { is_use: false, removes, ..Self::to(history) }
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

    pub(crate) fn remove(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.removes.extend(keys);
        self
    }

    /// Adds the blobs that some of its rows need.
    pub(crate) fn with_blobs(mut self, blobs: Vec<Blob>) -> Self {
        self.blobs.extend(blobs);
        self
    }

    /// Makes it fail with [`super::StoreError::Erased`] if one of these end users has been erased.
    pub(crate) fn unless_erased(self, end_users: &EndUsers) -> Self {
        Self { end_users: end_users.clone(), ..self }
    }

    /// Does what [`Self::unless_erased`] does, and also gives the rows so far the labels of these end users.
    pub(crate) fn for_end_users(mut self, end_users: &EndUsers) -> Self {
        for row in &mut self.puts {
            row.labels.extend(end_users.labels());
        }
        self.unless_erased(end_users)
    }

    pub(super) fn is_growth(&self) -> bool {
        self.is_use && !self.puts.is_empty()
    }

    pub(super) fn changed_keys(&self) -> impl Iterator<Item = Key> {
        self.removes.iter().copied().chain(self.puts.iter().map(|row| row.key))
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

    /// Estimates the room that its rows and blobs take.
    pub(crate) fn size(&self) -> u64 {
        let rows = self.puts.iter().map(|row| row_size(row.value.len(), row.labels.len() + 1));
        rows.chain(self.blobs.iter().map(|blob| blob.bytes.len() as u64)).sum()
    }
}

impl Row {
    pub(crate) fn new(key: Key, value: &impl Serialize) -> Self {
        Self::of_bytes(key, crate::json::bytes(value).into())
    }

    pub(crate) fn of_bytes(key: Key, value: Bytes) -> Self {
        Self { key, parent: None, value, labels: Vec::new(), blobs: Vec::new(), due_in: None, keep: Keep::default() }
    }

    pub(crate) fn with_parent(self, parent: Option<Key>) -> Self {
        Self { parent, ..self }
    }

    pub(crate) fn with_labels(mut self, labels: impl IntoIterator<Item = Label>) -> Self {
        self.labels.extend(labels);
        self
    }

    /// Takes it out of every history, and keeps it until it is removed.
    pub(super) fn lasting(self) -> Self {
        Self { due_in: Some(Duration::MAX), ..self }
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
