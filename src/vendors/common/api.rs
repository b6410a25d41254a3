//! Authenticated calls to a vendor, and what each of its refusals means.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, Uri};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::{Value, json};

use super::refusal::Refusal;
use crate::http::{Failure, HttpClient, read_body};
use crate::model::{Error, ErrorKind, Secret};
use crate::observe::{Direction, Recorder};
use crate::vendors::dialect::ModelList;
use crate::vendors::fault::{Cause, describe, reason};
use crate::vendors::{BackendSettings, Fault, Query, Timeouts};

#[derive(Clone)]
pub(in crate::vendors) struct Api {
    client: HttpClient,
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

/// What a vendor answered, if it answered at all.
pub(in crate::vendors) type HttpReply = Result<Response<Incoming>, Refusal>;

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

    pub(in crate::vendors) async fn get(&self, path: &str) -> Result<HttpReply, Fault> {
        self.send(self.request(Method::GET, path), Bytes::new()).await
    }

    pub(in crate::vendors) async fn post(
        &self,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<HttpReply, Fault> {
        self.send(self.request(Method::POST, path).header(CONTENT_TYPE, content_type), body.into()).await
    }

    /// Posts JSON, and makes a fault of any refusal. `subject` is as for [`Self::fault`].
    pub(in crate::vendors) async fn post_json(
        &self,
        path: &str,
        json: Vec<u8>,
        subject: &str,
    ) -> Result<Response<Incoming>, Fault> {
        self.post(path, JSON, json).await?.map_err(|refusal| self.fault(&refusal, subject))
    }

    pub(in crate::vendors) async fn post_keyed(
        &self,
        path: &str,
        json: Bytes,
        idempotency_key: &str,
    ) -> Result<HttpReply, Fault> {
        let request = self.request(Method::POST, path).header(CONTENT_TYPE, JSON);
        self.send(request.header("idempotency-key", idempotency_key), json).await
    }

    /// Uploads to a presigned URL. The storage is another host, so it gets neither the key nor the operator's headers.
    pub(in crate::vendors) async fn upload_to_storage(
        &self,
        request: Builder,
        content_type: &str,
        body: Bytes,
    ) -> Result<(), Fault> {
        let request = request.header(CONTENT_TYPE, content_type).body(Full::new(body));
        let status = self.client.send(request.map_err(|_| Fault::garbled())?).await?.status();
        if status.is_success() {
            return Ok(());
        }
        let message = format!("the vendor's file storage answered {status}");
        Err(Fault::unknown(Error::vendor(ErrorKind::VendorFailed, message)))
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

    /// Gets the JSON at a path. `subject` is as for [`Self::fault`].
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

    /// Makes the error for a refusal that no client can fix. It names the setting to check, where there is one.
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

    fn connection_fault(&self, mut failure: Failure) -> Fault {
        if failure.is_unsent {
            failure.cause = format!("{}; check {}", failure.cause, self.url_setting);
        }
        failure.into()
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

    async fn send(&self, request: Builder, body: Bytes) -> Result<HttpReply, Fault> {
        let recorder = Recorder::current();
        let request = request.body(Full::new(body.clone())).map_err(Error::internal)?;
        tracing::debug!(method = %request.method(), path = request.uri().path(), bytes = body.len(), "request to the vendor");
        let shown = || if body.starts_with(b"{") { body } else { Bytes::new() };
        recorder.note(Direction::ToVendor, format_args!("{} {}", request.method(), request.uri().path()), shown);
        let response = self.client.send(request).await.map_err(|failure| self.connection_fault(failure))?;
        recorder.note(Direction::FromVendor, response.status(), String::new);
        tracing::debug!(status = response.status().as_u16(), "response from the vendor");
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        Ok(Err(Refusal::read(response).await))
    }
}

pub(in crate::vendors) async fn read_json(response: Response<Incoming>) -> Result<Value, Fault> {
    let body = read_body(response.into_body(), MAX_JSON_BYTES).await.map_err(|cause| Fault::broken(&*cause))?;
    Recorder::current().note(Direction::FromVendor, "body", || &body);
    serde_json::from_slice(&body).map_err(Fault::unreadable)
}

/// Returns a URL's scheme, host and port, in a form that can be compared.
fn origin(url: &str) -> Option<(String, String, u16)> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str()?.to_ascii_lowercase();
    let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?;
    let port = authority.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some((scheme, authority.host().to_ascii_lowercase(), port))
}

const MAX_JSON_BYTES: usize = 16 << 20;
