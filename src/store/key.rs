//! The names of rows, and the labels by which they are found. Their bytes are part of the store's format.

use serde::{Deserialize, Serialize};

use crate::model::{ConversationId, Digest, FileId, Settings, Tenant, TurnId};

/// An id, a kind and a part number. The id leads, so that rows written together lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(pub(super) [u8; 21]);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Turn = 1,
    Conversation = 2,
    /// A conversation's metadata. It has a row of its own, so that it can change during a turn.
    Metadata = 3,
    /// A piece of a background response's stream.
    Events = 4,
    /// The last response object of a background turn that failed or was cancelled.
    JobFailure = 5,
    /// What became of an idempotency key.
    Idempotency = 6,
    /// The system messages that one turn added to its history.
    SystemMessages = 7,
    /// The key under which a replay finds a turn. Those of format 2 have no label, and are never read.
    Ending = 8,
    /// What a vendor attached to a turn's reply, encrypted.
    ReplyState = 9,
    /// A free thread.
    Thread = 10,
    /// Something that a vendor has yet to delete.
    Deletion = 11,
    /// A run of a turn's input, or of the items that wait in a conversation.
    Chunk = 12,
    /// The older part of a list of deleted items.
    DeletedItems = 13,
    /// Something that a vendor keeps for an end user.
    Remote = 14,
    /// An uploaded file.
    File = 15,
    /// A call that waits for approval.
    Approval = 16,
    /// The calls that the bridge ran in a turn which ended with open calls, encrypted.
    ServerCalls = 17,
    /// One round of the bridge's own calls in a turn that has not ended with an answer.
    LoggedRound = 18,
    /// Marks that a request with this digest has called a tool, so that its retry is refused.
    CallingRequest = 19,
    /// Marks that a conversation was created for an end user, or named by that person's turn.
    Participant = 20,
    /// One of a tenant's erasures, or their count.
    Erasure = 21,
    /// The row about the store itself.
    Status = 22,
}

/// A name that many rows can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Label(pub(super) [u8; 16]);

impl Key {
    /// These two lie below and above the keys of all rows, since no row has such a kind.
    pub(super) const NONE: Self = Self([0; 21]);
    pub(super) const HIGHEST: Self = Self([u8::MAX; 21]);

    pub(crate) fn turn(id: TurnId) -> Self {
        Self::new(id.to_bytes(), Kind::Turn, 0)
    }

    pub(crate) fn conversation(id: ConversationId) -> Self {
        Self::new(id.to_bytes(), Kind::Conversation, 0)
    }

    pub(crate) fn metadata(id: ConversationId) -> Self {
        Self::new(id.to_bytes(), Kind::Metadata, 0)
    }

    pub(crate) fn events(id: TurnId, part: u32) -> Self {
        Self::new(id.to_bytes(), Kind::Events, part)
    }

    pub(crate) fn job_failure(id: TurnId) -> Self {
        Self::new(id.to_bytes(), Kind::JobFailure, 0)
    }

    pub(crate) fn idempotency(key: Digest) -> Self {
        Self::of_digest(key, Kind::Idempotency)
    }

    pub(crate) fn system_messages(id: TurnId) -> Self {
        Self::new(id.to_bytes(), Kind::SystemMessages, 0)
    }

    pub(super) fn ending(first_turn: TurnId, ending: Digest) -> Self {
        Self::new(first_turn.to_bytes(), Kind::Ending, ending.prefix() as u32)
    }

    /// The turn's id is a part of this row's encryption key, so the key has only a digest of it.
    pub(crate) fn reply_state(id: TurnId) -> Self {
        Self::of_digest(Digest::of([b"reply state key".as_slice(), &id.to_bytes()]), Kind::ReplyState)
    }

    /// Names the free thread that stands at a turn.
    pub(crate) fn thread(turn: TurnId) -> Self {
        Self::new(turn.to_bytes(), Kind::Thread, 0)
    }

    /// Names the deletion that stands for a thread while a turn has it.
    pub(crate) fn taken_thread(turn: TurnId) -> Self {
        Self::new(turn.to_bytes(), Kind::Deletion, 0)
    }

    pub(crate) fn deletion(id: TurnId) -> Self {
        Self::new(id.to_bytes(), Kind::Deletion, 1)
    }

    /// Names the chunk of a turn or a conversation whose first item has this index.
    pub(crate) fn chunk(owner: Self, first_index: usize) -> Self {
        Self::new(owner.id(), Kind::Chunk, u32::try_from(first_index).unwrap_or(u32::MAX))
    }

    pub(super) fn deleted_items(id: TurnId) -> Self {
        Self::new(id.to_bytes(), Kind::DeletedItems, 0)
    }

    pub(crate) fn remote(name: Digest) -> Self {
        Self::of_digest(name, Kind::Remote)
    }

    pub(crate) fn file(id: FileId) -> Self {
        Self::new(id.to_bytes(), Kind::File, 0)
    }

    pub(crate) fn approval(call: Digest) -> Self {
        Self::of_digest(call, Kind::Approval)
    }

    /// As for [`Self::reply_state`], the key has only a digest of the turn's id.
    pub(crate) fn server_calls(id: TurnId) -> Self {
        Self::of_digest(Digest::of([b"server calls key".as_slice(), &id.to_bytes()]), Kind::ServerCalls)
    }

