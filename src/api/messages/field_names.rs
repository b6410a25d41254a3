//! Translates the engine's paths into the fields of one Messages request.

use crate::api::common::request::element_of;
use crate::model::FieldNames;

/// What the parser has learned of how one request wrote things.
#[derive(Default)]
pub(super) struct MessagesFieldNames {
    /// Where each item of the input stands in the request.
    pub(super) sources: Vec<ItemSource>,
    /// The index in the request of each tool that the engine is given.
    pub(super) tools: Vec<usize>,
    /// Whether the `reasoning` option comes from `thinking`, and not from an effort alone.
    pub(super) has_thinking: bool,
}

#[derive(Clone, Copy)]
pub(super) enum ItemSource {
    System,
    Message(usize),
    /// A message's index, and the block's index in its content.
    Block(usize, usize),
    /// The same, for a `tool_result`.
    Result(usize, usize),
}

impl FieldNames for MessagesFieldNames {
    fn translate(&self, path: &str) -> String {
        if let Some((index, rest)) = element_of("input", path) {
            return self.item_path(index, rest);
        }
        if let Some((index, rest)) = element_of("tools", path)
            && let Some(index) = self.tools.get(index)
        {
            return match rest.strip_prefix(".parameters") {
                Some(rest) => format!("tools[{index}].input_schema{rest}"),
                None => format!("tools[{index}]{rest}"),
            };
        }
        if let Some(rest) = path.strip_prefix("text.format") {
            return format!("output_config.format{rest}");
        }
        let own_name = match path {
            "input" => "messages",
            "instructions" => "system",
            "max_output_tokens" => "max_tokens",
            "parallel_tool_calls" => "tool_choice.disable_parallel_tool_use",
            "reasoning" if self.has_thinking => "thinking",
            "reasoning" => "output_config.effort",
            "user" => "metadata.user_id",
            other => other,
        };
        own_name.to_owned()
    }
}

impl MessagesFieldNames {
    fn item_path(&self, index: usize, rest: &str) -> String {
        let block_path = |message: &usize, block: &usize, id_field: &str| {
            let field = if rest == ".call_id" { id_field } else { "" };
            format!("messages[{message}].content[{block}]{field}")
        };
        match self.sources.get(index) {
            None => "messages".to_owned(),
            Some(ItemSource::System) => "system".to_owned(),
            Some(ItemSource::Message(message)) => format!("messages[{message}]"),
            Some(ItemSource::Block(message, block)) => block_path(message, block, ".id"),
            Some(ItemSource::Result(message, block)) => block_path(message, block, ".tool_use_id"),
        }
    }
}
