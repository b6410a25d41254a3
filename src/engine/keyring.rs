//! Encrypts what a turn must keep under `store: false`, with a secret that is in neither the store nor the log.
//!
//! Each process makes its own secret. A sealed text carries that secret once under each configured key, so that another
//! process opens it with any one of them. Adding a tenant or rotating a key therefore loses nothing.

use std::collections::HashMap;

use secrecy::ExposeSecret;

use crate::config::Config;
use crate::model::{Digest, Error, Secret, Tenant};
use crate::seal;

pub(super) struct Keyring {
    own_secret: Digest,
    of_backends: Vec<Digest>,
    of_tenants: HashMap<Tenant, Vec<Digest>>,
}

impl Keyring {
    pub(super) fn new(config: &Config) -> Self {
        Self::with_secret(Digest(rand::random()), config)
    }

    /// Keeps the secret, so that this process still opens what it has sealed when every key changes.
    pub(super) fn reconfigured(&self, config: &Config) -> Self {
        Self::with_secret(self.own_secret, config)
    }

    /// Encrypts a text for one `purpose`. Content that `is_stored` in clear anyway depends on no secret.
    pub(super) fn seal(
        &self,
        tenant: &Tenant,
        purpose: Digest,
        is_stored: bool,
        text: Vec<u8>,
    ) -> Result<String, Error> {
        if is_stored {
            return seal::seal(purpose, text);
        }
        let secret = self.secret_of(tenant);
        let copies = self.keys_of(tenant).map(|key| seal::seal(*key, secret.0.to_vec()));
        let copies = copies.collect::<Result<Vec<_>, _>>()?.join(",");
        let encrypted = seal::seal(secret.then([purpose.0.as_slice()]), text)?;
        Ok(format!("{copies}.{encrypted}"))
    }

    /// Returns `None` if the text was altered, or if this process has none of its keys.
    pub(super) fn open(&self, tenant: &Tenant, purpose: Digest, sealed: &str) -> Option<Vec<u8>> {
        let Some((copies, encrypted)) = sealed.split_once('.') else { return seal::open(purpose, sealed) };
        let open_with = |secret: Digest| seal::open(secret.then([purpose.0.as_slice()]), encrypted);
        open_with(self.secret_of(tenant)).or_else(|| {
            let open_copy = |copy| self.keys_of(tenant).find_map(|key| seal::open(*key, copy));
            let secret = copies.split(',').find_map(open_copy)?;
            open_with(Digest(secret.try_into().ok()?))
        })
    }

    fn with_secret(own_secret: Digest, config: &Config) -> Self {
        let backend_keys = config.backends.values().filter_map(|backend| backend.key.as_ref());
        let of_tenants = config.tenants.iter().map(|entry| (entry.tenant.clone(), encryption_keys(&entry.keys)));
        Self { own_secret, of_backends: encryption_keys(backend_keys), of_tenants: of_tenants.collect() }
    }

    /// Each tenant has its own, so that one's key opens nothing of another's.
    fn secret_of(&self, tenant: &Tenant) -> Digest {
        self.own_secret.then([tenant.name().as_bytes()])
    }

    fn keys_of(&self, tenant: &Tenant) -> impl Iterator<Item = &Digest> {
        self.of_tenants.get(tenant).into_iter().flatten().chain(&self.of_backends)
    }
}

fn encryption_keys<'a>(keys: impl IntoIterator<Item = &'a Secret>) -> Vec<Digest> {
    let keys = keys.into_iter().map(|key| key.value.expose_secret()).filter(|key| key.len() >= MIN_KEY_BYTES);
    let distinct: indexmap::IndexSet<&str> = keys.collect();
    distinct.into_iter().take(MAX_KEYS).map(|key| Digest::of([b"keyring".as_slice(), key.as_bytes()])).collect()
}

/// A shorter key is a placeholder that anyone can guess, such as `EMPTY` or `ollama`.
const MIN_KEY_BYTES: usize = 8;
/// Of the backends, and of one tenant. Each adds 81 bytes to a sealed text.
const MAX_KEYS: usize = 4;
