//! Erases all that a tenant has stored for one end user.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::deletion::{MAX_CONFLICTS, is_deleted};
use super::footprint::{Footprint, FoundConversation};
use super::{JobStatus, Services};
use crate::engine::log_undeletable;
use crate::model::{Digest, Error, ErrorKind, FileId, Item, TurnId};
use crate::store::{
    Commit, Conversation, DeletedItems, Expect, Inherited, Key, Kind, Label, Lease, Leased, Record, Remote, StoreError,
    parse,
};

/// What was erased.
#[derive(Default)]
pub(crate) struct Erased {
    pub(crate) responses: usize,
    pub(crate) conversations: usize,
    pub(crate) attachments: HashSet<Digest>,
    pub(crate) files: usize,
    pub(crate) threads: usize,
    /// How many deletions have been queued for vendors.
    pub(crate) queued: usize,
    /// The conversations that vendors keep, since they offer no way to delete them.
    pub(crate) remaining: Vec<Remote>,
    /// The files that the erased items named, and that were not uploaded for this person. They may be anybody's.
    pub(crate) files_remaining: IndexSet<FileId>,
}

impl Services<'_> {
    /// Erases what was stored under this `user` or `safety_identifier`, with all the later turns that build on it.
    ///
    /// Each step is atomic and removes what it has dealt with, so after a failure the same call finishes the work.
    pub(crate) async fn erase_end_user(self, id: &str) -> Result<Erased, Error> {
        let Self { engine, store, tenant } = self;
        let end_user = Label::end_user(id);
        // From here on, no turn that is running stores anything for this person.
        store.add_erasure(tenant, end_user).await?;
        let mut erased = Erased::default();
        let mut conflicts = 0;
        loop {
            let footprint = self.footprint(end_user).await?;
            for job in &footprint.jobs {
                self.erase_job(*job, &mut erased).await?;
            }
            match self.erase_stored(&footprint, &mut erased).await {
                Err(StoreError::Conflict(_)) if conflicts < MAX_CONFLICTS => conflicts += 1,
                result => break result?,
            }
        }
        for id in std::mem::take(&mut erased.files_remaining) {
            erased.files_remaining.extend(store.file(tenant, id).await?.map(|file| file.id));
        }
        engine.catch_up_on_erasures(tenant).await?;
        engine.forget(tenant, end_user);
        store.scrub().await?;
        Ok(erased)
    }

    async fn erase_job(self, id: TurnId, erased: &mut Erased) -> Result<(), Error> {
        match self.cancel(id).await {
            // Its turn is counted with the others.
            Ok(JobStatus::Finished(_)) => {}
            Ok(_) => erased.responses += 1,
            Err(error) if error.kind == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(self.delete_log(id).await?)
    }

    /// Whatever leads to other rows goes after them, so that a repeat still finds those.
    async fn erase_stored(self, footprint: &Footprint, erased: &mut Erased) -> Result<(), StoreError> {
        for (remote, keys) in footprint.remotes.values() {
            self.erase_remote(remote, keys, erased).await?;
        }
        let mut histories = IndexSet::new();
        for conversation in &footprint.conversations {
            histories.extend(self.erase_conversation(*conversation, erased).await?);
        }
        let turns: Vec<_> = footprint.turns.iter().map(|(id, parent)| (*id, *parent)).collect();
        for batch in turns.chunks(AT_ONCE) {
            self.erase_turns(batch, erased).await?;
        }
        for keys in footprint.rows.chunks(AT_ONCE) {
            let mut commit = Commit::outside_histories();
            commit.removes.extend(keys);
            self.commit(commit).await?;
            erased.files += keys.iter().filter(|key| key.is(Kind::File)).count();
        }

        for parent in footprint.turns.values().flatten().filter(|parent| !footprint.turns.contains_key(*parent)) {
            self.prune_leftover(*parent).await?;
        }
        for history in histories {
            self.store.release(self.tenant, history).await?;
        }
        Ok(())
    }

    /// Has the vendor delete something, or else tells the operator that it cannot.
    async fn erase_remote(self, remote: &Remote, keys: &IndexSet<Key>, erased: &mut Erased) -> Result<(), StoreError> {
        let can_delete = self.engine.can_delete(remote);
        let mut commit = Commit::outside_histories();
        commit.removes.extend(keys);
        if can_delete {
            commit.puts.push(remote.clone().queued());
        } else {
            // This comes first, since the reply may never arrive.
            log_undeletable(self.tenant, remote);
        }
        self.commit(commit).await?;
        erased.threads += usize::from(keys.iter().any(|key| !key.is(Kind::Remote)));
        erased.queued += usize::from(can_delete);
        erased.remaining.extend((!can_delete).then(|| remote.clone()));
        Ok(())
    }

    /// Returns the conversation's history, if the conversation has left it.
    async fn erase_conversation(
        self,
        found: FoundConversation,
        erased: &mut Erased,
    ) -> Result<Option<TurnId>, StoreError> {
        let Self { store, tenant, .. } = self;
        let Leased::Held(mut lease) = store.read_conversation(tenant, found.id, None).await? else { return Ok(None) };
        if lease.load_pending(store, tenant).await.is_ok() {
            erased.add_attachments(lease.pending.iter().map(|listed| &listed.item));
        }
        if let Some(head) = found.kept_head {
            self.commit(self.rewinding(&lease, head).await?).await?;
            return Ok(None);
        }
        let mut commit = Commit::outside_histories();
        self.remove_conversation(&mut commit, &lease).await?;
        self.commit(commit).await?;
        erased.conversations += 1;
        if let Some(head) = lease.conversation.head {
            self.prune_leftover(head).await?;
        }
        Ok(Some(lease.conversation.history))
    }

    /// Makes the commit that takes a conversation back to an earlier turn. What was deleted from it stays deleted.
    async fn rewinding(self, lease: &Lease, head: TurnId) -> Result<Commit, StoreError> {
        let old = &lease.conversation;
        let mut conversation = Conversation::new(old.history, Some(head), old.named);
        let mut commit = lease.guard(Commit::removing(old.history, lease.pending_keys.clone()));
        let old_head = self.readable_turn(old.head.unwrap_or(head)).await?;
        if let Some((old_head, new_head)) = old_head.zip(self.readable_turn(head).await?) {
            let deleted = old.deleted.as_ref().unwrap_or(&old_head.place.deleted).load(self.store, self.tenant).await?;
            let (deleted, rows) = DeletedItems::before(new_head.place.end(), &deleted, head);
            let system_messages = old.inherited.as_ref().unwrap_or(&old_head.inherited).system_messages;
            if !deleted.is_empty() || system_messages != new_head.inherited.system_messages {
                commit.puts = rows;
                conversation.deleted = Some(deleted);
                conversation.inherited =
                    Some(Inherited { system_messages, later_system_messages: None, ..new_head.inherited });
            }
        }
        Ok(commit.expect(Key::turn(head), Expect::Present).put(conversation.row(lease.id)))
    }

    /// Removes turns whose children are among them, or gone.
    async fn erase_turns(self, turns: &[(TurnId, Option<TurnId>)], erased: &mut Erased) -> Result<(), StoreError> {
        let Self { store, tenant, .. } = self;
        let mut commit = Commit::outside_histories();
        let mut responses = 0;
        for &(id, _) in turns {
            let Some(value) = store.value(tenant, Key::turn(id)).await? else { continue };
            let children = turns.iter().filter(|(_, parent)| *parent == Some(id)).count();
            self.remove_turn(&mut commit, id, children).await?;
            commit.removes.extend(self.log_keys(id).await?);
            responses += usize::from(!is_deleted(&value));
            if let Ok(record) = parse::<Record>(&value) {
                erased.add_attachments(store.input_of(tenant, &record).await.unwrap_or_default().iter());
            }
        }
        self.commit(commit).await?;
        erased.responses += responses;
        Ok(())
    }
}

impl Erased {
    fn add_attachments<'a>(&mut self, items: impl Iterator<Item = &'a Item>) {
        for attachment in items.flat_map(Item::attachments) {
            self.attachments.insert(attachment.digest);
            self.files_remaining.extend(attachment.file_id);
        }
    }
}

const AT_ONCE: usize = 100;
