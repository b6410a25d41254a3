//! A turn that asks the model for a summary, and answers with that in place of the history.

use super::Bridge;
use super::exchange::Answer;
use super::plan::Plan;
use crate::error::Error;
use crate::history::summary;
use crate::id::Tenant;
use crate::item::Item;
use crate::responses::{Compaction, Continuation, Entry, Format, Request, ToolChoice};

pub(super) async fn prepare(bridge: &Bridge, tenant: &Tenant, request: &mut Request) -> Result<(), Error> {
    match &request.continuation {
        Continuation::Conversation(_) => {
            return Err(Error::unsupported(
                "conversation",
                "to compact, send previous_response_id or the history itself",
            ));
        }
        // The Agents SDK names a model of its own here, and the history must not stray to another vendor.
        Continuation::Response(id) if bridge.catalog.named(&request.settings.model).is_none() => {
            if let Ok(id) = id.parse()
                && let Some(transcript) = bridge.store.response(tenant, id).await?.and_then(|record| record.transcript)
            {
                request.settings.model = transcript.settings.model;
            }
        }
        _ => {}
    }
    let next_index = request.input.entries.last().map_or(0, |(index, _)| index + 1);
    request.input.entries.push((next_index, Entry::Item(summary::request())));
    (request.tool_choice, request.format) = (ToolChoice::None, Format::Text);
    Ok(())
}

/// Puts the sealed summary where the model's text stands.
pub(super) async fn conclude(bridge: &Bridge, plan: &Plan, answer: &mut Answer) -> Result<(), Error> {
    let found = answer.output.iter().enumerate().find_map(|(at, item)| match item {
        Item::Message(message) => Some((at, message.content.text().trim().to_owned())),
        _ => None,
    });
    let Some((at, text)) = found.filter(|(_, text)| !text.is_empty() && answer.outcome.shortfall.is_none()) else {
        return Err(Error::vendor("vendor_error", "the model's summary was empty or cut short"));
    };
    answer.output.truncate(at);
    if plan.compaction == Some(Compaction::Route) {
        answer.output.extend(plan.history.guidance.restarted().leading().iter().cloned().map(Item::Message));
    }
    answer.output.push(summary::sealed(bridge.store.as_ref(), &plan.tenant, &text).await?);
    Ok(())
}
