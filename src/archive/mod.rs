//! What clients do with stored things outside a turn. Knows nothing of vendors or HTTP.

mod conversations;
mod deletion;
mod items;
mod jobs;
mod receipts;

use serde_json::Value;

pub(crate) use self::jobs::{Recorder, Standing};
pub(crate) use self::receipts::{Claimed, Settlement, Ticket};
use crate::error::{Error, quoted};
use crate::id::{Tenant, TurnId};
use crate::responses::{Envelope, Finished, Paging, echo_tools};
use crate::store::{Commit, Record, Store, StoreError, Thread};

/// One tenant's share of the store.
#[derive(Clone, Copy)]
pub(crate) struct Archive<'a> {
    pub(crate) store: &'a dyn Store,
    pub(crate) tenant: &'a Tenant,
    /// Takes the threads that a change has set loose.
    pub(crate) retirer: &'a dyn Retirer,
}

pub(crate) trait Retirer: Sync {
    fn retire(&self, threads: Vec<Thread>);
}

impl Archive<'_> {
    pub(crate) async fn finished(self, record: Record) -> Result<Finished, Error> {
        let transcript = record.transcript.ok_or(StoreError::Gone)?;
        let mut lists = Vec::new();
        for digest in transcript.own_tools.into_iter().chain(record.carried.tools).chain(record.carried.loaded_tools) {
            lists.push(self.store.blob(self.tenant, digest).await?.ok_or(StoreError::Gone)?);
        }
        let instructions = match transcript.instructions {
            Some(digest) => self.store.blob(self.tenant, digest).await?,
            None => None,
        };
        let envelope = Envelope {
            id: record.id,
            created_at: transcript.created_at,
            conversation: Some(record.conversation),
            instructions: instructions.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            tools: echo_tools(&lists)?,
            settings: transcript.settings,
        };
        Ok(Finished { envelope, output: transcript.output, outcome: transcript.outcome })
    }

    /// Everything that the model had before it gave this response.
    pub(crate) async fn input_items(self, id: TurnId, paging: &Paging) -> Result<Value, Error> {
        let Some(record) = self.store.response(self.tenant, id).await? else {
            self.standing(id).await?;
            return Err(Error::invalid("", "a background response lists its input once it has finished"));
        };
        let mut items = self.items_through(id).await?;
        items.truncate(items.len().saturating_sub(record.transcript.map_or(0, |transcript| transcript.output.len())));
        self.page(&items, &items, paging).await
    }

    pub(crate) async fn commit(self, commit: Commit) -> Result<(), StoreError> {
        self.store.commit(self.tenant, commit).await.map(|threads| self.retirer.retire(threads))
    }
}

pub(crate) fn no_response(id: impl ToString) -> Error {
    Error::not_found(
        "",
        format!(
            "no response has the id {}; it may have expired or failed, or had store: false",
            quoted(&id.to_string())
        ),
    )
}
