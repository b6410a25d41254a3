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
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReplyState {
    /// The backend and target that made it. It goes to no other.
    pub(crate) owner_tag: String,
    pub(crate) reasoning: Vec<Item>,
    /// The phase of its last message.
    pub(crate) phase: Option<Phase>,
    /// The fields on its message.
    pub(crate) fields: VendorFields,
    /// In the order in which the model made them.
    pub(crate) calls: Vec<CallState>,
    /// The turn's earlier replies, whose calls the bridge has answered itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_rounds: Vec<ReplyState>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CallState {
    /// The id that the client got.
    pub(crate) call_id: String,
    pub(crate) vendor_id: Option<String>,
    pub(crate) fields: VendorFields,
}

impl ReplyState {
    /// Returns the state of the turn's reply that made this call.
    pub(crate) fn round_with(&self, call_id: &str) -> Option<&Self> {
        [self].into_iter().chain(&self.earlier_rounds).find(|round| round.call(call_id).is_some())
    }

    pub(crate) fn call(&self, call_id: &str) -> Option<&CallState> {
        self.calls.iter().find(|call| call.call_id == call_id)
    }
}
