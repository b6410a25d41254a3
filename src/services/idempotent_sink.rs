//! The sink of a turn that has an `Idempotency-Key`.

use std::sync::Arc;

use async_trait::async_trait;

use super::{IdempotencyLock, Services};
use crate::engine::{Engine, Sink};
use crate::model::{Error, EventSink, FinishedTurn, Tenant, TurnEvent, TurnFacts};
use crate::store::{Commit, EndUsers};

/// Commits a turn's answer under its key, and lets the turn finish without its client, who will ask again.
pub(crate) struct IdempotentSink {
    /// `None` once the client has left.
    client: Option<Box<dyn Sink>>,
    lock: IdempotencyLock,
    engine: Arc<Engine>,
    tenant: Tenant,
    end_users: EndUsers,
}

impl IdempotentSink {
    pub(crate) fn new(client: Box<dyn Sink>, lock: IdempotencyLock, engine: Arc<Engine>, tenant: Tenant) -> Self {
        Self { client: Some(client), lock, engine, tenant, end_users: EndUsers::default() }
    }
}

impl EventSink for IdempotentSink {
    fn event(&mut self, event: TurnEvent<'_>) {
        if let Some(client) = &mut self.client {
            client.event(event);
        }
    }
}

#[async_trait]
impl Sink for IdempotentSink {
    async fn flush(&mut self, facts: &TurnFacts) -> Result<(), Error> {
        if let Some(client) = &mut self.client
            && client.flush(facts).await.is_err()
        {
            self.client = None;
        }
        Ok(())
    }

    async fn closed(&mut self) -> Error {
        std::future::pending().await
    }

    fn has_idempotency_key(&self) -> bool {
        true
    }

    fn set_end_users(&mut self, end_users: EndUsers) {
        self.end_users = end_users;
    }

    async fn before_first_tool_call(&mut self) -> Result<(), Error> {
        let services = Services::new(&self.engine, &self.tenant);
        Ok(self.lock.mark_tool_call(services, &self.end_users).await?)
    }

    fn amend(&self, commit: Commit, turn: &FinishedTurn) -> Result<Commit, Error> {
        self.lock.answer_with_turn(commit, turn)
    }

    async fn end(self: Box<Self>, facts: &TurnFacts, ending: Result<&FinishedTurn, &Error>) {
        let Self { client, lock, engine, tenant, .. } = *self;
        match ending {
            Ok(_) => drop(lock),
            Err(_) => Services::new(&engine, &tenant).free_key(lock).await,
        }
        engine.store.flush_lock_releases().await;
        if let Some(client) = client {
            client.end(facts, ending).await;
        }
    }
}
