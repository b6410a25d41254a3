//! Puts a turn's output items in order, and sends the events for each.

use super::downstream::Downstream;
use super::events::{send_item, send_rest};
use super::items::{self, MessageDraft};
use super::vendor_reply::Reply;
use crate::model::{
    Citation, Error, EventSink, FinishedTurn, Hosted, Item, Logprob, Phase, Reasoning, Search, ServerItem,
    ServerItemKind, TurnEvent, TurnId,
};

/// At most one item is open at a time. The last message and the calls stay unfinished until the turn is committed.
pub(crate) struct OutputBuilder<'a> {
    pub(crate) downstream: &'a mut Downstream,
    /// The item for the vendor's own retrieval, which must go out before its text.
    pub(crate) unsent_search: Option<Search>,
    turn: TurnId,
    finished: Vec<Item>,
    /// How many of those stay if a fallback takes over.
    checkpoint: usize,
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

impl<'a> OutputBuilder<'a> {
    pub(crate) fn new(turn: TurnId, downstream: &'a mut Downstream) -> Self {
        Self {
            downstream,
            turn,
            unsent_search: None,
            finished: Vec::new(),
            checkpoint: 0,
            open: Open::Nothing,
            deferred: Vec::new(),
            phase: None,
            is_refusal: false,
            is_between_parts: false,
        }
    }

    /// Whether nothing has been added since the last checkpoint.
    pub(crate) fn is_at_checkpoint(&self) -> bool {
        self.finished.len() == self.checkpoint && self.deferred.is_empty() && matches!(self.open, Open::Nothing)
    }

    /// Keeps the finished items whichever vendor goes on, and returns those since the last checkpoint.
    pub(crate) fn checkpoint(&mut self) -> &[Item] {
        let start = std::mem::replace(&mut self.checkpoint, self.finished.len());
        self.finished_from(start)
    }

    /// Drops all that was added since the last checkpoint.
    pub(crate) fn rewind(&mut self) {
        self.finished.truncate(self.checkpoint);
        self.open = Open::Nothing;
        self.deferred.clear();
        self.phase = None;
        self.is_refusal = false;
        self.is_between_parts = false;
    }

    pub(crate) fn finished_count(&self) -> usize {
        self.finished.len()
    }

    pub(crate) fn finished_from(&self, index: usize) -> &[Item] {
        self.finished.get(index..).unwrap_or_default()
    }

    /// Whether a vendor's hosted item waits for the client's answer.
    pub(crate) fn awaits_client(&self) -> bool {
        self.deferred.iter().any(awaits_client)
    }

    /// Returns the text of the open message.
    pub(crate) fn streamed_text(&self) -> &str {
        match &self.open {
            Open::Message(draft) => &draft.text,
            Open::Nothing | Open::Reasoning(_) | Open::Server(_) => "",
        }
    }

