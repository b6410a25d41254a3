//! Writes a prompt as one text, for vendors that take nothing but the user's next message.
//!
//! At MaiAgent that text also drives knowledge retrieval, so a lone user message goes verbatim. Anything more becomes
//! sections: a heading of ours, then content inside a fence that the content cannot close.

use std::collections::{HashMap, HashSet};

use crate::history::InstructionUpdate;
use crate::model::{
    Attachment, Call, Content, ENGLISH, Error, Fate, Heading, Item, Notice, Output, Phrasebook, Role, SentCall,
};
use crate::vendors::Prompt;

/// The one message that holds a prompt.
pub(in crate::vendors) struct Message<'a> {
    pub(in crate::vendors) text: String,
    /// Each distinct file once.
    pub(in crate::vendors) attachments: Vec<&'a Attachment>,
    truncated: bool,
}

/// The earlier turns that the vendor's conversation has not heard.
struct Transcript<'a> {
    entries: Vec<TranscriptEntry<'a>>,
    truncated: bool,
}

/// A user's message, or a reply with its results. Truncation keeps or drops it whole.
struct TranscriptEntry<'a> {
    items: &'a [Item],
    text: String,
    is_question: bool,
}

impl<'a> Message<'a> {
    /// Writes the message. One over `max_chars` loses its oldest turns if the prompt allows that, and otherwise fails.
    pub(in crate::vendors) fn compose(prompt: &Prompt<'a>) -> Result<Self, Error> {
        let (prefill, items) = split_prefill(prompt);
        let after_last_reply = items.iter().rposition(Item::is_reply).map_or(0, |index| index + 1);
        let (past, new) = items.split_at(after_last_reply);
        let mut writer = Writer::new(prompt);
        let mut transcript = Transcript::new(past, &mut writer);
        let mut opening = instructions_section(prompt, prompt.instructions);
        if opening.is_empty() {
            opening = restated_section(prompt, new);
        }
        let closing = correction_and_constraints(prompt) + &prefill;
        let is_alone = opening.is_empty() && closing.is_empty() && past.is_empty();
        let verbatim = if is_alone { lone_user_text(new, prompt.phrases) } else { None };
        let body = match verbatim {
            Some(_) => String::new(),
            None if prefill.is_empty() => writer.new_items(new),
            None => writer.items(new),
        };

        let assemble = |opening: &str, transcript: &Transcript<'_>| {
            [opening, &transcript.section(prompt.phrases), &body, &closing].concat().trim_end().to_owned()
        };
        let mut text = verbatim.unwrap_or_else(|| assemble(&opening, &transcript));
        let mut has_all_instructions = true;
        loop {
            let excess = text.chars().count().saturating_sub(prompt.max_chars);
            if excess == 0 {
                break;
            }
            if prompt.may_truncate
                && has_all_instructions
                && let Some(fewer) = fewer_instructions(prompt, excess)
            {
                opening = instructions_section(prompt, &fewer);
                has_all_instructions = false;
            } else if !prompt.may_truncate || !transcript.drop_oldest(prompt, new, excess) {
                return Err(too_long(excess, prompt));
            }
            text = assemble(&opening, &transcript);
        }
        // Django REST framework refuses a NUL, and one in a tool's output would block its conversation for good.
        if text.contains('\0') {
            text = text.replace('\0', "␀");
        }

        let mut attached = HashSet::new();
        let kept = transcript.entries.iter().flat_map(|entry| entry.items).chain(new);
        let attachments = kept.flat_map(Item::attachments).filter(|file| attached.insert(file.digest)).collect();
        Ok(Self { text, attachments, truncated: transcript.truncated || !has_all_instructions })
    }

    pub(in crate::vendors) fn notices(&self) -> Vec<Notice> {
        if !self.truncated {
            return Vec::new();
        }
        vec![Notice::new("input", Fate::Truncated, "The oldest turns were left out to fit max_message_chars.")]
    }
}

