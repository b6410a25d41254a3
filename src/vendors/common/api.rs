//! Authenticated calls to a vendor, and what each of its refusals means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode, Uri};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::{Value, json};

use crate::http::{HttpClient, read_body};
use crate::model::{Error, ErrorKind, Secret};
use crate::observe::{Direction, Recorder};
use crate::vendors::dialect::ModelList;
use crate::vendors::fault::{Cause, describe, reason};
use crate::vendors::{BackendSettings, Fault, Query, Timeouts};

#[derive(Clone)]
pub(in crate::vendors) struct Api {
    pub(in crate::vendors) client: HttpClient,
    pub(in crate::vendors) max_event_bytes: usize,
    conventions: HttpConventions,
    base_url: String,
    query: Query,
    url_setting: String,
    key_setting: String,
    key: Option<Secret>,
    /// Those of the vendor's conventions, the key's, and the operator's.
    headers: HeaderMap,
    secrets: Vec<Secret>,
}

/// What every call to one vendor has in common.
#[derive(Clone, Copy)]
pub(in crate::vendors) struct HttpConventions {
    /// As errors name it.
    pub(in crate::vendors) vendor: &'static str,
    pub(in crate::vendors) key_scheme: &'static str,
    pub(in crate::vendors) path_end: &'static str,
    pub(in crate::vendors) headers: &'static [(&'static str, &'static str)],
}

impl HttpConventions {
    pub(in crate::vendors) const OPENAI: Self =
        Self { vendor: "the vendor", key_scheme: "Bearer", path_end: "", headers: &[] };
}

pub(in crate::vendors) type Reply = Result<Response<Incoming>, Refusal>;

/// A reply other than 2xx.
pub(in crate::vendors) struct Refusal {
    pub(in crate::vendors) status: u16,
    retry_after: Option<Duration>,
    /// JSON, or plain text as a string. An HTML error page is of no use to a client, and gives null.
    pub(in crate::vendors) body: Value,
}

pub(in crate::vendors) const JSON: &str = "application/json";

impl Api {
    pub(in crate::vendors) fn new(settings: &BackendSettings, conventions: HttpConventions) -> Result<Self, String> {
        Self::with_key_header(settings, conventions, None)
    }

    /// `usual_header` takes the bare key, unless the settings name another header for it.
    pub(in crate::vendors) fn with_key_header(
        settings: &BackendSettings,
        conventions: HttpConventions,
        usual_header: Option<&str>,
    ) -> Result<Self, String> {
        let credential = settings.key.as_ref().or(settings.header_secrets.first());
        let Timeouts { connect, keep_alive, .. } = settings.timeouts;
        let mut api = Self {
            client: HttpClient::with_keep_alive(settings.ca_file.as_deref(), connect, keep_alive)?,
            max_event_bytes: settings.max_event_bytes,
            conventions,
            base_url: settings.base_url.clone(),
            query: settings.query.clone(),
            url_setting: settings.url_setting.clone(),
            key_setting: credential.map_or("api_key_env, which is not set", |key| &key.setting).to_owned(),
            key: settings.key.clone(),
            headers: HeaderMap::new(),
            secrets: settings.secrets(),
        };
        // Django REST framework answers 406 if only text/event-stream is acceptable.
        api.set_header(ACCEPT.as_str(), "*/*")?;
        for (name, value) in conventions.headers {
            api.set_header(name, value)?;
        }
        api.set_key_header(settings.dialect.api_key_header.as_deref().or(usual_header))?;
        api.headers.extend(settings.headers.clone());
        Ok(api)
    }

    /// Makes a copy for the server's list of models, which may have its own address and headers.
    pub(super) fn for_model_list(&self, list: &ModelList) -> Result<Self, String> {
        let mut api = self.clone();
        if let Some(end) = list.above.as_ref().and_then(|part| self.base_url.find(part)) {
            api.base_url.truncate(end);
        }
        for (name, value) in list.headers.iter().filter(|(name, _)| !self.headers.contains_key(*name)) {
            api.set_header(name, value)?;
        }
        if let Some(name) = &list.api_key_header {
            api.set_key_header(Some(name))?;
        }
        Ok(api)
    }

    /// Makes a copy for another URL. Returns `None` if that is at another origin, which must not get the key.
    pub(in crate::vendors) fn at_same_origin(&self, url: &str) -> Option<Self> {
        let url = url.split(['?', '#']).next()?;
        (origin(url)? == origin(&self.base_url)?).then(|| Self { base_url: url.to_owned(), ..self.clone() })
    }

    pub(in crate::vendors) fn base_url(&self) -> &str {
        &self.base_url
    }

    pub(in crate::vendors) fn url_setting(&self) -> &str {
        &self.url_setting
    }

