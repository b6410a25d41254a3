//! Picks the answer's tokens from a choice's `logprobs`. Servers that run open models list every token there, also those
//! of reasoning and calls.

use super::lenient::{Lenient, Object};
use crate::model::Logprob;
use crate::vendors::Step;
use crate::vendors::common::budget::{ByteBudget, TooLarge};
use crate::vendors::common::logprobs;

pub(super) struct AnswerTokens {
    /// Those whose chunks had no text, as when a token is a part of a character.
    buffered: Vec<Logprob>,
    has_passed_any: bool,
    /// For the JSON of the reply's tokens.
    budget: ByteBudget,
}

impl AnswerTokens {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { buffered: Vec::new(), has_passed_any: false, budget: ByteBudget::new(max_bytes) }
    }

    /// Reads the tokens of a choice, which has added the steps from `first_step` on. They go before its text.
    pub(super) fn add(
        &mut self,
        choice: &Object<'_>,
        has_call: bool,
        first_step: usize,
        steps: &mut Vec<Step>,
    ) -> Result<(), TooLarge> {
        if let Some(lists) = choice.object("logprobs") {
            for list in ["content", "refusal"].into_iter().filter_map(|field| lists.get(field)) {
                self.budget.charge(list.get().len())?;
                self.buffered.extend(logprobs::read(&list.value()));
            }
        }
        if self.buffered.is_empty() {
            return Ok(());
        }
        let mut new_steps = steps.iter().enumerate().skip(first_step);
        let text = new_steps.clone().find_map(|(index, step)| match step {
            Step::Text(text) => Some((index, text)),
            _ => None,
        });
        if let Some((index, text)) = text {
            let mut tokens = std::mem::take(&mut self.buffered);
            if !self.has_passed_any {
                tokens = Logprob::of_text(tokens, text);
            }
            self.has_passed_any = true;
            steps.insert(index, Step::Logprobs(tokens));
        } else if has_call || new_steps.any(|(_, step)| matches!(step, Step::Reasoning(_))) {
            self.buffered.clear();
        }
        Ok(())
    }

    /// Returns the tokens that no text has followed, if the server has sent them all after the text.
    pub(super) fn finish(&mut self) -> Option<Step> {
        (!self.has_passed_any && !self.buffered.is_empty()).then(|| Step::Logprobs(std::mem::take(&mut self.buffered)))
    }
}
