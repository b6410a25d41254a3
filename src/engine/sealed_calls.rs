//! Calls that the bridge has run, with their results, in the encrypted form in which the store has them.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::keyring::Keyring;
use crate::model::{Blob, Digest, Error, Invocation, Item, ServerCall, ServerItem, ServerItemKind, Tenant};

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct SealedCalls {
    /// The calls of MCP servers without their arguments and results, for a process that cannot open the rest.
    outline: Vec<Item>,
    sealed: String,
}

/// What is encrypted. Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct Calls {
    pub(super) calls: Vec<Item>,
    /// The images in their results, in base64.
    files: Vec<String>,
}

impl Calls {
    /// Takes from `files` those that the results have.
    pub(super) fn new(calls: Vec<Item>, files: &[Blob]) -> Self {
        let is_in_result =
            |file: &&Blob| calls.iter().flat_map(Item::attachments).any(|image| image.digest == file.digest);
        let files = files.iter().filter(is_in_result).map(|file| BASE64_STANDARD.encode(&file.bytes)).collect();
        Self { calls, files }
    }

    pub(super) async fn parse(json: &[u8]) -> Result<Self, Error> {
        crate::quota::memory::charge(json.len()).await?;
        Ok(crate::store::parse(json)?)
    }

    pub(super) fn files(&self) -> Result<Vec<Blob>, Error> {
        self.files.iter().map(|file| Ok(Blob::new(BASE64_STANDARD.decode(file).map_err(Error::internal)?))).collect()
    }

    pub(super) fn seal(
        &self,
        keyring: &Keyring,
        tenant: &Tenant,
        purpose: Digest,
        is_stored: bool,
    ) -> Result<SealedCalls, Error> {
        let sealed = keyring.seal(tenant, purpose, is_stored, crate::json::bytes(self))?;
        Ok(SealedCalls { outline: self.calls.iter().filter_map(outline).collect(), sealed })
    }
}

impl SealedCalls {
    /// If no key opens them, the calls are returned without arguments and results, as if they had been interrupted.
    pub(super) async fn open(self, keyring: &Keyring, tenant: &Tenant, purpose: Digest) -> Result<Calls, Error> {
        match keyring.open(tenant, purpose, &self.sealed) {
            Some(json) => Calls::parse(&json).await,
            None => Ok(Calls::new(self.outline, &[])),
        }
    }
}

fn outline(item: &Item) -> Option<Item> {
    let Item::Server(ServerItem { id, kind: ServerItemKind::Call(call) }) = item else { return None };
    let invocation = Invocation { arguments: "{}".to_owned(), ..call.invocation.clone() };
    let call = ServerCall { invocation, request_id: call.request_id.clone(), result: None };
    Some(Item::Server(ServerItem { id: id.clone(), kind: ServerItemKind::Call(call) }))
}
