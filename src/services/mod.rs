//! What clients do with stored things outside a turn: read, edit and delete them, run jobs, and repeat requests.
//!
//! Knows no wire format.

mod conversations;
mod deletion;
mod erasure;
mod export;
mod files;
mod footprint;
mod idempotency;
mod idempotent_sink;
mod job_sink;
mod jobs;
mod listing;
mod paging;
mod rewind;

pub(crate) use self::conversations::{ConversationInfo, NewItems};
pub(crate) use self::export::{Export, Exported, ExportedResponse};
pub(crate) use self::idempotency::{Claimed, IdempotencyLock};
pub(crate) use self::idempotent_sink::IdempotentSink;
pub(crate) use self::job_sink::{JobEncoder, JobSink, JobStart};
pub(crate) use self::jobs::{END_OF_LOG, JobFailure, JobStatus, StopReason};
pub(crate) use self::paging::{ItemPage, Paging, ShownItem};
use crate::engine::Engine;
use crate::model::{Error, Tenant, quoted};
use crate::store::{Commit, Store, StoreError};

/// The services, for one tenant.
#[derive(Clone, Copy)]
pub(crate) struct Services<'a> {
    engine: &'a Engine,
    store: &'a Store,
    tenant: &'a Tenant,
}

impl<'a> Services<'a> {
    pub(crate) fn new(engine: &'a Engine, tenant: &'a Tenant) -> Self {
        Self { engine, store: &engine.store, tenant }
    }

    /// Returns the same services on another handle of the store.
    pub(crate) fn with_store(self, store: &'a Store) -> Self {
        Self { store, ..self }
    }

    async fn commit(self, commit: Commit) -> Result<(), StoreError> {
        self.store.commit(self.tenant, commit).await
    }
}

pub(crate) fn no_response(id: impl ToString) -> Error {
    let id = quoted(&id.to_string());
    Error::not_found("", format!("no response has the id {id}; it may have expired or failed, or had store: false"))
}
