//! Parses the `input` field, in every form that clients send it.

use super::server_items;
use crate::api::common::attachment::Attachments;
use crate::api::common::foreign::{self, ForeignFields};
use crate::api::common::request::{self, check_item_count, speaker_name};
use crate::config::Limits;
use crate::json::Json;
use crate::json::fields::{self, Fields, MAX_OBJECT_BYTES};
use crate::model::{
    Blob, Call, ConfigurationUpdate, Content, Entry, Error, Hosted, Input, Item, Message, Output, Part, Reasoning,
    Role, Text, ToolKind, ToolName, TurnId, quoted,
};
use crate::tools::{ToolList, tool_name};

#[derive(Default)]
pub(super) struct ParsedInput {
    pub(super) input: Input,
    pub(super) has_compaction_trigger: bool,
}

#[derive(Default)]
struct Parser {
    parsed: ParsedInput,
    attachments: Attachments,
    /// The index of the latest item that was a bare content part.
    last_bare_part: Option<usize>,
}

pub(super) fn parse(input: Json<'_>, limits: &Limits) -> Result<ParsedInput, Error> {
    let mut parser = Parser::default();
    if input.is_string() {
        let message = Message::new(Role::User, fields::text(input)?.into());
        parser.parsed.input.entries.push((0, Entry::Item(Item::Message(message))));
    } else if input.is_array() {
        parser.parsed.input.entries.reserve(input.elements().take(limits.items).count());
        fields::each(input, |index, item| {
            check_item_count(index, limits)?;
            if let Some(entry) = parser.entry(index, item)? {
                parser.parsed.input.entries.push((index, entry));
            }
            Ok(())
        })?;
    } else {
        return Err(Error::invalid("", "expected a string or an array of items"));
    }
    parser.parsed.input.files = parser.attachments.files;
    Ok(parser.parsed)
}

impl Parser {
    /// Returns `None` for an item that is no part of the transcript.
    fn entry(&mut self, index: usize, json: Json<'_>) -> Result<Option<Entry>, Error> {
        let mut item = Fields::of(json)?;
        let kind = item.word("type")?;
        let is_bare_id = item.iter().map(|(name, _)| name).eq(["id"]);
        let default_kind = if is_bare_id { "item_reference" } else { "message" };
        let item = match kind.as_deref().unwrap_or(default_kind) {
            "item_reference" => return Ok(Some(Entry::Reference(item.required("id")?))),
            "compaction" => return compaction(&mut item).map(Some),
            // Codex has had these names for it too.
            "compaction_summary" | "context_compaction" if item.has("encrypted_content") => {
                return compaction(&mut item).map(Some);
            }
            "compaction_trigger" => {
                self.parsed.has_compaction_trigger = true;
                return Ok(None);
            }
            "additional_tools" => {
                self.load_tools(index, &mut item)?;
                return Ok(None);
            }
            "configuration_update" => {
                self.parsed.input.tool_lists.push((index, configuration_update(&mut item)?.into_tool_list()?));
                return Ok(None);
            }
            "message" => self.message(&mut item)?,
            "input_text" | "text" | "input_image" | "input_file" => return self.bare_part(index, json),
            "agent_message" if !has_ciphertext(json) => self.agent_message(&mut item)?,
            "reasoning" => reasoning(&mut item)?,
            "function_call" => call(&mut item, ToolKind::Function, "arguments")?,
            "custom_tool_call" if is_x_search(&item) => hosted("custom_tool_call", json)?,
            "custom_tool_call" => call(&mut item, ToolKind::Custom, "input")?,
            "function_call_output" | "custom_tool_call_output" => self.call_output(&mut item)?,
            "tool_search_call" if is_client_search(&item) => Item::Call(Call {
                call_id: call_id(&mut item)?,
                tool: ToolName::search(),
                arguments: item.raw("arguments").map_or("{}", Json::get).to_owned(),
                caller: None,
            }),
            // The vendor has searched the request's own tools, so it brings no new one.
            "tool_search_output" if is_server_search(&item) => hosted("tool_search_output", json)?,
            "tool_search_output" => {
                let tools = self.load_tools(index, &mut item)?;
                if !is_client_search(&item) {
                    return Ok(None);
                }
                Item::Output(Output { call_id: call_id(&mut item)?, content: search_result(&tools)?.into() })
            }
            kind => match server_items::read(kind, &mut item)? {
                Some(item) => Item::Server(item),
                None => hosted(kind, json)?,
            },
        };
        Ok(Some(Entry::Item(item)))
    }

