//! Uploads attachments, once per content.

use std::time::Duration;

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response, StatusCode};
use moka::sync::Cache;
use serde_json::{Map, Value, json};

use super::api::{Api, JSON, Refusal};
use crate::backend::{Prompt, read_body};
use crate::digest::Digest;
use crate::error::{Error, Retry};
use crate::id::Tenant;
use crate::item::Attachment;

/// What to put in `message.attachments`. The name is part of the key, so that one user's never shows to another.
pub(super) struct Uploads(Cache<(Tenant, Digest, String), Value>);

impl Uploads {
    pub(super) fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(Duration::from_secs(24 * 3600)).build())
    }

    /// With `afresh`, an earlier upload is not trusted.
    pub(super) async fn get(
        &self,
        api: &Api,
        prompt: &Prompt<'_>,
        attachment: &Attachment,
        afresh: bool,
    ) -> Result<Value, Error> {
        // What a URL serves may change, so it is known by its bytes.
        let fetched = match attachment.url {
            Some(_) => Some(prompt.files.read(attachment).await?),
            None => None,
        };
        let digest = fetched.as_deref().map_or(attachment.digest, |bytes| Digest::of([bytes]));
        let key = (prompt.tenant.clone(), digest, attachment.filename.clone());
        if let Some(uploaded) = self.0.get(&key).filter(|_| !afresh) {
            return Ok(uploaded);
        }
        let bytes = match fetched {
            Some(bytes) => bytes,
            None => prompt.files.read(attachment).await?,
        };
        let uploaded = Upload { api, attachment, bytes: &bytes }.send().await?;
        self.0.insert(key, uploaded.clone());
        Ok(uploaded)
    }
}

struct Upload<'a> {
    api: &'a Api,
    attachment: &'a Attachment,
    bytes: &'a [u8],
}

impl Upload<'_> {
    /// The vendor lists only documents for its one-step route, and shows the presigned one for images.
    async fn send(&self) -> Result<Value, Error> {
        let extension = self.attachment.filename.rsplit('.').next().unwrap_or_default().to_lowercase();
        let presigned = if ONE_STEP_EXTENSIONS.contains(&extension.as_str()) { None } else { self.presigned().await? };
        let created = match presigned {
            Some(created) => created,
            None => {
                let (content_type, form) = self.form(&Map::new());
                self.accepted(self.post("attachments-upload", &content_type, form).await?).await?
            }
        };
        let field = |name| created.get(name).filter(|value| value.is_string());
        let (id, file) = field("id").zip(field("file")).ok_or_else(unreadable)?;
        let (kind, filename) = (json!(self.kind()), json!(self.attachment.filename));
        Ok(json!({"id": id, "type": kind, "filename": field("filename").unwrap_or(&filename), "file": file}))
    }

    /// `None` where the deployment has no such route.
    async fn presigned(&self) -> Result<Option<Value>, Error> {
        let filename = &self.attachment.filename;
        let ask =
            json!({"filename": filename, "modelName": "attachment", "fieldName": "file", "fileSize": self.bytes.len()});
        let grant = match self.post("upload-presigned-url", JSON, crate::json::bytes(&ask)).await? {
            Err(Refusal { status: StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED, .. }) => return Ok(None),
            reply => self.accepted(reply).await?,
        };
        let (url, fields) = grant["url"].as_str().zip(grant["fields"].as_object()).ok_or_else(unreadable)?;

        // The storage is another host, so the key stays behind.
        let (content_type, form) = self.form(fields);
        let request =
            Request::post(url).header(CONTENT_TYPE, content_type).body(Full::from(form)).map_err(|_| unreadable())?;
        let status = self.api.client.send(request).await.map_err(|fault| retryable(fault.error))?.status();
        if !status.is_success() {
            return Err(retryable(Error::vendor("vendor_error", format!("MaiAgent's file storage answered {status}"))));
        }
        let register = json!({"file": fields.get("key"), "filename": filename, "type": self.kind()});
        self.accepted(self.post("attachments", JSON, crate::json::bytes(&register)).await?).await.map(Some)
    }

    async fn post(
        &self,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Result<Response<Incoming>, Refusal>, Error> {
        self.api.send(path, Some((content_type, body))).await.map_err(|fault| retryable(fault.error))
    }

    async fn accepted(&self, reply: Result<Response<Incoming>, Refusal>) -> Result<Value, Error> {
        let response = reply.map_err(|refusal| {
            let error = self.api.fault(&refusal, "attachment uploads", None).error;
            let error = Error { message: format!("while uploading a file, {}", error.message), ..error };
            if refusal.status.is_server_error() { retryable(error) } else { error }
        })?;
        let body = read_body(response.into_body(), MAX_REPLY_BYTES).await.map_err(|_| unreadable())?;
        serde_json::from_slice(&body).map_err(|_| unreadable())
    }

    fn kind(&self) -> &'static str {
        match self.attachment.media_type.split('/').next() {
            Some("image") => "image",
            Some("audio") => "audio",
            _ => "other",
        }
    }

    /// A multipart form and its content type. S3 ignores fields after the file.
    fn form(&self, fields: &Map<String, Value>) -> (String, Vec<u8>) {
        let boundary = format!("{:032x}", rand::random::<u128>());
        let opening = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name={name:?}");
        let mut head = String::new();
        for (name, value) in fields {
            head += &format!("{}\r\n\r\n{}\r\n", opening(name), value.as_str().unwrap_or_default());
        }
        let Attachment { filename, media_type, .. } = self.attachment;
        head += &format!("{}; filename=\"{filename}\"\r\nContent-Type: {media_type}\r\n\r\n", opening("file"));
        let body = [head.as_bytes(), self.bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        (format!("multipart/form-data; boundary={boundary}"), body)
    }
}

/// A failed upload adds nothing to a conversation, so the client may try again.
fn retryable(error: Error) -> Error {
    error.retry(Retry::ByStatus)
}

fn unreadable() -> Error {
    Error::vendor("vendor_garbled", "MaiAgent's answer to an upload is not the JSON that it documents")
}

const ONE_STEP_EXTENSIONS: [&str; 12] =
    ["doc", "docx", "txt", "pdf", "md", "xls", "xlsx", "csv", "ppt", "pptx", "json", "jsonl"];
const MAX_REPLY_BYTES: usize = 64 << 10;
