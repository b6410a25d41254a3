//! What a vendor is told next, and how that relates to what it has heard.

use std::borrow::Cow;

use crate::engine::prepare::{Files, Plan, Route};
use crate::engine::server_tools::{held_calls, rewrite};
use crate::engine::state::Engine;
use crate::history::{InstructionUpdate, Loss};
use crate::model::{Continuity, Error, Item, Rebuild, ReplyStates, SentCall, Truncation};
use crate::vendors::{Options, Prompt};

/// Where a message's content comes from.
#[derive(Clone, Copy)]
pub(crate) struct MessageInputs<'p, 't> {
    pub(crate) engine: &'p Engine,
    pub(crate) plan: &'p Plan,
    pub(crate) files: &'p Files<'p>,
    pub(crate) route: &'t Route,
    /// The turn's output up to the latest result of the bridge's own tools.
    pub(crate) tool_items: &'t [Item],
}

/// The parts of a prompt that depend on what the vendor knows.
pub(crate) struct VendorMessage<'p> {
    pub(super) instructions: InstructionUpdate,
    /// Items that the vendor has. They end with the calls that `unseen` answers.
    pub(super) seen: Cow<'p, [Item]>,
    pub(super) unseen: Cow<'p, [Item]>,
    pub(super) sent_calls: Vec<SentCall>,
    pub(super) reply_states: ReplyStates,
    /// Whether the oldest turns may be left out, whatever the request says.
    pub(super) may_truncate: bool,
}

/// How a turn's first message relates to the vendor's conversations.
pub(crate) enum ThreadUse {
    /// The vendor keeps none.
    NoThread {
        has_past: bool,
    },
    NewThread,
    SameThread {
        new_items: usize,
        losses: Vec<Loss>,
    },
    Rebuilt {
        rebuild: Rebuild,
        vendor_error: Option<Error>,
    },
}

impl<'p> VendorMessage<'p> {
    /// Makes the message for a conversation that knows the instructions, and has no open call.
    pub(super) fn of_items(unseen: Cow<'p, [Item]>) -> Self {
        Self {
            instructions: InstructionUpdate::Known,
            seen: Cow::default(),
            unseen,
            sent_calls: Vec::new(),
            reply_states: ReplyStates::new(),
            may_truncate: false,
        }
    }

    /// Makes the message for a vendor that has heard nothing. `items` are the whole history.
    pub(super) fn of_history(plan: &Plan, route: &Route, items: Cow<'p, [Item]>, reply_states: ReplyStates) -> Self {
        let has_instructions = !route.instructions(plan).text().is_empty();
        let instructions = if has_instructions { InstructionUpdate::Whole } else { InstructionUpdate::Known };
        let items = rewrite::history(items, &reply_states, plan.phrases());
        Self { instructions, reply_states, ..Self::of_items(items) }
    }

    pub(super) fn prompt<'a>(&'a self, inputs: MessageInputs<'a, 'a>, vendor_options: &'a Options) -> Prompt<'a> {
        let MessageInputs { plan, route, files, .. } = inputs;
        let request = &plan.request;
        let model = &route.serving_model;
        Prompt {
            backend: &model.vendor.name,
            target: &model.target,
            owner_tag: &model.owner_tag,
            vendor_options,
            options: &request.options,
            stream: plan.is_streamed(),
            instructions: route.instructions(plan).text(),
            opening_instructions: route.instructions(plan).opening(),
            instruction_update: &self.instructions,
            seen: &self.seen,
            unseen: &self.unseen,
            sent_calls: &self.sent_calls,
            thread_log: "",
            reply_states: &self.reply_states,
            files,
            tools: &route.offer,
            tool_protocol: None,
            tool_choice: &route.constraints.choice,
            format: &request.format,
            // Text that is buffered is checked and sent as one.
            single_message: request.client.single_message || route.constraints.buffers_text() || !plan.wants_answer(),
            asks_for_summary: !plan.wants_answer(),
            constraints: &route.constraints.unenforced_sentences,
            rejected: None,
            phrases: plan.phrases(),
            max_chars: model.settings.max_message_chars,
            may_truncate: self.may_truncate || request.settings.truncation == Truncation::Auto,
        }
    }
}

impl<'p> MessageInputs<'p, '_> {
    /// Returns the whole history, with the results that the client never got and those of this turn.
    pub(super) async fn load_all_items(self) -> Result<Cow<'p, [Item]>, Error> {
        let mut items = self.plan.load_all_items(&self.engine.store).await?;
        if self.route.has_server_tools {
            Box::pin(held_calls::restore(self.engine, self.plan, self.files, &mut items)).await?;
        }
        if !self.tool_items.is_empty() {
            items.to_mut().extend_from_slice(self.tool_items);
        }
        Ok(items)
    }
}

impl ThreadUse {
    /// Returns what the client is told.
    pub(crate) fn continuity(&self) -> Continuity {
        match self {
            Self::NewThread | Self::NoThread { has_past: false } => Continuity::New,
            Self::SameThread { .. } | Self::NoThread { has_past: true } => Continuity::Continued,
            Self::Rebuilt { .. } => Continuity::Rebuilt,
        }
    }

    pub(crate) fn rebuild(&self) -> Option<Rebuild> {
        match self {
            Self::Rebuilt { rebuild, .. } => Some(*rebuild),
            _ => None,
        }
    }
}
