//! Where an attachment's bytes come from: the request, the store, or a host that the operator lists.

use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;

use super::plan::Plan;
use super::remotes::remember_remote;
use crate::engine::state::Engine;
use crate::model::{Attachment, Blob, Digest, Error, RemoteKind};
use crate::store::{Remote, StoreError};
use crate::sync::lock;
use crate::vendors::FileSource;

pub(crate) struct Files<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    /// The images from tools, and the files downloaded for this turn, each of which is under the digest of its URL.
    added: Mutex<Vec<Blob>>,
}

impl<'a> Files<'a> {
    pub(crate) fn new(engine: &'a Engine, plan: &'a Plan) -> Self {
        Self { engine, plan, added: Mutex::default() }
    }

    /// Returns the files that the turn has added.
    /// They are stored with the turn, since signed URLs expire long before a history does.
    pub(crate) fn added(&self) -> Vec<Blob> {
        lock(&self.added).clone()
    }

    pub(crate) fn add(&self, file: Blob) -> Result<(), Error> {
        let mut added = lock(&self.added);
        added.retain(|earlier| earlier.digest != file.digest);
        added.push(file);
        if added.iter().map(|file| file.bytes.len()).sum::<usize>() > MAX_TURN_BYTES {
            return Err(Error::invalid("", format!("a turn may fetch at most {MAX_TURN_BYTES} bytes")));
        }
        Ok(())
    }

    /// Downloads a file. If that fails, a copy that an earlier turn stored is used.
    async fn fetch(&self, url: &str, digest: Digest) -> Result<Bytes, Error> {
        let bytes = match self.engine.fetcher.fetch(url).await {
            Ok(bytes) => bytes,
            Err(error) if self.plan.history.has_past() => self.stored(digest).await?.ok_or(error)?,
            Err(error) => return Err(error),
        };
        crate::quota::memory::charge(bytes.len()).await?;
        self.add(Blob { digest, bytes: bytes.clone() })?;
        Ok(bytes)
    }

    async fn stored(&self, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.engine.store.blob(&self.plan.tenant, digest).await
    }
}

#[async_trait]
impl FileSource for Files<'_> {
    async fn read(&self, attachment: &Attachment) -> Result<Bytes, Error> {
        if let Some(url) = &attachment.url {
            return self.fetch(url, attachment.digest).await.map_err(|error| error.within("input"));
        }
        let find =
            |files: &[Blob]| files.iter().find(|file| file.digest == attachment.digest).map(|file| file.bytes.clone());
        let in_memory = find(&self.plan.request.input.files).or_else(|| find(&lock(&self.added)));
        match in_memory {
            Some(bytes) => Ok(bytes),
            None => Ok(self.engine.store.required_blob(&self.plan.tenant, attachment.digest).await?),
        }
    }

    fn owner(&self) -> Digest {
        let end_users: Vec<_> = self.plan.end_users.labels().collect();
        Digest::of([self.plan.tenant.name().as_bytes(), &crate::json::bytes(&end_users)])
    }

    async fn remember_upload(&self, backend: &str, id: &str) -> Result<(), Error> {
        Ok(remember_remote(&self.engine.store, self.plan, &upload(backend, id)).await?)
    }

    async fn is_upload_erased(&self, backend: &str, id: &str) -> Result<bool, Error> {
        let Self { engine, plan, .. } = self;
        Ok(!plan.end_users.is_empty() && engine.store.row(&plan.tenant, upload(backend, id).key()).await?.is_none())
    }
}

fn upload(backend: &str, id: &str) -> Remote {
    Remote { backend: backend.to_owned(), kind: RemoteKind::Upload, state: id.to_owned() }
}

const MAX_TURN_BYTES: usize = 128 << 20;
