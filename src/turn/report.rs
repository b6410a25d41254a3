//! What became of a turn, for its reply's headers, its log line, the metrics and its span.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::route::Route;
use super::{Bridge, witness};
use crate::backend::vendor_id;
use crate::catalog::Model;
use crate::error::Error;
use crate::id::{RequestId, Tenant, TurnId};
use crate::inspector::{Lane, Tap};
use crate::notice::Notice;
use crate::outcome::Outcome;
use crate::responses::Request;
use crate::telemetry::{METRICS, Span, TraceContext, TurnFigures};

pub(crate) struct Report {
    pub(crate) continuity: Option<Continuity>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) response_id: Option<TurnId>,
    pub(super) tenant: Tenant,
    pub(super) corrections: u32,
    /// Whether the lender has begun to answer, or is the last that could.
    pub(super) accepted: bool,
    pub(super) trace: Option<TraceContext>,
    pub(super) tap: Tap,
    request_id: RequestId,
    /// The configured model. The name in the request is the client's own text, so it is kept out of all this.
    model: Option<Arc<Model>>,
    lender: Option<Arc<Model>>,
    vendor_thread: Option<String>,
    outcome: Outcome,
    stream: bool,
    started: Instant,
    first_token: Option<Duration>,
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
    pub(crate) fn new(request_id: RequestId, tenant: Tenant, trace: Option<TraceContext>) -> Self {
        Self {
            continuity: None,
            notices: Vec::new(),
            response_id: None,
            tenant,
            corrections: 0,
            accepted: false,
            trace,
            tap: Tap::default(),
            request_id,
            model: None,
            lender: None,
            vendor_thread: None,
            outcome: Outcome::default(),
            stream: false,
            started: Instant::now(),
            first_token: None,
        }
    }

    pub(super) fn begin(&mut self, bridge: &Bridge, request: Option<&Request>) {
        self.stream = request.is_some_and(|request| request.stream);
        self.trace = TraceContext::of_turn(self.trace.take(), bridge.common.traces.is_some());
        if let Some(keys) = &bridge.inspected_keys {
            let stored = request.filter(|request| request.settings.store);
            self.tap = bridge.common.inspector.begin(self.request_id, stored.is_some(), keys);
            self.tap.describe(|| json!({"tenant": self.tenant.name(), "stream": self.stream}));
            self.tap.note(Lane::FromClient, "Request", || stored.map_or(&[][..], |request| &request.body));
        }
    }

    /// For a request that never became a turn. Whether its content may be kept is not known.
    pub(crate) fn refuse(mut self, bridge: &Bridge, error: &Error) {
        self.begin(bridge, None);
        self.tap.note(Lane::Decision, format_args!("Refused before it began: {}", error.code), String::new);
        self.publish(bridge, Some(error));
    }

    pub(super) fn planned(&mut self, id: TurnId, model: Arc<Model>) {
        self.tap.describe(|| json!({"response_id": id, "model": model.name}));
        (self.response_id, self.model) = (Some(id), Some(model));
    }

    pub(super) fn routed(&mut self, route: &Route, is_last: bool) {
        (self.lender, self.accepted) = (Some(route.lender.clone()), is_last);
        self.notices.clone_from(&route.notices);
        witness::routed(&self.tap, route);
    }

    pub(super) fn answered(&mut self, outcome: Outcome) {
        (self.accepted, self.outcome) = (true, outcome);
    }

    /// `None` while a fallback may still take over.
    pub(crate) fn answered_by(&self) -> Option<&str> {
        self.lender.as_ref().filter(|_| self.accepted).map(|lender| lender.name.as_str())
    }

    pub(super) fn passed_over(&self, model: &str, error: &Error) {
        self.tap.note(Lane::Decision, format_args!("Model {model} passed over"), || error.to_string());
        tracing::warn!(request_id = %self.request_id, model, outcome = error.code, cause = cause(error), "model passed over");
    }

    pub(super) fn repeated(&mut self, id: TurnId) {
        (self.continuity, self.response_id) = (Some(Continuity::Continued), Some(id));
    }

    pub(super) fn thread(&mut self, continuity: Continuity, state: Option<&str>) {
        (self.continuity, self.vendor_thread) = (Some(continuity), None);
        state.into_iter().for_each(|state| self.vendor_thread(state));
    }

    pub(super) fn vendor_thread(&mut self, state: &str) {
        self.vendor_thread = Some(vendor_id(state).to_owned());
    }

    pub(super) fn first_token(&mut self) {
        self.first_token.get_or_insert_with(|| self.started.elapsed());
    }
}

