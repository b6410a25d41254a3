//! Answers that need no vendor: a stored turn, and the empty answer to a warm-up.

use std::sync::Arc;

use super::state::Engine;
use crate::config::UsageMode;
use crate::model::{Error, FinishedTurn, Outcome, Tenant, TurnHeader, TurnId, TurnRequest, Usage};
use crate::store::{Record, StoreError};
use crate::tools::plain_functions_in;

impl Engine {
    /// Loads what a record refers to, so that its answer can be sent again.
    pub(crate) async fn finished_turn(&self, tenant: &Tenant, record: Record) -> Result<FinishedTurn, Error> {
        let content = record.content.ok_or(StoreError::Gone)?;
        let model_tools = match content.model_tools {
            Some(digest) => Some(self.store.required_blob(tenant, digest).await?),
            None => None,
        };
        let mut tool_lists = Vec::new();
        for digest in record.inherited.tools.into_iter().chain(record.inherited.loaded_tools) {
            tool_lists.push(self.store.required_blob(tenant, digest).await?);
        }
        let instructions = match content.instructions {
            Some(digest) => self.store.blob(tenant, digest).await?,
            None => None,
        };
        let header = TurnHeader {
            id: record.id,
            created_at: content.created_at,
            conversation: Some(record.conversation),
            instructions: instructions.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            tools: plain_functions_in(model_tools.as_ref(), &tool_lists)?,
            settings: content.settings,
        };
        Ok(FinishedTurn { header: Arc::new(header), output: content.output, outcome: content.outcome })
    }
}

/// Makes the empty answer to a warm-up. Nothing is stored, and no tokens are spent.
pub(super) async fn warm_up(engine: &Engine, tenant: &Tenant, request: TurnRequest) -> Result<FinishedTurn, Error> {
    let model = engine.catalog.model(tenant, &request.settings.model).await?;
    let model_tools = model.client_tools.as_ref().map(|list| &list.bytes);
    let tools = request.tools.map(|list| list.bytes);
    let id = TurnId::mint();
    let header = TurnHeader {
        id,
        created_at: id.minted_at(),
        conversation: None,
        instructions: request.instructions,
        tools: plain_functions_in(model_tools, tools.as_slice()).map_err(|error| error.within("tools"))?,
        settings: request.settings,
    };
    let usage = (model.settings.usage == UsageMode::Estimated).then(Usage::default);
    let outcome = Outcome { at: id.minted_at(), usage, ..Outcome::default() };
    Ok(FinishedTurn { header: Arc::new(header), output: Vec::new(), outcome })
}
