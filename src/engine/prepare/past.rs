//! Builds a request's history from its input, and from what is stored of the response or conversation that it names.

use std::borrow::Cow;

use super::by_id::{Access, load_response, no_conversation, open_conversation};
use super::logged_calls::{LoggedCalls, NamedParent};
use super::references::expand_references;
use crate::catalog::Model;
use crate::engine::state::Engine;
use crate::history::{self, Echo, History, HistorySummary, InputItem, ItemSource, StoredParent, SystemMessages};
use crate::model::{Blob, Continuation, Entry, Error, ErrorKind, Item, Tenant, TurnRequest};
use crate::store::{Inherited, Key, Lease, Record, Store, StoreError};
use crate::tools::may_have_mcp_tool;

/// What is stored of the history that a request names. A replay names nothing.
#[derive(Default)]
pub(crate) struct Past {
    /// The response, or the conversation's last turn.
    pub(crate) record: Option<Record>,
    /// Held when the request names a conversation.
    pub(crate) lease: Option<Box<Lease>>,
    /// How many of the history's first items that turn and its ancestors hold.
    pub(crate) stored_items: usize,
}

#[expect(clippy::large_enum_variant, reason = "a turn has one, and a box would cost it an allocation")]
pub(super) enum Loaded {
    New(Past, History),
    /// The request repeats the tool outputs of this turn, whose response the client must have missed.
    Retry(Box<Record>),
}

/// Loads the turn that the request follows, and adds the entries that are new to it.
pub(super) async fn load(
    engine: &Engine,
    tenant: &Tenant,
    request: &mut TurnRequest,
    model: &Model,
    entries: Vec<(usize, Entry)>,
    access: Access,
) -> Result<Loaded, Error> {
    let store = &engine.store;
    let mut past = Past::load(store, tenant, &request.continuation, access).await?;
    let input = history::by_round(expand_references(store, tenant, "input", entries).await?);
    let mut logged = LoggedCalls::default();
    if engine.has_mcp_servers() && may_hear_calls(request, model, &past) {
        logged = Box::pin(LoggedCalls::find(engine, tenant, request, past.named_parent(), &input)).await?;
    }
    let mut additions = Additions { logged, files: &mut request.input.files };
    let history = match &past.record {
        None => past.first_history(input, request.settings.store, &mut additions)?,
        Some(_) if past.is_edited() => {
            Box::pin(past.history_after_deletion(store, tenant, input, &mut additions)).await?
        }
        Some(parent) => match past.history_after(store, tenant, parent, input, &mut additions).await? {
            Some(history) => history,
            None => return Ok(Loaded::Retry(Box::new(parent.clone()))),
        },
    };
    past.stored_items += history.first_input;
    Ok(Loaded::New(past, history))
}

/// A replay for a model without MCP tools, such as a request for a chat's title, is told of no call.
fn may_hear_calls(request: &TurnRequest, model: &Model, past: &Past) -> bool {
    let mut lists = request.tools.iter().chain(request.input.tool_lists.iter().map(|(_, list)| list));
    let has_tools = !model.settings.mcp_servers.is_empty() || lists.any(may_have_mcp_tool);
    !request.thread_hints.is_detached && (has_tools || !past.is_replay())
}

/// The calls that go into the input, and the request's files, which get the images in their results.
struct Additions<'a> {
    logged: LoggedCalls,
    files: &'a mut Vec<Blob>,
}

impl Past {
    /// Whether the request brings its whole history, and names neither a response nor a conversation.
    pub(crate) fn is_replay(&self) -> bool {
        self.record.is_none() && self.lease.is_none()
    }

    /// Returns what the request names, as logged calls are found by it.
    pub(crate) fn named_parent(&self) -> NamedParent {
        match (&self.record, &self.lease) {
            (Some(parent), None) => NamedParent::Response(parent.id),
            (Some(head), Some(_)) => NamedParent::Conversation(Key::turn(head.id)),
            (None, Some(lease)) => NamedParent::Conversation(Key::conversation(lease.id)),
            (None, None) => NamedParent::Nothing,
        }
    }

