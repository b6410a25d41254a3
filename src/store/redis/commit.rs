//! A commit as a call of `commit.lua`.

use bytes::Bytes;

use super::link::Link;
use super::script::{COMMIT, Call, Names};
use crate::model::Tenant;
use crate::store::commit::Touch;
use crate::store::storage::{blob_size, millis, row_size};
use crate::store::{Commit, Expect, Key, Label, Row, StoreError};

/// Makes a commit, and returns the tenant's size afterwards.
///
/// With `old_index`, it is made only if that sorted set still has its history, which then leaves the set.
pub(super) async fn run(
    link: &Link,
    tenant: &Tenant,
    commit: &Commit,
    old_index: Option<&str>,
) -> Result<u64, StoreError> {
    // Blobs are mostly there already, so their bytes are sent only on request.
    let mut with_blobs = false;
    let mut freed_blobs: Vec<Vec<u8>> = Vec::new();
    loop {
        let mut call = call(&Names::of(tenant), commit, old_index, with_blobs);
        call.keys.extend_from_slice(&freed_blobs);
        let reply: Vec<Vec<u8>> = call.write(link).await?.into_iter().map(Vec::from).collect();
        let Some((status, rest)) = reply.split_first() else { return Err(super::damaged()) };
        let number = || str::from_utf8(rest.first()?).ok()?.parse::<u64>().ok();
        match status.as_slice() {
            b"ok" => return number().ok_or_else(super::damaged),
            b"send blobs" => with_blobs = true,
            b"declare" => freed_blobs.extend_from_slice(rest),
            b"too large" => return Err(StoreError::TooLarge),
            _ => {
                let unmet = number().and_then(|nth| commit.expects.get(nth as usize));
                return Err(unmet.map_or_else(super::damaged, |(key, _)| StoreError::Conflict(*key)));
            }
        }
    }
}

fn call(names: &Names, commit: &Commit, old_index: Option<&str>, with_blobs: bool) -> Call {
    let mut call = names.call(&COMMIT);
    call.keys.push(names.name("c:", &commit.id.to_be_bytes()));
    call.keys.extend(old_index.map(|name| name.as_bytes().to_vec()));
    let compared = commit.expects.iter().filter(|(_, expect)| matches!(expect, Expect::Equal(_))).map(|(key, _)| key);
    let changed = commit.removes.iter().chain(commit.puts.iter().map(|row| &row.key));
    call.keys.extend(compared.chain(changed).map(|key| names.name("v:", &key.0)));
    call.keys.extend(commit.blobs.iter().map(|blob| names.name("b:", &blob.digest.0)));

    call.bytes(commit.history.to_bytes().to_vec());
    match commit.touch {
        Touch::Now => call.text("now"),
        Touch::At(time) => call.text(time),
        Touch::Never => call.text("never"),
    };
    call.text(commit.room().map(|room| room.to_string()).unwrap_or_default());
    call.text(blob_size(0)).text(old_index.unwrap_or_default());

    call.text(commit.expects.len());
    for (key, expect) in &commit.expects {
        call.bytes(key.0.to_vec());
        match expect {
            Expect::Absent => call.text("absent").text("").text(""),
            Expect::Present => call.text("present").text("").text(""),
            Expect::Equal(value) => call.text("equal").bytes(value.clone()).text(""),
            Expect::Children(count) => call.text("children").bytes(Label::child_of(*key).0.to_vec()).text(count),
        };
    }
    call.text(commit.removes.len());
    for key in &commit.removes {
        call.bytes(key.0.to_vec());
    }
    call.text(commit.puts.len());
    for row in &commit.puts {
        let due_in = row.due_in.map(|due_in| millis(due_in).to_string()).unwrap_or_default();
        call.bytes(row.key.0.to_vec()).bytes(packed(commit, row)).text(due_in).bytes(row.value.clone());
    }
    call.text(commit.blobs.len());
    for blob in &commit.blobs {
        let bytes = if with_blobs { blob.bytes.clone() } else { Bytes::new() };
        call.bytes(blob.digest.0.to_vec()).text(blob.bytes.len()).bytes(bytes);
    }
    call
}

/// Writes all of a row but its value, as the script's `parse` reads it.
fn packed(commit: &Commit, row: &Row) -> Vec<u8> {
    let labels = commit.labels_of(row);
    let size = row_size(row.value.len(), labels.len());
    let mut packed = commit.history_of(row).to_bytes().to_vec();
    packed.extend(row.parent.unwrap_or(Key::NONE).0);
    packed.extend(format!("{:012}{size:012}{:012}", row.weight, labels.len() * 16).bytes());
    packed.extend(labels.iter().flat_map(|label| label.0));
    packed.extend(row.blobs.iter().flat_map(|digest| digest.0));
    packed
}
