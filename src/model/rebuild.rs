//! Why a history that the model has spoken in gets a new vendor conversation.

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

/// A reason as people read it.
pub(crate) struct ReasonText {
    /// For log fields and metric labels.
    pub(crate) name: &'static str,
    pub(crate) cause: &'static str,
    /// The setting or header that would have kept the thread, if there is one.
    pub(crate) remedy: Option<&'static str>,
}

impl RebuildReason {
    pub(crate) fn text(self) -> ReasonText {
        let (name, cause) = self.name_and_cause();
        ReasonText { name, cause, remedy: self.remedy() }
    }

    /// Whether the client has brought it about. Any other rebuild must not fail for its length.
    pub(crate) fn is_caused_by_client(self) -> bool {
        !matches!(
            self,
            Self::OtherBackend
                | Self::SharedHistory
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
            Self::Branched => {
                ("branched", "another turn has already gone on from the same reply, as after a regenerate")
            }
            Self::Edited => ("edited", "the history was edited since the thread heard it"),
            Self::Shortened => ("shortened", "the history lacks its oldest messages, which the thread has heard"),
            Self::ContextDropped => ("context_dropped", "the last question lacks text that the thread heard with it"),
            Self::ResultsDropped => ("results_dropped", "the history lacks tool results that the thread has heard"),
            Self::InstructionsChanged => ("instructions_changed", "the instructions have changed"),
            Self::MetadataChanged => ("metadata_changed", "the vendor's metadata has changed"),
            Self::UnknownReply => (
                "unknown_reply",
                "no turn for this chat id or user has ended as this history does: it was changed, has expired, or came \
                 from elsewhere",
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

    fn remedy(self) -> Option<&'static str> {
        match self {
            Self::SideRequest => Some("if it is the chat's own turn, continue with previous_response_id"),
            Self::Branched => Some("if the other turn was a side request, send that with x-bridge-thread: detached"),
            Self::Shortened => Some("set history = \"tolerant\" on the model"),
            Self::ContextDropped | Self::ResultsDropped | Self::InstructionsChanged | Self::MetadataChanged => {
                Some("send x-bridge-chat, and do not set history = \"exact\"")
            }
            Self::UnknownReply => Some("if the application shortens what it replays, send x-bridge-chat"),
            Self::SharedHistory | Self::OwnerUnknown => Some("send x-bridge-chat with a different id for each chat"),
            Self::OtherChat => Some("send the same x-bridge-chat on every turn of a chat"),
            Self::OtherEndUser => Some("send the same values on every turn of a chat"),
            Self::Detached
            | Self::OtherChoice
            | Self::Edited
            | Self::OtherDestination
            | Self::OtherBackend
            | Self::Interrupted
            | Self::NoThreadLeft
            | Self::LostByVendor
            | Self::OldFormat => None,
        }
    }
}
