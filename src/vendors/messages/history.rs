//! Writes a history as the `messages` of a request. A history that grows keeps its bytes, which the prompt cache needs.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decoder::{REDACTED, SIGNED};
use super::thinking::ReturnedThinking;
use crate::json::verbatim;
use crate::model::{Attachment, Content, Error, Item, Part, Text, quoted};
use crate::vendors::Prompt;
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::rounds::{Piece, Reply, Round, Rounds};

pub(super) struct HistoryWriter<'a> {
    pub(super) prompt: &'a Prompt<'a>,
    pub(super) files: &'a Inlined,
    pub(super) returned_thinking: ReturnedThinking,
}

#[derive(Serialize)]
pub(super) struct Message<'a> {
    role: &'static str,
    pub(super) content: Vec<MarkedBlock<'a>>,
}

/// A block, which may end a cached prefix.
#[derive(Serialize)]
pub(super) struct MarkedBlock<'a> {
    #[serde(flatten)]
    block: Block<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cache_control: Option<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block<'a> {
    Text {
        #[serde(serialize_with = "verbatim::text")]
        text: Cow<'a, Text>,
    },
    Image {
        source: Value,
    },
    Document {
        source: Value,
        title: &'a str,
    },
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    RedactedThinking {
        data: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        content: Vec<Block<'a>>,
    },
}

/// Refuses a file that the API has no block for.
pub(super) fn check_files(files: &[&Attachment]) -> Result<(), Error> {
    let is_readable = |file: &Attachment| image_type(file).is_some() || file.is_pdf() || file.is_text();
    let Some(file) = files.iter().find(|file| !is_readable(file)) else { return Ok(()) };
    let readable = "PDFs, text files, and images in JPEG, PNG, GIF or WebP";
    Err(Error::unsupported("input", format!("this model reads only {readable}; convert {}", quoted(&file.filename))))
}

/// Whether a reply before the user's last message has any thinking.
pub(super) fn has_older_thinking(history: &Rounds<'_>) -> bool {
    let is_thinking = |piece: &Piece<'_>| matches!(piece, Piece::Auxiliary(Item::Reasoning(_)));
    let older = &history.rounds[..last_question(history)];
    older.iter().any(|round| matches!(round, Round::Reply(reply) if reply.pieces.iter().any(is_thinking)))
}

fn last_question(history: &Rounds<'_>) -> usize {
    history.rounds.iter().rposition(|round| matches!(round, Round::Message(..))).unwrap_or(0)
}

