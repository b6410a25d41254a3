//! Decides who answers: the requested model, or its fallbacks while that is unavailable and the client has had nothing.

use std::sync::Arc;

use super::answer::Answer;
use super::tool_loop;

use super::route::Route;
use super::threads::ThreadGuard;
use super::turn::Turn;
use super::{decisions, usage};
use crate::model::{Error, ErrorKind};
use crate::observe::ServingModel;
use crate::vendors::Fault;

/// Gets an answer by the requested model's route, or else by a fallback's. If none gives one, the error is the first.
pub(super) async fn answer(turn: &mut Turn<'_>, route: Arc<Route>, thread: ThreadGuard) -> Result<Answer, Error> {
    let requested = &turn.plan.model;
    let fallbacks = &requested.settings.fallbacks;
    announce(turn, &route, fallbacks.is_empty());
    let first_error = match tool_loop::answer(turn, route.clone(), thread).await {
        Ok(answer) => return Ok(answer),
        Err(fault) if fault.unavailable && !fallbacks.is_empty() && can_start_over(turn) => fault.error,
        Err(fault) => return Err(fault.error),
    };
    turn.report.passed_over(&requested.name, &first_error);

    for (index, name) in fallbacks.iter().enumerate() {
        let is_last = index + 1 == fallbacks.len();
        let error = match Box::pin(answer_by(turn, name, is_last)).await {
            Ok(answer) => return Ok(answer),
            Err(fault) => fault.error,
        };
        let is_interruption = matches!(error.kind, ErrorKind::ClientDeparted | ErrorKind::ShuttingDown);
        if is_interruption || !can_start_over(turn) {
            return Err(error);
        }
        turn.report.passed_over(name, &error);
    }
    turn.output.rewind();
    announce(turn, &route, true);
    Err(first_error)
}

async fn answer_by(turn: &mut Turn<'_>, fallback: &str, is_last: bool) -> Result<Answer, Fault> {
    let Turn { engine, plan, .. } = *turn;
    turn.output.rewind();
    let model = engine.catalog.named(fallback).ok_or_else(|| Error::internal("a fallback is not configured"))?;
    let route = Route::make(engine, plan, model.clone()).await?;
    let thread = ThreadGuard::take(engine, plan, &route).await?;
    announce(turn, &route, is_last);
    tool_loop::answer(turn, route, thread).await
}

/// Whether another vendor may begin, because nothing of this reply has reached the client.
fn can_start_over(turn: &Turn<'_>) -> bool {
    if turn.tools.is_interrupted {
        return false;
    }
    // Once tools have run, an answer matters more than the header that has named the model.
    let may_change_model = !turn.downstream.has_named_model() || !turn.tools.items.is_empty();
    !turn.plan.stream || (turn.output.is_at_checkpoint() && may_change_model)
}

/// Notes which vendor is asked next. If it `is_last`, no other can take its place, so the client may be told at once.
fn announce(turn: &mut Turn<'_>, route: &Route, is_last: bool) {
    let model = &route.serving_model;
    let facts = &mut turn.downstream.facts;
    facts.answered_by = is_last.then(|| model.name.clone());
    facts.usage_is_estimated = usage::will_be_estimated(turn.plan, route);
    facts.notices.clear();
    turn.downstream.add_notices(&route.notices);

    let backend = model.vendor.name.clone();
    turn.report.set_serving_model(ServingModel {
        name: model.name.clone(),
        backend,
        kind: model.backend().profile().kind,
    });
    decisions::routed(turn.report.recorder(), &route.offer, &turn.downstream.facts.notices);
}
