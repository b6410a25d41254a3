//! A change of tools and settings from some point of a history on. The serialized form is part of the store's format.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Blob, Error, Format};

/// It travels and is stored in the place of a tool list, so a later turn inherits it in order with those.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ConfigurationUpdate {
    /// An object with `add` and `remove`, or with `replace`.
    pub(crate) tools: Option<Box<RawValue>>,
    /// The keys of the `reasoning` option that it sets.
    pub(crate) reasoning: Map<String, Value>,
    pub(crate) format: Option<Format>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tagged {
    ConfigurationUpdate(ConfigurationUpdate),
}

impl ConfigurationUpdate {
    pub(crate) fn into_tool_list(self) -> Result<Blob, Error> {
        serde_json::to_vec(&Tagged::ConfigurationUpdate(self)).map(Blob::new).map_err(Error::internal)
    }

    /// Returns `None` for an ordinary tool list.
    pub(crate) fn of_tool_list(json: &[u8]) -> Option<Self> {
        let Tagged::ConfigurationUpdate(update) = serde_json::from_slice(json).ok()?;
        Some(update)
    }
}
