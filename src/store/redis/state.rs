//! Loads headers and counts from Redis.
//!
//! A packed header is the row's history (16 bytes), its parent (21, or zeros), and then three numbers of 12 digits: its
//! weight, its size, and the bytes of its labels. The labels follow, and then the digests of its blobs.

use bytes::Bytes;

use super::link::Link;
use super::script::Names;
use super::{damaged, read_call};
use crate::model::{Digest, TurnId};
use crate::store::keep::LastUse;
use crate::store::state::{BlobState, Header, HistoryState, Query, State};
use crate::store::{Key, Label, StoreError};

type Reply = (i64, Vec<Option<Bytes>>, Vec<(i64, Option<f64>)>, Vec<(i64, Option<u64>)>);

pub(super) async fn load(link: &Link, names: &Names, query: Query, mut state: State) -> Result<State, StoreError> {
    let mut call = read_call(names, "state");
    call.bytes(query.rows.iter().flat_map(|key| key.0).collect::<Vec<u8>>());
    call.bytes(query.histories.iter().flat_map(|id| id.to_bytes()).collect::<Vec<u8>>());
    call.bytes(query.blobs.iter().flat_map(|digest| digest.0).collect::<Vec<u8>>());
    call.keys.extend(query.blobs.iter().map(|digest| names.name("b:", &digest.0)));
    let (size, headers, histories, blobs): Reply = call.run(link).await?;
    if [headers.len(), histories.len(), blobs.len()] != [query.rows.len(), query.histories.len(), query.blobs.len()] {
        return Err(damaged());
    }

    state.size = size.max(0).cast_unsigned();
    for (key, header) in query.rows.into_iter().zip(headers) {
        state.rows.insert(key, header.map(|packed| unpacked(&packed).ok_or_else(damaged)).transpose()?);
    }
    for (id, (weight, position)) in query.histories.into_iter().zip(histories) {
        // Format 2 has fractions of a millisecond.
        let last_use = position.map(|position| LastUse::at_position(position as u64));
        state.histories.insert(id, HistoryState { weight, last_use });
    }
    for (digest, (uses, length)) in query.blobs.into_iter().zip(blobs) {
        state.blobs.insert(digest, BlobState { uses, length });
    }
    Ok(state)
}

pub(super) fn packed(header: &Header) -> Vec<u8> {
    let mut packed = header.history.to_bytes().to_vec();
    packed.extend(header.parent.unwrap_or(Key::NONE).0);
    packed.extend(format!("{:012}{:012}{:012}", header.weight, header.size, header.labels.len() * 16).bytes());
    packed.extend(packed_labels(header));
    packed.extend(header.blobs.iter().flat_map(|digest| digest.0));
    packed
}

pub(super) fn packed_labels(header: &Header) -> Vec<u8> {
    header.labels.iter().flat_map(|label| label.0).collect()
}

fn unpacked(packed: &[u8]) -> Option<Header> {
    let (history, rest) = packed.split_first_chunk()?;
    let (parent, rest) = rest.split_first_chunk()?;
    let (numbers, rest) = rest.split_at_checked(36)?;
    let number = |nth: usize| str::from_utf8(&numbers[12 * nth..][..12]).ok()?.parse::<u64>().ok();
    let (labels, blobs) = rest.split_at_checked(number(2)? as usize)?;
    Some(Header {
        history: TurnId::from_bytes(*history),
        parent: Some(Key(*parent)).filter(|parent| *parent != Key::NONE),
        weight: number(0)?,
        size: number(1)?,
        labels: labels.as_chunks().0.iter().copied().map(Label).collect(),
        blobs: blobs.as_chunks().0.iter().copied().map(Digest).collect(),
    })
}
