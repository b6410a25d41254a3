//! Erases all that a tenant has stored for one end user.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::deletion::{MAX_CONFLICTS, is_deleted};
use super::footprint::{Footprint, FoundConversation, RemoteRows};
use super::{JobStatus, Services};
use crate::engine::log_undeletable;
use crate::model::{Digest, Error, ErrorKind, FileId, Item, TurnId};
use crate::store::{Commit, Key, Kind, Label, Record, Remote, StoreError, parse};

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
    pub(crate) remaining: IndexMap<Key, Remote>,
    /// The keys of the rows that stand for those.
    remaining_rows: HashSet<Key>,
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
            if store.file(tenant, id).await?.is_some() {
                erased.files_remaining.insert(id);
            }
        }
        engine.catch_up_on_erasures(tenant).await?;
        // Catching up skips this erasure if this process had not counted the tenant's before, or has already seen it.
        engine.forget(tenant, end_user);
        store.scrub().await?;

        // These hold no text, and go last, so that a repeat after any failure names them again.
        if !erased.remaining_rows.is_empty() {
            self.commit(Commit::outside_histories().remove(erased.remaining_rows.iter().copied())).await?;
        }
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

    /// A row by which others are found is removed after them, so that a repeat after a failure still finds those.
    async fn erase_stored(self, footprint: &Footprint, erased: &mut Erased) -> Result<(), StoreError> {
        let (deletable, remaining): (Vec<_>, Vec<_>) =
            footprint.remotes.values().partition(|rows| self.engine.can_delete(&rows.remote));
        for rows @ RemoteRows { remote, .. } in &remaining {
            if erased.remaining.insert(remote.key(), remote.clone()).is_none() {
                log_undeletable(self.tenant, remote);
                erased.threads += usize::from(rows.has_thread());
            }
        }
        for batch in deletable.chunks(AT_ONCE) {
            let mut commit = Commit::outside_histories();
            commit.removes.extend(batch.iter().flat_map(|rows| &rows.keys));
            commit.puts.extend(batch.iter().map(|rows| rows.remote.clone().queued()));
            self.commit(commit).await?;
            erased.threads += batch.iter().filter(|rows| rows.has_thread()).count();
            erased.queued += batch.len();
        }

        let mut histories = IndexSet::new();
        for conversation in &footprint.conversations {
            histories.extend(self.erase_conversation(*conversation, erased).await?);
        }
        let turns: Vec<_> = footprint.turns.iter().map(|(id, parent)| (*id, *parent)).collect();
        let mut rest = turns.as_slice();
        while !rest.is_empty() {
            let removed = self.erase_first_turns(rest, erased).await?;
            rest = &rest[removed..];
        }
        let (files, others): (Vec<Key>, Vec<Key>) = footprint.rows.iter().partition(|key| key.is(Kind::File));
        for keys in files.chunks(ATTACHMENTS_AT_ONCE).chain(others.chunks(AT_ONCE)) {
            self.commit(Commit::outside_histories().remove(keys.iter().copied())).await?;
            erased.files += keys.iter().filter(|key| key.is(Kind::File)).count();
        }

        for parent in footprint.turns.values().flatten().filter(|parent| !footprint.turns.contains_key(*parent)) {
            self.prune_leftover(*parent).await?;
        }
        for history in histories {
            self.store.expire_history(self.tenant, history).await?;
        }
        for RemoteRows { remote, keys } in remaining {
            erased.remaining_rows.extend(keys);
            erased.remaining_rows.insert(remote.key());
        }
        Ok(())
    }

    /// Returns the conversation's history, if the conversation has left it.
    async fn erase_conversation(
        self,
        found: FoundConversation,
        erased: &mut Erased,
    ) -> Result<Option<TurnId>, StoreError> {
        let Self { store, tenant, .. } = self;
        let Some(mut lease) = store.read_conversation(tenant, found.id).await? else { return Ok(None) };
        if lease.load_pending(store, tenant).await.is_ok() {
            erased.add_attachments(lease.pending.iter().map(|listed| &listed.item));
        }
        if found.is_shared {
            self.commit(self.rewinding(&lease, found.last_kept).await?).await?;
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

    /// Removes as many turns from the start of the list as one commit should, and returns their number.
    async fn erase_first_turns(
        self,
        turns: &[(TurnId, Option<TurnId>)],
        erased: &mut Erased,
    ) -> Result<usize, StoreError> {
        let Self { store, tenant, .. } = self;
        let mut commit = Commit::outside_histories();
        let earlier_attachments = erased.attachments.len();
        let mut responses = 0;
        let mut count = 0;
        for &(id, _) in turns.iter().take(AT_ONCE) {
            count += 1;
            let Some(value) = store.value(tenant, Key::turn(id)).await? else { continue };
            // Its other children have gone in earlier commits.
            let children = turns[..count].iter().filter(|(_, parent)| *parent == Some(id)).count();
            self.remove_turn(&mut commit, id, children).await?;
            commit.removes.extend(self.log_keys(id).await?);
            responses += usize::from(!is_deleted(&value));
            if let Ok(record) = parse::<Record>(&value) {
                erased.add_attachments(store.input_of(tenant, &record).await.unwrap_or_default().iter());
            }
            if erased.attachments.len() >= earlier_attachments + ATTACHMENTS_AT_ONCE {
                break;
            }
        }
        self.commit(commit).await?;
        erased.responses += responses;
        Ok(count)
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
/// SQLite overwrites what it deletes, so its journal grows by all that one commit removes.
const ATTACHMENTS_AT_ONCE: usize = 2;
