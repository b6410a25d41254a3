//! A deleted response is hidden at once. Its content goes when no later response and no conversation needs it.

use bytes::Bytes;

use super::{JobStatus, Services, no_response};
use crate::model::{ConversationId, Error, TurnId};
use crate::store::{Commit, Expect, Key, Label, Lease, Record, Row, Scan, StoreError, parse};

/// Where pruning starts.
#[derive(Clone, Copy)]
enum Target {
    Response(TurnId),
    Conversation(ConversationId),
    /// A turn that may no longer be needed.
    Leftover(TurnId),
}

/// A commit that is being worked out, from a turn toward the start of its history.
struct Pruning<'a> {
    services: Services<'a>,
    target: Target,
    commit: Commit,
    /// An unnamed conversation whose head is being removed. Its latest turn that stays becomes its head.
    headless: Option<Box<Lease>>,
}

impl Services<'_> {
    /// Deletes a response, and a background one's log. One that is still running is cancelled first.
    pub(crate) async fn delete_response(self, id: TurnId) -> Result<(), Error> {
        match self.store.value(self.tenant, Key::turn(id)).await? {
            Some(value) if is_deleted(&value) => return Err(no_response(id)),
            Some(_) => {}
            None => {
                if let JobStatus::Running { .. } = self.status(id).await? {
                    self.cancel(id).await?;
                }
            }
        }
        self.prune(Target::Response(id)).await?;
        Ok(self.delete_log(id).await?)
    }

    pub(super) async fn prune_conversation(self, id: ConversationId) -> Result<(), StoreError> {
        self.prune(Target::Conversation(id)).await
    }

    /// Removes a turn that has been deleted, and those before it, as far as nothing needs them any more.
    pub(super) async fn prune_leftover(self, id: TurnId) -> Result<(), StoreError> {
        self.prune(Target::Leftover(id)).await
    }

    /// Adds to a commit that a turn is removed with all its rows, provided that it still has this many children.
    pub(super) async fn remove_turn(self, commit: &mut Commit, id: TurnId, children: usize) -> Result<(), StoreError> {
        let key = Key::turn(id);
        commit.expects.extend([(key, Expect::Present), (key, Expect::Children(children))]);
        commit.removes.extend([key, Key::system_messages(id), Key::reply_state(id), Key::server_calls(id)]);
        commit.removes.extend(self.store.all_keys(self.tenant, Label::owned_by(key)).await?);
        commit.removes.extend(self.store.all_keys(self.tenant, Label::logged_rounds(key)).await?);
        commit.retires.push(id);
        Ok(())
    }

    /// Adds to a commit that a conversation is removed with its pending items, provided that it has not changed.
    pub(super) async fn remove_conversation(self, commit: &mut Commit, lease: &Lease) -> Result<(), StoreError> {
        let key = Key::conversation(lease.id);
        commit.expects.push(lease.unchanged());
        commit.removes.extend([key, Key::metadata(lease.id)]);
        commit.removes.extend(self.store.all_keys(self.tenant, Label::owned_by(key)).await?);
        commit.removes.extend(self.store.all_keys(self.tenant, Label::logged_rounds(key)).await?);
        Ok(())
    }

    /// Returns the conversation that ends with this turn, if there is one. It can only be the turn's own.
    async fn conversation_at(self, record: &Record) -> Result<Option<Box<Lease>>, StoreError> {
        let lease = self.store.read_conversation(self.tenant, record.conversation).await?;
        Ok(lease.filter(|lease| lease.conversation.head == Some(record.id)))
    }

    async fn prune(self, mut target: Target) -> Result<(), StoreError> {
        let mut conflicts = 0;
        loop {
            let pruning = Pruning { services: self, target, commit: Commit::outside_histories(), headless: None };
            let (commit, kept) = pruning.plan().await?;
            if commit.is_empty() {
                return Ok(());
            }
            match (self.commit(commit).await, kept) {
                // Whatever needed that turn may have been deleted meanwhile, by a request that did not see this commit.
                (Ok(()), Some(kept)) => target = Target::Leftover(kept),
                (Err(StoreError::Conflict(_)), _) if conflicts < MAX_CONFLICTS => conflicts += 1,
                (result, _) => return result,
            }
        }
    }
}

