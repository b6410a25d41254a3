//! A vendor that keeps nothing, and gets the whole history with every message.

use super::message::{MessageInputs, VendorMessage};
use super::reply_states;
use crate::engine::prepare::{Plan, Route};
use crate::engine::reply::Reply;
use crate::engine::state::Engine;
use crate::model::{Error, Item, ReplyState};
use crate::store::Row;
use crate::vendors::{Delivery, Fault};

#[derive(Default)]
pub(super) struct Stateless {
    /// What the vendor attached to its replies in the rounds so far.
    earlier_rounds: Vec<ReplyState>,
}

impl Stateless {
    pub(super) async fn next_message<'p>(&self, inputs: MessageInputs<'p, '_>) -> Result<VendorMessage<'p>, Error> {
        let MessageInputs { engine, plan, route, tool_items, .. } = inputs;
        let items = inputs.load_all_items().await?;
        let earlier_items = &items[..items.len() - tool_items.len()];
        let mut states = reply_states::load(engine, &plan.tenant, route, earlier_items).await;
        if !tool_items.is_empty() {
            states.insert(plan.id, ReplyState { earlier_rounds: self.earlier_rounds.clone(), ..ReplyState::default() });
        }
        Ok(VendorMessage::of_history(plan, route, items, states))
    }

    /// Notes a reply whose calls the bridge has all answered. It has added `items` to the output.
    pub(super) fn add_round(&mut self, route: &Route, reply: &Reply, items: &[Item]) {
        self.earlier_rounds.push(reply_states::of_round(route, reply, items));
    }

    /// Makes the row for what the vendor attached to the turn's replies. The last one has added `items` to the output.
    pub(super) fn row(
        &self,
        engine: &Engine,
        plan: &Plan,
        route: &Route,
        reply: &Reply,
        items: &[Item],
    ) -> Result<Option<Row>, Error> {
        let last_round = reply_states::of_round(route, reply, items);
        reply_states::row(engine, plan, &ReplyState { earlier_rounds: self.earlier_rounds.clone(), ..last_round })
    }
}

/// The vendor keeps nothing, so a message that may have arrived can be sent again.
pub(super) fn safe_to_repeat(fault: Fault) -> Fault {
    if fault.delivery == Delivery::Unknown { fault.retryable() } else { fault }
}
