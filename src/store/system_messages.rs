//! Reads a history's system messages. The leading ones are one blob, and the later ones are a chain of rows.

use super::{Inherited, Key, Listed, Store, StoreError, parse};
use crate::history::SystemMessages;
use crate::model::{Item, Message, Tenant, TurnId};

impl Store {
    /// Loads the blob with the leading messages.
    pub(crate) async fn leading_system_messages(
        &self,
        tenant: &Tenant,
        inherited: &Inherited,
    ) -> Result<SystemMessages, StoreError> {
        let Some(digest) = inherited.system_messages else { return Ok(SystemMessages::default()) };
        parse(&self.required_blob(tenant, digest).await?)
    }

    /// Loads the leading messages and the later ones.
    pub(crate) async fn all_system_messages(
        &self,
        tenant: &Tenant,
        inherited: &Inherited,
    ) -> Result<SystemMessages, StoreError> {
        let mut messages = self.leading_system_messages(tenant, inherited).await?;
        if let Some(last) = inherited.later_system_messages {
            for row in self.chain(tenant, Key::system_messages(last)).await? {
                messages.later.extend(parse::<Vec<Message>>(&row)?);
            }
        }
        Ok(messages)
    }

    /// Returns the leading messages as clients list them, each with its index. Their ids name the history's first turn.
    pub(crate) async fn listed_system_messages(
        &self,
        tenant: &Tenant,
        inherited: &Inherited,
        first_turn: TurnId,
    ) -> Result<Vec<(usize, Listed)>, StoreError> {
        let messages = self.leading_system_messages(tenant, inherited).await?;
        let listed = |(index, message)| {
            let item = Item::Message(message);
            (index, Listed { id: item.id(first_turn, format_args!("g{index}")), item })
        };
        Ok(messages.into_indexed().map(listed).collect())
    }
}
