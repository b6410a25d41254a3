//! The store's own secret, which the first replica to need it creates.

use bytes::Bytes;

use super::link::Link;
use super::script::{Call, SECRET};
use crate::model::Digest;
use crate::store::StoreError;
use crate::sync::lock;

/// Returns the secret only once Redis would keep it, since clients hold what is encrypted with it.
pub(super) async fn read_or_create(link: &Link) -> Result<Digest, StoreError> {
    let stored: Option<Bytes> = link.query(redis::cmd("GET").arg(KEY)).await?;
    let kept = *lock(&link.kept_secret);
    if let Some(secret) = kept.filter(|secret| stored.as_deref() == Some(&secret.0)) {
        return Ok(secret);
    }
    let mut call = Call::new(&SECRET, vec![KEY.into()]);
    call.bytes(rand::random::<[u8; 32]>().to_vec());
    let reply = call.write(link).await?;
    let secret = reply.get(1).and_then(|secret| secret.as_ref().try_into().ok()).map(Digest);
    *lock(&link.kept_secret) = secret;
    secret.ok_or_else(super::damaged)
}

const KEY: &str = "rb:secret";
