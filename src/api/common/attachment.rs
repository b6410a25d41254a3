//! Reads the images and files in a request's messages.

use data_url::DataUrl;
use hyper::Uri;
use percent_encoding::percent_decode_str;

use crate::json::fields::Fields;
use crate::model::{Attachment, Blob, Digest, Error, Part};

/// Counts the attachments of one request, and collects the bytes of those that it carries inline.
#[derive(Default)]
pub(in crate::api) struct Attachments {
    pub(in crate::api) files: Vec<Blob>,
    count: usize,
}

impl Attachments {
    /// Reads an image from an object that has its URL in `url_field`, and perhaps a `detail`.
    pub(in crate::api) fn image(&mut self, image: &mut Fields<'_>, url_field: &str) -> Result<Part, Error> {
        let url: String = image.optional(url_field)?.ok_or_else(|| no_source(image, url_field))?;
        let detail = image.optional::<String>("detail")?.filter(|detail| detail != "auto");
        self.image_at(&url, detail).map_err(|error| error.within(url_field))
    }

    pub(in crate::api) fn image_at(&mut self, url: &str, detail: Option<String>) -> Result<Part, Error> {
        Ok(Part::Attachment(Attachment { detail, ..self.read(url, None, IMAGE)? }))
    }

    /// Reads a file from an object with `filename`, and `file_data` or `file_url`.
    pub(in crate::api) fn file(&mut self, file: &mut Fields<'_>) -> Result<Part, Error> {
        let filename = file.optional::<String>("filename")?;
        let (field, url) = match file.optional::<String>("file_data")? {
            Some(data) if data.starts_with("data:") => ("file_data", data),
            Some(base64) => ("file_data", format!("data:{BINARY};base64,{base64}")),
            None => ("file_url", file.optional("file_url")?.ok_or_else(|| no_source(file, "file_data"))?),
        };
        self.read(&url, filename.as_deref(), BINARY).map(Part::Attachment).map_err(|error| error.within(field))
    }

    fn read(&mut self, url: &str, filename: Option<&str>, default_type: &str) -> Result<Attachment, Error> {
        self.count += 1;
        if self.count > MAX_ATTACHMENTS {
            return Err(Error::invalid("", format!("a request may have at most {MAX_ATTACHMENTS} images and files")));
        }
        let Ok(data) = DataUrl::process(url) else { return remote(url, filename, default_type) };
        let (bytes, _) =
            data.decode_to_vec().map_err(|cause| Error::invalid("", format!("not valid base64: {cause}")))?;
        if bytes.is_empty() {
            return Err(Error::invalid("", "the file is empty"));
        }
        let declared_type = format!("{}/{}", data.mime_type().type_, data.mime_type().subtype);
        let media_type = (declared_type != BINARY).then_some(declared_type);
        let blob = Blob::new(bytes);
        let attachment = described(blob.digest, filename, media_type, default_type);
        self.files.push(blob);
        Ok(attachment)
    }
}

fn no_source(part: &Fields<'_>, field: &str) -> Error {
    if part.has("file_id") {
        return Error::unsupported("file_id", format!("this bridge has no Files API; send a data URL in {field}"));
    }
    Error::missing(field)
}

fn remote(url: &str, filename: Option<&str>, default_type: &str) -> Result<Attachment, Error> {
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.ok_or_else(|| Error::invalid("", "expected a data URL, or an http or https URL"))?;
    let last_segment = percent_decode_str(uri.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
    let digest = Digest::of([b"url", url.as_bytes()]);
    let attachment = described(digest, filename.or(Some(&last_segment)), None, default_type);
    Ok(Attachment { url: Some(url.to_owned()), ..attachment })
}

/// Completes the name from the media type and the other way round, since vendors go by a file's extension.
fn described(digest: Digest, filename: Option<&str>, media_type: Option<String>, default_type: &str) -> Attachment {
    let mut filename = safe_name(filename.unwrap_or_default());
    if filename.trim().is_empty() {
        filename = format!("file-{}", digest.short());
    }
    let guessed_type = mime_guess::from_path(&filename).first_raw();
    let media_type = media_type.unwrap_or_else(|| guessed_type.unwrap_or(default_type).to_owned());
    if guessed_type.is_none()
        && let Some((_, extension)) = EXTENSIONS.iter().find(|(known, _)| *known == media_type)
    {
        filename = format!("{filename}.{extension}");
    }
    Attachment { digest, filename, media_type, url: None, detail: None }
}

/// Makes a name fit for a multipart header. The end holds the extension, so a long name loses its start.
fn safe_name(path: &str) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let excess = name.chars().count().saturating_sub(MAX_FILENAME_CHARS);
    name.chars().skip(excess).map(|c| if c.is_control() || c == '"' { '_' } else { c }).collect()
}

const MAX_ATTACHMENTS: usize = 1500;
const MAX_FILENAME_CHARS: usize = 100;
const BINARY: &str = "application/octet-stream";
/// For an image URL that does not show its type. Image decoders go by content.
const IMAGE: &str = "image/png";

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
