//! One authenticated request, and its right to start a turn.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::HeaderMap;
use tokio::task::JoinHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::access::Account;
use super::body::Room;
use super::quota::Share;
use super::routes::HttpRequest;
use super::state::{Serving, State};
use crate::archive::{Archive, Ticket};
use crate::error::Error;
use crate::id::{RequestId, Tenant};
use crate::responses::Request;
use crate::sync::lock;
use crate::telemetry::TraceContext;
use crate::turn::{Bridge, Report, Sink, Turn};

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) state: Arc<State>,
    serving: Arc<Serving>,
    account: Arc<Account>,
    id: RequestId,
    trace: Option<TraceContext>,
}

/// What one turn occupies, from before its body is read until it ends.
pub(super) struct Seat {
    room: Room,
    _turns: [Share; 2],
    _work: TaskTrackerToken,
}

impl Caller {
    pub(super) fn of(state: &Arc<State>, headers: &HeaderMap, id: RequestId) -> Result<Self, Error> {
        let serving = state.serving();
        let account = serving.access.account(headers)?;
        Ok(Self { state: state.clone(), serving, account, id, trace: TraceContext::of(headers) })
    }

    pub(super) fn tenant(&self) -> &Tenant {
        &self.account.settings.tenant
    }

    /// Metrics name every model.
    pub(super) fn sees_all_models(&self) -> bool {
        self.account.settings.models.is_none()
    }

    pub(super) fn bridge(&self) -> &Bridge {
        &self.serving.bridge
    }

    pub(super) fn archive(&self) -> Archive<'_> {
        self.bridge().archive(self.tenant())
    }

    pub(super) fn room(&self) -> Room {
        Room::new(&self.state.bodies, self.bridge().limits)
    }

    pub(super) fn seat(&self) -> Result<Seat, Error> {
        let limit = self.bridge().limits.turns;
        let turn = self.state.turns.take_one(limit).ok_or_else(|| Error::overloaded("turns", limit))?;
        Ok(Seat { _turns: [turn, self.account.admit()?], room: self.room(), _work: self.state.work.token() })
    }

    /// Takes a seat, and then reads the request.
    pub(super) async fn admit(&self, http: HttpRequest) -> Result<(Seat, Box<Request>), Error> {
        let seat = self.seat()?;
        let (body, room) = seat.room.read(http).await?;
        Ok((Seat { room, ..seat }, self.parse(&body)?))
    }

    pub(super) fn parse(&self, body: &Bytes) -> Result<Box<Request>, Error> {
        let mut last_tools = lock(&self.account.last_tools);
        Request::parse(body, self.bridge().limits.bounds(), &mut last_tools)
    }

    /// For a turn that never started.
    pub(super) fn report_refusal(&self, error: &Error) {
        self.report().refuse(self.bridge(), error);
    }

    /// A turn is its own task, so that a client who leaves cannot interrupt a commit.
    pub(super) fn run(
        &self,
        request: Box<Request>,
        sink: impl Sink + 'static,
        ticket: Option<Ticket>,
        seat: Seat,
    ) -> JoinHandle<()> {
        let turn = Turn::run(self.serving.bridge.clone(), request, self.report(), sink, ticket);
        tokio::spawn(turn.map(|()| drop(seat)))
    }

    fn report(&self) -> Report {
        Report::new(self.id, self.tenant().clone(), self.trace.clone())
    }
}
