//! The form of a section, and the checks that keep other people's text from passing for one.

use crate::model::{ENGLISH, Heading, Phrasebook};

pub(super) fn section(heading: &Heading, content: &str) -> String {
    format!("{heading}\n{}\n", fenced(content))
}

/// Puts content inside a Markdown fence that it cannot close: one longer than its longest run of backticks.
pub(in crate::vendors) fn fenced(content: &str) -> String {
    let from_first = content.find('`').and_then(|at| content.get(at..)).unwrap_or_default();
    let longest_run = from_first.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    [&fence, "\n", content, "\n", &fence, "\n"].concat()
}

/// Whether Python's `strip` would leave nothing. It also removes the ASCII separators.
pub(super) fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c))
}

/// The English headings count in every language, since the result heading is always one of them.
pub(super) fn imitates_heading(text: &str, phrases: &Phrasebook) -> bool {
    ENGLISH.has_heading_in(text) || (!std::ptr::eq(phrases, &ENGLISH) && phrases.has_heading_in(text))
}
