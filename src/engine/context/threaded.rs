//! A vendor that keeps the conversation, so that its backend is given only what is new.

use super::guard::ThreadGuard;
use super::lookup::{self, EarlierTurn, TakenThread};
use super::message::{MessageInputs, ThreadUse, VendorMessage};
use super::thread_log;
use crate::engine::prepare::{Plan, Route};
use crate::engine::reply::Reply;
use crate::engine::server_tools::{held_calls, rewrite};
use crate::engine::state::Engine;
use crate::history::{Destination, Heard, HistoryEnd, InstructionUpdate, ThreadRequest};
use crate::model::{Digest, Error, Item, Message, Rebuild, RebuildReason, ReplyStates, Role, SentCall, TurnId};
use crate::store::{Store, StoreError, StoredThread, Thread};
use crate::tools::ToolProtocol;
use crate::vendors::{Delivery, Fault, Options};

pub(super) struct Threaded {
    pub(super) guard: ThreadGuard,
    /// The messages of the guard's conversation, if its vendor wants them again.
    pub(super) log: String,
    destination: Destination,
    start: Start,
    /// What the bridge's own tools have answered to the vendor's last reply. `None` until the vendor has replied.
    last_round: Option<Round>,
}

/// What the vendor's conversation has heard before this turn.
enum Start {
    Taken {
        thread: Box<TakenThread>,
        update: InstructionUpdate,
    },
    /// Nothing, since no thread could be continued.
    Empty(Rebuild),
    /// Nothing, since the vendor has refused the conversation that was meant to go on.
    Lost {
        error: Error,
        guard: ThreadGuard,
        thread: Option<Box<StoredThread>>,
    },
}

#[derive(Default)]
struct Round {
    calls: Vec<SentCall>,
    results: Vec<Item>,
}

impl Threaded {
    /// Takes the thread that the request may continue, if there is one.
    /// Also returns the turn at which its history ends.
    pub(super) async fn open(
        store: &Store,
        plan: &Plan,
        route: &Route,
        options: &Options,
    ) -> Result<(Self, Option<EarlierTurn>), StoreError> {
        let mut context = Self::empty(store, plan, route, options);
        let mut turns = lookup::earlier_turns(store, plan).await?;
        if plan.past.is_edited() {
            turns = Err(RebuildReason::Edited);
        }
        let mut earlier = turns.as_ref().ok().and_then(|turns| turns.first().copied());
        if plan.request.thread_hints.is_detached {
            turns = Err(RebuildReason::Detached);
        } else if plan.request.choice.index > 0 {
            turns = Err(RebuildReason::OtherChoice);
        }
        let taken = match turns {
            Ok(turns) => {
                lookup::take_thread(store, plan, route, options, &context.request(plan, route), &turns).await?
            }
            Err(reason) => Err(reason.into()),
        };
        context.start = match taken {
            Ok(thread) => {
                earlier = Some(thread.earlier);
                Start::Taken { thread: Box::new(thread), update: InstructionUpdate::Known }
            }
            Err(rebuild) => Start::Empty(rebuild),
        };
        Ok((context, earlier))
    }

    /// Makes the context of a conversation that the vendor has yet to open.
    pub(super) fn empty(store: &Store, plan: &Plan, route: &Route, options: &Options) -> Self {
        let digest = |text: &str| if text.is_empty() { 0 } else { Digest::of([text.as_bytes()]).prefix() };
        let servers = plan.toolbox.servers.iter();
        let destination = Destination {
            target: route.serving_model.target_digest.prefix(),
            restriction: digest(&options.scope),
            metadata: digest(&options.context),
            tool_access: servers.fold(0, |sum, server| sum.wrapping_add(server.endpoint.identity().prefix())),
        };
        let guard = ThreadGuard::new(store, &plan.tenant, &route.serving_model.vendor);
        let start = Start::Empty(RebuildReason::UnknownReply.into());
        Self { guard, log: String::new(), destination, start, last_round: None }
    }

