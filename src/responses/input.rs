//! The `input` field, in every form that clients send it.

use bytes::Bytes;

use super::fields::{self, Fields};
use super::raw::Raw;
use super::{ToolList, attachment, declaration};
use crate::digest::Blob;
use crate::error::{Error, quoted};
use crate::id::TurnId;
use crate::item::{Call, Content, Hosted, Item, Message, Output, Part, Reasoning, Role, ToolKind, ToolName};

#[derive(Clone, Default)]
pub(crate) struct Input {
    /// Each with its index in the request, for errors.
    pub(crate) entries: Vec<(usize, Entry)>,
    /// The lists that `additional_tools` and `tool_search_output` items bring, each with its item's index.
    pub(crate) tool_lists: Vec<(usize, Blob)>,
    /// The bytes of inline attachments.
    pub(crate) files: Vec<Blob>,

    /// Whether it has a `compaction_trigger`.
    pub(super) compacts: bool,
    attachments: usize,
}

#[derive(Clone)]
pub(crate) enum Entry {
    Item(Item),
    /// The id of a stored item.
    Reference(String),
    /// The sealed summary of a compacted history.
    Compaction(String),
}

impl Input {
    /// `input` must lie inside `body`.
    pub(super) fn parse(input: Raw<'_>, body: &Bytes, max_items: usize) -> Result<Self, Error> {
        let mut parsed = Self::default();
        if fields::is_string(input) {
            let message = Message::new(Role::User, fields::text(input)?.into());
            parsed.entries.push((0, Entry::Item(Item::Message(message))));
        } else if input.get().starts_with('[') {
            fields::each(input, |index, item| match index < max_items {
                true => parsed.add(index, item, body),
                false => Err(Error::invalid("", format!("a request may have {max_items} items (limits.items)"))),
            })?;
        } else {
            return Err(Error::invalid("", "expected a string or an array of items"));
        }
        Ok(parsed)
    }

    /// Puts `earlier` in front, as if the client had sent it again. Its items have no index of their own.
    pub(crate) fn follow(&mut self, earlier: Self) {
        self.entries.splice(..0, earlier.entries.into_iter().map(|(_, entry)| (0, entry)));
        self.tool_lists.splice(..0, earlier.tool_lists);
        self.files.extend(earlier.files);
    }

    fn add(&mut self, index: usize, raw: Raw<'_>, body: &Bytes) -> Result<(), Error> {
        let mut item = Fields::of(raw)?;
        let kind = item.optional::<String>("type")?;
        let is_bare_id = item.iter().map(|(name, _)| name).eq(["id"]);
        let parsed = match kind.as_deref().unwrap_or(if is_bare_id { "item_reference" } else { "message" }) {
            "item_reference" => {
                self.entries.push((index, Entry::Reference(item.required("id")?)));
                return Ok(());
            }
            "message" => self.message(&mut item)?,
            "function_call" => call(&mut item, ToolKind::Function, "arguments")?,
            "custom_tool_call" => call(&mut item, ToolKind::Custom, "input")?,
            "function_call_output" | "custom_tool_call_output" => Item::Output(Output {
                call_id: call_id(&mut item)?,
                content: item
                    .nested("output", |output| self.output(output))?
                    .ok_or_else(|| Error::missing("output"))?,
            }),
            "additional_tools" => return self.tool_list(index, &mut item, body).map(drop),
            "tool_search_call" if is_client_search(&mut item)? => Item::Call(Call {
                call_id: call_id(&mut item)?,
                tool: ToolName::search(),
                arguments: item.raw("arguments").map_or("{}", Raw::get).to_owned(),
            }),
            "tool_search_output" => {
                let tools = self.tool_list(index, &mut item, body)?;
                if !is_client_search(&mut item)? {
                    return Ok(());
                }
                Item::Output(Output { call_id: call_id(&mut item)?, content: search_result(&tools)?.into() })
            }
            "compaction" => {
                self.entries.push((index, Entry::Compaction(item.required("encrypted_content")?)));
                return Ok(());
            }
            "compaction_trigger" => {
                self.compacts = true;
                return Ok(());
            }
            "reasoning" => reasoning(&mut item)?,
            _ => Item::Hosted(Hosted(
                Fields::of(raw)?.iter().map(|(name, value)| (name.to_owned(), value.boxed())).collect(),
            )),
        };
        self.entries.push((index, Entry::Item(parsed)));
        Ok(())
    }

    fn message(&mut self, item: &mut Fields<'_>) -> Result<Item, Error> {
        let role: Role = item.required("role")?;
        let content = item.nested("content", |content| self.content(content))?;
        if role != Role::Assistant {
            let content = content.ok_or_else(|| Error::missing("content"))?;
            if role != Role::User && content.attachments().next().is_some() {
                return Err(Error::unsupported("content", "instructions are text; attach files to a user message"));
            }
            return Ok(Item::Message(Message::new(role, content)));
        }
        Ok(Item::Message(Message { origin: origin(item)?, ..Message::new(role, content.unwrap_or_default()) }))
    }

