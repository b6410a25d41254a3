//! The store that replicas share: one Redis or Valkey server. Each operation is one call of `store.lua`.

mod link;
mod locks;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redis::{Cmd, ToRedisArgs};

use self::link::{Link, ScriptReply};
use self::locks::Locks;
use super::{Commit, Expect, FoundThread, Key, Lock, Store, StoreError, Swept, Thread, ThreadQuery, millis};
use crate::config::StoreSettings;
use crate::model::{Digest, Tenant, TurnId};

pub(super) struct Redis {
    link: Arc<Link>,
    locks: Arc<Locks>,
}

impl Redis {
    pub(super) fn open(url: &str, settings: &StoreSettings) -> Result<Self, StoreError> {
        let link = Arc::new(Link::new(url, settings)?);
        Ok(Self { locks: Locks::start(link.clone()), link })
    }

    /// Runs an operation that takes one argument.
    async fn ask(&self, operation: &str, tenant: &str, argument: &[u8]) -> Result<ScriptReply, StoreError> {
        self.link.run(self.link.call(operation, tenant).arg(argument)).await
    }

    /// Writes the call for a commit. Blobs are mostly there already, so their bytes are left out unless `with_blobs`.
    fn commit_call(&self, tenant: &Tenant, commit: &Commit, commit_id: u64, with_blobs: bool) -> Cmd {
        let mut call = self.link.call("commit", tenant.name());
        let rows = commit.expects_rows.map(|rows| rows.to_string()).unwrap_or_default();
        call.arg((commit_id, &commit.history.to_bytes(), rows));
        list(&mut call, &commit.expects, |(key, expect)| match expect {
            Expect::Absent => (&key.0, "absent", &[][..]),
            Expect::Present => (&key.0, "present", &[][..]),
            Expect::Equal(value) => (&key.0, "equal", value.as_ref()),
        });
        list(&mut call, &commit.removes, |key| &key.0);
        list(&mut call, &commit.puts, |row| {
            (&row.key.0, row.parent.as_ref().map_or(&[0; 21], |parent| &parent.0), row.value.as_ref())
        });
        list(&mut call, &commit.blobs, |blob| {
            (&blob.digest.0, blob.bytes.len(), if with_blobs { blob.bytes.as_ref() } else { &[] })
        });
        list(&mut call, commit.continued.as_slice(), id);
        list(&mut call, commit.thread.as_slice(), |thread| {
            let alias = thread.alias.map_or([0; 32], |alias| alias.0);
            (id(&thread.turn), [&thread.key.0[..], &alias, &crate::json::bytes(thread)].concat(), thread.details_size())
        });
        list(&mut call, &commit.retires, id);
        list(&mut call, &commit.releases, |digest| &digest.0);
        call
    }
}

#[async_trait]
impl Store for Redis {
    async fn row(&self, tenant: &Tenant, key: Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.ask("row", tenant.name(), &key.0).await?.values.next())
    }

    async fn chain(&self, tenant: &Tenant, key: Key) -> Result<Vec<Bytes>, StoreError> {
        Ok(self.ask("chain", tenant.name(), &key.0).await?.values.collect())
    }

    async fn rows(&self, tenant: &Tenant, history: TurnId) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let rows = self.ask("rows", tenant.name(), &history.to_bytes()).await?.values;
        Ok(rows
            .filter_map(|row| row.split_first_chunk().map(|(key, value)| (Key(*key), row.slice_ref(value))))
            .collect())
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        Ok(self.ask("blob", tenant.name(), &digest.0).await?.values.next())
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        self.locks.acquire(tenant, key).await
    }

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        self.locks.is_held(tenant, key).await
    }

    async fn settle(&self) {
        self.locks.settle().await;
    }

    async fn secret(&self) -> Result<Digest, StoreError> {
        let secret = self.ask("secret", "", &rand::random::<[u8; 32]>()).await?.values.next().unwrap_or_default();
        secret.as_ref().try_into().map(Digest).map_err(|_| StoreError::Failed("rb:secret is damaged".to_owned()))
    }

    async fn find_threads(&self, tenant: &Tenant, queries: Vec<ThreadQuery>) -> Result<Vec<FoundThread>, StoreError> {
        let mut call = self.link.call("find_threads", tenant.name());
        list(&mut call, &queries, |query| match query {
            ThreadQuery::Turn(turn) => ("turn", id(turn)),
            ThreadQuery::Alias(alias) => ("alias", alias.0.to_vec()),
        });
        let reply = self.link.run(&call).await?;
        let mut found = Vec::new();
        for [query, state, thread] in reply.values.as_slice().as_chunks().0 {
            let query = serde_json::from_slice(query)?;
            found.push(FoundThread { query, thread: serde_json::from_slice(thread)?, is_taken: state == "taken" });
        }
        Ok(found)
    }

    async fn take(&self, tenant: &Tenant, thread: TurnId, hold: Duration) -> Result<bool, StoreError> {
        let reply = self.link.run(self.link.call("take", tenant.name()).arg(id(&thread)).arg(millis(hold))).await?;
        Ok(reply.status == "ok")
    }

    async fn check_reachable(&self) -> Result<(), StoreError> {
        self.ping().await
    }

    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError> {
        // Made twice, it could free a thread that another turn has taken in between.
        self.link.run_once(self.link.call("put_back", tenant.name()).arg(id(&thread))).await.map(drop)
    }

    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError> {
        let commit_id = rand::random();
        let mut reply = self.link.run_commit(&self.commit_call(tenant, &commit, commit_id, false)).await?;
        if reply.status == "send blobs" {
            reply = self.link.run_commit(&self.commit_call(tenant, &commit, commit_id, true)).await?;
        }
        match reply.status.as_ref() {
            b"ok" => Ok(threads(reply)),
            b"too large" => Err(StoreError::TooLarge),
            _ => {
                let unmet =
                    reply.values.next().and_then(|nth| commit.expects.get(serde_json::from_slice::<usize>(&nth).ok()?));
                Err(StoreError::Conflict(unmet.map_or(Key::turn(commit.history), |(key, _)| *key)))
            }
        }
    }

    async fn sweep(&self) -> Result<Swept, StoreError> {
        let reply = self.ask("sweep", "", &[]).await?;
        Ok(Swept { more: reply.status == "more", threads: threads(reply) })
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.ask("ping", "", &[]).await.map(drop)
    }
}

/// Adds a count, and then the arguments of each item.
fn list<'a, T, A: ToRedisArgs>(call: &mut Cmd, items: &'a [T], arguments: impl Fn(&'a T) -> A) {
    call.arg(items.len());
    for item in items {
        call.arg(arguments(item));
    }
}

fn id(turn: &TurnId) -> Vec<u8> {
    turn.to_bytes().to_vec()
}

fn threads(reply: ScriptReply) -> Vec<Thread> {
    reply.values.filter_map(|thread| serde_json::from_slice(&thread).ok()).collect()
}
