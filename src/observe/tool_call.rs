//! Reports one call that the bridge runs: to the log, the metrics, the trace and the inspector.

use std::time::Instant;

use opentelemetry::KeyValue;

use super::{METRICS, RequestContext, Span};
use crate::model::{CallFailure, ServerItemKind};

/// If it is dropped before its call has finished, it reports the call as cancelled.
pub(crate) struct ToolCallReport<'a> {
    pub(crate) span: Span,
    context: &'a RequestContext,
    /// The id of the call's item.
    id: String,
    /// The configured label. That of a server on `mcp_hosts` is the client's own text, so it is kept out of all this.
    server: Option<String>,
    tool: String,
    outcome: &'static str,
    started: Instant,
}

impl<'a> ToolCallReport<'a> {
    pub(crate) fn begin(
        context: &'a RequestContext,
        id: String,
        call: &ServerItemKind,
        is_configured: impl Fn(&str) -> bool,
    ) -> Self {
        let (server, tool, arguments) = match call {
            ServerItemKind::Call(call) => {
                let server = Some(call.invocation.server.as_str()).filter(|label| is_configured(label));
                (server, call.invocation.name.as_str(), call.invocation.arguments.as_str())
            }
            ServerItemKind::Search(search) => (Some("vector_stores"), "file_search", search.query.as_str()),
            _ => (None, "", ""),
        };
        context.recorder.note_call(&id, format_args!("Call of {tool}"), || arguments);
        let span = Span::start(|| format!("execute_tool {tool}"));
        let server = server.map(str::to_owned);
        Self { span, context, id, server, tool: tool.to_owned(), outcome: CANCELLED, started: Instant::now() }
    }

    pub(crate) fn finish(mut self, call: &ServerItemKind) {
        self.outcome = match call {
            ServerItemKind::Call(call) => match &call.result {
                Some(Err(CallFailure::Tool(_))) => "tool_error",
                Some(Err(CallFailure::Protocol { .. })) => "protocol_error",
                Some(Err(CallFailure::Http { status: 504, .. })) => "timeout",
                Some(Err(CallFailure::Http { .. })) => "http_error",
                Some(Ok(_)) | None => "completed",
            },
            ServerItemKind::Search(search) if matches!(search.result, Some(Err(_))) => "vendor_error",
            _ => "completed",
        };
        self.context.recorder.note_call(&self.id, format_args!("Result: {}", self.outcome), || result_text(call));
    }
}

impl Drop for ToolCallReport<'_> {
    fn drop(&mut self) {
        let Self { context, id, tool, outcome, .. } = self;
        if *outcome == CANCELLED {
            context.recorder.note_call(
                id,
                "No result: the turn ended first, and the call may have taken effect",
                String::new,
            );
        }
        let duration = self.started.elapsed();
        let server = self.server.as_deref().unwrap_or("other");
        let duration_ms = super::report::millis(duration);
        tracing::info!(request_id = %context.id, tenant = context.tenant.name(), server, tool, outcome, duration_ms, "tool call");
        // A server that a request names could make up any number of tools.
        METRICS.tool_called(server, if self.server.is_some() { tool } else { "other" }, outcome, duration);
        self.span.describe(|| {
            [
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.name", tool.clone()),
                KeyValue::new("bridge.tool.server", server.to_owned()),
            ]
        });
        if *outcome != "completed" {
            self.span.fail(outcome);
        }
    }
}

fn result_text(call: &ServerItemKind) -> String {
    match call {
        ServerItemKind::Call(call) => match &call.result {
            Some(Ok(content)) => content.text().into_owned(),
            Some(Err(failure)) => failure.message().into_owned(),
            None => String::new(),
        },
        ServerItemKind::Search(search) => crate::json::text(&search.result),
        _ => String::new(),
    }
}

const CANCELLED: &str = "cancelled";