    /// A result that the application forgot to serialize reads the same as one that it did.
    fn output(&mut self, output: Raw<'_>) -> Result<Content, Error> {
        let first =
            output.elements(0).and_then(|first| Fields::of(*first.first()?).ok()?.required::<String>("type").ok());
        let has_parts =
            first.is_some_and(|kind| kind.starts_with("input_") || matches!(kind.as_str(), "output_text" | "text"));
        if fields::is_string(output) || has_parts { self.content(output) } else { Ok(output.get().to_owned().into()) }
    }

    fn content(&mut self, content: Raw<'_>) -> Result<Content, Error> {
        if fields::is_string(content) {
            return fields::text(content).map(Content::from);
        }
        if !content.get().starts_with('[') {
            return Err(Error::invalid("", "expected a string or an array of parts"));
        }
        let mut parts = Vec::new();
        fields::each(content, |_, part| self.part(Fields::of(part)?).map(|part| parts.push(part)))?;
        Ok(Content(parts))
    }

    fn part(&mut self, mut part: Fields<'_>) -> Result<Part, Error> {
        let (attachment, file) = match part.optional::<String>("type")?.as_deref() {
            None | Some("input_text" | "output_text" | "text") => return text_part(&mut part, "text"),
            Some("refusal") => return text_part(&mut part, "refusal"),
            Some("input_image") => attachment::image(&mut part)?,
            Some("input_file") => attachment::file(&mut part)?,
            Some(other) => {
                let message = format!("{} is not supported; send input_text, input_image or input_file", quoted(other));
                return Err(Error::unsupported("type", message));
            }
        };
        self.attachments += 1;
        if self.attachments > MAX_ATTACHMENTS {
            return Err(Error::invalid("", format!("a request may have at most {MAX_ATTACHMENTS} images and files")));
        }
        self.files.extend(file);
        Ok(Part::Attachment(attachment))
    }

    fn tool_list(&mut self, index: usize, item: &mut Fields<'_>, body: &Bytes) -> Result<Blob, Error> {
        let tools =
            Blob::new(body.slice_ref(item.raw("tools").ok_or_else(|| Error::missing("tools"))?.get().as_bytes()));
        self.tool_lists.push((index, tools.clone()));
        Ok(tools)
    }
}

fn origin(item: &mut Fields<'_>) -> Result<Option<TurnId>, Error> {
    Ok(item.optional::<String>("id")?.as_deref().and_then(TurnId::of_item).map(|(turn, _)| turn))
}

fn reasoning(item: &mut Fields<'_>) -> Result<Item, Error> {
    let mut texts = Vec::new();
    // Some clients repeat the summary as the content.
    for field in ["summary", "content"] {
        if texts.is_empty() {
            let text = |part| Fields::of(part)?.nested("text", fields::text);
            item.nested(field, |parts| fields::each(parts, |_, part| text(part).map(|text| texts.extend(text))))?;
        }
    }
    let (text, sealed) = (texts.join("\n\n"), item.optional("encrypted_content")?);
    Ok(Item::Reasoning(Reasoning { text, sealed, origin: origin(item)? }))
}

fn text_part(part: &mut Fields<'_>, field: &str) -> Result<Part, Error> {
    part.nested(field, fields::text)?.map(Part::Text).ok_or_else(|| Error::missing(field))
}

fn call(item: &mut Fields<'_>, kind: ToolKind, arguments_field: &str) -> Result<Item, Error> {
    let arguments = item.nested(arguments_field, |arguments| {
        if fields::is_string(arguments) { fields::text(arguments) } else { Ok(arguments.get().to_owned()) }
    })?;
    Ok(Item::Call(Call {
        call_id: call_id(item)?,
        tool: declaration::tool_name(kind, item)?,
        arguments: arguments.unwrap_or_default(),
    }))
}

fn call_id(item: &mut Fields<'_>) -> Result<String, Error> {
    item.optional::<String>("call_id")?.filter(|id| !id.is_empty()).ok_or_else(|| Error::missing("call_id"))
}

/// A search that another server ran has no `call_id`, and nothing to answer.
fn is_client_search(item: &mut Fields<'_>) -> Result<bool, Error> {
    Ok(item.optional::<String>("execution")?.as_deref() != Some("server")
        && item.iter().any(|(name, _)| name == "call_id"))
}

/// The loaded tools join the turn's tool set, so the model needs only their names.
fn search_result(tools: &Blob) -> Result<String, Error> {
    let list = ToolList::parse(&tools.bytes).map_err(|error| error.within("tools"))?;
    let names: Vec<String> = list.tools.iter().map(|tool| tool.name.to_string()).collect();
    Ok(if names.is_empty() {
        "No tools were found.".to_owned()
    } else {
        format!("Now available: {}", names.join(", "))
    })
}

const MAX_ATTACHMENTS: usize = 1500;
