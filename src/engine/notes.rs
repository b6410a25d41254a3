//! Tells the inspector and the debug log what the engine decided, and why. None of it is worked out while they are off.

use indexmap::IndexSet;
use serde_json::Value;

use super::context::ThreadUse;
use super::prepare::Violations;
use super::reply::CheckedCall;
use crate::model::{ENGLISH, Notice, RebuildReason, ServerCall, ToolKind};
use crate::observe::{Direction, Recorder};
use crate::tools::{Offer, folded};

pub(super) fn fallback(recorder: &Recorder, model: &str, backend: &str) {
    let title = format_args!("The fallback {model} is asked, at the backend {backend}");
    recorder.note(Direction::Decision, title, String::new);
}

/// Says what becomes of the calls that a client has approved.
pub(super) fn approvals(recorder: &Recorder, granted: &[ServerCall], interrupted: &[ServerCall]) {
    for (calls, fate) in
        [(granted, "is spent, and the call runs"), (interrupted, "is not open, so the call does not run")]
    {
        for ServerCall { invocation, .. } in calls {
            let title = format_args!("The approval for {} {fate}", invocation.name);
            recorder.note(Direction::Decision, title, || &invocation.arguments);
        }
    }
}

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

/// A request `names_chat` if it has a chat id, or continues by id.
pub(super) fn thread_use(recorder: &Recorder, thread_use: &ThreadUse, names_chat: bool) {
    let note = |title: &str| recorder.note(Direction::Decision, title, String::new);
    match thread_use {
        ThreadUse::NoThread { .. } => {
            tracing::debug!(vendor_remembers = false, "sending the whole history");
            note("No thread: this backend keeps nothing, so it gets the whole history");
        }
        ThreadUse::NewThread => {
            tracing::debug!(vendor_remembers = true, "sending the whole history");
            note("New thread: the model has not spoken in this history");
        }
        ThreadUse::SameThread { new_items, losses } => {
            tracing::debug!(new_items, ?losses, "thread continued");
            let title =
                format_args!("Thread continued: the vendor has heard this history, all but {new_items} item(s)");
            let lines = losses.iter().map(|loss| format!("It also holds {}.\n", loss.description()));
            recorder.note(Direction::Decision, title, || lines.collect::<String>());
        }
        ThreadUse::Rebuilt { rebuild, vendor_error } => {
            let reason = rebuild.text();
            tracing::debug!(rebuild_reason = reason.name, vendor_remembers = true, "sending the whole history");
            let title = format_args!("Thread rebuilt: {}", reason.cause);
            let detail = || vendor_error.as_ref().map(ToString::to_string).unwrap_or_default();
            recorder.note(Direction::Decision, title, detail);
            if let Some(remedy) = reason.remedy {
                note(&format!("To keep the thread: {remedy}"));
            } else if !names_chat && matches!(rebuild.reason, RebuildReason::Edited | RebuildReason::UnknownReply) {
                note("Without a chat id, the bridge cannot always tell an edit from dropped context or tool results");
            }
        }
    }
}

pub(super) fn correction(recorder: &Recorder, number: u32, violations: &Violations) {
    let field = violations.constraint.field();
    tracing::debug!(number, field, "asking for a correction");
    recorder.note(Direction::Decision, format_args!("Correction {number} for {field}"), || {
        violations.sentences(&ENGLISH).join("\n")
    });
}

/// Shows each call as the model made it and as the client or the bridge runs it.
pub(super) fn calls_checked(recorder: &Recorder, calls: &[CheckedCall]) {
    for CheckedCall { made, tool, arguments, .. } in calls {
        recorder.note(Direction::Decision, "Call checked", || {
            let restored = restored_keys(made.input.get(), arguments);
            let runner = if tool.kind == ToolKind::Server { "bridge" } else { "client" };
            format!("vendor: {} {}\n{runner}: {tool} {arguments}{restored}", made.name, made.input)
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
