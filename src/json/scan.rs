//! Checks a JSON text in one pass, and notes where each of its values stands.
//!
//! serde_json can either keep a value's text or look into it. To have both, it must scan each level again.

/// A value or a key. An object's keys and values follow it in turn, and an array's elements follow it.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) start: u32,
    pub(super) end: u32,
    /// The index of the first node that is not inside this one.
    pub(super) next: u32,
    pub(super) escapes: Escapes,
}

/// Which escapes a string has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Escapes {
    None,
    /// Only such as `\n` and `\"`, which serde_json would write alike.
    Short,
    Other,
}

pub(super) enum ScanError<E> {
    Malformed,
    TooDeep,
    /// The caller has refused more values.
    Stopped(E),
}

/// Returns the nodes of a text that nests at most `max_depth` levels. `admit` gets the count of values after each one.
pub(super) fn scan<E>(
    text: &str,
    max_depth: usize,
    admit: impl FnMut(usize) -> Result<(), E>,
) -> Result<Vec<Node>, ScanError<E>> {
    if u32::try_from(text.len()).is_err() {
        return Err(ScanError::Malformed);
    }
    let nodes = Vec::with_capacity((text.len() / 8).min(1024));
    let mut scanner = Scanner { text: text.as_bytes(), at: 0, nodes, values: 0, admit };
    scanner.value(max_depth)?;
    match scanner.peek() {
        None => Ok(scanner.nodes),
        Some(_) => Err(ScanError::Malformed),
    }
}

struct Scanner<'a, F> {
    text: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
    values: usize,
    admit: F,
}

impl<E, F: FnMut(usize) -> Result<(), E>> Scanner<'_, F> {
    fn value(&mut self, depth_left: usize) -> Result<(), ScanError<E>> {
        self.values += 1;
        (self.admit)(self.values).map_err(ScanError::Stopped)?;
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'{') => self.container(b'}', depth_left),
            Some(b'[') => self.container(b']', depth_left),
            _ => {
                let length = literal_length(self.rest()).ok_or(ScanError::Malformed)?;
                self.add_node(length, Escapes::None);
                Ok(())
            }
        }
    }

    fn container(&mut self, closing: u8, depth_left: usize) -> Result<(), ScanError<E>> {
        let depth_left = depth_left.checked_sub(1).ok_or(ScanError::TooDeep)?;
        let index = self.nodes.len();
        self.add_node(1, Escapes::None);
        let mut has_more = self.peek() != Some(closing);
        while has_more {
            if closing == b'}' {
                self.key()?;
            }
            self.value(depth_left)?;
            has_more = self.take(b',');
        }
        if !self.take(closing) {
            return Err(ScanError::Malformed);
        }
        self.nodes[index].end = self.at as u32;
        self.nodes[index].next = self.nodes.len() as u32;
        Ok(())
    }

    fn key(&mut self) -> Result<(), ScanError<E>> {
        if self.peek() != Some(b'"') {
            return Err(ScanError::Malformed);
        }
        self.string()?;
        if self.take(b':') { Ok(()) } else { Err(ScanError::Malformed) }
    }

    fn string(&mut self) -> Result<(), ScanError<E>> {
        let (length, escapes) = string_length(self.rest()).ok_or(ScanError::Malformed)?;
        self.add_node(length, escapes);
        Ok(())
    }

    /// Adds a node for the next `length` bytes, and moves past them.
    fn add_node(&mut self, length: usize, escapes: Escapes) {
        let start = self.at as u32;
        self.at += length;
        self.nodes.push(Node { start, end: self.at as u32, next: self.nodes.len() as u32 + 1, escapes });
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Skips whitespace, and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn rest(&self) -> &[u8] {
        self.text.get(self.at..).unwrap_or_default()
    }
}

/// Measures the string with which the text starts, with both its quotes.
fn string_length(text: &[u8]) -> Option<(usize, Escapes)> {
    let mut escapes = Escapes::None;
    let mut rest = text.get(1..)?;
    loop {
        rest = match after_plain_bytes(rest) {
            [b'"', rest @ ..] => return Some((text.len() - rest.len(), escapes)),
            [b'\\', b'"' | b'\\' | b'n' | b'r' | b't' | b'b' | b'f', rest @ ..] => {
                escapes = escapes.max(Escapes::Short);
                rest
            }
            [b'\\', b'/', rest @ ..] => {
                escapes = Escapes::Other;
                rest
            }
            [b'\\', b'u', a, b, c, d, rest @ ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => {
                escapes = Escapes::Other;
                rest
            }
            _ => return None,
        };
    }
}

/// Skips to the next quote, backslash or control character. Eight bytes are tested at once.
#[inline]
fn after_plain_bytes(mut text: &[u8]) -> &[u8] {
    const ONES: u64 = u64::MAX / 255;
    while let Some((word, rest)) = text.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        // Subtracting sets the high bit of a byte that is below the limit. It may also mark later bytes, never earlier ones.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let marks = below(word, b' ') | equal(b'"') | equal(b'\\');
        if marks != 0 {
            return &text[marks.trailing_zeros() as usize / 8..];
        }
        text = rest;
    }
    let plain = text.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count();
    &text[plain..]
}

/// Measures the number, `true`, `false` or `null` with which the text starts.
fn literal_length(text: &[u8]) -> Option<usize> {
    match text {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => return Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(5),
        _ => {}
    }
    let mut rest = match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', rest @ ..] => rest,
        digits => after_digits(digits)?,
    };
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
        rest = after_digits(exponent)?;
    }
    Some(text.len() - rest.len())
}

/// Skips one or more digits.
fn after_digits(text: &[u8]) -> Option<&[u8]> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then(|| &text[digits..])
}
