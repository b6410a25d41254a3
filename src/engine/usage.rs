//! A turn's token counts: the vendor's where it gives any, and otherwise an estimate of what OpenAI would count.

use super::plan::Plan;
use super::route::Route;
use crate::config::UsageMode;
use crate::model::{Format, Item, Usage, tokens};

/// Returns what the turn reports. `reported` is the sum over the vendor's replies.
pub(super) fn of_turn(plan: &Plan, route: &Route, reported: Option<Usage>, output: &[Item]) -> Option<Usage> {
    if plan.model.settings.usage == UsageMode::Reported {
        return reported;
    }
    // Some servers fill in zeros for what they do not count.
    let reported = reported.filter(|usage| usage.total() > 0);
    Some(reported.unwrap_or_else(|| estimate(plan, route, output)))
}

/// Whether it is known before the answer that its usage will be an estimate.
pub(super) fn will_be_estimated(plan: &Plan, route: &Route) -> bool {
    plan.model.settings.usage == UsageMode::Estimated && !route.serving_model.backend().profile().reports_usage
}

pub(super) fn sum(first: Option<Usage>, second: Option<Usage>) -> Option<Usage> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first + second),
        _ => first.or(second),
    }
}

/// Counts the whole history, the instructions, the tools and the format as input, and `output` as output.
pub(super) fn estimate(plan: &Plan, route: &Route, output: &[Item]) -> Usage {
    let instructions = match plan.instructions.as_str() {
        "" => 0,
        text => tokens::PER_ITEM + tokens::in_text(text),
    };
    let format = match &plan.format {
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
