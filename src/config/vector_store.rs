//! The `[vector_stores]` tables.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::backend::BackendTable;
use super::source::{Source, defined};
use super::spanned::Spanned;
use super::values;

#[derive(Clone)]
pub(crate) struct VectorStoreSettings {
    pub(crate) backend: String,
    pub(crate) target: String,
    /// Where it was defined, for errors.
    pub(crate) place: String,
}

/// A vendor's knowledge base. Clients call it `vs_` and the table's name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VectorStoreTable {
    /// The name of the `[backends]` table whose vendor keeps it.
    backend: Spanned<String>,
    /// The knowledge base's id at the vendor.
    target: Spanned<String>,
}

impl VectorStoreTable {
    pub(super) fn checked(
        &self,
        name: &Spanned<String>,
        source: &Source<'_>,
        backends: &IndexMap<Spanned<String>, BackendTable>,
    ) -> Result<VectorStoreSettings, String> {
        source.checked(name, values::label)?;
        Ok(VectorStoreSettings {
            backend: source.checked(&self.backend, |name| defined(name, "backends", backends))?,
            target: source.checked(&self.target, |target| values::label(target.trim()))?,
            place: format!("{}: vector_stores.{name}", source.place(name.span())),
        })
    }
}
