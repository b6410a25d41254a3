//! What is stored of a vendor conversation, as JSON. It holds digests and lengths, and no content.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Commit, Expect, Key, Label, Remote, Row, Scan, Store, StoreError, parse};
use crate::model::{Digest, RemoteKind, SentCall, Sketch, Tenant, TurnId};

/// A vendor conversation, and the point in history where it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    /// The last turn that ran on it.
    pub(crate) turn: TurnId,
    pub(crate) history: TurnId,
    /// The fingerprint there, with everything that decides what the vendor may show.
    pub(crate) key: Digest,
    /// What an exact replay without that turn's id must present.
    pub(crate) alias: Option<Digest>,
    pub(crate) backend: String,
    /// Opaque to all but the backend.
    pub(crate) state: String,
    /// The instructions that were in force on the last turn.
    pub(crate) instructions: Digest,
    /// What the vendor heard outside the fingerprint. `None` once it has heard more than an exact replay would bring.
    pub(crate) preamble: Option<Digest>,
    /// Whether the fingerprint covers a call id that was minted on this thread.
    pub(crate) minted_call: bool,
    pub(crate) calls: Vec<SentCall>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) end_users: Vec<Label>,
    /// The first release recorded none.
    #[serde(default)]
    pub(crate) details: Option<ThreadDetails>,
}

/// What it takes to compare a thread with a replay that is not exact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ThreadDetails {
    /// The turn that opened the vendor's conversation.
    pub(crate) first_turn: TurnId,
    /// The backend, the target and the options that decide what the vendor may show.
    pub(crate) destination: Digest,
    pub(crate) end_user: Digest,
    pub(crate) chat: Option<Digest>,
    /// The servers, credentials and stores that the last turn's tools had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tool_access: Option<Digest>,
    /// The latest turn on this thread that minted a call id.
    pub(crate) last_minted_call: Option<TurnId>,
    /// The narration that a replay may bring: the client's so far, with and without the last reply's.
    pub(crate) narrations: [Option<Digest>; 2],
    /// An estimate of the tokens in the history, as the client last had it.
    pub(crate) tokens: u64,
    /// The history item by item, oldest first. Only a tolerant replay leaves one.
    pub(crate) outline: Vec<OutlineEntry>,
    /// The client's instructions, one of each kind that the thread has heard, newest first.
    pub(crate) prompts: Vec<Sketch>,
    /// What the vendor was last told about the user.
    pub(crate) metadata: Sketch,
    pub(crate) heard: HeardInstructions,
}

/// An item's kind and the start of its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutlineEntry {
    /// A user's message. Its size counts its bytes and its attachments.
    Question {
        digest: u64,
        size: usize,
    },
    /// The model's text.
    Text(u64),
    Call(u64),
    /// A tool's output or a system message.
    Other(u64),
}

/// What the vendor has heard of the instructions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeardInstructions {
    /// The start of each line's digest.
    pub(crate) lines: Vec<u64>,
    /// How many turns have followed the one that sent them whole.
    pub(crate) age: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ThreadQuery {
    /// The thread that stands at this turn, free or taken.
    Turn(TurnId),
    /// The newest free thread with this alias.
    Alias(Digest),
}

pub(crate) enum FoundThread {
    Free(Box<Thread>),
    /// A turn has it, or had it and never ended.
    Taken,
}

impl Store {
    /// Returns what each query finds. It changes nothing.
    pub(crate) async fn find_threads(
        &self,
        tenant: &Tenant,
        queries: &[ThreadQuery],
    ) -> Result<Vec<Option<FoundThread>>, StoreError> {
        let scan = |query: &ThreadQuery| match query {
            ThreadQuery::Turn(_) => None,
            ThreadQuery::Alias(alias) => Some(Scan::last(Label::alias(*alias), 1)),
        };
        let scans: Vec<Scan> = queries.iter().filter_map(scan).collect();
        let mut by_alias = self.keys_of_each(tenant, &scans).await?.into_iter();

        let mut wanted: Vec<(usize, Key)> = Vec::new();
        for (index, query) in queries.iter().enumerate() {
            match query {
                ThreadQuery::Turn(turn) => {
                    wanted.extend([(index, Key::thread(*turn)), (index, Key::taken_thread(*turn))])
                }
                ThreadQuery::Alias(_) => wanted.extend(by_alias.next().into_iter().flatten().map(|key| (index, key))),
            }
        }
        let keys: Vec<Key> = wanted.iter().map(|(_, key)| *key).collect();
        let mut found: Vec<Option<FoundThread>> = queries.iter().map(|_| None).collect();
        for ((index, key), row) in wanted.into_iter().zip(self.rows(tenant, &keys).await?) {
            let Some(row) = row else { continue };
            let is_free = key.is(super::Kind::Thread);
            found[index] = Some(if is_free { FoundThread::Free(parse(&row.value)?) } else { FoundThread::Taken });
        }
        Ok(found)
    }

    /// Takes a thread, durably. Returns false if it is no longer free.
    ///
    /// A taken thread is a deletion that is due after `hold`. So unless it is put back or moved on, it is retired.
    pub(crate) async fn take(&self, tenant: &Tenant, thread: &Thread, hold: Duration) -> Result<bool, StoreError> {
        self.replace(tenant, thread, Key::thread(thread.turn), thread.taken_row(hold)).await
    }

    /// Frees a taken thread where it stood.
    pub(crate) async fn put_back(&self, tenant: &Tenant, thread: &Thread) -> Result<(), StoreError> {
        self.replace(tenant, thread, Key::taken_thread(thread.turn), thread.row()).await.map(drop)
    }

    async fn replace(&self, tenant: &Tenant, thread: &Thread, old: Key, new: Row) -> Result<bool, StoreError> {
        let commit = Commit { removes: vec![old], ..Commit::to(thread.history) };
        match self.write(tenant, &commit.expect(old, Expect::Present).put(new)).await {
            Ok(()) => Ok(true),
            Err(StoreError::Conflict(_)) => Ok(false),
            Err(cause) => Err(cause),
        }
    }
}

impl Thread {
    pub(crate) fn row(&self) -> Row {
        let labels = self.end_users.iter().copied().chain(self.alias.map(Label::alias));
        Row::new(Key::thread(self.turn), self).with_labels(labels)
    }

    pub(crate) fn remote(&self) -> Remote {
        Remote { backend: self.backend.clone(), kind: RemoteKind::Conversation, state: self.state.clone() }
    }

    pub(super) fn taken_row(&self, hold: Duration) -> Row {
        self.remote().deletion(Key::taken_thread(self.turn), hold).with_labels(self.end_users.iter().copied())
    }
}

impl ThreadDetails {
    /// Makes the details of a conversation that this turn opens, and that has heard nothing yet.
    pub(crate) fn new(first_turn: TurnId) -> Self {
        Self {
            first_turn,
            destination: Digest::default(),
            end_user: Digest::default(),
            chat: None,
            tool_access: None,
            last_minted_call: None,
            narrations: [None; 2],
            tokens: 0,
            outline: Vec::new(),
            prompts: Vec::new(),
            metadata: Sketch::default(),
            heard: HeardInstructions::default(),
        }
    }
}
