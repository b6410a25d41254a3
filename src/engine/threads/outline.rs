//! Compares, from the end, what a client has kept of a history with what its thread has heard.
//!
//! Both outlines are cut into sections. A section is a user's message and all that follows it, up to the next one.

use std::collections::HashSet;

use crate::store::OutlineEntry;

/// If `kept` agrees with `heard`, returns how many entries of `heard` stand before the first question that is kept.
///
/// The client may have dropped the oldest entries. From each section it may have dropped all but the question and the
/// final reply, and it may have shortened the last question.
pub(super) fn align(heard: &[OutlineEntry], kept: &[OutlineEntry]) -> Option<usize> {
    let mut heard_sections = sections(heard).rev();
    let mut older = heard.len();
    for (age, kept_section) in sections(kept).rev().enumerate() {
        let heard_section = heard_sections.next()?;
        if !agrees(heard_section, kept_section, age == 0) {
            return None;
        }
        if kept_section.first().is_some_and(is_question) {
            older -= heard_section.len();
        }
    }
    Some(older)
}

/// Makes a thread's next outline: the end of what the client has dropped, then the client's history with the new turn.
///
/// A window that is measured in tokens can grow again, and so bring back what it had dropped.
pub(super) fn extended(heard: &[OutlineEntry], kept: &[OutlineEntry], new: &[OutlineEntry]) -> Vec<OutlineEntry> {
    let Some(older) = align(heard, kept) else { return [kept, new].concat() };
    let dropped = &heard[older.saturating_sub(MAX_DROPPED_ENTRIES)..older];
    let first_question = kept.iter().position(is_question).unwrap_or(kept.len());
    [dropped, &kept[first_question..], new].concat()
}

fn sections(outline: &[OutlineEntry]) -> impl DoubleEndedIterator<Item = &[OutlineEntry]> {
    outline.chunk_by(|_, next| !is_question(next))
}

fn agrees(heard: &[OutlineEntry], kept: &[OutlineEntry], is_last: bool) -> bool {
    let has_same_question = match (heard.first(), kept.first()) {
        (Some(OutlineEntry::Question { size: sent, .. }), Some(OutlineEntry::Question { size, .. }))
            if is_last && size < sent =>
        {
            true
        }
        (heard_first, Some(question @ OutlineEntry::Question { .. })) => heard_first == Some(question),
        // The client's window begins inside this section.
        _ => true,
    };
    let heard_entries: HashSet<_> = heard.iter().collect();
    let has_nothing_new = kept.iter().all(|entry| is_question(entry) || heard_entries.contains(entry));
    has_same_question && has_nothing_new && final_reply(heard) == final_reply(kept)
}

/// Returns a section's last text, or its last calls in any order.
fn final_reply(section: &[OutlineEntry]) -> HashSet<&OutlineEntry> {
    let is_reply = |entry: &&OutlineEntry| matches!(entry, OutlineEntry::Text(_) | OutlineEntry::Call(_));
    let mut from_reply = section.iter().rev().skip_while(|entry| !is_reply(entry)).peekable();
    match from_reply.peek() {
        Some(OutlineEntry::Call(_)) => from_reply.take_while(|entry| matches!(entry, OutlineEntry::Call(_))).collect(),
        _ => from_reply.take(1).collect(),
    }
}

fn is_question(entry: &OutlineEntry) -> bool {
    matches!(entry, OutlineEntry::Question { .. })
}

const MAX_DROPPED_ENTRIES: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads words such as `Q1 c1 o1 A1`: a question, a call, its output and an answer. `Q1+` is a longer question.
    fn outline(words: &str) -> Vec<OutlineEntry> {
        let entry = |word: &str| {
            let digest = crate::model::Digest::of([word.as_bytes()]).prefix();
            match word.as_bytes()[0] {
                b'Q' => OutlineEntry::Question { digest, size: word.len() },
                b'A' => OutlineEntry::Text(digest),
                b'c' => OutlineEntry::Call(digest),
                _ => OutlineEntry::Other(digest),
            }
        };
        words.split_whitespace().map(entry).collect()
    }

    #[test]
    fn a_client_may_drop_and_shorten_but_not_change_or_add() {
        for (heard, kept, older) in [
            ("Q1 A1 Q2 A2", "Q1 A1 Q2 A2", Some(0)),
            ("Q1 A1 Q2 A2", "Q2 A2", Some(2)),
            ("Q1 A1 Q2 A2", "A1 Q2 A2", Some(2)),
            ("Q1 A1 Q2 A2", "A2", Some(4)),
            ("Q1 A0 c1 o1 A1 Q2 c2 o2 c3 o3 A2", "Q1 A1 Q2 c3 o3 A2", Some(0)),
            ("Q1 A1 Q2 c1 c2", "Q2 c2 c1", Some(2)),
            ("Q1 A1 Q2+ A2", "Q1 A1 Q2 A2", Some(0)),
            ("Q1+ A1 Q2 A2", "Q1 A1 Q2 A2", None),
            ("Q1 A1 Q2 A2", "Q1 A1 Q2+ A2", None),
            ("Q1 A1 Q2 A2", "Q1 A1 Q9 A2", None),
            ("Q1 A1 Q2 A2", "Q1 A9 Q2 A2", None),
            ("Q1 A1 Q2 A2", "Q1 Q2 A2", None),
            ("Q1 A1 Q2 A2", "Q0 A0 Q1 A1 Q2 A2", None),
            ("Q1 A1 Q2 A2 Q3 A3", "Q1 A1 Q3 A3", None),
            ("Q1 c1 o1 A1", "Q1 c1 o9 A1", None),
            ("Q1 c1 c2", "Q1 c1", None),
            ("Q1 A0 c1 o1 A1", "Q1 A0", None),
            ("A1 Q2 A2", "Q1 A1 Q2 A2", None),
            ("", "Q1 A1", None),
        ] {
            assert_eq!(align(&outline(heard), &outline(kept)), older, "{heard} against {kept}");
        }
    }

    #[test]
    fn the_next_outline_has_the_clients_version_after_what_it_dropped() {
        let next = extended(&outline("Q1 A1 Q2 A2 Q3+ c1 o1 A3"), &outline("A2 Q3 A3"), &outline("Q4 A4"));
        assert_eq!(next, outline("Q1 A1 Q2 A2 Q3 A3 Q4 A4"));
    }
}
