//! One authenticated request, and its right to start a turn.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::HeaderMap;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::HttpRequest;
use super::access::Account;
use super::body::BodyBudget;
use super::quota::Share;
use super::state::{Serving, State};
use crate::engine::{Engine, Sink};
use crate::model::{Digest, Error, RequestId, Tenant, ThreadHints, TurnRequest};
use crate::observe::{RequestContext, TraceContext, TurnReport};
use crate::services::Services;

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) state: Arc<State>,
    serving: Arc<Serving>,
    account: Arc<Account>,
    context: RequestContext,
    thread_hints: ThreadHints,
}

/// What one turn occupies, from before its body is read until it ends.
pub(crate) struct TurnPermit {
    body: Option<BodyBudget>,
    _of_process: Share,
    _of_tenant: Share,
    _work: TaskTrackerToken,
}

impl Caller {
    /// Finds the tenant that the headers stand for, under the configuration that is in force now.
    pub(crate) fn authenticate(state: &Arc<State>, headers: &HeaderMap, id: RequestId) -> Result<Self, Error> {
        let serving = state.serving();
        let account = serving.access.account(headers)?;
        let context =
            RequestContext { id, tenant: account.settings.tenant.clone(), trace: TraceContext::from_headers(headers) };
        Ok(Self { state: state.clone(), serving, account, context, thread_hints: thread_hints(headers)? })
    }

    pub(crate) fn tenant(&self) -> &Tenant {
        &self.context.tenant
    }

    pub(super) fn sees_all_models(&self) -> bool {
        self.account.settings.models.is_none()
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.serving.engine
    }

    pub(crate) fn services(&self) -> Services<'_> {
        Services::new(self.engine(), self.tenant())
    }

    /// Opens an empty share of the memory for bodies.
    pub(crate) fn body_budget(&self) -> BodyBudget {
        BodyBudget::new(&self.state, self.engine().limits)
    }

    /// Counts a turn against the limits of the process and of the tenant.
    pub(crate) fn admit_turn(&self) -> Result<TurnPermit, Error> {
        let limit = self.engine().limits.turns;
        let of_process = self.state.turns.take_one(limit).ok_or_else(|| Error::overloaded("turns", limit))?;
        let of_tenant = self.account.admit()?;
        Ok(TurnPermit { body: None, _of_process: of_process, _of_tenant: of_tenant, _work: self.state.work.token() })
    }

    /// Admits a turn, and only then reads its body.
    pub(crate) async fn read_turn(&self, request: HttpRequest) -> Result<(Bytes, TurnPermit), Error> {
        let mut permit = self.admit_turn()?;
        let (body, budget) = self.body_budget().read(request).await?;
        permit.body = Some(budget);
        Ok((body, permit))
    }

    /// Reports a turn that never started.
    pub(crate) fn report_refusal(&self, error: &Error) {
        TurnReport::refused(&self.engine().observers, self.context.clone(), error);
    }

    /// Runs a turn as a task of its own, so that a client who leaves cannot interrupt a commit.
    pub(crate) fn spawn_turn(&self, mut request: Box<TurnRequest>, sink: Box<dyn Sink>, permit: TurnPermit) {
        request.thread_hints = self.thread_hints;
        let turn = self.engine().clone().run(request, self.context.clone(), sink);
        tokio::spawn(turn.map(|()| drop(permit)));
    }
}

/// Reads the headers that name a chat or a side request.
fn thread_hints(headers: &HeaderMap) -> Result<ThreadHints, Error> {
    // Open WebUI fills in its templates with nothing where a request belongs to no chat.
    let value = |name: &str| Some(headers.get(name)?.as_bytes().trim_ascii()).filter(|value| !value.is_empty());
    let chat = value("x-bridge-chat").or_else(|| value("x-openwebui-chat-id"));
    let is_detached = match value(THREAD_HEADER) {
        None => false,
        Some(value) if value.eq_ignore_ascii_case(b"detached") => true,
        Some(_) => return Err(Error::invalid(THREAD_HEADER, "in a request, this header can only be \"detached\"")),
    };
    Ok(ThreadHints { chat: chat.map(|id| Digest::of([id])), is_detached })
}

const THREAD_HEADER: &str = "x-bridge-thread";
