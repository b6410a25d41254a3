//! Checks a reply against the request's constraints, and says what the model must be told if it has broken one.

use std::sync::Arc;

use super::output::OutputBuilder;
use super::vendor_reply::{CheckedCall, Reply, TextFlow};
use crate::engine::caches::run_blocking;
use crate::engine::prepare::{Plan, Route, ValidReply, Violations};
use crate::model::Error;
use crate::vendors::Rejected;

pub(crate) enum Verdict {
    Accepted(Reply),
    Violated(Reply, Violations),
}

/// `streamed_text` is what the client has been sent of the reply, and `corrections` counts those before it.
pub(crate) async fn check(
    mut reply: Reply,
    route: &Arc<Route>,
    streamed_text: &str,
    corrections: u32,
) -> Result<Verdict, Error> {
    // A refusal stands unchecked. So does the text of a reply that was cut short, whose calls may be half written.
    if reply.incomplete.is_some() || (reply.is_refusal && reply.unchecked_calls.is_empty()) {
        return Ok(Verdict::Accepted(reply));
    }
    if let Some(violations) = reply.violations.take() {
        return Ok(Verdict::Violated(reply, violations));
    }
    let is_streamed_json = reply.text_flow == TextFlow::Streamed && route.constraints.buffers_text();
    if is_streamed_json {
        streamed_text.clone_into(&mut reply.text);
    }
    let is_costly = route.constraints.checks_schema(&route.offer, &reply.unchecked_calls);
    let route = route.clone();
    let check = move || {
        let checked = route.constraints.check(&route.offer, &reply.text, is_streamed_json, &reply.unchecked_calls);
        Ok(match checked {
            Ok(valid) => {
                // Beside a corrected call, text is only an apology. Without a call it is the answer.
                let is_apology = corrections > 0 && !valid.calls.is_empty() && !route.constraints.buffers_text();
                Verdict::Accepted(accepted(reply, valid, is_apology))
            }
            Err(violations) => Verdict::Violated(reply, violations),
        })
    };
    if is_costly { run_blocking(check).await } else { check() }
}

/// Returns what the model is told of its reply. Returns `None` if the client has had text that cannot be taken back.
pub(crate) fn rejection(
    mut reply: Reply,
    violations: &Violations,
    plan: &Plan,
    output: &mut OutputBuilder<'_>,
) -> Option<Rejected> {
    if reply.text_flow == TextFlow::Streamed {
        if violations.is_about_text() {
            return None;
        }
        output.cite(&mut reply.citations);
        output.streamed_text().clone_into(&mut reply.text);
    }
    let violations = violations.sentences(plan.phrases());
    Some(Rejected { text: reply.text, calls: reply.unchecked_calls, fields: reply.fields, violations })
}

fn accepted(mut reply: Reply, valid: ValidReply, is_apology: bool) -> Reply {
    reply.text = valid.text;
    if is_apology {
        reply.text.clear();
        reply.citations.clear();
    }
    let checked = |(made, (tool, arguments))| CheckedCall { made, tool, arguments, id: String::new(), has_run: false };
    reply.calls = reply.unchecked_calls.drain(..).zip(valid.calls).map(checked).collect();
    reply
}
