//! What is kept of all that a thread has heard: digests, and no content.

use serde::{Deserialize, Serialize};

use super::evidence::HistoryMode;
use super::fingerprint::Fingerprint;
use super::instructions::{HeardInstructions, InstructionUpdate, Instructions};
use super::request::{Destination, ThreadRequest};
use super::timeline::HistoryEnd;
use super::transcript::{Detail, Transcript};
use crate::model::{Digest, Error, TurnId};

/// Part of the store's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heard {
    /// The turn that opened the vendor's conversation.
    pub(crate) first_turn: TurnId,
    pub(super) end_user: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) chat: Option<Digest>,
    pub(super) model: u64,
    pub(super) destination: Destination,
    /// The history as the client last had it, with the last reply.
    pub(super) transcript: Transcript,
    pub(super) instructions: HeardInstructions,
    /// The latest turn on this thread that minted a call id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) minted_call: Option<TurnId>,
    /// Whether it has heard something that neither the transcript nor the instructions show any more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) holds_more: bool,
    /// An estimate of the tokens in its history, if the last turn has made one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tokens: Option<u64>,
}

impl Heard {
    /// Returns what a new thread has heard once `turn` has answered this request on it.
    pub(crate) fn new(turn: TurnId, request: &ThreadRequest<'_>, end: &HistoryEnd) -> Self {
        Self::after(None, &InstructionUpdate::Whole, turn, request, end)
    }

    /// Returns what this thread has heard once `turn` has continued it. `was_lossy` is what the alignment said.
    pub(crate) fn continued(
        self,
        was_lossy: bool,
        update: &InstructionUpdate,
        turn: TurnId,
        request: &ThreadRequest<'_>,
        end: &HistoryEnd,
    ) -> Self {
        let earlier = Self { holds_more: self.holds_more || was_lossy, ..self };
        Self::after(Some(earlier), update, turn, request, end)
    }

    /// Describes a thread that is known to be this request's and to stand at its parent, but has no record of its own.
    pub(crate) fn at_parent(parent: TurnId, instructions: Digest, request: &ThreadRequest<'_>) -> Self {
        Self {
            first_turn: parent,
            end_user: request.identity.end_user.prefix(),
            chat: None,
            model: request.identity.model,
            destination: request.destination,
            transcript: Transcript::of_fingerprint(request.history.start),
            instructions: HeardInstructions::of_digest(instructions),
            minted_call: None,
            holds_more: true,
            tokens: None,
        }
    }

    /// Works out what the thread must be told of these instructions. They are repeated only if the message `has_room`.
    pub(crate) fn instruction_update(&self, now: &Instructions, has_room: bool) -> Result<InstructionUpdate, Error> {
        now.update(&self.instructions, has_room)
    }

    /// Returns the other fingerprints under which a client may bring this thread's history.
    pub(super) fn other_fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.transcript.joined_fingerprints()
    }

    fn after(
        earlier: Option<Self>,
        update: &InstructionUpdate,
        turn: TurnId,
        request: &ThreadRequest<'_>,
        end: &HistoryEnd,
    ) -> Self {
        let identity = request.identity;
        let own_call = end.summary.fingerprint.minted_call.filter(|minted_by| *minted_by == turn);
        let minted_call = own_call.or(earlier.as_ref().and_then(|earlier| earlier.minted_call));
        let chat = identity.chat.or(earlier.as_ref().and_then(|earlier| earlier.chat));
        let detail = match identity.mode {
            Some(HistoryMode::Tolerant) => Detail::All,
            _ if chat.is_some() => Detail::All,
            _ if minted_call.is_some() => Detail::LastQuestion,
            _ => Detail::LastExchange,
        };
        let first_turn = earlier.as_ref().map_or(turn, |earlier| earlier.first_turn);
        let held_more = earlier.as_ref().is_some_and(|earlier| earlier.holds_more);
        let instructions = request.instructions.heard_after(earlier.map(|earlier| earlier.instructions), update);
        Self {
            first_turn,
            end_user: identity.end_user.prefix(),
            chat,
            model: request.identity.model,
            destination: request.destination,
            transcript: Transcript::new(request.history, end, detail),
            holds_more: held_more || instructions.has_unstored(),
            instructions,
            minted_call,
            tokens: end.summary.tokens,
        }
    }
}
