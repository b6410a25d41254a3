//! From a request to "this parent, these new items". Our transcript is the truth; a vendor's conversation is a cache.

mod guidance;
mod order;
mod overlap;
mod parent;
mod position;
mod references;
pub(crate) mod summary;
mod threads;

use std::borrow::Cow;

pub(crate) use guidance::Guidance;
pub(crate) use parent::Placement;
pub(crate) use references::expand;
pub(crate) use threads::{Scope, Taken};

use self::overlap::Overlap;
use self::position::Mark;
use crate::error::{Error, quoted};
use crate::id::Tenant;
use crate::item::Item;
use crate::responses::{Continuation, Entry};
use crate::store::{Carried, Lease, Leased, Position, Record, Store};

/// An item and its index in the request.
type Indexed = (usize, Item);

/// The index of the first of a conversation's pending items. No request has so many.
const PENDING: usize = 1 << 30;

pub(crate) enum Resolved {
    New(Box<History>),
    /// The request repeats the tool outputs of this turn, whose response the client must have missed.
    Retry(Box<Record>),
}

pub(crate) struct History {
    /// The turn that the request named by id.
    pub(crate) base: Option<Record>,
    /// Held when the request named a conversation.
    pub(crate) lease: Option<Box<Lease>>,
    /// The base's output, which holds the open calls, and then the input that it does not repeat.
    pub(crate) items: Vec<Item>,
    first_input: usize,
    /// The place among the items of each that the conversation had pending, and its id there.
    pub(crate) pending: Vec<(usize, String)>,
    /// The latest points where a thread could stand, oldest first.
    marks: Vec<Mark>,
    pub(crate) position: Position,
    pub(crate) guidance: Guidance,
}

impl History {
    pub(crate) async fn resolve(
        store: &dyn Store,
        tenant: &Tenant,
        continuation: &Continuation,
        entries: Vec<(usize, Entry)>,
    ) -> Result<Resolved, Error> {
        let (base, lease) = base(store, tenant, continuation).await?;
        let pending = lease.iter().flat_map(|lease| &lease.conversation.pending).map(|listed| listed.item.clone());
        let mut input: Vec<Indexed> = (PENDING..).zip(pending).collect();
        let has_pending = !input.is_empty();
        input.extend(expand(store, tenant, "input", entries).await?);
        let mut input = order::by_round(input);
        let Some(base) = base else {
            if input.is_empty() {
                return Err(Error {
                    message: "the conversation is empty; send a message".into(),
                    ..Error::missing("input")
                });
            }
            let guidance = if has_pending { Guidance::default() } else { Guidance::of_whole_history(&mut input) };
            return Self::follow(None, lease, Position::start(tenant), guidance, input);
        };
        let mut guidance = Guidance::load(store, tenant, base.carried.guidance).await?;
        if !has_pending {
            match overlap::find(store, tenant, &input, &base, lease.is_some()).await? {
                Overlap::Prefix(repeated) => guidance.drop_repeats(&mut input, repeated),
                Overlap::Retry => return Ok(Resolved::Retry(Box::new(base))),
            }
        }
        let position = base.position.clone();
        Self::follow(Some(base), lease, position, guidance, input)
    }

    fn follow(
        base: Option<Record>,
        lease: Option<Box<Lease>>,
        mut position: Position,
        mut guidance: Guidance,
        input: Vec<Indexed>,
    ) -> Result<Resolved, Error> {
        let transcript = base.as_ref().and_then(|base| base.transcript.as_ref());
        let mut items = transcript.map(|transcript| transcript.output.clone()).unwrap_or_default();
        let first_input = items.len();
        let marks = position.walk(base.as_ref().map(|base| base.id), first_input, &input)?;
        let pending_id =
            |index: usize| Some(lease.as_ref()?.conversation.pending.get(index.checked_sub(PENDING)?)?.id.clone());
        let pending =
            (first_input..).zip(&input).filter_map(|(at, (index, _))| Some((at, pending_id(*index)?))).collect();
        items.extend(input.into_iter().map(|(_, item)| item));
        guidance.add_later(&items[first_input..]);
        Ok(Resolved::New(Box::new(Self { base, lease, items, first_input, pending, marks, position, guidance })))
    }

    pub(crate) fn inherited(&self) -> Option<&Carried> {
        let edited = self.lease.as_ref().and_then(|lease| lease.conversation.carried.as_ref());
        edited.or(self.base.as_ref().map(|base| &base.carried))
    }

    /// Whether the model has spoken before, so that a fresh vendor conversation is a rebuilt one.
    pub(crate) fn has_past(&self) -> bool {
        self.base.is_some() || self.items.iter().any(Item::is_reply)
    }

    /// Every item from the start, for a vendor that has seen none.
    pub(crate) async fn whole(&self, store: &dyn Store, tenant: &Tenant) -> Result<Cow<'_, [Item]>, Error> {
        let Some(base) = &self.base else { return Ok(Cow::Borrowed(&self.items)) };
        let param = if self.lease.is_some() { "conversation" } else { "previous_response_id" };
        if !base.whole {
            let message = "the vendor's copy of this history cannot be continued, and ours lacks the turns made with \
                           store: false; send the whole history as input instead";
            return Err(Error::invalid(param, message).coded("history_not_stored"));
        }
        let lineage = store.lineage(tenant, base.id).await?;
        if lineage.is_empty() {
            return Err(Error::not_found(param, "this history has just expired"));
        }
        Ok(lineage.into_iter().flat_map(items_of).chain(self.items[self.first_input..].iter().cloned()).collect())
    }
}

async fn base(
    store: &dyn Store,
    tenant: &Tenant,
    continuation: &Continuation,
) -> Result<(Option<Record>, Option<Box<Lease>>), Error> {
    match continuation {
        Continuation::Replay => Ok((None, None)),
        Continuation::Response(id) => {
            let record = match id.parse() {
                Ok(id) => store.response(tenant, id).await?,
                Err(_) => None,
            };
            let message =
                || format!("no finished response has the id {}; it may have expired, or had store: false", quoted(id));
            let not_found = || Error::invalid("previous_response_id", message()).coded("previous_response_not_found");
            Ok((Some(record.ok_or_else(not_found)?), None))
        }
        Continuation::Conversation(id) => {
            let lease = lease(store, tenant, id).await?;
            let Some(head) = lease.conversation.head else { return Ok((None, Some(lease))) };
            Ok((Some(store.turn(tenant, head).await?.ok_or_else(|| no_conversation(id))?), Some(lease)))
        }
    }
}

pub(crate) async fn lease(store: &dyn Store, tenant: &Tenant, id: &str) -> Result<Box<Lease>, Error> {
    match store.lease(tenant, id.parse().map_err(|_| no_conversation(id))?).await? {
        Leased::Held(lease) => Ok(lease),
        Leased::Missing => Err(no_conversation(id)),
        // Not a 409, which the SDKs would retry into a second turn.
        Leased::Busy => Err(Error::invalid("conversation", "another request is running on it; wait for that to end")
            .coded("conversation_locked")),
    }
}

pub(crate) fn no_conversation(id: &str) -> Error {
    Error::not_found(
        "conversation",
        format!("no conversation has the id {}; create one, or use conversation.id of a response", quoted(id)),
    )
}

fn items_of(record: Record) -> impl Iterator<Item = Item> {
    record.transcript.into_iter().flat_map(|transcript| transcript.input.into_iter().chain(transcript.output))
}
