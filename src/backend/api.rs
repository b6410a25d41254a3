//! Authenticated calls to a vendor, and what each of its refusals means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::{Value, json};

use super::Fault;
use super::fault::{is_about_length, rate_limited, reason};
use crate::config::{BackendSettings, Secret};
use crate::error::Error;
use crate::http::{HttpClient, read_body};
use crate::inspector::{Lane, Tap};

pub(super) struct Api {
    pub(super) client: HttpClient,
    pub(super) max_event_bytes: usize,
    manners: Manners,
    base_url: String,
    url_setting: String,
    key_setting: String,
    authorization: Option<HeaderValue>,
}

/// What every call to one vendor has in common.
#[derive(Clone, Copy)]
pub(super) struct Manners {
    /// As errors name it.
    pub(super) vendor: &'static str,
    pub(super) key_scheme: &'static str,
    pub(super) path_end: &'static str,
    pub(super) headers: &'static [(&'static str, &'static str)],
}

impl Manners {
    pub(super) const OPENAI: Self = Self { vendor: "the vendor", key_scheme: "Bearer", path_end: "", headers: &[] };
}

pub(super) type Reply = Result<Response<Incoming>, Refusal>;

/// A reply other than 2xx.
pub(super) struct Refusal {
    pub(super) status: u16,
    retry_after: Option<Duration>,
    /// Null unless it was JSON: an HTML error page is of no use to a client.
    pub(super) body: Value,
}

pub(super) const JSON: &str = "application/json";

impl Api {
    pub(super) fn new(settings: &BackendSettings, manners: Manners) -> Result<Self, String> {
        let authorization = |key: &Secret| {
            let mut header = HeaderValue::try_from(format!("{} {}", manners.key_scheme, key.value.expose_secret()))
                .map_err(|_| format!("the key from {} cannot go in a header", key.setting))?;
            header.set_sensitive(true);
            Ok::<_, String>(header)
        };
        Ok(Self {
            client: HttpClient::new(settings.ca_file.as_deref(), settings.timeouts.connect)?,
            max_event_bytes: settings.max_event_bytes,
            manners,
            base_url: settings.base_url.clone(),
            url_setting: settings.url_setting.clone(),
            key_setting: settings.key.as_ref().map_or("api_key_env, which is not set", |key| &key.setting).to_owned(),
            authorization: settings.key.as_ref().map(authorization).transpose()?,
        })
    }

    pub(super) fn preview(&self, path: &str, body: &impl Serialize) -> Value {
        json!({"method": "POST", "url": self.url(path), "body": body})
    }

    pub(super) async fn get(&self, path: &str) -> Result<Reply, Fault> {
        self.send(self.request(Method::GET, path), Bytes::new()).await
    }

    pub(super) async fn post(&self, path: &str, content_type: &str, body: Vec<u8>) -> Result<Reply, Fault> {
        self.send(self.request(Method::POST, path).header(CONTENT_TYPE, content_type), body.into()).await
    }

    pub(super) async fn post_keyed(&self, path: &str, json: Bytes, idempotency_key: &str) -> Result<Reply, Fault> {
        let request = self.request(Method::POST, path).header(CONTENT_TYPE, JSON);
        self.send(request.header("idempotency-key", idempotency_key), json).await
    }

    /// Succeeds too if there is nothing to delete.
    pub(super) async fn delete(&self, path: &str) -> Result<(), Error> {
        match self.send(self.request(Method::DELETE, path), Bytes::new()).await.map_err(|fault| fault.error)? {
            Ok(_) | Err(Refusal { status: 404, .. }) => Ok(()),
            Err(refusal) => Err(self.fault(&refusal, "deletion").error),
        }
    }

    /// The JSON at a path. `subject` is as for [`Self::fault`].
    pub(super) async fn fetch(&self, path: &str, subject: &str) -> Result<Value, Fault> {
        let response = self.get(path).await?.map_err(|refusal| self.fault(&refusal, subject))?;
        read_json(response).await.map_err(|fault| {
            let message = format!("{}; check {}", fault.error.message, self.url_setting);
            Fault::unknown(Error { message, ..fault.error })
        })
    }

