//! What the inspector is told of a turn. None of this is worked out while it is off.

use serde_json::{Value, json};

use super::plan::Plan;
use super::route::Route;
use super::{Bridge, Departed, Report, Sink};
use crate::error::Error;
use crate::inspector::{Lane, Tap};
use crate::item::ToolName;
use crate::json;
use crate::responses::{Event, EventSink, Response};
use crate::tools::{VendorCall, folded};

/// A sink whose events are noted on their way.
pub(super) struct Tapped<S>(pub(super) S, pub(super) Tap);

impl<S: Sink> EventSink for Tapped<S> {
    fn event(&mut self, event: &Event<'_>) {
        self.1.note(Lane::ToClient, event.kind, || json::text(event));
        self.0.event(event);
    }
}

impl<S: Sink> Sink for Tapped<S> {
    fn flush(&mut self, report: &Report) -> impl Future<Output = Result<(), Departed>> {
        self.0.flush(report)
    }

    fn departed(&mut self) -> impl Future<Output = Departed> {
        self.0.departed()
    }

    fn end(self, report: &Report, ending: Result<&Response<'_>, &Error>) -> impl Future<Output = ()> {
        if let Err(error) = ending {
            self.1.note(Lane::Decision, format_args!("Failed: {}", error.code), || error.to_string());
        }
        self.0.end(report, ending)
    }
}

pub(super) fn routed(tap: &Tap, route: &Route) {
    tap.describe(|| json!({"backend": route.lender.vendor.name}));
    if route.offer.set.iter().len() > 0 {
        let line = |(declared, sent, form)| format!("{declared}: {form}, sent as {sent}\n");
        tap.note(Lane::Decision, "Tool forms", || route.offer.forms().map(line).collect::<String>());
    }
    if !route.notices.is_empty() {
        let lines = route.notices.iter().map(|notice| format!("{notice}: {}\n", notice.reason));
        tap.note(Lane::Decision, "Adaptations", || lines.collect::<String>());
    }
}

pub(super) fn continued(tap: &Tap, unseen: usize) {
    let title =
        format_args!("Thread continued: a free vendor conversation has heard this history, all but {unseen} item(s)");
    tap.note(Lane::Decision, title, String::new);
}

/// `lost` is what the vendor said of the thread that was taken.
pub(super) async fn started(tap: &Tap, bridge: &Bridge, plan: &Plan, route: &Route, lost: Option<&Error>) {
    let title = match lost {
        _ if !route.scope.remembers => "No thread: this backend keeps nothing, so it gets the whole history".to_owned(),
        _ if !plan.history.has_past() => "New thread: the model has not spoken in this history".to_owned(),
        Some(_) => "Thread rebuilt: the vendor has lost its conversation, or that cannot take this turn".to_owned(),
        None => {
            let why =
                plan.history.why_threadless(bridge.store.as_ref(), &plan.tenant, &plan.requested_model, plan.end_user);
            format!("Thread rebuilt: {}", why.await.unwrap_or("the store does not say why"))
        }
    };
    tap.note(Lane::Decision, title, || lost.map(Error::to_string).unwrap_or_default());
}

pub(super) fn calls_read(tap: &Tap, made: &[VendorCall], read: &[(ToolName, String)]) {
    for (made, (tool, arguments)) in made.iter().zip(read) {
        tap.note(Lane::Decision, "Call checked", || {
            let [sent, declared] =
                [made.input.get(), arguments].map(|json| keys(&serde_json::from_str(json).unwrap_or_default()));
            let restored = declared.iter().filter(|key| !sent.contains(key)).filter_map(|key| {
                Some(format!("\nrestored key: {} → {key}", sent.iter().find(|other| folded(other) == folded(key))?))
            });
            format!("vendor: {} {}\nclient: {tool} {arguments}{}", made.name, made.input, restored.collect::<String>())
        });
    }
}

/// The first distinct keys, at any depth.
fn keys(json: &Value) -> Vec<String> {
    let (mut keys, mut unread) = (indexmap::IndexSet::new(), vec![json]);
    while let Some(value) = unread.pop() {
        keys.extend(value.as_object().into_iter().flat_map(|fields| fields.keys()));
        unread.extend(
            value
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.values())
                .chain(value.as_array().into_iter().flatten()),
        );
    }
    keys.into_iter().take(MAX_KEYS).cloned().collect()
}

const MAX_KEYS: usize = 200;
