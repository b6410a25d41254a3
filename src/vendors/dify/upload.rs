//! Uploads an attachment. An upload belongs to the `user` of one conversation, so none is used twice.

use serde_json::{Value, json};

use super::errors;
use crate::model::Attachment;
use crate::vendors::common::api::{self, Api};
use crate::vendors::common::ids;
use crate::vendors::common::multipart;
use crate::vendors::{Fault, Prompt};

/// Uploads a file, and returns its id.
pub(super) async fn upload(api: &Api, prompt: &Prompt<'_>, file: &Attachment, user: &str) -> Result<String, Fault> {
    let bytes = prompt.files.read(file).await?;
    let filename = file.filename.replace(REFUSED_IN_NAMES, "_");
    let (content_type, form) = multipart::form([("user", user)], &filename, &file.media_type, &bytes);
    let reply = api.post("files/upload", &content_type, form).await?;
    let created = api::read_json(reply.map_err(|refusal| errors::of_refusal(api, &refusal))?).await?;
    let id = ids::path_safe(&created["id"]).ok_or_else(Fault::garbled)?;
    prompt.files.remember_upload(prompt.backend, id).await?;
    Ok(id.to_owned())
}

/// Writes an entry of a message's `files`. An app that lists extensions of its own takes those only as `custom`.
pub(super) fn entry(file: &Attachment, id: &str, allowed_types: &[String]) -> Value {
    let is_allowed = |kind: &str| allowed_types.iter().any(|allowed| allowed == kind);
    let kind = ["image", "audio", "video"].into_iter().find(|kind| file.media_type.starts_with(kind));
    let kind = kind.unwrap_or("document");
    let kind = if !is_allowed(kind) && is_allowed("custom") { "custom" } else { kind };
    json!({"type": kind, "transfer_method": "local_file", "upload_file_id": id})
}

const REFUSED_IN_NAMES: [char; 9] = ['/', '\\', ':', '*', '?', '"', '<', '>', '|'];
