//! From a request to "this parent, these new items". Our transcript is the truth; a vendor's conversation is a cache.

mod guidance;
mod order;
mod overlap;
mod parent;
mod position;
mod references;
mod threads;

use std::borrow::Cow;

pub(crate) use parent::Placement;
pub(crate) use position::MAX_OPEN_CALLS;
pub(crate) use threads::{Scope, Taken};

use self::guidance::Guidance;
use self::overlap::Overlap;
use self::position::Mark;
use crate::error::{Error, quoted};
use crate::id::Tenant;
use crate::item::Item;
use crate::responses::{Continuation, Entry};
use crate::store::{Lease, Leased, Position, Record, Store};

/// An item and its index in the request.
type Indexed = (usize, Item);

pub(crate) enum Resolved {
    New(Box<History>),
    /// The request repeats the tool outputs of this turn, whose response the client must have missed.
    Retry(Box<Record>),
}

pub(crate) struct History {
    /// The turn that the request named by id.
    pub(crate) base: Option<Record>,
    /// Held when the request named a conversation.
    lease: Option<Lease>,
    /// The base's output, which holds the open calls, and then the input that it does not repeat.
    pub(crate) items: Vec<Item>,
    first_input: usize,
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
        let mut input = order::by_round(references::expand(store, tenant, entries).await?);
        let Some(base) = base else {
            let guidance = Guidance::of_whole_history(&mut input);
            let history = Self::follow(None, None, Position::start(tenant), guidance, input)?;
            return Ok(Resolved::New(Box::new(history)));
        };
        let Overlap::Prefix(repeated) = overlap::find(store, tenant, &input, &base, lease.is_some()).await? else {
            return Ok(Resolved::Retry(Box::new(base)));
        };
        let mut guidance = Guidance::load(store, tenant, base.carried.guidance).await?;
        guidance.drop_repeats(&mut input, repeated);
        let position = base.position.clone();
        Self::follow(Some(base), lease, position, guidance, input).map(Box::new).map(Resolved::New)
    }

    fn follow(
        base: Option<Record>,
        lease: Option<Lease>,
        mut position: Position,
        mut guidance: Guidance,
        input: Vec<Indexed>,
    ) -> Result<Self, Error> {
        let transcript = base.as_ref().and_then(|base| base.transcript.as_ref());
        let mut items = transcript.map(|transcript| transcript.output.clone()).unwrap_or_default();
        let first_input = items.len();
        let marks = position.walk(base.as_ref().map(|base| base.id), first_input, &input)?;
        items.extend(input.into_iter().map(|(_, item)| item));
        guidance.add_later(&items[first_input..]);
        Ok(Self { base, lease, items, first_input, marks, position, guidance })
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
) -> Result<(Option<Record>, Option<Lease>), Error> {
    match continuation {
        Continuation::Replay => Ok((None, None)),
        Continuation::Response(id) => {
            let record = match id.parse() {
                Ok(id) => store.turn(tenant, id).await?.filter(|record| record.transcript.is_some()),
                Err(_) => None,
            };
            let message = || format!("no response has the id {}; it may have expired, or had store: false", quoted(id));
            let not_found = || Error::invalid("previous_response_id", message()).coded("previous_response_not_found");
            Ok((Some(record.ok_or_else(not_found)?), None))
        }
        Continuation::Conversation(id) => {
            let message = || format!("no conversation has the id {}; use conversation.id of a response", quoted(id));
            let not_found = || Error::not_found("conversation", message());
            match store.lease(tenant, id.parse().map_err(|_| not_found())?).await? {
                Leased::Held(lease) => {
                    Ok((Some(store.turn(tenant, lease.head).await?.ok_or_else(not_found)?), Some(lease)))
                }
                Leased::Missing => Err(not_found()),
                // Not a 409, which the SDKs would retry into a second turn.
                Leased::Busy => {
                    Err(Error::invalid("conversation", "another turn is running on it; wait for that to end")
                        .coded("conversation_locked"))
                }
            }
        }
    }
}

fn items_of(record: Record) -> impl Iterator<Item = Item> {
    record.transcript.into_iter().flat_map(|transcript| transcript.input.into_iter().chain(transcript.output))
}