    /// Finishes the open message, so that the next text starts another.
    pub(super) fn start_message(&mut self, phase: Option<Phase>) {
        self.finish_message();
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

    /// Notes that the vendor has ended the open message. It is finished when another item starts.
    pub(super) fn end_message(&mut self) {
        if let Open::Message(draft) = &mut self.open {
            draft.has_ended = true;
        }
    }

    /// Adds text to the open message or a new one, and moves `logprobs` there. An empty text changes nothing.
    pub(super) fn add_text(&mut self, delta: &str, logprobs: &mut Vec<Logprob>) {
        if delta.is_empty() {
            return;
        }
        self.finish_open_reasoning();
        if matches!(&self.open, Open::Message(draft) if draft.is_refusal != self.is_refusal) {
            self.start_message(None);
        }
        if let Open::Nothing = self.open {
            let draft =
                MessageDraft { phase: self.phase.take(), is_refusal: self.is_refusal, ..MessageDraft::default() };
            let item = &draft.clone().into_item(self.turn);
            self.downstream.event(TurnEvent::ItemStarted { index: self.finished.len(), item });
            self.open = Open::Message(draft);
        }
        if let Open::Message(draft) = &mut self.open {
            draft.text.push_str(delta);
            self.downstream.event(TurnEvent::TextDelta(delta, logprobs));
            draft.logprobs.append(logprobs);
        }
    }

    /// Moves `logprobs` to the open message, whose text has been sent without them.
    pub(super) fn add_logprobs(&mut self, logprobs: &mut Vec<Logprob>) {
        if let Open::Message(draft) = &mut self.open {
            draft.logprobs.append(logprobs);
        }
    }

    /// Moves citations to the open message. Without one, nothing changes.
    pub(super) fn cite(&mut self, citations: &mut Vec<Citation>) {
        if let Open::Message(draft) = &mut self.open {
            draft.citations.append(citations);
        }
    }

    /// Makes the reasoning that follows another part of its item.
    pub(super) fn end_reasoning_part(&mut self) {
        self.is_between_parts = true;
    }

    pub(super) fn add_reasoning(&mut self, delta: &str) {
        if delta.is_empty() {
            return;
        }
        self.finish_ended_message();
        if let Open::Nothing = self.open {
            let item = &Item::Reasoning(self.empty_reasoning());
            self.downstream.event(TurnEvent::ItemStarted { index: self.finished.len(), item });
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
            self.downstream.event(TurnEvent::ReasoningPartFinished(reasoning.last_part()));
        }
        append(reasoning);
        self.downstream.event(TurnEvent::ReasoningDelta(delta));
    }

    /// Finishes the reasoning so far. If there was none, the item holds the vendor's state alone.
    pub(super) fn end_reasoning(&mut self, vendor_state: Option<String>) {
        self.finish_ended_message();
        match &mut self.open {
            Open::Message(_) => self.edit_deferred_reasoning(|reasoning| reasoning.vendor_state = vendor_state),
            Open::Nothing | Open::Server(_) => {
                self.push(Item::Reasoning(Reasoning { vendor_state, ..self.empty_reasoning() }))
            }
            Open::Reasoning(reasoning) => {
                let reasoning = Reasoning { vendor_state, ..std::mem::take(reasoning) };
                self.finish_open(Item::Reasoning(reasoning));
            }
        }
    }

    pub(super) fn add_hosted(&mut self, hosted: Hosted) {
        self.finish_open_reasoning();
        if hosted.awaits_client() {
            return self.deferred.push(Item::Hosted(hosted));
        }
        self.finish_ended_message();
        if let Open::Message(_) = self.open {
            return self.deferred.push(Item::Hosted(hosted));
        }
        // A call that the vendor answers itself was not for the client after all.
        let is_answered = |item: &Item| matches!(item, Item::Hosted(call) if hosted.answers(call));
        if let Some(index) = self.deferred.iter().rposition(is_answered) {
            let call = self.deferred.remove(index);
            self.push(call);
        }
        self.push(Item::Hosted(hosted));
    }

    /// Takes the rest of a reply's text, and sends and finishes it, since calls that the bridge runs follow it.
    pub(crate) fn finish_text(&mut self, reply: &mut Reply) {
        let mut logprobs = reply.take_logprobs();
        let text = std::mem::take(&mut reply.text);
        if !text.is_empty() && !self.streamed_text().is_empty() {
            self.add_text("\n\n", &mut Vec::new());
        }
        if let Some(phase) = reply.phase.take() {
            self.set_phase(phase);
        }
        self.add_text(&text, &mut logprobs);
        self.cite(&mut std::mem::take(&mut reply.citations));
        reply.is_refusal = false;
        self.finish_open_reasoning();
        self.start_message(None);
        self.is_refusal = false;
    }

    /// Sends the item for the vendor's own retrieval, if it has yet to go.
    pub(super) fn send_search(&mut self) {
        if let Some(search) = self.unsent_search.take() {
            self.add_server_item(ServerItemKind::Search(search));
        }
    }

    /// Adds a complete item of the bridge's own tools.
    pub(crate) fn add_server_item(&mut self, kind: ServerItemKind) {
        self.start_server_item(kind.clone());
        self.finish_server_item(kind);
    }

    pub(crate) fn start_server_item(&mut self, kind: ServerItemKind) {
        self.finish_open_reasoning();
        self.finish_message();
        let item = self.server_item(kind);
        self.downstream.event(TurnEvent::ItemStarted { index: self.finished.len(), item: &item });
        self.open = Open::Server(item);
    }

    /// Finishes the item that has started, now with its result, and returns it.
    pub(crate) fn finish_server_item(&mut self, kind: ServerItemKind) -> Item {
        let item = self.server_item(kind);
        self.finish_open(item.clone());
        item
    }

    /// Returns the whole output, to be committed and then passed to [`Self::finish`].
    /// The reply's open calls get their ids.
    ///
    /// For a client that `lacks_call_ids`, each is derived from its call.
    pub(crate) fn assemble(&self, reply: &mut Reply, lacks_call_ids: bool) -> Vec<Item> {
        // An answer that was cut short ends with its message.
        let is_cut = reply.incomplete.is_some();
        let deferred = if is_cut { &[] } else { self.deferred.as_slice() };
        let mut output = self.finished.clone();
        let mut draft = match &self.open {
            Open::Message(draft) => draft.clone(),
            Open::Nothing | Open::Server(_) => MessageDraft::default(),
            Open::Reasoning(reasoning) => {
                output.push(Item::Reasoning(reasoning.clone()));
                MessageDraft::default()
            }
        };
        // A refusal after streamed text is a message of its own.
        if reply.is_refusal && !draft.is_refusal && !draft.text.is_empty() && !reply.text.is_empty() {
            output.push(std::mem::take(&mut draft).into_item(self.turn));
        }
        draft.add_rest_of(reply);

        // With neither a message nor a call, the Agents SDK asks again ten times.
        let has_answer = reply.has_open_calls()
            || deferred.iter().any(awaits_client)
            || output[self.checkpoint..].iter().any(Item::is_reply);
        if !draft.text.is_empty() || !has_answer || is_cut {
            output.push(draft.into_item(self.turn));
        }
        for item in deferred {
            output.push(items::with_own_id(self.turn, item.clone(), output.len()));
        }
        for call in reply.calls.iter_mut().filter(|call| !call.has_run) {
            output.push(items::open_call(self.turn, call, output.len(), lacks_call_ids));
        }
        output
    }

    /// Sends the events for all of a committed turn that has not been sent yet.
    pub(crate) fn finish(self, turn: &FinishedTurn) {
        let sent_bytes = match &self.open {
            Open::Nothing | Open::Server(_) => None,
            Open::Reasoning(Reasoning { text, .. }) | Open::Message(MessageDraft { text, .. }) => Some(text.len()),
        };
        send_rest(turn, self.finished.len(), sent_bytes, self.downstream);
    }

    /// Sends the failure. An open item stays open: Codex would add a finished one to the history of its retry.
    pub(crate) fn fail(self, error: &Error) {
        let output = self.sent_so_far();
        self.downstream.event(TurnEvent::Failed { error, output: &output });
    }

    /// Returns the items that the client has been sent, the last of them perhaps in part.
    pub(crate) fn sent_so_far(&self) -> Vec<Item> {
        let open = match &self.open {
            Open::Nothing => None,
            Open::Reasoning(reasoning) => Some(Item::Reasoning(reasoning.clone())),
            Open::Server(item) => Some(item.clone()),
            Open::Message(draft) => Some(MessageDraft { citations: Vec::new(), ..draft.clone() }.into_item(self.turn)),
        };
        self.finished.iter().cloned().chain(open).collect()
    }

    fn finish_open_reasoning(&mut self) {
        if let Open::Reasoning(_) = self.open {
            self.end_reasoning(None);
        }
    }

    fn finish_message(&mut self) {
        self.end_message();
        self.finish_ended_message();
    }

    /// Finishes the open message if it has ended, and then the items that waited for it.
    fn finish_ended_message(&mut self) {
        let Open::Message(draft @ MessageDraft { has_ended: true, .. }) = &mut self.open else { return };
        let draft = std::mem::take(draft);
        self.finish_open(draft.into_item(self.turn));
        for item in std::mem::take(&mut self.deferred) {
            match item {
                Item::Hosted(hosted) => self.add_hosted(hosted),
                item => self.push(item),
            }
        }
    }

    fn finish_open(&mut self, item: Item) {
        self.downstream.event(TurnEvent::ItemFinished { index: self.finished.len(), item: &item, is_cut: false });
        self.finished.push(item);
        self.open = Open::Nothing;
    }

    /// Adds and sends a complete item.
    fn push(&mut self, item: Item) {
        let index = self.finished.len();
        let item = items::with_own_id(self.turn, item, index);
        send_item(index, &item, None, false, self.downstream);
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

    fn server_item(&self, kind: ServerItemKind) -> Item {
        Item::Server(ServerItem::new(kind).with_id(self.turn, self.finished.len()))
    }

    fn empty_reasoning(&self) -> Reasoning {
        Reasoning { origin: Some(self.turn), ..Reasoning::default() }
    }
}

fn awaits_client(item: &Item) -> bool {
    matches!(item, Item::Hosted(hosted) if hosted.awaits_client())
}
