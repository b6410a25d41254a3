//! Counts of what is in use. The limit comes with each request, so a reload can change it under load.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::spare::{Spare, Spares};

#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<State>);

#[derive(Default)]
struct State {
    amount: AtomicUsize,
    spares: Spares,
}

/// A pool together with the limit up to which shares may be taken.
#[derive(Clone)]
pub(crate) struct Allowance {
    pool: Pool,
    limit: usize,
    /// What this tenant holds of the pool, if it must leave some to others.
    of_tenant: Option<Pool>,
}

/// A part of a pool, until it is dropped.
pub(crate) struct Share {
    allowance: Allowance,
    amount: usize,
}

impl Pool {
    pub(crate) fn used(&self) -> usize {
        self.0.amount.load(Ordering::Relaxed)
    }

    /// Allows anyone to use the pool up to this limit.
    pub(crate) fn up_to(&self, limit: usize) -> Allowance {
        Allowance { pool: self.clone(), limit, of_tenant: None }
    }
}

impl Allowance {
    /// Limits a tenant to three times what it leaves free. `of_tenant` counts what it holds.
    ///
    /// So one tenant alone gets three quarters of the pool, and there is always room for another.
    pub(crate) fn shared_fairly(self, of_tenant: &Pool) -> Self {
        Self { of_tenant: Some(of_tenant.clone()), ..self }
    }

    pub(crate) fn empty_share(&self) -> Share {
        Share { allowance: self.clone(), amount: 0 }
    }

    pub(crate) fn take_one(&self) -> Option<Share> {
        let mut share = self.empty_share();
        share.grow(1).then_some(share)
    }
}

impl Share {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn limit(&self) -> usize {
        self.allowance.limit
    }

    pub(super) fn keep_while_spare<T: Any + Send + Sync>(&self, value: T) -> Spare<T> {
        self.allowance.pool.0.spares.add(value, self.allowance.of_tenant.clone())
    }

    /// Returns whether there was room, after evicting spare values if necessary.
    pub(crate) fn grow(&mut self, more: usize) -> bool {
        while !self.try_to_grow(more) {
            if !self.allowance.pool.0.spares.evict_for(self.allowance.of_tenant.as_ref()) {
                return false;
            }
        }
        true
    }

    fn try_to_grow(&mut self, more: usize) -> bool {
        let Allowance { pool, limit, of_tenant } = &self.allowance;
        // A tenant's only share may use all that is free, or the largest allowed request might never fit.
        let held = of_tenant.as_ref().map(Pool::used).filter(|held| *held > self.amount);
        let add = |used: usize| {
            let free = limit.checked_sub(used)?.checked_sub(more)?;
            let is_fair = held.is_none_or(|held| held + more <= free.saturating_mul(3));
            is_fair.then_some(used + more)
        };
        if pool.0.amount.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            return false;
        }
        if let Some(of_tenant) = of_tenant {
            of_tenant.0.amount.fetch_add(more, Ordering::Relaxed);
        }
        self.amount += more;
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.allowance.pool.0.amount.fetch_sub(self.amount, Ordering::Relaxed);
        if let Some(of_tenant) = &self.allowance.of_tenant {
            of_tenant.0.amount.fetch_sub(self.amount, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tenant_leaves_a_quarter_of_what_it_found() {
        let pool = Pool::default();
        let fill = || {
            let allowance = pool.up_to(64).shared_fairly(&Pool::default());
            std::iter::from_fn(|| allowance.take_one()).collect::<Vec<_>>()
        };
        let held = [fill(), fill(), fill(), fill(), fill()];
        assert_eq!(held.each_ref().map(Vec::len), [48, 12, 3, 1, 0]);
        drop(held);
        assert_eq!(pool.used(), 0);
    }
}