    /// Puts the key, if there is one, bare in the named header, or else in `Authorization` after its scheme.
    fn set_key_header(&mut self, name: Option<&str>) -> Result<(), String> {
        let Some(key) = self.key.clone() else { return Ok(()) };
        let key = key.value.expose_secret();
        match name {
            Some(name) => self.set_header(name, key),
            None => self.set_header(AUTHORIZATION.as_str(), &format!("{} {key}", self.conventions.key_scheme)),
        }
    }

    pub(in crate::vendors) fn set_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = HeaderName::try_from(name).map_err(|cause| cause.to_string())?;
        let mut value = HeaderValue::try_from(value).map_err(|_| format!("the header {name} cannot take its value"))?;
        value.set_sensitive(name != ACCEPT);
        self.headers.insert(name, value);
        Ok(())
    }

    pub(in crate::vendors) fn preview(&self, path: &str, body: &impl Serialize) -> Value {
        json!({"method": "POST", "url": self.url(path, &self.query.hidden()), "body": body})
    }

    pub(in crate::vendors) async fn get(&self, path: &str) -> Result<Reply, Fault> {
        self.send(self.request(Method::GET, path), Bytes::new()).await
    }

    pub(in crate::vendors) async fn post(&self, path: &str, content_type: &str, body: Vec<u8>) -> Result<Reply, Fault> {
        self.send(self.request(Method::POST, path).header(CONTENT_TYPE, content_type), body.into()).await
    }

    pub(in crate::vendors) async fn post_keyed(
        &self,
        path: &str,
        json: Bytes,
        idempotency_key: &str,
    ) -> Result<Reply, Fault> {
        let request = self.request(Method::POST, path).header(CONTENT_TYPE, JSON);
        self.send(request.header("idempotency-key", idempotency_key), json).await
    }

    /// Succeeds too if there is nothing to delete.
    pub(in crate::vendors) async fn delete(&self, path: &str) -> Result<(), Error> {
        self.send_deletion(self.request(Method::DELETE, path), Bytes::new()).await
    }

    /// Does the same for a vendor that wants a JSON body with it.
    pub(in crate::vendors) async fn delete_with(&self, path: &str, json: Vec<u8>) -> Result<(), Error> {
        self.send_deletion(self.request(Method::DELETE, path).header(CONTENT_TYPE, JSON), json.into()).await
    }

    async fn send_deletion(&self, request: Builder, body: Bytes) -> Result<(), Error> {
        match self.send(request, body).await.map_err(|fault| fault.error)? {
            Ok(_) | Err(Refusal { status: 404, .. }) => Ok(()),
            Err(refusal) => Err(self.fault(&refusal, "deletion").error),
        }
    }

    /// The JSON at a path. `subject` is as for [`Self::fault`].
    pub(in crate::vendors) async fn fetch(&self, path: &str, subject: &str) -> Result<Value, Fault> {
        let response = self.get(path).await?.map_err(|refusal| self.fault(&refusal, subject))?;
        read_json(response).await.map_err(|fault| {
            let message = format!("{}; check {}", fault.error.message, self.url_setting);
            Fault::unknown(Error { message, ..fault.error })
        })
    }

    /// Makes the fault that a refusal stands for. `subject` is the setting that names what was asked for.
    pub(in crate::vendors) fn fault(&self, refusal: &Refusal, subject: &str) -> Fault {
        let cause = Cause::of_refusal(refusal.status, &refusal.body);
        let described = describe(cause, self.conventions.vendor, refusal.retry_after);
        let mut error = described.unwrap_or_else(|| self.operators_error(cause, refusal.status, subject));
        // Servers quote a part of the key that they reject.
        if cause != Cause::KeyRejected {
            error = error.detail(reason(&refusal.body));
        }
        let fault = match refusal.status {
            // The message may have arrived.
            408 | 499.. => Fault::unknown(error),
            _ if cause == Cause::Overloaded => Fault::refused(error).retryable(),
            _ => Fault::refused(error),
        };
        Fault { retry_after: refusal.retry_after, ..fault }.scrubbed(&self.secrets)
    }

    /// Makes the error for a refusal that no client can mend. It names the setting to check, where there is one.
    fn operators_error(&self, cause: Cause, status: u16, subject: &str) -> Error {
        let Self { key_setting, url_setting, .. } = self;
        let answered = format!("{} answered {status}", self.conventions.vendor);
        let (kind, advice) = match cause {
            Cause::KeyRejected => (ErrorKind::VendorKeyRejected, format!("the key in {key_setting}")),
            Cause::Forbidden => {
                (ErrorKind::VendorKeyRejected, format!("that the key in {key_setting} may use {subject}"))
            }
            Cause::NotFound if subject == url_setting => (ErrorKind::VendorUrlWrong, url_setting.clone()),
            Cause::NotFound => (ErrorKind::VendorTargetNotFound, format!("{subject} and {url_setting}")),
            Cause::WrongUrl => (ErrorKind::VendorUrlWrong, format!("{url_setting}; redirects are not followed")),
            _ => return Error::vendor(ErrorKind::VendorFailed, answered),
        };
        Error::vendor(kind, format!("{answered}; check {advice}"))
    }

    pub(in crate::vendors) fn upload_fault(&self, refusal: &Refusal) -> Fault {
        let mut fault = self.fault(refusal, "file uploads");
        fault.error.message.insert_str(0, "while uploading a file, ");
        fault
    }

    /// Writes the URL of a path, which may have a query of its own. The empty path is the base URL itself.
    fn url(&self, path: &str, base_query: &str) -> String {
        let (path, own_query) = path.split_once('?').unwrap_or((path, ""));
        let url = match path {
            "" => self.base_url.clone(),
            _ => format!("{}/{path}{}", self.base_url, self.conventions.path_end),
        };
        match (base_query, own_query) {
            ("", "") => url,
            (query, "") | ("", query) => format!("{url}?{query}"),
            _ => format!("{url}?{base_query}&{own_query}"),
        }
    }

    fn request(&self, method: Method, path: &str) -> Builder {
        let mut request = Request::builder().method(method).uri(self.url(path, self.query.expose()));
        if let Some(headers) = request.headers_mut() {
            headers.clone_from(&self.headers);
        }
        crate::observe::propagate(request)
    }

    async fn send(&self, request: Builder, body: Bytes) -> Result<Reply, Fault> {
        let recorder = Recorder::current();
        let request = request.body(Full::new(body.clone())).map_err(Error::internal)?;
        tracing::debug!(method = %request.method(), path = request.uri().path(), bytes = body.len(), "request to the vendor");
        let shown = || if body.starts_with(b"{") { body } else { Bytes::new() };
        recorder.note(Direction::ToVendor, format_args!("{} {}", request.method(), request.uri().path()), shown);
        let response = self.client.send(request).await?;
        recorder.note(Direction::FromVendor, response.status(), String::new);
        tracing::debug!(status = response.status().as_u16(), "response from the vendor");
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        let (head, body) = response.into_parts();
        let body = tokio::time::timeout(ERROR_BODY_WAIT, read_body(body, MAX_ERROR_BYTES)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        recorder.note(Direction::FromVendor, "body", || &body);
        Ok(Err(Refusal {
            status: head.status.as_u16(),
            retry_after: retry_after(&head.headers),
            body: error_body(&body),
        }))
    }
}

