//! One atomic change to one history.

use bytes::Bytes;
use serde::Serialize;

use super::{Key, Record, Thread};
use crate::model::{Blob, Digest, TurnId};

pub(crate) struct Commit {
    /// It is created if need be. It goes, whole, when its last row is removed.
    pub(crate) history: TurnId,
    pub(crate) expects: Vec<(Key, Expect)>,
    /// How many rows the history must have, for a change that was worked out from all of them.
    pub(crate) expects_rows: Option<usize>,
    /// A row of another history moves to this one.
    pub(crate) puts: Vec<Row>,
    pub(crate) removes: Vec<Key>,
    pub(crate) blobs: Vec<Blob>,
    /// The blobs that the history no longer uses.
    pub(crate) releases: Vec<Digest>,
    /// The taken thread that the turn has used up.
    pub(crate) continued: Option<TurnId>,
    /// The threads to remove and hand back.
    pub(crate) retires: Vec<TurnId>,
    pub(crate) thread: Option<Thread>,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) key: Key,
    pub(crate) parent: Option<Key>,
    pub(crate) value: Bytes,
}

pub(crate) enum Expect {
    Absent,
    Present,
    Equal(Bytes),
}

impl Commit {
    /// Makes a commit to this history that changes nothing yet.
    pub(crate) fn to(history: TurnId) -> Self {
        Self {
            history,
            expects: Vec::new(),
            expects_rows: None,
            puts: Vec::new(),
            removes: Vec::new(),
            blobs: Vec::new(),
            releases: Vec::new(),
            continued: None,
            retires: Vec::new(),
            thread: None,
        }
    }

    /// Whether it would write nothing.
    pub(crate) fn is_empty(&self) -> bool {
        self.puts.is_empty()
            && self.removes.is_empty()
            && self.thread.is_none()
            && self.continued.is_none()
            && self.retires.is_empty()
    }

    pub(crate) fn expect(mut self, key: Key, expect: Expect) -> Self {
        self.expects.push((key, expect));
        self
    }

    pub(crate) fn put(mut self, row: Row) -> Self {
        self.puts.push(row);
        self
    }
}

impl Row {
    pub(crate) fn new(key: Key, value: &impl Serialize) -> Self {
        Self { key, parent: None, value: crate::json::bytes(value).into() }
    }

    pub(crate) fn of_turn(record: &Record) -> Self {
        Self { parent: record.parent.map(Key::turn), ..Self::new(Key::turn(record.id), record) }
    }
}

impl Expect {
    pub(super) fn is_met_by(&self, value: Option<&[u8]>) -> bool {
        match self {
            Self::Absent => value.is_none(),
            Self::Present => value.is_some(),
            Self::Equal(expected) => value == Some(expected),
        }
    }
}