    pub(super) fn taken(&self) -> Option<&StoredThread> {
        match &self.start {
            Start::Taken { thread, .. } => Some(&thread.stored),
            Start::Empty(_) | Start::Lost { .. } => None,
        }
    }

    pub(super) fn thread_use(&self, plan: &Plan) -> ThreadUse {
        match &self.start {
            Start::Taken { thread, .. } => ThreadUse::SameThread {
                new_items: plan.history.items.len() - thread.new.first_item,
                losses: thread.losses.clone(),
            },
            Start::Lost { error, .. } => {
                ThreadUse::Rebuilt { rebuild: RebuildReason::LostByVendor.into(), vendor_error: Some(error.clone()) }
            }
            Start::Empty(_) if !plan.history.has_past() => ThreadUse::NewThread,
            Start::Empty(rebuild) => ThreadUse::Rebuilt { rebuild: *rebuild, vendor_error: None },
        }
    }

    pub(super) async fn next_message<'p>(&mut self, inputs: MessageInputs<'p, '_>) -> Result<VendorMessage<'p>, Error> {
        let plan = inputs.plan;
        match (&self.last_round, &mut self.start) {
            (Some(round), _) if self.guard.conversation.is_some() => {
                let next = rewrite::continuation(&round.calls, &round.results, &[], &[], plan.phrases()).into_owned();
                Ok(VendorMessage {
                    seen: next.calls,
                    sent_calls: round.calls.clone(),
                    ..VendorMessage::of_items(next.unseen)
                })
            }
            (None, Start::Taken { thread, update }) => {
                let message = continue_thread(thread, inputs).await?;
                *update = message.instructions.clone();
                self.guard.conversation = Some(thread.stored.thread.state.clone());
                self.log = thread_log::open(inputs.engine, plan, &thread.stored.thread).await?;
                Ok(message)
            }
            (last_round, start) => {
                // The vendor has given no conversation to go on with.
                if last_round.is_some() && matches!(start, Start::Taken { .. }) {
                    *start = Start::Empty(RebuildReason::NoThreadLeft.into());
                }
                let items = inputs.load_all_items().await?;
                let message = VendorMessage::of_history(plan, inputs.route, items, ReplyStates::new());
                let reason = self.thread_use(plan).rebuild().map(|rebuild| rebuild.reason);
                Ok(VendorMessage {
                    may_truncate: reason.is_some_and(|reason| !reason.is_caused_by_client()),
                    ..message
                })
            }
        }
    }

    /// Notes that the vendor has replied. A conversation that it had refused before is then retired.
    pub(super) fn note_reply(&mut self, reply: &Reply) {
        self.last_round = Some(Round::default());
        self.log.clone_from(&reply.thread_log);
        if let Start::Lost { guard, .. } = &mut self.start {
            guard.retire();
        }
        if reply.is_cut_by_bridge {
            self.guard.retire();
        }
    }

    /// Notes the results of the reply's calls, which the bridge has all answered.
    pub(super) fn add_round(&mut self, reply: &Reply, results: Vec<Item>) {
        self.last_round = Some(Round { calls: reply.sent_calls(), results });
    }

    pub(super) fn starts_over_after(&mut self, fault: &Fault) -> bool {
        let was_continued = self.last_round.is_some() || self.taken().is_some();
        if fault.delivery != Delivery::ThreadLost || !was_continued || self.guard.conversation.is_none() {
            return false;
        }
        let thread = self.taken().cloned().filter(|_| self.last_round.is_none()).map(Box::new);
        self.start = Start::Lost { error: fault.error.clone(), guard: self.guard.split_off(), thread };
        self.last_round = None;
        true
    }

    /// Frees the thread that was taken, if it has provably heard nothing new.
    ///
    /// That holds for a lost one too: if a rebuilt message is refused, the key or the target is at fault.
    pub(super) async fn put_back(&mut self, store: &Store, plan: &Plan) -> Result<(), StoreError> {
        if self.last_round.is_some() {
            return Ok(());
        }
        let (thread, guard) = match &mut self.start {
            Start::Taken { thread, .. } => (&thread.stored, &mut self.guard),
            Start::Lost { thread: Some(thread), guard, .. } => (&**thread, guard),
            Start::Empty(_) | Start::Lost { .. } => return Ok(()),
        };
        store.put_back_thread(&plan.tenant, thread, &plan.end_users).await?;
        guard.conversation = None;
        Ok(())
    }

