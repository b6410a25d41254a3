//! Erases all that a tenant has stored for one end user.

use std::collections::HashSet;

use super::deletion::{MAX_CONFLICTS, is_deleted};
use super::{JobStatus, Services};
use crate::model::{Digest, Error, ErrorKind, Item, TurnId};
use crate::store::{Commit, Deletion, Key, Kind, Label, Record, Remote, StoreError, Thread, parse};

/// What was erased.
#[derive(Default)]
pub(crate) struct Erased {
    pub(crate) responses: usize,
    pub(crate) conversations: usize,
    pub(crate) attachments: HashSet<Digest>,
    pub(crate) threads: usize,
    /// How many deletions have been queued for vendors.
    pub(crate) queued: usize,
    /// How many conversations vendors keep, since they offer no way to delete them. The log has their ids.
    pub(crate) remaining: usize,
}

impl Services<'_> {
    /// Erases what was stored under this `user` or `safety_identifier`, with all the later turns that build on it.
    ///
    /// Each step is atomic and removes what it has dealt with, so after a failure the same call finishes the work.
    pub(crate) async fn erase_end_user(self, id: &str) -> Result<Erased, Error> {
        let label = Label::end_user(id);
        let mut erased = Erased::default();
        for key in self.store.all_keys(self.tenant, label).await? {
            if key.is(Kind::Events) {
                self.erase_job(key.turn_id(), &mut erased).await?;
            }
        }
        // Listed again, since a job may have ended with an answer.
        for key in self.store.all_keys(self.tenant, label).await? {
            let Some(row) = self.store.row(self.tenant, key).await? else {
                self.store.remove_if_expired(self.tenant, key).await?;
                continue;
            };
            if key.is(Kind::Turn) {
                self.erase_branch(key.turn_id(), &mut erased).await?;
                if let Some(parent) = row.parent {
                    self.prune_leftover(parent.turn_id()).await?;
                }
            } else {
                self.erase_row(key, &row.value, &mut erased).await?;
            }
        }
        self.engine.mcp_client.end_sessions_of(self.tenant, id);
        self.engine.observers.inspector.clear();
        self.store.scrub().await?;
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

    /// Removes a row that no other depends on, and has the vendor delete what it stands for.
    async fn erase_row(self, key: Key, value: &[u8], erased: &mut Erased) -> Result<(), StoreError> {
        let remote = match key {
            _ if key.is(Kind::Thread) => parse::<Thread>(value).ok().map(|thread| thread.remote()),
            // The thread is taken, by a turn that is running or has failed.
            _ if key.is(Kind::Deletion) => parse::<Deletion>(value).ok().map(|deletion| deletion.remote),
            _ if key.is(Kind::Remote) => parse::<Remote>(value).ok(),
            _ => None,
        };
        let mut commit = Commit::outside_histories();
        commit.removes.push(key);
        if let Some(remote) = remote.filter(|remote| !remote.state.is_empty()) {
            erased.threads += usize::from(!key.is(Kind::Remote));
            commit.puts.extend(self.engine.can_delete(&remote).then(|| remote.clone().queued()));
            self.count_remote(remote, erased);
        }
        self.commit(commit).await
    }

    /// Removes a turn and all that follow it, in one commit.
    async fn erase_branch(self, root: TurnId, erased: &mut Erased) -> Result<(), StoreError> {
        let mut conflicts = 0;
        loop {
            let mut commit = Commit::outside_histories();
            let mut branch = Erased::default();
            let mut turns = vec![root];
            while let Some(id) = turns.pop() {
                let children = self.store.all_keys(self.tenant, Label::child_of(Key::turn(id))).await?;
                self.erase_turn(id, children.len(), &mut commit, &mut branch).await?;
                turns.extend(children.into_iter().map(Key::turn_id));
            }
            match self.commit(commit).await {
                Ok(()) => {
                    erased.add(branch);
                    return Ok(());
                }
                Err(StoreError::Conflict(_)) if conflicts < MAX_CONFLICTS => conflicts += 1,
                Err(cause) => return Err(cause),
            }
        }
    }

    async fn erase_turn(
        self,
        id: TurnId,
        children: usize,
        commit: &mut Commit,
        erased: &mut Erased,
    ) -> Result<(), StoreError> {
        let Self { store, tenant, .. } = self;
        let Some(value) = store.value(tenant, Key::turn(id)).await? else { return Ok(()) };
        self.remove_turn(commit, id, children).await?;
        commit.removes.extend(self.log_keys(id).await?);
        erased.responses += usize::from(!is_deleted(&value));
        let thread = store.value(tenant, Key::thread(id)).await?.and_then(|value| parse::<Thread>(&value).ok());
        if let Some(thread) = thread.filter(|thread| !thread.state.is_empty()) {
            erased.threads += 1;
            self.count_remote(thread.remote(), erased);
        }

        let Ok(record) = parse::<Record>(&value) else { return Ok(()) };
        let input = store.input_of(tenant, &record).await.unwrap_or_default();
        erased.attachments.extend(input.iter().flat_map(Item::attachments).map(|file| file.digest));
        if let Some(lease) = self.conversation_at(&record).await? {
            self.remove_conversation(commit, &lease).await?;
            erased.conversations += 1;
        }
        Ok(())
    }

    fn count_remote(self, remote: Remote, erased: &mut Erased) {
        if self.engine.can_delete(&remote) {
            erased.queued += 1;
        } else {
            erased.remaining += 1;
            self.engine.log_undeletable(self.tenant, &remote);
        }
    }
}

impl Erased {
    fn add(&mut self, other: Self) {
        self.responses += other.responses;
        self.conversations += other.conversations;
        self.attachments.extend(other.attachments);
        self.threads += other.threads;
        self.queued += other.queued;
        self.remaining += other.remaining;
    }
}
