//! `/v1/files`: upload, list, retrieve, download and delete.

use std::convert::Infallible;
use std::ops::RangeInclusive;

use bytes::Bytes;
use hyper::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use hyper::{Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::common::{attachment, paging};
use super::no_route;
use crate::model::{Blob, Error, FileId, quoted};
use crate::server::response::{self, method_not_allowed};
use crate::server::{Caller, HttpRequest, HttpResponse, routed_method};
use crate::store::{EndUsers, Label, StoredFile};

/// Answers a request whose path goes on with these segments after `/v1/files`.
pub(super) async fn route(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    let answer = match (path, routed_method(&request)) {
        ([], Method::POST) => upload(caller, request).await?,
        ([], Method::GET) => list(caller, request.uri()).await?,
        ([], _) => return Ok(method_not_allowed("GET, POST")),
        ([id], Method::GET) => object(&caller.services().file(id).await?),
        ([id], Method::DELETE) => {
            caller.services().delete_file(id).await?;
            json!({"id": id, "object": "file", "deleted": true})
        }
        ([_], _) => return Ok(method_not_allowed("GET, DELETE")),
        ([id, "content"], Method::GET) => return download(caller, id).await,
        ([_, "content"], _) => return Ok(method_not_allowed("GET")),
        _ => return Err(no_route(&request)),
    };
    Ok(response::json(&answer))
}

/// The fields of an upload's form.
#[derive(Default)]
struct Form {
    file: Option<FormFile>,
    purpose: Option<String>,
    anchor: Option<String>,
    seconds: Option<String>,
    /// Whose erasure removes the file.
    end_users: Vec<Label>,
}

struct FormFile {
    name: String,
    content_type: Option<mime_guess::Mime>,
    bytes: Bytes,
}

async fn upload(caller: &Caller, request: HttpRequest) -> Result<Value, Error> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default())
        .map_err(|_| Error::invalid("", "send multipart/form-data with the fields file and purpose"))?;
    let erasures = caller.engine().store.erasure_count(caller.tenant()).await?;
    let body = caller.read_body(request).await?;
    // Parsing copies the body.
    crate::quota::memory::charge(body.len()).await?;
    let form = Form::parse(body, boundary)
        .await
        .map_err(|cause| Error::invalid("", format!("cannot read the form: {cause}")))?;

    let purpose = form.purpose()?;
    let lifetime = form.lifetime(purpose)?;
    let upload = form.file.ok_or_else(|| Error::missing("file"))?;
    if upload.bytes.is_empty() {
        return Err(Error::invalid("file", "the file is empty"));
    }
    if upload.name.len() > MAX_NAME_BYTES {
        return Err(Error::invalid("file", format!("a file's name may have at most {MAX_NAME_BYTES} bytes")));
    }
    let id = FileId::mint();
    let blob = Blob::new(upload.bytes);
    let file = StoredFile {
        id,
        purpose: purpose.to_owned(),
        bytes: blob.bytes.len(),
        expires_at: lifetime.map(|seconds| id.minted_at() + seconds),
        content: attachment::of_upload(&blob, &upload.name, upload.content_type.as_ref()),
        filename: upload.name,
        end_users: form.end_users.clone(),
    };
    caller.services().add_file(&file, blob, &EndUsers::new(form.end_users, erasures)).await?;
    Ok(object(&file))
}

impl Form {
    async fn parse(body: Bytes, boundary: String) -> Result<Self, multer::Error> {
        let mut fields = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary);
        let mut form = Self::default();
        while let Some(field) = fields.next_field().await? {
            match field.name().unwrap_or_default() {
                "file" => {
                    let name = encoded_name(&field)
                        .unwrap_or_else(|| field.file_name().unwrap_or("upload").replace("%22", "\""));
                    let content_type = field.content_type().cloned();
                    form.file = Some(FormFile { name, content_type, bytes: field.bytes().await? });
                }
                "purpose" => form.purpose = Some(field.text().await?),
                "expires_after[anchor]" => form.anchor = Some(field.text().await?),
                "expires_after[seconds]" => form.seconds = Some(field.text().await?),
                "user" | "safety_identifier" => {
                    let id = field.text().await?;
                    form.end_users.extend((!id.is_empty()).then(|| Label::end_user(&id)));
                }
                _ => {}
            }
        }
        Ok(form)
    }

    fn purpose(&self) -> Result<&'static str, Error> {
        let given = self.purpose.as_deref().ok_or_else(|| Error::missing("purpose"))?;
        let unknown = || Error::invalid("purpose", format!("{} is not one of {}", quoted(given), PURPOSES.join(", ")));
        PURPOSES.into_iter().find(|purpose| *purpose == given.trim()).ok_or_else(unknown)
    }

    /// Returns the file's lifetime in seconds, if it has one.
    fn lifetime(&self, purpose: &str) -> Result<Option<u64>, Error> {
        if self.anchor.as_deref().is_some_and(|anchor| anchor.trim() != "created_at") {
            return Err(Error::invalid("expires_after.anchor", "the only anchor is created_at"));
        }
        let Some(seconds) = &self.seconds else {
            return match self.anchor {
                Some(_) => Err(Error::missing("expires_after.seconds")),
                None => Ok((purpose == "batch").then_some(*LIFETIMES.end())),
            };
        };
        let seconds = seconds.trim().parse().ok().filter(|seconds| LIFETIMES.contains(seconds));
        let message = format!("write a whole number from {} to {}", LIFETIMES.start(), LIFETIMES.end());
        seconds.map(Some).ok_or_else(|| Error::invalid("expires_after.seconds", message))
    }
}

