//! The summary that stands for a compacted history. It travels encrypted, so that only its tenant can use it.

use crate::model::{Digest, Error, Item, Message, Role, Tenant};
use crate::seal;
use crate::store::{Store, StoreError};

/// What a summary does to the items that a client sends before it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Reach {
    /// They stay. The client asked for the summary, and has chosen what to keep beside it.
    Itself,
    /// They are replaced. The bridge added the summary by itself, and the client may go on sending everything.
    AllBefore,
}

/// Makes the message that asks the model for a summary, in the user's place.
pub(in crate::engine) fn request() -> Item {
    const REQUEST: &str = "Summarize our conversation so far, so that you could carry on from the summary alone. Keep the \
        goals, facts, names, ids, decisions, tool results and open tasks, and the user's last request word for word. Write \
        in the language of the conversation. Reply with the summary and nothing else.";
    Item::Message(Message::new(Role::User, REQUEST.to_owned().into()))
}

pub(in crate::engine) async fn encrypt(
    store: &Store,
    tenant: &Tenant,
    summary: &str,
    reach: Reach,
) -> Result<Item, Error> {
    let encrypted = seal::seal(key(store, tenant, reach).await?, summary.into())?;
    Ok(item(summary, format!("{}{encrypted}", reach.prefix()), reach))
}

/// Returns `None` if the text was altered, or made for another tenant or store.
pub(super) async fn decrypt(store: &Store, tenant: &Tenant, text: String) -> Result<Option<Item>, StoreError> {
    let (reach, encrypted) = match text.strip_prefix(Reach::AllBefore.prefix()) {
        Some(encrypted) => (Reach::AllBefore, encrypted),
        None => (Reach::Itself, text.as_str()),
    };
    let summary = seal::open(key(store, tenant, reach).await?, encrypted);
    Ok(summary.map(|summary| item(&String::from_utf8_lossy(&summary), text, reach)))
}

/// Removes all that a summary among the items has replaced. System messages are not summarized, and stay.
pub(super) fn drop_replaced<T>(entries: &mut Vec<T>, item_of: impl Fn(&T) -> &Item) {
    let Some(summary) = entries.iter().rposition(|entry| item_of(entry).replaces_history()) else { return };
    let rest = entries.split_off(summary);
    entries.retain(|entry| item_of(entry).as_system_message().is_some());
    entries.extend(rest);
}

/// Makes a user's message, since a summary holds users' words and tools' output, and must not rank as instructions.
fn item(summary: &str, encrypted: String, reach: Reach) -> Item {
    let text = format!("Our earlier conversation was replaced by this summary of it:\n\n{summary}");
    Item::Message(Message {
        encrypted_summary: Some(encrypted),
        replaces_history: reach == Reach::AllBefore,
        ..Message::new(Role::User, text.into())
    })
}

async fn key(store: &Store, tenant: &Tenant, reach: Reach) -> Result<Digest, StoreError> {
    let label = format!("{}compaction", reach.prefix());
    Ok(store.secret().await?.then([label.as_bytes(), tenant.name().as_bytes()]))
}

impl Reach {
    /// Starts the encrypted text, and is a part of its key.
    fn prefix(self) -> &'static str {
        match self {
            Self::Itself => "",
            Self::AllBefore => "auto.",
        }
    }
}
