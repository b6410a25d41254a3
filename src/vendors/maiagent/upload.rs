//! Uploads attachments, once per content.

use std::time::Duration;

use hyper::Request;
use moka::sync::Cache;
use serde_json::{Map, Value, json};

use crate::model::{Attachment, Digest};
use crate::vendors::common::api::{self, Api, HttpReply, JSON};
use crate::vendors::common::multipart;
use crate::vendors::common::refusal::Refusal;
use crate::vendors::{Fault, Prompt};

/// The entries for `message.attachments` of the files that were uploaded lately.
///
/// The file's name is part of the key, so that one user's name for it never shows to another.
pub(super) struct Uploads(Cache<(Digest, Digest, String), Value>);

impl Uploads {
    pub(super) fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(Duration::from_secs(24 * 3600)).build())
    }

    /// Returns an attachment's entry, and uploads it if there is none or `upload_again` is set.
    pub(super) async fn get(
        &self,
        api: &Api,
        prompt: &Prompt<'_>,
        attachment: &Attachment,
        upload_again: bool,
    ) -> Result<Value, Fault> {
        // What a URL serves may change, so it is known by its bytes.
        let fetched = match attachment.url {
            Some(_) => Some(prompt.files.read(attachment).await?),
            None => None,
        };
        let digest = fetched.as_deref().map_or(attachment.digest, |bytes| Digest::of([bytes]));
        let key = (prompt.files.owner(), digest, attachment.filename.clone());
        if let Some(uploaded) = self.0.get(&key).filter(|_| !upload_again)
            && !prompt.files.is_upload_erased(prompt.backend, uploaded["id"].as_str().unwrap_or_default()).await?
        {
            return Ok(uploaded);
        }
        let bytes = match fetched {
            Some(bytes) => bytes,
            None => prompt.files.read(attachment).await?,
        };
        let Attachment { filename, media_type, .. } = attachment;
        let uploaded = Upload { api, filename, media_type, bytes: &bytes }.send().await?;
        prompt.files.remember_upload(prompt.backend, uploaded["id"].as_str().unwrap_or_default()).await?;
        self.0.insert(key, uploaded.clone());
        Ok(uploaded)
    }
}

pub(super) struct Upload<'a> {
    pub(super) api: &'a Api,
    pub(super) filename: &'a str,
    pub(super) media_type: &'a str,
    pub(super) bytes: &'a [u8],
}

#[derive(Clone, Copy)]
enum Route {
    OneStep,
    Presigned,
}

impl Upload<'_> {
    /// Uploads the file, and returns its entry for `message.attachments`.
    pub(super) async fn send(&self) -> Result<Value, Fault> {
        // The vendor lists only documents for its one-step route, and shows the presigned one for images.
        let extension = self.filename.rsplit('.').next().unwrap_or_default().to_lowercase();
        let is_document = ONE_STEP_EXTENSIONS.contains(&extension.as_str());
        let mut route = if is_document { Route::OneStep } else { Route::Presigned };
        let mut reply = self.begin(route).await?;
        // A private deployment may have only one of the routes.
        if let Err(Refusal { status: 404 | 405, .. }) = reply {
            route = if is_document { Route::Presigned } else { Route::OneStep };
            reply = self.begin(route).await?;
        }
        let created = match route {
            Route::OneStep => self.accepted(reply).await?,
            Route::Presigned => self.store_and_register(&self.accepted(reply).await?).await?,
        };
        let field = |name| created.get(name).and_then(Value::as_str);
        let (id, file) = field("id").zip(field("file")).ok_or_else(Fault::garbled)?;
        let filename = field("filename").unwrap_or(self.filename);
        Ok(json!({"id": id, "type": self.kind(), "filename": filename, "file": file}))
    }

    /// Sends a route's first request.
    async fn begin(&self, route: Route) -> Result<HttpReply, Fault> {
        match route {
            Route::OneStep => {
                let (content_type, form) = self.form(&Map::new());
                self.api.post("attachments-upload", &content_type, form).await
            }
            Route::Presigned => {
                let size = self.bytes.len();
                let description = json!({"filename": self.filename, "modelName": "attachment", "fieldName": "file", "fileSize": size});
                self.api.post("upload-presigned-url", JSON, crate::json::bytes(&description)).await
            }
        }
    }

    /// Sends the file to the presigned URL that was granted, and makes it an attachment.
    async fn store_and_register(&self, grant: &Value) -> Result<Value, Fault> {
        let (url, fields) = grant["url"].as_str().zip(grant["fields"].as_object()).ok_or_else(Fault::garbled)?;
        let (content_type, form) = self.form(fields);
        self.api.upload_to_storage(Request::post(url), &content_type, form.into()).await?;
        let register = json!({"file": fields.get("key"), "filename": self.filename, "type": self.kind()});
        self.accepted(self.api.post("attachments", JSON, crate::json::bytes(&register)).await?).await
    }

    async fn accepted(&self, reply: HttpReply) -> Result<Value, Fault> {
        api::read_json(reply.map_err(|refusal| self.api.upload_fault(&refusal))?).await
    }

    fn kind(&self) -> &'static str {
        match self.media_type.split('/').next() {
            Some("image") => "image",
            Some("audio") => "audio",
            _ => "other",
        }
    }

    fn form(&self, fields: &Map<String, Value>) -> (String, Vec<u8>) {
        let fields = fields.iter().map(|(name, value)| (name.as_str(), value.as_str().unwrap_or_default()));
        multipart::form(fields, self.filename, self.media_type, self.bytes)
    }
}

const ONE_STEP_EXTENSIONS: [&str; 12] =
    ["doc", "docx", "txt", "pdf", "md", "xls", "xlsx", "csv", "ppt", "pptx", "json", "jsonl"];