/// What operators see of it.
impl Report {
    pub(super) fn publish(&self, bridge: &Bridge, error: Option<&Error>) {
        let success = if self.outcome.shortfall.is_some() { "incomplete" } else { "completed" };
        let figures = TurnFigures {
            // Without a file any chatbot id is a model, and labels must stay few.
            model: self
                .model
                .as_ref()
                .map_or("", |model| bridge.catalog.named(&model.name).map_or("other", |_| &model.name)),
            backend: self.lender.as_ref().map_or("", |lender| &lender.vendor.name),
            outcome: error.map_or(success, |error| error.code),
            thread: self.continuity.map(Continuity::name),
            corrections: self.corrections,
            first_token: self.first_token,
            duration: self.started.elapsed(),
        };
        self.log(&figures, error);
        self.tap.describe(|| {
let [first_token_ms, duration_ms] = [figures.first_token, Some(figures.duration)].map(|time| Some(time?.as_secs_f64() * 1000.0));
json!({"outcome": figures.outcome, "thread": figures.thread, "corrections": figures.corrections, "first_token_ms": first_token_ms, "duration_ms": duration_ms})
});
        METRICS.turn_ended(&figures);
        if let Some((exporter, context)) = bridge.common.traces.as_ref().zip(self.trace.as_ref()) {
            exporter.export(context, || self.span(&figures, error));
        }
    }

    fn log(&self, figures: &TurnFigures<'_>, error: Option<&Error>) {
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        tracing::info!(
            request_id = %self.request_id,
            response_id = self.response_id.map(tracing::field::display),
            trace_id = self.trace.as_ref().map(TraceContext::trace_id),
            tenant = self.tenant.name(),
            model = self.model.as_ref().map(|model| &model.name),
            answered_by = self.lender.as_ref().map(|lender| &lender.name),
            backend = self.lender.as_ref().map(|_| figures.backend),
            stream = self.stream,
            outcome = figures.outcome,
            status = error.map_or(200, |error| error.status.as_u16()),
            param = error.map(|error| error.param.as_str()).filter(|param| !param.is_empty()),
            cause = error.and_then(cause),
            thread = figures.thread,
            vendor_conversation = self.vendor_thread,
            corrections = self.corrections,
            notices = (!self.notices.is_empty()).then(|| Notice::header(&self.notices)),
            first_token_ms = self.first_token.map(millis),
            duration_ms = millis(figures.duration),
            "turn",
        );
    }

    /// The names are those of OpenTelemetry's conventions for generative AI.
    fn span(&self, figures: &TurnFigures<'_>, error: Option<&Error>) -> Span {
        let (usage, lender) = (self.outcome.usage, self.lender.as_ref());
        let attributes = json!({
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": lender.map(|lender| lender.backend().profile().kind),
            "gen_ai.request.model": self.model.as_ref().map(|model| &model.name),
            "gen_ai.request.stream": self.stream,
            "gen_ai.response.model": self.answered_by(),
            "gen_ai.response.id": self.response_id,
            "gen_ai.response.time_to_first_chunk": self.first_token.map(|wait| wait.as_secs_f64()),
            "gen_ai.usage.input_tokens": usage.map(|usage| usage.input),
            "gen_ai.usage.output_tokens": usage.map(|usage| usage.output),
            "error.type": error.map(|error| error.code),
            "bridge.request_id": self.request_id,
            "bridge.tenant": self.tenant.name(),
            "bridge.thread": figures.thread,
            "bridge.corrections": self.corrections,
        });
        let name = format!("chat {}", figures.model).trim_end().to_owned();
        Span { name, duration: figures.duration, has_failed: error.is_some(), attributes }
    }
}

/// The message of a client's mistake may quote its request, so only that of a server's failure is logged.
fn cause(error: &Error) -> Option<&str> {
    error.status.is_server_error().then_some(error.message.as_str())
}
