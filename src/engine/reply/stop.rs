//! Cuts a text at the first stop sequence, however the text is split into chunks.

pub(super) struct StopFilter<'a> {
    /// None is empty.
    sequences: &'a [String],
    /// The end of the text so far, which may be the start of a sequence.
    withheld: String,
    stopped_at: Option<usize>,
}

impl<'a> StopFilter<'a> {
    pub(super) fn new(sequences: &'a [String]) -> Self {
        Self { sequences, withheld: String::new(), stopped_at: None }
    }

    /// Returns the index of the sequence that has ended the text, if one has.
    pub(super) fn stopped_at(&self) -> Option<usize> {
        self.stopped_at
    }

    /// Takes the next chunk, and returns the text that is now known to stand before any sequence.
    pub(super) fn feed(&mut self, chunk: String) -> String {
        if self.sequences.is_empty() {
            return chunk;
        }
        let mut text = self.take_withheld() + &chunk;
        // A model stops at the sequence that it completes first, even if a longer one began earlier.
        let ends = self.sequences.iter().enumerate().filter_map(|(index, sequence)| {
            let start = text.find(sequence)?;
            Some((start + sequence.len(), start, index))
        });
        if let Some((_, start, index)) = ends.min() {
            self.stopped_at = Some(index);
            text.truncate(start);
        } else {
            self.withheld = text.split_off(self.possible_start(&text));
        }
        text
    }

    /// Returns the withheld text, which was no sequence after all if the reply has ended.
    pub(super) fn take_withheld(&mut self) -> String {
        std::mem::take(&mut self.withheld)
    }

    /// Finds the earliest place from which the rest of the text is the start of a sequence.
    fn possible_start(&self, text: &str) -> usize {
        let longest = self.sequences.iter().map(String::len).max().unwrap_or(0);
        let starts_sequence = |start: &usize| {
            text.get(*start..).is_some_and(|rest| self.sequences.iter().any(|sequence| sequence.starts_with(rest)))
        };
        (text.len().saturating_sub(longest)..text.len()).find(starts_sequence).unwrap_or(text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(chunks: &[&str], sequences: &[&str]) -> (String, bool) {
        let sequences: Vec<String> = sequences.iter().map(|&sequence| sequence.to_owned()).collect();
        let mut filter = StopFilter::new(&sequences);
        let mut passed = String::new();
        for &chunk in chunks {
            passed += &filter.feed(chunk.to_owned());
            if filter.stopped_at().is_some() {
                return (passed, true);
            }
        }
        (passed + &filter.take_withheld(), false)
    }

    #[test]
    fn the_cut_does_not_depend_on_chunks() {
        for (text, sequences, kept, has_stopped) in [
            ("Action: a\nObservation: b", &["\nObservation"][..], "Action: a", true),
            ("Almost Obs", &["Observation"], "Almost Obs", false),
            ("aaab", &["aab"], "a", true),
            ("abcd", &["abcd", "bc"], "a", true),
            ("訂單。結束了", &["結束"], "訂單。", true),
            ("END", &["END"], "", true),
        ] {
            for cut in (0..=text.len()).filter(|&cut| text.is_char_boundary(cut)) {
                let (first, second) = text.split_at(cut);
                assert_eq!(filtered(&[first, second], sequences), (kept.to_owned(), has_stopped), "{text} at {cut}");
            }
        }
    }
}
