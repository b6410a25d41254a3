//! The one rule for continuing: how far a request may differ from a thread, given what shows whose thread it is.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::RebuildReason;

/// How closely a replay must agree with a vendor conversation to continue it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HistoryMode {
    Tolerant,
    Exact,
}

/// How a thread was found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proof {
    /// The request names its last turn, or has an id from that turn's output.
    Id,
    /// It has ended with the request's last reply, in the request's chat.
    Chat,
    /// No other thread of this end user has ended with that reply.
    User,
    /// No other thread has ended with that reply after the request's last call id.
    Call,
    /// No other thread has had this history.
    History,
}

/// Something that a thread has heard, and that the request does not have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    Instructions,
    Metadata,
    /// Text that went with the last question for one request.
    Context,
    /// Finished rounds of the client's tools, or their results.
    ToolRounds,
    /// The results of tools that the bridge or the vendor ran.
    ServerResults,
    OldestMessages,
    /// What an earlier turn of the thread was allowed to lose.
    Earlier,
}

#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// `None` is the default, which allows more than `Exact` and less than `Tolerant`.
    pub(super) mode: Option<HistoryMode>,
    /// The request names a response or a conversation.
    pub(super) is_by_id: bool,
    pub(super) has_chat_id: bool,
    /// The request has an id that was minted on the thread.
    pub(super) has_minted_id: bool,
    /// That id is of a call for whose result the thread is waiting.
    pub(super) is_in_open_loop: bool,
    /// The request names an end user who has no other thread with this ending.
    pub(super) has_user: bool,
}

impl Evidence {
    pub(super) fn allows(self, loss: Loss) -> bool {
        let shows_owner = self.is_by_id || self.has_chat_id || self.has_minted_id || self.has_user;
        let is_tolerant = self.mode == Some(HistoryMode::Tolerant) && shows_owner;
        let may_rewrite = is_tolerant || (self.mode.is_none() && (self.is_by_id || self.has_chat_id));
        match loss {
            Loss::Earlier => shows_owner,
            // A client may never see the calls that the bridge runs beside its own.
            Loss::Instructions | Loss::ServerResults => may_rewrite || self.is_by_id || self.is_in_open_loop,
            Loss::Metadata | Loss::Context | Loss::ToolRounds => may_rewrite,
            Loss::OldestMessages => is_tolerant,
        }
    }

    /// Whether the request may have put text around a question that the thread has heard.
    pub(super) fn allows_added_text(self) -> bool {
        self.is_in_open_loop && self.mode != Some(HistoryMode::Exact)
    }
}

impl Loss {
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Instructions => "earlier instructions",
            Self::Metadata => "earlier metadata",
            Self::Context => "text that went with the last question",
            Self::ToolRounds => "tool results that the client has dropped",
            Self::ServerResults => "results of tools that the bridge or the vendor ran",
            Self::OldestMessages => "older messages",
            Self::Earlier => "what earlier requests had",
        }
    }

    /// Returns the reason for a rebuild where this loss is not allowed.
    pub(super) fn reason(self) -> RebuildReason {
        match self {
            Self::Instructions => RebuildReason::InstructionsChanged,
            Self::Metadata => RebuildReason::MetadataChanged,
            Self::Context => RebuildReason::ContextDropped,
            Self::ToolRounds | Self::ServerResults => RebuildReason::ResultsDropped,
            Self::OldestMessages => RebuildReason::Shortened,
            Self::Earlier => RebuildReason::OwnerUnknown,
        }
    }
}
