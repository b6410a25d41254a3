//! What is stored of a turn, as JSON. A change here must keep every released record readable.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ItemRange, Key, Label, Row, Store, StoreError, parse};
use crate::history::HistorySummary;
use crate::model::{ConversationId, Digest, Item, Outcome, Settings, Tenant, TurnId};

/// One turn: a parent pointer and what is new. It has all that the next turn needs, so no ancestor is read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) id: TurnId,
    pub(crate) history: TurnId,
    pub(crate) parent: Option<TurnId>,
    pub(crate) conversation: ConversationId,
    #[serde(rename = "position")]
    pub(crate) summary: HistorySummary,
    /// Format 1 had none, and the upgrade sets it.
    #[serde(rename = "place", default = "ItemRange::unknown")]
    pub(crate) item_range: ItemRange,
    #[serde(rename = "carried")]
    pub(crate) inherited: Inherited,
    /// Whether this turn and every ancestor has its content.
    #[serde(rename = "whole")]
    pub(crate) is_complete: bool,
    /// Whether clients cannot retrieve it: it was deleted, or only moved a conversation on under `store: false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) hidden: bool,
    /// Under `store: false` it is absent, or has only the items that were added to the conversation before.
    #[serde(rename = "transcript")]
    pub(crate) content: Option<TurnContent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TurnContent {
    /// Empty if the input is in chunks.
    pub(crate) input: Vec<Item>,
    /// The ids that some of the input had in its conversation, by index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) input_ids: Vec<(usize, String)>,
    pub(crate) output: Vec<Item>,
    pub(crate) created_at: u64,
    pub(crate) outcome: Outcome,
    pub(crate) instructions: Option<Digest>,
    /// The model's `client_tools` at the time.
    #[serde(rename = "own_tools", default, skip_serializing_if = "Option::is_none")]
    pub(crate) model_tools: Option<Digest>,
    /// The files that were downloaded for this turn. An earlier one may have brought their URLs, and not needed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fetched: Vec<Digest>,
    pub(crate) settings: Settings,
}

/// What a turn that continues by id inherits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inherited {
    /// The system and developer messages that open the history. Format 1 kept the later ones here too.
    #[serde(rename = "guidance")]
    pub(crate) system_messages: Option<Digest>,
    /// The last turn that brought later ones. Each such turn has a row for them, whose parent is the row before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) later_system_messages: Option<TurnId>,
    /// The request's `tools`.
    pub(crate) tools: Option<Digest>,
    /// The tool lists that input items brought.
    pub(crate) loaded_tools: Vec<Digest>,
    /// The vendor's own options, by the name of their request field.
    #[serde(rename = "extensions")]
    pub(crate) vendor_options: Map<String, Value>,
    /// The end users whom earlier turns have named and this one has not, latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_end_users: Vec<Label>,
    /// Stands for the person whose sessions at MCP servers the history has used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) session_owner: Option<Digest>,
}

impl Record {
    /// Sets the counts in its item range. Only for a record that still holds its input.
    pub(crate) fn with_item_counts(mut self) -> Self {
        if let Some(content) = &self.content {
            self.item_range.inputs = content.input.len();
            self.item_range.outputs = content.output.len();
        }
        self
    }

    /// Makes its own row, without any chunks.
    pub(crate) fn row(&self) -> Row {
        let parent = self.parent.map(Key::turn);
        let mut row = Row { parent, blobs: self.blobs().collect(), ..Row::new(Key::turn(self.id), self) };
        row.labels.extend(parent.map(Label::child_of));
        row.labels.extend(self.end_users());
        if let Some(TurnContent { input, input_ids, output, .. }) = &self.content {
            let given_ids = input_ids.iter().map(|(_, id)| id.as_str());
            let own_ids = input.iter().chain(output).filter_map(Item::own_id);
            row.labels.extend(given_ids.chain(own_ids).filter_map(|id| self.owner().label(id)));
        }
        row
    }

    /// Returns the digests of the blobs that its own row refers to.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = Digest> {
        let own = self.content.iter().flat_map(|content| {
            let files = content.input.iter().chain(&content.output).flat_map(Item::attachments).map(|file| file.digest);
            files.chain(content.fetched.iter().copied()).chain(content.instructions).chain(content.model_tools)
        });
        own.chain(self.inherited.blobs())
    }

    /// Returns the end users whose words its history holds.
    pub(crate) fn end_users(&self) -> Vec<Label> {
        let own = self.content.iter().flat_map(|content| Label::end_users(&content.settings));
        own.chain(self.inherited.earlier_end_users.iter().copied()).collect()
    }
}

impl Inherited {
    pub(super) fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.loaded_tools.iter().copied().chain(self.system_messages).chain(self.tools)
    }
}

impl Store {
    pub(crate) async fn turn(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        let Some(value) = self.value(tenant, Key::turn(id)).await? else { return Ok(None) };
        super::reads::charge_if_large(value.len()).await?;
        // A record that was unreadable when it was deleted has become null.
        parse(&value)
    }

    /// Returns a turn if a client may name it.
    pub(crate) async fn response(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        Ok(self.turn(tenant, id).await?.filter(|record| !record.hidden))
    }
}
