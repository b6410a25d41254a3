//! Lets the web pages of the configured origins call the API, and read its answers.

use hyper::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, HeaderValue, ORIGIN,
};
use hyper::{Method, StatusCode};

use super::response::{self, HttpResponse};
use super::{HttpRequest, path_segments};
use crate::model::{Error, ErrorKind};

/// A request that a browser has sent for a page.
pub(super) struct PageRequest {
    origin: HeaderValue,
    /// The headers that a preflight asks for. `None` for any other request.
    wanted_headers: Option<HeaderValue>,
}

impl PageRequest {
    /// Returns `None` for the inspector and the metrics too, which no page of another origin may read.
    pub(super) fn of(request: &HttpRequest) -> Option<Self> {
        let headers = request.headers();
        let origin = headers.get(ORIGIN)?.clone();
        if matches!(path_segments(request.uri()).first(), Some(&("inspect" | "metrics"))) {
            return None;
        }
        let is_preflight = request.method() == Method::OPTIONS && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD);
        let wanted = || headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned().unwrap_or(HeaderValue::from_static(""));
        Some(Self { origin, wanted_headers: is_preflight.then(wanted) })
    }

    pub(super) fn is_preflight(&self) -> bool {
        self.wanted_headers.is_some()
    }

    /// Answers a preflight, which never has a key. Each SDK has headers of its own, so any that it asks for are allowed.
    pub(super) fn preflight(&self, origins: &[String]) -> HttpResponse {
        let Some(wanted) = self.wanted_headers.clone().filter(|_| is_listed(origins, &self.origin)) else {
            let message = "pages of this origin may not call the bridge; add it to cors_origins";
            return response::error(&Error::new(ErrorKind::ForeignOrigin, message));
        };
        let mut response = response::with_body("text/plain", "");
        *response.status_mut() = StatusCode::NO_CONTENT;
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_HEADERS, wanted);
        response::set_header(&mut response, "access-control-allow-methods", "GET, POST, DELETE");
        response::set_header(&mut response, "access-control-max-age", "600");
        // Chromium asks for this before a public page may call a private address.
        response::set_header(&mut response, "access-control-allow-private-network", "true");
        response
    }

    /// Lets the page read the response and its headers, if its origin is listed.
    pub(super) fn allow_reading(self, response: &mut HttpResponse, origins: &[String]) {
        response::set_header(response, "vary", "origin");
        if is_listed(origins, &self.origin) {
            response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, self.origin);
            response::set_header(response, "access-control-expose-headers", "*");
        }
    }
}

pub(super) fn is_listed(origins: &[String], origin: &HeaderValue) -> bool {
    origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
}
