//! Requests that are written wholly or partly in the form of Responses, as Cursor sends them to the chat route.

use std::collections::HashSet;

use super::completion::Style;
use super::{Parsed, request};
use crate::api::common::foreign::{self, ForeignFields};
use crate::json::JsonBody;
use crate::json::fields::Fields;
use crate::model::{ClientTraits, Entry, Error, Item, Purpose, ToolKind, TurnRequest};

/// Whether a body has `input` in place of `messages`. Some clients leave an empty list there.
pub(in crate::api) fn is_responses_body(body: &Fields<'_>) -> bool {
    body.has("input") && !body.iter().any(|(name, list)| name == "messages" && list.elements().next().is_some())
}

/// Fits what the parser of Responses has made of this body to an answer in chat's form.
pub(in crate::api) fn for_chat_answer(mut turn: Box<TurnRequest>, body: &JsonBody<'_>) -> Result<Parsed, Error> {
    let mut fields = body.fields()?;
    foreign::check(&fields, NOT_IN_CHAT)?;
    if turn.purpose != Purpose::Answer {
        return Err(Error::unsupported("input", "a chat completion can only be an answer; use /v1/responses"));
    }
    let calls_are_functions = restore_custom_calls(&mut turn, &fields);
    turn.settings.store = fields.optional("store")?.unwrap_or(false);
    turn.options.0.retain(|option| !["stream_options", "messages"].contains(&option.name.as_str()));
    turn.client = ClientTraits { field_names: turn.client.field_names.take(), ..request::client_traits() };
    let style = Style {
        include_usage: request::includes_usage(&mut fields)?,
        has_logprobs: turn.options.wants_logprobs(),
        calls_are_functions,
        ..Style::default()
    };
    Ok((turn, style))
}

/// Cursor declares a custom tool as Responses does, but reads and replays its calls as those of a function.
///
/// Gives such calls their true kind. Returns whether the body has such a tool.
pub(super) fn restore_custom_calls(turn: &mut TurnRequest, body: &Fields<'_>) -> bool {
    let tools = body.iter().filter(|(name, _)| *name == "tools").flat_map(|(_, tools)| tools.elements());
    let custom = tools.filter(|tool| tool.member("type").is_some_and(|kind| kind.get() == r#""custom""#));
    let names: HashSet<_> = custom.filter_map(|tool| tool.member("name")?.string()).collect();
    if names.is_empty() {
        return false;
    }
    for (_, entry) in &mut turn.input.entries {
        if let Entry::Item(Item::Call(call)) = entry
            && call.tool.kind == ToolKind::Function
            && names.contains(call.tool.name.as_str())
        {
            call.tool.kind = ToolKind::Custom;
        }
    }
    true
}

const NOT_IN_CHAT: &ForeignFields = &[
    (&["previous_response_id", "conversation"], "send the whole history, or use /v1/responses"),
    (&["background", "context_management"], "use /v1/responses"),
];
