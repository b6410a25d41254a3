//! Calls that the bridge has run, with their results, in the encrypted form in which the store has them.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::engine::prepare::{Files, Plan};
use crate::engine::state::Engine;
use crate::model::{Blob, Digest, Error, Item};

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct Calls {
    pub(super) calls: Vec<Item>,
    /// The images in their results, in base64.
    files: Vec<String>,
}

pub(super) fn seal(
    engine: &Engine,
    plan: &Plan,
    files: &Files<'_>,
    calls: Vec<Item>,
    purpose: Digest,
) -> Result<String, Error> {
    let is_in_result = |file: &&Blob| calls.iter().flat_map(Item::attachments).any(|image| image.digest == file.digest);
    let files = files.added().iter().filter(is_in_result).map(|file| BASE64_STANDARD.encode(&file.bytes)).collect();
    let json = crate::json::bytes(&Calls { calls, files });
    engine.keyring.seal(&plan.tenant, purpose, plan.request.settings.store, json)
}

impl Calls {
    /// Reads what was sealed, once it has been opened.
    pub(super) async fn parse(json: &[u8]) -> Result<Self, Error> {
        crate::quota::memory::charge(json.len()).await?;
        Ok(crate::store::parse(json)?)
    }

    /// Adds the images to a turn's files, and returns the calls.
    pub(super) fn add_to(self, files: &Files<'_>) -> Result<Vec<Item>, Error> {
        for file in self.files {
            files.add(Blob::new(BASE64_STANDARD.decode(file).map_err(Error::internal)?))?;
        }
        Ok(self.calls)
    }
}