    fn message(&mut self, item: &mut Fields<'_>) -> Result<Item, Error> {
        let role: Role = item.required("role")?;
        foreign::check_message(item)?;
        foreign::check(item, CHAT_FIELDS)?;
        let name = speaker_name(item)?;
        let content = item.nested("content", |content| self.content(content))?;
        if role != Role::User && content.as_ref().is_some_and(|content| content.attachments().next().is_some()) {
            let message = match role {
                Role::Assistant => "an assistant's message is text; attach files to a user message",
                _ => "instructions are text; attach files to a user message",
            };
            return Err(Error::unsupported("content", message));
        }
        if role == Role::Assistant {
            // A phase that we do not know says nothing that a vendor could use.
            let phase = item.optional("phase").ok().flatten();
            let message = Message::named(role, name, content.unwrap_or_default());
            return Ok(Item::Message(Message { origin: origin(item)?, phase, ..message }));
        }
        let content = content.ok_or_else(|| Error::missing("content"))?;
        Ok(Item::Message(Message::named(role, name, content)))
    }

    /// Reads a content part that stands outside any message. Those in a row make one message of the user.
    fn bare_part(&mut self, index: usize, json: Json<'_>) -> Result<Option<Entry>, Error> {
        let mut fields = Fields::of(json)?;
        if fields.optional::<Role>("role")?.is_some_and(|role| role != Role::User) {
            return Err(Error::invalid("role", "a part has no role; put it in the `content` of a message"));
        }
        let part = self.part(&mut fields)?;
        let follows_part = self.last_bare_part.replace(index).is_some_and(|last| last + 1 == index);
        if follows_part && let Some((_, Entry::Item(Item::Message(message)))) = self.parsed.input.entries.last_mut() {
            message.content.0.push(part);
            return Ok(None);
        }
        let message = Message::new(Role::User, Content(vec![part]));
        Ok(Some(Entry::Item(Item::Message(message))))
    }

    /// Reads what one of Codex's agents sends to another, such as a task. Vendors have no role for it but the user's.
    fn agent_message(&mut self, item: &mut Fields<'_>) -> Result<Item, Error> {
        let heading = match item.optional::<String>("author")? {
            Some(author) => format!("Message from the agent {}:", quoted(&author)),
            None => "Message from another agent:".to_owned(),
        };
        let content = item.required_nested("content", |content| self.content(content))?;
        Ok(user_message_under(heading, content))
    }

    /// Reads the output of a call. One without `call_id` answers none: Codex reports events from outside in this way.
    fn call_output(&mut self, item: &mut Fields<'_>) -> Result<Item, Error> {
        let call_id = item.optional::<String>("call_id")?;
        let content = item.required_nested("output", |output| self.output(output))?;
        if let Some(call_id) = call_id.filter(|id| !id.is_empty() && !Hosted::is_x_search_id(id)) {
            return Ok(Item::Output(Output { call_id, content }));
        }
        let tool = if item.has("name") {
            format!("the tool {}", quoted(&tool_name(ToolKind::Function, item)?.to_string()))
        } else {
            "a tool".to_owned()
        };
        Ok(user_message_under(format!("Output of {tool}, which answers no call of yours:"), content))
    }

    /// Reads a tool's output. A result that the application forgot to serialize reads the same as one that it did.
    fn output(&mut self, output: Json<'_>) -> Result<Content, Error> {
        if is_list_of_parts(output) { self.content(output) } else { Ok(fields::text_or_json(output).into()) }
    }

