//! What a storage holds about rows, histories and blobs, apart from their content.

use foldhash::HashMap;

use super::keep::LastUse;
use super::{Key, Label};
use crate::model::{Digest, TurnId};

/// The things that a storage is to load into a [`State`]. It always loads the tenant's size too.
#[derive(Default)]
pub(super) struct Query {
    pub(super) rows: Vec<Key>,
    pub(super) histories: Vec<TurnId>,
    pub(super) blobs: Vec<Digest>,
}

/// The part of one tenant's data that has been loaded.
#[derive(Default)]
pub(super) struct State {
    pub(super) size: u64,
    /// `None` stands for a row that does not exist.
    pub(super) rows: HashMap<Key, Option<Header>>,
    pub(super) histories: HashMap<TurnId, HistoryState>,
    pub(super) blobs: HashMap<Digest, BlobState>,
}

/// All of a row but its key, its value and its due time.
#[derive(Clone)]
pub(super) struct Header {
    pub(super) history: TurnId,
    pub(super) parent: Option<Key>,
    /// Its `size` plus the sizes of the blobs that were stored with it. Eviction counts by weight.
    pub(super) weight: u64,
    pub(super) size: u64,
    pub(super) labels: Vec<Label>,
    pub(super) blobs: Vec<Digest>,
}

/// The default is a history that does not exist.
#[derive(Clone, Copy, Default)]
pub(super) struct HistoryState {
    /// The sum of its rows' weights.
    pub(super) weight: i64,
    /// A counter has none.
    pub(super) last_use: Option<LastUse>,
}

/// The default is a blob that does not exist.
#[derive(Clone, Copy, Default)]
pub(super) struct BlobState {
    /// How many rows list it.
    pub(super) uses: i64,
    /// `None` if its bytes are not stored, as for a URL that was never fetched.
    pub(super) length: Option<u64>,
}

/// How many bytes a tenant has stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct StoredBytes {
    /// All but the records.
    pub(super) content: u64,
    /// The histories that are not evictable. A blob counts once for each that brought it.
    pub(super) kept: u64,
    pub(super) files: u64,
    /// The rows that list what vendors keep or must delete. No limit applies to them, since an erasure needs them all.
    pub(super) records: u64,
}

/// Stands for the history of the rows that have a due time. It never expires, and is never evicted.
pub(super) const NO_HISTORY: TurnId = counter(0);
/// These two have no rows. Their weights are sums over other rows.
pub(super) const FILES: TurnId = counter(1);
pub(super) const KEPT: TurnId = counter(2);
pub(super) const COUNTERS: [TurnId; 3] = [NO_HISTORY, FILES, KEPT];

impl Query {
    /// Asks for what [`State::usage`] needs.
    pub(super) fn usage() -> Self {
        Self { histories: COUNTERS.into(), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.histories.is_empty() && self.blobs.is_empty()
    }
}

impl State {
    pub(super) fn history(&self, id: TurnId) -> HistoryState {
        self.histories.get(&id).copied().unwrap_or_default()
    }

    pub(super) fn blob(&self, digest: Digest) -> BlobState {
        self.blobs.get(&digest).copied().unwrap_or_default()
    }

    pub(super) fn usage(&self) -> StoredBytes {
        StoredBytes::of(self.size, |id| self.history(id).weight)
    }
}

impl StoredBytes {
    pub(super) fn of(size: u64, weight: impl Fn(TurnId) -> i64) -> Self {
        let bytes = |id| weight(id).max(0).cast_unsigned();
        let records = bytes(NO_HISTORY).saturating_sub(bytes(FILES));
        Self { content: size.saturating_sub(records), kept: bytes(KEPT), files: bytes(FILES), records }
    }
}

/// Estimates the room that a row takes, with its indexes. `labels` counts its history's too.
pub(super) fn row_size(value_bytes: usize, labels: usize) -> u64 {
    (value_bytes + 300 + 100 * labels) as u64
}

pub(super) fn blob_size(length: u64) -> u64 {
    length + 300
}

const fn counter(number: u128) -> TurnId {
    TurnId::from_bytes(number.to_be_bytes())
}
