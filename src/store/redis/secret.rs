//! The store's own secret, which the first replica to need it creates.

use bytes::Bytes;

use super::link::Link;
use crate::model::Digest;
use crate::store::StoreError;

pub(super) async fn read_or_create(link: &Link) -> Result<Digest, StoreError> {
    loop {
        if let Some(secret) = link.query::<Option<Bytes>>(redis::cmd("GET").arg(SECRET)).await? {
            return secret.as_ref().try_into().map(Digest).map_err(|_| super::damaged());
        }
        link.query::<()>(redis::cmd("SET").arg(SECRET).arg(&rand::random::<[u8; 32]>()).arg("NX")).await?;
    }
}

const SECRET: &str = "rb:secret";
