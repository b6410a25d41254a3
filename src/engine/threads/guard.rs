//! Owns a thread, from when a turn takes it until it is committed, returned or retired.

use std::sync::Arc;
use std::time::Duration;

use super::TakenThread;
use super::search::Search;
use crate::engine::catalog::Vendor;
use crate::engine::history::ThreadPlace;
use crate::engine::plan::Plan;
use crate::engine::route::Route;
use crate::engine::{Engine, retirement};
use crate::model::{Error, RebuildReason, RemoteKind, Tenant};
use crate::store::{Remote, Store};

/// Dropping the guard retires the vendor's conversation, since it may hold a message that no stored turn has.
pub(in crate::engine) struct ThreadGuard {
    vendor: Arc<Vendor>,
    store: Store,
    tenant: Tenant,
    /// The stored thread that the turn continues, if any.
    taken: Option<Arc<TakenThread>>,
    /// Why the search found no thread, if it found none.
    rebuild_reason: Option<RebuildReason>,
    /// The state of the vendor's conversation, from when a message may have reached it.
    state: Option<String>,
}

impl ThreadGuard {
    /// Takes the free thread that has heard most of the turn's history. If there is none, the guard starts empty.
    pub(in crate::engine) async fn take(engine: &Engine, plan: &Plan, route: &Route) -> Result<Self, Error> {
        let mut guard = Self::empty(engine, plan, route);
        if plan.thread_hints.is_detached {
            guard.rebuild_reason = Some(RebuildReason::Detached);
        } else if plan.keeps_thread(route) {
            let search = Search { store: &engine.store, plan, scope: &route.scope };
            match search.take(guard.vendor.timeouts.overall + HOLD_MARGIN).await? {
                Ok(taken) => guard.taken = Some(Arc::new(taken)),
                Err(reason) => guard.rebuild_reason = Some(reason),
            }
        }
        // Taking a thread is a write, and has shown as much.
        let will_write = plan.settings.store || plan.keeps_thread(route);
        if will_write && guard.taken.is_none() {
            engine.store.check_writable(&plan.tenant).await?;
        }
        Ok(guard)
    }

    /// Makes a guard for a conversation that the vendor has yet to open.
    pub(in crate::engine) fn empty(engine: &Engine, plan: &Plan, route: &Route) -> Self {
        Self {
            vendor: route.serving_model.vendor.clone(),
            store: engine.store.clone(),
            tenant: plan.tenant.clone(),
            taken: None,
            rebuild_reason: None,
            state: None,
        }
    }

    pub(in crate::engine) fn taken(&self) -> Option<&Arc<TakenThread>> {
        self.taken.as_ref()
    }

    pub(in crate::engine) fn rebuild_reason(&self) -> Option<RebuildReason> {
        self.rebuild_reason
    }

    /// Returns what the search has shown about the turn's place in its history.
    pub(in crate::engine) fn place(&self) -> ThreadPlace {
        match (&self.taken, self.rebuild_reason) {
            (Some(taken), _) => ThreadPlace::After(taken.thread.turn, taken.boundary),
            (None, Some(RebuildReason::Detached | RebuildReason::SideRequest)) => ThreadPlace::Beside,
            (None, _) => ThreadPlace::Unknown,
        }
    }

    /// Returns the state by which the vendor's conversation can be continued, if there is one.
    pub(in crate::engine) fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// Notes where the vendor's conversation stands. A vendor that keeps none has nothing to note.
    pub(in crate::engine) fn set_state(&mut self, state: String) {
        if self.vendor.backend.profile().remembers {
            self.state = Some(state);
        }
    }

    /// Frees a taken thread where it stood. Only for one that has provably heard nothing new.
    pub(in crate::engine) async fn put_back(&mut self) -> Result<(), Error> {
        if let Some(taken) = self.taken.take() {
            self.store.put_back(&self.tenant, &taken.thread).await?;
            self.state = None;
        }
        Ok(())
    }

    /// Passes the conversation to another guard, for a message that will not be committed.
    pub(in crate::engine) fn hand_over(&mut self, other: &mut Self) {
        other.state = self.state.take();
    }

    /// Gives the conversation up to the store, which now has its thread.
    pub(in crate::engine) fn committed(mut self) {
        self.state = None;
    }

    /// Has the vendor delete the conversation. The turn may still be committed, but it leaves no thread.
    pub(in crate::engine) fn retire(&mut self) {
        let kind = RemoteKind::Conversation;
        if let Some(state) = self.state.take().filter(|_| self.vendor.backend.can_delete(kind)) {
            let remote = Remote { backend: self.vendor.name.clone(), kind, state };
            retirement::retire(self.store.clone(), self.tenant.clone(), self.vendor.clone(), remote);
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
