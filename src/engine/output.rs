//! Builds a turn's output item by item, mints the items' ids, and sends the events for each.

use crate::model::{
    Call, Citation, Content, Error, EventSink, FinishedTurn, Hosted, Invocation, Item, Message, Phase, Reasoning, Role,
    ServerItem, ServerItemKind, ToolName, TurnEvent, TurnId,
};

/// At most one item is open at a time. The last message and the calls stay unfinished until the turn is committed.
pub(super) struct OutputBuilder {
    turn: TurnId,
    finished: Vec<Item>,
    /// How many of those stay if another vendor takes over.
    kept: usize,
    open: Open,
    /// Items that cannot be sent yet: they came in the middle of a message, or a client would act on them.
    deferred: Vec<Item>,
    /// The phase of the next message.
    phase: Option<Phase>,
    /// Whether more text is a refusal.
    is_refusal: bool,
    /// Whether more reasoning starts another part.
    is_between_parts: bool,
}

#[derive(Default)]
enum Open {
    #[default]
    Nothing,
    Reasoning(Reasoning),
    Message(MessageDraft),
    /// A call that the bridge is running.
    Server(Item),
}

#[derive(Clone, Default)]
struct MessageDraft {
    text: String,
    citations: Vec<Citation>,
    phase: Option<Phase>,
    is_refusal: bool,
    /// Whether the vendor has said that it is whole. It is finished when another item starts.
    has_ended: bool,
}

/// The end of an answer, which was held back for its check.
#[derive(Default)]
pub(super) struct Remainder {
    /// It follows the streamed text, as another paragraph.
    pub(super) text: String,
    pub(super) citations: Vec<Citation>,
    pub(super) phase: Option<Phase>,
    pub(super) is_refusal: bool,
    /// Each call's tool and arguments. A call of an MCP server's tool becomes a request for approval.
    pub(super) calls: Vec<(ToolName, String)>,
    /// An answer that was cut short ends with its message.
    pub(super) is_cut: bool,
    pub(super) derives_call_ids: bool,
}

impl OutputBuilder {
    pub(super) fn new(turn: TurnId) -> Self {
        Self {
            turn,
            finished: Vec::new(),
            kept: 0,
            open: Open::Nothing,
            deferred: Vec::new(),
            phase: None,
            is_refusal: false,
            is_between_parts: false,
        }
    }

    /// Whether nothing has been added since the last checkpoint.
    pub(super) fn is_at_checkpoint(&self) -> bool {
        self.finished.len() == self.kept && self.deferred.is_empty() && matches!(self.open, Open::Nothing)
    }

    /// Keeps the finished items whichever vendor goes on, and returns those since the last checkpoint.
    pub(super) fn checkpoint(&mut self) -> &[Item] {
        let start = std::mem::replace(&mut self.kept, self.finished.len());
        self.finished_from(start)
    }

    /// Drops all that was added since the last checkpoint.
    pub(super) fn rewind(&mut self) {
        self.finished.truncate(self.kept);
        *self = Self { finished: std::mem::take(&mut self.finished), kept: self.kept, ..Self::new(self.turn) };
    }

    pub(super) fn finished_count(&self) -> usize {
        self.finished.len()
    }

    pub(super) fn finished_from(&self, index: usize) -> &[Item] {
        self.finished.get(index..).unwrap_or_default()
    }

    /// Whether a vendor's hosted item waits for the client's answer.
    pub(super) fn awaits_client(&self) -> bool {
        self.deferred.iter().any(awaits_client)
    }

    /// Returns the text of the open message.
    pub(super) fn streamed_text(&self) -> &str {
        match &self.open {
            Open::Message(draft) => &draft.text,
            Open::Nothing | Open::Reasoning(_) | Open::Server(_) => "",
        }
    }

    /// Finishes the open message, so that the next text starts another.
    pub(super) fn start_message(&mut self, phase: Option<Phase>, events: &mut dyn EventSink) {
        self.end_message();
        self.finish_ended_message(events);
        self.phase = phase;
    }

    /// Sets the phase of the open message, or else of the next.
    pub(super) fn set_phase(&mut self, phase: Phase) {
        match &mut self.open {
            Open::Message(draft) => draft.phase = Some(phase),
            Open::Nothing | Open::Reasoning(_) | Open::Server(_) => self.phase = Some(phase),
        }
    }

    /// Makes the text that follows a refusal, which is a message of its own.
    pub(super) fn start_refusal(&mut self) {
        self.is_refusal = true;
    }

