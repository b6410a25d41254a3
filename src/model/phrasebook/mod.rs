//! The headings, constraints and corrections that the bridge writes for a model, with one table for each language.
//!
//! A model tends to answer in the language of the words around a question. Clients, logs and the store get English.

mod chinese;
mod english;

use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

pub(crate) use self::english::ENGLISH;
use super::Violation;

/// A model's `language` setting.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Language {
    #[default]
    English,
    TraditionalChinese,
}

/// The phrases of one language.
pub(crate) struct Phrasebook {
    /// What stands between two sentences.
    pub(crate) space: &'static str,
    /// What stands between the names in a list.
    pub(crate) comma: &'static str,
    pub(crate) headings: Headings,
    /// Reduces a text to what a model would still read as one of these headings, whatever its spacing and markup.
    letters_of: fn(text: &str) -> String,
    /// The names of the headings, reduced in that way.
    guarded_names: LazyLock<Vec<String>>,
    pub(crate) questions: QuestionPhrases,
    pub(crate) history: HistoryPhrases,
    pub(crate) constraints: ConstraintPhrases,
    pub(crate) results: ResultPhrases,
    pub(crate) prompted_tools: PromptedToolPhrases,
    /// Says what was wrong with a reply, in whole sentences.
    pub(crate) violation: fn(&Violation) -> String,
}

/// The lines that start the sections of a message, for vendors that take nothing but one text.
pub(crate) struct Headings {
    pub(crate) instructions: Heading,
    pub(crate) renumbered_instructions: Heading,
    pub(crate) added_instructions: Heading,
    pub(crate) no_instructions: Heading,
    pub(crate) transcript: Heading,
    pub(crate) truncated_transcript: Heading,
    pub(crate) transcript_end: Heading,
    pub(crate) user: Heading,
    pub(crate) assistant: Heading,
    /// For the start of a reply that the model is to continue.
    pub(crate) prefill: Heading,
    /// The tool's name and the call's id follow it.
    pub(crate) call: Heading,
    /// The tool's name and the call's id follow it.
    pub(crate) result: Heading,
    pub(crate) correction: Heading,
    pub(crate) constraints: Heading,
}

/// One line of a message that only the bridge may write.
pub(crate) struct Heading {
    /// Its first words. A user's text that has them is never sent without a fence.
    name: &'static str,
    rest: &'static str,
}

/// What a user is told when an agent pauses.
pub(crate) struct QuestionPhrases {
    /// Stands for a question that the agent has left out.
    pub(crate) agent_waits: &'static str,
    pub(crate) wants_to_run: fn(tool: &str, arguments: &str) -> String,
    pub(crate) answer_yes_or_no: &'static str,
    pub(crate) answer_in_json: fn(schema: &str) -> String,
    pub(crate) answer_each: &'static str,
}

/// Remarks among the items of a history.
pub(crate) struct HistoryPhrases {
    /// Stands for a user's message when there is none.
    pub(crate) please_continue: &'static str,
    /// Stands in the instructions where system messages have been left out.
    pub(crate) instructions_left_out: &'static str,
    pub(crate) answers_call_to: fn(tool: &str) -> String,
    pub(crate) answers_call_number: fn(number: usize) -> String,
    pub(crate) attached_file: fn(filename: &str) -> String,
    /// Follows a reply that has a name.
    pub(crate) written_as: fn(name: &str) -> String,
    /// Joins the instructions when every reply has the same name.
    pub(crate) replies_written_as: fn(name: &str) -> String,
    /// Stands for the name of a user who has none, after one who has.
    pub(crate) unnamed_user: &'static str,
}

