//! Collects what happens in one turn, and then gives it to the log, the metrics, the trace and the inspector.

use std::sync::Arc;
use std::time::{Duration, Instant};

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use serde_json::json;

use super::metrics::{TurnFigures, UNLISTED_MODEL};
use super::{Direction, Inspector, METRICS, Recorder, Span, TraceContext, Traces};
use crate::model::{
    Continuity, Error, Notice, Outcome, Rebuild, RequestId, Secret, Tenant, TurnFacts, TurnId, TurnRequest, Usage,
};

/// The optional destinations of a report.
#[derive(Clone)]
pub(crate) struct Observers {
    pub(crate) traces: Option<Traces>,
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
    pub(crate) recorder: Recorder,
}

impl Observers {
    /// Starts a request's recording, if the inspector is on.
    pub(crate) fn recorder(&self, id: RequestId) -> Recorder {
        self.inspected_keys.as_ref().map(|keys| Recorder::begin(&self.inspector, id, keys)).unwrap_or_default()
    }
}

pub(crate) struct TurnReport {
    pub(crate) context: RequestContext,
    pub(crate) span: Span,
    /// The vendor's id for the conversation that the turn runs on.
    pub(crate) vendor_conversation: Option<String>,
    pub(crate) rebuild: Option<Rebuild>,
    /// As OpenTelemetry names it.
    operation: &'static str,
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
    /// Starts the clock, the span and the recording of a turn. The body is taken, since nothing else needs it.
    pub(crate) fn begin(context: RequestContext, request: &mut TurnRequest) -> Self {
        let recorder = &context.recorder;
        recorder.received(request.inspectable_body.take().as_deref());
        recorder.question(&request.input);
        recorder.describe(|| json!({"background": request.settings.background}));
        Self::new(context, "chat", request.stream)
    }

    /// Reports a request that never became a turn.
    pub(crate) fn refused(context: RequestContext, error: &Error) {
        let report = Self::new(context, "chat", false);
        report.failed("Refused before it began", error);
        report.publish(&TurnFacts::default(), Err(error));
    }

    pub(crate) fn of_embeddings(context: RequestContext) -> Self {
        Self::new(context, "embeddings", false)
    }

    fn new(mut context: RequestContext, operation: &'static str, stream: bool) -> Self {
        context.recorder = context.recorder.begin_turn();
        context.recorder.describe(|| json!({"tenant": context.tenant.name(), "stream": stream}));
        context.recorder.list();
        Self {
            span: Span::under(context.trace.clone(), SpanKind::Client, || operation.to_owned()),
            operation,
            context,
            vendor_conversation: None,
            rebuild: None,
            turn: None,
            model: None,
            is_model_listed: false,
            serving_model: None,
            stream,
            started: Instant::now(),
            first_token: None,
        }
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.context.recorder
    }

    pub(crate) fn set_turn(&mut self, id: TurnId) {
        self.context.recorder.set_turn_id(id);
        self.turn = Some(id);
    }

    /// Notes the error that the client gets. Its message may quote the request, and so counts as content.
    pub(crate) fn failed(&self, stage: &str, error: &Error) {
        self.context.recorder.describe(|| json!({"param": Some(&error.param).filter(|param| !param.is_empty())}));
        self.context
            .recorder
            .note(Direction::Decision, format_args!("{stage}: {}", error.kind.code()), || error.to_string());
    }

    pub(crate) fn set_model(&mut self, name: &str, is_listed: bool) {
        self.context.recorder.describe(|| json!({"model": name}));
        self.model = Some(name.to_owned());
        self.is_model_listed = is_listed;
    }

    pub(crate) fn set_serving_model(&mut self, model: ServingModel) {
        self.context.recorder.describe(|| json!({"backend": model.backend, "serving_model": model.name}));
        self.serving_model = Some(model);
    }

    /// Notes the time of the model's first output. Later calls change nothing.
    pub(crate) fn first_token(&mut self) {
        self.first_token.get_or_insert_with(|| self.started.elapsed());
    }

    /// Reports that a model failed, and that another is tried.
    pub(crate) fn passed_over(&self, model: &str, error: &Error) {
        self.context
            .recorder
            .note(Direction::Decision, format_args!("Model {model} passed over"), || error.to_string());
        let outcome = error.kind.code();
        let param = Some(error.param.as_str()).filter(|param| !param.is_empty());
        tracing::warn!(request_id = %self.context.id, model, outcome, param, cause = cause(error), "model passed over");
    }

    /// Reports that a model is not asked, since its backend cools down.
    pub(crate) fn skipped(&self, model: &str, backend: &str) {
        let title = format_args!("Model {model} skipped: the backend {backend} is cooling down");
        self.context.recorder.note(Direction::Decision, title, String::new);
        tracing::debug!(model, backend, "model skipped");
    }

    pub(crate) fn cooled_down(&self, backend: &str, wait: Duration) {
        let title = format_args!("The backend {backend} cools down for {wait:?}");
        self.context.recorder.note(Direction::Decision, title, String::new);
    }

    /// Reports that the history stays as it is, though it has passed the threshold for a summary.
    pub(crate) fn compaction_failed(&self, error: &Error) {
        self.context.recorder.note(Direction::Decision, "Compaction failed", || error.to_string());
        let outcome = error.kind.code();
        tracing::warn!(request_id = %self.context.id, outcome, cause = cause(error), "compaction failed");
    }