/// Reads `filename*`, which is where .NET puts a name that is not ASCII.
fn encoded_name(field: &multer::Field<'_>) -> Option<String> {
    let disposition = field.headers().get(CONTENT_DISPOSITION)?.to_str().ok()?;
    let value = disposition.split(';').find_map(|parameter| parameter.trim().strip_prefix("filename*="))?;
    let (_charset_and_language, name) = value.rsplit_once('\'')?;
    Some(percent_decode_str(name).decode_utf8().ok()?.into_owned())
}

async fn list(caller: &Caller, uri: &Uri) -> Result<Value, Error> {
    let wanted = paging::paging_within(uri, MAX_LISTED, MAX_LISTED)?;
    let purpose = paging::query_parameter(uri, "purpose");
    let (files, has_more) = caller.services().files(purpose.as_deref(), &wanted).await?;
    Ok(paging::page(files.iter().map(object).collect(), has_more))
}

/// Sends the bytes so that no browser shows them as a page, whatever they are.
async fn download(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    let file = caller.services().file(id).await?;
    let first_part = caller.services().file_part(&file, 0).await?;
    // One part is sent while the next one waits. A download that has begun is never refused memory.
    let budget = caller.new_budget();
    budget.charge(file.bytes.min(2 * first_part.len()))?;
    let (parts, mut response) = response::in_parts("application/octet-stream");
    // By this a client can tell that the file was deleted on its way, or that the store has failed.
    response::set_header(&mut response, "content-length", &file.bytes.to_string());
    let name = utf8_percent_encode(&file.content.filename, ESCAPED_IN_NAME);
    response::set_header(&mut response, "content-disposition", &format!("attachment; filename*=UTF-8''{name}"));
    response::set_header(&mut response, "x-content-type-options", "nosniff");
    response::set_header(&mut response, "content-security-policy", "sandbox");
    let caller = caller.clone();
    tokio::spawn(async move {
        match send_parts(&caller, &file, first_part, &parts).await {
            Ok(()) => parts.closed().await,
            Err(error) => tracing::warn!(outcome = error.kind.code(), "download broken off"),
        }
        drop(budget);
    });
    Ok(response)
}

/// Reads each part only once the client is ready for it.
async fn send_parts(
    caller: &Caller,
    file: &StoredFile,
    first: Bytes,
    parts: &mpsc::Sender<Bytes>,
) -> Result<(), Error> {
    let mut sent = first.len();
    parts.send(first).await.ok();
    while sent < file.bytes
        && let Ok(room) = parts.reserve().await
    {
        let part = caller.services().file_part(file, sent).await?;
        sent += part.len();
        room.send(part);
    }
    Ok(())
}

pub(super) fn object(file: &StoredFile) -> Value {
    json!({
        "id": file.id,
        "object": "file",
        "bytes": file.bytes,
        "created_at": file.id.minted_at(),
        "expires_at": file.expires_at,
        "filename": file.filename,
        "purpose": file.purpose,
        // The SDKs' `wait_for_processing` polls until it sees this.
        "status": "processed",
        "status_details": null,
    })
}

const PURPOSES: [&str; 6] = ["assistants", "batch", "fine-tune", "vision", "user_data", "evals"];
/// From an hour to 30 days, as at OpenAI.
const LIFETIMES: RangeInclusive<u64> = 3600..=2_592_000;
const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const MAX_LISTED: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;
