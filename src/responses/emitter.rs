//! The one owner of item ids, indexes, sequence numbers and event order.

use std::borrow::Cow;

use super::event::{Event, EventSink, Payload, Place};
use super::response::{Envelope, ItemStatus, OutputItem, Response, Status, TextPart};
use crate::error::Error;
use crate::item::{Call, Citation, Content, Item, Message, Role, ToolKind, ToolName};

/// A response is at most one message with one part, then the calls. Clients garble anything richer on replay.
pub(crate) struct Emitter<'a> {
    envelope: &'a Envelope,
    sequence: Sequence,
    draft: Option<Draft>,
}

/// A message that has been announced, and its text so far.
struct Draft {
    place: Place,
    text: String,
}

impl<'a> Emitter<'a> {
    pub(crate) fn start(envelope: &'a Envelope, sink: &mut impl EventSink) -> Self {
        let mut emitter = Self { envelope, sequence: Sequence(0), draft: None };
        emitter.announce("response.created", sink);
        emitter.heartbeat(sink);
        emitter
    }

    /// Comments do not reset clients' idle timers and unknown events break some, so this one is repeated.
    pub(crate) fn heartbeat(&mut self, sink: &mut impl EventSink) {
        self.announce("response.in_progress", sink);
    }

    pub(crate) fn text(&mut self, delta: &str, sink: &mut impl EventSink) {
        let mut draft = self.take_draft(sink);
        draft.text.push_str(delta);
        let payload = Payload::TextDelta { delta, logprobs: [] };
        self.sequence.emit("response.output_text.delta", Some(&draft.place), payload, sink);
        self.draft = Some(draft);
    }

    pub(crate) fn streamed(&self) -> &str {
        self.draft.as_ref().map_or("", |draft| &draft.text)
    }

    /// The output to commit and then pass to [`Self::complete`]: the streamed text and `held`, then the calls.
    pub(crate) fn output(&self, held: &str, citations: Vec<Citation>, calls: Vec<(ToolName, String)>) -> Vec<Item> {
        let text = [self.streamed(), held].concat();
        let mut output = Vec::with_capacity(calls.len() + 1);
        // With no items at all, the Agents SDK asks again ten times.
        if !text.is_empty() || calls.is_empty() {
            output.push(self.message(text, citations));
        }
        for (tool, arguments) in calls {
            let call_id = self.envelope.id.item_id("call", output.len());
            output.push(Item::Call(Call { call_id, tool, arguments }));
        }
        output
    }

    pub(crate) fn complete(mut self, output: &'a [Item], at: u64, sink: &mut impl EventSink) -> Response<'a> {
        for (index, item) in output.iter().enumerate() {
            let item = OutputItem { turn: self.envelope.id, index, item, status: ItemStatus::Completed };
            match item.item {
                Item::Message(message) => self.close_message(message, sink),
                Item::Call(call) => self.stream_call(item, call, sink),
                Item::Output(_) => continue,
            }
            self.sequence.emit("response.output_item.done", None, Payload::Item { output_index: index, item }, sink);
        }
        let response = Response { envelope: self.envelope, status: Status::Completed { at }, output: output.into() };
        self.sequence.emit("response.completed", None, Payload::Lifecycle { response: &response }, sink);
        response
    }

    /// An open message stays open: Codex would add a closed one to the history of its retry.
    pub(crate) fn fail(mut self, error: &Error, sink: &mut impl EventSink) {
        let body = error.stream_body();
        let payload = Payload::Error { code: body.code, message: &body.message, param: body.param, error: &body };
        self.sequence.emit("error", None, payload, sink);
        let output = self.draft.take().map(|draft| self.message(draft.text, Vec::new())).into_iter().collect();
        let response = Response { envelope: self.envelope, status: Status::Failed(error), output };
        self.sequence.emit("response.failed", None, Payload::Lifecycle { response: &response }, sink);
    }

    fn announce(&mut self, kind: &'static str, sink: &mut impl EventSink) {
        let response = Response { envelope: self.envelope, status: Status::InProgress, output: Cow::Borrowed(&[]) };
        self.sequence.emit(kind, None, Payload::Lifecycle { response: &response }, sink);
    }

    fn message(&self, text: String, citations: Vec<Citation>) -> Item {
        let origin = Some(self.envelope.id);
        Item::Message(Message { role: Role::Assistant, content: Content::from(text), origin, citations })
    }

    /// The open message, announced now if there was none.
    fn take_draft(&mut self, sink: &mut impl EventSink) -> Draft {
        self.draft.take().unwrap_or_else(|| {
            let message = self.message(String::new(), Vec::new());
            let item = OutputItem { turn: self.envelope.id, index: 0, item: &message, status: ItemStatus::InProgress };
            let place = Place { item_id: item.id(), output_index: 0, content_index: Some(0) };
            self.sequence.emit("response.output_item.added", None, Payload::Item { output_index: 0, item }, sink);
            let part = &TextPart::new("", &[]);
            self.sequence.emit("response.content_part.added", Some(&place), Payload::Part { part }, sink);
            Draft { place, text: String::new() }
        })
    }

    fn close_message(&mut self, message: &Message, sink: &mut impl EventSink) {
        let text = message.content.text();
        if let Some(unsent) = text.get(self.streamed().len()..).filter(|unsent| !unsent.is_empty()) {
            self.text(unsent, sink);
        }
        let draft = self.take_draft(sink);
        let mut emit = |kind, payload| self.sequence.emit(kind, Some(&draft.place), payload, sink);
        let part = &TextPart::new(&text, &message.citations);
        for (annotation_index, annotation) in part.annotations.iter().enumerate() {
            emit("response.output_text.annotation.added", Payload::Annotation { annotation_index, annotation });
        }
        emit("response.output_text.done", Payload::TextDone { text: &text, logprobs: [] });
        emit("response.content_part.done", Payload::Part { part });
    }

    fn stream_call(&mut self, done: OutputItem<'_>, call: &Call, sink: &mut impl EventSink) {
        let added =
            Payload::Item { output_index: done.index, item: OutputItem { status: ItemStatus::InProgress, ..done } };
        self.sequence.emit("response.output_item.added", None, added, sink);
        let place = Place { item_id: done.id(), output_index: done.index, content_index: None };
        let mut emit = |kind, payload| self.sequence.emit(kind, Some(&place), payload, sink);
        let arguments = call.arguments.as_str();
        match call.tool.kind {
            ToolKind::Function => {
                emit("response.function_call_arguments.delta", Payload::CallDelta { delta: arguments });
                emit(
                    "response.function_call_arguments.done",
                    Payload::ArgumentsDone { name: &call.tool.name, arguments },
                );
            }
            ToolKind::Custom => {
                emit("response.custom_tool_call_input.delta", Payload::CallDelta { delta: arguments });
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
