//! Takes a shared conversation back to before the turns that an erasure removes.
//! What was deleted from it stays deleted.

use super::Services;
use crate::model::{Digest, TurnId};
use crate::store::{Commit, Conversation, DeletedItems, Expect, Inherited, Key, Lease, Record, StoreError};

impl Services<'_> {
    /// Makes the commit. The pending items go too, since they follow the erased turns.
    pub(super) async fn rewinding(self, lease: &Lease, head: Option<TurnId>) -> Result<Commit, StoreError> {
        let old = &lease.conversation;
        let mut conversation = Conversation::new(old.history, head, old.named);
        let mut commit = lease.guard(Commit::removing(old.history, lease.pending_keys.clone()));
        let Some((old_head, new_head)) = old.head.zip(head) else {
            conversation.end_users = self.store.read(self.tenant, Key::creator(lease.id)).await?.unwrap_or_default();
            return Ok(commit.put(conversation.row(lease.id)));
        };
        commit = commit.expect(Key::turn(new_head), Expect::Present);

        if let Some(old_head) = self.readable_turn(old_head).await?
            && let Some(new_head) = self.readable_turn(new_head).await?
        {
            let deleted =
                old.deleted.as_ref().unwrap_or(&old_head.item_range.deleted).load(self.store, self.tenant).await?;
            let (deleted, rows) = DeletedItems::before(new_head.item_range.end(), &deleted, new_head.id);
            let latest = old.inherited.as_ref().unwrap_or(&old_head.inherited);
            let system_messages = self.leading_messages_after_rewind(latest, &new_head).await?;
            if !deleted.is_empty() || system_messages != new_head.inherited.system_messages {
                commit.puts = rows;
                conversation.deleted = Some(deleted);
                conversation.inherited =
                    Some(Inherited { system_messages, later_system_messages: None, ..new_head.inherited });
            }
        }
        Ok(commit.put(conversation.row(lease.id)))
    }

    /// Chooses the latest ones if they only lack some of the new head's. Any other message came with an erased turn.
    async fn leading_messages_after_rewind(
        self,
        latest: &Inherited,
        new_head: &Record,
    ) -> Result<Option<Digest>, StoreError> {
        let earlier = self.store.leading_system_messages(self.tenant, &new_head.inherited).await?.leading;
        let now = self.store.leading_system_messages(self.tenant, latest).await?.leading;
        let has_nothing_new = now.iter().all(|message| earlier.contains(message));
        Ok(if has_nothing_new { latest.system_messages } else { new_head.inherited.system_messages })
    }
}
