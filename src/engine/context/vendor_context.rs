//! One turn's state at one vendor: its next message, what a fault means, and the rows that the turn leaves.

use std::borrow::Cow;

use super::contacts;
use super::lookup::{self, EarlierTurn};
use super::message::{MessageInputs, ThreadUse, VendorMessage};
use super::stateless::{self, Stateless};
use super::threaded::Threaded;
use crate::engine::prepare::{Plan, Route, Violations, request_for_summary};
use crate::engine::reply::Reply;
use crate::engine::state::Engine;
use crate::history::{self, HistoryEnd};
use crate::model::{Error, Item, RebuildReason, ReplyStates, TurnId};
use crate::store::{Ending, Key, Row, Store, Thread};
use crate::tools::ToolProtocol;
use crate::vendors::{Delivery, Fault, Options, Prompt, Rejected};

pub(crate) struct VendorContext {
    /// The vendor's own options, with the end user's contact.
    options: Options,
    kind: ContextKind,
    /// The turn at which the history ends, if one was found.
    earlier_turn: Option<EarlierTurn>,
    /// Set if the model gets its tools by prompt.
    tool_protocol: Option<ToolProtocol>,
}

enum ContextKind {
    Stateless(Stateless),
    Threaded(Box<Threaded>),
}

/// What a turn's commit writes for the vendor's context.
#[derive(Default)]
pub(crate) struct ContextRows {
    /// The thread that stands at the end of the answer.
    pub(crate) thread: Option<Thread>,
    /// The row of the thread that was taken, and its history.
    pub(crate) taken: Option<(Key, TurnId)>,
    /// What a vendor that keeps nothing has attached to its replies.
    pub(crate) reply_state: Option<Row>,
}

impl VendorContext {
    /// Finds the end user's contact, and takes the thread that the request may continue.
    pub(crate) async fn open(engine: &Engine, plan: &Plan, route: &Route) -> Result<Self, Error> {
        let store = &engine.store;
        let model = &route.serving_model;
        let keeps_content = plan.request.settings.store;
        let options = contacts::speak_as_end_user(engine, plan, &model.vendor, route.vendor_options.clone()).await?;
        let mut earlier_turn = None;
        let (kind, will_write) = if model.backend().profile().keeps_threads {
            let threaded;
            (threaded, earlier_turn) = Threaded::open(store, plan, route, &options).await?;
            // Taking a thread already proved that the store is writable.
            let will_write = threaded.taken().is_none() && (keeps_content || !plan.request.thread_hints.is_detached);
            (ContextKind::Threaded(Box::new(threaded)), will_write)
        } else {
            if keeps_content {
                earlier_turn = lookup::earlier_turns(store, plan).await?.ok().and_then(|turns| turns.first().copied());
            }
            (ContextKind::Stateless(Stateless::default()), keeps_content)
        };
        if will_write {
            store.check_writable(&plan.tenant).await?;
        }
        let tool_protocol = model.has_prompted_tools().then(|| kind.tool_protocol());
        Ok(Self { options, kind, earlier_turn, tool_protocol })
    }

    /// Makes the context of a vendor that has heard nothing, without asking it or the store.
    pub(crate) fn empty(engine: &Engine, plan: &Plan, route: &Route, options: Options) -> Self {
        let kind = if route.serving_model.backend().profile().keeps_threads {
            ContextKind::Threaded(Box::new(Threaded::empty(&engine.store, plan, route, &options)))
        } else {
            ContextKind::Stateless(Stateless::default())
        };
        let tool_protocol = route.serving_model.has_prompted_tools().then(ToolProtocol::new);
        Self { options, kind, earlier_turn: None, tool_protocol }
    }

    /// Returns the turn at which the history ends, and whether the request continues that turn's thread.
    pub(crate) fn earlier_turn(&self) -> Option<(EarlierTurn, bool)> {
        let has_thread = matches!(&self.kind, ContextKind::Threaded(threaded) if threaded.taken().is_some());
        Some((self.earlier_turn?, has_thread))
    }

    /// Whether the request must leave its chat as it is.
    pub(crate) fn is_side_request(&self, plan: &Plan) -> bool {
        let reason = self.thread_use(plan).rebuild().map(|rebuild| rebuild.reason);
        plan.request.thread_hints.is_detached || reason == Some(RebuildReason::SideRequest)
    }

