//! The store that replicas share: Redis or Valkey, as one server, behind sentinels, or as a cluster.

mod cluster;
mod commit;
mod connection;
mod failure;
mod link;
mod locks;
mod persistence;
mod replication;
mod script;
mod secret;
mod session;
mod settings;
mod state;
mod upgrade;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use self::link::Link;
use self::locks::Locks;
use self::script::{Call, Names, READ};
use self::upgrade::Format;
use super::state::{Query, State};
use super::storage::{HistoryScan, HistoryUse, Sizes, Storage};
use super::{Commit, Finding, Key, Lock, OldFormat, Scan, StoreError, StoredRow};
use crate::config::RedisAddress;
use crate::model::{Digest, Tenant, TurnId};

pub(super) struct Redis {
    link: Arc<Link>,
    format: Format,
    locks: Arc<Locks>,
}

impl Redis {
    pub(super) fn new(address: &RedisAddress, durable: bool, old_format: OldFormat) -> Self {
        let link = Arc::new(Link::new(address.topology.clone(), durable));
        Self { format: Format::new(link.clone(), old_format), locks: Locks::start(link.clone()), link }
    }

    /// Returns the link, once the server is known to have today's format.
    async fn link(&self) -> Result<&Link, StoreError> {
        self.format.ensure_current().await?;
        Ok(&self.link)
    }

    async fn read<T: redis::FromRedisValue>(&self, call: &Call) -> Result<T, StoreError> {
        Ok(call.run(self.link().await?).await?)
    }

    async fn query<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, StoreError> {
        Ok(self.link().await?.query(command).await?)
    }
}

#[async_trait]
impl Storage for Redis {
    async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError> {
        let names = Names::of(tenant);
        let mut call = read_call(&names, "rows");
        for key in keys {
            call.keys.push(names.name("v:", &key.0));
            call.bytes(key.0.to_vec());
        }
        let row = |(value, history, parent): (Bytes, Bytes, Bytes)| {
            let parent = Some(key_at_end(&parent)?).filter(|parent| *parent != Key::NONE);
            Ok(StoredRow { value, history: history_id(&history)?, parent })
        };
        self.read::<Vec<Option<_>>>(&call).await?.into_iter().map(|found| found.map(row).transpose()).collect()
    }

    async fn ancestry(&self, tenant: &Tenant, key: Key, limit: usize) -> Result<Vec<Key>, StoreError> {
        let mut call = read_call(&Names::of(tenant), "ancestry");
        call.bytes(key.0.to_vec()).text(limit);
        keys_at_ends(self.read(&call).await?)
    }

