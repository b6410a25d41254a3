//! Locks that all replicas see. Each lapses unless its holder renews it, so a crash frees it within seconds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;

use super::link::Link;
use super::script::{Call, LOCK};
use crate::store::storage::millis;
use crate::store::{Lock, StoreError};
use crate::sync::lock;

pub(super) struct Locks {
    link: Arc<Link>,
    runtime: Handle,
    tokens: Mutex<Tokens>,
    /// Held while releases or renewals are on their way, so that a renewal cannot take a released lock again.
    sending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Tokens {
    held: HashMap<Token, Name>,
    dropped: Vec<(Token, Name)>,
}

type Name = Vec<u8>;
type Token = u128;

struct Guard {
    locks: Arc<Locks>,
    token: Token,
}

impl Locks {
    pub(super) fn start(link: Arc<Link>) -> Arc<Self> {
        let runtime = Handle::current();
        let locks = Arc::new(Self { link, runtime, tokens: Mutex::default(), sending: tokio::sync::Mutex::default() });
        tokio::spawn(renew(Arc::downgrade(&locks)));
        locks
    }

    pub(super) async fn acquire(self: &Arc<Self>, name: Name) -> Result<Option<Lock>, StoreError> {
        let token = rand::random();
        // The guard comes first, so that a lock is released even if its answer never arrives.
        lock(&self.tokens).held.insert(token, name.clone());
        let guard = Guard { locks: self.clone(), token };
        let is_held = self.hold(token, name, LIFETIME).await?;
        Ok(is_held.then(|| Box::new(guard) as Lock))
    }

    /// Releases the locks that have been dropped.
    pub(super) async fn flush_lock_releases(&self) {
        let _sending = self.sending.lock().await;
        let dropped = std::mem::take(&mut lock(&self.tokens).dropped);
        self.hold_all(dropped, Duration::ZERO).await;
    }

    /// If this fails the locks lapse, and what they guard is also guarded by each commit's expectations.
    async fn hold_all(&self, locks: Vec<(Token, Name)>, lifetime: Duration) {
        join_all(locks.into_iter().map(|(token, name)| self.hold(token, name, lifetime))).await;
    }

    async fn hold(&self, token: Token, name: Name, lifetime: Duration) -> Result<bool, StoreError> {
        let mut call = Call::new(&LOCK, vec![name]);
        call.text(token).text(millis(lifetime));
        Ok(call.run(&self.link).await?)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let locks = self.locks.clone();
        let mut tokens = lock(&self.locks.tokens);
        if let Some(name) = tokens.held.remove(&self.token) {
            tokens.dropped.push((self.token, name));
            self.locks.runtime.spawn(async move { locks.flush_lock_releases().await });
        }
    }
}

async fn renew(locks: Weak<Locks>) {
    loop {
        tokio::time::sleep(LIFETIME / 10).await;
        let Some(locks) = locks.upgrade() else { return };
        let _sending = locks.sending.lock().await;
        let held = lock(&locks.tokens).held.clone();
        locks.hold_all(held.into_iter().collect(), LIFETIME).await;
    }
}

const LIFETIME: Duration = Duration::from_secs(10);
