//! Writes a prompt as one text, for vendors that take nothing but the user's next message.
//!
//! At MaiAgent that text also drives knowledge retrieval, so a lone user message goes verbatim. Anything more becomes
//! sections: a heading of ours, then content inside a fence that the content cannot close.

mod items;
mod sections;
mod transcript;

use std::collections::HashSet;

use self::items::ItemWriter;
pub(super) use self::sections::fenced;
use self::sections::{imitates_heading, is_blank, section};
use self::transcript::Transcript;
use crate::history::InstructionUpdate;
use crate::model::{Attachment, Error, Fate, Item, Notice, Phrasebook, Role};
use crate::vendors::Prompt;

/// The one message that holds a prompt.
pub(in crate::vendors) struct TextMessage<'a> {
    pub(in crate::vendors) text: String,
    /// Each distinct file once.
    pub(in crate::vendors) attachments: Vec<&'a Attachment>,
    truncated: bool,
}

impl<'a> TextMessage<'a> {
    /// Writes the message. One over `max_chars` loses its oldest turns if the prompt allows that, and otherwise fails.
    pub(in crate::vendors) fn compose(prompt: &Prompt<'a>) -> Result<Self, Error> {
        let (prefill, items) = split_prefill(prompt);
        let after_last_reply = items.iter().rposition(Item::is_reply).map_or(0, |index| index + 1);
        let (past, new) = items.split_at(after_last_reply);
        let mut writer = ItemWriter::new(prompt);
        let mut transcript = Transcript::new(past, prompt, &mut writer);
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
        let kept = transcript.items().chain(new);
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

/// Takes a reply off the end of the new items, and writes the section that asks the model to continue it.
fn split_prefill<'a>(prompt: &Prompt<'a>) -> (String, &'a [Item]) {
    match prompt.unseen.split_last() {
        Some((Item::Message(message), earlier)) if message.role == Role::Assistant => {
            let text = message.content.text();
            let prefill =
                if is_blank(&text) { String::new() } else { section(&prompt.phrases.headings.prefill, &text) };
            (prefill, earlier)
        }
        _ => (String::new(), prompt.unseen),
    }
}

/// Writes what the thread lacks of the instructions. `all` is their text, if it lacks them all.
fn instructions_section(prompt: &Prompt<'_>, all: &str) -> String {
    let headings = &prompt.phrases.headings;
    match prompt.instruction_update {
        InstructionUpdate::Known => String::new(),
        InstructionUpdate::Whole if all.is_empty() => format!("{}\n\n", headings.no_instructions),
        InstructionUpdate::Whole => section(&headings.instructions, all),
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
