//! Reads a user's answer to an agent that has paused.

use crate::model::{Content, Item, Phrasebook};
use crate::vendors::{Fault, Prompt};

/// Returns the one message of the user's that is new. A paused agent would take anything else for the answer.
pub(in crate::vendors) fn answer_in<'a>(prompt: &Prompt<'a>) -> Result<&'a Content, Fault> {
    let is_spoken = |item: &&Item| item.as_system_message().is_none() && !item.is_auxiliary();
    let spoken: Vec<&Item> = prompt.unseen.iter().filter(is_spoken).collect();
    match spoken[..] {
        [item @ Item::Message(message)] if prompt.is_question(item) && !prompt.asks_for_summary => Ok(&message.content),
        _ => Err(unanswered()),
    }
}

/// Makes the fault that abandons a paused thread. Its pending action never runs, and the message goes to a new thread.
pub(in crate::vendors) fn unanswered() -> Fault {
    Fault::needs_new_thread("it waits for an answer, and the message is none")
}

/// Reads a plain yes or no. Any further word may be a condition, so that gives `None`.
pub(in crate::vendors) fn yes_or_no(answer: &str) -> Option<bool> {
    let is_filler = |c: char| c.is_whitespace() || ".!。！".contains(c);
    match answer.trim_matches(is_filler).to_lowercase().as_str() {
        "yes" | "y" | "ok" | "approve" | "是" | "是的" | "好" | "同意" => Some(true),
        "no" | "n" | "deny" | "reject" | "否" | "不" | "不要" | "不同意" => Some(false),
        _ => None,
    }
}

/// Writes the question for a call that needs the user's approval.
pub(in crate::vendors) fn approval(tool: &str, arguments: &str, phrases: &Phrasebook) -> String {
    let words = &phrases.questions;
    [(words.wants_to_run)(tool, arguments).as_str(), words.answer_yes_or_no].join(phrases.space)
}

/// ADK asks for an approval by calling this tool, over either protocol. The real call is among its arguments.
pub(in crate::vendors) const ADK_CONFIRMATION: &str = "adk_request_confirmation";

/// Writes the question for the arguments of a call to [`ADK_CONFIRMATION`].
pub(in crate::vendors) fn adk_approval(arguments: &serde_json::Value, phrases: &Phrasebook) -> String {
    let call = &arguments["originalFunctionCall"];
    approval(call["name"].as_str().unwrap_or_default(), &call["args"].to_string(), phrases)
}
