//! Reads the blocks that a user or a tool can send: text, images, documents and search results.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::api::common::attachment::Attachments;
use crate::api::common::request::label;
use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::model::{Content, Error, Part, quoted};

#[derive(Default)]
pub(super) struct BlockReader {
    pub(super) attachments: Attachments,
    /// Whether a block has asked that the answer cite it.
    pub(super) wants_citations: bool,
}

/// Calls `read` with the index, the type and the other fields of each block. A string stands for one text block.
pub(super) fn each_block<'a>(
    content: Json<'a>,
    mut read: impl FnMut(usize, &str, &mut Fields<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    if content.is_string() {
        return read(0, "text", &mut Fields::of_one("text", content));
    }
    if !content.is_array() {
        return Err(Error::invalid("", "expected a string or an array of blocks"));
    }
    let read_block = |index, block| {
        let mut block = Fields::of(block)?;
        let kind = block.required_nested("type", fields::string)?;
        read(index, &kind, &mut block)
    };
    fields::each(content, read_block).map(drop)
}

pub(super) fn unsupported_block(kind: &str, supported: &str) -> Error {
    Error::unsupported("type", format!("{} is not supported here; send {supported}", quoted(kind)))
}

impl BlockReader {
    /// Reads the content of a `tool_result` block. No other API marks a failure, so the text says so.
    pub(super) fn result(&mut self, block: &mut Fields<'_>) -> Result<Content, Error> {
        let mut parts = Vec::new();
        block.nested("content", |content| each_block(content, |_, kind, inner| self.add(kind, inner, &mut parts)))?;
        let has_failed = match block.word("status")?.as_deref() {
            Some("running") => return Err(Error::unsupported("status", "a call takes one result; send it at its end")),
            status => status == Some("failed") || block.optional("is_error")?.unwrap_or(false),
        };
        if has_failed {
            parts.insert(0, Part::Text("Error:".into()));
        }
        Ok(if parts.is_empty() { String::new().into() } else { Content(parts) })
    }

    /// Adds the parts that stand for one block.
    pub(super) fn add(&mut self, kind: &str, block: &mut Fields<'_>, parts: &mut Vec<Part>) -> Result<(), Error> {
        match kind {
            "document" => self.document(block, parts),
            "search_result" => {
                self.note_citations(block);
                parts.extend(block.nested("title", fields::text)?.map(Part::Text));
                parts.extend(block.nested("source", fields::text)?.map(Part::Text));
                block.required_nested("content", |content| self.text_and_images(content, parts))
            }
            // It is the result of the client's own search for tools.
            "tool_reference" => {
                parts.push(Part::Text(block.required_nested("tool_name", fields::text)?));
                Ok(())
            }
            _ => {
                parts.push(self.text_or_image(kind, block)?);
                Ok(())
            }
        }
    }

    fn text_and_images(&mut self, content: Json<'_>, parts: &mut Vec<Part>) -> Result<(), Error> {
        each_block(content, |_, kind, block| {
            parts.push(self.text_or_image(kind, block)?);
            Ok(())
        })
    }

    fn text_or_image(&mut self, kind: &str, block: &mut Fields<'_>) -> Result<Part, Error> {
        match kind {
            "text" => block.required_nested("text", fields::text).map(Part::Text),
            "image" => block.required_nested("source", |source| self.image(&mut Fields::of(source)?)),
            other => Err(unsupported_block(other, "text, image, document or search_result")),
        }
    }

    fn image(&mut self, source: &mut Fields<'_>) -> Result<Part, Error> {
        match source.required::<String>("type")?.as_str() {
            "base64" => self.encoded(source, None),
            "url" => self.attachments.image(source, "url"),
            "file" => self.attachments.uploaded_file(source),
            other => Err(Error::invalid("type", format!("{} is not one of base64, url and file", quoted(other)))),
        }
    }

    fn document(&mut self, block: &mut Fields<'_>, parts: &mut Vec<Part>) -> Result<(), Error> {
        self.note_citations(block);
        let title = block.nested("title", label)?;
        parts.extend(block.nested("context", fields::text)?.map(Part::Text));
        block.required_nested("source", |source| self.document_source(&mut Fields::of(source)?, title, parts))
    }

    fn document_source(
        &mut self,
        source: &mut Fields<'_>,
        title: Option<String>,
        parts: &mut Vec<Part>,
    ) -> Result<(), Error> {
        // The title becomes the file's name, of which all before a slash would be lost.
        let filename = title.as_ref().map(|title| title.replace(['/', '\\'], "-"));
        let filename = filename.as_deref();
        let file = match source.required::<String>("type")?.as_str() {
            "base64" => self.encoded(source, filename)?,
            "text" => source.required_nested("data", |text| {
                self.attachments.inline(fields::string(text)?.into_owned().into_bytes(), filename, "text/plain")
            })?,
            "url" => source.required_nested("url", |url| self.attachments.pdf_at(&fields::string(url)?, filename))?,
            "file" => self.attachments.uploaded_file(source)?,
            "content" => {
                parts.extend(title.map(|title| Part::Text(title.into())));
                return source.required_nested("content", |content| self.text_and_images(content, parts));
            }
            other => {
                let types = "base64, text, content, url and file";
                return Err(Error::invalid("type", format!("{} is not one of {types}", quoted(other))));
            }
        };
        parts.push(file);
        Ok(())
    }

    fn encoded(&mut self, source: &mut Fields<'_>, filename: Option<&str>) -> Result<Part, Error> {
        let media_type = source.required_nested("media_type", label)?;
        let media_type: mime_guess::Mime =
            media_type.parse().map_err(|_| Error::invalid("media_type", "write a media type, such as image/png"))?;
        source.required_nested("data", |data| {
            // Some encoders break their lines.
            let mut base64 = fields::string(data)?.into_owned().into_bytes();
            base64.retain(|byte| !byte.is_ascii_whitespace());
            let bytes = BASE64_STANDARD.decode(base64);
            let bytes = bytes.map_err(|cause| Error::invalid("", format!("not valid base64: {cause}")))?;
            self.attachments.inline(bytes, filename, media_type.essence_str())
        })
    }

    fn note_citations(&mut self, block: &mut Fields<'_>) {
        let enabled = block.raw("citations").and_then(|citations| citations.member("enabled"));
        self.wants_citations |= enabled.is_some_and(|enabled| enabled.get() == "true");
    }
}
