//! Drives one turn: take a thread, send, verify, commit. Owns timers and cancellation, and knows no wire format.

mod attempt;
mod bridge;
mod caches;
mod commit;
mod compaction;
mod exchange;
mod explanation;
mod fallback;
mod fetcher;
mod files;
mod pacer;
mod plan;
mod promises;
mod report;
mod retirement;
mod route;
mod witness;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use bridge::Bridge;
pub(crate) use explanation::explain;
pub(crate) use report::Report;

use self::commit::Footing;
use self::exchange::Answer;
use self::pacer::Pacer;
use self::plan::{Plan, Prepared};
use self::route::Route;
use self::witness::Tapped;
use crate::archive::Ticket;
use crate::config::Pacing;
use crate::error::Error;
use crate::id::{Tenant, TurnId};
use crate::outcome::Outcome;
use crate::responses::{Emitter, Envelope, EventSink, Finished, Request, Response, echo_tools};
use crate::telemetry::{METRICS, TraceContext};

/// Where a turn's events go. A plain reply ignores them and keeps the ending.
pub(crate) trait Sink: EventSink + Send {
    /// Hands over the events so far. Until the first flush, a failure can still be reported as the reply's status.
    fn flush(&mut self, report: &Report) -> impl Future<Output = Result<(), Departed>> + Send;

    /// Completes when the client has gone.
    fn departed(&mut self) -> impl Future<Output = Departed> + Send;

    fn end(self, report: &Report, ending: Result<&Response<'_>, &Error>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Departed;

impl From<Departed> for Error {
    fn from(_: Departed) -> Self {
        Self::new(hyper::StatusCode::REQUEST_TIMEOUT, "client_departed", "the client left, or stopped reading")
    }
}

impl Error {
    /// Whether the turn ended for a reason that no other vendor could mend.
    fn is_interruption(&self) -> bool {
        matches!(self.code, "client_departed" | "shutting_down")
    }
}

pub(crate) struct Turn<S> {
    bridge: Arc<Bridge>,
    tenant: Tenant,
    sink: Tapped<S>,
    report: Report,
    /// Held until the turn has answered for its idempotency key.
    ticket: Option<Ticket>,
}

impl<S: Sink> Turn<S> {
    /// `report` has the trace context of the client's request.
    pub(crate) fn run(
        bridge: Arc<Bridge>,
        request: Box<Request>,
        mut report: Report,
        sink: S,
        ticket: Option<Ticket>,
    ) -> impl Future<Output = ()> {
        report.begin(&bridge, Some(&request));
        let (trace, tap, tenant) = (report.trace.clone(), report.tap.clone(), report.tenant.clone());
        let turn = Self { bridge, tenant, sink: Tapped(sink, tap.clone()), report, ticket };
        // Boxed at once, since each wrapper on the way to a task would copy its many kilobytes.
        tap.scope(TraceContext::scope(trace, Box::pin(turn.respond(request))))
    }

    async fn respond(self, request: Box<Request>) {
        let _stream = request.stream.then(|| METRICS.stream_opened());
        if !request.generate {
            return match warm_up(&self.bridge, &self.tenant, *request) {
                Ok(empty) => self.repeat(&empty).await,
                Err(error) => self.end(Err(&error)).await,
            };
        }
        match Plan::make(&self.bridge, &self.tenant, request).await {
            Ok(Prepared::New(plan, route, envelope)) => self.answer(plan, route, envelope).await,
            Ok(Prepared::Retry(finished)) => self.repeat(&finished).await,
            Err(error) => self.end(Err(&error)).await,
        }
    }

    async fn answer(mut self, plan: Box<Plan>, route: Arc<Route>, mut envelope: Box<Envelope>) {
        self.report.planned(envelope.id, plan.model.clone());
        let mut footing = match Footing::take(&self.bridge, &plan, &route).await {
            Ok(footing) => footing,
            Err(error) => {
                drop(plan);
                return self.end(Err(&error)).await;
            }
        };
        envelope.conversation = footing.placement.conversation;
        let mut emitter = Emitter::start(&envelope, &mut self.sink);
        let hold = if envelope.settings.background { Duration::ZERO } else { self.bridge.pacing.hold };
        let mut pacer = Pacer::new(
            &mut self.sink,
            &mut emitter,
            &mut self.report,
            Pacing { hold, ..self.bridge.pacing },
            &self.bridge.common.cut_off,
        );
        let committed = match fallback::answer(&self.bridge, &plan, route, &mut footing.taken, &mut pacer).await {
            Ok(answer) => Box::pin(footing.commit(&self.bridge, &plan, &envelope, answer, self.ticket.as_ref())).await,
            Err(error) => Err(error),
        };
        // The leases end here, before the client can learn that the turn has.
        drop((pacer, plan, footing));
        match committed {
            Ok(Answer { output, outcome, .. }) => {
                self.ticket = None;
                self.report.answered(outcome);
                let response = emitter.complete(&output, outcome, &mut self.sink);
                self.end(Ok(&response)).await;
            }
            Err(error) => {
                emitter.fail(&error, &mut self.sink);
                self.end(Err(&error)).await;
            }
        }
    }

    async fn repeat(mut self, finished: &Finished) {
        self.report.repeated(finished.envelope.id);
        let response = Emitter::repeat(finished, &mut self.sink);
        self.end(Ok(&response)).await;
    }

    async fn end(self, ending: Result<&Response<'_>, &Error>) {
        if let Some(ticket) = self.ticket {
            Box::pin(self.bridge.archive(&self.tenant).give_up(ticket)).await;
        }
        self.bridge.store.settle().await;
        self.report.publish(&self.bridge, ending.err());
        self.sink.end(&self.report, ending).await;
    }
}

/// The empty response to `generate: false`. No vendor is called, and nothing is stored.
fn warm_up(bridge: &Bridge, tenant: &Tenant, request: Request) -> Result<Finished, Error> {
    let model = bridge.catalog.model(tenant, &request.settings.model)?;
    let lists: Vec<_> = model.client_tools.iter().chain(&request.tools).map(|list| list.bytes.clone()).collect();
    let (id, tools) = (TurnId::mint(), echo_tools(&lists).map_err(|error| error.within("tools"))?);
    let Request { instructions, settings, .. } = request;
    let envelope = Envelope { id, created_at: id.minted_at(), conversation: None, instructions, tools, settings };
    Ok(Finished { envelope, output: Vec::new(), outcome: Outcome { at: id.minted_at(), ..Outcome::default() } })
}
