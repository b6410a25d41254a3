//! Encodes a turn's events as those of a Responses stream, and numbers them.

use std::sync::Arc;

use super::event::{Event, EventTarget, Payload, stream_error};
use super::output::{ItemStatus, MessagePart, OutputItem, SummaryPart};
use super::response::{self, Response, Status};
use crate::api::common::Encoder;
use crate::api::common::sse::Frames;
use crate::json;
use crate::model::{
    Call, Error, FinishedTurn, Item, Message, ServerItemKind, Settings, ToolKind, TurnEvent, TurnHeader,
};

#[derive(Default)]
pub(super) struct ResponsesEncoder {
    /// `None` until the turn has started.
    header: Option<Arc<TurnHeader>>,
    next_number: u64,
    /// Where the deltas of the open item go.
    target: EventTarget,
    /// The same as JSON members, once a delta has needed them.
    written_target: Option<String>,
    /// Reasoning may have no text, so its part is announced with its first delta.
    has_summary_part: bool,
    /// Whether the open item is a refusal, whose deltas have another name.
    is_refusal: bool,
}

/// Numbers events and hands them to a transport.
struct Emitter<'a> {
    next_number: &'a mut u64,
    write: &'a mut dyn FnMut(&Event<'_>),
}

impl Encoder for ResponsesEncoder {
    fn encode(&mut self, event: TurnEvent<'_>, frames: &mut Frames) {
        match event {
            TurnEvent::TextDelta(text, []) if !self.is_refusal => self.push_plain_text(text, frames),
            _ => self.encode_with(event, &mut |event| frames.push_named(event.kind, event)),
        }
    }

    fn body(&self, turn: &FinishedTurn) -> Vec<u8> {
        json::bytes(&Response::of(turn))
    }
}

impl ResponsesEncoder {
    pub(super) fn header(&self) -> Option<&TurnHeader> {
        self.header.as_deref()
    }

    /// Encodes a heartbeat without the tools, instructions and formats, for a stream that is stored.
    pub(super) fn encode_brief_heartbeat(&mut self, frames: &mut Frames) {
        let Some(whole) = self.header.clone() else { return };
        let settings = Settings { echo: Default::default(), ..whole.settings.clone() };
        let no_tools = json::raw(&[(); 0]).into();
        self.header = Some(Arc::new(TurnHeader { instructions: None, tools: no_tools, settings, ..*whole }));
        self.encode(TurnEvent::Heartbeat, frames);
        self.header = Some(whole);
    }