    pub(super) fn end_message(&mut self) {
        if let Open::Message(draft) = &mut self.open {
            draft.has_ended = true;
        }
    }

    pub(super) fn add_text(&mut self, delta: &str, events: &mut dyn EventSink) {
        if delta.is_empty() {
            return;
        }
        self.finish_open_reasoning(events);
        if matches!(&self.open, Open::Message(draft) if draft.is_refusal != self.is_refusal) {
            self.start_message(None, events);
        }
        if let Open::Nothing = self.open {
            let draft =
                MessageDraft { phase: self.phase.take(), is_refusal: self.is_refusal, ..MessageDraft::default() };
            events.event(TurnEvent::ItemStarted { index: self.finished.len(), item: &self.message(draft.clone()) });
            self.open = Open::Message(draft);
        }
        if let Open::Message(draft) = &mut self.open {
            draft.text.push_str(delta);
            events.event(TurnEvent::TextDelta(delta));
        }
    }

    /// Moves citations to the open message. Without one, they stay where they are.
    pub(super) fn cite(&mut self, citations: &mut Vec<Citation>) {
        if let Open::Message(draft) = &mut self.open {
            draft.citations.append(citations);
        }
    }

    /// Makes the reasoning that follows another part of its item.
    pub(super) fn end_reasoning_part(&mut self) {
        self.is_between_parts = true;
    }

    pub(super) fn add_reasoning(&mut self, delta: &str, events: &mut dyn EventSink) {
        if delta.is_empty() {
            return;
        }
        self.finish_ended_message(events);
        if let Open::Nothing = self.open {
            let item = &Item::Reasoning(self.empty_reasoning());
            events.event(TurnEvent::ItemStarted { index: self.finished.len(), item });
            self.open = Open::Reasoning(self.empty_reasoning());
        }
        let starts_part = std::mem::take(&mut self.is_between_parts);
        let append = |reasoning: &mut Reasoning| {
            if starts_part {
                reasoning.start_part();
            }
            reasoning.text.push_str(delta);
        };
        let Open::Reasoning(reasoning) = &mut self.open else { return self.edit_deferred_reasoning(append) };
        if starts_part && !reasoning.text.is_empty() {
            events.event(TurnEvent::ReasoningPartFinished(reasoning.last_part()));
        }
        append(reasoning);
        events.event(TurnEvent::ReasoningDelta(delta));
    }

    /// Finishes the reasoning so far. If there was none, the item holds the vendor's state alone.
    pub(super) fn end_reasoning(&mut self, vendor_state: Option<String>, events: &mut dyn EventSink) {
        self.finish_ended_message(events);
        match &mut self.open {
            Open::Message(_) => self.edit_deferred_reasoning(|reasoning| reasoning.vendor_state = vendor_state),
            Open::Nothing | Open::Server(_) => {
                self.push(Item::Reasoning(Reasoning { vendor_state, ..self.empty_reasoning() }), events)
            }
            Open::Reasoning(reasoning) => {
                let reasoning = Reasoning { vendor_state, ..std::mem::take(reasoning) };
                self.finish_open(Item::Reasoning(reasoning), events);
            }
        }
    }

    pub(super) fn add_hosted(&mut self, hosted: Hosted, events: &mut dyn EventSink) {
        self.finish_open_reasoning(events);
        if hosted.awaits_client() {
            return self.deferred.push(Item::Hosted(hosted));
        }
        self.finish_ended_message(events);
        if let Open::Message(_) = self.open {
            return self.deferred.push(Item::Hosted(hosted));
        }
        // A call that the vendor answers itself was not for the client after all.
        let is_answered = |item: &Item| matches!(item, Item::Hosted(call) if hosted.answers(call));
        if let Some(index) = self.deferred.iter().rposition(is_answered) {
            let call = self.deferred.remove(index);
            self.push(call, events);
        }
        self.push(Item::Hosted(hosted), events);
    }

    /// Sends and finishes the rest of a reply's text, since calls that the bridge runs follow it.
    pub(super) fn finish_text(&mut self, mut remainder: Remainder, events: &mut dyn EventSink) {
        if !remainder.text.is_empty() && !self.streamed_text().is_empty() {
            self.add_text("\n\n", events);
        }
        if let Some(phase) = remainder.phase {
            self.set_phase(phase);
        }
        self.add_text(&remainder.text, events);
        self.cite(&mut remainder.citations);
        self.finish_open_reasoning(events);
        self.start_message(None, events);
        self.is_refusal = false;
    }

