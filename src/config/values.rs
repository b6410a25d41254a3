//! Single settings, checked the same way whether a file, a flag or a variable gave them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use hyper::Uri;
use hyper::http::uri::Authority;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::redis::FORMS;
use super::{RedisAddress, StoreLocation};
use crate::vendors::Query;

/// A time of up to a day, above zero.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Wait(#[serde(deserialize_with = "wait")] pub(super) Duration);

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    // For `localhost`, IPv4 is what every client tries.
    let resolved = text.trim().to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| format!("{text:?} is not an address; write a host and a port, like 127.0.0.1:8080"))
}

/// Returns the address at which this machine reaches a listener.
pub(crate) fn reachable(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}

/// Parses a store's URL. A relative path counts from `directory`.
pub(super) fn store(url: &str, directory: &Path) -> Result<StoreLocation, String> {
    match url.trim().split_once(':').map(|(scheme, rest)| (scheme, rest.strip_prefix("//").unwrap_or(rest))) {
        Some(("memory", "") | ("sqlite", ":memory:")) => Ok(StoreLocation::Memory),
        Some(("sqlite", path)) if path.starts_with('~') => {
            Err("a ~ is not expanded here; write the whole path".to_owned())
        }
        Some(("sqlite", path)) if !path.is_empty() => Ok(StoreLocation::Sqlite(directory.join(path))),
        Some((scheme, _)) if scheme.starts_with("redis") => match RedisAddress::parse(url.trim()) {
            Some(address) => Ok(StoreLocation::Redis(Box::new(address))),
            // The URL is not repeated, since it may hold a password.
            None => Err(format!("write the store as {FORMS}")),
        },
        _ => Err("write the store as sqlite:PATH, memory: or redis://HOST:PORT".to_owned()),
    }
}

/// Checks and completes a backend's base URL, and takes its query off.
///
/// A host alone gets the usual path. A server that has none is named by the whole URL of its route. With no
/// `usual_path`, the URL stays as it was written.
pub(super) fn base_url(whole: &str, usual_path: &str) -> Result<(String, Query), String> {
    let whole = whole.trim();
    let (url, query) = Query::split_from(whole);
    let is_plain =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.authority().is_some_and(has_valid_port);
    if url.contains('@') || whole.contains('#') || !whole.parse().is_ok_and(is_plain) {
        return Err(
            "write an http or https URL with no user or fragment, like https://api.maiagent.ai/api/v1".to_owned()
        );
    }
    if usual_path.is_empty() {
        return Ok((url.to_owned(), query));
    }
    let url = url.trim_end_matches('/');
    if url.contains("/chatbots/") {
        return Err("write only the part before /chatbots/; the chatbot's id is a setting of its own".to_owned());
    }
    if let Some(base) =
        ["/chat/completions", "/responses", "/agents/sessions"].iter().find_map(|route| url.strip_suffix(route))
    {
        return Ok((base.to_owned(), query));
    }
    // A URL that stops partway through the usual path gets the rest of it.
    let path = url.splitn(4, '/').nth(3).map(|path| format!("/{path}")).unwrap_or_default();
    let rest = usual_path.strip_prefix(&path).filter(|rest| rest.starts_with('/'));
    Ok((format!("{url}{}", rest.unwrap_or_default()), query))
}

pub(super) fn host(host: &str) -> Result<String, String> {
    if host.contains(['@', '*']) || !host.parse().is_ok_and(|authority| has_valid_port(&authority)) {
        return Err(format!(
            "{host:?} is not a host; write one exact name, like cdn.example.com or files.internal:8443"
        ));
    }
    Ok(host.to_ascii_lowercase())
}

/// Checks a page's origin, and writes it as a browser does.
pub(super) fn origin(written: &str) -> Result<String, String> {
    let origin = written.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_scheme =
        |scheme: &str| !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let Some((scheme, authority)) =
        origin.split_once("://").filter(|(scheme, rest)| is_scheme(scheme) && host(rest).is_ok())
    else {
        return Err(format!(
            "{written:?} is not an origin; write one exact scheme and host with no path, like http://localhost:5173"
        ));
    };
    let authority = match scheme {
        "http" => authority.trim_end_matches(":80"),
        "https" => authority.trim_end_matches(":443"),
        _ => authority,
    };
    Ok(format!("{scheme}://{authority}"))
}

/// Checks a name or an id that goes into ids, paths and tools' names.
pub(crate) fn label(label: &str) -> Result<String, String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !(1..=64).contains(&label.len()) || !label.bytes().all(is_legal) {
        return Err("write 1 to 64 letters, digits, - and _".to_owned());
    }
    Ok(label.to_owned())
}

fn has_valid_port(authority: &Authority) -> bool {
    !authority.host().is_empty() && (authority.port_u16().is_some() || authority.as_str() == authority.host())
}

pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let size =
        ByteSize::deserialize(deserializer).ok().filter(|size| (ByteSize::kib(1)..=ByteSize::gib(64)).contains(size));
    let size = size.and_then(|size| usize::try_from(size.as_u64()).ok());
    size.ok_or_else(|| D::Error::custom("write a size from \"1KiB\" to \"64GiB\" with its unit, like \"32MiB\""))
}

pub(super) fn count<'de, D: Deserializer<'de>, const MAX: usize>(deserializer: D) -> Result<usize, D::Error> {
    let count = usize::deserialize(deserializer).ok().filter(|count| (1..=MAX).contains(count));
    count.ok_or_else(|| D::Error::custom(format!("write a whole number from 1 to {MAX}")))
}

/// Reads a time of up to a day, which may be zero.
pub(super) fn pause<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let pause = humantime_serde::deserialize(deserializer).ok().filter(|pause| *pause <= MAX_WAIT);
    pause.ok_or_else(|| D::Error::custom("write a time from \"0s\" to \"24h\" with its unit"))
}

/// Reads a time of up to a day, which must be above zero.
pub(super) fn wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let wait = duration(deserializer)?;
    if wait > MAX_WAIT { Err(D::Error::custom("a wait may last at most \"24h\"")) } else { Ok(wait) }
}

/// Reads any time above zero.
pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration = humantime_serde::deserialize(deserializer).ok().filter(|duration: &Duration| !duration.is_zero());
    duration
        .ok_or_else(|| D::Error::custom("write a time above zero with its unit, like \"500ms\", \"30s\" or \"30d\""))
}

const MAX_WAIT: Duration = Duration::from_hours(24);