/// A request's constraints, for a vendor that cannot enforce them.
pub(crate) struct ConstraintPhrases {
    pub(crate) call_nothing: &'static str,
    pub(crate) call_any: &'static str,
    pub(crate) call_this: fn(tool: &str) -> String,
    pub(crate) call_one_of: fn(tools: &str) -> String,
    pub(crate) call_only_among: fn(tools: &str) -> String,
    pub(crate) through_dispatcher: fn(tool: &str, dispatcher: &str) -> String,
    pub(crate) call_at_most_once: &'static str,
    pub(crate) json_only: &'static str,
    pub(crate) json_or_call: &'static str,
    pub(crate) json_description: fn(description: &str) -> String,
    pub(crate) json_schema: fn(schema: &str) -> String,
    pub(crate) json_object: &'static str,
}

/// What stands in place of a result, for a call that the bridge was to run.
pub(crate) struct ResultPhrases {
    pub(crate) failed: &'static str,
    pub(crate) in_doubt: &'static str,
    pub(crate) not_approved: &'static str,
    pub(crate) interrupted: &'static str,
    pub(crate) over_limit: &'static str,
    pub(crate) nothing_found: &'static str,
}

/// How a model is told of its tools in words.
pub(crate) struct PromptedToolPhrases {
    /// `tools` has one line of JSON for each, and `example` is the code block of a call.
    pub(crate) description: fn(tools: &str, example: &str, result_label: &str) -> String,
    pub(crate) reminder: fn(names: &str, call_label: &str) -> String,
}

impl Language {
    pub(crate) fn phrasebook(self) -> &'static Phrasebook {
        match self {
            Self::English => &ENGLISH,
            Self::TraditionalChinese => &chinese::TRADITIONAL_CHINESE,
        }
    }
}

impl TryFrom<String> for Language {
    type Error = String;

    /// Reads a language tag, or the name of a locale such as `zh_TW.UTF-8`, in any case.
    fn try_from(tag: String) -> Result<Self, String> {
        let normalized = tag.trim().to_ascii_lowercase().replace('_', "-");
        let subtags: Vec<&str> = normalized.trim_end_matches(".utf-8").trim_end_matches(".utf8").split('-').collect();
        match subtags[..] {
            ["en"] => Ok(Self::English),
            ["en", region] if region.len() == 2 => Ok(Self::English),
            ["zh", "tw" | "hant"] | ["zh", "hant", "tw"] => Ok(Self::TraditionalChinese),
            _ => Err(format!(
                "the bridge has no phrases in {tag:?}; write \"en\" for English, or \"zh-TW\" for Traditional Chinese"
            )),
        }
    }
}

impl Phrasebook {
    /// Whether a text has the name of one of these headings, in any case, spacing or markup.
    pub(crate) fn has_heading_in(&self, text: &str) -> bool {
        let letters = (self.letters_of)(text);
        self.guarded_names.iter().any(|name| letters.contains(name))
    }
}

impl Headings {
    /// Reduces each heading's name to its letters.
    fn names(&self, letters_of: fn(&str) -> String) -> Vec<String> {
        // Naming every field makes the compiler insist that a new heading is guarded too.
        let Self {
            instructions,
            renumbered_instructions,
            added_instructions,
            no_instructions,
            transcript,
            truncated_transcript,
            transcript_end,
            user,
            assistant,
            prefill,
            call,
            result,
            correction,
            constraints,
        } = self;
        let all = [
            instructions,
            renumbered_instructions,
            added_instructions,
            no_instructions,
            transcript,
            truncated_transcript,
            transcript_end,
            user,
            assistant,
            prefill,
            call,
            result,
            correction,
            constraints,
        ];
        let mut names = all.map(|heading| letters_of(heading.name)).to_vec();
        // A heading that stays in English has no letters in another script. The English phrasebook guards it.
        names.retain(|name| !name.is_empty());
        names.dedup();
        names
    }
}

impl Heading {
    const fn new(name: &'static str, rest: &'static str) -> Self {
        Self { name, rest }
    }
}

impl fmt::Display for Heading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.rest)
    }
}

/// MaiAgent's own page heads a result with these words, so every language keeps them.
const RESULT: Heading = Heading::new("Execution result for tool", "");