impl<'a> Transcript<'a> {
    fn new(past: &'a [Item], writer: &mut Writer<'a>) -> Self {
        let prompt = writer.prompt;
        let groups = past.chunk_by(|last, next| !prompt.is_question(next) && (last.is_reply() || !next.is_reply()));
        let entry = |items: &'a [Item]| TranscriptEntry {
            items,
            text: writer.items(items),
            is_question: items.iter().any(|item| prompt.is_question(item)),
        };
        Self { entries: groups.map(entry).collect(), truncated: false }
    }

    /// Drops the oldest entries until `excess` characters have gone. Returns whether any could go.
    fn drop_oldest(&mut self, prompt: &Prompt<'_>, new: &[Item], mut excess: usize) -> bool {
        let count_before = self.entries.len();
        // New results make no sense without their calls, nor a tool loop without its question.
        let mut needed = Vec::new();
        if new.iter().any(|item| prompt.is_result(item)) {
            needed.extend(count_before.checked_sub(1));
        }
        if !new.iter().any(|item| prompt.is_question(item)) {
            needed.extend(self.entries.iter().rposition(|entry| entry.is_question));
        }

        // A reply goes with its question.
        let mut question_stays = true;
        for (index, entry) in std::mem::take(&mut self.entries).into_iter().enumerate() {
            let stays = needed.contains(&index) || (excess == 0 && (entry.is_question || question_stays));
            if entry.is_question {
                question_stays = stays;
            }
            if stays {
                self.entries.push(entry);
            } else {
                excess = excess.saturating_sub(entry.text.chars().count());
                self.truncated = true;
            }
        }
        self.entries.len() < count_before
    }

    fn section(&self, phrases: &Phrasebook) -> String {
        let entries: String = self.entries.iter().map(|entry| entry.text.as_str()).collect();
        if entries.is_empty() {
            return entries;
        }
        let headings = &phrases.headings;
        let start = if self.truncated { &headings.truncated_transcript } else { &headings.transcript };
        format!("{start}\n\n{entries}{}\n\n", headings.transcript_end)
    }
}

fn too_long(excess: usize, prompt: &Prompt<'_>) -> Error {
    let limit = prompt.max_chars;
    let hint =
        if *prompt.instruction_update == InstructionUpdate::Whole && prompt.instructions.chars().count() > limit / 2 {
            "most of it is instructions; system messages add up, so send a prompt that changes as `instructions`"
        } else if prompt.may_truncate {
            "shorten it"
        } else {
            "shorten it, or set truncation to \"auto\""
        };
    Error::too_long(format!(
        "the vendor's message would be {excess} characters over max_message_chars ({limit}); {hint}"
    ))
}

/// Returns the text of the only message among the items, if it is safe to send without a heading.
fn lone_user_text(items: &[Item], phrases: &Phrasebook) -> Option<String> {
    let mut spoken = items.iter().filter(|item| item.as_system_message().is_none() && !item.is_auxiliary());
    let Item::Message(message) = spoken.next()? else { return None };
    let content = message.labelled_content();
    let text = content.text();
    if spoken.next().is_some() || is_blank(&text) || imitates_heading(&text, phrases) {
        return None;
    }
    Some(text.into_owned())
}

/// Whether Python's `strip` would leave nothing. It also removes the ASCII separators.
fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c))
}

/// The English headings count in every language, since the result heading is always one of them.
fn imitates_heading(text: &str, phrases: &Phrasebook) -> bool {
    ENGLISH.has_heading_in(text) || (!std::ptr::eq(phrases, &ENGLISH) && phrases.has_heading_in(text))
}

/// Takes a reply off the end of the new items, and writes the section that asks the model to continue it.
fn split_prefill<'a>(prompt: &Prompt<'a>) -> (String, &'a [Item]) {
    match prompt.unseen.split_last() {
        Some((Item::Message(message), earlier)) if message.role == Role::Assistant => {
            let text = message.content.text();
            (if is_blank(&text) { String::new() } else { section(&prompt.phrases.headings.prefill, &text) }, earlier)
        }
        _ => (String::new(), prompt.unseen),
    }
}