    /// Makes the thread that stands at the end of the answer, unless the turn leaves none.
    pub(super) fn next_thread(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        route: &Route,
        reply: &Reply,
        end: &HistoryEnd,
        tool_protocol: Option<&ToolProtocol>,
    ) -> Result<Option<Thread>, Error> {
        if plan.request.thread_hints.is_detached {
            self.guard.retire();
        }
        let Some(state) = self.guard.conversation.clone() else { return Ok(None) };
        let request = self.request(plan, route);
        let heard = match &self.start {
            Start::Taken { thread, update } => {
                thread.heard.clone().continued(!thread.losses.is_empty(), update, plan.id, &request, end)
            }
            Start::Empty(_) | Start::Lost { .. } => Heard::new(plan.id, &request, end),
        };
        let earlier = self.taken().map(|taken| &taken.thread);
        Ok(Some(Thread {
            turn: plan.id,
            backend: route.serving_model.vendor.name.clone(),
            state,
            calls: reply.sent_calls(),
            log: thread_log::seal(engine, plan, &self.log, earlier)?,
            end_users: plan.end_users.labels().collect(),
            heard: Some(heard),
            tool_protocol: tool_protocol.map(|protocol| protocol.after(&route.offer)),
            old_key: None,
            old_instructions: None,
        }))
    }

    fn request<'p>(&self, plan: &'p Plan, route: &'p Route) -> ThreadRequest<'p> {
        ThreadRequest {
            history: &plan.history,
            instructions: route.instructions(plan),
            identity: plan.identity,
            destination: self.destination,
            is_compaction: !plan.wants_answer(),
        }
    }
}

/// Makes the message with all that a taken thread has not heard.
async fn continue_thread<'p>(taken: &TakenThread, inputs: MessageInputs<'p, '_>) -> Result<VendorMessage<'p>, Error> {
    let MessageInputs { engine, plan, files, route, tool_items } = inputs;
    let thread = &taken.stored.thread;
    let (seen, unseen) = plan.history.items.split_at(taken.new.first_item);
    let has_room = has_room_for_instructions(plan, route, unseen) && taken.new.added_text.is_none();
    let instructions = taken.heard.instruction_update(route.instructions(plan), has_room)?;

    let mut next = if thread.calls.iter().any(|call| TurnId::is_server_item(&call.call_id)) {
        let mut seen = seen.to_vec();
        let first_open = seen.iter().rposition(|item| !item.is_open_call()).map_or(0, |index| index + 1);
        let held = Box::pin(held_calls::load(engine, plan, files, thread.turn)).await?;
        seen.splice(first_open..first_open, held);
        rewrite::continuation(&thread.calls, &seen, unseen, tool_items, plan.phrases()).into_owned()
    } else {
        rewrite::continuation(&thread.calls, seen, unseen, tool_items, plan.phrases())
    };
    if let Some(text) = &taken.new.added_text {
        let after_results = next.unseen.iter().take_while(|item| !item.is_from_user() && !item.is_reply()).count();
        next.unseen.to_mut().insert(after_results, Item::Message(Message::new(Role::User, text.clone().into())));
    }
    Ok(VendorMessage {
        instructions,
        seen: next.calls,
        sent_calls: thread.calls.clone(),
        ..VendorMessage::of_items(next.unseen)
    })
}

/// A repeat of the instructions goes with a question, since Rebyte takes tool outputs only alone. It must also fit.
fn has_room_for_instructions(plan: &Plan, route: &Route, unseen: &[Item]) -> bool {
    let mut message_bytes = route.instructions(plan).text().len();
    for item in unseen {
        let Item::Message(message) = item else { return false };
        message_bytes += message.content.text().len() + HEADING_BYTES;
    }
    message_bytes <= route.serving_model.settings.max_message_chars / 2
}

const HEADING_BYTES: usize = 100;
