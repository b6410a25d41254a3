//! Parses `messages` into items. An assistant's message becomes its text and one item for each call.

use super::field_names::ChatFieldNames;
use super::tools;
use crate::api::common::attachment::Attachments;
use crate::api::common::foreign;
use crate::api::common::request::{check_item_count, speaker_name};
use crate::config::Limits;
use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::model::{
    Call, Content, Entry, Error, Input, Item, Message, Output, Part, RequestOptions, Role, ToolKind, quoted,
};
use crate::tools::tool_name;

struct Parser<'a> {
    attachments: Attachments,
    /// The id that was derived for the latest legacy call, until a `function` message answers it.
    open_function_call: Option<String>,
    options: &'a mut RequestOptions,
    names: &'a mut ChatFieldNames,
}

/// Each item has its message's index. Fields that no vendor is sent are added to `options`, so that they get a notice.
pub(super) fn parse(
    messages: Json<'_>,
    limits: &Limits,
    options: &mut RequestOptions,
    names: &mut ChatFieldNames,
) -> Result<Input, Error> {
    let mut parser = Parser { attachments: Attachments::default(), open_function_call: None, options, names };
    let mut entries = Vec::with_capacity(messages.elements().take(limits.items).count());
    fields::each(messages, |index, message| {
        for item in parser.message(index, &mut Fields::of(message)?)? {
            check_item_count(entries.len(), limits)?;
            entries.push((index, Entry::Item(item)));
        }
        Ok(())
    })?;
    if entries.is_empty() {
        return Err(Error::invalid("", "send at least one message"));
    }
    Ok(Input { entries, tool_lists: Vec::new(), files: parser.attachments.files })
}