impl Pruning<'_> {
    /// Returns the commit, and the first turn that it keeps.
    async fn plan(mut self) -> Result<(Commit, Option<TurnId>), StoreError> {
        let Services { store, tenant, .. } = self.services;
        let mut next = self.first_turn().await?;
        let mut removed_children = 0;
        while let Some(id) = next {
            let Some(row) = store.row(tenant, Key::turn(id)).await? else { break };
            self.commit.history = row.history;
            let record = parse::<Record>(&row.value).ok();
            let is_target = matches!(self.target, Target::Response(target) if target == id);
            let is_named_head = self.follow_conversation(record.as_ref()).await?;
            let children = store.keys(tenant, Scan::first(Label::child_of(Key::turn(id)), 2)).await?.len();
            let is_visible = !is_target && !is_deleted(&row.value);
            if is_visible || is_named_head || children > removed_children {
                if is_target {
                    self.hide(id, record, row.parent);
                }
                return Ok((self.ending_at(id), Some(id)));
            }
            self.services.remove_turn(&mut self.commit, id, removed_children).await?;
            removed_children = 1;
            next = row.parent.map(Key::turn_id);
        }
        self.follow_conversation(None).await?;
        Ok((self.commit, None))
    }

    async fn first_turn(&mut self) -> Result<Option<TurnId>, StoreError> {
        let Services { store, tenant, .. } = self.services;
        let id = match self.target {
            Target::Response(id) | Target::Leftover(id) => return Ok(Some(id)),
            Target::Conversation(id) => id,
        };
        let Some(lease) = store.read_conversation(tenant, id).await? else { return Ok(None) };
        self.services.remove_conversation(&mut self.commit, &lease).await?;
        self.commit.retires.extend(lease.conversation.head);
        Ok(lease.conversation.head)
    }

    /// Moves on to a turn. Returns whether a conversation that a client has named ends there, and so needs it.
    async fn follow_conversation(&mut self, record: Option<&Record>) -> Result<bool, StoreError> {
        let conversation = record.map(|record| record.conversation);
        if let Some(left_behind) = self.headless.take_if(|lease| Some(lease.id) != conversation) {
            self.services.remove_conversation(&mut self.commit, &left_behind).await?;
        }
        let is_removed = matches!(self.target, Target::Conversation(target) if Some(target) == conversation);
        let Some(record) = record.filter(|_| self.headless.is_none() && !is_removed) else { return Ok(false) };
        let Some(lease) = self.services.conversation_at(record).await? else { return Ok(false) };
        if self.services.store.is_named(self.services.tenant, &lease).await? {
            return Ok(true);
        }
        self.commit.expects.push((Key::metadata(lease.id), Expect::Absent));
        self.headless = Some(lease);
        Ok(false)
    }

    fn hide(&mut self, id: TurnId, record: Option<Record>, parent: Option<Key>) {
        let key = Key::turn(id);
        let row = match record {
            Some(record) => Record { hidden: true, ..record }.row(),
            // Nothing can be read from it anyway, so only its place in the history stays.
            None => Row::of_bytes(key, Bytes::from(NULL)).with_parent(parent).with_labels(parent.map(Label::child_of)),
        };
        self.commit.expects.push((key, Expect::Present));
        self.commit.puts.push(row);
        self.commit.retires.push(id);
    }

    /// Returns the commit, for a pruning that stops at this turn.
    fn ending_at(mut self, kept: TurnId) -> Commit {
        if let Some(mut lease) = self.headless.filter(|lease| lease.conversation.head != Some(kept)) {
            lease.conversation.head = Some(kept);
            self.commit.expects.extend([lease.unchanged(), (Key::turn(kept), Expect::Present)]);
            self.commit.puts.push(lease.conversation.row(lease.id));
        }
        self.commit
    }
}

/// Whether a turn's row is no response to clients any more. An unreadable one still is, until it is deleted.
pub(super) fn is_deleted(value: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Visibility {
        #[serde(default)]
        hidden: bool,
    }
    value == NULL.as_bytes() || parse::<Visibility>(value).is_ok_and(|record| record.hidden)
}

const NULL: &str = "null";
pub(super) const MAX_CONFLICTS: u32 = 32;
