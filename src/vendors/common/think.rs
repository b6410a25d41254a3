//! Takes the reasoning out of a text that starts with `<think>`, as a server without a reasoning parser sends it.

/// The tags that models use. Gemini's is `thought`.
pub(in crate::vendors) const TAGS: [Tag; 2] =
    [Tag { open: "<think>", close: "</think>" }, Tag { open: "<thought>", close: "</thought>" }];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::vendors) struct Tag {
    pub(in crate::vendors) open: &'static str,
    pub(in crate::vendors) close: &'static str,
}

/// Splits a text that comes in pieces. A tag may be cut anywhere, so what could be a part of one is buffered.
#[derive(Default)]
pub(in crate::vendors) struct ThinkSplitter {
    state: State,
    buffered: String,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    AtStart,
    Inside(Tag),
    /// The blank lines after the closing tag belong to neither part.
    AfterClose,
    InAnswer,
}

/// What one piece turned out to hold.
#[derive(Default)]
pub(in crate::vendors) struct Split {
    pub(in crate::vendors) reasoning: Option<(Tag, String)>,
    pub(in crate::vendors) answer: String,
}

impl ThinkSplitter {
    /// Takes any tag from now on as a part of the answer, unless one is open already.
    pub(in crate::vendors) fn disable(&mut self) {
        if let State::AtStart = self.state {
            self.state = State::InAnswer;
        }
    }

    pub(in crate::vendors) fn feed(&mut self, piece: String) -> Split {
        let mut text = std::mem::take(&mut self.buffered);
        if text.is_empty() {
            text = piece;
        } else {
            text.push_str(&piece);
        }
        match self.state {
            State::AtStart => self.start(text),
            State::Inside(tag) => self.inside(tag, &text),
            State::AfterClose => Split { reasoning: None, answer: self.after_close(&text) },
            State::InAnswer => Split { reasoning: None, answer: text },
        }
    }

    /// Returns what was buffered, when the text has ended.
    pub(in crate::vendors) fn finish(&mut self) -> Split {
        let buffered = std::mem::take(&mut self.buffered);
        match self.state {
            State::Inside(tag) => Split { reasoning: Some((tag, buffered)), answer: String::new() },
            State::AtStart | State::AfterClose | State::InAnswer => Split { reasoning: None, answer: buffered },
        }
    }

    fn start(&mut self, text: String) -> Split {
        let start = text.trim_start();
        for tag in TAGS {
            if let Some(inside) = start.strip_prefix(tag.open) {
                self.state = State::Inside(tag);
                return self.inside(tag, inside);
            }
        }
        if text.len() <= MAX_BUFFERED_BYTES && TAGS.iter().any(|tag| tag.open.starts_with(start)) {
            self.buffered = text;
            return Split::default();
        }
        self.state = State::InAnswer;
        Split { reasoning: None, answer: text }
    }

    fn inside(&mut self, tag: Tag, text: &str) -> Split {
        if let Some((reasoning, rest)) = text.split_once(tag.close) {
            self.state = State::AfterClose;
            return Split { reasoning: Some((tag, reasoning.to_owned())), answer: self.after_close(rest) };
        }
        let (reasoning, last_tag) = text.split_at(text.rfind('<').unwrap_or(text.len()));
        if !tag.close.starts_with(last_tag) {
            return Split { reasoning: Some((tag, text.to_owned())), answer: String::new() };
        }
        last_tag.clone_into(&mut self.buffered);
        Split { reasoning: Some((tag, reasoning.to_owned())), answer: String::new() }
    }

    fn after_close(&mut self, text: &str) -> String {
        let answer = text.trim_start();
        if !answer.is_empty() {
            self.state = State::InAnswer;
        }
        answer.to_owned()
    }
}

/// Bounds the blank space that may come before a tag.
const MAX_BUFFERED_BYTES: usize = 64;
