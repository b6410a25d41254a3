//! Turns a request into a stored parent and new items. Our transcript is the truth; a vendor's conversation is a cache.

mod digest;
mod echo;
mod first_release;
mod order;
mod overlap;
mod parent;
mod position;
mod references;
pub(super) mod summary;
mod system_messages;

use std::borrow::Cow;
use std::time::Duration;

use self::overlap::Overlap;
use self::parent::Parent;
pub(super) use self::parent::{Placement, RecordedInput, ThreadPlace};
pub(super) use self::position::Boundary;
use self::position::Walk;
pub(crate) use self::references::expand;
pub(crate) use self::system_messages::SystemMessages;
use crate::model::{Continuation, Entry, Error, ErrorKind, Item, Tenant, TurnId, now_seconds, quoted};
use crate::store::{Inherited, Label, Lease, Leased, OutlineEntry, Position, Record, Store, StoreError};

/// An item and its index in the request.
type Indexed = (usize, Item);

/// The index of the first of a conversation's pending items. No request has so many.
const FIRST_PENDING: usize = 1 << 30;
/// The index of each item that an edited conversation has kept.
const KEPT: usize = usize::MAX;

pub(super) enum Resolved {
    New(Box<History>),
    /// The request repeats the tool outputs of this turn, whose response the client must have missed.
    Retry(Box<Record>),
}

/// Whether a conversation that the request names is locked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Exclusive,
    ReadOnly,
}

pub(super) struct History {
    /// The turn that the request named by id.
    pub(super) base: Option<Record>,
    /// The last turn of a conversation from which items have been deleted since. No thread continues from it.
    edited_head: Option<Box<Parent>>,
    /// Held when the request named a conversation.
    pub(super) lease: Option<Box<Lease>>,
    /// The base's output, which holds the open calls, and then the input that it does not repeat.
    pub(super) items: Vec<Item>,
    /// Those whom the stored turns before this one have named.
    pub(super) end_users: Vec<Label>,
    /// The position after all the items.
    pub(super) position: Position,
    pub(super) system_messages: SystemMessages,
    /// Whether the input changes the later ones among those.
    has_new_system_messages: bool,
    /// The latest points where a thread could stand, oldest first.
    pub(super) boundaries: Vec<Boundary>,
    /// An entry for each item of the input that counts in the fingerprint.
    pub(super) outline: Vec<OutlineEntry>,
    /// The index among the items at which the input starts.
    first_input: usize,
    /// The index among the items of each that the conversation had pending, and its id there.
    pending: Vec<(usize, String)>,
}

impl History {
    /// Loads the turn that the request follows, and sets aside the input that only repeats it.
    pub(super) async fn resolve(
        store: &Store,
        tenant: &Tenant,
        continuation: &Continuation,
        entries: Vec<(usize, Entry)>,
        access: Access,
    ) -> Result<Resolved, Error> {
        let (base, mut lease) = load_base(store, tenant, continuation, access).await?;
        let pending = lease.iter().flat_map(|lease| &lease.pending).map(|listed| listed.item.clone());
        let mut input: Vec<Indexed> = (FIRST_PENDING..).zip(pending).collect();
        let has_pending = !input.is_empty();
        input.extend(expand(store, tenant, "input", entries).await?);
        let mut input = order::by_round(input);

        let Some(base) = base else {
            let mut system_messages = SystemMessages::default();
            if !has_pending {
                summary::drop_replaced(&mut input, |(_, item)| item);
                system_messages = SystemMessages::take_leading(&mut input);
            }
            return Self::follow(None, lease, Position::start(tenant), system_messages, input).map(Resolved::New);
        };
        if let Some(edited) = lease.take_if(|lease| lease.conversation.deleted.is_some()) {
            return Box::pin(Self::after_deletion(store, tenant, base, edited, input)).await;
        }
        let mut system_messages = SystemMessages::load(store, tenant, &base.inherited).await?;
        if !has_pending {
            echo::move_new_items_back(store, tenant, &mut input, &base).await?;
            match overlap::find(store, tenant, &input, &base, lease.is_some()).await? {
                Overlap::Prefix(repeated) => system_messages.drop_repeats(&mut input, repeated),
                Overlap::Retry => return Ok(Resolved::Retry(Box::new(base))),
            }
        }
        let position = match base.is_of_first_release() {
            true => Box::pin(first_release::position_after(store, tenant, &base)).await?,
            false => base.position.clone(),
        };
        Self::follow(Some(base), lease, position, system_messages, input).map(Resolved::New)
    }