    /// Adds an item of the bridge's own tools that is whole.
    pub(super) fn add_server_item(&mut self, kind: ServerItemKind, events: &mut dyn EventSink) {
        self.start_server_item(kind.clone(), events);
        self.finish_server_item(kind, events);
    }

    pub(super) fn start_server_item(&mut self, kind: ServerItemKind, events: &mut dyn EventSink) {
        self.finish_open_reasoning(events);
        self.end_message();
        self.finish_ended_message(events);
        let item = self.server_item(kind);
        events.event(TurnEvent::ItemStarted { index: self.finished.len(), item: &item });
        self.open = Open::Server(item);
    }

    /// Finishes the item that has started, now with its result, and returns it.
    pub(super) fn finish_server_item(&mut self, kind: ServerItemKind, events: &mut dyn EventSink) -> Item {
        let item = self.server_item(kind);
        self.finish_open(item.clone(), events);
        item
    }

    /// Returns the whole output, to be committed and then passed to [`Self::finish`].
    pub(super) fn assemble(&self, remainder: Remainder) -> Vec<Item> {
        let deferred = if remainder.is_cut { &[] } else { self.deferred.as_slice() };
        let mut output = self.finished.clone();
        let mut draft = match &self.open {
            Open::Message(draft) => draft.clone(),
            Open::Nothing | Open::Server(_) => MessageDraft::default(),
            Open::Reasoning(reasoning) => {
                output.push(Item::Reasoning(reasoning.clone()));
                MessageDraft::default()
            }
        };
        if remainder.is_refusal && !draft.is_refusal && !draft.text.is_empty() && !remainder.text.is_empty() {
            output.push(self.message(std::mem::take(&mut draft)));
        }
        if draft.text.is_empty() {
            draft.phase = remainder.phase;
            draft.is_refusal = remainder.is_refusal;
        } else if !remainder.text.is_empty() {
            draft.text.push_str("\n\n");
        }
        draft.text.push_str(&remainder.text);
        draft.citations.extend(remainder.citations);

        // With neither a message nor a call, the Agents SDK asks again ten times.
        let has_answer = !remainder.calls.is_empty()
            || deferred.iter().any(awaits_client)
            || output[self.kept..].iter().any(Item::is_reply);
        if !draft.text.is_empty() || !has_answer || remainder.is_cut {
            output.push(self.message(draft));
        }
        for item in deferred {
            output.push(self.with_own_id(item.clone(), output.len()));
        }
        for (tool, arguments) in remainder.calls {
            if let Some(invocation) = Invocation::of(&tool, &arguments) {
                let request = ServerItem::new(ServerItemKind::ApprovalRequest(invocation));
                output.push(Item::Server(request.placed(self.turn, output.len())));
                continue;
            }
            let call_id = if remainder.derives_call_ids {
                Call::derived_id(&tool, &arguments)
            } else {
                self.turn.item_id("call", output.len())
            };
            output.push(Item::Call(Call { call_id, tool, arguments, caller: None }));
        }
        output
    }

    /// Sends the events for all of a committed turn that has not been sent yet.
    pub(super) fn finish(self, turn: &FinishedTurn, events: &mut dyn EventSink) {
        let mut sent_bytes = match &self.open {
            Open::Nothing | Open::Server(_) => None,
            Open::Reasoning(Reasoning { text, .. }) | Open::Message(MessageDraft { text, .. }) => Some(text.len()),
        };
        for (index, item) in turn.output.iter().enumerate().skip(self.finished.len()) {
            send_item(index, item, sent_bytes.take(), turn.is_cut(index), events);
        }
        events.event(TurnEvent::Finished(turn));
    }

    /// Sends the failure. An open item stays open: Codex would add a finished one to the history of its retry.
    pub(super) fn fail(self, error: &Error, events: &mut dyn EventSink) {
        events.event(TurnEvent::Failed { error, output: &self.sent_so_far() });
    }

    /// Returns the items that the client has been sent, the last of them perhaps in part.
    pub(super) fn sent_so_far(&self) -> Vec<Item> {
        let open = match &self.open {
            Open::Nothing => None,
            Open::Reasoning(reasoning) => Some(Item::Reasoning(reasoning.clone())),
            Open::Server(item) => Some(item.clone()),
            Open::Message(draft) => Some(self.message(MessageDraft { citations: Vec::new(), ..draft.clone() })),
        };
        self.finished.iter().cloned().chain(open).collect()
    }

