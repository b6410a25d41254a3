//! Who answers: the requested model, or while that is unavailable and nothing has reached the client, its fallbacks.

use std::sync::Arc;

use super::commit::take_thread;
use super::exchange::{Answer, Exchange};
use super::files::Files;
use super::pacer::Pacer;
use super::plan::Plan;
use super::route::Route;
use super::{Bridge, Sink};

use crate::error::Error;
use crate::history::Taken;

/// If every fallback is of no use, the error is the requested model's.
pub(super) async fn answer(
    bridge: &Bridge,
    plan: &Plan,
    route: Arc<Route>,
    taken: &mut Option<Taken>,
    pacer: &mut Pacer<'_, '_, impl Sink>,
) -> Result<Answer, Error> {
    let (files, fallbacks) = (Files::new(bridge, plan), &plan.model.settings.fallbacks);
    pacer.begin(&route, fallbacks.is_empty());
    let first = match Exchange::new(&files, &route, pacer).converse(taken).await {
        Err(fault) if fault.unavailable && !fallbacks.is_empty() && pacer.starts_over(plan.stream) => fault.error,
        result => return result.map_err(|fault| fault.error),
    };
    pacer.report.passed_over(&plan.model.name, &first);
    for (nth, name) in fallbacks.iter().enumerate() {
        let lent = async {
            let lender = bridge.catalog.named(name).ok_or_else(|| Error::internal("a fallback is not configured"))?;
            let route = Route::make(bridge, plan, lender.clone()).await?;
            *taken = take_thread(bridge, plan, &route).await?;
            pacer.begin(&route, nth + 1 == fallbacks.len());
            Exchange::new(&files, &route, pacer).converse(taken).await
        };

        match Box::pin(lent).await {
            Err(fault) if !fault.error.is_interruption() && pacer.starts_over(plan.stream) => {
                pacer.report.passed_over(name, &fault.error)
            }
            result => return result.map_err(|fault| fault.error),
        }
    }
    pacer.report.routed(&route, true);
    Err(first)
}
