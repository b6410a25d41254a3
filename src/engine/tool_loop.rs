//! The outer loop of a turn: asks the vendor, runs the calls that are the bridge's own, and asks again with their results.

use std::sync::Arc;

use indexmap::IndexSet;
use tokio::time::Instant;

use super::answer::{self, Answer, MadeCall};
use super::exchange::{CheckedReply, Exchange};
use super::knowledge::ranked;
use super::output::Remainder;
use super::plan::Plan;
use super::route::Route;
use super::session::Session;
use super::threads::ThreadGuard;
use super::turn::Turn;
use super::{reply_states, tool_calls};
use crate::model::{
    Citation, Continuity, Error, ErrorKind, Invocation, Item, Passage, Purpose, Search, ServerItemKind, ToolKind,
    ToolName,
};
use crate::vendors::Fault;

/// Gets an answer by one route. It ends where the model has no call left that the bridge can answer alone.
pub(super) async fn answer(turn: &mut Turn<'_>, mut route: Arc<Route>, thread: ThreadGuard) -> Result<Answer, Fault> {
    let mut session = Session::new(thread, Instant::now() + route.serving_model.vendor.timeouts.overall);
    if !turn.approvals.granted.is_empty() {
        // A stream's headers leave with the first call.
        let is_continued = session.thread.taken().is_some() || !route.scope.remembers;
        turn.downstream.facts.continuity = Some(if is_continued { Continuity::Continued } else { Continuity::Rebuilt });
        Box::pin(run_approved_calls(turn, &route, session.deadline)).await.map_err(Fault::unknown)?;
    }
    loop {
        if !turn.tools.items.is_empty() && route.forces_call() {
            route = Box::pin(route.after_tools(turn.engine, turn.plan)).await.map_err(Fault::unknown)?;
        }
        turn.unsent_search = native_search(turn.plan, &route, &session);
        let round_start = turn.output.finished_count();
        let mut reply = Exchange::new(turn, &route, &mut session).run().await?;
        report_native_search(turn, &route, &session, std::mem::take(&mut reply.passages));

        let mut ran = Vec::new();
        if reply.remainder.calls.iter().any(|(tool, arguments)| runs_now(turn.plan, tool, arguments)) {
            ran = Box::pin(run_round(turn, &route, &mut reply, session.deadline)).await.map_err(Fault::unknown)?;
            if reply.remainder.calls.is_empty() && !turn.output.awaits_client() {
                let calls = MadeCall::pair(reply.calls, &reply.ran_at, &ran, &[]);
                let state =
                    reply_states::of_round(&route, turn.output.finished_from(round_start), reply.fields, &calls);
                session.next_round(state, &calls, ran);
                continue;
            }
        }
        if reply.remainder.calls.is_empty() {
            reply.remainder.citations.extend(citations(turn, &route));
        }
        return Ok(answer::make(turn, route, session, reply, &ran, round_start));
    }
}

async fn run_approved_calls(turn: &mut Turn<'_>, route: &Route, deadline: Instant) -> Result<(), Error> {
    let calls = std::mem::take(&mut turn.approvals.granted).into_iter().map(ServerItemKind::Call);
    tool_calls::run(turn, route, calls.collect(), deadline).await.map(drop)
}

/// Whether a call is the bridge's own, and needs no approval.
fn runs_now(plan: &Plan, tool: &ToolName, arguments: &str) -> bool {
    let needs_approval =
        |call: Invocation| plan.toolbox.server_of(&call).is_some_and(|server| server.needs_approval(&call.name));
    tool.kind == ToolKind::Server && !Invocation::of(tool, arguments).is_some_and(needs_approval)
}

/// Sends the reply's text, and runs the calls that it can. The others stay in the reply.
async fn run_round(
    turn: &mut Turn<'_>,
    route: &Route,
    reply: &mut CheckedReply,
    deadline: Instant,
) -> Result<Vec<Item>, Error> {
    let limit = turn.engine.limits.tool_rounds;
    if turn.tools.rounds == limit {
        let message = format!("the model was still calling tools after {limit} rounds (limits.tool_rounds)");
        return Err(Error::new(ErrorKind::TooManyToolRounds, message));
    }
    turn.tools.rounds += 1;

    let mut ours = Vec::new();
    let mut open = Remainder { derives_call_ids: reply.remainder.derives_call_ids, ..Remainder::default() };
    for (index, (tool, arguments)) in std::mem::take(&mut reply.remainder.calls).into_iter().enumerate() {
        if runs_now(turn.plan, &tool, &arguments) {
            ours.push(tool_calls::pending(turn.plan, &tool, &arguments));
            reply.ran_at.push(index);
        } else {
            open.calls.push((tool, arguments));
        }
    }
    let text = std::mem::replace(&mut reply.remainder, open);
    turn.output.finish_text(text, turn.downstream);
    tool_calls::run(turn, route, ours, deadline).await
}

/// Makes the item that stands for a vendor's own retrieval, if the request has asked for a search.
fn native_search(plan: &Plan, route: &Route, session: &Session) -> Option<Search> {
    let is_due = plan.purpose == Purpose::Answer && (session.is_first_round() || plan.shows_passages);
    route.requested_native_search().filter(|_| is_due)?;
    let query = match plan.history.items.iter().rfind(|item| item.is_from_user()) {
        Some(Item::Message(question)) => question.content.text().into_owned(),
        _ => String::new(),
    };
    Some(Search { query, result: Some(Ok(Vec::new())), shows_passages: plan.shows_passages, is_call: false })
}

/// Adds that item with its passages, unless streamed text has had to go before them.
fn report_native_search(turn: &mut Turn<'_>, route: &Route, session: &Session, passages: Vec<Passage>) {
    let (Some(search), Some(plan)) = (turn.unsent_search.take(), route.requested_native_search()) else { return };
    if session.is_first_round() || !passages.is_empty() {
        let result = Some(Ok(ranked(passages, plan.ranking)));
        turn.output.add_server_item(ServerItemKind::Search(Search { result, ..search }), turn.downstream);
    }
}

/// Cites each file in which the bridge's searches have found a passage. No vendor says which of them it has used.
fn citations(turn: &Turn<'_>, route: &Route) -> Vec<Citation> {
    let passages = turn.tools.items.iter().filter_map(Item::as_server_item).flat_map(|item| item.passages());
    let filenames: IndexSet<&str> = passages.map(|passage| passage.filename.as_str()).collect();
    let is_file = route.search_tool().is_some_and(|search| search.path.is_some());
    filenames
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(|name| Citation { is_file, ..Citation::of_file(name) })
        .collect()
}