/// Writes what the thread lacks of the instructions. `whole` is their text, if it lacks them all.
fn instructions_section(prompt: &Prompt<'_>, whole: &str) -> String {
    let headings = &prompt.phrases.headings;
    match prompt.instruction_update {
        InstructionUpdate::Known => String::new(),
        InstructionUpdate::Whole if whole.is_empty() => format!("{}\n\n", headings.no_instructions),
        InstructionUpdate::Whole => section(&headings.instructions, whole),
        InstructionUpdate::Lines { renumbered, added } => {
            let sections = [(&headings.renumbered_instructions, renumbered), (&headings.added_instructions, added)];
            sections
                .into_iter()
                .filter(|(_, lines)| !lines.is_empty())
                .map(|(heading, lines)| section(heading, lines))
                .collect()
        }
    }
}

/// Writes system messages that the thread knows already, if they are all that is new. A command's output may be one.
fn restated_section(prompt: &Prompt<'_>, new: &[Item]) -> String {
    let texts: Option<Vec<_>> = new.iter().map(|item| Some(item.as_system_message()?.content.text())).collect();
    let text = texts.unwrap_or_default().join("\n\n");
    if is_blank(&text) { String::new() } else { section(&prompt.phrases.headings.added_instructions, &text) }
}

/// Leaves out the oldest system messages inside the transcript, where the instructions take over half of the message.
fn fewer_instructions(prompt: &Prompt<'_>, excess: usize) -> Option<String> {
    let remark = prompt.phrases.history.instructions_left_out;
    let (opening, later) = prompt.instructions.split_at_checked(prompt.opening_instructions.len())?;
    let over_half = prompt.instructions.chars().count().checked_sub(prompt.max_chars / 2)?;
    if later.is_empty() || *prompt.instruction_update != InstructionUpdate::Whole {
        return None;
    }
    let dropped_chars = excess.min(over_half) + remark.len() + 2;
    let rest = later.char_indices().nth(dropped_chars).map_or("", |(index, _)| later.split_at(index).1);
    let whole_paragraphs = rest.split_once("\n\n").map_or("", |(_, kept)| kept);
    Some([opening, remark, whole_paragraphs].join("\n\n").trim().to_owned())
}

fn correction_and_constraints(prompt: &Prompt<'_>) -> String {
    let headings = &prompt.phrases.headings;
    let mut sections = String::new();
    if let Some(rejected) = prompt.rejected {
        sections += &section(&headings.correction, &rejected.violations.join("\n"));
    }
    if !prompt.constraints.is_empty() {
        sections += &section(&headings.constraints, &prompt.constraints.join("\n"));
    }
    sections
}

fn section(heading: &Heading, content: &str) -> String {
    format!("{heading}\n{}\n", fenced(content))
}

/// Puts content inside a Markdown fence that it cannot close: one longer than its longest run of backticks.
pub(in crate::vendors) fn fenced(content: &str) -> String {
    let from_first = content.find('`').and_then(|at| content.get(at..)).unwrap_or_default();
    let longest_run = from_first.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    [&fence, "\n", content, "\n", &fence, "\n"].concat()
}

/// Writes items in order, and remembers the calls that later outputs answer.
struct Writer<'a> {
    prompt: Prompt<'a>,
    calls: HashMap<&'a str, &'a Call>,
}

impl<'a> Writer<'a> {
    fn new(prompt: &Prompt<'a>) -> Self {
        let open_calls = prompt.seen.iter().rev().map_while(Item::as_call);
        Self { prompt: *prompt, calls: open_calls.map(|call| (call.call_id.as_str(), call)).collect() }
    }

    /// Writes the items after the last reply. If they say nothing, the model is asked to continue.
    fn new_items(&mut self, items: &'a [Item]) -> String {
        let sections = self.items(items);
        if sections.is_empty() && self.prompt.rejected.is_none() {
            return format!("{}\n\n", self.prompt.phrases.history.please_continue);
        }
        sections
    }

    fn items(&mut self, items: &'a [Item]) -> String {
        items.iter().filter_map(|item| self.item(item)).map(|section| section + "\n").collect()
    }

