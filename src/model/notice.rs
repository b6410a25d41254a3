//! What became of each part of a request that did not reach the vendor as it was.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// The vendor or the bridge does what OpenAI would.
    Mapped,
    /// The vendor cannot enforce it, so the bridge instructs, verifies and corrects.
    Emulated,
    /// The model is told of it, and nothing checks that the model obeys.
    Unchecked,
    Dropped,
    Refused,
    /// The oldest turns were left out.
    Truncated,
    /// A tool's arguments travel as JSON text.
    Packed,
    /// A tool is reached through the dispatcher.
    Dispatched,
    /// A tool goes by another name at the vendor.
    Aliased,
    /// The model is unknown, so the default one answers.
    Defaulted,
    /// The agent has paused until the user answers.
    Awaited,
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mapped => "mapped",
            Self::Emulated => "emulated",
            Self::Unchecked => "unchecked",
            Self::Dropped => "dropped",
            Self::Refused => "refused",
            Self::Truncated => "truncated",
            Self::Packed => "packed",
            Self::Dispatched => "dispatched",
            Self::Aliased => "aliased",
            Self::Defaulted => "defaulted",
            Self::Awaited => "awaited",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notice {
    /// A path into the request. Clients choose field names, so it is reduced to what a header can hold.
    pub(crate) field: String,
    pub(crate) fate: Fate,
    pub(crate) reason: &'static str,
}

impl Notice {
    pub(crate) fn new(field: &str, fate: Fate, reason: &'static str) -> Self {
        let safe = |c: char| if c.is_ascii_alphanumeric() || "_-.[]".contains(c) { c } else { '?' };
        Self { field: field.chars().take(64).map(safe).collect(), fate, reason }
    }

    /// Lists notices in one line, short enough for the 4 KiB that nginx allows a reply's headers.
    pub(crate) fn header(notices: &[Self]) -> String {
        const MAX_LISTED: usize = 24;
        let mut entries: Vec<String> = notices.iter().take(MAX_LISTED).map(Self::to_string).collect();
        if notices.len() > MAX_LISTED {
            entries.push(format!("more={}", notices.len() - MAX_LISTED));
        }
        entries.join(", ")
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.field, self.fate)
    }
}
