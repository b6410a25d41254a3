//! How the store's size is divided among tenants, and whose histories are evicted when it is used up.

use std::collections::HashMap;

use super::storage::Sizes;
use crate::config::TenantSettings;
use crate::model::Tenant;

pub(super) struct Shares {
    pub(super) max_size: Option<u64>,
    /// Each configured tenant, with its own `max_size` if it has one.
    caps: HashMap<Tenant, Option<u64>>,
    /// The share of each tenant that has none. It may use more while the store has room.
    even_share: Option<u64>,
}

impl Shares {
    pub(super) fn new(max_size: Option<u64>, tenants: &[TenantSettings]) -> Self {
        let mut caps: HashMap<_, _> =
            tenants.iter().map(|settings| (settings.tenant.clone(), settings.max_size)).collect();
        if caps.is_empty() {
            caps.insert(Tenant::named(Tenant::DEFAULT), None);
        }
        let reserved = caps.values().flatten().fold(0, |sum, cap| cap.saturating_add(sum));
        let uncapped = caps.values().filter(|cap| cap.is_none()).count().max(1);
        let even_share = max_size.map(|max_size| max_size.saturating_sub(reserved) / uncapped as u64);
        Self { max_size, caps, even_share }
    }

    pub(super) fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.caps.keys()
    }

    pub(super) fn has_limits(&self) -> bool {
        self.max_size.is_some() || self.caps.values().any(Option::is_some)
    }

    pub(super) fn has_own_limit(&self, tenant: &Tenant) -> bool {
        self.caps.get(tenant).is_some_and(Option::is_some)
    }

    /// Returns `None` if no limit applies to the tenant.
    pub(super) fn of(&self, tenant: &Tenant) -> Option<u64> {
        self.caps.get(tenant).copied().flatten().or(self.even_share)
    }

    /// `max_size` is the store's limit for now, which an upgrade may have raised.
    pub(super) fn is_exceeded(&self, max_size: Option<u64>, sizes: &Sizes) -> bool {
        max_size.is_some_and(|max_size| sizes.total() > max_size)
            || sizes.tenants.iter().any(|(tenant, usage)| self.over_cap(tenant, usage.content) > 0)
    }

    /// Lists the tenants that must lose histories, each with a number of bytes. The first is furthest over its share.
    pub(super) fn excesses(&self, max_size: Option<u64>, sizes: &Sizes) -> Vec<(Tenant, u64)> {
        let total = sizes.total();
        let over_store = max_size.map_or(0, |max_size| total.saturating_sub(max_size));
        // A store may take more room than the estimates add up to, and each tenant has its part in that.
        let scale = total as f64 / sizes.sum_of_tenants().max(1) as f64;
        let mut excesses = Vec::new();
        for (tenant, usage) in &sizes.tenants {
            let size = usage.content;
            let share = self.of(tenant).filter(|_| self.caps.contains_key(tenant)).unwrap_or(0);
            let over_share = ((size as f64 * scale).ceil() as u64).saturating_sub(share);
            let excess = over_share.min(over_store).max(self.over_cap(tenant, size));
            if excess > 0 {
                excesses.push((over_share, tenant.clone(), excess));
            }
        }
        excesses.sort_by_key(|(over_share, ..)| std::cmp::Reverse(*over_share));
        excesses.into_iter().map(|(_, tenant, excess)| (tenant, excess)).collect()
    }

    fn over_cap(&self, tenant: &Tenant, size: u64) -> u64 {
        self.caps.get(tenant).copied().flatten().map_or(0, |cap| size.saturating_sub(cap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::state::StoredBytes;

    #[test]
    fn only_a_tenant_over_its_cap_or_over_its_share_of_a_full_store_loses_histories() {
        let capped = TenantSettings { max_size: Some(200), ..TenantSettings::unrestricted("capped") };
        let shares =
            Shares::new(Some(1000), &[capped, TenantSettings::unrestricted("a"), TenantSettings::unrestricted("b")]);
        let usage = |content| StoredBytes { content, ..StoredBytes::default() };
        let excesses = |sizes: &[(&str, u64)], measured| {
            let tenants = sizes.iter().map(|(name, size)| (Tenant::named(name), usage(*size))).collect();
            let excesses = shares.excesses(Some(1000), &Sizes { tenants, measured });
            excesses.iter().map(|(tenant, bytes)| format!("{} {bytes}", tenant.name())).collect::<Vec<_>>()
        };
        assert_eq!(excesses(&[("a", 900), ("b", 100)], None), [""; 0]);
        assert_eq!(excesses(&[("a", 900), ("b", 150)], None), ["a 50"]);
        assert_eq!(excesses(&[("a", 450), ("b", 600)], None), ["b 50", "a 50"]);
        assert_eq!(excesses(&[("a", 10), ("capped", 230)], None), ["capped 30"]);
        assert_eq!(excesses(&[("a", 400), ("b", 400), ("removed", 210)], None), ["removed 10"]);
        assert_eq!(excesses(&[("a", 450), ("b", 100)], Some(1100)), ["a 100"]);
    }
}
