//! A turn's token counts: the vendor's where it gives any, and otherwise an estimate of what OpenAI would count.

use super::vendor_reply::Reply;
use crate::config::UsageMode;
use crate::engine::prepare::{Plan, Route};
use crate::model::{Format, Item, Usage, tokens};

/// Returns what the turn reports. `reported` is the sum over the vendor's replies.
pub(crate) fn of_turn(plan: &Plan, route: &Route, reported: Option<Usage>, output: &[Item]) -> Option<Usage> {
    reported_or(plan, reported, || estimate(plan, route, output))
}

/// Returns what a summary has cost. The model has read the history and the turn's `output` for it.
pub(crate) fn of_summary(plan: &Plan, route: &Route, reply: &Reply, output: &[Item]) -> Option<Usage> {
    reported_or(plan, reply.usage, || {
        let input = estimate(plan, route, output).total();
        Usage { input, output: tokens::in_text(&reply.text), estimated: true, ..Usage::default() }
    })
}

/// Whether it is known before the answer that its usage will be an estimate.
pub(crate) fn will_be_estimated(plan: &Plan, route: &Route) -> bool {
    plan.model.settings.usage == UsageMode::Estimated && !route.serving_model.backend().profile().reports_usage
}

/// Counts the whole history, the instructions, the tools and the format as input, and `output` as output.
pub(crate) fn estimate(plan: &Plan, route: &Route, output: &[Item]) -> Usage {
    let instructions = match route.instructions(plan).text() {
        "" => 0,
        text => tokens::PER_ITEM + tokens::in_text(text),
    };
    let format = match &plan.request.format {
        Format::JsonSchema { schema, .. } => tokens::in_text(&String::from_utf8_lossy(&schema.bytes)),
        Format::Text | Format::JsonObject => 0,
    };
    let input = plan.history.tokens() + instructions + route.offer.set.tokens + format;

    let mut usage = Usage { input, estimated: true, ..Usage::default() };
    for item in output {
        match item {
            Item::Reasoning(reasoning) => usage.reasoning += tokens::in_text(&reasoning.text),
            Item::Message(message) => usage.output += tokens::in_text(&message.content.text()),
            // The model reads what the bridge's tools return.
            Item::Server(_) => usage.input += tokens::in_item(item),
            item => usage.output += tokens::in_item(item),
        }
    }
    usage.output += usage.reasoning;
    usage
}

fn reported_or(plan: &Plan, reported: Option<Usage>, estimate: impl FnOnce() -> Usage) -> Option<Usage> {
    if plan.model.settings.usage == UsageMode::Reported {
        return reported;
    }
    // Some servers fill in zeros for what they do not count.
    Some(reported.filter(|usage| usage.total() > 0).unwrap_or_else(estimate))
}
