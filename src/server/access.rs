//! Who a request comes from, and whether it may be served.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use hyper::{HeaderMap, StatusCode, Uri};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use crate::config::Secret;
use crate::digest::Digest;
use crate::error::Error;
use crate::id::Tenant;

pub(super) enum Access {
    /// No key is configured, which the configuration allows on loopback only.
    Local(Tenant),
    /// Digests have one length, so comparing them says nothing about a key's.
    Keyed(Vec<(Tenant, Digest)>),
}

impl Access {
    pub(super) fn new(tenants: &[(Tenant, Secret)]) -> Self {
        if tenants.is_empty() {
            return Self::Local(Tenant::named(Tenant::DEFAULT));
        }
        let digest = |key: &Secret| Digest::of([key.value.expose_secret().as_bytes()]);
        Self::Keyed(tenants.iter().map(|(tenant, key)| (tenant.clone(), digest(key))).collect())
    }

    pub(super) fn tenant(&self, headers: &HeaderMap) -> Result<Tenant, Error> {
        match self {
            // A web page can reach loopback, directly or by rebinding its name, but it cannot hide either header.
            Self::Local(tenant) => match [HOST, ORIGIN].into_iter().find(|name| !is_local(headers, name)) {
                None => Ok(tenant.clone()),
                Some(name) => Err(Error::new(
                    StatusCode::FORBIDDEN,
                    "foreign_origin",
                    format!(
                        "without a key the bridge serves only localhost, and the {name} header names another site; set BRIDGE_API_KEY"
                    ),
                )),
            },
            Self::Keyed(tenants) => {
                let presented = Digest::of([bearer(headers).unwrap_or_default().as_bytes()]);
                let found = tenants.iter().find(|(_, key)| key.0.ct_eq(&presented.0).into());
                found.map(|(tenant, _)| tenant.clone()).ok_or_else(|| {
                    let message = "send one of the bridge's own keys, not the vendor's, as Authorization: Bearer KEY";
                    Error::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
                })
            }
        }
    }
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