    fn item(&mut self, item: &'a Item) -> Option<String> {
        let headings = &self.prompt.phrases.headings;
        match item {
            // It is fenced and labelled already, and must not pass for the user's words.
            Item::Message(message) if self.prompt.is_result(item) => {
                Some(format!("{}\n{}", message.content.text(), self.attached_files(&message.content)))
            }
            Item::Message(message) => {
                let heading = match message.role {
                    Role::User => &headings.user,
                    Role::Assistant => &headings.assistant,
                    Role::System | Role::Developer => return None,
                };
                if is_blank(&message.content.text()) && message.content.attachments().next().is_none() {
                    return None;
                }
                let body = match (message.role, &message.name) {
                    (Role::Assistant, Some(name)) => self.content(&message.content) + &self.written_as(name),
                    _ => self.content(&message.labelled_content()),
                };
                Some(format!("{heading}\n{body}"))
            }
            Item::Call(call) => {
                self.calls.insert(&call.call_id, call);
                Some(call_heading(&headings.call, &self.tool_name(call), &call.call_id) + &fenced(&call.arguments))
            }
            Item::Output(output) => Some(self.result(output)),
            Item::Reasoning(_) | Item::Hosted(_) | Item::Server(_) => None,
        }
    }

    /// Names a reply's speaker after the reply. A model would copy a name that stood before its own words.
    fn written_as(&self, name: &str) -> String {
        let phrases = self.prompt.phrases;
        let remark = (phrases.history.written_as)(name);
        if imitates_heading(name, phrases) { fenced(&remark) } else { remark + "\n" }
    }

    fn result(&self, output: &Output) -> String {
        let Prompt { phrases, sent_calls, .. } = self.prompt;
        let call = self.calls.get(output.call_id.as_str());
        let name = call.map(|call| self.tool_name(call)).unwrap_or_default();
        let content = self.content(&output.content);
        let Some(index) = sent_calls.iter().position(|sent| sent.call_id == output.call_id) else {
            return call_heading(&phrases.headings.result, &name, &output.call_id) + &content;
        };

        let sent = &sent_calls[index];
        let vendor_id = distinct_id(sent, sent_calls);
        // Without its own id, or behind the dispatcher, the heading does not tell the model which call this answers.
        let which_call = match call {
            Some(call) if vendor_id.is_none() || name != sent.vendor_name => {
                let remark = (phrases.history.answers_call_to)(&name.escape_debug().to_string());
                format!("{remark}\n{}", fenced(&call.arguments))
            }
            None if vendor_id.is_none() => (phrases.history.answers_call_number)(index + 1) + "\n",
            _ => String::new(),
        };
        let heading = call_heading(&phrases.headings.result, &sent.vendor_name, vendor_id.unwrap_or(&output.call_id));
        heading + &content + &which_call
    }

    fn content(&self, content: &Content) -> String {
        fenced(&content.text()) + &self.attached_files(content)
    }

    fn attached_files(&self, content: &Content) -> String {
        content.attachments().map(|file| (self.prompt.phrases.history.attached_file)(&file.filename) + "\n").collect()
    }

    fn tool_name(&self, call: &Call) -> String {
        self.prompt.tools.set.get(&call.tool).map_or_else(|| call.tool.to_string(), |tool| tool.sent.name.clone())
    }
}

/// Returns the vendor's id for a call, if no other call of the round has the same.
fn distinct_id<'a>(call: &'a SentCall, round: &[SentCall]) -> Option<&'a str> {
    let id = call.vendor_id.as_deref().filter(|id| !id.is_empty())?;
    (round.iter().filter(|other| other.vendor_id == call.vendor_id).count() == 1).then_some(id)
}

/// Writes the heading of a call or a result. Names and ids come from clients and models, so they are kept to one line.
fn call_heading(heading: &Heading, tool: &str, call_id: &str) -> String {
    format!("{heading} {} (toolCallId: {}):\n", tool.escape_debug(), call_id.escape_debug())
}
