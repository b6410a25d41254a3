//! The `[store]` table, and the settings that it gives.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::source::Source;
use super::spanned::Spanned;
use super::{RedisAddress, schema, values};
use crate::env::variable;

#[derive(Clone, PartialEq)]
pub(crate) struct StoreSettings {
    pub(crate) location: StoreLocation,
    pub(crate) retention: Duration,
    pub(crate) conversation_retention: Option<Duration>,
    pub(crate) max_size: Option<u64>,
    /// Whether a write to Redis must survive a crash and a failover before it is acknowledged.
    pub(crate) durable: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum StoreLocation {
    Memory,
    Sqlite(PathBuf),
    Redis(Box<RedisAddress>),
    /// SQLite in `BRIDGE_STATE_DIR` or the user's state directory, which is looked up only if the store is opened.
    Default,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            location: StoreLocation::Default,
            retention: Duration::from_hours(30 * 24),
            conversation_retention: None,
            max_size: None,
            durable: true,
        }
    }
}

impl StoreSettings {
    /// Returns `max_size`, which a store in memory has even if it is unset.
    pub(crate) fn size_limit(&self) -> Option<u64> {
        self.max_size.or((self.location == StoreLocation::Memory).then_some(2 << 30))
    }
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::Redis(_) => f.write_str("Redis"),
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Default => Self::default_path().unwrap_or_default().display().fmt(f),
        }
    }
}

impl StoreLocation {
    pub(crate) fn default_path() -> Result<PathBuf, String> {
        // The image sets this. Unlike BRIDGE_STORE, it leaves the choice of the store to the file.
        if let Some(directory) = variable("BRIDGE_STATE_DIR") {
            return Ok(Path::new(&directory).join("bridge.db"));
        }
        let directory = dirs::state_dir().or_else(dirs::data_local_dir);
        let directory = directory.ok_or("this user has no state directory; set BRIDGE_STORE to sqlite:PATH")?;
        Ok(directory.join("responses-bridge/bridge.db"))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StoreTable {
    /// `sqlite:PATH`, `memory:`, or a URL of Redis. The default is a SQLite file in the state directory.
    url: Option<Spanned<String>>,
    /// How long responses are kept, counted from their history's last use.
    #[schemars(schema_with = "schema::time", default, extend("default" = "30d"))]
    retention: Option<Retention>,
    /// How long a conversation that a client has created or named is kept after its last use. Unset, until it is deleted.
    #[schemars(schema_with = "schema::time", default)]
    conversation_retention: Option<Retention>,
    /// The size above which the least recently used responses are evicted. By default only `memory:` has one, of 2GiB.
    #[schemars(schema_with = "schema::size", default)]
    max_size: Option<Spanned<ByteSize>>,
    /// Set it to false to accept a Redis that can lose acknowledged turns.
    #[schemars(extend("default" = true))]
    durable: Option<bool>,
}

#[derive(Deserialize)]
struct Retention(#[serde(deserialize_with = "values::duration")] Duration);

impl Source<'_> {
    pub(super) fn store(&self, table: &StoreTable) -> Result<StoreSettings, String> {
        let default = StoreSettings::default();
        Ok(StoreSettings {
            location: self
                .optional(&table.url, |url| values::store(url, self.directory()))?
                .unwrap_or(default.location),
            retention: table.retention.as_ref().map_or(default.retention, |retention| retention.0),
            conversation_retention: table.conversation_retention.as_ref().map(|retention| retention.0),
            max_size: self.store_size(&table.max_size)?,
            durable: table.durable.unwrap_or(default.durable),
        })
    }

    pub(super) fn store_size(&self, size: &Option<Spanned<ByteSize>>) -> Result<Option<u64>, String> {
        match size {
            Some(size) if *size.get_ref() < MIN_STORE_SIZE => {
                Err(self.mistake(size.span(), "max_size must be at least \"256KiB\""))
            }
            _ => Ok(size.as_ref().map(|size| size.get_ref().as_u64())),
        }
    }
}

pub(super) const MIN_STORE_SIZE: ByteSize = ByteSize::kib(256);
