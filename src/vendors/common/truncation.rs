//! Tells from a reply's usage that the server has cut the prompt, for a server that does so without an error.

use super::inline::Inlined;
use super::rounds::{Piece, Round, Rounds};
use crate::model::{Content, Error, Usage};
use crate::vendors::{Dialect, Fault, Prompt};

/// The fewest tokens that a model which has read the whole prompt can have counted. The default accepts any count.
#[derive(Clone, Copy, Default)]
pub(in crate::vendors) struct MinInputTokens(u64);

impl MinInputTokens {
    /// `text_files` is given if the server gets text files as text.
    pub(in crate::vendors) fn of(
        dialect: &Dialect,
        prompt: &Prompt<'_>,
        history: &Rounds<'_>,
        text_files: Option<&Inlined>,
    ) -> Self {
        if !dialect.truncates_input || prompt.may_truncate {
            return Self::default();
        }
        // Tools, calls and reasoning are not counted, since a chat template may leave them out.
        let in_content = |content: &Content| min_tokens(&content.text());
        let mut tokens = min_tokens(&history.instructions);
        for round in &history.rounds {
            match round {
                Round::Message(_, content) => tokens += in_content(content),
                Round::Reply(reply) => {
                    tokens += reply.pieces.iter().map(min_tokens_in_answer).sum::<u64>();
                    tokens += reply.calls.iter().map(|call| in_content(&call.result)).sum::<u64>();
                }
            }
        }
        if let Some(files) = text_files {
            let texts = history.attachments().into_iter().filter(|file| file.is_text());
            tokens += texts.map(|file| min_tokens(&files.text(file))).sum::<u64>();
        }
        Self(tokens)
    }

    /// Fails if the server's count shows that the model has read only a part of the prompt.
    pub(in crate::vendors) fn check(self, usage: Option<Usage>) -> Result<(), Fault> {
        let Some(usage) = usage else { return Ok(()) };
        // The input includes the cached tokens, unless they outnumber it.
        let uncounted = if usage.cached > usage.input { usage.cached } else { 0 };
        let counted = usage.input.saturating_add(uncounted);
        if counted < MIN_TRUSTED_COUNT || counted >= self.0 {
            return Ok(());
        }
        Err(Fault::unknown(Error::too_long(format!(
            "the server cut the input: its model read {counted} tokens of at least {}; \
             raise the server's context length, shorten the input, or set truncation to \"auto\"",
            self.0
        ))))
    }
}

fn min_tokens_in_answer(piece: &Piece<'_>) -> u64 {
    match piece {
        Piece::Text(text, _) => min_tokens(text.rsplit("</think>").next().unwrap_or_default()),
        Piece::Auxiliary(_) => 0,
    }
}

/// Counts 0.8 tokens for a word and 0.4 for an East Asian character, which is less than any usual tokenizer needs.
///
/// The estimate for `usage` will not do here. It can be many times too high, as for a long line of dashes.
fn min_tokens(text: &str) -> u64 {
    let mut tenths = 0;
    let mut is_in_word = false;
    for character in text.chars() {
        let is_east_asian = ('\u{3040}'..='\u{d7af}').contains(&character);
        let ends_word = character.is_whitespace() || (character.is_ascii_punctuation() && character != '\'');
        if is_east_asian {
            tenths += 4;
        } else if ends_word {
            is_in_word = false;
        } else if !is_in_word && character.is_alphanumeric() {
            tenths += 8;
            is_in_word = true;
        }
    }
    tenths / 10
}

/// Some releases of Ollama count only the tokens that were not cached, and do not say so: ollama/ollama#16428.
const MIN_TRUSTED_COUNT: u64 = 1024;
