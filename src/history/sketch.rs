//! A small summary of a text, from which one can tell whether another text is much the same, and nothing more.
//!
//! It is a MinHash with one permutation. Each run of six characters falls into one of 128 bins by its hash, and a bin
//! keeps one byte of its smallest hash. The share of bins in which two sketches agree estimates the share of runs
//! that their texts have in common. The serialized form and the hash are part of the store's format.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

/// A byte for each bin, where 0 stands for an empty one. A blank text has no bins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Sketch(Vec<u8>);

impl Sketch {
    pub(super) fn of(text: &str) -> Self {
        // Times and counters change with every turn, so all numbers count as the same.
        let mut characters: Vec<char> = text.trim().chars().map(|c| if c.is_numeric() { '0' } else { c }).collect();
        characters.dedup_by(|next, last| *next == '0' && *last == '0');
        if characters.is_empty() {
            return Self::default();
        }

        let mut smallest = [u64::MAX; BINS];
        for run in characters.windows(RUN_LENGTH.min(characters.len())) {
            let hash = hash(run);
            let bin = &mut smallest[hash as usize % BINS];
            *bin = hash.min(*bin);
        }
        let byte_of = |hash: u64| if hash == u64::MAX { 0 } else { ((hash >> 16) as u8).max(1) };
        Self(smallest.map(byte_of).to_vec())
    }

    /// Whether about half of each text is also in the other, or more.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        if self.0.len() != other.0.len() {
            return false;
        }
        let used_bins = || self.0.iter().zip(&other.0).filter(|bin| *bin != (&0, &0));
        let agreeing = used_bins().filter(|(ours, theirs)| ours == theirs).count();
        3 * agreeing >= used_bins().count()
    }
}

impl From<Sketch> for String {
    fn from(sketch: Sketch) -> Self {
        BASE64_URL_SAFE_NO_PAD.encode(sketch.0)
    }
}

impl TryFrom<String> for Sketch {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_URL_SAFE_NO_PAD.decode(text).map(Self)
    }
}

/// Hashes by multiplying and shifting. The standard library's hashers may change between releases.
fn hash(run: &[char]) -> u64 {
    run.iter().fold(0, |hash, character| {
        let product = (hash ^ u64::from(*character)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    })
}

const BINS: usize = 128;
/// With shorter runs, two long texts in one language look alike.
const RUN_LENGTH: usize = 6;

#[cfg(test)]
mod tests {
    use super::Sketch;

    #[test]
    fn a_small_change_leaves_a_text_alike_and_another_job_does_not() {
        let shop = "You are the assistant of a tea shop. Answer briefly, and look orders up before you promise a date.";
        let english = include_str!("../../tests/samples/english.txt");
        for (first, second, are_alike) in [
            ("", " \n", true),
            ("9:59", "10:00", true),
            ("現在時間：2026年12月26日 9:59", "現在時間：2026年12月27日 10:00", true),
            (&format!("{shop}\nToday is Monday."), &format!("{shop}\nToday is Tuesday."), true),
            (shop, &format!("{shop}\nNotes: likes oolong; lives in Taipei."), true),
            (r#"{"page":"/cart","visits":3}"#, r#"{"page":"/home","visits":14}"#, true),
            (shop, "", false),
            (shop, "You are a guardrail. Say whether the user's message is about a tea shop.", false),
            ("You are a helpful assistant.", "You are a guardrail.", false),
            ("你是茶行的客服，請簡短回答。", "請判斷使用者的訊息是否安全。", false),
            (english, include_str!("../../LICENSE"), false),
        ] {
            assert_eq!(Sketch::of(first).is_like(&Sketch::of(second)), are_alike, "{first:?} and {second:?}");
        }
    }
}
