//! Reads the images and files in a request's messages.

use data_url::DataUrl;
use hyper::Uri;
use mime_guess::Mime;
use percent_encoding::percent_decode_str;

use crate::json::fields::Fields;
use crate::model::{Attachment, Blob, Digest, Error, Part, quoted};

/// Counts the attachments of one request, and collects the bytes of those that it carries inline.
#[derive(Default)]
pub(in crate::api) struct Attachments {
    pub(in crate::api) files: Vec<Blob>,
    count: usize,
}

impl Attachments {
    /// Reads an image from an object that has its URL in `url_field`, and perhaps a `detail`.
    pub(in crate::api) fn image(&mut self, image: &mut Fields<'_>, url_field: &str) -> Result<Part, Error> {
        let detail = image.optional::<String>("detail")?.filter(|detail| detail != "auto");
        let Some(url) = image.optional::<String>(url_field)? else {
            return Ok(Part::Attachment(Attachment { detail, ..self.uploaded(image, url_field)? }));
        };
        self.image_at(&url, detail).map_err(|error| error.within(url_field))
    }

    pub(in crate::api) fn image_at(&mut self, url: &str, detail: Option<String>) -> Result<Part, Error> {
        Ok(Part::Attachment(Attachment { detail, ..self.read(url, None, IMAGE)? }))
    }

    /// Reads a file from an object with `filename`, and `file_data`, `file_url` or `file_id`.
    pub(in crate::api) fn file(&mut self, file: &mut Fields<'_>) -> Result<Part, Error> {
        let filename = file.optional::<String>("filename")?;
        let (field, url) = match file.optional::<String>("file_data")? {
            Some(data) if data.starts_with("data:") => ("file_data", data),
            Some(base64) => ("file_data", format!("data:{BINARY};base64,{base64}")),
            None => match file.optional("file_url")? {
                Some(url) => ("file_url", url),
                None => return self.uploaded(file, "file_data").map(Part::Attachment),
            },
        };
        self.read(&url, filename.as_deref(), BINARY).map(Part::Attachment).map_err(|error| error.within(field))
    }

    /// Reads a PDF's URL, which need not show the type.
    pub(in crate::api) fn pdf_at(&mut self, url: &str, filename: Option<&str>) -> Result<Part, Error> {
        self.read(url, filename, "application/pdf").map(Part::Attachment)
    }

    /// Takes a file that the request has brought as bytes.
    pub(in crate::api) fn inline(
        &mut self,
        bytes: Vec<u8>,
        filename: Option<&str>,
        media_type: &str,
    ) -> Result<Part, Error> {
        self.count_one()?;
        self.keep(bytes, filename, media_type.to_owned(), BINARY).map(Part::Attachment)
    }

    /// Reads an object that must have a `file_id`.
    pub(in crate::api) fn uploaded_file(&mut self, file: &mut Fields<'_>) -> Result<Part, Error> {
        self.uploaded(file, "file_id").map(Part::Attachment)
    }

    /// Reads a `file_id`, whose file the engine fills in. Without one, `other_field` is what the part lacks.
    fn uploaded(&mut self, part: &mut Fields<'_>, other_field: &str) -> Result<Attachment, Error> {
        let id: String = part.optional("file_id")?.ok_or_else(|| Error::missing(other_field))?;
        let unknown = |_| {
            Error::invalid(
                "file_id",
                format!("no file has the id {}; upload it to this bridge's /v1/files", quoted(&id)),
            )
        };
        let file_id = Some(id.parse().map_err(unknown)?);
        self.count_one()?;
        Ok(Attachment { file_id, ..described(Digest::default(), None, None, BINARY) })
    }

    fn count_one(&mut self) -> Result<(), Error> {
        self.count += 1;
        if self.count > MAX_ATTACHMENTS {
            return Err(Error::invalid("", format!("a request may have at most {MAX_ATTACHMENTS} images and files")));
        }
        Ok(())
    }

    fn read(&mut self, url: &str, filename: Option<&str>, default_type: &str) -> Result<Attachment, Error> {
        self.count_one()?;
        let Ok(data) = DataUrl::process(url) else { return remote(url, filename, default_type) };
        let (bytes, _) =
            data.decode_to_vec().map_err(|cause| Error::invalid("", format!("not valid base64: {cause}")))?;
        let declared_type = format!("{}/{}", data.mime_type().type_, data.mime_type().subtype);
        let attachment = self.keep(bytes, filename, declared_type, default_type)?;
        Ok(with_charset(attachment, data.mime_type().get_parameter("charset")))
    }

    fn keep(
        &mut self,
        bytes: Vec<u8>,
        filename: Option<&str>,
        declared_type: String,
        default_type: &str,
    ) -> Result<Attachment, Error> {
        if bytes.is_empty() {
            return Err(Error::invalid("", "the file is empty"));
        }
        let media_type = (declared_type != BINARY).then_some(declared_type);
        let blob = Blob::new(bytes);
        let attachment = described(blob.digest, filename, media_type, default_type);
        self.files.push(blob);
        Ok(attachment)
    }
}

/// Describes an uploaded file as a message would have it. Clients that cannot tell a type send a general one.
pub(in crate::api) fn of_upload(file: &Blob, filename: &str, content_type: Option<&Mime>) -> Attachment {
    let has_known_extension = mime_guess::from_path(filename).first_raw().is_some();
    let media_type = content_type.map(|content_type| content_type.essence_str().to_owned());
    let media_type = media_type.filter(|media_type| media_type != BINARY && !has_known_extension);
    let charset = content_type.and_then(|content_type| content_type.get_param("charset"));
    let attachment = described(file.digest, Some(filename), media_type, BINARY);
    with_charset(attachment, charset.map(|charset| charset.as_str()))
}

/// Adds a text file's declared charset to its media type, unless UTF-8 covers that charset.
fn with_charset(mut file: Attachment, charset: Option<&str>) -> Attachment {
    let Some(charset) = charset.filter(|_| file.is_text()) else { return file };
    // The media type goes into headers.
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c.to_ascii_lowercase() } else { '_' };
    let charset: String = charset.trim().chars().take(MAX_CHARSET_CHARS).map(safe).collect();
    // A data URL without a type claims US-ASCII, whatever it holds.
    if !matches!(charset.as_str(), "" | "utf-8" | "utf8" | "us-ascii" | "ascii") {
        file.media_type = format!("{};charset={charset}", file.media_type);
    }
    file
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
    Attachment { digest, filename, media_type, url: None, file_id: None, detail: None }
}

/// Makes a name fit for a multipart header. The end holds the extension, so a long name loses its start.
fn safe_name(path: &str) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let excess = name.chars().count().saturating_sub(MAX_FILENAME_CHARS);
    name.chars().skip(excess).map(|c| if c.is_control() || c == '"' { '_' } else { c }).collect()
}

const MAX_ATTACHMENTS: usize = 1500;
const MAX_FILENAME_CHARS: usize = 100;
const MAX_CHARSET_CHARS: usize = 40;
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
