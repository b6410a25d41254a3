//! Authenticated calls to MaiAgent, and what each of its refusals means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Method, Request, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::backend::{Delivery, Fault, HttpClient, read_body};
use crate::config::{BackendSettings, is_uuid};
use crate::error::{Error, Retry, shortened};

pub(super) struct Api {
    pub(super) client: HttpClient,
    base_url: String,
    url_setting: String,
    key: SecretString,
    key_setting: String,
    authorization: HeaderValue,
}

/// A reply other than 2xx.
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    retry_after: Option<Duration>,
    /// Null unless it was JSON: an HTML error page is of no use to a client.
    body: Value,
}

pub(super) const JSON: &str = "application/json";

impl Api {
    pub(super) fn new(settings: &BackendSettings) -> Result<Self, String> {
        let mut authorization = HeaderValue::try_from(format!("Api-Key {}", settings.key.value.expose_secret()))
            .map_err(|_| format!("the key from {} cannot go in a header", settings.key.setting))?;
        authorization.set_sensitive(true);
        Ok(Self {
            client: HttpClient::new(settings.ca_file.as_deref(), settings.timeouts.connect)?,
            base_url: settings.base_url.clone(),
            url_setting: settings.url_setting.clone(),
            key: settings.key.value.clone(),
            key_setting: settings.key.setting.clone(),
            authorization,
        })
    }

    /// Without the final slash the vendor redirects.
    pub(super) fn url(&self, path: &str) -> String {
        format!("{}/{path}/", self.base_url)
    }

    /// A POST of `body` with its content type, or a GET.
    pub(super) async fn send(
        &self,
        path: &str,
        body: Option<(&str, Vec<u8>)>,
    ) -> Result<Result<Response<Incoming>, Refusal>, Fault> {
        // Django REST framework answers 406 if only text/event-stream is acceptable.
        let request = Request::get(self.url(path)).header(AUTHORIZATION, &self.authorization).header(ACCEPT, "*/*");
        let request = match body {
            Some((kind, bytes)) => request.method(Method::POST).header(CONTENT_TYPE, kind).body(Full::from(bytes)),
            None => request.body(Full::new(Bytes::new())),
        };
        let response = self.client.send(request.map_err(|cause| Fault::refused(Error::internal(cause)))?).await?;
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        let (head, body) = response.into_parts();
        let body = tokio::time::timeout(ERROR_BODY_WAIT, read_body(body, MAX_ERROR_BYTES)).await;
        Ok(Err(Refusal {
            status: head.status,
            retry_after: head.headers.get(RETRY_AFTER).and_then(retry_after),
            body: body.ok().and_then(|body| serde_json::from_slice(&body.ok()?).ok()).unwrap_or_default(),
        }))
    }

    /// `subject` is the setting that names what was asked for, and `conversation` the one that was continued.
    pub(super) fn fault(&self, refusal: &Refusal, subject: &str, conversation: Option<&str>) -> Fault {
        let Self { key_setting, url_setting, .. } = self;
        let status = refusal.status.as_u16();
        let reason = reason(&refusal.body);
        let misconfigured = |code, advice: String| Error::vendor(code, format!("MaiAgent answered {status}; {advice}"));
        let error = match status {
            413 => Error::too_long("MaiAgent found the request too large"),
            400 | 422 if is_about_length(&reason) => {
                Error::too_long("MaiAgent found the message too long").detail(reason)
            }
            400 | 422 => Error::invalid("", "MaiAgent refused the request").coded("vendor_refused").detail(reason),
            429 => Error::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", "MaiAgent is limiting the rate")
                .retry(Retry::After(refusal.retry_after.unwrap_or(Duration::from_secs(1))))
                .detail(reason),
            401 => misconfigured("vendor_key_rejected", format!("check the key in {key_setting}")),
            403 => {
                misconfigured("vendor_key_rejected", format!("check that the key in {key_setting} may use {subject}"))
                    .detail(reason)
            }
            404 => misconfigured("vendor_target_not_found", format!("check {subject} and {url_setting}")),
            300..=399 | 405 => {
                misconfigured("vendor_url_wrong", format!("check {url_setting}; redirects are not followed"))
            }
            _ => Error::vendor("vendor_error", format!("MaiAgent answered {status}")).detail(reason),
        };
        let delivery = match status {
            403 | 404 if conversation.is_some() => Delivery::ThreadLost,
            400 if conversation.is_some() && !refusal.is_about("message") => Delivery::ThreadLost,
            408 | 499.. => Delivery::Unknown,
            _ => Delivery::Refused,
        };
        Fault { error, delivery }
    }

    /// The vendor's words without our key or its ids, which are UUIDs.
    pub(super) fn scrub(&self, text: &str) -> String {
        let text = shortened(&text.replace(self.key.expose_secret(), HIDDEN), 10 * MAX_DETAIL_CHARS);
        let ids = text.split(|c: char| !c.is_ascii_hexdigit() && c != '-').filter(|word| is_uuid(word));
        shortened(&ids.fold(text.clone(), |text, id| text.replace(id, HIDDEN)), MAX_DETAIL_CHARS)
    }
}

impl Refusal {
    /// A plain string under that name is only some server's way to say anything.
    fn is_about(&self, field: &str) -> bool {
        self.body.get(field).is_some_and(|faults| faults.is_object() || faults.is_array())
    }

    pub(super) fn is_about_attachments(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST && self.body.pointer("/message/attachments").is_some()
    }
}

/// Flattens `{"message": {"content": ["Too long."]}}` to `message: content: Too long.`
pub(super) fn reason(body: &Value) -> String {
    let joined = |parts: Vec<String>| parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    match body {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(reason).collect()),
        Value::Object(fields) => {
            joined(fields.iter().map(|(name, value)| format!("{name}: {}", reason(value))).collect())
        }
        other => other.to_string(),
    }
}

fn is_about_length(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    !reason.contains("tools")
        && ["too long", "no more than", "context length", "context window"].iter().any(|words| reason.contains(words))
}

fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    let seconds = text.parse().ok().and_then(|seconds: f64| Duration::try_from_secs_f64(seconds.ceil()).ok());
    seconds.or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
}

const HIDDEN: &str = "[hidden]";
const MAX_DETAIL_CHARS: usize = 500;
const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
