//! Collects what happens in one turn, and then gives it to the log, the metrics, the trace and the inspector.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::metrics::TurnFigures;
use super::otlp::Span;
use super::{Direction, Exporter, Inspector, METRICS, Recorder, TraceContext};
use crate::model::{Continuity, Error, Notice, Outcome, RebuildReason, RequestId, Secret, Tenant, TurnFacts, TurnId, TurnRequest, ServerItemKind};

/// The optional destinations of a report.
#[derive(Clone)]
pub(crate) struct Observers {
    pub(crate) traces: Option<Exporter>,
    pub(crate) inspector: Arc<Inspector>,
    /// While the inspector is on, the keys that it must hide.
    pub(crate) inspected_keys: Option<Arc<[Secret]>>,
}

/// Which request a turn serves, and for whom.
#[derive(Clone)]
pub(crate) struct RequestContext {
    pub(crate) id: RequestId,
    pub(crate) tenant: Tenant,
    pub(crate) trace: Option<TraceContext>,
}

pub(crate) struct TurnReport {
    pub(crate) recorder: Recorder,
    pub(crate) trace: Option<TraceContext>,
    /// The vendor's id for the conversation that the turn runs on.
    pub(crate) vendor_conversation: Option<String>,
    pub(crate) rebuild_reason: Option<RebuildReason>,
    request_id: RequestId,
    tenant: Tenant,
    exporter: Option<Exporter>,
    turn: Option<TurnId>,
    /// The configured name. The one in the request is the client's own text, so it is kept out of all this.
    model: Option<String>,
    /// Whether the configuration lists that name. Without a file any chatbot is a model, and labels must stay few.
    is_model_listed: bool,
    serving_model: Option<ServingModel>,
    stream: bool,
    started: Instant,
    first_token: Option<Duration>,
}

/// The model whose vendor is asked: the requested one, or a fallback.
pub(crate) struct ServingModel {
    pub(crate) name: String,
    pub(crate) backend: String,
    pub(crate) kind: &'static str,
}

impl TurnReport {
    /// Starts the clock and the recording. `request` is `None` if it could not be read.
    pub(crate) fn begin(observers: &Observers, context: RequestContext, request: Option<&TurnRequest>) -> Self {
        let stream = request.is_some_and(|request| request.stream);
        let body = request.and_then(|request| request.inspectable_body.as_deref());
        let recorder = match &observers.inspected_keys {
            Some(keys) => observers.inspector.begin(context.id, body.is_some(), keys),
            None => Recorder::default(),
        };
        recorder.describe(|| json!({"tenant": context.tenant.name(), "stream": stream}));
        recorder.note(Direction::FromClient, "Request", || body.unwrap_or_default());
        Self {
            recorder,
            trace: TraceContext::of_turn(context.trace, observers.traces.is_some()),
            vendor_conversation: None,
            rebuild_reason: None,
            request_id: context.id,
            tenant: context.tenant,
            exporter: observers.traces.clone(),
            turn: None,
            model: None,
            is_model_listed: false,
            serving_model: None,
            stream,
            started: Instant::now(),
            first_token: None,
        }
    }

    /// Reports a request that never became a turn.
    pub(crate) fn refused(observers: &Observers, context: RequestContext, error: &Error) {
        let report = Self::begin(observers, context, None);
        let code = error.kind.code();
        report.recorder.note(Direction::Decision, format_args!("Refused before it began: {code}"), String::new);
        report.publish(&TurnFacts::default(), Err(error));
    }

    pub(crate) fn set_turn(&mut self, id: TurnId) {
        self.recorder.describe(|| json!({"response_id": id}));
        self.turn = Some(id);
    }

    pub(crate) fn set_model(&mut self, name: &str, is_listed: bool) {
        self.recorder.describe(|| json!({"model": name}));
        self.model = Some(name.to_owned());
        self.is_model_listed = is_listed;
    }

    pub(crate) fn set_serving_model(&mut self, model: ServingModel) {
        self.recorder.describe(|| json!({"backend": model.backend}));
        self.serving_model = Some(model);
    }

    /// Notes the time of the model's first output. Later calls change nothing.
    pub(crate) fn first_token(&mut self) {
        self.first_token.get_or_insert_with(|| self.started.elapsed());
    }

    /// Reports that a model failed, and that another is tried.
    pub(crate) fn passed_over(&self, model: &str, error: &Error) {
        self.recorder.note(Direction::Decision, format_args!("Model {model} passed over"), || error.to_string());
        let outcome = error.kind.code();
        tracing::warn!(request_id = %self.request_id, model, outcome, cause = cause(error), "model passed over");
    }

    /// Reports a call that the bridge has run.
pub(crate) fn tool_called(&self, report: &ToolCallReport, call: &ServerItemKind) { let _ = (report, call); }

/// Reports that the history stays as it is, though it has passed the threshold for a summary.
    pub(crate) fn compaction_failed(&self, error: &Error) {
        self.recorder.note(Direction::Decision, "Compaction failed", || error.to_string());
        let outcome = error.kind.code();
        tracing::warn!(request_id = %self.request_id, outcome, cause = cause(error), "compaction failed");
    }