pub(in crate::vendors) async fn read_json(response: Response<Incoming>) -> Result<Value, Fault> {
    let body = read_body(response.into_body(), MAX_JSON_BYTES).await.map_err(|cause| Fault::broken(&*cause))?;
    Recorder::current().note(Direction::FromVendor, "body", || &body);
    serde_json::from_slice(&body).map_err(Fault::unreadable)
}

pub(in crate::vendors) fn storage_fault(status: StatusCode) -> Fault {
    Fault::unknown(Error::vendor(ErrorKind::VendorFailed, format!("the vendor's file storage answered {status}")))
}

/// A vendor's id, if it is safe to put in a path.
pub(in crate::vendors) fn id(id: &Value) -> Option<&str> {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    id.as_str().filter(|id| (1..=200).contains(&id.len()) && id.bytes().all(is_safe))
}

pub(in crate::vendors) fn idempotency_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Makes a random UUID of version 4.
pub(in crate::vendors) fn uuid() -> String {
    let [first, last]: [u64; 2] = rand::random();
    let version = (first & 0x0fff) | 0x4000;
    let variant = ((last >> 48) & 0x3fff) | 0x8000;
    let node = last & 0xffff_ffff_ffff;
    format!("{:08x}-{:04x}-{version:04x}-{variant:04x}-{node:012x}", first >> 32, (first >> 16) & 0xffff)
}

/// Returns a URL's scheme, host and port, in a form that can be compared.
fn origin(url: &str) -> Option<(String, String, u16)> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str()?.to_ascii_lowercase();
    let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?;
    let port = authority.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some((scheme, authority.host().to_ascii_lowercase(), port))
}

/// Reads the body of a refusal. A server that was asked for a stream may send it as one event.
fn error_body(body: &[u8]) -> Value {
    let text = String::from_utf8_lossy(body);
    let text = text.trim();
    let event = text.lines().find_map(|line| line.strip_prefix("data:"));
    match serde_json::from_str(event.unwrap_or(text)) {
        Ok(json) => json,
        Err(_) if text.contains('<') => Value::Null,
        Err(_) => text.into(),
    }
}

/// Reads how long the vendor asks us to wait. Azure may say so in milliseconds alone.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let whole_seconds = |seconds: f64| Duration::try_from_secs_f64(seconds.ceil()).ok();
    let Some(text) = header("retry-after") else {
        return whole_seconds(header("retry-after-ms")?.parse::<f64>().ok()? / 1000.0);
    };
    match text.parse() {
        Ok(seconds) => whole_seconds(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

const MAX_JSON_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
