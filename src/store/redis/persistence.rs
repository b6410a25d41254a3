//! The settings that decide whether a server keeps its keys. Hosted services often hide some of them.

use std::collections::HashMap;

use redis::{InfoDict, Value, cmd};

use super::connection::Connection;
use super::failure::Failure;
use crate::store::Finding;

/// A setting is `None` if the server will not say.
pub(super) struct Persistence {
    is_append_only: Option<bool>,
    fsync: Option<String>,
    skips_fsync_on_rewrite: bool,
    max_memory: Option<u64>,
    eviction_policy: Option<String>,
    /// Whether this user can run `WAIT`.
    pub(super) has_wait: bool,
    has_wait_aof: bool,
    /// Valkey reports 7 here, whatever its own version is.
    major_version: Option<u32>,
}

impl Persistence {
    pub(super) async fn read(connection: &Connection) -> Result<Self, Failure> {
        let info: InfoDict = connection.ask(&cmd("INFO")).await?.unwrap_or_else(|| InfoDict::new(""));
        // A server reports its append-only file as off while it loads that file.
        if info.get("loading") == Some(1) {
            return Err(Failure::Withheld("Redis: it is loading its data".to_owned()));
        }
        let mut config: HashMap<String, String> = HashMap::new();
        // Redis 6 takes one pattern at a time.
        for pattern in ["*append*", "maxmemory*"] {
            let found: Option<HashMap<String, String>> = connection.ask(cmd("CONFIG").arg(("GET", pattern))).await?;
            config.extend(found.unwrap_or_default());
        }
        let is_on = |name: &str| config.get(name).map(|value| value == "yes");
        Ok(Self {
            is_append_only: info.get("aof_enabled").or(is_on("appendonly")),
            fsync: config.get("appendfsync").cloned(),
            skips_fsync_on_rewrite: is_on("no-appendfsync-on-rewrite").unwrap_or(false),
            max_memory: info.get("maxmemory").or_else(|| config.get("maxmemory")?.parse().ok()),
            eviction_policy: info.get("maxmemory_policy").or(config.get("maxmemory-policy").cloned()),
            has_wait: connection.ask::<Value>(cmd("WAIT").arg((0, 1))).await?.is_some(),
            has_wait_aof: connection.ask::<Value>(cmd("WAITAOF").arg((1, 0, 1))).await?.is_some(),
            major_version: info
                .get("redis_version")
                .and_then(|version: String| version.split('.').next()?.parse().ok()),
        })
    }

    /// With `appendfsync always`, Redis syncs a write before it answers.
    pub(super) fn needs_wait_aof(&self) -> bool {
        self.has_wait_aof && self.fsync.as_deref() != Some("always")
    }

    pub(super) fn eviction(&self) -> Finding {
        match (self.max_memory, self.eviction_policy.as_deref()) {
            (Some(0), _) | (_, Some("noeviction")) => Finding::Fine("Redis evicts no keys".to_owned()),
            // The `volatile` policies evict locks, and the marks that keep a repeated commit from being made twice.
            (Some(_), Some(policy)) => {
                Finding::Failure(format!("Redis evicts keys under maxmemory-policy {policy}; set it to noeviction"))
            }
            _ => Finding::Warning("Redis does not say whether it evicts keys; it must not".to_owned()),
        }
    }

    pub(super) fn disk(&self) -> Finding {
        let failure = |remedy: &str| Finding::Failure(format!("a crash of Redis would lose completed turns; {remedy}"));
        if self.is_append_only == Some(false) {
            return failure("set appendonly yes and appendfsync always");
        }
        if self.skips_fsync_on_rewrite {
            return failure("set no-appendfsync-on-rewrite no and appendfsync always");
        }
        // Under `everysec`, Redis 7.4 and Valkey 9.1 answer `WAITAOF` before they have synced (redis/redis#13793).
        let can_wait_for_sync =
            if self.has_wait_aof { self.major_version.map(|major| major >= 8) } else { Some(false) };
        match (self.fsync.as_deref(), can_wait_for_sync) {
            (Some("always"), _) => Finding::Fine("each write is synced to disk".to_owned()),
            (Some("everysec"), Some(true)) => Finding::Warning(
                "each write waits a second or two for Redis's next sync; appendfsync always is faster".to_owned(),
            ),
            (None, Some(true)) => Finding::Fine("each write waits until it is synced to disk".to_owned()),
            (None, _) | (Some("everysec"), None) => Finding::Warning(
                "Redis does not say whether it syncs each write; it needs appendonly yes and appendfsync always"
                    .to_owned(),
            ),
            (Some("everysec"), Some(false)) => failure("set appendfsync always, or allow WAITAOF on Redis 8 or later"),
            // Under `appendfsync no`, `WAITAOF` never succeeds.
            (Some(_), _) => failure("set appendfsync always"),
        }
    }
}
