//! A prompt as one text, for vendors that take nothing but the user's next message.
//!
//! At MaiAgent it also drives knowledge retrieval, so a lone user message goes verbatim. Anything more becomes
//! sections: a heading of ours, then content inside a fence that the content cannot close.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use memchr::memmem::Finder;

use crate::model::{Attachment, Call, Content, Error, Fate, Item, Notice, Output, Role, SentCall};
use crate::vendors::Prompt;

pub(in crate::vendors) struct Message<'a> {
    pub(in crate::vendors) text: String,
    /// Each distinct file once.
    pub(in crate::vendors) attachments: Vec<&'a Attachment>,
    truncated: bool,
}

const INSTRUCTIONS: &str = "Instructions from the application";
const TRANSCRIPT: &str = "Transcript of the conversation so far";
const TRANSCRIPT_END: &str = "End of the transcript";
const USER: &str = "Message from the user";
const ASSISTANT: &str = "Your earlier reply";
const CALL: &str = "Your earlier call to tool";
/// The heading on MaiAgent's own page.
const RESULT: &str = "Execution result for tool";
const CORRECTIONS: &str = "Your last reply was not accepted";
const DEMANDS: &str = "Requirements for this reply only";
const HEADINGS: [&str; 9] =
    [INSTRUCTIONS, TRANSCRIPT, TRANSCRIPT_END, USER, ASSISTANT, CALL, RESULT, CORRECTIONS, DEMANDS];

const CONTINUE: &str = "Please continue.";

impl<'a> Message<'a> {
    pub(in crate::vendors) fn compose(prompt: &Prompt<'a>) -> Result<Self, Error> {
        let (past, new) = prompt.unseen.split_at(prompt.unseen.iter().rposition(Item::is_reply).map_or(0, |at| at + 1));
        let mut writer = Writer::new(prompt);
        let steps = past.chunk_by(|last, next| !next.is_from_user() && (last.is_reply() || !next.is_reply()));
        let mut transcript: Vec<(&[Item], String)> = steps.map(|step| (step, writer.items(step))).collect();
        let (opening, closing) = (opening(prompt), closing(prompt));
        let is_alone = opening.is_empty() && closing.is_empty() && past.is_empty();
        let verbatim = is_alone.then(|| lone_user_text(new)).flatten();
        let body = if verbatim.is_some() { String::new() } else { writer.new_items(new) };

        let assemble = |transcript: &[(&[Item], String)], truncated| {
            [opening.as_str(), &framed(transcript, truncated), &body, &closing].concat().trim_end().to_owned()
        };
        let (mut truncated, mut text) = (false, verbatim.unwrap_or_else(|| assemble(&transcript, false)));
        while let excess @ 1.. = text.chars().count().saturating_sub(prompt.max_chars) {
            if !prompt.may_truncate || !drop_oldest(&mut transcript, new, excess) {
                return Err(too_long(excess, prompt));
            }
            (truncated, text) = (true, assemble(&transcript, true));
        }

        let mut attached = HashSet::new();
        let kept = transcript.iter().flat_map(|(step, _)| *step).chain(new);
        let attachments = kept.flat_map(Item::attachments).filter(|file| attached.insert(file.digest)).collect();
        // Django REST framework refuses a NUL, and one in a tool's output would block its conversation for good.
        let text = if text.contains('\0') { text.replace('\0', "␀") } else { text };
        Ok(Self { text, attachments, truncated })
    }

    pub(in crate::vendors) fn notices(&self) -> Vec<Notice> {
        let reason = "The oldest turns were left out to fit max_message_chars.";
        self.truncated.then(|| Notice::new("input", Fate::Truncated, reason)).into_iter().collect()
    }
}

/// Drops steps worth `chars`, and says whether any could go. A step is a user's message, or a reply with its results.
fn drop_oldest(transcript: &mut Vec<(&[Item], String)>, new: &[Item], mut chars: usize) -> bool {
    // New results make no sense without their calls, nor a tool loop without its question.
    let before = transcript.len();
    let calls = before.checked_sub(1).filter(|_| new.iter().any(|item| matches!(item, Item::Output(_))));
    let question = transcript.iter().rposition(|(step, _)| step.iter().any(Item::is_from_user));
    let pinned = [calls, question.filter(|_| !new.iter().any(Item::is_from_user))];
    let (mut positions, mut question_stays) = (0.., true);
    transcript.retain(|(step, text)| {
        let is_question = step.iter().any(Item::is_from_user);
        let stays = pinned.contains(&positions.next()) || (chars == 0 && (is_question || question_stays));
        question_stays = if is_question { stays } else { question_stays };
        chars = chars.saturating_sub(if stays { 0 } else { text.chars().count() });
        stays
    });
    transcript.len() < before
}

fn too_long(excess: usize, prompt: &Prompt<'_>) -> Error {
    let limit = prompt.max_chars;
    let way_out = match prompt.instructions.chars().count() {
        most if !prompt.instructions_heard && most > limit / 2 => {
            "most of it is instructions; system messages add up, so send a prompt that changes as `instructions`"
        }
        _ if prompt.may_truncate => "shorten it",
        _ => "shorten it, or set truncation to \"auto\"",
    };
    Error::too_long(format!(
        "the vendor's message would be {excess} characters over max_message_chars ({limit}); {way_out}"
    ))
}

fn lone_user_text(items: &[Item]) -> Option<String> {
    let mut spoken = items.iter().filter(|item| item.as_system_message().is_none() && !item.is_auxiliary());
    let (Some(Item::Message(message)), None) = (spoken.next(), spoken.next()) else { return None };
    let text = message.content.text();
    (!is_blank(&text) && !imitates_heading(&text)).then(|| text.into_owned())
}