    /// Writes a text delta by hand. Nearly every event is one, and serde would write its keys and its target each time.
    fn push_plain_text(&mut self, text: &str, frames: &mut Frames) {
        const KIND: &str = "response.output_text.delta";
        let target =
            self.written_target.get_or_insert_with(|| json::text(&self.target).trim_matches(['{', '}']).to_owned());
        frames.name_next(KIND);
        frames.push_written(KIND, |event| {
            event.extend_from_slice(br#"{"type":"response.output_text.delta","sequence_number":"#);
            json::write(event, &self.next_number);
            event.push(b',');
            event.extend_from_slice(target.as_bytes());
            event.extend_from_slice(br#","delta":"#);
            json::write(event, &text);
            event.extend_from_slice(br#","logprobs":[]}"#);
        });
        self.next_number += 1;
    }

    /// Calls `write` with each Responses event that stands for the turn's event.
    pub(super) fn encode_with(&mut self, event: TurnEvent<'_>, write: &mut dyn FnMut(&Event<'_>)) {
        if let TurnEvent::Started(header) = event {
            self.header = Some(header.clone());
        }
        let Some(header) = self.header.as_deref() else { return };
        let in_progress = Response { header, status: Status::InProgress, output: &[] };
        let mut emitter = Emitter { next_number: &mut self.next_number, write };
        match event {
            TurnEvent::Started(_) if header.settings.background => {
                let queued = Response { header, status: Status::Queued, output: &[] };
                emitter.emit("response.created", Payload::Lifecycle { response: &queued });
                emitter.status(&queued);
                emitter.status(&in_progress);
            }
            TurnEvent::Started(_) => {
                emitter.emit("response.created", Payload::Lifecycle { response: &in_progress });
                emitter.status(&in_progress);
            }
            // Comments do not reset clients' idle timers and unknown events break some, so this one is repeated.
            TurnEvent::Heartbeat => emitter.status(&in_progress),
            TurnEvent::ItemStarted { index, item } => {
                self.target =
                    emitter.start_item(OutputItem::new(header.id, index, item, ItemStatus::InProgress), index);
                self.written_target = None;
                self.has_summary_part = false;
                self.is_refusal = matches!(item, Item::Message(message) if message.is_refusal);
            }
            TurnEvent::TextDelta(delta, _) if self.is_refusal => {
                emitter.emit_at("response.refusal.delta", &self.target, Payload::Delta { delta });
            }
            TurnEvent::TextDelta(delta, logprobs) => {
                emitter.emit_at("response.output_text.delta", &self.target, Payload::TextDelta { delta, logprobs });
            }
            TurnEvent::ReasoningDelta(delta) => {
                if !self.has_summary_part {
                    let part = SummaryPart { text: "" };
                    emitter.emit_at(
                        "response.reasoning_summary_part.added",
                        &self.target,
                        Payload::SummaryPart { part },
                    );
                    self.has_summary_part = true;
                }
                emitter.emit_at("response.reasoning_summary_text.delta", &self.target, Payload::Delta { delta });
            }
            TurnEvent::ReasoningPartFinished(text) => {
                emitter.finish_summary_part(text, &self.target);
                self.target.summary_index = self.target.summary_index.map(|index| index + 1);
                self.has_summary_part = false;
            }
            TurnEvent::ItemFinished { index, item, is_cut } => {
                emitter.finish_item(OutputItem::new(header.id, index, item, ItemStatus::at_end(is_cut)), &self.target);
            }
            TurnEvent::Finished(turn) => emitter.status(&Response::of(turn)),
            TurnEvent::Failed { error, output } => {
                emitter.fail(error, &Response { header, status: Status::Failed(error), output })
            }
        }
    }
}

impl Emitter<'_> {
    fn status(&mut self, response: &Response<'_>) {
        self.emit(response.status.event_kind(), Payload::Lifecycle { response });
    }

    fn fail(&mut self, error: &Error, response: &Response<'_>) {
        self.emit("error", Payload::error(&stream_error(error)));
        self.status(response);
    }

    /// Announces an item, and returns the target of its deltas.
    fn start_item(&mut self, item: OutputItem<'_>, output_index: usize) -> EventTarget {
        self.emit("response.output_item.added", Payload::Item { output_index, item: &item });
        let mut target = EventTarget { item_id: item.id, output_index, content_index: None, summary_index: None };
        match item.item {
            Item::Message(message @ Message { encrypted_summary: None, .. }) => {
                target.content_index = Some(0);
                self.emit_at(
                    "response.content_part.added",
                    &target,
                    Payload::Part { part: &MessagePart::empty(message) },
                );
            }
            Item::Reasoning(_) => target.summary_index = Some(0),
            Item::Server(item) => self.start_server_item(&item.kind, &target),
            _ => {}
        }
        target
    }

    fn finish_item(&mut self, item: OutputItem<'_>, target: &EventTarget) {
        match item.item {
            Item::Message(message @ Message { encrypted_summary: None, .. }) => self.finish_text(message, target),
            Item::Reasoning(reasoning) if !reasoning.text.is_empty() => {
                self.finish_summary_part(reasoning.last_part(), target);
            }
            Item::Call(call) => self.send_arguments(call, target),
            Item::Server(item) => self.finish_server_item(&item.kind, target),
            _ => {}
        }
        self.emit("response.output_item.done", Payload::Item { output_index: target.output_index, item: &item });
    }

    fn start_server_item(&mut self, kind: &ServerItemKind, target: &EventTarget) {
        match kind {
            ServerItemKind::ToolList { .. } => {
                self.emit_at("response.mcp_list_tools.in_progress", target, Payload::Nothing {})
            }
            ServerItemKind::Call(call) => {
                let arguments = &call.invocation.arguments;
                self.emit_at("response.mcp_call.in_progress", target, Payload::Nothing {});
                self.emit_at("response.mcp_call_arguments.delta", target, Payload::Delta { delta: arguments });
                self.emit_at("response.mcp_call_arguments.done", target, Payload::McpArgumentsDone { arguments });
            }
            ServerItemKind::Search(_) => {
                self.emit_at("response.file_search_call.in_progress", target, Payload::Nothing {});
                self.emit_at("response.file_search_call.searching", target, Payload::Nothing {});
            }
            ServerItemKind::ApprovalRequest(_) | ServerItemKind::Approval(_) => {}
        }
    }

    fn finish_server_item(&mut self, kind: &ServerItemKind, target: &EventTarget) {
        let event = match kind {
            ServerItemKind::ToolList { .. } => "response.mcp_list_tools.completed",
            ServerItemKind::Call(call) if matches!(call.result, Some(Ok(_))) => "response.mcp_call.completed",
            ServerItemKind::Call(_) => "response.mcp_call.failed",
            // A search has no event for a failure, which only its item shows.
            ServerItemKind::Search(_) => "response.file_search_call.completed",
            ServerItemKind::ApprovalRequest(_) | ServerItemKind::Approval(_) => return,
        };
        self.emit_at(event, target, Payload::Nothing {});
    }

    fn finish_text(&mut self, message: &Message, target: &EventTarget) {
        let text = message.content.text();
        let part = &MessagePart::new(&text, message);
        match part {
            MessagePart::OutputText { text, annotations, logprobs } => {
                for (annotation_index, annotation) in annotations.iter().enumerate() {
                    let payload = Payload::Annotation { annotation_index, annotation };
                    self.emit_at("response.output_text.annotation.added", target, payload);
                }
                self.emit_at("response.output_text.done", target, Payload::TextDone { text, logprobs });
            }
            MessagePart::Refusal { refusal } => {
                self.emit_at("response.refusal.done", target, Payload::RefusalDone { refusal });
            }
        }
        self.emit_at("response.content_part.done", target, Payload::Part { part });
    }

    fn finish_summary_part(&mut self, text: &str, target: &EventTarget) {
        let part = SummaryPart { text };
        self.emit_at("response.reasoning_summary_text.done", target, Payload::SummaryDone { text });
        self.emit_at("response.reasoning_summary_part.done", target, Payload::SummaryPart { part });
    }

    fn send_arguments(&mut self, Call { tool, arguments, .. }: &Call, target: &EventTarget) {
        let delta = Payload::Delta { delta: arguments };
        match tool.kind {
            ToolKind::Function => {
                self.emit_at("response.function_call_arguments.delta", target, delta);
                self.emit_at(
                    "response.function_call_arguments.done",
                    target,
                    Payload::ArgumentsDone { name: &tool.name, arguments },
                );
            }
            ToolKind::Custom => {
                self.emit_at("response.custom_tool_call_input.delta", target, delta);
                self.emit_at("response.custom_tool_call_input.done", target, Payload::InputDone { input: arguments });
            }
            // A search has no delta events: its arguments are an object on the item.
            ToolKind::Search | ToolKind::Server => {}
        }
    }

    fn emit(&mut self, kind: &'static str, payload: Payload<'_>) {
        self.send(Event::new(kind, Some(*self.next_number), payload));
    }

    fn emit_at(&mut self, kind: &'static str, target: &EventTarget, payload: Payload<'_>) {
        self.send(Event { target: Some(target), ..Event::new(kind, Some(*self.next_number), payload) });
    }

    fn send(&mut self, event: Event<'_>) {
        (self.write)(&event);
        *self.next_number += 1;
    }
}

/// Encodes the answer of `POST /v1/responses/compact`, which is never streamed.
pub(super) struct CompactionEncoder;

impl Encoder for CompactionEncoder {
    fn encode(&mut self, _: TurnEvent<'_>, _: &mut Frames) {}

    fn body(&self, turn: &FinishedTurn) -> Vec<u8> {
        json::bytes(&response::compaction(turn))
    }
}
