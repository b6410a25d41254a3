//! The parts of a request that decide which thread it may continue.

use serde::{Deserialize, Serialize};

use super::evidence::HistoryMode;
use super::instructions::Instructions;
use super::timeline::History;
use crate::model::Digest;

pub(crate) struct ThreadRequest<'a> {
    pub(crate) history: &'a History,
    pub(crate) instructions: &'a Instructions,
    pub(crate) identity: Identity,
    pub(crate) destination: Destination,
    /// Whether it asks for a summary of the history. Clients leave their instructions out then.
    pub(crate) is_compaction: bool,
}

/// Whom a request says that it is for, and whom it asks.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    /// The fields by which an application tells its end users apart.
    pub(crate) end_user: Digest,
    /// Whether one of them is meant to name a person.
    pub(crate) names_user: bool,
    pub(crate) chat: Option<Digest>,
    /// The name of the model that it asks for.
    pub(crate) model: u64,
    /// The model's `history` setting, which decides how far the request may differ from a thread.
    pub(crate) mode: Option<HistoryMode>,
}

/// Where a request's messages go, as digests. Part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Destination {
    /// The backend and the target.
    pub(crate) target: u64,
    /// The vendor's options that decide what it may show.
    pub(crate) restriction: u64,
    /// What the vendor is told about the user.
    pub(crate) metadata: u64,
    /// The MCP servers of the turn, with their credentials.
    pub(crate) tool_access: u64,
}
