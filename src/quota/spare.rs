//! Values that are kept between requests only as long as no request needs their memory.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::Pool;
use crate::sync::lock;

/// The spare values of one pool.
#[derive(Clone, Default)]
pub(super) struct Spares(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    /// The oldest comes first.
    by_number: BTreeMap<u64, Entry>,
    next_number: u64,
}

struct Entry {
    /// Dropping it gives its share back.
    _value: Arc<dyn Any + Send + Sync>,
    of_tenant: Option<Pool>,
}

/// A value that may be evicted at any time.
pub(crate) struct Spare<T> {
    value: Weak<T>,
    spares: Spares,
    number: u64,
}

impl Spares {
    pub(super) fn add<T: Any + Send + Sync>(&self, value: T, of_tenant: Option<Pool>) -> Spare<T> {
        let value = Arc::new(value);
        let mut entries = lock(&self.0);
        let number = entries.next_number;
        entries.next_number += 1;
        let spare = Spare { value: Arc::downgrade(&value), spares: self.clone(), number };
        entries.by_number.insert(number, Entry { _value: value, of_tenant });
        spare
    }

    /// Evicts the oldest value that this tenant may displace: its own, or one of a tenant that holds at least as much.
    /// Returns whether there was one.
    pub(super) fn evict_for(&self, of_tenant: Option<&Pool>) -> bool {
        let held = |pool: Option<&Pool>| pool.map_or(0, Pool::used);
        let own = held(of_tenant);
        let mut entries = lock(&self.0);
        let oldest = entries.by_number.iter().find(|(_, entry)| held(entry.of_tenant.as_ref()) >= own);
        let Some((&number, _)) = oldest else { return false };
        entries.by_number.remove(&number);
        true
    }
}

impl<T> Spare<T> {
    pub(crate) fn get(&self) -> Option<Arc<T>> {
        self.value.upgrade()
    }

    pub(crate) fn into_inner(self) -> Option<T> {
        let value = self.get()?;
        drop(self);
        Arc::into_inner(value)
    }
}

impl<T> Drop for Spare<T> {
    fn drop(&mut self) {
        lock(&self.spares.0).by_number.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::memory::Budget;

    #[test]
    fn a_tenant_displaces_only_its_own_values_and_those_of_one_that_holds_more() {
        let pool = Pool::default();
        let [small, large] = [(); 2].map(|()| pool.up_to(100).shared_fairly(&Pool::default()));
        let keep = |allowance, bytes| {
            let budget = Budget::new(allowance);
            budget.charge(bytes).unwrap();
            budget.keep_while_spare(budget.clone())
        };
        let kept = [keep(&small, 10), keep(&large, 30), keep(&large, 30)];
        let remaining = || kept.each_ref().map(|spare| spare.get().is_some());

        let running = Budget::new(&large);
        running.charge(30).unwrap();
        assert_eq!(remaining(), [true, false, true]);
        assert!(running.charge(70).is_err());
        assert_eq!(remaining(), [true, false, false]);
    }
}