    /// Reports the end of the turn.
    pub(crate) fn publish(&self, facts: &TurnFacts, ending: Result<Outcome, &Error>) {
        let answered_by = self.serving_model.as_ref().filter(|_| ending.is_ok()).map(|model| model.name.as_str());
        let figures = TurnFigures {
            tenant: self.context.tenant.name(),
            usage: ending.ok().and_then(|outcome| outcome.usage),
            model: match &self.model {
                Some(name) if self.is_model_listed => name,
                Some(_) => UNLISTED_MODEL,
                None => "",
            },
            backend: self.serving_model.as_ref().map_or("", |model| &model.backend),
            outcome: match ending {
                Ok(Outcome { incomplete: None, .. }) => "completed",
                Ok(_) => "incomplete",
                Err(error) => error.kind.code(),
            },
            error: ending.err().map(|error| error.kind),
            fallback: answered_by.filter(|name| self.model.as_deref() != Some(name)),
            thread: facts.continuity.map(Continuity::name),
            rebuild_reason: self.rebuild.map(|rebuild| rebuild.text().name),
            corrections: facts.corrections,
            first_token: self.first_token,
            duration: self.started.elapsed(),
        };
        self.log(facts, &figures, ending);
        self.describe(&figures, ending.is_err());
        METRICS.turn_ended(&figures);
        self.span.rename(|| format!("{} {}", self.operation, figures.model).trim_end().to_owned());
        self.span.describe(|| self.attributes(facts, &figures));
        if let Err(error) = ending {
            self.span.fail(error.kind.code());
        }
        self.span.end();
    }

    fn log(&self, facts: &TurnFacts, figures: &TurnFigures<'_>, ending: Result<Outcome, &Error>) {
        let error = ending.err();
        let rebuild = self.rebuild.map(Rebuild::text);
        tracing::info!(
            request_id = %self.context.id,
            response_id = self.turn.map(tracing::field::display),
            trace_id = self.span.trace_id(),
            tenant = self.context.tenant.name(),
            model = self.model,
            answered_by = self.serving_model.as_ref().map(|model| &model.name),
            backend = self.serving_model.as_ref().map(|model| &model.backend),
            stream = self.stream,
            outcome = figures.outcome,
            status = error.map_or(200, Error::status),
            param = error.map(|error| error.param.as_str()).filter(|param| !param.is_empty()),
            cause = error.and_then(cause),
            thread = figures.thread,
            rebuild_reason = figures.rebuild_reason,
            rebuild_cause = rebuild.as_ref().map(|reason| reason.cause),
            rebuild_remedy = rebuild.as_ref().and_then(|reason| reason.remedy),
            vendor_conversation = self.vendor_conversation,
            corrections = facts.corrections,
            notices = (!facts.notices.is_empty()).then(|| Notice::header(&facts.notices)),
            input_tokens = figures.usage.map(|usage| usage.input),
            output_tokens = figures.usage.map(|usage| usage.output),
            usage = figures.usage.map(Usage::source),
            first_token_ms = self.first_token.map(millis),
            duration_ms = millis(figures.duration),
            "turn",
        );
    }

    fn describe(&self, figures: &TurnFigures<'_>, has_failed: bool) {
        let millis = |duration: Duration| duration.as_secs_f64() * 1000.0;
        self.context.recorder.end_turn(has_failed, || {
            json!({
                "outcome": figures.outcome,
                "vendor_conversation": self.vendor_conversation,
                "thread": figures.thread,
                "rebuild_reason": figures.rebuild_reason,
                "corrections": figures.corrections,
                "first_token_ms": figures.first_token.map(millis),
                "duration_ms": millis(figures.duration),
            })
        });
    }

    /// Lists the attributes of the turn's span. The names are those of OpenTelemetry's conventions for generative AI.
    fn attributes(&self, facts: &TurnFacts, figures: &TurnFigures<'_>) -> Vec<KeyValue> {
        let text = |name, text: Option<&str>| Some(KeyValue::new(name, text?.to_owned()));
        let count = |name, count: Option<u64>| Some(KeyValue::new(name, i64::try_from(count?).ok()?));
        let attributes = [
            text("gen_ai.operation.name", Some(self.operation)),
            text("gen_ai.provider.name", self.serving_model.as_ref().map(|model| model.kind)),
            text("gen_ai.request.model", self.model.as_deref()),
            Some(KeyValue::new("gen_ai.request.stream", self.stream)),
            text("gen_ai.response.model", facts.answered_by.as_deref()),
            self.turn.map(|id| KeyValue::new("gen_ai.response.id", id.to_string())),
            self.first_token.map(|wait| KeyValue::new("gen_ai.response.time_to_first_chunk", wait.as_secs_f64())),
            count("gen_ai.usage.input_tokens", figures.usage.map(|usage| usage.input)),
            count("gen_ai.usage.output_tokens", figures.usage.map(|usage| usage.output)),
            Some(KeyValue::new("bridge.request_id", self.context.id.to_string())),
            text("bridge.tenant", Some(figures.tenant)),
            text("bridge.thread", figures.thread),
            text("bridge.rebuild_reason", figures.rebuild_reason),
            count("bridge.corrections", Some(facts.corrections.into())),
            text("bridge.usage", figures.usage.map(Usage::source)),
        ];
        attributes.into_iter().flatten().collect()
    }
}

/// Returns the message that may be logged. That of a client's mistake may quote its request, so it is left out.
fn cause(error: &Error) -> Option<&str> {
    error.kind.is_server_failure().then_some(error.message.as_str())
}

pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
