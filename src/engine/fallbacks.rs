//! Chooses which model's vendor a turn asks next: the requested one and then its fallbacks, with those that cool down
//! last.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;

use super::context::VendorContext;
use super::prepare::{Plan, Route};
use super::state::Engine;
use crate::catalog::{Failure, Model, Permit};
use crate::model::{Error, ErrorKind, Usage};
use crate::observe::TurnReport;
use crate::vendors::{Delivery, Fault};

/// The models that have yet to be tried.
pub(super) struct Candidates<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    /// The route to the requested model. Making it has checked the request, whoever answers.
    pub(super) requested: Arc<Route>,
    waiting: VecDeque<&'a Arc<Model>>,
    /// Those that were passed over since their backends cool down.
    cooling: VecDeque<&'a Arc<Model>>,
    /// The client gets this if nobody answers.
    error_of_requested: Option<Error>,
    /// The sum of what the models that failed have reported.
    pub(super) failed_usage: Option<Usage>,
}

/// A model that may be asked now.
pub(super) struct Candidate {
    route: Arc<Route>,
    permit: Permit,
}

/// One model's try at the turn.
pub(super) struct Attempt {
    pub(super) route: Arc<Route>,
    pub(super) context: VendorContext,
    /// When the vendor's time for the whole turn is over.
    pub(super) deadline: Instant,
    /// The sum of what the vendor has reported.
    pub(super) usage: Option<Usage>,
    _permit: Permit,
}

impl<'a> Candidates<'a> {
    pub(super) async fn new(engine: &'a Engine, plan: &'a Plan) -> Result<Self, Error> {
        let requested = Route::make(engine, plan, plan.model.clone()).await?;
        let fallbacks = plan.model.settings.fallbacks.iter().filter_map(|name| engine.catalog.named(name));
        let waiting = [&plan.model].into_iter().chain(fallbacks).collect();
        Ok(Self {
            engine,
            plan,
            requested,
            waiting,
            cooling: VecDeque::new(),
            error_of_requested: None,
            failed_usage: None,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.cooling.is_empty()
    }

    /// Returns the next model that can serve the request, or else the error for the client.
    pub(super) async fn next(&mut self, report: &TurnReport) -> Result<Candidate, Error> {
        while let Some((model, permit)) = self.next_model(report) {
            match self.route_to(model).await {
                Ok(route) => return Ok(Candidate { route, permit }),
                Err(error) => self.give_up(model, error, report)?,
            }
        }
        Err(self.error_of_requested.take().unwrap_or_else(|| Error::internal("no model was tried")))
    }

    /// Opens this model's context, or else that of the next one whose vendor finds the end user's contact.
    pub(super) async fn open(&mut self, mut candidate: Candidate, report: &TurnReport) -> Result<Attempt, Error> {
        loop {
            let Candidate { route, permit } = candidate;
            let model = &route.serving_model;
            let started = Instant::now();
            let fault = match VendorContext::open(self.engine, self.plan, &route).await {
                Ok(context) => {
                    let deadline = Instant::now() + model.vendor.timeouts.overall;
                    return Ok(Attempt { route, context, deadline, usage: None, _permit: permit });
                }
                Err(error) => Fault::refused(error),
            };
            note_failure(model, started, &fault, report);
            self.give_up(model, fault.error, report)?;
            candidate = Box::pin(self.next(report)).await?;
        }
    }

    /// Notes that a model has failed. Passes the error on if no other model may take over after it.
    pub(super) fn give_up(&mut self, model: &Model, error: Error, report: &TurnReport) -> Result<(), Error> {
        let is_requested = self.is_requested(model);
        // A fallback that refuses the request may only lack something that the next one has.
        let may_go_on = if is_requested { error.kind.is_vendor_failure() } else { !ends_the_turn(&error) };
        if !may_go_on || self.plan.model.settings.fallbacks.is_empty() {
            return Err(error);
        }
        report.passed_over(&model.name, &error);
        if is_requested {
            self.error_of_requested = Some(error);
        }
        Ok(())
    }

    fn next_model(&mut self, report: &TurnReport) -> Option<(&'a Arc<Model>, Permit)> {
        while let Some(model) = self.waiting.pop_front() {
            if let Some(permit) = model.permit() {
                return Some((model, permit));
            }
            if !self.is_empty() {
                report.skipped(&model.name, &model.vendor.name);
            }
            self.cooling.push_back(model);
        }
        // Only models that cool down are left, so the first of those is asked anyway.
        Some((self.cooling.pop_front()?, Permit::default()))
    }

    async fn route_to(&self, model: &Arc<Model>) -> Result<Arc<Route>, Error> {
        let route = if self.is_requested(model) {
            self.requested.clone()
        } else {
            Box::pin(Route::of_fallback(self.engine, self.plan, model.clone(), &self.requested)).await?
        };
        if route.offer.has_tools() {
            model.check_takes_tools().await?;
        }
        let identity = self.plan.identity;
        let names_person = identity.names_user || identity.chat.is_some();
        if names_person || self.engine.catalog.is_shared_by_tenants(&self.plan.model) {
            model.check_separates_end_users(&route.vendor_options).await?;
        }
        Ok(route)
    }

    fn is_requested(&self, model: &Model) -> bool {
        model.name == self.plan.model.name
    }
}

/// Tells a model's backend how a request has failed that was sent at `started`.
pub(super) fn note_failure(model: &Model, started: Instant, fault: &Fault, report: &TurnReport) {
    let failure = Failure { error: &fault.error, retry_after: fault.retry_after, started, ended: Instant::now() };
    // A vendor that has lost one conversation is asked again at once.
    if fault.delivery != Delivery::ThreadLost
        && let Some(wait) = model.note_failure(&failure)
    {
        report.cooled_down(&model.vendor.name, wait);
    }
}

fn ends_the_turn(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::ClientDeparted | ErrorKind::ShuttingDown | ErrorKind::EndUserErased)
}
