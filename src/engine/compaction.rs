//! Has the model summarize a history: in place of an answer, or after one when the history has grown past a threshold.

use super::prepare::{Plan, Route, SummaryKind, encrypt_summary};
use super::reply::{Reply, usage};
use crate::model::{Error, ErrorKind, Format, Item, Message, Outcome, Role, ToolChoice, TurnId, Usage};
use crate::store::Store;
use crate::tools::Offer;
use crate::vendors::Prompt;

/// Replaces the model's message in the output with the encrypted summary that it holds.
pub(super) async fn with_summary_as_answer(
    store: &Store,
    plan: &Plan,
    mut output: Vec<Item>,
    outcome: Outcome,
    with_system_messages: bool,
) -> Result<Vec<Item>, Error> {
    let index = output.iter().position(Item::is_reply).unwrap_or(output.len());
    let text = match output.split_off(index).first() {
        Some(Item::Message(message)) if !message.is_refusal => message.content.text().into_owned(),
        _ => String::new(),
    };
    let text = usable(&text, outcome.incomplete.is_some())?;
    if with_system_messages {
        output.extend(plan.history.restarted_system_messages().leading.into_iter().map(Item::Message));
        output.extend(latest_user_messages(store, plan).await?);
    }
    output.push(encrypt_summary(store, &plan.tenant, text, SummaryKind::Requested).await?);
    Ok(output)
}

/// If the history has passed the request's threshold, returns where in the output a summary belongs: before any call.
pub(super) fn due_at(
    plan: &Plan,
    route: &Route,
    reply: &Reply,
    output: &[Item],
    usage: Option<Usage>,
) -> Option<usize> {
    let threshold = plan.request.compact_threshold?;
    let estimate = usage::estimate(plan, route, output);
    let tokens = estimate.total().max(usage.map_or(0, Usage::total));
    // A summary does not shorten instructions or tools.
    // Where they alone pass the threshold, each turn would gain nothing.
    let is_worth_it = plan.history.tokens() + estimate.output >= threshold / 10;
    // A hosted call that the client answers must stay where its answer can find it.
    let has_open_hosted_call = output.iter().any(|item| matches!(item, Item::Hosted(hosted) if hosted.awaits_client()));
    let has_open_server_call = reply.calls.iter().any(|call| TurnId::is_server_item(&call.id));
    let is_waiting = has_open_hosted_call || has_open_server_call || reply.is_question;
    let is_finished = reply.incomplete.is_none() && !is_waiting;
    let first_call = output.iter().position(|item| item.as_call().is_some()).unwrap_or(output.len());
    (tokens >= threshold && is_worth_it && is_finished).then_some(first_call)
}

/// Turns a prompt into one that asks for plain text. `no_tools` is the route's offer, withheld.
pub(super) fn prompt<'a>(prompt: Prompt<'a>, route: &Route, no_tools: &'a Offer) -> Prompt<'a> {
    Prompt {
        tools: if route.serving_model.backend().profile().freezes_tools { prompt.tools } else { no_tools },
        tool_choice: &ToolChoice::None,
        format: &Format::Text,
        single_message: true,
        asks_for_summary: true,
        constraints: &[],
        ..prompt
    }
}

/// Makes the item for the summary in this reply.
pub(super) async fn summary_in(store: &Store, plan: &Plan, reply: &Reply) -> Result<Item, Error> {
    let is_cut = reply.incomplete.is_some() || reply.is_refusal || !reply.unchecked_calls.is_empty();
    encrypt_summary(store, &plan.tenant, usable(&reply.text, is_cut)?, SummaryKind::Automatic).await
}

/// Puts a summary into the output, and renews the ids of the calls after it, which contain their indexes.
pub(super) fn insert(plan: &Plan, summary: Item, index: usize, output: &mut Vec<Item>, reply: &mut Reply) {
    output.insert(index, summary);
    let mut checked_calls = reply.calls.iter_mut();
    for (index, item) in output.iter_mut().enumerate() {
        if let Item::Call(call) = item
            && let Some(checked) = checked_calls.next()
        {
            call.call_id = plan.id.item_id("call", index);
            checked.id.clone_from(&call.call_id);
        }
    }
}

/// Returns the text of the user's latest messages, which OpenAI keeps word for word beside a summary.
async fn latest_user_messages(store: &Store, plan: &Plan) -> Result<Vec<Item>, Error> {
    let history = match plan.load_all_items(store).await {
        Ok(history) => history,
        Err(error) if error.kind == ErrorKind::HistoryNotStored => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let mut kept = Vec::new();
    let mut bytes = 0;
    // The last item is our request for the summary.
    for item in history.iter().rev().skip(1) {
        let Item::Message(message @ Message { role: Role::User, encrypted_summary: None, .. }) = item else { continue };
        let text = message.content.text();
        bytes += text.len();
        if bytes > MAX_KEPT_BYTES {
            break;
        }
        if !text.is_empty() {
            kept.push(Item::Message(Message::named(Role::User, message.name.clone(), text.into_owned().into())));
        }
    }
    kept.reverse();
    Ok(kept)
}

fn usable(summary: &str, is_cut: bool) -> Result<&str, Error> {
    if is_cut || summary.trim().is_empty() {
        return Err(Error::vendor(ErrorKind::VendorFailed, "the model's summary was empty, refused or cut short"));
    }
    Ok(summary.trim())
}

/// Without a limit, a history of long user messages would never get shorter.
const MAX_KEPT_BYTES: usize = 32 << 10;
