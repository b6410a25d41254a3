//! Owns a thread, from when a turn takes it until it is committed, returned or retired.

use std::sync::Arc;
use std::time::Duration;

use super::catalog::Vendor;
use super::history::TakenThread;
use super::plan::Plan;
use super::route::Route;
use super::{Engine, retirement};
use crate::model::{Error, Tenant};

/// Dropping the guard retires the vendor's conversation, since it may hold a message that no stored turn has.
pub(super) struct ThreadGuard {
    vendor: Arc<Vendor>,
    /// The stored thread that the turn continues, if any.
    taken: Option<TakenThread>,
    /// The state of the vendor's conversation, from when a message may have reached it.
    state: Option<String>,
}

impl ThreadGuard {
    /// Takes the free thread that has heard most of the turn's history. If there is none, the guard starts empty.
    pub(super) async fn take(engine: &Engine, plan: &Plan, route: &Route) -> Result<Self, Error> {
        let mut guard = Self::empty(route);
        if plan.keeps_thread(route) {
            let hold = guard.vendor.timeouts.overall + HOLD_MARGIN;
            guard.taken = plan.history.take_thread(engine.store.as_ref(), &plan.tenant, &route.scope, hold).await?;
        }
        Ok(guard)
    }

    /// Makes a guard for a conversation that the vendor has yet to open.
    pub(super) fn empty(route: &Route) -> Self {
        Self { vendor: route.serving_model.vendor.clone(), taken: None, state: None }
    }

    pub(super) fn taken(&self) -> Option<&TakenThread> {
        self.taken.as_ref()
    }

    /// Returns the state by which the vendor's conversation can be continued, if there is one.
    pub(super) fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// Notes where the vendor's conversation stands. A vendor that keeps none has nothing to note.
    pub(super) fn set_state(&mut self, state: String) {
        if self.vendor.backend.profile().remembers {
            self.state = Some(state);
        }
    }

    /// Frees a taken thread where it stood. Only for one that has provably heard nothing new.
    pub(super) async fn put_back(&mut self, engine: &Engine, tenant: &Tenant) -> Result<(), Error> {
        if let Some(taken) = self.taken.take() {
            engine.store.put_back(tenant, taken.thread.turn).await?;
            self.state = None;
        }
        Ok(())
    }

    /// Passes the conversation to another guard, for a message that will not be committed.
    pub(super) fn hand_over(&mut self, other: &mut Self) {
        other.state = self.state.take();
    }

    /// Gives the conversation up to the store, which now has its thread.
    pub(super) fn committed(mut self) {
        self.state = None;
    }

    /// Has the vendor delete the conversation. The turn may still be committed, but it leaves no thread.
    pub(super) fn retire(&mut self) {
        if let Some(state) = self.state.take() {
            retirement::retire(self.vendor.clone(), state);
        }
    }
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        self.retire();
    }
}

/// How long after the overall limit a taken thread counts as abandoned.
const HOLD_MARGIN: Duration = Duration::from_secs(120);