/// As Python's `strip` sees it, which also removes the ASCII separators.
fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c))
}

/// A model reads through case, spacing and markup, so those are ignored.
fn imitates_heading(text: &str) -> bool {
    static NEEDLES: OnceLock<[Finder; HEADINGS.len()]> = OnceLock::new();
    let letters = |text: &str| {
        text.bytes().filter(u8::is_ascii_alphabetic).map(|byte| byte.to_ascii_lowercase()).collect::<Vec<_>>()
    };
    let text = letters(text);
    NEEDLES
        .get_or_init(|| HEADINGS.map(|heading| Finder::new(&letters(heading)).into_owned()))
        .iter()
        .any(|heading| heading.find(&text).is_some())
}

fn opening(prompt: &Prompt<'_>) -> String {
    if let Some(lines) = prompt.changed_instructions.filter(|_| !prompt.instructions_heard) {
        let rule = "These lines are new. They replace earlier lines on the same subject, and the rest still holds";
        return format!("{INSTRUCTIONS}. {rule}:\n{}\n", fenced(lines));
    }
    match prompt.instructions {
        _ if prompt.instructions_heard => String::new(),
        "" => format!("{INSTRUCTIONS}: there are none now. Disregard those that it gave earlier.\n\n"),
        text => format!(
            "{INSTRUCTIONS}. Follow them from now on, in place of any that it gave earlier:\n{}\n",
            fenced(text)
        ),
    }
}

fn closing(prompt: &Prompt<'_>) -> String {
    let section = |heading: &str, lines: &[String]| match lines {
        [] => String::new(),
        lines => format!("{heading}:\n{}\n", fenced(&lines.join("\n"))),
    };
    let rejection = format!("{CORRECTIONS}, and no tool was run. Reply again, and mend this");
    section(&rejection, prompt.rejected.map_or(&[], |rejected| &rejected.faults)) + &section(DEMANDS, prompt.demands)
}

fn framed(transcript: &[(&[Item], String)], truncated: bool) -> String {
    let note = if truncated { ", without its oldest turns" } else { "" };
    let steps: String = transcript.iter().map(|(_, text)| text.as_str()).collect();
    if steps.is_empty() { steps } else { format!("{TRANSCRIPT}{note}:\n\n{steps}{TRANSCRIPT_END}.\n\n") }
}

/// A Markdown fence closes only at a run of backticks at least as long as its own.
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

    fn new_items(&mut self, items: &'a [Item]) -> String {
        let sections = self.items(items);
        if sections.is_empty() && self.prompt.rejected.is_none() { format!("{CONTINUE}\n\n") } else { sections }
    }

    fn items(&mut self, items: &'a [Item]) -> String {
        items.iter().filter_map(|item| self.item(item)).map(|section| section + "\n").collect()
    }

    fn item(&mut self, item: &'a Item) -> Option<String> {
        match item {
            Item::Message(message) => {
                let heading = match message.role {
                    Role::User => USER,
                    Role::Assistant => ASSISTANT,
                    Role::System | Role::Developer => return None,
                };
                let is_empty = is_blank(&message.content.text()) && message.content.attachments().next().is_none();
                (!is_empty).then(|| format!("{heading}:\n{}", content(&message.content)))
            }
            Item::Call(call) => {
                self.calls.insert(&call.call_id, call);
                Some(heading(CALL, &self.tool_name(call), &call.call_id) + &fenced(&call.arguments))
            }
            Item::Output(output) => Some(self.result(output)),
            Item::Reasoning(_) | Item::Hosted(_) => None,
        }
    }

    fn result(&self, output: &Output) -> String {
        let call = self.calls.get(output.call_id.as_str());
        let name = call.map(|call| self.tool_name(call));
        let sent_calls = self.prompt.sent_calls;
        let Some((index, sent)) = sent_calls.iter().enumerate().find(|(_, sent)| sent.call_id == output.call_id) else {
            return heading(RESULT, &name.unwrap_or_default(), &output.call_id) + &content(&output.content);
        };

        let vendor_id = distinct_id(sent, sent_calls);
        // Without its own id, or behind the dispatcher, the heading does not tell the model which call this answers.
        let answered = match call.zip(name) {
            Some((call, name)) if vendor_id.is_none() || name != sent.vendor_name => {
                format!("That answers your call to {} with:\n{}", name.escape_debug(), fenced(&call.arguments))
            }
            None if vendor_id.is_none() => format!("That answers call {} of your last reply.\n", index + 1),
            _ => String::new(),
        };
        heading(RESULT, &sent.vendor_name, vendor_id.unwrap_or(&output.call_id)) + &content(&output.content) + &answered
    }

    fn tool_name(&self, call: &Call) -> String {
        self.prompt.tools.set.get(&call.tool).map_or_else(|| call.tool.to_string(), |tool| tool.sent.name.clone())
    }
}

fn distinct_id<'a>(call: &'a SentCall, round: &[SentCall]) -> Option<&'a str> {
    let id = call.vendor_id.as_deref().filter(|id| !id.is_empty())?;
    (round.iter().filter(|other| other.vendor_id == call.vendor_id).count() == 1).then_some(id)
}

/// Names and ids come from clients and models, so they are kept to one line.
fn heading(words: &str, tool: &str, call_id: &str) -> String {
    format!("{words} {} (toolCallId: {}):\n", tool.escape_debug(), call_id.escape_debug())
}

fn content(content: &Content) -> String {
    let files = content.attachments().map(|file| format!("Attached: {:?}\n", file.filename));
    [fenced(&content.text())].into_iter().chain(files).collect()
}
