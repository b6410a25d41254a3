//! Estimates how many tokens OpenAI's `o200k_base` would count, from classes of characters alone.
//!
//! That tokenizer first splits a text into words, groups of three digits, runs of punctuation and runs of space. Most
//! such runs are one token, and long ones are a few.

use super::{Content, Item};

/// Estimates the tokens of a text.
pub(crate) fn in_text(text: &str) -> u64 {
    let mut counter = Counter::default();
    text.chars().for_each(|character| counter.add(character));
    counter.tokens()
}

/// Estimates the tokens of a text that comes in pieces.
#[derive(Default)]
pub(crate) struct Counter {
    hundredths: u64,
    previous: Class,
    run_length: u64,
}

impl Counter {
    #[inline]
    pub(crate) fn add(&mut self, character: char) {
        let class = Class::of(character);
        self.run_length = if class.continues(self.previous) { self.run_length + 1 } else { 1 };
        self.hundredths += class.cost(self.run_length, self.previous);
        self.previous = class;
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.hundredths.div_ceil(100)
    }
}

/// Estimates what an item adds to a prompt. Reasoning is not read again, and so adds nothing.
pub(crate) fn in_item(item: &Item) -> u64 {
    match item {
        Item::Message(message) => PER_ITEM + in_content(&message.content),
        Item::Output(output) => PER_ITEM + in_content(&output.content),
        Item::Call(call) => PER_ITEM + in_text(&call.tool.name) + in_text(&call.arguments),
        Item::Hosted(hosted) => hosted.0.values().map(|value| in_text(value.get())).sum(),
        Item::Server(item) => {
            let passages = item.passages().iter().map(|passage| in_text(&passage.text));
            PER_ITEM + item.content().map_or(0, in_content) + passages.sum::<u64>()
        }
        Item::Reasoning(_) => 0,
    }
}

fn in_content(content: &Content) -> u64 {
    in_text(&content.joined().read_once()) + PER_ATTACHMENT * content.attachments().count() as u64
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Class {
    Lowercase,
    Uppercase,
    Digit,
    Punctuation,
    Space,
    #[default]
    LineBreak,
    /// Chinese, Japanese and Korean, with their punctuation.
    EastAsian,
    /// A letter beyond ASCII, such as a Cyrillic or an accented one.
    OtherLetter,
    /// Emoji and other signs.
    Symbol,
}

impl Class {
    #[inline]
    fn of(character: char) -> Self {
        match character {
            'a'..='z' => Self::Lowercase,
            'A'..='Z' => Self::Uppercase,
            '0'..='9' => Self::Digit,
            ' ' | '\t' => Self::Space,
            '\n' | '\r' => Self::LineBreak,
            '\0'..='\x7f' => Self::Punctuation,
            '\u{2e80}'..='\u{d7af}' | '\u{ff00}'..='\u{ffef}' => Self::EastAsian,
            _ if character.is_alphabetic() => Self::OtherLetter,
            _ => Self::Symbol,
        }
    }

    /// Whether a character of this class belongs to the same run as the one before it.
    #[inline]
    fn continues(self, previous: Self) -> bool {
        self == previous
            || matches!(
                (previous, self),
                (Self::Uppercase | Self::OtherLetter, Self::Lowercase)
                    | (Self::Uppercase | Self::Lowercase, Self::OtherLetter)
            )
    }

    /// The cost of a character at this place in its run, in hundredths of a token.
    #[inline]
    fn cost(self, run_length: u64, previous: Self) -> u64 {
        match (self, run_length) {
            // A word often takes in the sign before it, as in `.len` and `_id`.
            (Self::Lowercase | Self::Uppercase, 1) if previous == Self::Punctuation => 60,
            (Self::Lowercase | Self::Uppercase | Self::OtherLetter | Self::Punctuation, 1) => 100,
            (Self::Lowercase, 2..=7) | (Self::Uppercase, 2..=4) => 0,
            (Self::Lowercase | Self::Uppercase | Self::OtherLetter, _) => 20,
            (Self::Digit, _) if run_length % 3 == 1 => 100,
            (Self::Digit, _) => 0,
            (Self::Punctuation, 2..=3) => 10,
            (Self::Punctuation, _) => 30,
            // A single space joins the next word, and an indentation is one token.
            (Self::Space, 2) => 100,
            (Self::LineBreak, 1) if previous != Self::Punctuation => 100,
            (Self::Space | Self::LineBreak, ..16) => 0,
            (Self::Space | Self::LineBreak, _) => 5,
            (Self::EastAsian, _) => 85,
            (Self::Symbol, _) => 130,
        }
    }
}

/// The role and the marks around a message.
pub(crate) const PER_ITEM: u64 = 4;
/// What OpenAI charges for an image of 1,024 pixels square. A file's text is not known, so it counts the same.
const PER_ATTACHMENT: u64 = 765;
