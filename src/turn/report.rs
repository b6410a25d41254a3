//! What became of a turn, for its reply's headers and its one log line.

use std::time::{Duration, Instant};

use super::route::Route;
use crate::error::Error;
use crate::id::{RequestId, Tenant, TurnId};
use crate::notice::Notice;
use crate::outcome::Outcome;
use crate::responses::Request;

pub(crate) struct Report {
    pub(crate) continuity: Option<Continuity>,
    pub(crate) notices: Vec<Notice>,
    pub(super) corrections: u32,
    /// Whether the lender has begun to answer, or is the last that could.
    pub(super) accepted: bool,
    lender: Option<String>,
    vendor_thread: Option<String>,
    is_incomplete: bool,
    request_id: RequestId,
    tenant: Tenant,
    model: String,
    stream: bool,
    backend: Option<String>,
    pub(crate) response_id: Option<TurnId>,
    started: Instant,
    first_text: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) enum Continuity {
    New,
    Continued,
    Rebuilt,
}

impl Continuity {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Continued => "continued",
            Self::Rebuilt => "rebuilt",
        }
    }
}

impl Report {
    pub(crate) fn new(request_id: RequestId, tenant: Tenant) -> Self {
        Self {
            continuity: None,
            notices: Vec::new(),
            corrections: 0,
            accepted: false,
            lender: None,
            vendor_thread: None,
            is_incomplete: false,
            request_id,
            tenant,
            model: String::new(),
            stream: false,
            backend: None,
            response_id: None,
            started: Instant::now(),
            first_text: None,
        }
    }

    pub(super) fn describe(&mut self, request: &Request) {
        self.model.clone_from(&request.settings.model);
        self.stream = request.stream;
    }

    pub(super) fn planned(&mut self, id: TurnId) {
        self.response_id = Some(id);
    }

    pub(super) fn routed(&mut self, route: &Route, is_last: bool) {
        (self.lender, self.backend) = (Some(route.lender.name.clone()), Some(route.lender.vendor.name.clone()));
        self.notices.clone_from(&route.notices);
        self.accepted = is_last;
    }

    pub(super) fn answered(&mut self, outcome: Outcome) {
        (self.accepted, self.is_incomplete) = (true, outcome.shortfall.is_some());
    }

    /// `None` while a fallback may still take over.
    pub(crate) fn answered_by(&self) -> Option<&str> {
        self.lender.as_deref().filter(|_| self.accepted)
    }

    pub(super) fn passed_over(&self, model: &str, error: &Error) {
        let cause = error.status.is_server_error().then_some(error.message.as_str());
        tracing::warn!(request_id = %self.request_id, model, outcome = error.code, cause, "model passed over");
    }

    pub(super) fn repeated(&mut self, id: TurnId) {
        self.continuity = Some(Continuity::Continued);
        self.response_id = Some(id);
    }

    pub(super) fn thread(&mut self, continuity: Continuity, state: Option<&str>) {
        self.continuity = Some(continuity);
        self.vendor_thread = None;
        state.into_iter().for_each(|state| self.vendor_thread(state));
    }

    pub(super) fn vendor_thread(&mut self, state: &str) {
        self.vendor_thread = state.split(' ').next().map(str::to_owned);
    }

    pub(super) fn first_text(&mut self) {
        self.first_text.get_or_insert_with(|| self.started.elapsed());
    }

    /// The message of a client's mistake may quote its request, so only the code and the field are logged.
    pub(crate) fn log(&self, error: Option<&Error>) {
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        tracing::info!(
                   request_id = %self.request_id,
                   response_id = self.response_id.map(tracing::field::display),
                   tenant = self.tenant.name(),
                   model = self.model,
                   answered_by = self.lender,
        backend = self.backend,
                   stream = self.stream,
                   outcome = error.map_or(if self.is_incomplete { "incomplete" } else { "completed" }, |error| error.code),
                   status = error.map_or(200, |error| error.status.as_u16()),
                   param = error.map(|error| error.param.as_str()).filter(|param| !param.is_empty()),
                   cause = error.filter(|error| error.status.is_server_error()).map(|error| error.message.as_str()),
                   thread = self.continuity.map(Continuity::name),
                   vendor_conversation = self.vendor_thread,
                   corrections = self.corrections,
                   notices = (!self.notices.is_empty()).then(|| Notice::header(&self.notices)),
                   first_text_ms = self.first_text.map(millis),
                   duration_ms = millis(self.started.elapsed()),
                   "turn",
               );
    }
}
