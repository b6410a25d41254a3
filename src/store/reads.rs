//! Reads of rows, keys and blobs. What they load is charged to the running request's memory.

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::items::CHUNK_BYTES;
use super::{KEYS_AT_ONCE, Key, Label, ROWS_AT_ONCE, Scan, Store, StoreError, StoredRow};
use crate::model::{Digest, Tenant};

impl Store {
    pub(crate) async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.call("rows", || self.storage().rows(tenant, keys)).await
    }

    pub(crate) async fn row(&self, tenant: &Tenant, key: Key) -> Result<Option<StoredRow>, StoreError> {
        Ok(self.rows(tenant, &[key]).await?.pop().flatten())
    }

    pub(crate) async fn value(&self, tenant: &Tenant, key: Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.row(tenant, key).await?.map(|row| row.value))
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, tenant: &Tenant, key: Key) -> Result<Option<T>, StoreError> {
        self.value(tenant, key).await?.as_deref().map(parse).transpose()
    }

    /// Returns the values of a row and all its ancestors, oldest first.
    pub(crate) async fn chain(&self, tenant: &Tenant, last: Key) -> Result<Vec<Bytes>, StoreError> {
        let mut values = Vec::new();
        let mut next = Some(last);
        while let Some(key) = next {
            let keys = self.call("ancestry", || self.storage().ancestry(tenant, key, ROWS_AT_ONCE)).await?;
            for row in self.rows(tenant, &keys).await? {
                let row = row.ok_or(StoreError::Gone)?;
                crate::quota::memory::charge(row.value.len()).await?;
                next = row.parent;
                values.push(row.value);
            }
        }
        values.reverse();
        Ok(values)
    }

    pub(crate) async fn keys(&self, tenant: &Tenant, scan: Scan) -> Result<Vec<Key>, StoreError> {
        Ok(self.keys_of_each(tenant, &[scan]).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn keys_of_each(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError> {
        if scans.is_empty() {
            return Ok(Vec::new());
        }
        self.call("keys", || self.storage().keys(tenant, scans)).await
    }

    /// Returns the keys of all the rows with a label, in order.
    pub(crate) async fn all_keys(&self, tenant: &Tenant, label: Label) -> Result<Vec<Key>, StoreError> {
        let mut all = Vec::new();
        loop {
            let keys =
                self.keys(tenant, Scan { after: all.last().copied(), ..Scan::first(label, KEYS_AT_ONCE) }).await?;
            all.extend_from_slice(&keys);
            if keys.len() < KEYS_AT_ONCE {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        let bytes = self.call("blob", || self.storage().blob(tenant, digest)).await?;
        crate::quota::memory::charge(bytes.as_ref().map_or(0, Bytes::len)).await?;
        Ok(bytes)
    }

    /// Returns a blob that a stored row refers to. It is missing only if that row has been removed meanwhile.
    pub(crate) async fn required_blob(&self, tenant: &Tenant, digest: Digest) -> Result<Bytes, StoreError> {
        self.blob(tenant, digest).await?.ok_or(StoreError::Gone)
    }
}

/// Reads a stored value. A record nests a few levels deeper than the request's fields in it, so depth is not limited.
pub(crate) fn parse<T: DeserializeOwned>(value: &[u8]) -> Result<T, StoreError> {
    let mut deserializer = serde_json::Deserializer::from_slice(value);
    deserializer.disable_recursion_limit();
    Ok(T::deserialize(&mut deserializer)?)
}

/// Charges the request for a value that is read and dropped again. Small ones would only add up to a false total.
pub(super) async fn charge_if_large(bytes: usize) -> Result<(), StoreError> {
    if bytes > 2 * CHUNK_BYTES {
        crate::quota::memory::charge(bytes).await?;
    }
    Ok(())
}