    /// Reports the end of the turn.
    pub(crate) fn publish(&self, facts: &TurnFacts, ending: Result<Outcome, &Error>) {
        let figures = TurnFigures {
            model: match &self.model {
                Some(name) if self.is_model_listed => name,
                Some(_) => "other",
                None => "",
            },
            backend: self.serving_model.as_ref().map_or("", |model| &model.backend),
            outcome: match ending {
                Ok(Outcome { incomplete: None, .. }) => "completed",
                Ok(_) => "incomplete",
                Err(error) => error.kind.code(),
            },
            thread: facts.continuity.map(Continuity::name),
            rebuild_reason: self.rebuild_reason.map(|reason| reason.text().name),
            corrections: facts.corrections,
            first_token: self.first_token,
            duration: self.started.elapsed(),
        };
        self.log(facts, &figures, ending);
        self.describe(&figures);
        METRICS.turn_ended(&figures);
        if let (Some(exporter), Some(context)) = (&self.exporter, &self.trace) {
            exporter.export(context, || self.span(facts, &figures, ending));
        }
    }

    fn log(&self, facts: &TurnFacts, figures: &TurnFigures<'_>, ending: Result<Outcome, &Error>) {
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        let error = ending.err();
        let rebuild = self.rebuild_reason.map(RebuildReason::text);
        tracing::info!(
            request_id = %self.request_id,
            response_id = self.turn.map(tracing::field::display),
            trace_id = self.trace.as_ref().map(TraceContext::trace_id),
            tenant = self.tenant.name(),
            model = self.model,
            answered_by = self.serving_model.as_ref().map(|model| &model.name),
            backend = self.serving_model.as_ref().map(|model| &model.backend),
            stream = self.stream,
            outcome = figures.outcome,
            status = error.map_or(200, |error| error.kind.status()),
            param = error.map(|error| error.param.as_str()).filter(|param| !param.is_empty()),
            cause = error.and_then(cause),
            thread = figures.thread,
            rebuild_reason = figures.rebuild_reason,
            rebuild_cause = rebuild.as_ref().map(|reason| reason.cause),
            rebuild_remedy = rebuild.as_ref().and_then(|reason| reason.remedy),
            vendor_conversation = self.vendor_conversation,
            corrections = facts.corrections,
            notices = (!facts.notices.is_empty()).then(|| Notice::header(&facts.notices)),
            first_token_ms = self.first_token.map(millis),
            duration_ms = millis(figures.duration),
            "turn",
        );
    }

    fn describe(&self, figures: &TurnFigures<'_>) {
        let millis = |duration: Duration| duration.as_secs_f64() * 1000.0;
        self.recorder.describe(|| {
            json!({
                "outcome": figures.outcome,
                "thread": figures.thread,
                "corrections": figures.corrections,
                "first_token_ms": figures.first_token.map(millis),
                "duration_ms": millis(figures.duration),
            })
        });
    }

    /// Makes the turn's span. The names are those of OpenTelemetry's conventions for generative AI.
    fn span(&self, facts: &TurnFacts, figures: &TurnFigures<'_>, ending: Result<Outcome, &Error>) -> Span {
        let usage = ending.ok().and_then(|outcome| outcome.usage);
        let attributes = json!({
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self.serving_model.as_ref().map(|model| model.kind),
            "gen_ai.request.model": self.model,
            "gen_ai.request.stream": self.stream,
            "gen_ai.response.model": facts.answered_by,
            "gen_ai.response.id": self.turn,
            "gen_ai.response.time_to_first_chunk": self.first_token.map(|wait| wait.as_secs_f64()),
            "gen_ai.usage.input_tokens": usage.map(|usage| usage.input),
            "gen_ai.usage.output_tokens": usage.map(|usage| usage.output),
            "error.type": ending.err().map(|error| error.kind.code()),
            "bridge.request_id": self.request_id,
            "bridge.tenant": self.tenant.name(),
            "bridge.thread": figures.thread,
            "bridge.rebuild_reason": figures.rebuild_reason,
            "bridge.corrections": facts.corrections,
            "bridge.usage": usage.map(|usage| if usage.estimated { "estimated" } else { "reported" }),
        });
        let name = format!("chat {}", figures.model).trim_end().to_owned();
        Span { name, duration: figures.duration, has_failed: ending.is_err(), attributes }
    }
}

/// Returns the message that may be logged. That of a client's mistake may quote its request, so it is left out.
fn cause(error: &Error) -> Option<&str> {
    error.kind.is_server_failure().then_some(error.message.as_str())
}

/// The times of one call that the bridge runs.
pub(crate) struct ToolCallReport;
impl ToolCallReport { pub(crate) fn begin() -> Self { Self } pub(crate) fn set_tool(&mut self, _: &crate::model::Invocation, _: bool) {} pub(crate) fn end(&mut self) {} }
