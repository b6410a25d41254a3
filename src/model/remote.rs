//! What a vendor keeps on the bridge's behalf. The serialized form is part of the store's format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RemoteKind {
    Conversation,
    Upload,
    Contact,
}

impl RemoteKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Conversation => "conversation",
            Self::Upload => "upload",
            Self::Contact => "contact",
        }
    }
}
