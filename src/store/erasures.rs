//! The numbered list of a tenant's erasures.
//! By it, work that began before an erasure writes nothing after it, on any replica.

use std::time::Duration;

use super::{Commit, Expect, KEYS_AT_ONCE, Key, Label, Row, Store, StoreError, parse};
use crate::model::Tenant;

/// The end users whom some work is for, as of the moment when it began.
#[derive(Clone, Default)]
pub(crate) struct EndUsers {
    labels: Vec<Label>,
    /// How many erasures the tenant had made by then.
    erasures: u32,
}

impl EndUsers {
    pub(crate) fn new(labels: Vec<Label>, erasures: u32) -> Self {
        Self { labels, erasures }
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = Label> + use<'_> {
        self.labels.iter().copied()
    }

    /// Returns these end users, as of the same moment.
    pub(crate) fn with_labels(&self, labels: Vec<Label>) -> Self {
        Self { labels, erasures: self.erasures }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// Returns the expectation that no erasure has been made since, if it matters.
    pub(super) fn expectation(&self) -> Option<(Key, Expect)> {
        (!self.is_empty()).then(|| count_is(self.erasures))
    }
}

impl Store {
    /// Returns how many erasures the tenant has made.
    pub(crate) async fn erasure_count(&self, tenant: &Tenant) -> Result<u32, StoreError> {
        Ok(self.read(tenant, Key::erasure_count()).await?.unwrap_or(0))
    }

    /// Adds an erasure to the list, and returns the new count.
    pub(crate) async fn add_erasure(&self, tenant: &Tenant, end_user: Label) -> Result<u32, StoreError> {
        loop {
            let earlier = self.erasure_count(tenant).await?;
            let count = earlier.saturating_add(1);
            let mut commit = Commit::outside_histories()
                .put(Row::new(Key::erasure_count(), &count).lasting())
                .put(Row { due_in: Some(LISTED_FOR), ..Row::new(Key::erasure(count), &end_user) });
            commit.expects.push(count_is(earlier));
            match self.write(tenant, &commit).await {
                Err(StoreError::Conflict(_)) => {}
                written => return written.map(|()| count),
            }
        }
    }

    /// Lists the end users of the erasures that came after the first `earlier` ones, up to the one with this `count`.
    pub(crate) async fn erased_between(
        &self,
        tenant: &Tenant,
        earlier: u32,
        count: u32,
    ) -> Result<Vec<Label>, StoreError> {
        let keys: Vec<Key> = (earlier..count).map(|before| Key::erasure(before + 1)).collect();
        let mut erased = Vec::new();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            for row in self.rows(tenant, keys).await?.into_iter().flatten() {
                erased.push(parse(&row.value)?);
            }
        }
        Ok(erased)
    }

    /// Returns the same end users as of now, or fails with [`StoreError::Erased`] if one has been erased since.
    pub(crate) async fn unless_erased(&self, tenant: &Tenant, end_users: &EndUsers) -> Result<EndUsers, StoreError> {
        let erasures = self.erasure_count(tenant).await?;
        let erased = self.erased_between(tenant, end_users.erasures, erasures).await?;
        if erased.iter().any(|label| end_users.labels.contains(label)) {
            return Err(StoreError::Erased);
        }
        Ok(EndUsers { erasures, ..end_users.clone() })
    }
}

fn count_is(count: u32) -> (Key, Expect) {
    let expect = if count == 0 { Expect::Absent } else { Expect::Equal(count.to_string().into()) };
    (Key::erasure_count(), expect)
}

/// Longer than any turn or connection lasts.
const LISTED_FOR: Duration = Duration::from_hours(24);
