//! Uploaded files. They belong to no history, so they go only when they expire or are deleted.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::state::NO_HISTORY;
use super::{Addition, AdditionKind, Commit, EndUsers, Expect, Key, Label, Row, Scan, Store, StoreError, parse};
use crate::model::{Attachment, Blob, Error, FileId, Tenant, now_seconds, quoted};

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredFile {
    pub(crate) id: FileId,
    /// The name as the client gave it.
    pub(crate) filename: String,
    pub(crate) purpose: String,
    pub(crate) bytes: usize,
    /// In seconds since 1970.
    pub(crate) expires_at: Option<u64>,
    /// What a message gets that names the file.
    pub(crate) content: Attachment,
    /// Those for whom it was uploaded. A history that takes a copy becomes theirs too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) end_users: Vec<Label>,
}

impl StoredFile {
    pub(crate) fn not_found(id: &str) -> Error {
        Error::not_found("", format!("no file has the id {}; it may have expired or been deleted", quoted(id)))
    }

    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= now_seconds())
    }
}

impl Store {
    /// Stores a file, if the tenant has room for it.
    pub(crate) async fn add_file(
        &self,
        tenant: &Tenant,
        file: &StoredFile,
        content: Blob,
        end_users: &EndUsers,
    ) -> Result<(), StoreError> {
        let lifetime =
            file.expires_at.map_or(Duration::MAX, |time| Duration::from_secs(time.saturating_sub(now_seconds())));
        let row = Row { blobs: vec![content.digest], due_in: Some(lifetime), ..Row::new(Key::file(file.id), file) };
        let row = row.with_labels([Label::files(None), Label::files(Some(&file.purpose))]);
        let commit = Commit::to(NO_HISTORY).put(row).with_blobs(vec![content]).for_end_users(end_users);
        let _reservation =
            self.reserve(tenant, Addition { kind: AdditionKind::File, history: None, bytes: commit.size() }).await?;
        self.commit(tenant, commit).await
    }

    pub(crate) async fn file(&self, tenant: &Tenant, id: FileId) -> Result<Option<StoredFile>, StoreError> {
        let file: Option<StoredFile> = self.read(tenant, Key::file(id)).await?;
        Ok(file.filter(|file| !file.has_expired()))
    }

    /// Returns the part of a file's content that starts at `offset`, or `None` if the content has gone.
    pub(crate) async fn file_part(
        &self,
        tenant: &Tenant,
        file: &StoredFile,
        offset: usize,
    ) -> Result<Option<Bytes>, StoreError> {
        // SQLite walks a blob's pages from its start for each part, so the number of parts is bounded.
        let length = file.bytes.div_ceil(MAX_PARTS).max(MIN_PART_BYTES);
        let range = offset..file.bytes.min(offset + length);
        self.call("blob", || self.storage().blob_part(tenant, file.content.digest, range.clone())).await
    }

    /// Lists up to `limit` files in the order of their upload, or in the reverse.
    pub(crate) async fn files(
        &self,
        tenant: &Tenant,
        purpose: Option<&str>,
        mut after: Option<FileId>,
        is_descending: bool,
        limit: usize,
    ) -> Result<Vec<StoredFile>, StoreError> {
        let mut files = Vec::new();
        while files.len() < limit {
            let batch = super::ROWS_AT_ONCE.min(limit - files.len());
            let scan = Scan { label: Label::files(purpose), after: after.map(Key::file), is_descending, limit: batch };
            let keys = self.keys(tenant, scan).await?;
            for row in self.rows(tenant, &keys).await?.into_iter().flatten() {
                crate::quota::memory::charge(row.value.len()).await?;
                files.extend(Some(parse::<StoredFile>(&row.value)?).filter(|file| !file.has_expired()));
            }
            if keys.len() < batch {
                break;
            }
            after = keys.last().map(|key| FileId::from_bytes(key.id()));
        }
        Ok(files)
    }

    /// Removes a file, and returns whether it was there.
    pub(crate) async fn remove_file(&self, tenant: &Tenant, id: FileId) -> Result<bool, StoreError> {
        let key = Key::file(id);
        match self.commit(tenant, Commit::removing(NO_HISTORY, vec![key]).expect(key, Expect::Present)).await {
            Err(StoreError::Conflict(_)) => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}

const MAX_PARTS: usize = 16;
const MIN_PART_BYTES: usize = 512 << 10;
