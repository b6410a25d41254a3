//! Turns a history of format 1 into a commit of today's format. Each storage reads its own old layout.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;

use super::{Commit, Conversation, ItemRange, Key, Kind, Label, Listed, Record, Row, Thread, parse};
use crate::model::{Blob, ConversationId, TurnId};

pub(super) struct OldHistory {
    pub(super) id: TurnId,
    /// In milliseconds since 1970.
    pub(super) used_at: u64,
    pub(super) rows: Vec<OldRow>,
    pub(super) threads: Vec<OldThread>,
    pub(super) blobs: Vec<Blob>,
}

pub(super) struct OldRow {
    pub(super) key: Key,
    pub(super) parent: Option<Key>,
    pub(super) value: Bytes,
}

pub(super) struct OldThread {
    pub(super) json: Bytes,
    pub(super) is_taken: bool,
}

impl OldHistory {
    /// The commit is to be made as of `used_at`.
    pub(super) fn upgraded(self) -> Commit {
        let mut commit = Commit { blobs: self.blobs, ..Commit::to(self.id) };
        let mut records = Vec::new();
        for old in self.rows {
            match old.key.is(Kind::Turn).then(|| parse::<Record>(&old.value)) {
                Some(Ok(record)) => records.push(record),
                _ => commit.puts.extend(other_rows(old)),
            }
        }

        let mut end_users = HashMap::new();
        for record in with_item_ranges(records) {
            end_users.insert(record.id, record.end_users());
            record.add_to(&mut commit);
        }
        for OldThread { json, is_taken } in self.threads {
            let Ok(mut thread) = parse::<Thread>(&json) else { continue };
            thread.end_users = end_users.remove(&thread.turn).unwrap_or_default();
            commit.puts.push(if is_taken { thread.taken_row(Duration::ZERO) } else { thread.row() });
        }
        commit
    }
}

/// Gives each record its item range. The clocks of replicas may differ, so a parent can have a later id than its child.
fn with_item_ranges(records: Vec<Record>) -> Vec<Record> {
    let mut children: HashMap<Option<TurnId>, Vec<Record>> = HashMap::new();
    for record in records {
        children.entry(record.parent).or_default().push(record);
    }
    let mut numbered: Vec<Record> = Vec::new();
    for record in children.remove(&None).unwrap_or_default() {
        numbered.push(Record { item_range: ItemRange::first(record.id), ..record }.with_item_counts());
    }
    let mut next = 0;
    while let Some(parent) = numbered.get(next) {
        let item_range = parent.item_range.next(parent.id);
        for record in children.remove(&Some(parent.id)).unwrap_or_default() {
            numbered.push(Record { item_range: item_range.clone(), ..record }.with_item_counts());
        }
        next += 1;
    }
    // These follow an unreadable record. They can still be retrieved and deleted.
    for record in children.into_values().flatten() {
        numbered.push(Record { item_range: ItemRange::first(record.id), ..record }.with_item_counts());
    }
    numbered
}

/// Upgrades any row but a readable record. One that cannot be read is kept as it is.
fn other_rows(OldRow { key, parent, value }: OldRow) -> Vec<Row> {
    if key.is(Kind::Conversation)
        && let Some(rows) = conversation_rows(ConversationId::from_bytes(key.id()), &value)
    {
        return rows;
    }
    let mut labels = Vec::new();
    if key.is(Kind::Turn) {
        labels.extend(parent.map(Label::child_of));
    } else if key.is(Kind::Idempotency) {
        labels.extend(answering_turn(&value).map(|turn| Label::owned_by(Key::turn(turn))));
    } else if key.is(Kind::Events) && key.part() == 0 {
        labels.extend(end_users_of_log(&value));
    }
    vec![Row::of_bytes(key, value).with_parent(parent).with_labels(labels)]
}

/// Format 1 kept the pending items inside the conversation.
fn conversation_rows(id: ConversationId, value: &[u8]) -> Option<Vec<Row>> {
    #[derive(Deserialize)]
    struct Old {
        #[serde(default)]
        pending: Vec<Listed>,
    }
    let mut conversation: Conversation = parse(value).ok()?;
    let mut rows = conversation.add_pending(id, parse::<Old>(value).ok()?.pending);
    rows.push(conversation.row(id));
    Some(rows)
}

fn answering_turn(idempotency_record: &[u8]) -> Option<TurnId> {
    let record: serde_json::Value = parse(idempotency_record).ok()?;
    record["answer"]["stored"].as_str()?.parse().ok()
}

/// Reads the end user from the response object with which a job's log opens.
fn end_users_of_log(opening: &[u8]) -> Vec<Label> {
    let data = opening.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"data: "));
    let event: serde_json::Value = serde_json::from_slice(data.unwrap_or_default()).unwrap_or_default();
    let ids = ["user", "safety_identifier"].into_iter().filter_map(|field| event["response"][field].as_str());
    ids.map(Label::end_user).collect()
}