    pub(crate) fn thread_use(&self, plan: &Plan) -> ThreadUse {
        match &self.kind {
            ContextKind::Stateless(_) => ThreadUse::NoThread { has_past: plan.history.has_past() },
            ContextKind::Threaded(threaded) => threaded.thread_use(plan),
        }
    }

    /// Returns the state of the vendor's conversation, to which the next message goes.
    pub(crate) fn conversation(&self) -> Option<String> {
        match &self.kind {
            ContextKind::Stateless(_) => None,
            ContextKind::Threaded(threaded) => threaded.guard.conversation.clone(),
        }
    }

    /// Makes the message with all that the vendor has yet to hear.
    pub(crate) async fn next_message<'p>(&mut self, inputs: MessageInputs<'p, '_>) -> Result<VendorMessage<'p>, Error> {
        match &mut self.kind {
            ContextKind::Stateless(stateless) => stateless.next_message(inputs).await,
            ContextKind::Threaded(threaded) => threaded.next_message(inputs).await,
        }
    }

    /// Makes the message that goes with a correction of the reply to this one. Returns `None` if there is no way to.
    pub(crate) fn correction<'p>(&self, corrected: VendorMessage<'p>) -> Option<VendorMessage<'p>> {
        match &self.kind {
            ContextKind::Stateless(_) => Some(corrected),
            ContextKind::Threaded(threaded) => {
                threaded.guard.conversation.as_ref().map(|_| VendorMessage::of_items(Cow::default()))
            }
        }
    }

    /// Makes a context and a message that ask for a summary of the history and of these items of the answer.
    ///
    /// The turn's own conversation moves to that context, unless it `awaits_results` and can take no other message.
    pub(crate) async fn for_summary<'p>(
        &mut self,
        inputs: MessageInputs<'p, '_>,
        answer: &[Item],
        awaits_results: bool,
    ) -> Result<(Self, VendorMessage<'p>), Error> {
        let MessageInputs { engine, plan, route, .. } = inputs;
        let mut context = Self::empty(engine, plan, route, self.options.clone());
        if let (ContextKind::Threaded(own), ContextKind::Threaded(other)) = (&mut self.kind, &mut context.kind)
            && own.guard.conversation.is_some()
            && !awaits_results
        {
            other.guard = own.guard.split_off();
            other.log = std::mem::take(&mut own.log);
            context.tool_protocol = self.tool_protocol.as_ref().map(|protocol| protocol.after(&route.offer));
            return Ok((context, VendorMessage::of_items(vec![request_for_summary()].into())));
        }
        let mut items = plan.load_all_items(&engine.store).await?.into_owned();
        items.extend(answer.iter().cloned().chain([request_for_summary()]));
        Ok((context, VendorMessage::of_history(plan, inputs.route, items.into(), ReplyStates::new())))
    }

    /// Makes the prompt for a message, or for a correction of the reply that was `rejected`.
    pub(crate) fn prompt<'a>(
        &'a self,
        message: &'a VendorMessage<'_>,
        inputs: MessageInputs<'a, 'a>,
        rejected: Option<&'a Rejected>,
    ) -> Prompt<'a> {
        let mut prompt = Prompt { tool_protocol: self.tool_protocol.as_ref(), ..message.prompt(inputs, &self.options) };
        if let ContextKind::Threaded(threaded) = &self.kind {
            prompt.thread_log = &threaded.log;
        }
        match rejected {
            Some(_) => {
                Prompt { rejected, constraints: &inputs.route.constraints.sentences, single_message: true, ..prompt }
            }
            None => prompt,
        }
    }

    /// Notes where the vendor's conversation stands after a message, and the reply if one came.
    pub(crate) fn note_result(&mut self, conversation: Option<String>, reply: Option<&Reply>) {
        if let ContextKind::Threaded(threaded) = &mut self.kind {
            threaded.guard.conversation = conversation;
            if let Some(reply) = reply {
                threaded.note_reply(reply);
            }
        }
    }

    /// Returns what was wrong, if the vendor has thrown its model's reply away and can be asked again.
    /// Passes any other fault on.
    pub(crate) fn violations_in(&self, fault: Fault) -> Result<Violations, Fault> {
        match self.kind {
            ContextKind::Stateless(_) => {
                Violations::reported(&fault.error).ok_or_else(|| stateless::safe_to_repeat(fault))
            }
            ContextKind::Threaded(_) => Err(fault),
        }
    }

    /// Returns whether the turn goes on in a new conversation, because the vendor has lost the one that it was sent to.
    pub(crate) fn starts_over_after(&mut self, fault: &Fault) -> bool {
        match &mut self.kind {
            ContextKind::Stateless(_) => false,
            ContextKind::Threaded(threaded) => threaded.starts_over_after(fault),
        }
    }

    /// Frees the thread that was taken, if the fault proves that it has heard nothing new.
    pub(crate) async fn free_thread_after(&mut self, fault: &Fault, store: &Store, plan: &Plan) -> Result<(), Error> {
        match &mut self.kind {
            ContextKind::Threaded(threaded) if fault.delivery == Delivery::Refused => {
                Ok(threaded.put_back(store, plan).await?)
            }
            _ => Ok(()),
        }
    }

    /// Notes a reply whose calls the bridge has answered with `results`. The round has added `items` to the output.
    pub(crate) fn add_round(&mut self, route: &Route, reply: &Reply, items: &[Item], results: Vec<Item>) {
        match &mut self.kind {
            ContextKind::Stateless(stateless) => stateless.add_round(route, reply, items),
            ContextKind::Threaded(threaded) => threaded.add_round(reply, results),
        }
    }

    /// Has the vendor delete its conversation. The turn may still be committed, but it leaves no thread.
    pub(crate) fn retire(&mut self) {
        if let ContextKind::Threaded(threaded) = &mut self.kind {
            threaded.guard.retire();
        }
    }

    /// Makes the rows for a turn that ends with this reply, which has added `items` to the output.
    pub(crate) fn rows(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        route: &Route,
        reply: &Reply,
        items: &[Item],
        end: &HistoryEnd,
    ) -> Result<ContextRows, Error> {
        Ok(match &mut self.kind {
            ContextKind::Stateless(stateless) => {
                ContextRows { reply_state: stateless.row(engine, plan, route, reply, items)?, ..ContextRows::default() }
            }
            ContextKind::Threaded(threaded) => ContextRows {
                thread: threaded.next_thread(engine, plan, route, reply, end, self.tool_protocol.as_ref())?,
                taken: threaded.taken().map(|taken| (Key::taken_thread(taken.thread.turn), taken.history)),
                reply_state: None,
            },
        })
    }

    /// Keeps the conversation from being retired, now that the store has its thread.
    pub(crate) fn committed(mut self) {
        self.note_result(None, None);
    }
}