    /// Starts from the beginning, with the items that a conversation has kept and then the input.
    async fn after_deletion(
        store: &Store,
        tenant: &Tenant,
        mut head: Record,
        lease: Box<Lease>,
        input: Vec<Indexed>,
    ) -> Result<Resolved, Error> {
        head.place.deleted = lease.conversation.deleted.clone().unwrap_or(head.place.deleted);
        head.inherited = lease.conversation.inherited.clone().unwrap_or(head.inherited);
        let kept = store.items_through(tenant, &head).await?;
        let parent = Parent::new(&head, kept.len());
        let system_messages = SystemMessages::load_leading(store, tenant, &head.inherited).await?;
        let items = kept.into_iter().map(|item| (KEPT, item)).chain(input).collect();
        let mut history = Self::follow(None, Some(lease), Position::start(tenant), system_messages, items)?;
        history.edited_head = Some(Box::new(parent));
        history.end_users = head.end_users();
        Ok(Resolved::New(history))
    }

    fn follow(
        base: Option<Record>,
        lease: Option<Box<Lease>>,
        mut position: Position,
        mut system_messages: SystemMessages,
        input: Vec<Indexed>,
    ) -> Result<Box<Self>, Error> {
        let transcript = base.as_ref().and_then(|base| base.transcript.as_ref());
        let mut items = transcript.map(|transcript| transcript.output.clone()).unwrap_or_default();
        let first_input = items.len();
        let Walk { mut boundaries, outline } = position.walk(first_input, &input)?;
        if let Some(base) = &base {
            boundaries.insert(0, base.position.boundary(first_input, Some(base.id)));
        }

        let listed = lease.as_ref().map_or(&[][..], |lease| &lease.pending);
        let mut pending = Vec::new();
        for (index, item) in input {
            if let Some(listed) = index.checked_sub(FIRST_PENDING).and_then(|nth| listed.get(nth)) {
                pending.push((items.len(), listed.id.clone()));
            }
            items.push(item);
        }
        let has_new_system_messages = system_messages.add_later(&items[first_input..]);
        Ok(Box::new(Self {
            end_users: base.as_ref().map(Record::end_users).unwrap_or_default(),
            base,
            edited_head: None,
            lease,
            items,
            position,
            system_messages,
            has_new_system_messages,
            boundaries,
            outline,
            first_input,
            pending,
        }))
    }

    /// Refuses a history that is empty, or that has a call without its output.
    pub(super) fn check_answerable(&self) -> Result<(), Error> {
        if self.base.is_none() && self.items.is_empty() && self.system_messages.leading().is_empty() {
            return Err(
                Error::new(ErrorKind::MissingParameter, "the conversation is empty; send a message").at("input")
            );
        }
        self.position.check_no_open_calls()
    }

    /// Returns what the turn before this one passes on.
    pub(super) fn inherited(&self) -> Option<&Inherited> {
        let edited = self.lease.as_ref().and_then(|lease| lease.conversation.inherited.as_ref());
        edited.or(self.base.as_ref().map(|base| &base.inherited))
    }

    /// Returns an estimate of the tokens in all the items from the start, without system messages.
    pub(super) fn tokens(&self) -> u64 {
        self.position.tokens.unwrap_or(0)
    }

    /// Whether the model has spoken before, so that a fresh vendor conversation is a rebuilt one.
    pub(super) fn has_past(&self) -> bool {
        self.base.is_some() || self.items.iter().any(Item::is_reply)
    }

    /// Whether the request brings its whole history, and names neither a response nor a conversation.
    pub(super) fn is_replay(&self) -> bool {
        self.base.is_none() && self.lease.is_none()
    }

    /// Returns the boundary after the model's last reply.
    pub(super) fn last_reply(&self) -> Option<Boundary> {
        let reply_end = self.items.iter().rposition(Item::is_reply).map_or(0, |index| index + 1);
        self.boundaries.iter().find(|boundary| boundary.at >= reply_end).copied()
    }

    pub(super) fn is_last_reply(&self, boundary: Boundary) -> bool {
        self.last_reply().is_some_and(|last| last.at == boundary.at)
    }

