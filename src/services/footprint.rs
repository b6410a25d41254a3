//! Finds all that a tenant has stored for one end user. Erasing and exporting both start here, so they agree.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::Services;
use crate::model::{ConversationId, TurnId};
use crate::store::{Deletion, Key, Kind, Label, Lease, Record, Remote, StoreError, Thread, parse};

/// It holds ids, and no content.
#[derive(Default)]
pub(super) struct Footprint {
    /// The background responses that have logs.
    pub(super) jobs: Vec<TurnId>,
    /// The person's turns and all that build on them, each with its parent. Children come before their parents.
    pub(super) turns: IndexMap<TurnId, Option<TurnId>>,
    pub(super) conversations: Vec<FoundConversation>,
    /// What vendors keep, by [`Remote::key`].
    pub(super) remotes: IndexMap<Key, RemoteRows>,
    /// The threads among those rows that have a sealed log of their messages.
    pub(super) threads_with_logs: HashSet<Key>,
    /// The rows that no other depends on.
    pub(super) rows: Vec<Key>,
}

/// Something that a vendor keeps, with the keys of all the rows that stand for it.
pub(super) struct RemoteRows {
    pub(super) remote: Remote,
    pub(super) keys: IndexSet<Key>,
}

#[derive(Clone, Copy)]
pub(super) struct FoundConversation {
    pub(super) id: ConversationId,
    /// Whether it is somebody else's too. It then stays, and only goes back to `last_kept`.
    pub(super) is_shared: bool,
    /// Its last turn that is not erased.
    pub(super) last_kept: Option<TurnId>,
}

impl RemoteRows {
    /// Whether one of the rows is a thread, free or taken.
    pub(super) fn has_thread(&self) -> bool {
        self.keys.iter().any(|key| !key.is(Kind::Remote))
    }
}

impl Services<'_> {
    pub(super) async fn footprint(self, end_user: Label) -> Result<Footprint, StoreError> {
        let mut footprint = Footprint::default();
        let mut participants = IndexSet::new();
        for key in self.store.all_keys(self.tenant, end_user).await? {
            if key.is(Kind::Turn) {
                self.add_branch(key.turn_id(), &mut footprint).await?;
            } else if key.is(Kind::Events) {
                footprint.jobs.push(key.turn_id());
            } else if key.is_any(&[Kind::Thread, Kind::Deletion, Kind::Remote]) {
                self.add_remote(key, &mut footprint).await?;
            } else {
                if key.is(Kind::Participant) {
                    participants.insert(key);
                }
                footprint.rows.push(key);
            }
        }

        let mut conversations: IndexSet<_> =
            participants.iter().map(|key| ConversationId::from_bytes(key.id())).collect();
        for turn in footprint.turns.keys().copied().collect::<Vec<_>>() {
            conversations.extend(self.readable_turn(turn).await?.map(|record| record.conversation));
            self.add_remote(Key::thread(turn), &mut footprint).await?;
            for key in self.store.all_keys(self.tenant, Label::remotes_after(turn)).await? {
                self.add_remote(key, &mut footprint).await?;
            }
        }
        for id in conversations {
            let Some(lease) = self.store.read_conversation(self.tenant, id).await? else { continue };
            let found = self.found_conversation(&lease, end_user, &footprint, &participants).await?;
            footprint.conversations.extend(found);
        }
        Ok(footprint)
    }

    /// Returns `None` for a turn that is gone, or damaged.
    pub(super) async fn readable_turn(self, id: TurnId) -> Result<Option<Record>, StoreError> {
        Ok(self.store.value(self.tenant, Key::turn(id)).await?.and_then(|value| parse(&value).ok()))
    }

    /// Adds a turn and all that follow it.
    async fn add_branch(self, root: TurnId, footprint: &mut Footprint) -> Result<(), StoreError> {
        if footprint.turns.contains_key(&root) {
            return Ok(());
        }
        let Some(row) = self.store.row(self.tenant, Key::turn(root)).await? else { return Ok(()) };
        let mut parents_first = vec![(root, row.parent.map(Key::turn_id))];
        let mut seen = HashSet::from([root]);
        let mut next = 0;
        while let Some(&(id, _)) = parents_first.get(next) {
            let children = self.store.all_keys(self.tenant, Label::child_of(Key::turn(id))).await?;
            let is_new = |child: &TurnId| !footprint.turns.contains_key(child) && seen.insert(*child);
            parents_first.extend(children.into_iter().map(Key::turn_id).filter(is_new).map(|child| (child, Some(id))));
            next += 1;
        }
        footprint.turns.extend(parents_first.into_iter().rev());
        Ok(())
    }

    /// Adds a row that stands for something at a vendor, if there is such a row.
    async fn add_remote(self, key: Key, footprint: &mut Footprint) -> Result<(), StoreError> {
        let Some(value) = self.store.value(self.tenant, key).await? else { return Ok(()) };
        let remote = if key.is(Kind::Thread) {
            let thread = parse::<Thread>(&value);
            if thread.as_ref().is_ok_and(|thread| thread.log.is_some()) {
                footprint.threads_with_logs.insert(key);
            }
            thread.map(|thread| thread.remote())
        } else if key.is(Kind::Deletion) {
            // The thread is taken, by a turn that is running or has failed.
            parse::<Deletion>(&value).map(|deletion| deletion.remote)
        } else {
            parse::<Remote>(&value)
        };
        match remote.ok().filter(|remote| !remote.state.is_empty()) {
            Some(remote) => {
                let rows =
                    footprint.remotes.entry(remote.key()).or_insert(RemoteRows { remote, keys: IndexSet::new() });
                rows.keys.insert(key);
            }
            None => footprint.rows.push(key),
        }
        Ok(())
    }

    /// Decides what becomes of a conversation that the person's turns have touched.
    /// `None` means that it stays as it is.
    async fn found_conversation(
        self,
        lease: &Lease,
        end_user: Label,
        footprint: &Footprint,
        own_participants: &IndexSet<Key>,
    ) -> Result<Option<FoundConversation>, StoreError> {
        let id = lease.id;
        let head = lease.conversation.head;
        let mut last_kept = head;
        while let Some(parent) = last_kept.and_then(|turn| footprint.turns.get(&turn)) {
            last_kept = *parent;
        }
        let owned = self.store.all_keys(self.tenant, Label::owned_by(Key::conversation(id))).await?;
        let (own, others): (Vec<Key>, Vec<Key>) =
            owned.into_iter().filter(|key| key.is(Kind::Participant)).partition(|key| own_participants.contains(key));

        let record = match last_kept {
            Some(turn) => self.readable_turn(turn).await?.filter(|record| record.conversation == id),
            None => None,
        };
        let has_others_turn = record.is_some_and(|record| !others.is_empty() || !record.end_users().is_empty());
        let is_shared = has_others_turn || others.contains(&Key::creator(id));
        let has_own_pending_items = lease.conversation.end_users.contains(&end_user);
        let is_untouched = last_kept == head && !has_own_pending_items && (is_shared || own.is_empty());
        Ok((!is_untouched).then_some(FoundConversation { id, is_shared, last_kept }))
    }
}
