//! Tells the client, the log and the inspector which vendor is asked, and whether its conversation goes on.

use super::context::VendorContext;
use super::notes;
use super::prepare::{Plan, Route};
use super::reply::{Downstream, usage};
use crate::observe::{ServingModel, TurnReport};

/// If the vendor `is_last`, no other can take its place, so the client may be told at once.
pub(super) fn route(plan: &Plan, route: &Route, is_last: bool, downstream: &mut Downstream, report: &mut TurnReport) {
    let model = &route.serving_model;
    downstream.facts.answered_by = is_last.then(|| model.name.clone());
    downstream.facts.usage_is_estimated = usage::will_be_estimated(plan, route);
    downstream.facts.notices.clear();
    downstream.add_notices(&route.notices);
    let backend = model.vendor.name.clone();
    let kind = model.backend().profile().kind;
    report.set_serving_model(ServingModel { name: model.name.clone(), backend, kind });
    if model.name != plan.model.name {
        notes::fallback(report.recorder(), &model.name, &model.vendor.name);
    }
    notes::routed(report.recorder(), &route.offer, &downstream.facts.notices);
}

pub(super) fn thread_use(plan: &Plan, context: &VendorContext, downstream: &mut Downstream, report: &mut TurnReport) {
    let thread_use = context.thread_use(plan);
    downstream.facts.continuity = Some(thread_use.continuity());
    report.rebuild = thread_use.rebuild();
    let names_chat = plan.identity.chat.is_some() || plan.history.parent.is_some();
    notes::thread_use(report.recorder(), &thread_use, names_chat);
}