    pub(crate) fn logged_round(id: TurnId, round: u32) -> Self {
        Self::new(id.to_bytes(), Kind::LoggedRound, round)
    }

    pub(crate) fn calling_request(request: Digest) -> Self {
        Self::of_digest(request, Kind::CallingRequest)
    }

    /// `end_user` stands for all the ids that one request has named.
    pub(crate) fn participant(id: ConversationId, end_user: Digest) -> Self {
        Self::new(id.to_bytes(), Kind::Participant, end_user.prefix() as u32 | 1)
    }

    /// Names the participant for whom a conversation was created.
    pub(crate) fn creator(id: ConversationId) -> Self {
        Self::new(id.to_bytes(), Kind::Participant, 0)
    }

    /// The first has the number 1.
    pub(super) fn erasure(number: u32) -> Self {
        Self::new([0; 16], Kind::Erasure, number)
    }

    pub(super) fn erasure_count() -> Self {
        Self::erasure(0)
    }

    pub(super) fn status() -> Self {
        Self::new([0; 16], Kind::Status, 0)
    }

    pub(crate) fn is(self, kind: Kind) -> bool {
        self.0[16] == kind as u8
    }

    pub(crate) fn is_any(self, kinds: &[Kind]) -> bool {
        kinds.iter().any(|kind| self.is(*kind))
    }

    pub(crate) fn id(self) -> [u8; 16] {
        std::array::from_fn(|at| self.0[at])
    }

    /// Returns its id, for a kind of row that is named after a turn.
    pub(crate) fn turn_id(self) -> TurnId {
        TurnId::from_bytes(self.id())
    }

    pub(crate) fn part(self) -> usize {
        u32::from_be_bytes(std::array::from_fn(|at| self.0[17 + at])) as usize
    }

    fn of_digest(digest: Digest, kind: Kind) -> Self {
        Self::new(std::array::from_fn(|at| digest.0[at]), kind, 0)
    }

    fn new(id: [u8; 16], kind: Kind, part: u32) -> Self {
        let mut bytes = [kind as u8; 21];
        bytes[..16].copy_from_slice(&id);
        bytes[17..].copy_from_slice(&part.to_be_bytes());
        Self(bytes)
    }
}

impl Label {
    /// Every row of a history has this.
    pub(crate) fn history(history: TurnId) -> Self {
        Self(history.to_bytes())
    }

    /// For the turns that follow this one directly.
    pub(crate) fn child_of(turn: Key) -> Self {
        Self::of("child", &[&turn.id()])
    }

    /// For the rows that go when this turn or conversation does, and whose keys cannot be told from its id.
    pub(crate) fn owned_by(owner: Key) -> Self {
        Self::of("owner", &[&owner.id()])
    }

    pub(super) fn ending(ending: Digest) -> Self {
        Self(std::array::from_fn(|at| ending.0[at]))
    }

    /// For a row that holds an item under an id which does not name that row's turn.
    ///
    /// `scope` is the id of the history, or of the conversation in which the item waits. All the ids that one turn
    /// minted share a label.
    pub(crate) fn item(scope: [u8; 16], item_id: &str) -> Self {
        match TurnId::in_item_id(item_id) {
            Some((turn, _)) => Self::of("minted item", &[&scope, &turn.to_bytes()]),
            None => Self::of("item", &[&scope, item_id.as_bytes()]),
        }
    }

    /// For the logged rounds of this turn, and of the turns that were to follow this turn or conversation.
    pub(crate) fn logged_rounds(scope: Key) -> Self {
        Self::of("logged rounds", &[&scope.id()])
    }

    pub(crate) fn logged_rounds_in_chat(chat: Digest) -> Self {
        Self::of("logged rounds in chat", &[&chat.0])
    }

    /// For the rows that end a background job from outside.
    pub(crate) fn stopped_jobs() -> Self {
        Self::of("stopped jobs", &[])
    }

    /// For the uploaded files with this purpose, or for all of them.
    pub(super) fn files(purpose: Option<&str>) -> Self {
        Self::of("files", purpose.map(str::as_bytes).as_slice())
    }

    /// For what was stored for a `user` or a `safety_identifier`.
    pub(crate) fn end_user(id: &str) -> Self {
        Self::of("end user", &[id.as_bytes()])
    }

    /// For the rows that list what vendors keep from the turns that followed this one, also those that failed.
    pub(crate) fn remotes_after(turn: TurnId) -> Self {
        Self::of("remotes after", &[&turn.to_bytes()])
    }

    /// Returns a name for it that differs between tenants.
    pub(crate) fn in_tenant(self, tenant: &Tenant) -> Digest {
        Digest::of([tenant.name().as_bytes(), &self.0])
    }

    pub(crate) fn end_users(settings: &Settings) -> Vec<Self> {
        settings.end_user_ids().map(Self::end_user).collect()
    }

    fn of(kind: &str, fields: &[&[u8]]) -> Self {
        let digest = Digest::of([kind.as_bytes()].into_iter().chain(fields.iter().copied()));
        Self(std::array::from_fn(|at| digest.0[at]))
    }
}
