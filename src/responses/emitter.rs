//! The one owner of item ids, indexes, sequence numbers and event order.

use std::borrow::Cow;

use super::event::{Event, EventSink, Payload, Place};
use super::output::{ItemStatus, OutputItem, SummaryPart, TextPart};
use super::response::{Envelope, Finished, Response, Status};
use crate::error::Error;
use crate::item::{Call, Citation, Content, Hosted, Item, Message, Reasoning, Role, ToolKind, ToolName};
use crate::outcome::Outcome;

/// A response has at most one message with one part, and its calls come last. Clients garble anything richer on replay.
pub(crate) struct Emitter<'a> {
    envelope: &'a Envelope,
    sequence: Sequence,
    closed: Vec<Item>,
    open: Open,
    /// Asides that wait for the commit: those that came during the message, and those that a client would act on.
    late: Vec<Item>,
}

enum Open {
    Nothing,
    Reasoning(Draft),
    Message(Draft),
}

/// An item that has been announced, and its text so far.
struct Draft {
    place: Place,
    text: String,
}

impl<'a> Emitter<'a> {
    pub(crate) fn start(envelope: &'a Envelope, sink: &mut impl EventSink) -> Self {
        let mut emitter =
            Self { envelope, sequence: Sequence(0), closed: Vec::new(), open: Open::Nothing, late: Vec::new() };
        emitter.announce("response.created", sink);
        emitter.heartbeat(sink);
        emitter
    }

