//! A commit as a call of `commit.lua`.

use super::link::Link;
use super::script::{COMMIT, Call, Names};
use super::state::{self, packed, packed_labels};
use crate::model::Tenant;
use crate::store::changes::{BlobAction, Changes, Count, HistoryAction};
use crate::store::state::{State, StoredBytes};
use crate::store::{Commit, Expect, Label, StoreError};

/// Makes a commit, and returns an estimate of what the tenant has stored afterwards.
///
/// With `old_index`, it is made only if that sorted set still has its history, which then leaves the set.
pub(super) async fn run(
    link: &Link,
    tenant: &Tenant,
    commit: &Commit,
    now: u64,
    old_index: Option<&str>,
) -> Result<StoredBytes, StoreError> {
    let names = Names::of(tenant);
    for _ in 0..MAX_TRIES {
        let mut state = State::default();
        while let Some(query) = state.missing_for(commit) {
            state = state::load(link, &names, query, state).await?;
        }
        let changes = Changes::of(commit, &state, now)?;
        let mut call = start_call(&names, commit, old_index);
        call.text(changes.growth);
        add_expects(&mut call, &names, commit);
        add_rows(&mut call, &names, &state, &changes);
        add_blobs(&mut call, &names, &changes);
        add_histories(&mut call, &changes);

        match call.write(link).await?.as_slice() {
            [status] if status == "ok" => return Ok(changes.usage),
            [status] if status == "stale" => {}
            [status, nth] if status == "conflict" => {
                let nth = str::from_utf8(nth).ok().and_then(|nth| nth.parse::<usize>().ok());
                let unmet = nth.and_then(|nth| commit.expects.get(nth));
                return Err(unmet.map_or_else(super::damaged, |(key, _)| StoreError::Conflict(*key)));
            }
            _ => return Err(super::damaged()),
        }
    }
    Err(StoreError::Unavailable("Redis: too many requests are changing the same data".to_owned()))
}

fn start_call(names: &Names, commit: &Commit, old_index: Option<&str>) -> Call {
    let mut call = names.call(&COMMIT);
    call.keys.push(names.name("c:", &commit.id.to_be_bytes()));
    call.keys.extend(old_index.map(|name| name.as_bytes().to_vec()));
    call.bytes(commit.history.to_bytes().to_vec()).text(commit.is_use).text(old_index.unwrap_or_default());
    call
}

fn add_expects(call: &mut Call, names: &Names, commit: &Commit) {
    call.text(commit.expects.len());
    for (key, expect) in &commit.expects {
        call.bytes(key.0.to_vec());
        match expect {
            Expect::Absent => call.text("absent").text("").text(""),
            Expect::Present => call.text("present").text("").text(""),
            Expect::Equal(value) => {
                call.keys.push(names.name("v:", &key.0));
                call.text("equal").bytes(value.clone()).text("")
            }
            Expect::Children(count) => call.text("children").bytes(Label::child_of(*key).0.to_vec()).text(count),
        };
    }
}

fn add_rows(call: &mut Call, names: &Names, state: &State, changes: &Changes<'_>) {
    call.text(state.rows.len());
    for (key, header) in &state.rows {
        call.keys.push(names.name("v:", &key.0));
        call.bytes(key.0.to_vec());
        match header {
            Some(header) => call.bytes(packed(header)).bytes(packed_labels(header)),
            None => call.text("").text(""),
        };
    }
    call.text(changes.inserted.len());
    for row in &changes.inserted {
        call.bytes(row.key.0.to_vec()).bytes(packed(&row.header)).bytes(packed_labels(&row.header));
        call.text(row.due_at.map(|time| time.to_string()).unwrap_or_default()).bytes(row.value.clone());
    }
}

fn add_blobs(call: &mut Call, names: &Names, changes: &Changes<'_>) {
    call.text(changes.blobs.len());
    for blob in &changes.blobs {
        call.keys.push(names.name("b:", &blob.digest.0));
        call.bytes(blob.digest.0.to_vec());
        add_count(call, &blob.uses);
        call.text(blob.length.map_or(-1, u64::cast_signed));
        match blob.action {
            BlobAction::Count => call.text("count").text(""),
            BlobAction::Write(bytes) => call.text("write").bytes(bytes.clone()),
            BlobAction::Remove => call.text("remove").text(""),
        };
    }
}

fn add_histories(call: &mut Call, changes: &Changes<'_>) {
    call.text(changes.histories.len());
    for history in &changes.histories {
        call.bytes(history.id.to_bytes().to_vec());
        add_count(call, &history.weight);
        match &history.valid_positions {
            Some(positions) => call.text(positions.start()).text(positions.end()),
            None => call.text("").text(""),
        };
        match history.action {
            HistoryAction::Count => call.text("count"),
            HistoryAction::MoveTo(position) => call.text(position),
            HistoryAction::Remove => call.text("remove"),
        };
    }
}

fn add_count(call: &mut Call, count: &Count) {
    call.text(count.added).text(count.valid.start()).text(count.valid.end());
}

/// A try is stale only because another commit was made, so this many would have to change one row at once.
const MAX_TRIES: usize = 1000;