    /// Whether items have been deleted from the conversation since its last turn. No thread continues from that turn.
    pub(crate) fn is_edited(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.conversation.deleted.is_some())
    }

    /// Returns what the turn before this one passes on.
    pub(crate) fn inherited(&self) -> Option<&Inherited> {
        let edited = self.lease.as_ref().and_then(|lease| lease.conversation.inherited.as_ref());
        edited.or(self.record.as_ref().map(|record| &record.inherited))
    }

    /// Returns every item from the start, for a vendor that has seen none.
    pub(super) async fn load_all_items<'a>(
        &self,
        store: &Store,
        tenant: &Tenant,
        history: &'a History,
    ) -> Result<Cow<'a, [Item]>, Error> {
        let mut items = Cow::Borrowed(history.input());
        if let Some(parent) = self.record.as_ref().filter(|_| history.parent.is_some()) {
            let field = if self.lease.is_some() { "conversation" } else { "previous_response_id" };
            if !parent.is_complete {
                let message = format!(
                    "the vendor's copy of this history cannot be continued, after a failure or with other options, \
                    and ours lacks the turns made with store: false; send the whole history as input, without {field}"
                );
                return Err(Error::new(ErrorKind::HistoryNotStored, message).at(field));
            }
            let mut earlier = store.items_through(tenant, parent).await.map_err(|cause| match cause {
                StoreError::Gone => Error::not_found(field, "this history has just expired"),
                cause => cause.into(),
            })?;
            earlier.extend_from_slice(&items);
            items = earlier.into();
        }
        if items.iter().any(Item::replaces_history) {
            history::drop_replaced(items.to_mut(), |item| item);
        }
        Ok(items)
    }

    async fn load(store: &Store, tenant: &Tenant, continuation: &Continuation, access: Access) -> Result<Self, Error> {
        match continuation {
            Continuation::Replay => Ok(Self::default()),
            Continuation::Response(id) => {
                Ok(Self { record: Some(load_response(store, tenant, id).await?), ..Self::default() })
            }
            Continuation::Conversation(id) => {
                let mut lease = open_conversation(store, tenant, id, access).await?;
                lease.load_pending(store, tenant).await?;
                let record = match lease.conversation.head {
                    Some(head) => Some(store.turn(tenant, head).await?.ok_or_else(|| no_conversation(id))?),
                    None => None,
                };
                Ok(Self { record, lease: Some(lease), stored_items: 0 })
            }
        }
    }

    fn first_history(
        &self,
        input: Vec<InputItem>,
        keeps_content: bool,
        additions: &mut Additions<'_>,
    ) -> Result<History, Error> {
        let mut input = self.new_items(&[], input, additions)?;
        let mut system_messages = SystemMessages::default();
        // Pending items stay where they are listed, and the next turn inherits no leading message that is not stored.
        if self.lease.as_ref().is_none_or(|lease| lease.pending.is_empty() && keeps_content) {
            history::drop_replaced(&mut input, |next| &next.item);
            system_messages = SystemMessages::take_leading(&mut input);
        }
        History::new(system_messages, input)
    }

    /// Returns `None` if the input only repeats the tool outputs that the conversation's last turn has answered.
    async fn history_after(
        &self,
        store: &Store,
        tenant: &Tenant,
        parent: &Record,
        input: Vec<InputItem>,
        additions: &mut Additions<'_>,
    ) -> Result<Option<History>, Error> {
        let mut system_messages = store.all_system_messages(tenant, &parent.inherited).await?;
        let mut summary = parent.summary.clone();
        let output = parent.content.as_ref().map(|content| content.output.clone()).unwrap_or_default();
        let mut all_items = None;
        if summary.tokens.is_none() || history::needs_ancestors(&input, parent.id, &summary) {
            let items = store.items_through(tenant, parent).await?;
            summary.tokens.get_or_insert_with(|| HistorySummary::tokens_after(0, &items));
            all_items = Some(items);
        }

        let items = all_items.as_ref().unwrap_or(&output);
        let own_end = items.len().saturating_sub(parent.item_range.outputs);
        let may_be_retry = self.lease.as_ref().is_some_and(|lease| lease.pending.is_empty()) && !parent.hidden;
        let stored = StoredParent {
            id: parent.id,
            summary: &summary,
            items,
            own_input: may_be_retry.then(|| own_end.saturating_sub(parent.item_range.inputs)..own_end),
            has_content: parent.is_complete,
        };
        let Echo::New(input) = history::without_repeats(input, &stored, &mut system_messages) else { return Ok(None) };
        let input = self.new_items(items, input, additions)?;
        History::after(parent.id, summary, output, system_messages, input).map(Some)
    }

    /// Starts from the beginning, with the items that a conversation has kept and then the input.
    async fn history_after_deletion(
        &mut self,
        store: &Store,
        tenant: &Tenant,
        input: Vec<InputItem>,
        additions: &mut Additions<'_>,
    ) -> Result<History, Error> {
        let (Some(head), Some(lease)) = (&mut self.record, &self.lease) else { return Err(StoreError::Gone.into()) };
        head.item_range.deleted = lease.conversation.deleted.clone().unwrap_or_default();
        head.inherited = lease.conversation.inherited.clone().unwrap_or(std::mem::take(&mut head.inherited));
        let kept = store.items_through(tenant, head).await?;
        self.stored_items = kept.len();
        let mut system_messages = store.leading_system_messages(tenant, &head.inherited).await?;
        // The kept items have the later ones.
        system_messages.later.clear();
        let input = self.new_items(&kept, input, additions)?;
        let kept = kept.into_iter().map(|item| InputItem { source: ItemSource::Stored, item });
        History::new(system_messages, kept.chain(input).collect())
    }

    /// Returns all that follows the `stored` items: what waits in the conversation, the input, and the logged calls.
    fn new_items(
        &self,
        stored: &[Item],
        mut input: Vec<InputItem>,
        additions: &mut Additions<'_>,
    ) -> Result<Vec<InputItem>, Error> {
        if let Some(lease) = self.lease.as_ref().filter(|lease| !lease.pending.is_empty()) {
            let pending = lease.pending.iter().cloned();
            let pending = pending.map(|listed| InputItem { source: ItemSource::Pending(listed.id), item: listed.item });
            input = history::by_round(pending.chain(input).collect());
        }
        let mut input = history::with_late_outputs_as_messages(stored, input);
        let logged = std::mem::take(&mut additions.logged);
        let images = logged.insert(self.is_replay(), stored, &mut input)?;
        additions.files.extend(images);
        Ok(input)
    }
}