    /// The events of a response that has ended before.
    pub(crate) fn repeat(finished: &'a Finished, sink: &mut impl EventSink) -> Response<'a> {
        Self::start(&finished.envelope, sink).complete(&finished.output, finished.outcome, sink)
    }

    /// Comments do not reset clients' idle timers and unknown events break some, so this one is repeated.
    pub(crate) fn heartbeat(&mut self, sink: &mut impl EventSink) {
        self.announce("response.in_progress", sink);
    }

    pub(crate) fn has_output(&self) -> bool {
        !(self.closed.is_empty() && self.late.is_empty() && matches!(self.open, Open::Nothing))
    }

    pub(crate) fn forget_output(&mut self) {
        (self.closed, self.open, self.late) = (Vec::new(), Open::Nothing, Vec::new());
    }

    pub(crate) fn streamed(&self) -> &str {
        if let Open::Message(draft) = &self.open { &draft.text } else { "" }
    }

    pub(crate) fn text(&mut self, delta: &str, sink: &mut impl EventSink) {
        self.pause_reasoning(sink);
        let mut draft = self.take_message(self.closed.len(), sink);
        self.add_text(&mut draft, delta, sink);
        self.open = Open::Message(draft);
    }

    pub(crate) fn reasoning(&mut self, delta: &str, sink: &mut impl EventSink) {
        if let Open::Message(_) = self.open {
            return self.late_reasoning().into_iter().for_each(|reasoning| reasoning.text.push_str(delta));
        }
        let mut draft = self.take_reasoning(self.closed.len(), sink);
        self.add_summary(&mut draft, delta, sink);
        self.open = Open::Reasoning(draft);
    }

    /// Ends the reasoning so far. If there was none, the item holds the seal alone.
    pub(crate) fn end_reasoning(&mut self, sealed: Option<String>, sink: &mut impl EventSink) {
        let text = match &self.open {
            Open::Message(_) => {
                return self.late_reasoning().into_iter().for_each(|late| late.sealed.clone_from(&sealed));
            }
            Open::Reasoning(draft) => draft.text.clone(),
            Open::Nothing => String::new(),
        };
        self.add_closed(self.reasoning_item(text, sealed), sink);
    }

    pub(crate) fn hosted(&mut self, mut hosted: Hosted, sink: &mut impl EventSink) {
        self.pause_reasoning(sink);
        if hosted.awaits_client() || matches!(self.open, Open::Message(_)) {
            return self.late.push(Item::Hosted(hosted));
        }
        self.rename(&mut hosted, self.closed.len());
        self.add_closed(Item::Hosted(hosted), sink);
    }

    /// The output to commit and then pass to [`Self::complete`]. `held` follows the streamed text.
    /// `calls` is `None` for an answer that was cut short, which ends with its message.
    pub(crate) fn output(
        &self,
        held: &str,
        citations: Vec<Citation>,
        calls: Option<Vec<(ToolName, String)>>,
    ) -> Vec<Item> {
        let mut output = self.so_far();
        let late = if calls.is_some() { self.late.as_slice() } else { &[] };
        let (text, calls) = ([self.streamed(), held].concat(), calls.unwrap_or_default());
        let awaits_client = |item: &Item| matches!(item, Item::Hosted(hosted) if hosted.awaits_client());
        // With neither text nor a call, the Agents SDK asks again ten times.
        if !text.is_empty() || (calls.is_empty() && !late.iter().any(awaits_client)) {
            output.push(self.message(text, citations));
        }
        for mut item in late.iter().cloned() {
            if let Item::Hosted(hosted) = &mut item {
                self.rename(hosted, output.len());
            }
            output.push(item);
        }
        for (tool, arguments) in calls {
            let call_id = self.envelope.id.item_id("call", output.len());
            output.push(Item::Call(Call { call_id, tool, arguments }));
        }
        output
    }

    pub(crate) fn complete(mut self, output: &'a [Item], outcome: Outcome, sink: &mut impl EventSink) -> Response<'a> {
        let response = Response { envelope: self.envelope, status: Status::Ended(outcome), output: output.into() };
        for item in (self.closed.len()..output.len()).filter_map(|index| response.item(index)) {
            self.close(item, sink);
        }
        let kind = if outcome.shortfall.is_some() { "response.incomplete" } else { "response.completed" };
        self.sequence.emit(kind, None, Payload::Lifecycle { response: &response }, sink);
        response
    }

    /// An open item stays open: Codex would add a closed one to the history of its retry.
    pub(crate) fn fail(mut self, error: &Error, sink: &mut impl EventSink) {
        let body = error.stream_body();
        let payload = Payload::Error { code: body.code, message: &body.message, param: body.param, error: &body };
        self.sequence.emit("error", None, payload, sink);
        let mut output = self.so_far();
        output.extend((!self.streamed().is_empty()).then(|| self.message(self.streamed().to_owned(), Vec::new())));
        let response = Response { envelope: self.envelope, status: Status::Failed(error), output: output.into() };
        self.sequence.emit("response.failed", None, Payload::Lifecycle { response: &response }, sink);
    }

    /// The items before the message.
    fn so_far(&self) -> Vec<Item> {
        let mut items = self.closed.clone();
        if let Open::Reasoning(draft) = &self.open {
            items.push(self.reasoning_item(draft.text.clone(), None));
        }
        items
    }

    fn message(&self, text: String, citations: Vec<Citation>) -> Item {
        let origin = Some(self.envelope.id);
        Item::Message(Message { role: Role::Assistant, content: Content::from(text), origin, citations, sealed: None })
    }

    fn reasoning_item(&self, text: String, sealed: Option<String>) -> Item {
        Item::Reasoning(Reasoning { text, sealed, origin: Some(self.envelope.id) })
    }

    /// The id becomes ours. Its prefix stays, since OpenAI checks that when the item comes back.
    fn rename(&self, hosted: &mut Hosted, index: usize) {
        let prefix = hosted.text("id").split_once('_').map(|(prefix, _)| prefix);
        let is_prefix =
            |prefix: &&str| (1..=8).contains(&prefix.len()) && prefix.bytes().all(|c| c.is_ascii_lowercase());
        let id = self.envelope.id.item_id(prefix.filter(is_prefix).unwrap_or("item"), index);
        hosted.0.insert("id".to_owned(), crate::json::raw(&id));
    }

    fn pause_reasoning(&mut self, sink: &mut impl EventSink) {
        if let Open::Reasoning(_) = self.open {
            self.end_reasoning(None, sink);
        }
    }

    fn late_reasoning(&mut self) -> Option<&mut Reasoning> {
        if !matches!(self.late.last(), Some(Item::Reasoning(Reasoning { sealed: None, .. }))) {
            self.late.push(self.reasoning_item(String::new(), None));
        }
        if let Some(Item::Reasoning(reasoning)) = self.late.last_mut() { Some(reasoning) } else { None }
    }
}

/// The events of each kind of item.
impl Emitter<'_> {
    fn announce(&mut self, kind: &'static str, sink: &mut impl EventSink) {
        let response = Response { envelope: self.envelope, status: Status::InProgress, output: Cow::Borrowed(&[]) };
        self.sequence.emit(kind, None, Payload::Lifecycle { response: &response }, sink);
    }

    fn add_closed(&mut self, item: Item, sink: &mut impl EventSink) {
        let index = self.closed.len();
        self.close(OutputItem { turn: self.envelope.id, index, item: &item, status: ItemStatus::Completed }, sink);
        self.closed.push(item);
    }

    /// Sends all that the client has not had of a finished item.
    fn close(&mut self, done: OutputItem<'_>, sink: &mut impl EventSink) {
        match done.item {
            Item::Message(message) if message.sealed.is_none() => self.close_message(done.index, message, sink),
            Item::Reasoning(reasoning) => self.close_reasoning(done.index, &reasoning.text, sink),
            Item::Call(call) => self.stream_call(done, call, sink),
            _ => drop(self.open_item(done.index, done.item, sink)),
        }
        let payload = Payload::Item { output_index: done.index, item: done };
        self.sequence.emit("response.output_item.done", None, payload, sink);
    }

    fn open_item(&mut self, index: usize, item: &Item, sink: &mut impl EventSink) -> Place {
        let item = OutputItem { turn: self.envelope.id, index, item, status: ItemStatus::InProgress };
        self.sequence.emit("response.output_item.added", None, Payload::Item { output_index: index, item }, sink);
        Place { item_id: item.id(), output_index: index, content_index: None, summary_index: None }
    }

    /// The open message, announced now if there was none.
    fn take_message(&mut self, index: usize, sink: &mut impl EventSink) -> Draft {
        if let Open::Message(draft) = std::mem::replace(&mut self.open, Open::Nothing) {
            return draft;
        }
        let place = self.open_item(index, &self.message(String::new(), Vec::new()), sink);
        let (place, part) = (Place { content_index: Some(0), ..place }, &TextPart::new("", &[]));
        self.sequence.emit("response.content_part.added", Some(&place), Payload::Part { part }, sink);
        Draft { place, text: String::new() }
    }

    fn add_text(&mut self, draft: &mut Draft, delta: &str, sink: &mut impl EventSink) {
        draft.text.push_str(delta);
        let payload = Payload::TextDelta { delta, logprobs: [] };
        self.sequence.emit("response.output_text.delta", Some(&draft.place), payload, sink);
    }

    fn close_message(&mut self, index: usize, message: &Message, sink: &mut impl EventSink) {
        let (text, mut draft) = (message.content.text(), self.take_message(index, sink));
        if let Some(unsent) = text.get(draft.text.len()..).filter(|unsent| !unsent.is_empty()) {
            self.add_text(&mut draft, unsent, sink);
        }
        let mut emit = |kind, payload| self.sequence.emit(kind, Some(&draft.place), payload, sink);
        let part = &TextPart::new(&text, &message.citations);
        for (annotation_index, annotation) in part.annotations.iter().enumerate() {
            emit("response.output_text.annotation.added", Payload::Annotation { annotation_index, annotation });
        }
        emit("response.output_text.done", Payload::TextDone { text: &text, logprobs: [] });
        emit("response.content_part.done", Payload::Part { part });
    }

    fn take_reasoning(&mut self, index: usize, sink: &mut impl EventSink) -> Draft {
        if let Open::Reasoning(draft) = std::mem::replace(&mut self.open, Open::Nothing) {
            return draft;
        }
        let place = self.open_item(index, &self.reasoning_item(String::new(), None), sink);
        Draft { place: Place { summary_index: Some(0), ..place }, text: String::new() }
    }

    /// Reasoning may have no text, so its part is announced with the first.
    fn add_summary(&mut self, draft: &mut Draft, delta: &str, sink: &mut impl EventSink) {
        let mut emit = |kind, payload| self.sequence.emit(kind, Some(&draft.place), payload, sink);
        if draft.text.is_empty() {
            emit("response.reasoning_summary_part.added", Payload::SummaryPart { part: SummaryPart { text: "" } });
        }
        emit("response.reasoning_summary_text.delta", Payload::Delta { delta });
        draft.text.push_str(delta);
    }

    fn close_reasoning(&mut self, index: usize, text: &str, sink: &mut impl EventSink) {
        let mut draft = self.take_reasoning(index, sink);
        if text.is_empty() {
            return;
        } else if draft.text.is_empty() {
            self.add_summary(&mut draft, text, sink);
        }
        let mut emit = |kind, payload| self.sequence.emit(kind, Some(&draft.place), payload, sink);
        emit("response.reasoning_summary_text.done", Payload::SummaryDone { text });
        emit("response.reasoning_summary_part.done", Payload::SummaryPart { part: SummaryPart { text } });
    }

    fn stream_call(&mut self, done: OutputItem<'_>, call: &Call, sink: &mut impl EventSink) {
        let place = self.open_item(done.index, done.item, sink);
        let mut emit = |kind, payload| self.sequence.emit(kind, Some(&place), payload, sink);
        let (name, arguments) = (call.tool.name.as_str(), call.arguments.as_str());
        match call.tool.kind {
            ToolKind::Function => {
                emit("response.function_call_arguments.delta", Payload::Delta { delta: arguments });
                emit("response.function_call_arguments.done", Payload::ArgumentsDone { name, arguments });
            }
            ToolKind::Custom => {
                emit("response.custom_tool_call_input.delta", Payload::Delta { delta: arguments });
                emit("response.custom_tool_call_input.done", Payload::InputDone { input: arguments });
            }
            // A search has no delta events: its arguments are an object on the item.
            ToolKind::Search => {}
        }
    }
}

struct Sequence(u64);

impl Sequence {
    fn emit(&mut self, kind: &'static str, place: Option<&Place>, payload: Payload<'_>, sink: &mut impl EventSink) {
        sink.event(&Event { kind, sequence_number: self.0, place, payload });
        self.0 += 1;
    }
}