    pub(super) fn outline_before(&self, boundary: Boundary) -> &[OutlineEntry] {
        &self.outline[..boundary.outline_at]
    }

    /// Returns every item from the start, for a vendor that has seen none.
    pub(super) async fn whole(&self, store: &Store, tenant: &Tenant) -> Result<Cow<'_, [Item]>, Error> {
        let mut items = Cow::Borrowed(&self.items[self.first_input..]);
        if let Some(base) = &self.base {
            let mut earlier = self.items_through(base, store, tenant).await?;
            earlier.extend_from_slice(&items);
            items = earlier.into();
        }
        if items.iter().any(Item::replaces_history) {
            summary::drop_replaced(items.to_mut(), |item| item);
        }
        Ok(items)
    }

    async fn items_through(&self, base: &Record, store: &Store, tenant: &Tenant) -> Result<Vec<Item>, Error> {
        let param = if self.lease.is_some() { "conversation" } else { "previous_response_id" };
        if !base.whole {
            let message = "the vendor's copy of this history cannot be continued, and ours lacks the turns made with \
                store: false; send the whole history as input instead";
            return Err(Error::new(ErrorKind::HistoryNotStored, message).at(param));
        }
        store.items_through(tenant, base).await.map_err(|cause| match cause {
            StoreError::Gone => Error::not_found(param, "this history has just expired"),
            cause => cause.into(),
        })
    }
}

async fn load_base(
    store: &Store,
    tenant: &Tenant,
    continuation: &Continuation,
    access: Access,
) -> Result<(Option<Record>, Option<Box<Lease>>), Error> {
    match continuation {
        Continuation::Replay => Ok((None, None)),
        Continuation::Response(id) => Ok((Some(load_response(store, tenant, id).await?), None)),
        Continuation::Conversation(id) => {
            let mut lease = lease(store, tenant, id, access).await?;
            lease.load_pending(store, tenant).await?;
            let Some(head) = lease.conversation.head else { return Ok((None, Some(lease))) };
            let head = store.turn(tenant, head).await?.ok_or_else(|| no_conversation(id))?;
            Ok((Some(head), Some(lease)))
        }
    }
}

async fn load_response(store: &Store, tenant: &Tenant, id: &str) -> Result<Record, Error> {
    if let Ok(id) = id.parse()
        && let Some(record) = await_turn(store, tenant, id).await?
        && !record.hidden
    {
        return Ok(record);
    }
    let message = format!(
        "no stored response has the id {}; it may be running, have failed or expired, or have had store: false",
        quoted(id)
    );
    Err(Error::new(ErrorKind::PreviousResponseNotFound, message).at("previous_response_id"))
}

/// Reads a turn, and waits a moment for a recent one. A client that stops a stream may go on before that is stored.
async fn await_turn(store: &Store, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, Error> {
    let mut record = store.turn(tenant, id).await?;
    let is_recent = now_seconds().abs_diff(id.minted_at()) < RECENT_SECONDS;
    for millis in [10, 40, 150, 300] {
        if record.is_some() || !is_recent {
            break;
        }
        tokio::time::sleep(Duration::from_millis(millis)).await;
        record = store.turn(tenant, id).await?;
    }
    Ok(record)
}

/// Reads a conversation, and unless the access is read-only, locks it.
pub(crate) async fn lease(store: &Store, tenant: &Tenant, id: &str, access: Access) -> Result<Box<Lease>, Error> {
    let parsed = id.parse().map_err(|_| no_conversation(id))?;
    let leased = match access {
        Access::Exclusive => store.lease(tenant, parsed).await?,
        Access::ReadOnly => store.read_conversation(tenant, parsed, None).await?,
    };
    match leased {
        Leased::Held(lease) => Ok(lease),
        Leased::Missing => Err(no_conversation(id)),
        Leased::Busy => {
            let message = "another request is running on it; wait for that to end";
            Err(Error::new(ErrorKind::ConversationLocked, message).at("conversation"))
        }
    }
}

fn no_conversation(id: &str) -> Error {
    let message =
        format!("no conversation has the id {}; create one, or use conversation.id of a response", quoted(id));
    Error::not_found("conversation", message)
}

/// Few streams run for longer.
const RECENT_SECONDS: u64 = 600;
