//! Keeps something for each person, such as a session, within a bound on their number and their idle time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Digest, Tenant};
use crate::sync::lock;

/// Whose session at a server a turn uses.
#[derive(Clone, Default)]
pub(crate) struct Owner {
    id: Digest,
    /// Whether the request has an id for the person. Otherwise it is the first turn of a history that may never go on.
    is_identified: bool,
    /// The end users whose erasure ends the session.
    end_users: Vec<Digest>,
}

pub(super) struct PerOwner<T>(Mutex<HashMap<Digest, Entry<T>>>);

struct Entry<T> {
    value: Arc<T>,
    end_users: Vec<Digest>,
    /// A session on which no tool was called has no state to lose.
    has_called: bool,
    is_identified: bool,
    used_at: Instant,
}

impl Owner {
    /// `person` stands for an end user, a chat or a history of this tenant.
    pub(crate) fn new(tenant: &Tenant, person: Digest, is_identified: bool, end_users: Vec<Digest>) -> Self {
        Self { id: person.then([tenant.name().as_bytes()]), is_identified, end_users }
    }
}

impl<T: Default> PerOwner<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Returns what the owner has at this server. It `is_for_call` if a tool is about to be called.
    pub(super) fn get(&self, server: Digest, owner: &Owner, is_for_call: bool) -> Arc<T> {
        let key = server.then([owner.id.0.as_slice()]);
        let mut entries = lock(&self.0);
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
            let least_needed =
                entries.iter().min_by_key(|(_, entry)| (entry.has_called, entry.is_identified, entry.used_at));
            if let Some(&least_needed) = least_needed.map(|(key, _)| key) {
                entries.remove(&least_needed);
            }
        }
        let entry = entries.entry(key).or_insert_with(|| Entry {
            value: Arc::default(),
            end_users: Vec::new(),
            has_called: false,
            is_identified: false,
            used_at: Instant::now(),
        });
        if !owner.end_users.is_empty() {
            entry.end_users.clone_from(&owner.end_users);
        }
        entry.has_called |= is_for_call;
        entry.is_identified |= owner.is_identified;
        entry.used_at = Instant::now();
        entry.value.clone()
    }

    pub(super) fn remove_idle(&self, now: Instant) {
        let limit = |entry: &Entry<T>| if entry.has_called { MAX_IDLE } else { MAX_IDLE_WITHOUT_CALL };
        lock(&self.0).retain(|_, entry| now.duration_since(entry.used_at) < limit(entry));
    }

    pub(super) fn remove_end_user(&self, erased: Digest) {
        lock(&self.0).retain(|_, entry| !entry.end_users.contains(&erased));
    }
}

const MAX_ENTRIES: usize = 5000;
const MAX_IDLE: Duration = Duration::from_hours(1);
const MAX_IDLE_WITHOUT_CALL: Duration = Duration::from_mins(5);

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(number: usize) -> Owner {
        Owner { id: Digest::of([number.to_string().as_bytes()]), is_identified: number == 0, end_users: Vec::new() }
    }

    #[test]
    fn an_identified_caller_is_evicted_last_and_expires_after_an_idle_hour() {
        let people = PerOwner::<()>::new();
        let server = Digest::default();
        let kept = Arc::downgrade(&people.get(server, &owner(0), true));
        for number in 1..MAX_ENTRIES + 100 {
            people.get(server, &owner(number), true);
        }
        people.get(server, &owner(1), false);
        assert_eq!((lock(&people.0).len(), kept.strong_count()), (MAX_ENTRIES, 1));

        people.remove_idle(Instant::now() + MAX_IDLE_WITHOUT_CALL);
        assert_eq!((lock(&people.0).len(), kept.strong_count()), (MAX_ENTRIES - 1, 1));

        people.remove_idle(Instant::now() + MAX_IDLE);
        assert_eq!(kept.strong_count(), 0);
    }
}
