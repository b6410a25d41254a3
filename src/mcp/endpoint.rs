//! Where an MCP server is, and what every request to it carries.

use std::time::Duration;

use hyper::Uri;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use crate::http::HttpClient;
use crate::model::{Digest, Error, shortened};
use crate::tools::Credentials;

/// Its URL and headers may hold secrets, so it cannot be printed.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) url: String,
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    /// The most that one answer may have as it arrives.
    pub(crate) max_reply_bytes: usize,
    pub(crate) client: HttpClient,
}

impl Endpoint {
    /// Adds a request's credentials. They never replace a header that the configuration sets.
    pub(crate) fn with_credentials(mut self, credentials: &Credentials) -> Result<Self, Error> {
        let mut given = HeaderMap::new();
        for (name, value) in credentials.headers.iter().flatten() {
            given.insert(header_name(name)?, header_value(value).map_err(|error| error.within("headers"))?);
        }
        if let Some(token) = &credentials.authorization {
            let token = token.trim().trim_start_matches("Bearer ");
            let value = header_value(&format!("Bearer {token}")).map_err(|error| error.within("authorization"))?;
            given.insert(AUTHORIZATION, value);
        }
        given.extend(self.headers);
        self.headers = given;
        Ok(self)
    }

    /// Returns the URL's host, which is the only part that may be logged.
    pub(super) fn host(&self) -> Option<String> {
        Some(self.url.parse::<Uri>().ok()?.host()?.to_owned())
    }

    /// Stands for the URL and the headers, which together decide what the server shows.
    pub(crate) fn identity(&self) -> Digest {
        let mut headers: Vec<[&[u8]; 2]> =
            self.headers.iter().map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]).collect();
        headers.sort_unstable();
        Digest::of([self.url.as_bytes()].into_iter().chain(headers.into_iter().flatten()))
    }

    /// Takes the secrets out of a server's words, and keeps them short.
    pub(super) fn scrubbed(&self, words: &str) -> String {
        let in_headers = self.headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let in_query = self.url.split(['?', '&']).skip(1).filter_map(|pair| pair.rsplit('=').next());
        let secrets = in_headers.chain(in_query).filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        shortened(&secrets.fold(words.to_owned(), |words, secret| words.replace(secret, "[hidden]")), 1000)
    }
}

fn header_name(name: &str) -> Result<HeaderName, Error> {
    let name =
        HeaderName::try_from(name.trim()).map_err(|_| Error::invalid("headers", "a header's name is not valid"))?;
    if OWN_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("mcp-") {
        return Err(Error::invalid("headers", format!("the bridge writes the header {name}; remove it")));
    }
    Ok(name)
}

fn header_value(value: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(value.trim()).map_err(|_| Error::invalid("", "write one line of text"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// The headers that decide where a request goes, or how it is framed.
const OWN_HEADERS: [&str; 7] =
    ["accept-encoding", "connection", "content-encoding", "content-length", "host", "transfer-encoding", "upgrade"];
/// Hiding a shorter value would garble ordinary words.
const MIN_SECRET_BYTES: usize = 6;
