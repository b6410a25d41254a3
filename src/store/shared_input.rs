//! Stores a long input as blobs, each with a few consecutive items, so that other turns with those items share them.
//!
//! A client with a sliding window has no stored parent, and brings most of its last input again. Where a blob ends
//! depends on its last item alone. So the same blobs come out wherever the window starts.

use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};

use super::items::{CHUNK_BYTES, ChunkOwner, Listed};
use super::{Commit, Key, Label, Row, Store, StoreError, parse};
use crate::model::{Blob, Digest, Item, Tenant, TurnId};

/// The value of a chunk whose items are in blobs. Each blob is an array of items. Part of the store's format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SharedChunk {
    blobs: Vec<Digest>,
}

/// Adds the chunks and the blobs of a turn's input to a commit.
pub(super) fn add(owner: ChunkOwner, input: &[Item], commit: &mut Commit) {
    let mut chunk = SharedChunk::default();
    let mut chunk_start = 0;
    let mut chunk_bytes = 0;
    let mut blob = Vec::new();
    for (index, item) in input.iter().enumerate() {
        blob.push(if blob.is_empty() { b'[' } else { b',' });
        let item_start = blob.len();
        crate::json::write(&mut blob, item);
        let is_last = index + 1 == input.len();
        if !is_last && blob.len() < CHUNK_BYTES && !ends_blob(&blob[item_start..]) {
            continue;
        }
        blob.push(b']');
        chunk_bytes += blob.len();
        let full = Blob::new(std::mem::take(&mut blob).into_boxed_slice());
        chunk.blobs.push(full.digest);
        commit.blobs.push(full);
        if is_last || chunk_bytes >= CHUNK_BYTES {
            commit.puts.push(std::mem::take(&mut chunk).row(owner, chunk_start, &input[chunk_start..=index]));
            chunk_start = index + 1;
            chunk_bytes = 0;
        }
    }
}

/// The longer an item is, the more likely it ends a blob.
fn ends_blob(item: &[u8]) -> bool {
    foldhash::quality::FixedState::default().hash_one(item) % USUAL_BLOB_BYTES < item.len() as u64
}

impl SharedChunk {
    fn row(self, owner: ChunkOwner, first_index: usize, items: &[Item]) -> Row {
        let mut row = Row::new(Key::chunk(owner.key, first_index), &self).with_labels([Label::owned_by(owner.key)]);
        row.labels.extend(items.iter().filter_map(Item::own_id).filter_map(|id| owner.label(id)));
        row.blobs = self.blobs;
        row.blobs.extend(items.iter().flat_map(Item::attachments).map(|file| file.digest));
        row
    }

    /// Reads the items of the chunk with this key. Also returns how many bytes they had.
    pub(super) async fn load(
        &self,
        store: &Store,
        tenant: &Tenant,
        key: Key,
    ) -> Result<(Vec<Option<Listed>>, usize), StoreError> {
        let read = |digest| store.call("blob", move || store.storage().blob(tenant, digest));
        let mut items = Vec::new();
        let mut bytes = 0;
        for blob in futures_util::future::try_join_all(self.blobs.iter().copied().map(read)).await? {
            let blob = blob.ok_or(StoreError::Gone)?;
            bytes += blob.len();
            items.extend(parse::<Vec<Item>>(&blob)?);
        }
        let listed = (key.part()..).zip(items).map(|(index, item)| Some(listed_input(key.turn_id(), index, item)));
        Ok((listed.collect(), bytes))
    }
}

/// Gives an item of a turn's input the id that follows from its place.
pub(super) fn listed_input(turn: TurnId, index: usize, item: Item) -> Listed {
    Listed { id: item.id(turn, format_args!("i{index}")), item }
}

/// Larger blobs need fewer references, and each turn of a window stores about two new ones.
const USUAL_BLOB_BYTES: u64 = 3000;
