//! Repairs JSON whose strings hold half of a UTF-16 surrogate pair, which no Rust string can.
//!
//! Servers written in JavaScript, Java or C# may cut a delta in the middle of an emoji: `"Sent \ud83d"`, and then
//! `"\udce6 today."`.

use std::borrow::Cow;

/// Moves a half that ends a string to the next event, where a string starts with the other half.
#[derive(Default)]
pub(super) struct SurrogateJoiner {
    pending_high: Option<Escape>,
}

/// The six bytes of `\uXXXX`.
type Escape = [u8; 6];

impl SurrogateJoiner {
    pub(super) fn join<'a>(&mut self, json: &'a [u8]) -> Cow<'a, [u8]> {
        // It may complete several strings of one event, since some servers put the same text in two fields.
        let earlier = self.pending_high;
        let mut has_new_half = false;
        rewrite_unpaired(json, |at, escape, half, repaired| match (half, earlier) {
            (Half::High, _) if json.get(at + escape.len()) == Some(&b'"') => {
                self.pending_high = Some(escape);
                has_new_half = true;
            }
            (Half::Low, Some(high)) if json[..at].ends_with(b"\"") => {
                repaired.extend_from_slice(&high);
                repaired.extend_from_slice(&escape);
                if !has_new_half {
                    self.pending_high = None;
                }
            }
            _ => repaired.extend_from_slice(REPLACEMENT),
        })
    }
}

/// Puts U+FFFD in the place of each half that stands alone.
pub(super) fn replace_unpaired(json: &[u8]) -> Cow<'_, [u8]> {
    rewrite_unpaired(json, |_, _, _, repaired| repaired.extend_from_slice(REPLACEMENT))
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    High,
    Low,
}

/// Copies `json`, and lets `write` stand in for each half that is alone. Without any, nothing is copied.
fn rewrite_unpaired(json: &[u8], mut write: impl FnMut(usize, Escape, Half, &mut Vec<u8>)) -> Cow<'_, [u8]> {
    let mut repaired = Vec::new();
    let mut copied = 0;
    let mut scanned = 0;
    while let Some(offset) = json.get(scanned..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        let at = scanned + offset;
        let Some((escape, half)) = surrogate_at(json, at) else {
            // This also steps over an escaped backslash.
            scanned = at + 2;
            continue;
        };
        scanned = at + escape.len();
        if half == Half::High && matches!(surrogate_at(json, scanned), Some((_, Half::Low))) {
            scanned += escape.len();
            continue;
        }
        repaired.extend_from_slice(&json[copied..at]);
        write(at, escape, half, &mut repaired);
        copied = scanned;
    }
    if copied == 0 {
        return Cow::Borrowed(json);
    }
    repaired.extend_from_slice(&json[copied..]);
    Cow::Owned(repaired)
}

fn surrogate_at(json: &[u8], at: usize) -> Option<(Escape, Half)> {
    let escape: Escape = *json.get(at..)?.first_chunk()?;
    let digits = std::str::from_utf8(escape.strip_prefix(b"\\u")?).ok()?;
    match u16::from_str_radix(digits, 16).ok()? {
        0xD800..=0xDBFF => Some((escape, Half::High)),
        0xDC00..=0xDFFF => Some((escape, Half::Low)),
        _ => None,
    }
}

const REPLACEMENT: &[u8] = b"\\ufffd";
