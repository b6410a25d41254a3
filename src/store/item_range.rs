//! Where a turn's items stand among all those of its history, so that a page of them can be read without the rest.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Key, Label, Row, Store, StoreError, parse};
use crate::model::{Tenant, TurnId};

/// Items are numbered from the start of the history, and deleted ones keep their numbers. Part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ItemRange {
    pub(crate) first_turn: TurnId,
    /// The index of the turn's first item.
    pub(crate) start: usize,
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    /// How many ancestors the turn has.
    depth: u64,
    /// Some ancestors, oldest first, each with the index after its last item. There is one for each bit that is set in
    /// the depth, and the last is the parent. Any other ancestor is then a few reads away.
    landmarks: Vec<(TurnId, usize)>,
    #[serde(default, skip_serializing_if = "DeletedItems::is_empty")]
    pub(crate) deleted: DeletedItems,
}

/// The items that have been deleted from a conversation. Part of the store's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DeletedItems {
    latest: IndexRanges,
    /// The last of a chain of rows that hold the rest. They keep each turn's copy of this list small.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier: Option<TurnId>,
}

/// Ranges in rising order, no two of which touch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct IndexRanges(Vec<Range<usize>>);

impl ItemRange {
    /// Makes the range of a history's first turn, which has no items yet.
    pub(crate) fn first(id: TurnId) -> Self {
        Self {
            first_turn: id,
            start: 0,
            inputs: 0,
            outputs: 0,
            depth: 0,
            landmarks: Vec::new(),
            deleted: DeletedItems::default(),
        }
    }

    pub(super) fn unknown() -> Self {
        Self::first(TurnId::from_bytes([0; 16]))
    }

    /// Makes the range of a turn that follows this one, whose id is `own_id`. It has no items yet.
    pub(crate) fn next(&self, own_id: TurnId) -> Self {
        let depth = self.depth + 1;
        let mut landmarks = self.landmarks.clone();
        landmarks.truncate(depth.count_ones() as usize - 1);
        landmarks.push((own_id, self.end()));
        Self { start: self.end(), inputs: 0, outputs: 0, depth, landmarks, ..self.clone() }
    }

    /// Returns the index after the turn's last item.
    pub(crate) fn end(&self) -> usize {
        self.start + self.inputs + self.outputs
    }

    /// Returns the next ancestor to read on the way to an earlier item. `None` means that the item is not earlier.
    pub(crate) fn toward(&self, index: usize) -> Option<TurnId> {
        self.landmarks.iter().find(|(_, end)| index < *end).map(|(turn, _)| *turn)
    }
}

impl DeletedItems {
    pub(crate) fn is_empty(&self) -> bool {
        self.latest.0.is_empty() && self.earlier.is_none()
    }

    /// Adds an item. If the list has grown too long, this returns a row for its older part, which goes with `head`.
    pub(crate) fn add(&mut self, index: usize, head: TurnId) -> Option<Row> {
        let mut row = None;
        if self.latest.0.len() == MAX_INLINE_RANGES {
            let id = TurnId::mint();
            let previous = self.earlier.replace(id).map(Key::deleted_items);
            let full = Row::new(Key::deleted_items(id), &std::mem::take(&mut self.latest));
            row = Some(full.with_parent(previous).with_labels([Label::owned_by(Key::turn(head))]));
        }
        self.latest.0.push(index..index + 1);
        self.latest.merge();
        row
    }

    /// Makes the list of those among `all` that stand before `end`, and the rows for it, which go with `head`.
    pub(crate) fn before(end: usize, all: &IndexRanges, head: TurnId) -> (Self, Vec<Row>) {
        let mut deleted = Self::default();
        let indexes = all.0.iter().cloned().flatten().take_while(|index| *index < end);
        let rows = indexes.filter_map(|index| deleted.add(index, head)).collect();
        (deleted, rows)
    }

    pub(crate) async fn load(&self, store: &Store, tenant: &Tenant) -> Result<IndexRanges, StoreError> {
        let mut all = self.latest.clone();
        if let Some(earlier) = self.earlier {
            for value in store.chain(tenant, Key::deleted_items(earlier)).await? {
                all.0.extend(parse::<IndexRanges>(&value)?.0);
            }
            all.merge();
        }
        Ok(all)
    }
}

impl IndexRanges {
    /// Returns the range that holds an index, if any does.
    pub(crate) fn around(&self, index: usize) -> Option<&Range<usize>> {
        let first_not_before = self.0.partition_point(|range| range.end <= index);
        self.0.get(first_not_before).filter(|range| range.contains(&index))
    }

    fn merge(&mut self) {
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
    }
}

const MAX_INLINE_RANGES: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_item_of_a_long_history_is_a_few_reads_away() {
        let id = |depth: usize| TurnId::from_bytes((depth as u128).to_be_bytes());
        let mut ranges = vec![ItemRange { inputs: 1, ..ItemRange::first(id(0)) }];
        for depth in 1..4096 {
            ranges.push(ItemRange { inputs: 1, ..ranges[depth - 1].next(id(depth - 1)) });
        }
        for index in 0..ranges.len() {
            let mut range = &ranges[ranges.len() - 1];
            let mut reads = 0;
            while let Some(ancestor) = range.toward(index) {
                range = &ranges[u128::from_be_bytes(ancestor.to_bytes()) as usize];
                reads += 1;
            }
            assert_eq!(range.start, index);
            assert!(reads <= 12, "{reads} reads for item {index}");
        }
    }
}
