//! The inspector's page and its data. The page itself holds nothing, so only the data needs the key.

pub(super) mod record;

use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use serde_json::json;

use super::response::{self, HttpResponse};
use super::state::Serving;
use super::{HttpRequest, access};
use crate::model::Error;

pub(super) fn answer(serving: &Serving, path: &[&str], request: &HttpRequest) -> Result<HttpResponse, Error> {
    let is_off = || Error::not_found("", "the inspector is off; start the bridge with --inspect, or add [inspector]");
    let settings = serving.inspector.as_ref().ok_or_else(is_off)?;
    let inspector = &serving.engine.observers.inspector;
    let script = |text: &'static str| response::with_body("text/javascript; charset=utf-8", text);
    let mut reply = match path {
        [] => response::with_body("text/html; charset=utf-8", include_str!("page.html")),
        ["page.css"] => response::with_body("text/css; charset=utf-8", include_str!("page.css")),
        ["page.js"] => script(include_str!("page.js")),
        ["list.js"] => script(include_str!("list.js")),
        ["turn.js"] => script(include_str!("turn.js")),
        ["dom.js"] => script(include_str!("dom.js")),
        ["demo.js"] => script(include_str!("demo.js")),
        data => {
            access::admit_inspector(settings, request.headers())?;
            let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            let search = query.find(|(name, _)| name == "search").map(|(_, text)| text).unwrap_or_default();
            let data = match data {
                ["turns"] => Some(json!({"demo": settings.is_demo, "turns": inspector.turns(&search)})),
                ["turns", id] => inspector.turn(id),
                _ => None,
            };
            response::json(&data.ok_or_else(|| Error::not_found("", "this is not among the latest turns"))?)
        }
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(reply)
}

/// Trusted types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
