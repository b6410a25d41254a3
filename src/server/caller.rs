//! One authenticated request, and its right to start a turn.

use std::sync::Arc;
use std::time::Duration;

use hyper::{HeaderMap, StatusCode};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;

use super::routes::{Routes, Serving};
use crate::archive::{Archive, Ticket};
use crate::error::{Error, Retry};
use crate::id::{RequestId, Tenant};
use crate::responses::Request;
use crate::turn::{Bridge, Report, Sink, Turn};

#[derive(Clone)]
pub(super) struct Caller {
    routes: Arc<Routes>,
    serving: Arc<Serving>,
    tenant: Tenant,
    id: RequestId,
}

/// Room for one turn, from before its body is read until its last write.
pub(super) struct Seat {
    _permit: OwnedSemaphorePermit,
}

impl Caller {
    pub(super) fn of(routes: &Arc<Routes>, headers: &HeaderMap, id: RequestId) -> Result<Self, Error> {
        let serving = routes.serving();
        Ok(Self { routes: routes.clone(), tenant: serving.access.tenant(headers)?, serving, id })
    }

    pub(super) fn bridge(&self) -> &Bridge {
        &self.serving.bridge
    }

    pub(super) fn archive(&self) -> Archive<'_> {
        self.bridge().archive(&self.tenant)
    }

    pub(super) fn seat(&self) -> Result<Seat, Error> {
        self.routes.open_turns.clone().try_acquire_owned().map(|_permit| Seat { _permit }).map_err(|_| {
            Error::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "overloaded",
                format!("{MAX_OPEN_TURNS} turns are running already"),
            )
            .retry(Retry::After(Duration::from_secs(1)))
        })
    }

    /// For a turn that never started.
    pub(super) fn log_refusal(&self, error: &Error) {
        Report::new(self.id, self.tenant.clone()).log(Some(error));
    }

    /// A turn is its own task, so that a client who leaves cannot interrupt a commit. The handle gives the seat back.
    pub(super) fn run(
        &self,
        request: Request,
        sink: impl Sink + 'static,
        ticket: Option<Ticket>,
        seat: Seat,
    ) -> JoinHandle<Seat> {
        let turn = Turn::new(self.serving.bridge.clone(), self.tenant.clone(), self.id, sink, ticket);
        tokio::spawn(async move {
            turn.run(request).await;
            seat
        })
    }
}

pub(super) const MAX_OPEN_TURNS: usize = 10_000;
