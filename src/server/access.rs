//! Finds the tenant of a request by its key, and admits only local requests where no key is configured.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use hyper::{HeaderMap, Uri};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::account::Account;
use super::cors;
use crate::config::{InspectorSettings, TenantSettings};
use crate::model::{Digest, Error, ErrorKind, Secret, Tenant};

pub(super) enum Access {
    /// No key is configured, which the configuration allows on loopback only.
    Local(Arc<Account>),
    /// Digests have one length, so comparing them says nothing about a key's.
    Keyed(Vec<(Arc<Account>, Digest)>),
}

impl Access {
    /// A tenant that the `earlier` configuration had keeps its usage.
    pub(super) fn new(tenants: &[TenantSettings], earlier: Option<&Self>) -> Self {
        let account = |settings: &TenantSettings| {
            let earlier = earlier.and_then(|earlier| earlier.find(&settings.tenant));
            Arc::new(Account::new(settings, tenants.len(), earlier.map(Arc::as_ref)))
        };
        if tenants.is_empty() {
            return Self::Local(account(&TenantSettings::unrestricted(Tenant::DEFAULT)));
        }
        let keys = tenants.iter().flat_map(|settings| {
            let digests = settings.keys.iter().map(digest);
            std::iter::repeat(account(settings)).zip(digests)
        });
        Self::Keyed(keys.collect())
    }

    fn find(&self, tenant: &Tenant) -> Option<&Arc<Account>> {
        let Self::Keyed(keys) = self else { return None };
        keys.iter().map(|(account, _)| account).find(|account| account.settings.tenant == *tenant)
    }

    pub(super) fn account(&self, headers: &HeaderMap, cors_origins: &[String]) -> Result<Arc<Account>, Error> {
        match self {
            Self::Local(account) => require_local(headers, cors_origins).map(|()| account.clone()),
            Self::Keyed(tenants) => {
                let find = |presented: Digest| tenants.iter().find(|(_, key)| key.0.ct_eq(&presented.0).into());
                let found = presented(headers).find_map(find);
                found.map(|(account, _)| account.clone()).ok_or_else(|| {
                    let message = "send one of the bridge's own keys, not the vendor's, as Authorization: Bearer KEY or in x-api-key";
                    Error::new(ErrorKind::InvalidApiKey, message)
                })
            }
        }
    }
}

pub(super) fn admit_inspector(settings: &InspectorSettings, headers: &HeaderMap) -> Result<(), Error> {
    match &settings.key {
        None => require_local(headers, &[]),
        Some(key) if presented(headers).any(|presented| digest(key).0.ct_eq(&presented.0).into()) => Ok(()),
        Some(_) => Err(Error::new(ErrorKind::InvalidApiKey, "send the inspector's own key")),
    }
}

/// A web page can reach loopback, directly or by rebinding its name, but it cannot hide either header.
fn require_local(headers: &HeaderMap, cors_origins: &[String]) -> Result<(), Error> {
    let is_listed = headers.get(ORIGIN).is_some_and(|origin| cors::is_listed(cors_origins, origin));
    let is_foreign = |name: &HeaderName| !is_local(headers, name) && (name == HOST || !is_listed);
    [HOST, ORIGIN].into_iter().find(is_foreign).map_or(Ok(()), |name| {
        let cause = format!("without a key the bridge serves only localhost, and the {name} header names another site");
        Err(Error::new(ErrorKind::ForeignOrigin, format!("{cause}; set BRIDGE_API_KEY")))
    })
}

fn digest(key: &Secret) -> Digest {
    Digest::of([key.value.expose_secret().as_bytes()])
}

/// Lists the request's keys. A client that sends its key in one header may put a placeholder in another.
fn presented(headers: &HeaderMap) -> impl Iterator<Item = Digest> {
    let bare = ["api-key", "x-api-key"].into_iter().filter_map(|name| Some(headers.get(name)?.as_bytes().trim_ascii()));
    bearer(headers).map(str::as_bytes).into_iter().chain(bare).map(|key| Digest::of([key]))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(key.trim())
}

fn is_local(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.get_all(name).iter().all(|value| {
        let uri = Uri::try_from(value.as_bytes()).unwrap_or_default();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