    fn content(&mut self, content: Json<'_>) -> Result<Content, Error> {
        if content.is_string() {
            return fields::text(content).map(Content::from);
        }
        if !content.is_array() {
            return Err(Error::invalid("", "expected a string or an array of parts"));
        }
        fields::each(content, |_, part| self.part(&mut Fields::of(part)?)).map(Content)
    }

    fn part(&mut self, part: &mut Fields<'_>) -> Result<Part, Error> {
        match part.word("type")?.as_deref() {
            None | Some("input_text" | "output_text" | "text") => {
                part.required_nested("text", fields::text).map(Part::Text)
            }
            Some("refusal") => part.required_nested("refusal", fields::text).map(Part::Text),
            Some("encrypted_content") => part.required_nested("encrypted_content", readable_text).map(Part::Text),
            Some("input_image") => self.attachments.image(part, "image_url"),
            Some("input_file") => self.attachments.file(part),
            Some(other) => {
                let message = format!("{} is not supported; send input_text, input_image or input_file", quoted(other));
                Err(Error::unsupported("type", message))
            }
        }
    }

    /// Adds the item's `tools` to the turn's, and returns them.
    fn load_tools(&mut self, index: usize, item: &mut Fields<'_>) -> Result<Blob, Error> {
        let tools = item.required_nested("tools", |tools| Ok(Blob::new(tools.get().to_owned())))?;
        self.parsed.input.tool_lists.push((index, tools.clone()));
        Ok(tools)
    }
}

/// Keeps an item that only a vendor can know. Most backends leave it out, so one that holds somebody's words is refused.
fn hosted(kind: &str, json: Json<'_>) -> Result<Item, Error> {
    let fields = Fields::of(json)?;
    let hosted = Hosted(fields.iter().map(|(name, value)| (name.to_owned(), value.to_raw())).collect());
    let is_part = kind.starts_with("input_") || matches!(kind, "output_text" | "refusal");
    // What a vendor has made has an id, and no role but the assistant's.
    let is_vendors = fields.has("id") && matches!(hosted.text("role"), "" | "assistant");
    let has_content = CONTENT_FIELDS.iter().any(|field| fields.has(field));
    if is_part || (has_content && !is_vendors && !hosted.is_encrypted_message()) {
        let way_out = "send a message with a `role`, and with input_text, input_image or input_file in its `content`";
        return Err(Error::unsupported("type", format!("{} is not a type of item; {way_out}", quoted(kind))));
    }
    Ok(Item::Hosted(hosted))
}

fn is_list_of_parts(output: Json<'_>) -> bool {
    fields::first_type(output).is_some_and(|kind| {
        kind.starts_with("input_") || matches!(kind.as_ref(), "output_text" | "text" | "encrypted_content")
    })
}

fn user_message_under(heading: String, mut content: Content) -> Item {
    content.0.insert(0, Part::Text(heading.into()));
    Item::Message(Message::new(Role::User, content))
}

/// Reads an `encrypted_content` part. Codex puts plain text there, unless a model of OpenAI's wrote it.
fn readable_text(text: Json<'_>) -> Result<Text, Error> {
    if is_ciphertext(text) {
        return Err(Error::unsupported("", "only OpenAI can read this; send it as input_text"));
    }
    fields::text(text)
}

fn has_ciphertext(message: Json<'_>) -> bool {
    let parts = message.member("content").into_iter().flat_map(Json::elements);
    parts.filter_map(|part| part.member("encrypted_content")).any(is_ciphertext)
}

/// OpenAI's tokens start with a version byte and a timestamp, which come out as these letters in base64.
fn is_ciphertext(text: Json<'_>) -> bool {
    text.get().starts_with("\"gAAAAA")
}

