//! Checks the server's format before its first use, and upgrades format 1.
//!
//! Each history moves in one commit, which also takes it off the old index. So several replicas can upgrade at once,
//! and a new start goes on after a crash. Format 1 could not run on a cluster, so its keys need share no slot.
//!
//! ```text
//! rb:used              sorted   the histories, by their time of last use
//! rb:h:HISTORY         hash     `tenant`, and a field for each row (R), thread (T) and blob (B)
//! rb:r:KEY             string   history (16 bytes), parent (21, or zeros), value
//! rb:t:TURN            string   history, key and alias (80 bytes), JSON
//! rb:b:DIGEST TENANT   string   a blob
//! rb:taken             sorted   the threads that are taken
//! rb:size              string   removed last, so it marks an upgrade as unfinished
//! ```

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, try_join_all};
use redis::cmd;

use super::link::Link;
use super::{TENANTS, commit, history_id, key_at_end};
use crate::model::{Blob, Digest, Tenant};
use crate::store::format1::{OldHistory, OldRow, OldThread};
use crate::store::{FORMAT_VERSION, Key, OldFormat, StoreError};
use crate::sync::lock;

pub(super) struct Format {
    link: Arc<Link>,
    old_format: OldFormat,
    is_current: AtomicBool,
    /// It runs on a task of its own, so that an upgrade outlasts the request that started it.
    running_check: Mutex<Option<Check>>,
}

type Check = Shared<BoxFuture<'static, Result<(), StoreError>>>;

impl Format {
    pub(super) fn new(link: Arc<Link>, old_format: OldFormat) -> Self {
        Self { link, old_format, is_current: AtomicBool::new(false), running_check: Mutex::default() }
    }

    pub(super) async fn ensure_current(&self) -> Result<(), StoreError> {
        if self.is_current.load(Ordering::Relaxed) {
            return Ok(());
        }
        let start = || {
            let task = tokio::spawn(check(self.link.clone(), self.old_format));
            async { task.await? }.boxed().shared()
        };
        let check = lock(&self.running_check).get_or_insert_with(start).clone();
        let Ok(result) = tokio::time::timeout(WAIT, check.clone()).await else {
            return Err(StoreError::Unavailable("Redis does not answer, or its data is being upgraded".to_owned()));
        };
        lock(&self.running_check).take_if(|running| running.ptr_eq(&check));
        self.is_current.store(result.is_ok(), Ordering::Relaxed);
        result
    }

    pub(super) fn check_again(&self) {
        self.is_current.store(false, Ordering::Relaxed);
    }
}

async fn check(link: Arc<Link>, old_format: OldFormat) -> Result<(), StoreError> {
    let version: Option<String> = link.query(cmd("GET").arg(FORMAT)).await?;
    let is_current = version == Some(FORMAT_VERSION.to_string());
    if let Some(newer) = version.as_ref().filter(|version| !is_current && *version != "1" && *version != "2") {
        return Err(StoreError::newer_format(newer));
    }
    let has_old_data: bool = link.query(cmd("EXISTS").arg(OLD_SIZE)).await?;
    if old_format == OldFormat::Refuse && (has_old_data || version.as_deref() == Some("1")) {
        return Err(StoreError::OldFormat);
    }
    let is_read_as_it_is = old_format == OldFormat::Refuse && version.as_deref() == Some("2");
    if (is_current || is_read_as_it_is) && !has_old_data {
        return Ok(());
    }
    // From here on, replicas of the old release refuse to use the server.
    link.query::<()>(cmd("SET").arg(FORMAT).arg(FORMAT_VERSION)).await?;
    if version.is_some() { upgrade(&link).await } else { Ok(()) }
}

async fn upgrade(link: &Link) -> Result<(), StoreError> {
    let mut moved = 0;
    loop {
        let oldest: Vec<(Bytes, f64)> = link.query(cmd("ZRANGE").arg(OLD_INDEX).arg((0, 15, "WITHSCORES"))).await?;
        if oldest.is_empty() {
            break;
        }
        moved += oldest.len();
        try_join_all(oldest.iter().map(|(id, used_at)| move_history(link, id, *used_at as u64))).await?;
    }
    remove_old_keys(link).await?;
    if moved > 0 {
        tracing::info!(histories = moved, "upgraded the store from format 1");
    }
    Ok(())
}

async fn move_history(link: &Link, id: &[u8], used_at: u64) -> Result<(), StoreError> {
    let name = |prefix: &str, id: &[u8]| [prefix.as_bytes(), id].concat();
    let fields: HashMap<Bytes, Bytes> = link.query(cmd("HGETALL").arg(name("rb:h:", id))).await?;
    let tenant = fields.get(b"tenant".as_slice()).map(|name| String::from_utf8_lossy(name)).unwrap_or_default();
    let mut history =
        OldHistory { id: history_id(id)?, used_at, rows: Vec::new(), threads: Vec::new(), blobs: Vec::new() };
    let mut old_keys = vec![name("rb:h:", id)];
    for field in fields.keys() {
        let (old_key, id) = match field.split_first() {
            Some((b'R', key)) => (name("rb:r:", key), key),
            Some((b'T', turn)) => (name("rb:t:", turn), turn),
            Some((b'B', digest)) => (name("rb:b:", &[digest, tenant.as_bytes()].concat()), digest),
            _ => continue,
        };
        // A value is missing only if another replica has moved the history, and then the commit does nothing.
        let Some(value) = link.query::<Option<Bytes>>(cmd("GET").arg(&old_key)).await? else { continue };
        if field.starts_with(b"B") {
            let digest = Digest(id.try_into().map_err(|_| super::damaged())?);
            // Other histories may use the blob, so it stays until the end.
            history.blobs.push(Blob { digest, bytes: value });
            continue;
        }
        if field.starts_with(b"R") {
            let parent = Some(key_at_end(value.get(..37).unwrap_or_default())?).filter(|parent| *parent != Key::NONE);
            history.rows.push(OldRow { key: key_at_end(id)?, parent, value: value.slice(37..) });
        } else if value.len() > 80 {
            let retire_at: Option<f64> = link.query(cmd("ZSCORE").arg("rb:taken").arg(id)).await?;
            history.threads.push(OldThread { json: value.slice(80..), is_taken: retire_at.is_some() });
        }
        old_keys.push(old_key);
    }
    if !tenant.is_empty() {
        link.query::<()>(cmd("SADD").arg(TENANTS).arg(tenant.as_ref())).await?;
    }
    commit::run(link, &Tenant::named(&tenant), &history.upgraded(), used_at, Some(OLD_INDEX)).await?;
    Ok(link.query(cmd("UNLINK").arg(old_keys)).await?)
}

async fn remove_old_keys(link: &Link) -> Result<(), StoreError> {
    let mut cursor = 0;
    loop {
        let scan = cmd("SCAN").arg((cursor, "MATCH", "rb:[abhlrt]:*", "COUNT", 1000)).clone();
        let (next, keys): (u64, Vec<Vec<u8>>) = link.query(&scan).await?;
        if !keys.is_empty() {
            link.query::<()>(cmd("UNLINK").arg(keys)).await?;
        }
        if next == 0 {
            return Ok(link.query(cmd("UNLINK").arg(("rb:taken", "rb:blobs", OLD_SIZE))).await?);
        }
        cursor = next;
    }
}

const FORMAT: &str = "rb:format";
const OLD_INDEX: &str = "rb:used";
const OLD_SIZE: &str = "rb:size";
const WAIT: Duration = Duration::from_secs(6);
