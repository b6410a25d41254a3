//! What a vendor attached to a reply, and wants back with it. The serialized form is part of the store's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Item, Phase, TurnId};

/// Fields that mean something only to the vendor that wrote them, such as a signature.
pub(crate) type VendorFields = Map<String, Value>;

/// The states of a history's replies, by the turn that made each.
pub(crate) type ReplyStates = BTreeMap<TurnId, ReplyState>;

/// All of one reply that a client may fail to bring back.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReplyState {
    /// The backend and target that made it. It goes to no other.
    pub(crate) owner_tag: String,
    pub(crate) reasoning: Vec<Item>,
    /// The phase of its last message.
    pub(crate) phase: Option<Phase>,
    /// The fields on its message.
    pub(crate) fields: VendorFields,
    pub(crate) calls: Vec<CallState>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CallState {
    /// The id that the client got.
    pub(crate) call_id: String,
    pub(crate) vendor_id: Option<String>,
    pub(crate) fields: VendorFields,
}

impl ReplyState {
    pub(crate) fn call(&self, call_id: &str) -> Option<&CallState> {
        self.calls.iter().find(|call| call.call_id == call_id)
    }
}