    async fn keys(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError> {
        let mut call = read_call(&Names::of(tenant), "keys");
        for scan in scans {
            let beyond = |key: Key| [b"(".as_slice(), &scan.label.0, &key.0].concat();
            let (command, from, to) = if scan.is_descending {
                ("ZREVRANGEBYLEX", Key::HIGHEST, Key::NONE)
            } else {
                ("ZRANGEBYLEX", Key::NONE, Key::HIGHEST)
            };
            call.text(command).bytes(beyond(scan.after.unwrap_or(from))).bytes(beyond(to)).text(scan.limit);
        }
        self.read::<Vec<Vec<Bytes>>>(&call).await?.into_iter().map(keys_at_ends).collect()
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.query(redis::cmd("GET").arg(Names::of(tenant).name("b:", &digest.0))).await
    }

    async fn blob_part(
        &self,
        tenant: &Tenant,
        digest: Digest,
        range: Range<usize>,
    ) -> Result<Option<Bytes>, StoreError> {
        let name = Names::of(tenant).name("b:", &digest.0);
        let part: Bytes = self.query(redis::cmd("GETRANGE").arg(name).arg(range.start).arg(range.end - 1)).await?;
        Ok((!part.is_empty()).then_some(part))
    }

    async fn state(&self, tenant: &Tenant, query: Query) -> Result<State, StoreError> {
        state::load(self.link().await?, &Names::of(tenant), query, State::default()).await
    }

    async fn commit(&self, tenant: &Tenant, commit: &Commit, now: u64) -> Result<Sizes, StoreError> {
        let usage = commit::run(self.link().await?, tenant, commit, now, None).await?;
        Ok(Sizes::of_tenant(tenant, usage))
    }

    async fn histories(&self, tenant: &Tenant, scan: HistoryScan) -> Result<Vec<HistoryUse>, StoreError> {
        let mut call = read_call(&Names::of(tenant), "histories");
        let lowest = scan.positions.start().to_string();
        // Format 2 has fractions of a millisecond. Redis leaves out a bound that follows a parenthesis.
        let highest = format!("({}", scan.positions.end() + 1);
        if scan.is_descending {
            call.text(highest).text(lowest).text(scan.limit).text("REV")
        } else {
            call.text(lowest).text(highest).text(scan.limit)
        };
        let history =
            |(id, position, weight): (Bytes, f64, i64)| Ok(HistoryUse::new(history_id(&id)?, position as u64, weight));
        self.read::<Vec<_>>(&call).await?.into_iter().map(history).collect()
    }

    async fn due(&self, tenant: &Tenant, now: u64, limit: usize) -> Result<Vec<Key>, StoreError> {
        let mut call = read_call(&Names::of(tenant), "due");
        call.text(now).text(limit);
        keys_at_ends(self.read(&call).await?)
    }

    async fn sizes(&self, configured: &[Tenant]) -> Result<Sizes, StoreError> {
        // This runs every minute, so a replica also notices when a newer release has upgraded the server.
        self.format.check_again();
        let mut names: Vec<String> = self.query(redis::cmd("SMEMBERS").arg(TENANTS)).await?;
        for tenant in configured {
            if !names.iter().any(|name| name == tenant.name()) {
                self.query::<()>(redis::cmd("SADD").arg(TENANTS).arg(tenant.name())).await?;
                names.push(tenant.name().to_owned());
            }
        }
        let size = async |tenant: Tenant| {
            let usage = self.state(&tenant, Query::usage()).await?.usage();
            Ok::<_, StoreError>((tenant, usage))
        };
        let mut sizes = Vec::new();
        for name in &names {
            sizes.push(size(Tenant::named(name)));
        }
        Ok(Sizes { tenants: futures_util::future::try_join_all(sizes).await?.into_iter().collect(), measured: None })
    }

    /// The server's clock, since those of the replicas may disagree.
    async fn system_time(&self) -> Result<u64, StoreError> {
        let (seconds, micros): (u64, u64) = self.read(&read_call(&Names::of(&Tenant::of_store()), "time")).await?;
        Ok(seconds * 1000 + micros / 1000)
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        self.format.ensure_current().await?;
        self.locks.acquire(Names::of(tenant).name("l:", &key.0)).await
    }

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        self.query(redis::cmd("EXISTS").arg(Names::of(tenant).name("l:", &key.0))).await
    }

    async fn flush_lock_releases(&self) {
        self.locks.flush_lock_releases().await;
    }

    async fn secret(&self) -> Result<Digest, StoreError> {
        secret::read_or_create(self.link().await?).await
    }

    async fn check_writable(&self, tenant: &Tenant) -> Result<(), StoreError> {
        settings::check_writable(self.link().await?, &Names::of(tenant)).await
    }

    /// Redis keeps its writes in order, so waiting for an empty commit covers all that came before.
    async fn confirm_reads(&self, tenant: &Tenant) -> Result<(), StoreError> {
        if self.link.durable {
            self.commit(tenant, &Commit::outside_histories(), 0).await?;
        }
        Ok(())
    }

    async fn describe(&self) -> Result<Vec<Finding>, StoreError> {
        settings::describe(&self.link).await
    }
}

fn read_call(names: &Names, operation: &str) -> Call {
    let mut call = names.call(&READ);
    call.text(operation);
    call
}

fn key_at_end(bytes: &[u8]) -> Result<Key, StoreError> {
    bytes.last_chunk().copied().map(Key).ok_or_else(damaged)
}

fn keys_at_ends(strings: Vec<Bytes>) -> Result<Vec<Key>, StoreError> {
    strings.iter().map(|bytes| key_at_end(bytes)).collect()
}

fn history_id(bytes: &[u8]) -> Result<TurnId, StoreError> {
    bytes.try_into().map(TurnId::from_bytes).map_err(|_| damaged())
}

fn damaged() -> StoreError {
    StoreError::Failed("Redis: a key under rb: is not as the bridge wrote it".to_owned())
}

/// Lets a sweep find the data of a tenant that has left the configuration.
const TENANTS: &str = "rb:tenants";
