//! What a message holds: text, attachments and citations. The serialized form is part of the store's format.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{Digest, FileId, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Content(pub(crate) Vec<Part>);

impl Content {
    /// The text parts, one to a line.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        if let [Part::Text(text)] = self.0.as_slice() {
            return Cow::Borrowed(text.as_str());
        }
        let texts = self.0.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Attachment(_) => None,
        });
        Cow::Owned(texts.collect::<Vec<_>>().join("\n"))
    }

    /// Returns the same as [`Self::text`], without decoding a single part.
    pub(crate) fn joined(&self) -> Cow<'_, Text> {
        match self.0.as_slice() {
            [Part::Text(text)] => Cow::Borrowed(text),
            _ => Cow::Owned(self.text().into_owned().into()),
        }
    }

    /// Returns about how many bytes its texts have.
    pub(crate) fn text_size(&self) -> usize {
        self.0.iter().map(|part| if let Part::Text(text) = part { text.size() } else { 0 }).sum()
    }

    /// Puts a speaker's name first, as in `Painter: Blue.` An unusual name is quoted, which keeps it to one line.
    pub(crate) fn labelled(&self, name: &str) -> Self {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || " _-.".contains(c));
        let label = if is_plain { format!("{name}:") } else { format!("{name:?}:") };
        let mut parts = self.0.clone();
        match parts.as_mut_slice() {
            [] => {}
            [Part::Text(text)] if text.trim().is_empty() => {}
            [Part::Text(text), ..] => *text = format!("{label} {text}").into(),
            [Part::Attachment(_), ..] => parts.insert(0, Part::Text(label.into())),
        }
        Self(parts)
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.0.iter().filter_map(|part| match part {
            Part::Attachment(attachment) => Some(attachment),
            Part::Text(_) => None,
        })
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Text::from(text).into()
    }
}

impl From<Text> for Content {
    fn from(text: Text) -> Self {
        Self(vec![Part::Text(text)])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Text(Text),
    Attachment(Attachment),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attachment {
    /// Of the bytes, or of the URL.
    pub(crate) digest: Digest,
    pub(crate) filename: String,
    /// For a text file that is declared to be other than UTF-8, it ends in `;charset=NAME`.
    pub(crate) media_type: String,
    /// Where to fetch it. Without one, its bytes are a blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    /// The uploaded file that it is, if the client named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) file_id: Option<FileId>,
    /// How closely to look at an image, if the client said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
}

impl Attachment {
    pub(crate) fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    pub(crate) fn is_pdf(&self) -> bool {
        self.media_type == "application/pdf"
    }

    pub(crate) fn is_text(&self) -> bool {
        let essence = self.media_type.split(';').next().unwrap_or_default();
        let is_code = ["json", "/xml", "yaml", "toml", "javascript"].iter().any(|end| essence.ends_with(end));
        essence.starts_with("text/") || is_code
    }

    pub(crate) fn charset(&self) -> Option<&str> {
        self.media_type.split_once(";charset=").map(|(_, charset)| charset)
    }

    pub(crate) fn data_url(&self, bytes: &[u8]) -> String {
        format!("data:{};base64,{}", self.media_type, BASE64_STANDARD.encode(bytes))
    }
}

/// A source that an answer draws on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Citation {
    pub(crate) title: String,
    pub(crate) url: String,
    /// The characters of the text that it supports, where the vendor says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) span: Option<(usize, usize)>,
    /// A Responses server's own annotation, to show in place of a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) native: Option<serde_json::Map<String, serde_json::Value>>,
    /// Whether it is shown as a file of a vector store, whose name is the title.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_file: bool,
}

impl Citation {
    /// Returns its start and end in a text of this many characters.
    ///
    /// Without usable offsets it is empty and at the end, which keeps clients from replacing text with the link.
    pub(crate) fn span_in(&self, length: usize) -> (usize, usize) {
        self.span.filter(|(start, end)| start <= end && *end <= length).unwrap_or((length, length))
    }

    /// Cites a file that has no link. Annotations need a URL, so it gets one that only names it.
    pub(crate) fn of_file(name: &str) -> Self {
        let url = format!("urn:knowledge:{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        Self::link(name, url)
    }

    pub(crate) fn link(title: &str, url: String) -> Self {
        Self { title: title.to_owned(), url, span: None, native: None, is_file: false }
    }
}
