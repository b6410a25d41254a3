//! Locks that all replicas see. Each lapses unless its holder renews it, so a crash frees it within seconds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use super::link::Link;
use crate::model::Tenant;
use crate::store::{Key, Lock, StoreError, millis};
use crate::sync::lock;

pub(super) struct Locks {
    link: Arc<Link>,
    tokens: Mutex<Tokens>,
    /// Held while releases are on their way.
    settling: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Tokens {
    held: HashMap<Token, Name>,
    dropped: Vec<(Name, Token)>,
}

type Name = Vec<u8>;
type Token = u128;

struct Guard {
    locks: Arc<Locks>,
    token: Token,
}

impl Locks {
    pub(super) fn start(link: Arc<Link>) -> Arc<Self> {
        let locks = Arc::new(Self { link, tokens: Mutex::default(), settling: tokio::sync::Mutex::default() });
        tokio::spawn(renew(Arc::downgrade(&locks)));
        locks
    }

    pub(super) async fn acquire(self: &Arc<Self>, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        let name = name(tenant, key);
        let token = rand::random();
        let mut call = self.link.call("lock", "");
        call.arg(&name).arg(token).arg(millis(LIFETIME));
        // The guard comes first, so that a lock is released even if its answer never arrives.
        self.tokens().held.insert(token, name);
        let guard = Guard { locks: self.clone(), token };
        if self.link.run(&call).await?.values.next().is_none() {
            self.tokens().held.remove(&token);
            return Ok(None);
        }
        Ok(Some(Box::new(guard)))
    }

    pub(super) async fn is_held(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        Ok(self.link.run(self.link.call("is_locked", "").arg(name(tenant, key))).await?.values.next().is_some())
    }

    /// Releases the locks that have been dropped.
    pub(super) async fn settle(&self) {
        let _settling = self.settling.lock().await;
        let dropped = std::mem::take(&mut self.tokens().dropped);
        self.extend(&dropped, Duration::ZERO).await;
    }

    /// Gives locks a new lifetime. If this fails they lapse, and what they guard is also guarded by each commit's expectations.
    async fn extend(&self, locks: &[(Name, Token)], lifetime: Duration) {
        if !locks.is_empty() {
            self.link
                .run(self.link.call("extend_locks", "").arg(millis(lifetime)).arg(locks.len()).arg(locks))
                .await
                .ok();
        }
    }

    fn tokens(&self) -> MutexGuard<'_, Tokens> {
        lock(&self.tokens)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let locks = self.locks.clone();
        let mut tokens = self.locks.tokens();
        if let Some(name) = tokens.held.remove(&self.token) {
            tokens.dropped.push((name, self.token));
            tokio::spawn(async move { locks.settle().await });
        }
    }
}

async fn renew(locks: Weak<Locks>) {
    loop {
        tokio::time::sleep(LIFETIME / 5).await;
        let Some(locks) = locks.upgrade() else { return };
        let held: Vec<_> = locks.tokens().held.iter().map(|(token, name)| (name.clone(), *token)).collect();
        locks.extend(&held, LIFETIME).await;
    }
}

fn name(tenant: &Tenant, key: Key) -> Name {
    [&key.0, tenant.name().as_bytes()].concat()
}

const LIFETIME: Duration = Duration::from_secs(10);
