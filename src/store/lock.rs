//! Locks for the embedded stores. They live in the process, so a crash leaves nothing locked.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Key, Lock};
use crate::model::Tenant;
use crate::sync::lock;

#[derive(Clone, Default)]
pub(super) struct Locks(Arc<Mutex<HashSet<(Tenant, Key)>>>);

impl Locks {
    pub(super) fn acquire(&self, tenant: &Tenant, key: Key) -> Option<Lock> {
        let name = (tenant.clone(), key);
        let is_new = self.held().insert(name.clone());
        is_new.then(|| Box::new(Guard { locks: self.clone(), name }) as Lock)
    }

    pub(super) fn is_held(&self, tenant: &Tenant, key: Key) -> bool {
        self.held().contains(&(tenant.clone(), key))
    }

    fn held(&self) -> MutexGuard<'_, HashSet<(Tenant, Key)>> {
        lock(&self.0)
    }
}

struct Guard {
    locks: Locks,
    name: (Tenant, Key),
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.locks.held().remove(&self.name);
    }
}
