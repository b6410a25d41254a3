//! The names of rows. Their bytes are part of the store's format.

use crate::model::{ConversationId, Digest, TurnId};

/// An id, a kind and a part number. The id leads, so that rows written together lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(super) [u8; 21]);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Turn = 1,
    Conversation = 2,
    /// Apart from its conversation, so that it can change during a turn.
    Metadata = 3,
    /// A piece of a background response's stream.
    Events = 4,
    /// The last response object of a background turn that failed or was cancelled.
    JobFailure = 5,
    /// What became of an idempotency key.
    Idempotency = 6,
    /// The system messages that one turn added to its history.
    SystemMessages = 7,
    /// Which thread has ended with a reply, if only one has.
    Ending = 8,
    /// What a vendor attached to a turn's reply, encrypted.
    ReplyState = 9,
}

impl Key {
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

    pub(crate) fn ending(ending: Digest) -> Self {
        Self::of_digest(ending, Kind::Ending)
    }

    /// The turn's id opens this row, so the key has only a digest of it.
    pub(crate) fn reply_state(id: TurnId) -> Self {
        Self::of_digest(Digest::of([b"reply state key".as_slice(), &id.to_bytes()]), Kind::ReplyState)
    }

    pub(crate) fn is(self, kind: Kind) -> bool {
        self.0[16] == kind as u8
    }

    pub(crate) fn id(self) -> [u8; 16] {
        std::array::from_fn(|at| self.0[at])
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
