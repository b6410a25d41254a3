//! Attachments for vendors that take them inside the request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};

use super::text_message::fenced;
use crate::model::{Attachment, Digest, Error, quoted};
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

    /// Does the same for a vendor that gets text files as text, and refuses one that cannot be decoded.
    pub(in crate::vendors) async fn load_with_text(
        files: &dyn FileSource,
        attachments: Vec<&Attachment>,
    ) -> Result<Self, Error> {
        let inlined = Self::load(files, attachments.clone()).await?;
        for file in attachments.into_iter().filter(|file| file.is_text()) {
            inlined.decode(file)?;
        }
        Ok(inlined)
    }

    pub(in crate::vendors) fn data_url(&self, file: &Attachment) -> String {
        self.0.get(&file.digest).map_or_else(|| file.data_url(&[]) + "…", |bytes| file.data_url(bytes))
    }

    pub(in crate::vendors) fn base64(&self, file: &Attachment) -> String {
        self.0.get(&file.digest).map_or_else(|| "…".to_owned(), |bytes| BASE64_STANDARD.encode(bytes))
    }

    /// Quotes a file that is text, under its name.
    pub(in crate::vendors) fn text(&self, file: &Attachment) -> String {
        let text = self.decode(file).unwrap_or_default();
        format!("The file {:?}:\n{}", file.filename, fenced(&text))
    }

    /// Decodes a text file by its byte order mark, or else its declared charset, or else as UTF-8.
    fn decode(&self, file: &Attachment) -> Result<Cow<'_, str>, Error> {
        let Some(bytes) = self.0.get(&file.digest) else { return Ok("…".into()) };
        let encoding = match (Encoding::for_bom(bytes), file.charset()) {
            (Some((marked, _)), _) => marked,
            (None, Some(charset)) => Encoding::for_label_no_replacement(charset.as_bytes())
                .ok_or_else(|| undecodable(file, &format!("has the unknown charset {}", quoted(charset))))?,
            (None, None) => UTF_8,
        };
        let (text, has_errors) = encoding.decode_with_bom_removal(bytes);
        // UTF-16 without a mark, and UTF-32 with one, can decode without an error. They show by their NULs.
        if has_errors || text.contains('\0') {
            return Err(undecodable(file, &format!("is not {} text", encoding.name())));
        }
        Ok(text)
    }
}

fn undecodable(file: &Attachment, problem: &str) -> Error {
    let name = quoted(&file.filename);
    let way_out = "save it as UTF-8, or declare its charset, as in data:text/csv;charset=big5;base64,…";
    Error::invalid("input", format!("the file {name} {problem}; {way_out}"))
}

const MAX_BYTES: usize = 128 << 20;