impl HistoryWriter<'_> {
    /// The user and the assistant take turns, and the user has the first and the last.
    pub(super) fn write<'r>(&self, history: &'r Rounds<'_>) -> Vec<Message<'r>> {
        let mut messages = vec![Message { role: USER, content: Vec::new() }];
        let first_with_thinking = match self.returned_thinking {
            ReturnedThinking::All => 0,
            ReturnedThinking::OfToolLoop => last_question(history),
            ReturnedThinking::Nothing => history.rounds.len(),
        };
        for (index, round) in history.rounds.iter().enumerate() {
            match round {
                Round::Message(_, content) => add(&mut messages, USER, self.content(content)),
                Round::Reply(reply) => self.add_reply(&mut messages, reply, index >= first_with_thinking),
            }
        }
        // Anthropic's present models refuse to go on with an answer that the client has begun.
        if messages.last().is_some_and(|last| last.role != USER) {
            add(&mut messages, USER, vec![Block::own_text(self.prompt.phrases.history.please_continue)]);
        }
        for message in messages.iter_mut().filter(|message| message.content.is_empty()) {
            message.content.push(Block::own_text(FILLER).into());
        }
        messages
    }

    fn add_reply<'r>(&self, messages: &mut Vec<Message<'r>>, reply: &'r Reply<'_>, with_thinking: bool) {
        let mut blocks: Vec<Block<'r>> = reply.pieces.iter().filter_map(|piece| self.piece(piece)).collect();
        blocks.retain(|block| with_thinking || !block.is_thinking());
        for call in &reply.calls {
            let input = serde_json::from_str(&call.arguments).unwrap_or(RawValue::NULL);
            blocks.push(Block::ToolUse { id: &call.id, name: &call.name, input });
        }
        // A message may not end with thinking, as one does that was cut short.
        while blocks.pop_if(|block| block.is_thinking()).is_some() {}
        if blocks.is_empty() {
            return;
        }
        add(messages, ASSISTANT, blocks);
        for call in &reply.calls {
            add(messages, USER, vec![Block::ToolResult { tool_use_id: &call.id, content: self.content(&call.result) }]);
        }
    }

    fn piece<'r>(&self, piece: &'r Piece<'_>) -> Option<Block<'r>> {
        match piece {
            Piece::Text(text, _) => Block::text(text),
            Piece::Auxiliary(Item::Reasoning(reasoning)) => {
                let payload = reasoning.payload_for(self.prompt.owner_tag)?;
                match payload.strip_prefix(SIGNED) {
                    Some(signature) => Some(Block::Thinking { thinking: &reasoning.text, signature }),
                    None => Some(Block::RedactedThinking { data: payload.strip_prefix(REDACTED)? }),
                }
            }
            Piece::Auxiliary(_) => None,
        }
    }

    fn content<'r>(&self, content: &'r Content) -> Vec<Block<'r>> {
        let block = |part: &'r Part| match part {
            Part::Text(text) => Block::text(text),
            Part::Attachment(file) => Some(self.file(file)),
        };
        content.0.iter().filter_map(block).collect()
    }

    fn file<'r>(&self, file: &'r Attachment) -> Block<'r> {
        let source = |media_type| json!({"type": "base64", "media_type": media_type, "data": self.files.base64(file)});
        match image_type(file) {
            Some(media_type) => Block::Image { source: source(media_type) },
            None if file.is_pdf() => Block::Document { source: source("application/pdf"), title: &file.filename },
            None => Block::own_text(&self.files.text(file)),
        }
    }
}

fn add<'r>(messages: &mut Vec<Message<'r>>, role: &'static str, blocks: Vec<Block<'r>>) {
    let blocks = blocks.into_iter().map(MarkedBlock::from);
    match messages.last_mut() {
        Some(last) if last.role == role => last.content.extend(blocks),
        _ => messages.push(Message { role, content: blocks.collect() }),
    }
}

fn image_type(file: &Attachment) -> Option<&str> {
    match file.media_type.as_str() {
        "image/jpg" => Some("image/jpeg"),
        known @ ("image/jpeg" | "image/png" | "image/gif" | "image/webp") => Some(known),
        _ => None,
    }
}

impl Message<'_> {
    /// Estimates the bytes of its JSON, without files.
    pub(super) fn size(&self) -> usize {
        self.content.iter().map(|marked| marked.block.size()).sum()
    }
}

impl<'a> From<Block<'a>> for MarkedBlock<'a> {
    fn from(block: Block<'a>) -> Self {
        Self { block, cache_control: None }
    }
}

impl<'a> Block<'a> {
    pub(super) fn own_text(text: &str) -> Self {
        Self::Text { text: Cow::Owned(text.into()) }
    }

    /// Returns `None` for a blank text, which the API refuses.
    fn text(text: &'a Text) -> Option<Self> {
        (!text.with_trimmed_json(str::is_empty)).then_some(Self::Text { text: Cow::Borrowed(text) })
    }

    fn is_thinking(&self) -> bool {
        matches!(self, Self::Thinking { .. } | Self::RedactedThinking { .. })
    }

    fn size(&self) -> usize {
        let content = match self {
            Self::Text { text } => text.size(),
            Self::Thinking { thinking, signature } => thinking.len() + signature.len(),
            Self::RedactedThinking { data } => data.len(),
            Self::ToolUse { input, .. } => input.get().len(),
            Self::ToolResult { content, .. } => content.iter().map(Self::size).sum(),
            Self::Image { .. } | Self::Document { .. } => 0,
        };
        FRAME_BYTES + content
    }
}

const USER: &str = "user";
const ASSISTANT: &str = "assistant";
/// Stands in for a user's message that is blank or missing.
const FILLER: &str = "…";
/// The names and ids around a block.
const FRAME_BYTES: usize = 128;
