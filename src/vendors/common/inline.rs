//! Attachments for vendors that take them inside the request.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;

use super::message::fenced;
use crate::model::{Attachment, Digest, Error};
use crate::vendors::FileSource;

/// The bytes of a prompt's attachments. A preview has none, and shows an ellipsis for each.
#[derive(Default)]
pub(in crate::vendors) struct Inlined(HashMap<Digest, Bytes>);

impl Inlined {
    /// Reads each attachment once. Every mention counts against the limit, since each is written out.
    pub(in crate::vendors) async fn load(files: &dyn FileSource, attachments: Vec<&Attachment>) -> Result<Self, Error> {
        let mut loaded = HashMap::<Digest, Bytes>::new();
        let mut total = 0;
        for attachment in attachments {
            if let Entry::Vacant(slot) = loaded.entry(attachment.digest) {
                slot.insert(files.read(attachment).await?);
            }
            total += loaded.get(&attachment.digest).map_or(0, Bytes::len);
            if total > MAX_BYTES {
                return Err(Error::too_long(format!("the history's images and files pass {MAX_BYTES} bytes")));
            }
        }
        Ok(Self(loaded))
    }

    pub(in crate::vendors) fn data_url(&self, file: &Attachment) -> String {
        self.0.get(&file.digest).map_or_else(|| file.data_url(&[]) + "…", |bytes| file.data_url(bytes))
    }

    /// Quotes a file that [`is_text`], under its name.
    pub(in crate::vendors) fn text(&self, file: &Attachment) -> String {
        let text = self.0.get(&file.digest).map_or("…".into(), |bytes| String::from_utf8_lossy(bytes));
        format!("The file {:?}:\n{}", file.filename, fenced(&text))
    }
}

pub(in crate::vendors) fn is_text(file: &Attachment) -> bool {
    let kind = &file.media_type;
    kind.starts_with("text/") || ["json", "/xml", "yaml", "toml", "javascript"].iter().any(|end| kind.ends_with(end))
}

const MAX_BYTES: usize = 128 << 20;