fn configuration_update(item: &mut Fields<'_>) -> Result<ConfigurationUpdate, Error> {
    let reasoning = item.nested("reasoning", |reasoning| fields::small_object(reasoning, MAX_OBJECT_BYTES))?;
    let mut reasoning = reasoning.unwrap_or_default();
    reasoning.retain(|_, value| !value.is_null());
    let format = item.nested("text", |text| {
        Fields::of(text)?.nested("format", |format| request::format(format, request::schema_format))
    })?;
    Ok(ConfigurationUpdate { tools: item.raw("tools").map(Json::to_raw), reasoning, format: format.flatten() })
}

fn compaction(item: &mut Fields<'_>) -> Result<Entry, Error> {
    item.required("encrypted_content").map(Entry::Compaction)
}

/// Reads which turn of ours made an item, if the client kept its id.
fn origin(item: &mut Fields<'_>) -> Result<Option<TurnId>, Error> {
    Ok(item.word("id")?.as_deref().and_then(TurnId::of_item).map(|(turn, _)| turn))
}

fn reasoning(item: &mut Fields<'_>) -> Result<Item, Error> {
    let mut texts_in = |field| {
        let texts =
            item.nested(field, |parts| fields::each(parts, |_, part| Fields::of(part)?.nested("text", fields::text)))?;
        Ok::<Vec<Text>, Error>(texts.into_iter().flatten().flatten().collect())
    };
    let mut texts = texts_in("summary")?;
    // Some clients repeat the summary as the content.
    if texts.is_empty() {
        texts = texts_in("content")?;
    }
    let vendor_state = item.optional("encrypted_content")?;
    let mut reasoning = Reasoning { vendor_state, origin: origin(item)?, ..Reasoning::default() };
    for text in texts.iter().filter(|text| !text.is_empty()) {
        reasoning.start_part();
        reasoning.text.push_str(text);
    }
    Ok(Item::Reasoning(reasoning))
}

fn call(item: &mut Fields<'_>, kind: ToolKind, arguments_field: &str) -> Result<Item, Error> {
    let arguments = item.raw(arguments_field).map(fields::string_or_json).unwrap_or_default();
    let caller = item.nested("caller", |caller| fields::small_object(caller, MAX_OBJECT_BYTES))?;
    let caller = caller.map(|caller| Box::new(caller.into()));
    Ok(Item::Call(Call { call_id: call_id(item)?, tool: tool_name(kind, item)?, arguments, caller }))
}

fn call_id(item: &mut Fields<'_>) -> Result<String, Error> {
    item.optional::<String>("call_id")?.filter(|id| !id.is_empty()).ok_or_else(|| Error::missing("call_id"))
}

/// Whether the client ran a search. One that another server ran has no `call_id`, and nothing to answer.
fn is_client_search(item: &Fields<'_>) -> bool {
    !is_server_search(item) && item.has("call_id")
}

fn is_server_search(item: &Fields<'_>) -> bool {
    item.iter().any(|(name, value)| name == "execution" && value.get() == r#""server""#)
}

fn is_x_search(item: &Fields<'_>) -> bool {
    item.iter().any(|(name, value)| name == "call_id" && fields::parse::<&str>(value).is_ok_and(Hosted::is_x_search_id))
}

/// Tells the model what a search found. The tools themselves join the turn's, so their names are enough.
fn search_result(tools: &Blob) -> Result<String, Error> {
    let list = ToolList::parse(&tools.bytes).map_err(|error| error.within("tools"))?;
    let names: Vec<String> = list.tools.iter().map(|tool| tool.name.to_string()).collect();
    if names.is_empty() {
        return Ok("No tools were found.".to_owned());
    }
    Ok(format!("Now available: {}", names.join(", ")))
}

/// The fields in which the messages and parts of other APIs have their content.
const CONTENT_FIELDS: [&str; 11] =
    ["role", "content", "text", "message", "parts", "image", "image_url", "video_url", "audio", "file", "source"];

const CHAT_FIELDS: &ForeignFields =
    &[(&["tool_calls", "function_call"], "send each call as an item of the type function_call")];
