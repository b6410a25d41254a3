//! Keeps two bridges from sharing the default SQLite file by accident.
//!
//! A small file beside the database names the bridge that last served from it, by its address and by salted digests
//! of its keys. A bridge with that address or one of those keys is the same bridge: a rolling restart keeps the keys,
//! and a rotated key keeps the address.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::private_files;
use crate::config::{Config, StoreLocation};
use crate::model::{Digest, Secret};

/// The open file of the owner. Other bridges wait at their start until it is dropped.
pub(crate) struct OwnerFile {
    file: File,
    path: PathBuf,
    database: PathBuf,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Owner {
    address: SocketAddr,
    salt: Digest,
    client_keys: Vec<Digest>,
    vendor_keys: Vec<Digest>,
}

impl OwnerFile {
    /// Returns `None` for a store that the operator has named, which any bridge may share.
    pub(crate) fn lock(location: &StoreLocation) -> Result<Option<Self>, String> {
        if *location != StoreLocation::Default {
            return Ok(None);
        }
        let database = StoreLocation::default_path()?;
        let path = database.with_extension("db-owner");
        let cannot_open = |cause| format!("cannot open the store {}: {cause}", database.display());
        let file = private_files::open(&path).map_err(cannot_open)?;
        file.lock().map_err(cannot_open)?;
        // Whoever deletes the database starts afresh.
        if !database.try_exists().map_err(cannot_open)? {
            file.set_len(0).map_err(cannot_open)?;
        }
        Ok(Some(Self { file, path, database }))
    }

    /// Fails if the store belongs to another bridge. A new store has no owner, and neither has an earlier release's.
    pub(crate) fn check(&self, config: &Config, address: SocketAddr) -> Result<(), String> {
        let database = self.database.display();
        let path = self.path.display();
        let owner = self.read().map_err(|cause| {
            format!("cannot read {path}: {cause}; if the store {database} is this bridge's, delete that file")
        })?;
        match owner {
            Some(owner) if !owner.accepts(&Owner::new(config, address, owner.salt)) => Err(format!(
                "the default store {database} belongs to a bridge with other keys at {}; give this bridge its own \
                 with --store sqlite:PATH, BRIDGE_STORE or store.url. If it is the same bridge, delete {path}",
                owner.address
            )),
            _ => Ok(()),
        }
    }

    /// Makes this bridge the owner. Keys and addresses that it no longer has give no right to the store afterwards.
    pub(crate) fn record(self, config: &Config, address: SocketAddr) -> Result<(), String> {
        let earlier = self.read().ok().flatten();
        let salt = earlier.as_ref().map_or_else(|| Digest(rand::random()), |earlier| earlier.salt);
        let owner = Owner::new(config, address, salt);
        if earlier.as_ref() == Some(&owner) {
            return Ok(());
        }
        self.write(&owner).map_err(|cause| format!("cannot write {}: {cause}", self.path.display()))
    }

    /// Records this bridge's new keys, unless a successor at another address has taken the store over.
    pub(crate) fn renew(self, config: &Config, address: SocketAddr) -> Result<(), String> {
        let has_successor = self.read().ok().flatten().is_some_and(|owner| owner.address != address);
        if has_successor { Ok(()) } else { self.record(config, address) }
    }

    fn read(&self) -> io::Result<Option<Owner>> {
        let mut file = &self.file;
        let mut json = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut json)?;
        // After a crash in `write`, the end of a longer record may follow.
        Ok(serde_json::Deserializer::from_slice(&json).into_iter().next().transpose()?)
    }

    /// Writes in place, since the lock is on this file. The file is never empty in between.
    fn write(&self, owner: &Owner) -> io::Result<()> {
        let mut file = &self.file;
        let json = serde_json::to_vec(owner)?;
        file.rewind()?;
        file.write_all(&json)?;
        file.set_len(json.len() as u64)?;
        file.sync_data()
    }
}

impl Owner {
    fn new(config: &Config, address: SocketAddr, salt: Digest) -> Self {
        let digest = |key: &Secret| salt.then([key.value.expose_secret().as_bytes()]);
        Self {
            address,
            salt,
            client_keys: config.tenants.iter().flat_map(|tenant| &tenant.keys).map(digest).collect(),
            vendor_keys: config.backends.values().filter_map(|backend| backend.key.as_ref()).map(digest).collect(),
        }
    }

    fn accepts(&self, other: &Self) -> bool {
        self.has_address(other.address) || self.shares_a_key_with(other)
    }

    /// Two bridges cannot listen on one port if either takes all of the host's addresses.
    fn has_address(&self, other: SocketAddr) -> bool {
        let hosts = [self.address.ip(), other.ip()];
        self.address.port() == other.port() && (hosts[0] == hosts[1] || hosts.iter().any(|host| host.is_unspecified()))
    }

    /// Two applications often use one vendor account, so its key counts only if neither bridge's clients need one.
    fn shares_a_key_with(&self, other: &Self) -> bool {
        let overlap = |own: &[Digest], others: &[Digest]| own.iter().any(|key| others.contains(key));
        if !self.client_keys.is_empty() || !other.client_keys.is_empty() {
            return overlap(&self.client_keys, &other.client_keys);
        }
        if !self.vendor_keys.is_empty() {
            return overlap(&self.vendor_keys, &other.vendor_keys);
        }
        other.vendor_keys.is_empty()
    }
}
