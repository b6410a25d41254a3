//! Counts what each tenant uses against its own limits, and against its share of the process's.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::state::Pools;
use crate::config::TenantSettings;
use crate::model::{Error, ErrorKind, Retry};
use crate::quota::{Allowance, Pool, Rate, Share};

/// A tenant, its limits, and what it is using of them.
pub(super) struct Account {
    pub(super) settings: TenantSettings,
    /// Whether there are other tenants, to whom it must leave a part of every pool.
    shares_pools: bool,
    usage: Usage,
}

#[derive(Clone, Default)]
struct Usage {
    /// Its turns as counted against its own limit.
    turns: Pool,
    rate: Rate,
    /// What it holds of each of the process's pools.
    of_pools: Pools,
}

impl Account {
    /// Makes the account of one of `tenant_count` tenants. It keeps the usage that it had before a reload.
    pub(super) fn new(settings: &TenantSettings, tenant_count: usize, earlier: Option<&Self>) -> Self {
        let usage = earlier.map(|account| account.usage.clone()).unwrap_or_default();
        Self { settings: settings.clone(), shares_pools: tenant_count > 1, usage }
    }

    /// Returns its right to one of the process's pools.
    pub(super) fn allowance(&self, process: &Pools, pool: fn(&Pools) -> &Pool, limit: usize) -> Allowance {
        let allowance = pool(process).up_to(limit);
        if self.shares_pools { allowance.shared_fairly(pool(&self.usage.of_pools)) } else { allowance }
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
