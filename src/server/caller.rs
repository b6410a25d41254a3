//! One authenticated request, and its right to start a turn.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::HeaderMap;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::account::Account;
use super::body::{BodyReader, admit_json};
use super::headers::{thread_hints, vendor_options};
use super::state::{Serving, State};
use super::{HttpRequest, inspect};
use crate::config::Limits;
use crate::engine::{Engine, Sink};
use crate::json::JsonBody;
use crate::model::{Error, RequestId, RequestOptions, Tenant, ThreadHints, TurnRequest};
use crate::observe::{Recorder, RequestContext, TraceContext, TurnReport};
use crate::quota::memory::Budget;
use crate::quota::{Allowance, Share};
use crate::services::Services;

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) state: Arc<State>,
    serving: Arc<Serving>,
    account: Arc<Account>,
    context: RequestContext,
    thread_hints: ThreadHints,
    /// The vendors' options that came in headers.
    header_options: RequestOptions,
    /// The model that the path has named, as Azure's clients do. It wins over the body's.
    deployment: Option<String>,
    /// The memory that the request and its turn hold.
    pub(super) budget: Budget,
}

/// What one turn occupies, from before its body is read until it ends.
pub(crate) struct TurnPermit {
    _of_process: Share,
    _of_tenant: Share,
    _work: TaskTrackerToken,
}

impl Caller {
    /// Finds the tenant that the headers stand for, under the configuration that is in force now.
    pub(crate) fn authenticate(state: &Arc<State>, headers: &HeaderMap, id: RequestId) -> Result<Self, Error> {
        let serving = state.serving();
        let account = serving.access.account(headers, &serving.cors_origins)?;
        let observers = &serving.engine.observers;
        let trace = TraceContext::of_request(headers, observers.traces.as_ref());
        let context =
            RequestContext { id, tenant: account.settings.tenant.clone(), trace, recorder: observers.recorder(id) };
        inspect::record::headers(&context.recorder, headers);
        let budget = Budget::new(&memory_allowance(state, &serving, &account));
        Ok(Self {
            state: state.clone(),
            serving,
            account,
            context,
            thread_hints: thread_hints(headers)?,
            header_options: vendor_options(headers)?,
            deployment: None,
            budget,
        })
    }

    pub(crate) fn tenant(&self) -> &Tenant {
        &self.context.tenant
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.context.recorder
    }

    pub(super) fn sees_all_models(&self) -> bool {
        self.engine().catalog.allows_all_models(self.tenant())
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.serving.engine
    }

    pub(crate) fn services(&self) -> Services<'_> {
        Services::new(self.engine(), self.tenant())
    }

    /// Returns the tenant's right to memory.
    pub(crate) fn memory_allowance(&self) -> Allowance {
        memory_allowance(&self.state, &self.serving, &self.account)
    }

    /// Opens a budget for something that outlasts this request.
    pub(crate) fn new_budget(&self) -> Budget {
        Budget::new(&self.memory_allowance())
    }

    /// Goes on with the budget that a WebSocket message has been charged to.
    pub(crate) fn with_budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Returns the caller of one more turn for this request, which has its own copy of the body.
    pub(crate) fn for_another_turn(&self, body_size: usize) -> Result<Self, Error> {
        let budget = self.new_budget();
        budget.charge(2 * body_size)?;
        Ok(Self { budget, ..self.clone() })
    }

    pub(crate) fn with_deployment(self, model: String) -> Self {
        Self { deployment: Some(model), ..self }
    }

    pub(crate) fn deployment(&self) -> Option<&str> {
        self.deployment.as_deref()
    }

    pub(super) fn admit_connection(&self) -> Result<Share, Error> {
        let limit = self.engine().limits.connections;
        let allowance = self.account.allowance(&self.state.pools, |pools| &pools.connections, limit);
        allowance.take_one().ok_or_else(|| Error::overloaded("connections", limit))
    }

    /// Counts a turn against the limits of the process and of the tenant.
    pub(crate) fn admit_turn(&self) -> Result<TurnPermit, Error> {
        let limit = self.engine().limits.turns;
        let allowance = self.account.allowance(&self.state.pools, |pools| &pools.turns, limit);
        let of_process = allowance.take_one().ok_or_else(|| Error::overloaded("turns", limit))?;
        let of_tenant = self.account.admit()?;
        Ok(TurnPermit { _of_process: of_process, _of_tenant: of_tenant, _work: self.state.work.token() })
    }

    /// Admits a turn, and only then reads its body.
    pub(crate) async fn read_turn(&self, request: HttpRequest) -> Result<(Bytes, TurnPermit), Error> {
        let permit = self.admit_turn()?;
        Ok((self.read_body(request).await?, permit))
    }

    /// Parses a body with `parse`, once it has proved to be JSON within the limits.
    pub(crate) async fn parse_json<T>(
        &self,
        body: Bytes,
        parse: fn(&JsonBody<'_>, &Limits) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let limits = &self.engine().limits;
        parse(&admit_json(&body, limits).await?, limits)
    }

    pub(crate) async fn read_body(&self, request: HttpRequest) -> Result<Bytes, Error> {
        BodyReader { budget: self.budget.clone(), limits: self.engine().limits }.read(request).await
    }

    /// Starts the report of a request for embeddings.
    pub(crate) fn report_embeddings(&self) -> TurnReport {
        TurnReport::of_embeddings(self.context.clone())
    }

    /// Reports a turn that never started.
    pub(crate) fn report_refusal(&self, error: &Error) {
        TurnReport::refused(self.context.clone(), error);
    }

    pub(crate) fn header_options(&self) -> &RequestOptions {
        &self.header_options
    }

    /// Adds what the path and the headers say to a turn's request. A gateway may set them, so they win over the body.
    pub(crate) fn apply_headers(&self, request: &mut TurnRequest) {
        request.thread_hints = self.thread_hints;
        if let Some(model) = &self.deployment {
            request.settings.model.clone_from(model);
        }
        request.options.0.extend_from_slice(&self.header_options.0);
    }

    /// Runs a turn as a task of its own, so that a client who leaves cannot interrupt a commit.
    pub(crate) fn spawn_turn(&self, mut request: Box<TurnRequest>, sink: Box<dyn Sink>, permit: TurnPermit) {
        self.apply_headers(&mut request);
        let turn = self.engine().clone().run(request, self.context.clone(), sink);
        tokio::spawn(self.budget.clone().run(turn).map(|_| drop(permit)));
    }
}

fn memory_allowance(state: &State, serving: &Serving, account: &Account) -> Allowance {
    let limits = &serving.engine.limits;
    account.allowance(&state.pools, |pools| &pools.memory, limits.all_bodies_size.max(limits.body_size))
}
