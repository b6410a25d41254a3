//! A turn's answer, put together from the vendor's last reply and ready to commit.

use std::sync::Arc;

use tokio::time::Instant;

use super::exchange::CheckedReply;
use super::route::Route;
use super::session::Session;
use super::threads::ThreadGuard;
use super::turn::Turn;
use super::usage;
use crate::model::{InForce, Item, Outcome, ReplyState, SentCall, VendorFields, now_seconds};
use crate::tools::VendorCall;

pub(super) struct Answer {
    pub(super) route: Arc<Route>,
    pub(super) output: Vec<Item>,
    pub(super) outcome: Outcome,
    /// The index in `output` at which the vendor's last reply starts.
    pub(super) last_round: usize,
    /// The calls of that reply, whose results the vendor has yet to hear.
    pub(super) calls: Vec<MadeCall>,
    /// What the vendor put on that reply's message.
    pub(super) fields: VendorFields,
    /// What it attached to its earlier replies.
    pub(super) earlier_rounds: Vec<ReplyState>,
    pub(super) thread: ThreadGuard,
    pub(super) deadline: Instant,
}

/// A call as the model made it, with our id for it.
pub(super) struct MadeCall {
    pub(super) call_id: String,
    pub(super) call: VendorCall,
}

/// Makes the answer. `ran` has the items of those calls in the reply that the bridge has run.
pub(super) fn make(
    turn: &Turn<'_>,
    route: Arc<Route>,
    session: Session,
    reply: CheckedReply,
    ran: &[Item],
    last_round: usize,
) -> Answer {
    let mut output = turn.output.assemble(reply.remainder);
    let calls = MadeCall::pair(reply.calls, &reply.ran_at, ran, &output);
    add_callers(&mut output, &calls);

    let usage = usage::of_turn(turn.plan, &route, session.usage, &output);
    let rules = route.serving_model.option_rules(route.offer.has_tools());
    let sent = InForce::requested(&turn.plan.options, |option| rules.is_mapped(option));
    let outcome = Outcome { at: now_seconds(), incomplete: reply.incomplete, usage, in_force: reply.in_force.or(sent) };
    let Session { thread, deadline, earlier_rounds, .. } = session;
    Answer { route, output, outcome, last_round, calls, fields: reply.fields, earlier_rounds, thread, deadline }
}

impl MadeCall {
    /// Pairs a reply's calls with their items. Those at the indexes `ran_at` are in `ran`, and the rest open in `output`.
    pub(super) fn pair(calls: Vec<VendorCall>, ran_at: &[usize], ran: &[Item], output: &[Item]) -> Vec<Self> {
        let mut ran = ran.iter();
        let mut open = output.iter().filter(|item| item.is_open_call());
        let pair = |(index, call)| {
            let item = if ran_at.contains(&index) { ran.next() } else { open.next() }?;
            let call_id = item.as_call().map(|call| call.call_id.as_str()).or(item.own_id())?;
            Some(Self { call_id: call_id.to_owned(), call })
        };
        calls.into_iter().enumerate().filter_map(pair).collect()
    }

    pub(super) fn as_sent(&self) -> SentCall {
        SentCall { call_id: self.call_id.clone(), vendor_id: self.call.id.clone(), vendor_name: self.call.name.clone() }
    }
}

/// Gives each call in the output the `caller` that the vendor put on it.
fn add_callers(output: &mut [Item], calls: &[MadeCall]) {
    for item in output {
        if let Item::Call(call) = item {
            let made = calls.iter().find(|made| made.call_id == call.call_id);
            let caller = made.and_then(|made| made.call.fields.get("caller"));
            call.caller = caller.filter(|caller| caller.is_object()).cloned().map(Box::new);
        }
    }
}
