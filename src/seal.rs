//! Authenticated encryption, for text that must be of no use without its key.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::model::{Digest, Error};

/// Encrypts a text, and returns the nonce and the ciphertext together in base64.
pub(crate) fn seal(key: Digest, mut text: Vec<u8>) -> Result<String, Error> {
    let key = RandomizedNonceKey::new(&AES_256_GCM, &key.0).map_err(Error::internal)?;
    let nonce = key.seal_in_place_append_tag(Aad::empty(), &mut text).map_err(Error::internal)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode([nonce.as_ref().as_slice(), &text].concat()))
}

/// Decrypts what [`seal`] made. Returns `None` if it was altered, or made with another key.
pub(crate) fn open(key: Digest, sealed: &str) -> Option<Vec<u8>> {
    let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
    let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let key = RandomizedNonceKey::new(&AES_256_GCM, &key.0).ok()?;
    Some(key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), text).ok()?.to_vec())
}
