//! The rows by which a replay without ids finds the turn that it goes on from.
//!
//! There is one for each thread that has ended under a key, so counting them shows whether the key is shared.

use super::{Key, Label, Row, Scan, Store, StoreError, StoredRow, parse};
use crate::model::{Digest, Tenant, TurnId};

pub(crate) struct Ending {
    /// The thread's latest turn that ended in this way. `None` if that left neither a thread nor a record.
    pub(crate) turn: Option<TurnId>,
    pub(crate) history: TurnId,
}

impl Ending {
    /// `first_turn` is the one that opened the thread, so that a thread has one row under a key.
    pub(crate) fn row(key: Digest, first_turn: TurnId, turn: Option<TurnId>) -> Row {
        Row::new(Key::ending(first_turn, key), &turn).with_labels([Label::ending(key)])
    }
}

impl Store {
    /// Lists the rows under each key, up to its limit. The newest threads come first.
    pub(crate) async fn find_endings(
        &self,
        tenant: &Tenant,
        keys: impl Iterator<Item = (Digest, usize)>,
    ) -> Result<Vec<Vec<Key>>, StoreError> {
        let scans: Vec<Scan> = keys.map(|(key, limit)| Scan::last(Label::ending(key), limit)).collect();
        self.keys_of_each(tenant, &scans).await
    }

    pub(crate) async fn endings(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Ending>, StoreError> {
        let read = |row: StoredRow| Ok(Ending { turn: parse(&row.value)?, history: row.history });
        self.rows(tenant, keys).await?.into_iter().flatten().map(read).collect()
    }
}
