//! A tenant's uploaded files.

use bytes::Bytes;

use super::{Paging, Services};
use crate::model::{Blob, Error, quoted};
use crate::store::{EndUsers, StoredFile};

impl Services<'_> {
    pub(crate) async fn add_file(self, file: &StoredFile, content: Blob, end_users: &EndUsers) -> Result<(), Error> {
        Ok(self.store.add_file(self.tenant, file, content, end_users).await?)
    }

    pub(crate) async fn file(self, id: &str) -> Result<StoredFile, Error> {
        let parsed = id.parse().map_err(|_| StoredFile::not_found(id))?;
        self.store.file(self.tenant, parsed).await?.ok_or_else(|| StoredFile::not_found(id))
    }

    /// Returns the part of a file's content that starts at `offset`.
    pub(crate) async fn file_part(self, file: &StoredFile, offset: usize) -> Result<Bytes, Error> {
        let part = self.store.file_part(self.tenant, file, offset).await?;
        part.ok_or_else(|| StoredFile::not_found(&file.id.to_string()))
    }

    /// Returns a page of files, and whether more follow. The file that `after` names may have been deleted since.
    pub(crate) async fn files(self, purpose: Option<&str>, paging: &Paging) -> Result<(Vec<StoredFile>, bool), Error> {
        let cursor =
            |id: &String| id.parse().map_err(|_| Error::invalid("after", format!("{} is not a file's id", quoted(id))));
        let after = paging.after.as_ref().map(cursor).transpose()?;
        let mut files = self.store.files(self.tenant, purpose, after, !paging.oldest_first, paging.limit + 1).await?;
        let has_more = files.len() > paging.limit;
        files.truncate(paging.limit);
        Ok((files, has_more))
    }

    pub(crate) async fn delete_file(self, id: &str) -> Result<(), Error> {
        let file = self.file(id).await?;
        if self.store.remove_file(self.tenant, file.id).await? { Ok(()) } else { Err(StoredFile::not_found(id)) }
    }
}