impl Parser<'_> {
    fn message(&mut self, index: usize, message: &mut Fields<'_>) -> Result<Vec<Item>, Error> {
        foreign::check_message(message)?;
        let item = match message.required_nested("role", fields::string)?.as_ref() {
            "system" => self.said(Role::System, message)?,
            "developer" => self.said(Role::Developer, message)?,
            "user" => self.said(Role::User, message)?,
            "assistant" => return self.reply(index, message),
            "tool" => Item::Output(Output { call_id: id(message, "tool_call_id")?, content: self.result(message)? }),
            "function" => {
                let no_call = || Error::invalid("role", "a function's result must follow a message with function_call");
                let call_id = self.open_function_call.take().ok_or_else(no_call)?;
                Item::Output(Output { call_id, content: self.result(message)? })
            }
            other => {
                let roles = "system, developer, user, assistant, tool and function";
                return Err(Error::invalid("role", format!("{} is not one of {roles}", quoted(other))));
            }
        };
        Ok(vec![item])
    }

    /// Reads a message of the application or its user.
    fn said(&mut self, role: Role, message: &mut Fields<'_>) -> Result<Item, Error> {
        let name = speaker_name(message)?;
        let content = message.required_nested("content", |content| self.content(content))?;
        if role != Role::User && content.attachments().next().is_some() {
            return Err(Error::unsupported("content", "instructions are text; attach files to a user message"));
        }
        Ok(Item::Message(Message::named(role, name, content)))
    }

    fn reply(&mut self, index: usize, message: &mut Fields<'_>) -> Result<Vec<Item>, Error> {
        self.note_dropped(message, "reasoning_content");
        let name = speaker_name(message)?;
        let mut content = message.nested("content", |content| self.content(content))?.unwrap_or_default();
        if content.attachments().next().is_some() {
            return Err(Error::unsupported(
                "content",
                "an assistant's message is text; attach files to a user message",
            ));
        }
        content.0.extend(message.nested("refusal", fields::text)?.filter(|text| !text.is_empty()).map(Part::Text));

        let mut calls =
            message.nested("tool_calls", |calls| fields::each(calls, |_, call| tool_call(call)))?.unwrap_or_default();
        if !calls.is_empty() {
            self.names.call_fields.insert(index, "tool_calls");
        } else if let Some(call) = message.nested("function_call", function_call)? {
            self.names.call_fields.insert(index, "function_call");
            self.open_function_call = Some(call.call_id.clone());
            calls.push(call);
        }

        let mut items = Vec::new();
        if calls.is_empty() || !content.joined().is_empty() {
            items.push(Item::Message(Message::named(Role::Assistant, name, content)));
        }
        items.extend(calls.into_iter().map(Item::Call));
        Ok(items)
    }

    /// Reads a tool's result. One that the application forgot to serialize reads the same as one that it did.
    fn result(&mut self, message: &mut Fields<'_>) -> Result<Content, Error> {
        let content = message.nested("content", |content| match fields::first_type(content).as_deref() {
            Some("text" | "image_url" | "file") => self.content(content),
            _ => Ok(fields::text_or_json(content).into()),
        })?;
        Ok(content.unwrap_or_else(|| String::new().into()))
    }

    fn content(&mut self, content: Json<'_>) -> Result<Content, Error> {
        if content.is_string() {
            return fields::text(content).map(Content::from);
        }
        if !content.is_array() {
            return Err(Error::invalid("", "expected a string or an array of parts"));
        }
        fields::each(content, |_, part| self.part(part)).map(Content)
    }

    fn part(&mut self, part: Json<'_>) -> Result<Part, Error> {
        // LangChain lets a list of parts hold plain strings.
        if part.is_string() {
            return fields::text(part).map(Part::Text);
        }
        let mut part = Fields::of(part)?;
        match part.word("type")?.as_deref() {
            None | Some("text") => part.required_nested("text", fields::text).map(Part::Text),
            Some("refusal") => part.required_nested("refusal", fields::text).map(Part::Text),
            Some("image_url") => part.required_nested("image_url", |image| self.image(image)),
            Some("file") => part.required_nested("file", |file| self.attachments.file(&mut Fields::of(file)?)),
            Some(other) => Err(Error::unsupported(
                "type",
                format!("{} is not supported; send text, image_url or file", quoted(other)),
            )),
        }
    }

    /// Reads an `image_url`, which is an object, or for some clients the URL alone.
    fn image(&mut self, image: Json<'_>) -> Result<Part, Error> {
        if image.is_string() {
            return self.attachments.image_at(&fields::parse::<String>(image)?, None);
        }
        self.attachments.image(&mut Fields::of(image)?, "url")
    }

    /// Reports a field of a message as dropped, once for the request.
    fn note_dropped(&mut self, message: &mut Fields<'_>, field: &'static str) {
        if message.raw(field).is_some_and(|value| value.get() != "\"\"") && self.names.dropped.insert(field) {
            self.options.add_foreign(&format!("messages.{field}"), crate::json::raw(&true));
        }
    }
}

fn tool_call(call: Json<'_>) -> Result<Call, Error> {
    let mut call = Fields::of(call)?;
    let call_id = id(&mut call, "id")?;
    let (kind, wrapper, inner) =
        tools::unwrap(&mut call)?.ok_or_else(|| Error::invalid("type", "write function or custom"))?;
    Ok(Call { call_id, ..call_without_id(kind, inner).map_err(|error| error.within(wrapper))? })
}

fn function_call(call: Json<'_>) -> Result<Call, Error> {
    let call = call_without_id(ToolKind::Function, call)?;
    Ok(Call { call_id: Call::derived_id(&call.tool, &call.arguments), ..call })
}

fn call_without_id(kind: ToolKind, call: Json<'_>) -> Result<Call, Error> {
    let mut call = Fields::of(call)?;
    let arguments_field = if kind == ToolKind::Custom { "input" } else { "arguments" };
    let arguments = call.raw(arguments_field).map(fields::string_or_json).unwrap_or_default();
    Ok(Call { call_id: String::new(), tool: tool_name(kind, &mut call)?, arguments, caller: None })
}

fn id(object: &mut Fields<'_>, field: &str) -> Result<String, Error> {
    object.optional::<String>(field)?.filter(|id| !id.is_empty()).ok_or_else(|| Error::missing(field))
}
