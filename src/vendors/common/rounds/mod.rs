//! A history for a vendor that keeps none: every reply whole, with each call's result right after it.
//!
//! Speakers' names go into the text. Mistral refuses a message's `name`, xAI takes only a user's, most chat templates
//! ignore it, and Responses has no such field.

mod builder;
mod call_ids;

use std::borrow::Cow;

use serde_json::Value;

use self::builder::Builder;
use crate::model::{Attachment, Content, Item, Phase, ReplyState, Role, Text, VendorFields};
use crate::vendors::{CallIdForm, Prompt, SystemPlacement};

pub(in crate::vendors) struct Rounds<'a> {
    /// What goes before all else.
    pub(in crate::vendors) instructions: Cow<'a, str>,
    pub(in crate::vendors) rounds: Vec<Round<'a>>,
}

pub(in crate::vendors) enum Round<'a> {
    /// A message of the user, the system or the developer.
    Message(Role, Cow<'a, Content>),
    Reply(Reply<'a>),
}

#[derive(Default)]
pub(in crate::vendors) struct Reply<'a> {
    /// In the order in which they came.
    pub(in crate::vendors) pieces: Vec<Piece<'a>>,
    pub(in crate::vendors) calls: Vec<AnsweredCall<'a>>,
    /// What this server put on the message.
    pub(in crate::vendors) fields: Option<&'a VendorFields>,
    state: Option<&'a ReplyState>,
}

pub(in crate::vendors) enum Piece<'a> {
    Text(Cow<'a, Text>, Option<Phase>),
    Auxiliary(&'a Item),
}

pub(in crate::vendors) struct AnsweredCall<'a> {
    pub(in crate::vendors) id: String,
    pub(in crate::vendors) name: Cow<'a, str>,
    /// Set if `name` is not the tool's sent name, but the one that it has in this namespace.
    pub(in crate::vendors) namespace: Option<&'a str>,
    pub(in crate::vendors) arguments: Cow<'a, str>,
    /// What this server put on the call.
    pub(in crate::vendors) fields: Option<&'a VendorFields>,
    /// What made the call, as the history has it.
    pub(in crate::vendors) caller: Option<&'a Value>,
    pub(in crate::vendors) result: Cow<'a, Content>,
    /// Where it stood among its reply's calls, if this server made it.
    original_index: Option<usize>,
}

impl<'a> Rounds<'a> {
    pub(in crate::vendors) fn of(prompt: &Prompt<'a>, system_messages: SystemPlacement, id_form: CallIdForm) -> Self {
        Builder::new(prompt, system_messages, id_form).build()
    }

    pub(in crate::vendors) fn attachments(&self) -> Vec<&Attachment> {
        let contents = self.rounds.iter().flat_map(|round| match round {
            Round::Message(_, content) => vec![content],
            Round::Reply(reply) => reply.calls.iter().map(|call| &call.result).collect(),
        });
        contents.flat_map(|content| content.attachments()).collect()
    }

    /// Asks for JSON in the instructions, unless they or a message have that word. JSON mode is refused without it.
    pub(in crate::vendors) fn mention_json(&mut self, prompt: &Prompt<'_>) {
        if !mentions_json(&self.instructions) && !self.has_message_about_json() {
            let words = &prompt.phrases.constraints;
            self.add_instructions(if prompt.tools.has_tools() { words.json_or_call } else { words.json_only });
        }
    }

    /// Asks in the instructions for JSON that matches the schema, or else for any object.
    pub(in crate::vendors) fn ask_for_json(&mut self, prompt: &Prompt<'_>, schema: Option<&str>) {
        let words = &prompt.phrases.constraints;
        let opening = if prompt.tools.has_tools() { words.json_or_call } else { words.json_only };
        let form = schema.map_or_else(|| words.json_object.to_owned(), words.json_schema);
        self.add_instructions(&[opening, &form].join(prompt.phrases.space));
    }

    pub(in crate::vendors) fn has_message_about_json(&self) -> bool {
        self.rounds.iter().any(|round| matches!(round, Round::Message(_, content) if mentions_json(&content.text())))
    }

    fn add_instructions(&mut self, paragraph: &str) {
        let instructions = self.instructions.to_mut();
        if !instructions.is_empty() {
            instructions.push_str("\n\n");
        }
        instructions.push_str(paragraph);
    }
}

fn mentions_json(text: &str) -> bool {
    text.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"json"))
}
