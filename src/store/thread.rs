//! What is stored of a vendor conversation, as JSON. It holds digests and lengths, and no content.

use serde::{Deserialize, Serialize};

use crate::model::{Digest, SentCall, Sketch, TurnId};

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

impl Thread {
    /// Estimates the bytes that the details take. They grow with the history and the instructions.
    pub(super) fn details_size(&self) -> u64 {
        let Some(details) = &self.details else { return 0 };
        let sketches = details.prompts.len() + 1;
        (400 + 32 * details.outline.len() + 21 * details.heard.lines.len() + 180 * sketches) as u64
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
