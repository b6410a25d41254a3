//! Tells the inspector and the debug log what the engine decided, and why. None of it is worked out while they are off.

use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;

use super::constraints::Violation;
use super::reply::VendorReply;
use super::route::Route;
use crate::model::{ENGLISH, Error, Notice, RebuildReason, ToolName};
use crate::observe::{Direction, Recorder, Span};
use crate::tools::{Offer, VendorCall, folded};
use crate::vendors::Fault;

pub(super) fn routed(recorder: &Recorder, offer: &Offer, notices: &[Notice]) {
    tracing::debug!(
        tools = offer.set.iter().len(),
        dispatcher = offer.has_dispatcher(),
        notices = notices.len(),
        "routed"
    );
    if offer.set.iter().len() > 0 {
        let line = |(declared, sent, form)| format!("{declared}: {form}, sent as {sent}\n");
        recorder.note(Direction::Decision, "Tool forms", || offer.forms().map(line).collect::<String>());
    }
    if !notices.is_empty() {
        let lines = notices.iter().map(|notice| format!("{notice}: {}\n", notice.reason));
        recorder.note(Direction::Decision, "Adaptations", || lines.collect::<String>());
    }
}

pub(super) fn thread_continued(recorder: &Recorder, unseen: usize) {
    tracing::debug!(new_items = unseen, "thread continued");
    let title =
        format_args!("Thread continued: a free vendor conversation has heard this history, all but {unseen} item(s)");
    recorder.note(Direction::Decision, title, String::new);
}

/// `lost` is what the vendor said of the thread that was taken.
pub(super) fn thread_started(recorder: &Recorder, route: &Route, reason: Option<RebuildReason>, lost: Option<&Error>) {
    tracing::debug!(
        rebuild_reason = reason.map(|reason| reason.text().name),
        vendor_remembers = route.scope.remembers,
        "sending the whole history"
    );
    let Some(reason) = reason.map(RebuildReason::text) else {
        let title = match route.scope.remembers {
            true => "New thread: the model has not spoken in this history",
            false => "No thread: this backend keeps nothing, so it gets the whole history",
        };
        return recorder.note(Direction::Decision, title, String::new);
    };
    recorder.note(Direction::Decision, format_args!("Thread rebuilt: {}", reason.cause), || match reason.remedy {
        Some(remedy) => format!("To keep the thread: {remedy}."),
        None => lost.map(Error::to_string).unwrap_or_default(),
    });
}

pub(super) fn correction(recorder: &Recorder, number: u32, violation: &Violation) {
    let field = violation.constraint.field();
    tracing::debug!(number, field, "asking for a correction");
    recorder.note(Direction::Decision, format_args!("Correction {number} for {field}"), || {
        violation.sentences(&ENGLISH).join("\n")
    });
}

pub(super) fn vendor_answered(span: &Span, reply: Result<&VendorReply, &Fault>, duration: Duration) {
    match reply {
        Ok(reply) => tracing::debug!(
            calls = reply.calls.len(),
            citations = reply.citations.len(),
            is_cut = reply.incomplete.is_some(),
            ?duration,
            "vendor replied"
        ),
        Err(fault) => {
            span.fail(fault.error.kind.code());
            tracing::debug!(outcome = fault.error.kind.code(), delivery = ?fault.delivery, ?duration, "vendor failed");
        }
    }
}

/// Shows each call as the model made it and as the client gets it.
pub(super) fn calls_checked(recorder: &Recorder, made: &[VendorCall], checked: &[(ToolName, String)]) {
    for (made, (tool, arguments)) in made.iter().zip(checked) {
        recorder.note(Direction::Decision, "Call checked", || {
            let restored = restored_keys(made.input.get(), arguments);
            format!("vendor: {} {}\nclient: {tool} {arguments}{restored}", made.name, made.input)
        });
    }
}

/// Writes a line for each key whose spelling was restored.
fn restored_keys(from_vendor: &str, to_client: &str) -> String {
    let vendor_keys = keys(from_vendor);
    let mut lines = String::new();
    for key in keys(to_client).difference(&vendor_keys) {
        if let Some(respelled) = vendor_keys.iter().find(|other| folded(other) == folded(key)) {
            lines += &format!("\nrestored key: {respelled} → {key}");
        }
    }
    lines
}

/// Returns the first distinct keys in a JSON text, at any depth.
fn keys(json: &str) -> IndexSet<String> {
    let mut keys = IndexSet::new();
    let mut unread = vec![serde_json::from_str(json).unwrap_or_default()];
    while let Some(value) = unread.pop() {
        match value {
            Value::Object(fields) => {
                keys.extend(fields.keys().cloned());
                unread.extend(fields.into_values());
            }
            Value::Array(items) => unread.extend(items),
            _ => {}
        }
    }
    keys.truncate(MAX_KEYS);
    keys
}

const MAX_KEYS: usize = 200;
