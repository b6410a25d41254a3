//! The `input_image` and `input_file` parts.

use data_url::DataUrl;
use hyper::Uri;
use percent_encoding::percent_decode_str;

use super::fields::Fields;
use crate::digest::{Blob, Digest};
use crate::error::Error;
use crate::item::Attachment;

/// An attachment, with its bytes if the request carries them.
type Parsed = (Attachment, Option<Blob>);

pub(super) fn image(part: &mut Fields<'_>) -> Result<Parsed, Error> {
    let url: String = part.optional("image_url")?.ok_or_else(|| no_source(part, "image_url"))?;
    let (image, bytes) = from_url(&url, None, IMAGE).map_err(|error| error.within("image_url"))?;
    let detail = part.optional::<String>("detail")?.filter(|detail| detail != "auto");
    Ok((Attachment { detail, ..image }, bytes))
}

pub(super) fn file(part: &mut Fields<'_>) -> Result<Parsed, Error> {
    let filename = part.optional::<String>("filename")?;
    let (field, url) = match part.optional::<String>("file_data")? {
        Some(data) if data.starts_with("data:") => ("file_data", data),
        Some(base64) => ("file_data", format!("data:{BINARY};base64,{base64}")),
        None => ("file_url", part.optional("file_url")?.ok_or_else(|| no_source(part, "file_data"))?),
    };
    from_url(&url, filename.as_deref(), BINARY).map_err(|error| error.within(field))
}

fn no_source(part: &mut Fields<'_>, field: &str) -> Error {
    match part.raw("file_id") {
        Some(_) => Error::unsupported("file_id", format!("this bridge has no Files API; send a data URL in {field}")),
        None => Error::missing(field),
    }
}

fn from_url(url: &str, filename: Option<&str>, default_type: &str) -> Result<Parsed, Error> {
    if let Ok(data) = DataUrl::process(url) {
        let (bytes, _) =
            data.decode_to_vec().map_err(|cause| Error::invalid("", format!("not valid base64: {cause}")))?;
        if bytes.is_empty() {
            return Err(Error::invalid("", "the file is empty"));
        }
        let declared = format!("{}/{}", data.mime_type().type_, data.mime_type().subtype);
        let blob = Blob::new(bytes);
        let media_type = Some(declared).filter(|declared| declared != BINARY);
        return Ok((described(blob.digest, filename, media_type, default_type), Some(blob)));
    }
    let remote = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let remote = remote.ok_or_else(|| Error::invalid("", "expected a data URL, or an http or https URL"))?;
    let last_segment = percent_decode_str(remote.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
    let digest = Digest::of([b"url", url.as_bytes()]);
    let attachment = described(digest, filename.or(Some(&last_segment)), None, default_type);
    Ok((Attachment { url: Some(url.to_owned()), ..attachment }, None))
}

/// Completes the name from the media type and the other way round, since vendors go by a file's extension.
fn described(digest: Digest, filename: Option<&str>, media_type: Option<String>, default_type: &str) -> Attachment {
    let base = filename.and_then(|name| name.rsplit(['/', '\\']).next()).unwrap_or_default();
    // A name ends up in a multipart header. The end holds the extension, so a long name loses its start.
    let kept = base.chars().skip(base.chars().count().saturating_sub(MAX_FILENAME_CHARS));
    let mut filename: String = kept.map(|c| if c.is_control() || c == '"' { '_' } else { c }).collect();
    if filename.trim().is_empty() {
        filename = format!("file-{}", digest.short());
    }
    let guessed = mime_guess::from_path(&filename).first_raw();
    let media_type = media_type.unwrap_or_else(|| guessed.unwrap_or(default_type).to_owned());
    if let Some((_, extension)) = EXTENSIONS.iter().find(|(known, _)| *known == media_type && guessed.is_none()) {
        filename = format!("{filename}.{extension}");
    }
    Attachment { digest, filename, media_type, url: None, detail: None }
}

const BINARY: &str = "application/octet-stream";
/// For an image URL that does not show its type. Image decoders go by content.
const IMAGE: &str = "image/png";
const MAX_FILENAME_CHARS: usize = 100;
const EXTENSIONS: [(&str, &str); 13] = [
    ("image/png", "png"),
    ("image/jpeg", "jpg"),
    ("image/jpg", "jpg"),
    ("image/gif", "gif"),
    ("image/webp", "webp"),
    ("application/pdf", "pdf"),
    ("application/json", "json"),
    ("application/vnd.openxmlformats-officedocument.wordprocessingml.document", "docx"),
    ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "xlsx"),
    ("application/vnd.openxmlformats-officedocument.presentationml.presentation", "pptx"),
    ("text/plain", "txt"),
    ("text/markdown", "md"),
    ("text/csv", "csv"),
];
