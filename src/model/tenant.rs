//! Whose data a request may touch.

use std::sync::Arc;

/// The name of a `[tenants]` entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tenant(Arc<str>);

impl Tenant {
    /// Owns everything while no tenant is configured, so that adding a key later loses no history.
    pub(crate) const DEFAULT: &str = "default";

    pub(crate) fn named(name: &str) -> Self {
        Self(name.into())
    }

    /// Owns the rows that are about the store itself. No configuration can name it.
    pub(crate) fn of_store() -> Self {
        Self::named("\0store")
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }
}