impl ContextKind {
    /// Returns the protocol of the thread that was taken, or else a new one.
    fn tool_protocol(&self) -> ToolProtocol {
        let taken = if let Self::Threaded(threaded) = self { threaded.taken() } else { None };
        taken.and_then(|taken| taken.thread.tool_protocol.clone()).unwrap_or_else(ToolProtocol::new)
    }
}

/// Makes the rows by which a replay finds this turn, and learns whether others have ended in the same way.
///
/// A turn that leaves no thread has them too. Otherwise its client could be given the thread of one that ended alike.
pub(crate) fn ending_rows(
    engine: &Engine,
    plan: &Plan,
    end: &HistoryEnd,
    thread: Option<&Thread>,
    has_record: bool,
) -> Vec<Row> {
    let is_of_use = engine.catalog.may_use_threads(&plan.model) || (has_record && plan.past.is_replay());
    if !is_of_use || !plan.wants_answer() || plan.request.thread_hints.is_detached {
        return Vec::new();
    }
    let heard = thread.and_then(|thread| thread.heard.as_ref());
    let turn = (thread.is_some() || has_record).then_some(plan.id);
    let first_turn = heard.map_or(plan.id, |heard| heard.first_turn);
    let keys = history::ending_keys(plan.id, end, heard, plan.identity);
    keys.into_iter().map(|key| Ending::row(key, first_turn, turn).with_labels(plan.end_users.labels())).collect()
}
