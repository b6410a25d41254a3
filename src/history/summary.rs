//! The summary that stands for a compacted history. It travels sealed, so that only its tenant can use it.

use crate::digest::Digest;
use crate::error::Error;
use crate::id::Tenant;
use crate::item::{Item, Message, Role};
use crate::seal;
use crate::store::{Store, StoreError};

/// What the model is asked, in the user's place.
pub(crate) fn request() -> Item {
    const REQUEST: &str = "Summarize our conversation so far, so that you could carry on from the summary alone. Keep the \
        goals, facts, names, ids, decisions, tool results and open tasks, and the user's last request word for word. Write \
        in the language of the conversation. Reply with the summary and nothing else.";
    Item::Message(Message::new(Role::User, REQUEST.to_owned().into()))
}

pub(crate) async fn sealed(store: &dyn Store, tenant: &Tenant, summary: &str) -> Result<Item, Error> {
    Ok(item(summary, seal::seal(key(store, tenant).await?, summary.into())?))
}

pub(super) async fn opened(store: &dyn Store, tenant: &Tenant, sealed: String) -> Result<Option<Item>, StoreError> {
    Ok(seal::open(key(store, tenant).await?, &sealed).map(|summary| item(&String::from_utf8_lossy(&summary), sealed)))
}

/// A user's message, since a summary holds users' words and tools' output, and must not gain the rank of instructions.
fn item(summary: &str, sealed: String) -> Item {
    let text = format!("Our earlier conversation was replaced by this summary of it:\n\n{summary}");
    Item::Message(Message { sealed: Some(sealed), ..Message::new(Role::User, text.into()) })
}

async fn key(store: &dyn Store, tenant: &Tenant) -> Result<Digest, StoreError> {
    Ok(store.secret().await?.then([b"compaction", tenant.name().as_bytes()]))
}
