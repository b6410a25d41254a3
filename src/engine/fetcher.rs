//! Downloads files from the hosts that the operator lists, and from no other.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, Uri};

use crate::http::{HttpClient, is_listed, read_body};
use crate::model::{Entry, Error, ErrorKind, Input, quoted};

pub(super) struct Fetcher {
    hosts: Vec<String>,
    client: HttpClient,
}

impl Fetcher {
    pub(super) fn new(hosts: Vec<String>) -> Result<Self, String> {
        Ok(Self { hosts, client: HttpClient::new(None, FETCH_WAIT)? })
    }

    /// Refuses a forbidden URL by its place in the request, before anything is sent.
    pub(super) fn check_input(&self, input: &Input) -> Result<(), Error> {
        for (index, entry) in &input.entries {
            let Entry::Item(item) = entry else { continue };
            for url in item.attachments().filter_map(|attachment| attachment.url.as_deref()) {
                self.allowed(url).map_err(|error| error.within(format!("input[{index}]")))?;
            }
        }
        Ok(())
    }

    /// Parses a URL, and refuses it unless its host is listed.
    fn allowed(&self, url: &str) -> Result<Uri, Error> {
        let uri: Uri = url.parse().map_err(|_| Error::invalid("", "not a URL"))?;
        if is_listed(&self.hosts, &uri) {
            return Ok(uri);
        }
        let authority = uri.authority().map(|authority| authority.as_str().to_ascii_lowercase()).unwrap_or_default();
        let host = quoted(authority.rsplit('@').next().unwrap_or_default());
        let message = format!("files are not fetched from {host}; send a data URL, or add the host to fetch_hosts");
        Err(Error::invalid("", message).with_kind(ErrorKind::UrlNotAllowed))
    }

    pub(super) async fn fetch(&self, url: &str) -> Result<Bytes, Error> {
        let uri = self.allowed(url)?;
        let host = quoted(uri.host().unwrap_or_default());
        let download = async {
            let request = Request::get(uri).body(Full::default()).map_err(|cause| cause.to_string())?;
            let response = self.client.send(request).await.map_err(|_| "the connection failed")?;
            if !response.status().is_success() {
                return Err(format!("it answered {}, and redirects are not followed", response.status().as_u16()));
            }
            let body = read_body(response.into_body(), MAX_FETCHED_BYTES).await;
            body.map_err(|_| format!("the file was cut short, or has more than {MAX_FETCHED_BYTES} bytes"))
        };
        let fetched = tokio::time::timeout(FETCH_WAIT, download)
            .await
            .unwrap_or_else(|_| Err(format!("it took over {FETCH_WAIT:?}")));
        fetched.map_err(|cause| {
            Error::invalid("", format!("cannot fetch a file from {host}: {cause}")).with_kind(ErrorKind::UrlFetchFailed)
        })
    }
}

const FETCH_WAIT: Duration = Duration::from_secs(30);
const MAX_FETCHED_BYTES: usize = 32 << 20;