    /// `subject` is the setting that names what was asked for.
    pub(super) fn fault(&self, refusal: &Refusal, subject: &str) -> Fault {
        let Self { key_setting, url_setting, manners: Manners { vendor, .. }, .. } = self;
        let (status, reason) = (refusal.status, reason(&refusal.body));
        let misconfigured = |code, advice: String| Error::vendor(code, format!("{vendor} answered {status}; {advice}"));
        let is_too_long = is_about_length(&reason) || refusal.body["error"]["code"] == "context_length_exceeded";
        let error = match status {
            413 => Error::too_long(format!("{vendor} found the request too large")),
            400 | 422 if is_too_long => Error::too_long(format!("{vendor} found the input too long")).detail(reason),
            400 | 422 => {
                Error::invalid("", format!("{vendor} refused the request")).coded("vendor_refused").detail(reason)
            }
            429 => rate_limited(vendor, refusal.retry_after).detail(reason),
            401 => misconfigured("vendor_key_rejected", format!("check the key in {key_setting}")),
            403 => {
                misconfigured("vendor_key_rejected", format!("check that the key in {key_setting} may use {subject}"))
                    .detail(reason)
            }
            404 => misconfigured("vendor_target_not_found", format!("check {subject} and {url_setting}")),
            300..=399 | 405 => {
                misconfigured("vendor_url_wrong", format!("check {url_setting}; redirects are not followed"))
            }
            _ => Error::vendor("vendor_error", format!("{vendor} answered {status}")).detail(reason),
        };
        let fault = if matches!(status, 408 | 499..) { Fault::unknown(error) } else { Fault::refused(error) };
        Fault { unavailable: matches!(status, 429 | 502..=504 | 529), ..fault }
    }

    pub(super) fn upload_fault(&self, refusal: &Refusal) -> Fault {
        let mut fault = self.fault(refusal, "file uploads");
        fault.error.message.insert_str(0, "while uploading a file, ");
        fault
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}{}", self.base_url, self.manners.path_end)
    }

    fn request(&self, method: Method, path: &str) -> Builder {
        // Django REST framework answers 406 if only text/event-stream is acceptable.
        let request = Request::builder().method(method).uri(self.url(path)).header(ACCEPT, "*/*");
        let request = self.authorization.iter().fold(request, |request, key| request.header(AUTHORIZATION, key));
        let request = crate::telemetry::propagate(request);
        self.manners.headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))
    }

    async fn send(&self, request: Builder, body: Bytes) -> Result<Reply, Fault> {
        let (tap, request) = (Tap::current(), request.body(Full::new(body.clone())).map_err(Error::internal)?);
        let shown = || if body.starts_with(b"{") { body } else { Bytes::new() };
        tap.note(Lane::ToVendor, format_args!("{} {}", request.method(), request.uri().path()), shown);
        let response = self.client.send(request).await?;
        tap.note(Lane::FromVendor, response.status(), String::new);
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        let (head, body) = response.into_parts();
        let body = tokio::time::timeout(ERROR_BODY_WAIT, read_body(body, MAX_ERROR_BYTES)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        tap.note(Lane::FromVendor, "body", || &body);
        Ok(Err(Refusal {
            status: head.status.as_u16(),
            retry_after: head.headers.get(RETRY_AFTER).and_then(retry_after),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        }))
    }
}

pub(super) async fn read_json(response: Response<Incoming>) -> Result<Value, Fault> {
    let body = read_body(response.into_body(), MAX_JSON_BYTES).await.map_err(|_| Fault::cut_short())?;
    Tap::current().note(Lane::FromVendor, "body", || &body);
    serde_json::from_slice(&body).map_err(Fault::unreadable)
}

pub(super) fn storage_fault(status: StatusCode) -> Fault {
    Fault::unknown(Error::vendor("vendor_error", format!("the vendor's file storage answered {status}")))
}

/// A vendor's id, if it is safe to put in a path.
pub(super) fn id(id: &Value) -> Option<&str> {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    id.as_str().filter(|id| (1..=200).contains(&id.len()) && id.bytes().all(is_safe))
}

pub(super) fn idempotency_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    let seconds = text.parse().ok().and_then(|seconds: f64| Duration::try_from_secs_f64(seconds.ceil()).ok());
    seconds.or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
}

const MAX_JSON_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