    fn finish_open_reasoning(&mut self, events: &mut dyn EventSink) {
        if let Open::Reasoning(_) = self.open {
            self.end_reasoning(None, events);
        }
    }

    /// Finishes the open message if it is whole, and then the items that waited for it.
    fn finish_ended_message(&mut self, events: &mut dyn EventSink) {
        let Open::Message(draft @ MessageDraft { has_ended: true, .. }) = &mut self.open else { return };
        let draft = std::mem::take(draft);
        self.finish_open(self.message(draft), events);
        for item in std::mem::take(&mut self.deferred) {
            match item {
                Item::Hosted(hosted) => self.add_hosted(hosted, events),
                item => self.push(item, events),
            }
        }
    }

    fn finish_open(&mut self, item: Item, events: &mut dyn EventSink) {
        events.event(TurnEvent::ItemFinished { index: self.finished.len(), item: &item, is_cut: false });
        self.finished.push(item);
        self.open = Open::Nothing;
    }

    /// Adds and sends an item that is whole.
    fn push(&mut self, item: Item, events: &mut dyn EventSink) {
        let index = self.finished.len();
        let item = self.with_own_id(item, index);
        send_item(index, &item, None, false, events);
        self.finished.push(item);
    }

    fn edit_deferred_reasoning(&mut self, edit: impl FnOnce(&mut Reasoning)) {
        if let Some(Item::Reasoning(reasoning @ Reasoning { vendor_state: None, .. })) = self.deferred.last_mut() {
            return edit(reasoning);
        }
        let mut reasoning = self.empty_reasoning();
        edit(&mut reasoning);
        self.deferred.push(Item::Reasoning(reasoning));
    }

    fn message(&self, MessageDraft { text, citations, phase, is_refusal, .. }: MessageDraft) -> Item {
        let message = Message::new(Role::Assistant, Content::from(text));
        Item::Message(Message { origin: Some(self.turn), citations, phase, is_refusal, ..message })
    }

    fn server_item(&self, kind: ServerItemKind) -> Item {
        Item::Server(ServerItem::new(kind).placed(self.turn, self.finished.len()))
    }

    fn empty_reasoning(&self) -> Reasoning {
        Reasoning { origin: Some(self.turn), ..Reasoning::default() }
    }

    /// Replaces a hosted item's id with one of ours. Its prefix stays, since OpenAI checks that when it comes back.
    fn with_own_id(&self, item: Item, index: usize) -> Item {
        let Item::Hosted(mut hosted) = item else { return item };
        let is_prefix = |word: &&str| (1..=8).contains(&word.len()) && word.bytes().all(|c| c.is_ascii_lowercase());
        let prefix = hosted.text("id").split_once('_').map(|(prefix, _)| prefix).filter(is_prefix);
        let id = self.turn.item_id(prefix.unwrap_or("item"), index);
        hosted.0.insert("id".to_owned(), crate::json::raw(&id));
        Item::Hosted(hosted)
    }
}

/// Sends all the events of a turn that has ended before.
pub(crate) fn replay(turn: &FinishedTurn, events: &mut dyn EventSink) {
    events.event(TurnEvent::Started(&turn.header));
    OutputBuilder::new(turn.header.id).finish(turn, events);
}

/// Sends the rest of an item's events. If it has started, `sent_bytes` of its text have been sent.
fn send_item(index: usize, item: &Item, sent_bytes: Option<usize>, is_cut: bool, events: &mut dyn EventSink) {
    if sent_bytes.is_none() {
        events.event(TurnEvent::ItemStarted { index, item });
    }
    let sent_bytes = sent_bytes.unwrap_or(0);
    match item {
        Item::Message(message) if message.encrypted_summary.is_none() => {
            if let Some(unsent) = message.content.text().get(sent_bytes..).filter(|unsent| !unsent.is_empty()) {
                events.event(TurnEvent::TextDelta(unsent));
            }
        }
        // Reasoning is never held back in part.
        Item::Reasoning(reasoning) if sent_bytes == 0 => {
            let mut parts = reasoning.parts().peekable();
            while let Some(part) = parts.next() {
                events.event(TurnEvent::ReasoningDelta(part));
                if parts.peek().is_some() {
                    events.event(TurnEvent::ReasoningPartFinished(part));
                }
            }
        }
        _ => {}
    }
    events.event(TurnEvent::ItemFinished { index, item, is_cut });
}

fn awaits_client(item: &Item) -> bool {
    matches!(item, Item::Hosted(hosted) if hosted.awaits_client())
}
