//! Turns each `file_id` in a request into the uploaded file that it names.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use crate::model::{Blob, Entry, Error, FileId, Input, Tenant};
use crate::store::{Label, Store, StoredFile};

/// Fills in the attachments that name a file, and adds the files' bytes to the input. So a history keeps what its
/// model saw, even after the file is deleted. `field` is where the input stands in the request.
///
/// Returns the end users for whom the files were uploaded.
pub(crate) async fn resolve_uploads(
    store: &Store,
    tenant: &Tenant,
    field: &str,
    input: &mut Input,
) -> Result<Vec<Label>, Error> {
    let mut files: HashMap<FileId, StoredFile> = HashMap::new();
    let mut bytes = 0;
    for (index, entry) in &mut input.entries {
        let Entry::Item(item) = entry else { continue };
        for attachment in item.attachments_mut() {
            let Some(id) = attachment.file_id else { continue };
            let invalid = |message: String| Error::invalid(format!("{field}[{index}]"), message);
            let file = match files.entry(id) {
                Occupied(known) => known.into_mut(),
                Vacant(slot) => {
                    let file = store.file(tenant, id).await?;
                    let file = file.ok_or_else(|| invalid(StoredFile::not_found(&id.to_string()).message))?;
                    bytes += file.bytes;
                    if bytes > MAX_BYTES {
                        return Err(invalid(format!("a request may name files of at most {MAX_BYTES} bytes in all")));
                    }
                    let content = store.required_blob(tenant, file.content.digest).await?;
                    input.files.push(Blob { digest: file.content.digest, bytes: content });
                    slot.insert(file)
                }
            };
            attachment.digest = file.content.digest;
            attachment.filename.clone_from(&file.content.filename);
            attachment.media_type.clone_from(&file.content.media_type);
        }
    }
    Ok(files.into_values().flat_map(|file| file.end_users).collect())
}

const MAX_BYTES: usize = 128 << 20;
