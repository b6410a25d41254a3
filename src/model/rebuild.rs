//! Why a history that the model has spoken in gets a new vendor conversation.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rebuild {
    pub(crate) reason: RebuildReason,
    /// `None` unless it is known to help.
    pub(crate) remedy: Option<Remedy>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RebuildReason {
    Detached,
    OtherChoice,
    SideRequest,
    Branched,
    Edited,
    Shortened,
    ContextDropped,
    ResultsDropped,
    InstructionsChanged,
    MetadataChanged,
    UnknownReply,
    /// The latest replies are unknown, and those before them are common to several chats.
    UnknownAfterShared,
    OtherChat,
    OtherEndUser,
    OtherDestination,
    OtherBackend,
    SharedHistory,
    OwnerUnknown,
    Interrupted,
    NoThreadLeft,
    LostByVendor,
    OldFormat,
}

/// A change with which the thread would have been continued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Remedy {
    ChatId,
    SameChatId,
    SameEndUser,
    NotExact,
    ChatIdAndNotExact,
    Tolerant,
    ChatIdAndTolerant,
    ContinueById,
    DetachOther,
}

/// A reason as people read it.
pub(crate) struct ReasonText {
    /// For log fields and metric labels.
    pub(crate) name: &'static str,
    pub(crate) cause: &'static str,
    /// The setting or header that would have kept the thread, if there is one.
    pub(crate) remedy: Option<&'static str>,
}

impl Rebuild {
    pub(crate) fn text(self) -> ReasonText {
        let (name, cause) = self.reason.name_and_cause();
        ReasonText { name, cause, remedy: self.remedy.map(Remedy::text) }
    }
}

/// Gives a reason the remedy that needs no comparison with a thread.
impl From<RebuildReason> for Rebuild {
    fn from(reason: RebuildReason) -> Self {
        let remedy = match reason {
            RebuildReason::Branched => Some(Remedy::DetachOther),
            RebuildReason::SharedHistory => Some(Remedy::ChatId),
            _ => None,
        };
        Self { reason, remedy }
    }
}

impl RebuildReason {
    pub(crate) const ALL: &[Self] = &[
        Self::Detached,
        Self::OtherChoice,
        Self::SideRequest,
        Self::Branched,
        Self::Edited,
        Self::Shortened,
        Self::ContextDropped,
        Self::ResultsDropped,
        Self::InstructionsChanged,
        Self::MetadataChanged,
        Self::UnknownReply,
        Self::OtherChat,
        Self::OtherEndUser,
        Self::OtherDestination,
        Self::OtherBackend,
        Self::SharedHistory,
        Self::OwnerUnknown,
        Self::Interrupted,
        Self::NoThreadLeft,
        Self::LostByVendor,
        Self::OldFormat,
    ];

    pub(crate) fn name(self) -> &'static str {
        self.name_and_cause().0
    }

    /// Whether the client has caused it. Any other rebuild must not fail for its length.
    pub(crate) fn is_caused_by_client(self) -> bool {
        !matches!(
            self,
            Self::OtherBackend
                | Self::SharedHistory
                | Self::UnknownAfterShared
                | Self::OwnerUnknown
                | Self::Interrupted
                | Self::NoThreadLeft
                | Self::LostByVendor
                | Self::OldFormat
        )
    }

    fn name_and_cause(self) -> (&'static str, &'static str) {
        match self {
            Self::Detached => ("detached", "the request has x-bridge-thread: detached"),
            Self::OtherChoice => ("other_choice", "n is above 1, and only the first choice can continue the thread"),
            Self::SideRequest => ("side_request", "its instructions are unlike any that the chat's thread has heard"),
            Self::Branched => (
                "branched",
                "another turn has already gone on from the same reply, as after a regenerate or an edited question",
            ),
            Self::Edited => ("edited", "an earlier message was edited or removed since the thread heard it"),
            Self::Shortened => ("shortened", "the history lacks its oldest messages, which the thread has heard"),
            Self::ContextDropped => ("context_dropped", "the last question lacks text that the thread heard with it"),
            Self::ResultsDropped => ("results_dropped", "the history lacks tool results that the thread has heard"),
            Self::InstructionsChanged => ("instructions_changed", "the instructions have changed"),
            Self::MetadataChanged => ("metadata_changed", "the vendor's metadata has changed"),
            Self::UnknownReply | Self::UnknownAfterShared => (
                "unknown_reply",
                "no turn for this chat id or user has had this history: some part of it was edited or removed, or it \
                 has expired or came from elsewhere",
            ),
            Self::OtherChat => ("other_chat", "the thread belongs to another chat id"),
            Self::OtherEndUser => ("other_end_user", "user, safety_identifier or prompt_cache_key changed"),
            Self::OtherDestination => {
                ("other_destination", "the request has another model, restriction or tool credentials")
            }
            Self::OtherBackend => ("other_backend", "the model is now served by another backend or target"),
            Self::SharedHistory => {
                ("shared_history", "another turn has ended in the same way, so the thread may be anybody's")
            }
            Self::OwnerUnknown => {
                ("owner_unknown", "the thread has heard more than the request holds, and nothing shows whose it is")
            }
            Self::Interrupted => ("interrupted", "an earlier turn from here failed, was stopped or is still running"),
            Self::NoThreadLeft => (
                "no_thread_left",
                "the last reply has no thread any more: it was stopped or cut, came from another backend, or the turn \
                 after it failed",
            ),
            Self::LostByVendor => {
                ("lost_by_vendor", "the vendor has lost its conversation, or that cannot take this turn")
            }
            Self::OldFormat => {
                ("old_format", "an older release kept too little of the thread to compare it with this request")
            }
        }
    }
}

impl Remedy {
    fn text(self) -> &'static str {
        match self {
            Self::ChatId => "send x-bridge-chat on every turn, with a different id for each chat",
            Self::SameChatId => "send the same x-bridge-chat on every turn of a chat",
            Self::SameEndUser => "send the same values on every turn of a chat",
            Self::NotExact => "remove history = \"exact\" from the model",
            Self::ChatIdAndNotExact => {
                "send x-bridge-chat on every turn, and remove history = \"exact\" from the model"
            }
            Self::Tolerant => "set history = \"tolerant\" on the model",
            Self::ChatIdAndTolerant => "send x-bridge-chat on every turn, and set history = \"tolerant\" on the model",
            Self::ContinueById => "if it is the chat's own turn, continue with previous_response_id",
            Self::DetachOther => "if the other turn was a side request, send that with x-bridge-thread: detached",
        }
    }
}
