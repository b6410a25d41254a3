//! Encodes a turn's events as those of a Messages stream. Its blocks add up to those of the unstreamed answer.

use serde::Serialize;
use serde_json::Value;

use super::errors;
use super::message::{self, Block, MessageObject, PARAGRAPH_BREAK, Stop, Style};
use super::thinking::{self, Display};
use crate::api::common::Encoder;
use crate::api::common::sse::Frames;
use crate::json;
use crate::model::{Call, FinishedTurn, Item, Message, Reasoning, TurnEvent};

pub(super) struct MessagesEncoder {
    style: Style,
    /// The index of the open block, or else of the next.
    index: usize,
    /// A text block stays open after its message, since another message may go on in it.
    is_text_open: bool,
    text: TextProgress,
}

#[derive(Clone, Copy, PartialEq)]
enum TextProgress {
    NoneYet,
    InMessage,
    AfterMessage,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event<'a> {
    MessageStart { message: MessageObject<'a> },
    ContentBlockStart { index: usize, content_block: Block<'a> },
    ContentBlockDelta { index: usize, delta: Delta<'a> },
    ContentBlockStop { index: usize },
    MessageDelta { delta: Stop<'a>, usage: Value },
    MessageStop,
    Ping,
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Delta<'a> {
    #[serde(rename = "text_delta")]
    Text { text: &'a str },
    #[serde(rename = "citations_delta")]
    Citation { citation: Value },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: &'a str },
    #[serde(rename = "signature_delta")]
    Signature { signature: &'a str },
    #[serde(rename = "input_json_delta")]
    Input { partial_json: &'a str },
}

impl Encoder for MessagesEncoder {
    fn encode(&mut self, event: TurnEvent<'_>, frames: &mut Frames) {
        match event {
            TurnEvent::Started(header) => Event::MessageStart { message: MessageObject::empty(header) }.push(frames),
            TurnEvent::Heartbeat => Event::Ping.push(frames),
            TurnEvent::TextDelta(text, _) => self.push_text(text, frames),
            TurnEvent::ItemStarted { item: Item::Reasoning(_), .. } if self.style.thinking != Display::Off => {
                self.start_block(Block::Thinking { thinking: "", signature: "" }, frames);
            }
            TurnEvent::ReasoningDelta(text) => self.push_thinking(text, frames),
            TurnEvent::ReasoningPartFinished(_) => self.push_thinking(PARAGRAPH_BREAK, frames),
            TurnEvent::ItemFinished { item: Item::Reasoning(reasoning), .. } => self.finish_thinking(reasoning, frames),
            TurnEvent::ItemFinished { item: Item::Message(message), .. } => self.finish_message(message, frames),
            TurnEvent::ItemFinished { item: Item::Call(call), .. } => self.push_call(call, frames),
            TurnEvent::ItemStarted { .. } | TurnEvent::ItemFinished { .. } => {}
            TurnEvent::Finished(turn) => self.push_ending(turn, frames),
            TurnEvent::Failed { error, .. } => frames.push_named("error", &errors::body(error)),
        }
    }

    /// This API's streams have no marker after their last event.
    fn end_stream(&self, _: &mut Frames) {}

    fn body(&self, turn: &FinishedTurn) -> Vec<u8> {
        json::bytes(&MessageObject::of(turn, &self.style))
    }
}

impl MessagesEncoder {
    pub(super) fn new(style: Style) -> Self {
        Self { style, index: 0, is_text_open: false, text: TextProgress::NoneYet }
    }

    fn push_text(&mut self, text: &str, frames: &mut Frames) {
        self.open_text(frames);
        if self.text == TextProgress::AfterMessage {
            self.push_delta(Delta::Text { text: PARAGRAPH_BREAK }, frames);
        }
        self.text = TextProgress::InMessage;
        self.push_delta(Delta::Text { text }, frames);
    }

    fn finish_message(&mut self, message: &Message, frames: &mut Frames) {
        if self.text != TextProgress::InMessage {
            return;
        }
        self.text = TextProgress::AfterMessage;
        for citation in &message.citations {
            self.push_delta(Delta::Citation { citation: message::citation(citation) }, frames);
        }
    }

    fn push_thinking(&self, thinking: &str, frames: &mut Frames) {
        match self.style.thinking {
            Display::Shown => self.push_delta(Delta::Thinking { thinking }, frames),
            // The engine sends no heartbeat while the model reasons, and the client would hear nothing.
            Display::Off | Display::Omitted => Event::Ping.push(frames),
        }
    }

    fn finish_thinking(&mut self, reasoning: &Reasoning, frames: &mut Frames) {
        if self.style.thinking != Display::Off {
            let signature = thinking::signature(reasoning, self.style.thinking);
            self.push_delta(Delta::Signature { signature }, frames);
            self.stop_block(frames);
        }
    }

    fn push_call(&mut self, call: &Call, frames: &mut Frames) {
        let input = json::raw(&serde_json::Map::new());
        self.start_block(Block::ToolUse { id: &call.call_id, name: &call.tool.name, input }, frames);
        self.push_delta(Delta::Input { partial_json: &message::input(call) }, frames);
        self.stop_block(frames);
    }

    fn push_ending(&mut self, turn: &FinishedTurn, frames: &mut Frames) {
        if self.index == 0 {
            self.open_text(frames);
        }
        self.close_text(frames);
        let usage = message::usage(turn.outcome.usage);
        Event::MessageDelta { delta: Stop::of(turn, &self.style), usage }.push(frames);
        Event::MessageStop.push(frames);
    }

    fn open_text(&mut self, frames: &mut Frames) {
        if !self.is_text_open {
            self.start_block(Block::empty_text(), frames);
            self.is_text_open = true;
        }
    }

    fn close_text(&mut self, frames: &mut Frames) {
        if std::mem::take(&mut self.is_text_open) {
            self.stop_block(frames);
        }
    }

    fn start_block(&mut self, content_block: Block<'_>, frames: &mut Frames) {
        self.close_text(frames);
        Event::ContentBlockStart { index: self.index, content_block }.push(frames);
    }

    fn push_delta(&self, delta: Delta<'_>, frames: &mut Frames) {
        Event::ContentBlockDelta { index: self.index, delta }.push(frames);
    }

    fn stop_block(&mut self, frames: &mut Frames) {
        Event::ContentBlockStop { index: self.index }.push(frames);
        self.index += 1;
    }
}

impl Event<'_> {
    /// Adds it under its name. The SDKs skip an event that has none.
    fn push(&self, frames: &mut Frames) {
        let name = match self {
            Self::MessageStart { .. } => "message_start",
            Self::ContentBlockStart { .. } => "content_block_start",
            Self::ContentBlockDelta { .. } => "content_block_delta",
            Self::ContentBlockStop { .. } => "content_block_stop",
            Self::MessageDelta { .. } => "message_delta",
            Self::MessageStop => "message_stop",
            Self::Ping => "ping",
        };
        frames.push_named(name, self);
    }
}
