//! What is stored of a vendor conversation, as JSON. It holds digests and lengths, and no content but a sealed log.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Commit, EndUsers, Expect, Key, Kind, Label, Remote, Row, Scan, Store, StoreError, StoredRow, parse};
use crate::history::Heard;
use crate::model::{Digest, RemoteKind, SentCall, Tenant, TurnId};
use crate::tools::ToolProtocol;

/// A vendor conversation, and the point in history where it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    /// The last turn that ran on it.
    pub(crate) turn: TurnId,
    pub(crate) backend: String,
    /// Opaque to all but the backend.
    pub(crate) state: String,
    pub(crate) calls: Vec<SentCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log: Option<SealedLog>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) end_users: Vec<Label>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) heard: Option<Heard>,
    /// Set if its model gets its tools by prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tool_protocol: Option<ToolProtocol>,
    /// Formats 1 and 2 have these two digests in place of `heard`.
    #[serde(rename = "key", default, skip_serializing_if = "Option::is_none")]
    pub(crate) old_key: Option<Digest>,
    #[serde(rename = "instructions", default, skip_serializing_if = "Option::is_none")]
    pub(crate) old_instructions: Option<Digest>,
}

/// The messages of a thread whose vendor wants them all with each turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SealedLog {
    pub(crate) sealed: String,
    /// Whether every turn in it had `store: true`.
    pub(crate) is_stored: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredThread {
    pub(crate) thread: Thread,
    pub(crate) history: TurnId,
}

impl Store {
    /// Returns the thread that stands at each of these turns, if one does and no turn has taken it.
    pub(crate) async fn free_threads(
        &self,
        tenant: &Tenant,
        turns: impl Iterator<Item = TurnId>,
    ) -> Result<Vec<Option<StoredThread>>, StoreError> {
        let keys: Vec<Key> = turns.map(Key::thread).collect();
        let read = |row: StoredRow| Ok(StoredThread { thread: parse(&row.value)?, history: row.history });
        self.rows(tenant, &keys).await?.into_iter().map(|row| row.map(read).transpose()).collect()
    }

    /// Whether a turn has the thread that stood at this one, or had it and never ended.
    pub(crate) async fn is_thread_taken(&self, tenant: &Tenant, turn: TurnId) -> Result<bool, StoreError> {
        Ok(self.row(tenant, Key::taken_thread(turn)).await?.is_some())
    }

    /// Whether one of a history's latest turns, which came after this one, has a free thread.
    pub(crate) async fn has_thread_after(
        &self,
        tenant: &Tenant,
        history: TurnId,
        turn: TurnId,
    ) -> Result<bool, StoreError> {
        // Keys that are digests stand anywhere, so the scan starts at the present.
        let latest = Scan { after: Some(Key::thread(TurnId::mint())), ..Scan::last(Label::history(history), 64) };
        Ok(self.keys(tenant, latest).await?.iter().any(|key| key.is(Kind::Thread) && key.turn_id() > turn))
    }

    /// Takes a thread, durably. Returns false if it is no longer free.
    ///
    /// A taken thread is a deletion that is due after `timeout`.
    /// So it is retired unless it is put back, or a turn commits on it.
    pub(crate) async fn take_thread(
        &self,
        tenant: &Tenant,
        stored: &StoredThread,
        timeout: Duration,
        end_users: &EndUsers,
    ) -> Result<bool, StoreError> {
        let mut commit = Commit::to(stored.history).put(stored.thread.taken_row(timeout)).unless_erased(end_users);
        commit.puts.extend(stored.thread.missing_remote_row());
        self.replace_row(tenant, Key::thread(stored.thread.turn), commit).await
    }

    /// Frees a taken thread where it stood.
    pub(crate) async fn put_back_thread(
        &self,
        tenant: &Tenant,
        stored: &StoredThread,
        end_users: &EndUsers,
    ) -> Result<(), StoreError> {
        let commit = Commit::to(stored.history).put(stored.thread.row()).unless_erased(end_users);
        self.replace_row(tenant, Key::taken_thread(stored.thread.turn), commit).await.map(drop)
    }

    /// Makes a commit that also removes this row. Returns false if the row is gone.
    async fn replace_row(&self, tenant: &Tenant, old: Key, commit: Commit) -> Result<bool, StoreError> {
        let mut commit = commit.remove([old]).expect(old, Expect::Present);
        match self.commit_without_evicting(tenant, &mut commit).await {
            Ok(()) => Ok(true),
            Err(StoreError::Conflict(_)) => Ok(false),
            Err(cause) => Err(cause),
        }
    }
}

impl Thread {
    pub(crate) fn row(&self) -> Row {
        Row::new(Key::thread(self.turn), self).with_labels(self.end_users.iter().copied())
    }

    pub(crate) fn remote(&self) -> Remote {
        Remote { backend: self.backend.clone(), kind: RemoteKind::Conversation, state: self.state.clone() }
    }

    /// Formats 1 and 2 made no `Remote` row for a vendor conversation, so it needs one before its thread goes.
    pub(super) fn missing_remote_row(&self) -> Option<Row> {
        let is_missing = self.heard.is_none() && !self.end_users.is_empty() && !self.state.is_empty();
        is_missing.then(|| self.remote().row().with_labels(self.end_users.iter().copied()).lasting())
    }

    pub(super) fn taken_row(&self, timeout: Duration) -> Row {
        self.remote().deletion(Key::taken_thread(self.turn), timeout).with_labels(self.end_users.iter().copied())
    }
}
