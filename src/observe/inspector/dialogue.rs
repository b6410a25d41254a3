//! A question or an answer as a person reads it: whole texts, the same for every API and however they were streamed.

use serde::Serialize;

use super::secrets::Secrets;
use crate::model::{Content, Entry, Input, Item, Message, Role, ServerItemKind, TurnEvent, shortened};

/// The parts of a question or an answer. Text beyond [`MAX_BYTES`] is left out.
#[derive(Default)]
pub(super) struct Parts {
    parts: Vec<Part>,
    bytes: usize,
    is_shortened: bool,
    /// The index of the part that the next delta belongs to.
    open: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Part {
    kind: Kind,
    /// What it is, unless it is a plain message.
    title: String,
    pub(super) text: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Message,
    /// Words beside the message, such as reasoning.
    Aside,
    /// A tool's arguments or its result.
    Data,
}

/// Takes the entries after the model's last reply. A reply at the very end is one that the model is to continue.
pub(super) fn question_in(input: &Input) -> Parts {
    let items = input.entries.iter().filter_map(|(_, entry)| match entry {
        Entry::Item(item) => Some(item).filter(|item| item.as_system_message().is_none() && !item.is_auxiliary()),
        Entry::Reference(_) | Entry::Compaction(_) => None,
    });
    let items: Vec<&Item> = items.collect();
    let before_last = &items[..items.len().saturating_sub(1)];
    let start = before_last.iter().rposition(|item| item.is_reply()).map_or(0, |reply| reply + 1);
    let mut question = Parts::default();
    for item in &items[start..] {
        match item {
            Item::Message(message) if message.role == Role::Assistant => {
                question.add(Kind::Aside, "The start of the answer", &message.content.text());
            }
            item => question.add_item(item),
        }
    }
    question
}

impl Parts {
    pub(super) fn of_texts(texts: Vec<String>) -> Self {
        let mut parts = Self::default();
        texts.iter().for_each(|text| parts.add(Kind::Message, "", text));
        parts
    }

    pub(super) fn add_event(&mut self, event: TurnEvent<'_>) {
        match event {
            TurnEvent::ItemStarted { item: Item::Message(message), .. } => self.start(Kind::Message, title(message)),
            TurnEvent::ItemStarted { item: Item::Reasoning(_), .. } => self.start(Kind::Aside, REASONING),
            TurnEvent::TextDelta(text, _) | TurnEvent::ReasoningDelta(text) => self.append(text),
            TurnEvent::ReasoningPartFinished(_) => self.append("\n\n"),
            TurnEvent::ItemFinished { item: Item::Message(_) | Item::Reasoning(_), .. } => {}
            TurnEvent::ItemFinished { item, .. } => self.add_item(item),
            TurnEvent::Finished(turn) => {
                *self = Self::default();
                turn.output.iter().for_each(|item| self.add_item(item));
            }
            _ => {}
        }
    }

    /// Returns the text of the last message, or else of the last part.
    pub(super) fn last_text(&self) -> &str {
        let message = self.parts.iter().rfind(|part| matches!(part.kind, Kind::Message));
        message.or(self.parts.last()).map_or("", |part| &part.text)
    }

    /// Keys are hidden only here, since one may have arrived in several deltas.
    pub(super) fn shown(&self, secrets: &Secrets) -> Vec<Part> {
        let hidden = |text: &String| secrets.without_keys(text.clone());
        let without_keys = |part: &Part| Part { title: hidden(&part.title), text: hidden(&part.text), ..*part };
        let mut shown: Vec<Part> = self.parts.iter().map(without_keys).collect();
        if self.is_shortened {
            let title = "The rest is too long to keep".to_owned();
            shown.push(Part { kind: Kind::Aside, title, text: String::new() });
        }
        shown
    }

    fn add_item(&mut self, item: &Item) {
        match item {
            Item::Message(message) if message.encrypted_summary.is_some() => {
                self.add(Kind::Aside, "An encrypted summary of the history", "");
            }
            Item::Message(message) => {
                self.add_content(Kind::Message, title(message), &message.content);
                let sources = message.citations.iter().map(|source| format!("{} {}\n", source.title, source.url));
                if !message.citations.is_empty() {
                    self.add(Kind::Aside, "Sources", sources.collect::<String>().trim_end());
                }
            }
            Item::Reasoning(reasoning) => self.add(Kind::Aside, REASONING, &reasoning.text),
            Item::Call(call) => {
                self.add(Kind::Data, &format!("Call of {} · {}", call.tool, call.call_id), &call.arguments)
            }
            Item::Output(output) => {
                self.add_content(Kind::Data, &format!("Result for {}", output.call_id), &output.content)
            }
            Item::Hosted(hosted) => self.add(Kind::Aside, &format!("The vendor's own {}", hosted.text("type")), ""),
            Item::Server(item) => match &item.kind {
                ServerItemKind::ApprovalRequest(call) => {
                    self.add(
                        Kind::Data,
                        &format!("Approval needed for {} · {}", call.tool(), item.id),
                        &call.arguments,
                    );
                }
                ServerItemKind::Approval(approval) => {
                    let verdict = if approval.is_granted { "Approved" } else { "Refused" };
                    let reason = approval.reason.iter().map(|reason| format!(": {reason}")).collect::<String>();
                    self.add(Kind::Message, "", &format!("{verdict} {}{reason}", approval.request_id));
                }
                // The calls that the bridge runs have notes of their own.
                ServerItemKind::Call(_) | ServerItemKind::Search(_) | ServerItemKind::ToolList { .. } => {}
            },
        }
    }

    fn add_content(&mut self, kind: Kind, title: &str, content: &Content) {
        self.add(kind, title, &content.text());
        for file in content.attachments() {
            self.add(Kind::Aside, "Attachment", &file.filename);
        }
    }

    fn add(&mut self, kind: Kind, title: &str, text: &str) {
        self.start(kind, title);
        self.append(text);
    }

    fn start(&mut self, kind: Kind, title: &str) {
        self.is_shortened |= self.bytes >= MAX_BYTES;
        self.open = (!self.is_shortened).then_some(self.parts.len());
        if self.open.is_some() {
            let title = shortened(title, MAX_TITLE_CHARS);
            self.bytes += PART_OVERHEAD + title.len();
            self.parts.push(Part { kind, title, text: String::new() });
        }
    }

    fn append(&mut self, text: &str) {
        let Some(part) = self.open.and_then(|index| self.parts.get_mut(index)) else { return };
        let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_BYTES.saturating_sub(self.bytes)));
        part.text.push_str(kept);
        self.bytes += kept.len();
        if !rest.is_empty() {
            self.is_shortened = true;
            self.open = None;
        }
    }
}

fn title(message: &Message) -> &str {
    if message.is_refusal { "Refusal" } else { message.name.as_deref().unwrap_or_default() }
}

const REASONING: &str = "Reasoning";
const MAX_BYTES: usize = 512 << 10;
const MAX_TITLE_CHARS: usize = 200;
const PART_OVERHEAD: usize = 128;
