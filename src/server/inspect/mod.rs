//! The inspector's page and its data. The page itself holds nothing, so only the data needs the key.

pub(super) mod record;

use hyper::Uri;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};

use super::response::{self, HttpResponse};
use super::state::Serving;
use super::{HttpRequest, access, path_segments};
use crate::model::Error;
use crate::observe::Inspector;

pub(super) async fn answer(serving: &Serving, path: &[&str], request: &HttpRequest) -> Result<HttpResponse, Error> {
    let is_off = || Error::not_found("", "the inspector is off; start the bridge with --inspect, or add [inspector]");
    let settings = serving.inspector.as_ref().ok_or_else(is_off)?;
    let script = SCRIPTS.iter().find(|(name, _)| path == [*name]);
    let mut reply = match (path, script) {
        (_, Some((_, text))) => response::with_body("text/javascript; charset=utf-8", *text),
        ([], _) => response::with_body("text/html; charset=utf-8", include_str!("page.html")),
        (["page.css"], _) => response::with_body("text/css; charset=utf-8", include_str!("page.css")),
        _ => {
            access::admit_inspector(settings, request.headers())?;
            let inspector = serving.engine.observers.inspector.clone();
            let uri = request.uri().clone();
            let is_demo = settings.is_demo;
            // A search may read many megabytes, and must not hold up the streams of this thread.
            let data = tokio::task::spawn_blocking(move || data(&inspector, &uri, is_demo));
            data.await.map_err(Error::internal)??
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

fn data(inspector: &Inspector, uri: &Uri, is_demo: bool) -> Result<HttpResponse, Error> {
    let parameter = |wanted: &str| {
        let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        query.find(|(name, _)| name == wanted).map(|(_, text)| text).unwrap_or_default()
    };
    let data = match path_segments(uri).as_slice() {
        [_, "turns"] => {
            let mut overview = inspector.overview(&parameter("search"), &parameter("chosen"));
            overview["demo"] = is_demo.into();
            Some(overview)
        }
        [_, "turns", id] => inspector.turn(id),
        _ => None,
    };
    Ok(response::json(&data.ok_or_else(|| Error::not_found("", "this is not among the latest turns"))?))
}

const SCRIPTS: [(&str, &str); 9] = [
    ("copy.js", include_str!("copy.js")),
    ("demo.js", include_str!("demo.js")),
    ("dom.js", include_str!("dom.js")),
    ("keys.js", include_str!("keys.js")),
    ("list.js", include_str!("list.js")),
    ("notes.js", include_str!("notes.js")),
    ("page.js", include_str!("page.js")),
    ("text.js", include_str!("text.js")),
    ("turn.js", include_str!("turn.js")),
];

/// Trusted types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
