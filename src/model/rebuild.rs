//! Why a history that the model has spoken in gets a new vendor conversation.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RebuildReason {
    Detached,
    SideRequest,
    Branched,
    Interrupted,
    NoThreadLeft,
    UnknownReply,
    OneReply,
    SharedReply,
    Edited,
    Shortened,
    InstructionsChanged,
    MetadataChanged,
    OtherChat,
    OtherEndUser,
    OtherDestination,
    LostByVendor,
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

    fn name_and_cause(self) -> (&'static str, &'static str) {
        match self {
            Self::Detached => ("detached", "the request has x-bridge-thread: detached"),
            Self::SideRequest => ("side_request", "its instructions are unlike any that the chat's thread has heard"),
            Self::Branched => (
                "branched",
                "another turn has already gone on from the same response, as after a regenerate, or its thread has \
                 been retired",
            ),
            Self::Interrupted => ("interrupted", "an earlier turn from here failed, was stopped or is still running"),
            Self::NoThreadLeft => (
                "no_thread_left",
                "the last reply left no thread that still stands: it failed, was stopped or cut at a stop sequence, or \
                 came from another backend",
            ),
            Self::UnknownReply => (
                "unknown_reply",
                "the last reply has no id of this bridge, and no thread of this chat or user has ended with it: it \
                 was edited, has expired, or came from elsewhere, or the chat id or user has changed",
            ),
            Self::OneReply => (
                "one_reply",
                "no free thread has exactly this history, these instructions and these tool servers, and one reply with \
                 no id of this bridge does not prove whose thread it is",
            ),
            Self::SharedReply => (
                "shared_reply",
                "no free thread has exactly this history, and more than one has ended with the same reply",
            ),
            Self::Edited => ("edited", "the history was edited since the thread heard it"),
            Self::Shortened => ("shortened", "the history was edited, and is shorter than the thread heard it"),
            Self::InstructionsChanged => {
                ("instructions_changed", "the instructions or the vendor's metadata have changed on this thread")
            }
            Self::MetadataChanged => ("metadata_changed", "most of the vendor's metadata has changed"),
            Self::OtherChat => ("other_chat", "the thread belongs to another chat id"),
            Self::OtherEndUser => ("other_end_user", "user, safety_identifier or prompt_cache_key changed"),
            Self::OtherDestination => {
                ("other_destination", "the backend, the target, a restriction or the access of a tool changed")
            }
            Self::LostByVendor => {
                ("lost_by_vendor", "the vendor has lost its conversation, or that cannot take this turn")
            }
        }
    }

    fn remedy(self) -> Option<&'static str> {
        match self {
            Self::SideRequest => Some("if it is the chat's own turn, continue with previous_response_id"),
            Self::Branched => Some("if the other turn was a side request, send that with x-bridge-thread: detached"),
            Self::OneReply => Some("send x-bridge-chat or user, and leave history at \"tolerant\""),
            Self::SharedReply => Some("send x-bridge-chat with a different id for each chat"),
            Self::Shortened | Self::InstructionsChanged => Some("set history = \"tolerant\" on the model"),
            Self::MetadataChanged => Some("keep most of it the same, or continue with previous_response_id"),
            Self::OtherChat => Some("send the same x-bridge-chat on every turn of a chat"),
            Self::OtherEndUser => Some("send the same values on every turn of a chat"),
            Self::Detached
            | Self::Interrupted
            | Self::NoThreadLeft
            | Self::UnknownReply
            | Self::Edited
            | Self::OtherDestination
            | Self::LostByVendor => None,
        }
    }
}
