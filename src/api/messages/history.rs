//! Parses `system` and `messages` into items. A string and one text block give the same item, whatever `cache_control` says.

use super::blocks::{BlockReader, each_block, unsupported_block};
use super::field_names::ItemSource;
use super::thinking::UNSIGNED;
use crate::api::common::foreign;
use crate::api::common::request::{check_item_count, label};
use crate::config::Limits;
use crate::json::fields::{self, Fields};
use crate::json::{self, Json};
use crate::model::{
    Call, Content, Entry, Error, Input, Item, Message, Output, Part, Reasoning, RequestOptions, Role, Text, ToolKind,
    quoted,
};
use crate::tools::tool_name;

pub(super) struct ParsedHistory {
    /// An entry's index is that of its source.
    pub(super) input: Input,
    pub(super) sources: Vec<ItemSource>,
    /// The effort that the latest system message with one has set.
    pub(super) effort: Option<String>,
}

struct Parser<'a> {
    limits: &'a Limits,
    blocks: BlockReader,
    entries: Vec<(usize, Entry)>,
    sources: Vec<ItemSource>,
    effort: Option<String>,
    has_dropped_blocks: bool,
}

/// Takes both fields from a body. What no vendor is sent is added to `options`, so that it gets a notice.
pub(super) fn parse(
    body: &mut Fields<'_>,
    limits: &Limits,
    options: &mut RequestOptions,
) -> Result<ParsedHistory, Error> {
    let mut parser = Parser {
        limits,
        blocks: BlockReader::default(),
        entries: Vec::new(),
        sources: Vec::new(),
        effort: None,
        has_dropped_blocks: false,
    };
    body.nested("system", |system| parser.system(system))?;
    body.required_nested("messages", |messages| parser.messages(messages))?;
    if parser.has_dropped_blocks {
        options.add_foreign("messages.content", json::raw(&true));
    }
    if parser.blocks.wants_citations {
        options.add_foreign("messages.citations", json::raw(&true));
    }
    let input = Input { entries: parser.entries, tool_lists: Vec::new(), files: parser.blocks.attachments.files };
    Ok(ParsedHistory { input, sources: parser.sources, effort: parser.effort })
}

