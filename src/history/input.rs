//! An item on its way into a history, with where it came from.

use crate::model::{Error, Item};

pub(crate) struct InputItem {
    pub(crate) source: ItemSource,
    pub(crate) item: Item,
}

#[derive(Clone)]
pub(crate) enum ItemSource {
    /// The request has it at this index.
    Request(usize),
    /// It was added to a conversation under this id, and no turn has taken it yet.
    Pending(String),
    /// An earlier turn of the conversation holds it.
    Stored,
}

impl ItemSource {
    /// Points an error about an item at the field that brought the item.
    pub(super) fn locate(&self, error: Error) -> Error {
        match self {
            Self::Request(index) => error.within(format!("input[{index}]")),
            Self::Pending(_) | Self::Stored => error.at("conversation"),
        }
    }
}

/// Removes all that a compaction's summary has replaced. System messages are not summarized, and stay.
pub(crate) fn drop_replaced<T>(entries: &mut Vec<T>, item_of: impl Fn(&T) -> &Item) {
    let Some(summary) = entries.iter().rposition(|entry| item_of(entry).replaces_history()) else { return };
    let rest = entries.split_off(summary);
    entries.retain(|entry| item_of(entry).as_system_message().is_some());
    entries.extend(rest);
}
