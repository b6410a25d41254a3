//! Has the model summarize a history: in place of an answer, or after one when the history has grown past a threshold.

use super::answer::Answer;
use super::history::summary::{self, Reach};
use super::plan::Plan;
use super::reply::TextFlow;
use super::threads::ThreadGuard;
use super::turn::Turn;
use super::{Engine, usage};
use super::{exchange, transcript};
use crate::model::{
    Continuation, Entry, Error, ErrorKind, Format, Item, Message, ReplyStates, Role, Tenant, ToolChoice, TurnId,
    TurnRequest, Usage,
};
use crate::tools::Offer;
use crate::vendors::Prompt;

/// Turns a request for a summary into one whose last message asks for it.
pub(super) async fn ask_for_summary(engine: &Engine, tenant: &Tenant, request: &mut TurnRequest) -> Result<(), Error> {
    match &request.continuation {
        Continuation::Conversation(_) => {
            let message = "to compact, send previous_response_id or the history itself";
            return Err(Error::unsupported("conversation", message));
        }
        // The Agents SDK names a model of its own here, and the history must not stray to another vendor.
        Continuation::Response(id) if engine.catalog.named(&request.settings.model).is_none() => {
            if let Ok(id) = id.parse()
                && let Some(record) = engine.store.response(tenant, id).await?
                && let Some(transcript) = record.transcript
            {
                request.settings.model = transcript.settings.model;
            }
        }
        Continuation::Response(_) | Continuation::Replay => {}
    }
    let next_index = request.input.entries.last().map_or(0, |(index, _)| index + 1);
    request.input.entries.push((next_index, Entry::Item(summary::request())));
    request.tool_choice = ToolChoice::None;
    request.format = Format::Text;
    Ok(())
}

/// Replaces the model's message with the encrypted summary that it holds.
pub(super) async fn replace_answer(
    engine: &Engine,
    plan: &Plan,
    answer: &mut Answer,
    with_system_messages: bool,
) -> Result<(), Error> {
    // A compacted history never continues its thread.
    answer.thread.retire();
    let index = answer.output.iter().position(Item::is_reply).unwrap_or(answer.output.len());
    let text = match answer.output.split_off(index).first() {
        Some(Item::Message(message)) if !message.is_refusal => message.content.text().into_owned(),
        _ => String::new(),
    };
    let text = usable(&text, answer.outcome.incomplete.is_some())?;
    if with_system_messages {
        let system_messages = plan.history.system_messages.restarted();
        answer.output.extend(system_messages.leading().iter().cloned().map(Item::Message));
        answer.output.extend(latest_user_messages(engine, plan).await?);
    }
    answer.output.push(summary::encrypt(&engine.store, &plan.tenant, text, Reach::Itself).await?);
    Ok(())
}

/// Returns the text of the user's latest messages, which OpenAI keeps word for word beside a summary.
async fn latest_user_messages(engine: &Engine, plan: &Plan) -> Result<Vec<Item>, Error> {
    let history = match plan.history.whole(&engine.store, &plan.tenant).await {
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
            kept.push(Item::Message(Message::new(Role::User, text.into_owned().into())));
        }
    }
    kept.reverse();
    Ok(kept)
}

/// Adds a summary to the answer if the history has passed the request's threshold. It stands before any call.
///
/// The answer is good without it, so a summary that fails is only logged, and the next turn tries again.
pub(super) async fn add_if_due(turn: &mut Turn<'_>, answer: &mut Answer) -> Result<(), Error> {
    if !is_due(turn.plan, answer) {
        return Ok(());
    }
    let calls_start = answer.output.iter().position(|item| item.as_call().is_some()).unwrap_or(answer.output.len());
    match summarize(turn, answer, calls_start).await {
        Ok(summary) => {
            answer.output.insert(calls_start, summary);
            answer.thread.retire();
            // A call's id holds its place in the output.
            let mut made_calls = answer.calls.iter_mut();
            for (index, item) in answer.output.iter_mut().enumerate() {
                if let Item::Call(call) = item
                    && let Some(made) = made_calls.next()
                {
                    call.call_id = turn.plan.id.item_id("call", index);
                    made.call_id.clone_from(&call.call_id);
                }
            }
        }
        Err(error) if error.kind == ErrorKind::ClientDeparted => return Err(error),
        Err(error) => turn.report.compaction_failed(&error),
    }
    Ok(())
}

fn is_due(plan: &Plan, answer: &Answer) -> bool {
    let Some(threshold) = plan.compact_threshold else { return false };
    let estimate = usage::estimate(plan, &answer.route, &answer.output);
    let tokens = estimate.total().max(answer.outcome.usage.map_or(0, Usage::total));
    // Instructions and tools outlast a summary. Where they alone pass the threshold, each turn would gain nothing.
    let is_worth_it = plan.history.tokens() + estimate.output >= threshold / 10;
    // A hosted call that the client answers must stay where its answer can find it.
    let has_open_hosted_call =
        answer.output.iter().any(|item| matches!(item, Item::Hosted(hosted) if hosted.awaits_client()));
    let has_open_server_call = answer.calls.iter().any(|made| TurnId::is_server_item(&made.call_id));
    let is_whole = answer.outcome.incomplete.is_none() && !has_open_hosted_call && !has_open_server_call;
    tokens >= threshold && is_worth_it && is_whole
}

/// Asks for a summary of the history and of the first `answered` items of the answer.
async fn summarize(turn: &mut Turn<'_>, answer: &mut Answer, answered: usize) -> Result<Item, Error> {
    let Turn { engine, plan, files, .. } = *turn;
    let route = answer.route.clone();
    // A conversation that waits for the results of calls can take no other message, so a second one is opened.
    let is_on_own_thread = answer.calls.is_empty() && answer.thread.state().is_some();
    let mut thread = ThreadGuard::empty(engine, plan, &route);
    let mut items = Vec::new();
    if is_on_own_thread {
        answer.thread.hand_over(&mut thread);
    } else {
        items = plan.history.whole(&engine.store, &plan.tenant).await?.into_owned();
        items.extend_from_slice(&answer.output[..answered]);
    }
    items.push(summary::request());
    let items = transcript::whole(items.into(), &ReplyStates::new(), plan.phrases());

    let no_tools = Offer::withheld(route.offer.set.clone());
    let opening = route.opening_prompt(plan, &items, files);
    let prompt = Prompt {
        instructions_heard: is_on_own_thread || opening.instructions_heard,
        tools: if route.serving_model.backend().profile().freezes_tools { opening.tools } else { &no_tools },
        tool_choice: &ToolChoice::None,
        format: &Format::Text,
        single_message: true,
        demands: &[],
        ..opening
    };
    let reply = exchange::send(turn, &route, &mut thread, answer.deadline, &prompt, TextFlow::Private).await;
    let reply = reply.map_err(|fault| fault.error)?;
    let text = usable(&reply.held, reply.incomplete.is_some() || reply.is_refusal || !reply.calls.is_empty())?;
    summary::encrypt(&engine.store, &plan.tenant, text, Reach::AllBefore).await
}

fn usable(summary: &str, is_cut: bool) -> Result<&str, Error> {
    if is_cut || summary.trim().is_empty() {
        return Err(Error::vendor(ErrorKind::VendorFailed, "the model's summary was empty, refused or cut short"));
    }
    Ok(summary.trim())
}

/// Without a limit, a history of long user messages would never get shorter.
const MAX_KEPT_BYTES: usize = 32 << 10;
