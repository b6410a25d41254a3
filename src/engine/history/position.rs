//! Walks a history item by item: its fingerprint, its open calls, and the points where a thread could stand.

use super::digest::digest_of;
use super::{FIRST_PENDING, Indexed};
use crate::model::{
    Call, Digest, Error, ErrorKind, Item, MAX_OPEN_CALLS, Role, ServerItem, ServerItemKind, Tenant, TurnId, quoted,
};
use crate::store::{OutlineEntry, Position, Replies};

/// A point in a history where a turn may have ended.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Boundary {
    /// How many of the history's items come before it.
    pub(in crate::engine) at: usize,
    /// How many entries of the history's outline come before it.
    pub(in crate::engine) outline_at: usize,
    pub(in crate::engine) fingerprint: Digest,
    pub(in crate::engine) replies: Replies,
    pub(in crate::engine) tokens: u64,
    /// The turn that did end there, if an id says so.
    pub(in crate::engine) turn: Option<TurnId>,
}

/// What a walk over a turn's input has found.
#[derive(Default)]
pub(super) struct Walk {
    /// The latest boundaries, oldest first.
    pub(super) boundaries: Vec<Boundary>,
    pub(super) outline: Vec<OutlineEntry>,
}

impl Position {
    pub(crate) fn start(tenant: &Tenant) -> Self {
        Self {
            fingerprint: Digest::of([b"history", tenant.name().as_bytes()]),
            open_calls: Vec::new(),
            rounds: 0,
            recent_tools: Vec::new(),
            tokens: Some(0),
            replies: Replies::default(),
            listed_servers: Vec::new(),
        }
    }

    /// Advances over a turn's input. `offset` items of the history come before it.
    pub(super) fn walk(&mut self, offset: usize, input: &[Indexed]) -> Result<Walk, Error> {
        let mut walk = Walk::default();
        for (at, (index, item)) in input.iter().enumerate() {
            let entry = self.advance(item).map_err(|error| {
                if *index < FIRST_PENDING { error.within(format!("input[{index}]")) } else { error.at("conversation") }
            })?;
            walk.outline.extend(entry);
            if item.is_auxiliary() {
                continue;
            }
            let rest = input[at + 1..].iter().map(|(_, next)| next);
            if may_end_turn(item, rest.clone().find(|next| !next.is_auxiliary())) {
                let origin = item.origin();
                let of_same_turn =
                    rest.take_while(|next| next.is_auxiliary() && origin.is_some() && next.origin() == origin);
                let boundary = self.boundary(offset + at + 1 + of_same_turn.count(), origin);
                walk.boundaries.push(Boundary { outline_at: walk.outline.len(), ..boundary });
            }
        }
        walk.boundaries.drain(..walk.boundaries.len().saturating_sub(MAX_BOUNDARIES));
        Ok(walk)
    }

    /// Makes the boundary at this position, which has `at` items before it.
    pub(super) fn boundary(&self, at: usize, turn: Option<TurnId>) -> Boundary {
        let tokens = self.tokens.unwrap_or(0);
        Boundary { at, outline_at: 0, fingerprint: self.fingerprint, replies: self.replies, tokens, turn }
    }

    pub(super) fn check_no_open_calls(&self) -> Result<(), Error> {
        if self.open_calls.is_empty() {
            return Ok(());
        }
        let message = format!("every call needs its output in the same request; send one for {}", self.listed_calls());
        Err(Error::new(ErrorKind::MissingToolOutput, message).at("input"))
    }

