//! Who a request comes from, and whether it may be served.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use hyper::{HeaderMap, Uri};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::cors;
use super::state::Pools;
use crate::config::{InspectorSettings, TenantSettings};
use crate::model::{Digest, Error, ErrorKind, Retry, Secret, Tenant};
use crate::quota::{Allowance, Pool, Rate, Share};

pub(super) enum Access {
    /// No key is configured, which the configuration allows on loopback only.
    Local(Arc<Account>),
    /// Digests have one length, so comparing them says nothing about a key's.
    Keyed(Vec<(Arc<Account>, Digest)>),
}

/// A tenant, its limits, and what it is using of them.
pub(super) struct Account {
    pub(super) settings: TenantSettings,
    /// Whether there are other tenants, to whom it must leave a part of every pool.
    has_neighbours: bool,
    usage: Usage,
}

#[derive(Clone, Default)]
struct Usage {
    /// Its turns as counted against its own limit.
    turns: Pool,
    rate: Rate,
    /// What it holds of each of the process's pools.
    held: Pools,
}

impl Access {
    /// A tenant that the `earlier` configuration had keeps its usage.
    pub(super) fn new(tenants: &[TenantSettings], earlier: Option<&Self>) -> Self {
        let account = |settings: &TenantSettings| {
            let earlier = earlier.and_then(|earlier| earlier.find(&settings.tenant));
            let usage = earlier.map(|account| account.usage.clone()).unwrap_or_default();
            Arc::new(Account { settings: settings.clone(), has_neighbours: tenants.len() > 1, usage })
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

impl Account {
    /// Returns its right to one of the process's pools.
    pub(super) fn allowance(&self, process: &Pools, pool: fn(&Pools) -> &Pool, limit: usize) -> Allowance {
        let allowance = pool(process).up_to(limit);
        if self.has_neighbours { allowance.shared_fairly(pool(&self.usage.held)) } else { allowance }
    }

    /// A turn that is refused for one limit spends nothing of the other.
    pub(super) fn admit(&self) -> Result<Share, Error> {
        let refusal = |setting: &str, limit: usize, wait| {
            let message = format!("this tenant has reached its {setting} of {limit}");
            Error::new(ErrorKind::RateLimited, message).retry(Retry::After(wait))
        };
        let limit = self.settings.concurrent_turns.map_or(usize::MAX, NonZeroUsize::get);
        let turn = self
            .usage
            .turns
            .up_to(limit)
            .take_one()
            .ok_or_else(|| refusal("concurrent_turns", limit, Duration::from_secs(1)))?;
        if let Some(limit) = self.settings.turns_per_minute {
            self.usage.rate.take_one(limit).map_err(|wait| refusal("turns_per_minute", limit.get() as usize, wait))?;
        }
        Ok(turn)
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
