//! What must hold for any text that a model writes.

use super::{CallScanner, Nonce};
use crate::model::Violation;

pub(super) const NONCE: &str = "7kq2m9xw";

/// A reply's text, and the name and the arguments of each call.
#[derive(Debug, PartialEq)]
pub(super) struct Scanned {
    pub(super) text: String,
    pub(super) calls: Result<Vec<(String, String)>, Violation>,
}

pub(super) fn nonce() -> Nonce {
    Nonce(NONCE.to_owned())
}

pub(super) fn scan<'t>(chunks: impl IntoIterator<Item = &'t str>) -> Scanned {
    let nonce = nonce();
    let mut scanner = CallScanner::new(&nonce);
    let mut text: String = chunks.into_iter().map(|chunk| scanner.feed(chunk)).collect();
    text += &scanner.end_message();
    let calls = scanner.take_calls();
    let calls = calls.map(|calls| calls.into_iter().map(|call| (call.name, call.input.get().to_owned())).collect());
    Scanned { text, calls }
}

/// Chunking never matters, and the nonce never comes out. Text without it is left as it is, and has no call.
pub(crate) fn scanning(input: &[u8]) {
    let reply = String::from_utf8_lossy(input);
    let scanned = scan([&*reply]);
    assert_eq!(scanned, scan(reply.split_inclusive(|_| true)));
    assert!(!scanned.text.to_ascii_lowercase().contains(NONCE));

    let quoted = nonce().masked(&reply);
    assert_eq!(scan([&*quoted]), Scanned { text: quoted.to_string(), calls: Ok(Vec::new()) });
    assert_eq!(nonce().result_block("f", 1, &reply).matches(NONCE).count(), 1);
}