impl Parser<'_> {
    fn system(&mut self, system: Json<'_>) -> Result<(), Error> {
        each_block(system, |_, kind, block| {
            if kind != "text" {
                return Err(unsupported_block(kind, "text"));
            }
            let text = block.required_nested("text", fields::text)?;
            if is_attribution(&text) {
                return Ok(());
            }
            self.push(ItemSource::System, Item::Message(Message::new(Role::System, text.into())))
        })
    }

    fn messages(&mut self, messages: Json<'_>) -> Result<(), Error> {
        let is_from_user = |message: Json<'_>| message.member("role").and_then(Json::string).as_deref() == Some("user");
        let all: Vec<Json<'_>> = messages.elements().collect();
        let last_from_user = all.iter().copied().rposition(is_from_user);
        let read = fields::each(messages, |index, message| {
            let mut message = Fields::of(message)?;
            foreign::check_message(&message)?;
            foreign::check(&message, OPENAI_FIELDS)?;
            match message.required_nested("role", fields::string)?.as_ref() {
                "user" => message.required_nested("content", |content| self.user(index, content)),
                "assistant" => message.required_nested("content", |content| self.assistant(index, content)),
                "system" => self.system_message(index, &mut message, last_from_user > Some(index)),
                other => {
                    Err(Error::invalid("role", format!("{} is not one of user, assistant and system", quoted(other))))
                }
            }
        })?;
        if read.is_empty() {
            return Err(Error::invalid("", "send at least one message"));
        }
        Ok(())
    }

    /// Adds an output for each result, and then one message with all the other blocks.
    fn user(&mut self, index: usize, content: Json<'_>) -> Result<(), Error> {
        let mut parts = Vec::new();
        let mut has_results = false;
        each_block(content, |block_index, kind, block| {
            if kind != "tool_result" {
                return self.blocks.add(kind, block, &mut parts);
            }
            has_results = true;
            let output = Output { call_id: id(block, "tool_use_id")?, content: self.blocks.result(block)? };
            self.push(ItemSource::Result(index, block_index), Item::Output(output))
        })?;
        if has_results && parts.is_empty() {
            return Ok(());
        }
        self.push(ItemSource::Message(index), Item::Message(Message::new(Role::User, Content(parts))))
    }

    /// Adds the reasoning, then all the text as one message, and then the calls.
    fn assistant(&mut self, index: usize, content: Json<'_>) -> Result<(), Error> {
        let mut text = Text::default();
        let mut calls = Vec::new();
        each_block(content, |block_index, kind, block| {
            let source = ItemSource::Block(index, block_index);
            match kind {
                // The blocks of an answer are pieces of one text, which a citation may divide anywhere.
                "text" if text.is_empty() => text = block.required_nested("text", fields::text)?,
                "text" => text.push_str(&block.required_nested("text", fields::string)?),
                "tool_use" => calls.push((source, call(block)?)),
                "thinking" => self.thinking(source, block)?,
                // Only Anthropic can read these, or has run their tools.
                "redacted_thinking" | "server_tool_use" | "mcp_tool_use" => self.has_dropped_blocks = true,
                _ if kind.ends_with("_tool_result") => self.has_dropped_blocks = true,
                _ => return Err(unsupported_block(kind, "text, thinking or tool_use")),
            }
            Ok(())
        })?;
        if calls.is_empty() || !text.is_empty() {
            self.push(ItemSource::Message(index), Item::Message(Message::new(Role::Assistant, text.into())))?;
        }
        calls.into_iter().try_for_each(|(source, call)| self.push(source, Item::Call(call)))
    }

    fn thinking(&mut self, source: ItemSource, block: &mut Fields<'_>) -> Result<(), Error> {
        let Some(signature) = block.word("signature")?.filter(|signature| signature != UNSIGNED) else { return Ok(()) };
        let text = block.word("thinking")?.unwrap_or_default().into_owned();
        let reasoning = Reasoning { text, vendor_state: Some(signature.into_owned()), ..Reasoning::default() };
        self.push(source, Item::Reasoning(reasoning))
    }

    /// Adds a system message, unless it was meant for one turn and a user's message follows it.
    fn system_message(&mut self, index: usize, message: &mut Fields<'_>, is_past: bool) -> Result<(), Error> {
        let effort = message.nested("output_config", |config| Fields::of(config)?.nested("effort", label))?;
        if let Some(effort) = effort.flatten() {
            self.effort = Some(effort);
        }
        let mut parts = Vec::new();
        message
            .nested("content", |content| each_block(content, |_, kind, block| instruction(kind, block, &mut parts)))?;
        let is_temporary = message.word("clear_at")?.is_some_and(|moment| moment == "next_user_message");
        if parts.is_empty() || (is_temporary && is_past) {
            return Ok(());
        }
        self.push(ItemSource::Message(index), Item::Message(Message::new(Role::System, Content(parts))))
    }

    fn push(&mut self, source: ItemSource, item: Item) -> Result<(), Error> {
        check_item_count(self.entries.len(), self.limits)?;
        self.entries.push((self.sources.len(), Entry::Item(item)));
        self.sources.push(source);
        Ok(())
    }
}

/// Adds the text of one block in a system message.
fn instruction(kind: &str, block: &mut Fields<'_>, parts: &mut Vec<Part>) -> Result<(), Error> {
    let tool_type = block.raw("tool").and_then(|tool| tool.member("type")?.string());
    match kind {
        "text" => parts.push(Part::Text(block.required_nested("text", fields::text)?)),
        // It names one of the request's tools, and the model is offered all of those from the start.
        "tool_addition" if tool_type.as_deref() == Some("tool_reference") => {}
        _ => return Err(unsupported_block(kind, "text, and list the tools that the model may call in `tools`")),
    }
    Ok(())
}

fn call(block: &mut Fields<'_>) -> Result<Call, Error> {
    Ok(Call {
        call_id: id(block, "id")?,
        tool: tool_name(ToolKind::Function, block)?,
        arguments: block.raw("input").map_or_else(|| "{}".to_owned(), fields::string_or_json),
        caller: None,
    })
}

fn id(block: &mut Fields<'_>, field: &str) -> Result<String, Error> {
    block.optional::<String>(field)?.filter(|id| !id.is_empty()).ok_or_else(|| Error::missing(field))
}

/// Whether it is the line with which Claude Code names itself to Anthropic, which keeps that from the model too.
fn is_attribution(text: &Text) -> bool {
    text.with_trimmed_json(|json| json.starts_with("x-anthropic-billing-header:") && !json.contains("\\n"))
}

const OPENAI_FIELDS: &foreign::ForeignFields =
    &[(&["tool_calls", "function_call"], "send each call as a tool_use block, or use /v1/chat/completions")];
