//! The bodies of the conversation routes.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::{Map, Value};

use super::fields::{self, Fields};
use super::{Input, request};
use crate::error::Error;

#[derive(Default)]
pub(crate) struct ConversationBody {
    pub(crate) metadata: Map<String, Value>,
    pub(crate) items: Option<Addition>,
}

pub(crate) struct Addition {
    pub(crate) input: Input,
    /// The ids that the client gave, by index.
    pub(crate) ids: HashMap<usize, String>,
}

impl ConversationBody {
    pub(crate) fn parse(body: &Bytes, bounds: request::Bounds) -> Result<Self, Error> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        let mut fields = Fields::of_body(body, bounds.nesting, &[])?;
        let items = fields.nested("items", |items| {
            let mut ids = HashMap::new();
            fields::each(items, |index, item| {
                Fields::of(item)?.optional("id").map(|id| ids.extend(id.map(|id| (index, id))))
            })?;
            match Input::parse(items, body, bounds.items)? {
                input if input.compacts => {
                    Err(Error::unsupported("", "a compaction_trigger belongs in a turn's input"))
                }
                input => Ok(Addition { input, ids }),
            }
        })?;
        Ok(Self { metadata: fields.nested("metadata", request::metadata)?.unwrap_or_default(), items })
    }
}
