//! Cuts a text once it has clearly passed `max_output_tokens`, for a vendor that takes no such limit.

use crate::model::tokens::Counter;

pub(super) struct TokenLimit {
    /// The estimate above which a text cannot be within the limit.
    max_estimate: u64,
    counter: Counter,
    last: char,
    /// How often the last character has been repeated.
    repeats: usize,
}

impl TokenLimit {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            max_estimate: limit.saturating_mul(2).saturating_add(4),
            counter: Counter::default(),
            last: '\0',
            repeats: 0,
        }
    }

    /// Counts the next chunk, and cuts it where the limit is passed. Returns whether it was.
    pub(super) fn cut(&mut self, chunk: &mut String) -> bool {
        let Some((end, _)) = chunk.char_indices().find(|(_, character)| self.is_passed_by(*character)) else {
            return false;
        };
        chunk.truncate(end);
        true
    }

    fn is_passed_by(&mut self, character: char) -> bool {
        self.repeats = if character == self.last { self.repeats + 1 } else { 0 };
        self.last = character;
        // A tokenizer takes a long rule or an indentation as one token, where the estimate would count many.
        let step = if character.is_alphanumeric() { 4 } else { 64 };
        if self.repeats < 2 || self.repeats.is_multiple_of(step) {
            // It also has one token for a whole word in kana, so those count as an alphabet's letters do.
            let is_kana = ('\u{3041}'..='\u{30ff}').contains(&character);
            self.counter.add(if is_kana { 'é' } else { character });
        }
        self.counter.tokens() > self.max_estimate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_fits_is_never_cut_and_one_of_three_times_the_limit_is() {
        let tokenizer = tiktoken_rs::o200k_base().unwrap();
        let table = format!("| Order | State |\n|{0}|{0}|\n| A1024 | shipped |\n", "-".repeat(60));
        let samples = [
            include_str!("../../../tests/samples/english.txt"),
            include_str!("../../../tests/samples/zh-TW.txt"),
            include_str!("token_limit.rs"),
            "我们今天非常高兴能够为大家介绍这个问题的解决方案。中华人民共和国",
            "ありがとうございました。よろしくお願いします。",
            "Здравствуйте, ваш заказ отправлен и прибудет в понедельник.",
            "Internationalization responsibilities notwithstanding",
            &table,
            &"哈".repeat(40),
        ];
        for text in samples.into_iter().flat_map(|sample| sample.lines().chain([sample])) {
            let tokens = tokenizer.encode_ordinary(text).len() as u64;
            assert!(!TokenLimit::new(tokens).cut(&mut text.to_owned()), "{text}");
            assert!(tokens < 60 || TokenLimit::new(tokens / 3).cut(&mut text.to_owned()), "{text}");
        }
        for repeated in ["字", "x", "-"] {
            assert!(TokenLimit::new(16).cut(&mut repeated.repeat(20_000)), "{repeated}");
        }
    }
}
