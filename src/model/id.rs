//! The ids that the bridge mints. Clients never see a vendor's.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::now_millis;

/// A turn, which clients know as a response.
pub(crate) type TurnId = Id<'r'>;
pub(crate) type ConversationId = Id<'c'>;
pub(crate) type RequestId = Id<'q'>;
pub(crate) type FileId = Id<'f'>;

/// 48 bits of time, so that inserts share index pages, then 80 random bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id<const KIND: char>(u128);

impl<const KIND: char> Id<KIND> {
    const PREFIX: &str = match KIND {
        'r' => "resp_",
        'c' => "conv_",
        'f' => "file-",
        _ => "req_",
    };

    pub(crate) fn mint() -> Self {
        Self(u128::from(now_millis()) << 80 | rand::random::<u128>() >> 48)
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub(crate) const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    /// When it was minted, in seconds since 1970.
    pub(crate) fn minted_at(self) -> u64 {
        (self.0 >> 80) as u64 / 1000
    }

    /// Writes the id with another prefix, for an API that has its own.
    pub(crate) fn with_prefix(self, prefix: &str) -> String {
        format!("{prefix}{:032x}", self.0)
    }

    /// Reads an id that [`Self::with_prefix`] wrote.
    pub(crate) fn parse_with_prefix(id: &str, prefix: &str) -> Option<Self> {
        id.strip_prefix(prefix).and_then(Self::from_hex)
    }

    fn from_hex(hex: &str) -> Option<Self> {
        let digits: &[u8; 32] = hex.as_bytes().try_into().ok()?;
        let add_digit = |number: u128, digit: &u8| {
            let value = HEX_VALUES[usize::from(*digit)]?;
            Some(number << 4 | u128::from(value))
        };
        digits.iter().try_fold(0, add_digit).map(Self)
    }
}

impl TurnId {
    /// Makes the id of one of this turn's items. It names the turn, so a replayed output item leads back there.
    /// The `suffix` of an output item is its index. That of any other item starts with a letter.
    pub(crate) fn item_id(self, prefix: &str, suffix: impl fmt::Display) -> String {
        format!("{prefix}_{:032x}_{suffix}", self.0)
    }

    /// Makes the id of an item of the bridge's own tools. A mark tells it from a vendor's item of the same type.
    pub(crate) fn server_item_id(self, prefix: &str, suffix: impl fmt::Display) -> String {
        self.item_id(prefix, format_args!("{SERVER_MARK}{suffix}"))
    }

    /// Whether an id is from [`Self::server_item_id`].
    pub(crate) fn is_server_item(id: &str) -> bool {
        Self::in_item_id(id).is_some_and(|(_, suffix)| suffix.starts_with(SERVER_MARK))
    }

    /// The turn and output index behind an id from [`Self::item_id`].
    pub(crate) fn of_item(id: &str) -> Option<(Self, usize)> {
        let (turn, output_index) = Self::in_item_id(id)?;
        Some((turn, output_index.trim_start_matches(SERVER_MARK).parse().ok()?))
    }

    /// The turn and the suffix behind any id from [`Self::item_id`].
    pub(crate) fn in_item_id(id: &str) -> Option<(Self, &str)> {
        let (_prefix, rest) = id.split_once('_')?;
        let (turn, suffix) = rest.split_once('_')?;
        Some((Self::from_hex(turn)?, suffix))
    }
}

impl<const KIND: char> fmt::Display for Id<KIND> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:032x}", Self::PREFIX, self.0)
    }
}

impl<const KIND: char> FromStr for Id<KIND> {
    type Err = &'static str;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        Self::parse_with_prefix(id, Self::PREFIX).ok_or("not an id of this bridge")
    }
}

impl<const KIND: char> Serialize for Id<KIND> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const KIND: char> Deserialize<'de> for Id<KIND> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

pub(crate) fn is_uuid(text: &str) -> bool {
    let has_five_groups = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    has_five_groups && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

const SERVER_MARK: char = 's';

/// The value of each lower-case hex digit. A replay has thousands of ids, and a table is faster than branches.
const HEX_VALUES: [Option<u8>; 256] = {
    let mut values = [None; 256];
    let mut value = 0;
    while value < 16 {
        values[b"0123456789abcdef"[value] as usize] = Some(value as u8);
        value += 1;
    }
    values
};