    /// Moves past one item, and returns its entry in the outline. Fails if it is a call or an output out of place.
    pub(crate) fn advance(&mut self, item: &Item) -> Result<Option<OutlineEntry>, Error> {
        if item.replaces_history() {
            // A replay starts at the summary, and must arrive at the same fingerprint.
            self.fingerprint = Digest::of([b"summary".as_slice()]);
            self.tokens = Some(0);
            self.replies = Replies::default();
        }
        // System messages are counted with the instructions instead.
        if let (Some(tokens), None) = (&mut self.tokens, item.as_system_message()) {
            *tokens += crate::model::tokens::in_item(item);
        }

        if let Item::Server(ServerItem { kind: ServerItemKind::ToolList { server, .. }, .. }) = item
            && !self.listed_servers.contains(server)
            && self.listed_servers.len() < MAX_LISTED_SERVERS
        {
            self.listed_servers.push(server.clone());
        }
        let Some(digest) = digest_of(item) else { return Ok(None) };
        let entry = match item {
            Item::Message(message) if message.role == Role::Assistant => {
                self.replies.before_text.get_or_insert(self.fingerprint);
                self.replies.last = Some(digest.prefix());
                self.fingerprint = self.fingerprint.then([digest.0.as_slice()]);
                OutlineEntry::Text(digest.prefix())
            }
            Item::Message(message) if message.role == Role::User => {
                self.rounds = 0;
                self.replies.previous = self.replies.last.take().or(self.replies.previous);
                self.add_in_order(digest);
                let size = message.content.text().trim().len() + message.content.attachments().count();
                OutlineEntry::Question { digest: digest.prefix(), size }
            }
            Item::Call(call) => {
                self.open_call(call)?;
                self.add_call(item, digest)
            }
            // A request for approval needs no answer. Without one, it counts as refused.
            Item::Server(_) if item.is_open_call() => self.add_call(item, digest),
            Item::Server(_) => {
                self.add_in_any_order(digest);
                OutlineEntry::Other(digest.prefix())
            }
            Item::Output(output) => {
                self.close_call(&output.call_id)?;
                self.add_in_any_order(digest);
                OutlineEntry::Other(digest.prefix())
            }
            Item::Message(_) | Item::Reasoning(_) | Item::Hosted(_) => {
                self.add_in_order(digest);
                OutlineEntry::Other(digest.prefix())
            }
        };
        Ok(Some(entry))
    }

    fn add_call(&mut self, call: &Item, digest: Digest) -> OutlineEntry {
        self.set_narration_apart();
        self.replies.last = Some(digest.prefix());
        self.replies.last_minted_call = call.origin().or(self.replies.last_minted_call);
        self.add_in_any_order(digest);
        OutlineEntry::Call(digest.prefix())
    }

    fn add_in_order(&mut self, digest: Digest) {
        self.replies.before_text = None;
        self.fingerprint = self.fingerprint.then([digest.0.as_slice()]);
    }

    /// Clients split, merge and reorder the calls and outputs between two messages.
    fn add_in_any_order(&mut self, digest: Digest) {
        self.replies.before_text = None;
        self.fingerprint = self.fingerprint.plus(digest);
    }

    /// Moves the model's latest text from the fingerprint to the narration, since a call follows it.
    fn set_narration_apart(&mut self) {
        if let Some(before_text) = self.replies.before_text {
            let earlier = self.replies.narration.unwrap_or_default();
            self.replies.narration = Some(earlier.then([self.fingerprint.0.as_slice()]));
            self.fingerprint = before_text;
        }
    }

    fn open_call(&mut self, call: &Call) -> Result<(), Error> {
        if self.open_calls.contains(&call.call_id) {
            return Err(Error::invalid("call_id", format!("two open calls have the id {}", quoted(&call.call_id))));
        }
        if self.open_calls.len() == MAX_OPEN_CALLS {
            return Err(Error::invalid("", format!("a round may have at most {MAX_OPEN_CALLS} calls")));
        }
        self.open_calls.push(call.call_id.clone());
        self.recent_tools.retain(|tool| *tool != call.tool);
        self.recent_tools.insert(0, call.tool.clone());
        self.recent_tools.truncate(MAX_RECENT_TOOLS);
        Ok(())
    }

    fn close_call(&mut self, call_id: &str) -> Result<(), Error> {
        let index = self.open_calls.iter().position(|open| open == call_id);
        self.open_calls.remove(index.ok_or_else(|| self.no_such_call(call_id))?);
        if self.open_calls.is_empty() {
            self.rounds += 1;
        }
        Ok(())
    }

    fn no_such_call(&self, call_id: &str) -> Error {
        let way_out = if self.open_calls.is_empty() {
            "send the call before its output, or name the response or conversation that made it".to_owned()
        } else {
            format!("send outputs for {}", self.listed_calls())
        };
        Error::invalid("call_id", format!("no open call has the id {}; {way_out}", quoted(call_id)))
    }

    fn listed_calls(&self) -> String {
        self.open_calls.iter().map(|id| quoted(id)).collect::<Vec<_>>().join(", ")
    }
}

fn may_end_turn(item: &Item, next: Option<&Item>) -> bool {
    match next {
        Some(next) if next.is_open_call() => false,
        _ if item.is_reply() => true,
        // An empty answer may have stood here, and the client left it out.
        Some(next @ Item::Message(_)) => !next.is_reply(),
        _ => false,
    }
}

/// Each boundary costs a look-up, and a thread further back than this saves little.
const MAX_BOUNDARIES: usize = 16;
const MAX_RECENT_TOOLS: usize = 32;
const MAX_LISTED_SERVERS: usize = 64;
