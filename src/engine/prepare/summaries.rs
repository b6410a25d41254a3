//! The summary that stands for a compacted history. It travels encrypted, so that only its tenant can use it.

use crate::engine::state::Engine;
use crate::model::{Continuation, Digest, Entry, Error, Format, Item, Message, Role, Tenant, ToolChoice, TurnRequest};
use crate::seal;
use crate::store::{Store, StoreError};

/// Who has asked for a summary. That decides what becomes of the items that a client sends before it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SummaryKind {
    /// The client has, and has chosen what to keep beside it. So those items stay.
    Requested,
    /// The bridge has added it, and the client may go on sending everything. So it replaces those items.
    Automatic,
}

/// Turns a request for a summary into one whose last message asks for it.
pub(super) async fn ask_for_summary(engine: &Engine, tenant: &Tenant, request: &mut TurnRequest) -> Result<(), Error> {
    match &request.continuation {
        Continuation::Conversation(_) => {
            let message = "to compact, send previous_response_id or the history itself";
            return Err(Error::unsupported("conversation", message));
        }
        // The Agents SDK names a model of its own here, and the history must not stray to another vendor.
        Continuation::Response(id) if engine.catalog.named(&request.settings.model).is_none() => {
            if let Ok(id) = id.parse()
                && let Some(record) = engine.store.response(tenant, id).await?
                && let Some(content) = record.content
            {
                request.settings.model = content.settings.model;
            }
        }
        Continuation::Response(_) | Continuation::Replay => {}
    }
    let next_index = request.input.entries.last().map_or(0, |(index, _)| index + 1);
    request.input.entries.push((next_index, Entry::Item(request_for_summary())));
    request.tool_choice = ToolChoice::None;
    request.format = Format::Text;
    Ok(())
}

/// Makes the message that asks the model for a summary, in the user's place.
pub(crate) fn request_for_summary() -> Item {
    const REQUEST: &str = "Summarize our conversation so far, so that you could carry on from the summary alone. Keep the \
        goals, facts, names, ids, decisions, tool results and open tasks, and the user's last request word for word. Write \
        in the language of the conversation. Reply with the summary and nothing else.";
    Item::Message(Message::new(Role::User, REQUEST.to_owned().into()))
}

pub(crate) async fn encrypt_summary(
    store: &Store,
    tenant: &Tenant,
    summary: &str,
    kind: SummaryKind,
) -> Result<Item, Error> {
    let encrypted = seal::seal(key(store, tenant, kind).await?, summary.into())?;
    Ok(item(summary, format!("{}{encrypted}", kind.prefix()), kind))
}

/// Returns `None` if the text was altered, or made for another tenant or store.
pub(super) async fn decrypt(store: &Store, tenant: &Tenant, text: String) -> Result<Option<Item>, StoreError> {
    let (kind, encrypted) = match text.strip_prefix(SummaryKind::Automatic.prefix()) {
        Some(encrypted) => (SummaryKind::Automatic, encrypted),
        None => (SummaryKind::Requested, text.as_str()),
    };
    let summary = seal::open(key(store, tenant, kind).await?, encrypted);
    Ok(summary.map(|summary| item(&String::from_utf8_lossy(&summary), text, kind)))
}

/// Makes a user's message, since a summary holds users' words and tools' output, and must not rank as instructions.
fn item(summary: &str, encrypted: String, kind: SummaryKind) -> Item {
    let text = format!("Our earlier conversation was replaced by this summary of it:\n\n{summary}");
    Item::Message(Message {
        encrypted_summary: Some(encrypted),
        replaces_history: kind == SummaryKind::Automatic,
        ..Message::new(Role::User, text.into())
    })
}

async fn key(store: &Store, tenant: &Tenant, kind: SummaryKind) -> Result<Digest, StoreError> {
    let label = format!("{}compaction", kind.prefix());
    Ok(store.secret().await?.then([label.as_bytes(), tenant.name().as_bytes()]))
}

impl SummaryKind {
    /// Starts the encrypted text, and is a part of its key.
    fn prefix(self) -> &'static str {
        match self {
            Self::Requested => "",
            Self::Automatic => "auto.",
        }
    }
}
