//! Walks a history item by item: its fingerprint, its open calls, and the points where a thread could stand.

use super::{FIRST_PENDING, Indexed};
use crate::model::{Content, Digest, Error, ErrorKind, Item, MAX_OPEN_CALLS, Role, Tenant, TurnId, quoted};
use crate::store::Position;

/// A point where a turn may have ended.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    /// How many of the history's items come before it.
    pub(super) at: usize,
    pub(super) fingerprint: Digest,
    /// The turn that did end there, if an id says so.
    pub(super) turn: Option<TurnId>,
}

impl Position {
    pub(crate) fn start(tenant: &Tenant) -> Self {
        let fingerprint = Digest::of([b"history", tenant.name().as_bytes()]);
        Self { fingerprint, open_calls: Vec::new(), rounds: 0, recent_tools: Vec::new(), tokens: Some(0) }
    }

    /// Advances over a turn's input, which must leave no call open. `offset` items, ending with `base`, come before it.
    pub(super) fn walk(&mut self, base: Option<TurnId>, offset: usize, input: &[Indexed]) -> Result<Vec<Mark>, Error> {
        let mut marks = Vec::from_iter(base.map(|_| Mark { at: offset, fingerprint: self.fingerprint, turn: base }));
        let base_marks = marks.len();
        for (at, (index, item)) in input.iter().enumerate() {
            self.advance(item).map_err(|error| {
                if *index < FIRST_PENDING { error.within(format!("input[{index}]")) } else { error.at("conversation") }
            })?;
            if item.is_auxiliary() {
                continue;
            }
            let rest = input[at + 1..].iter().map(|(_, next)| next);
            if may_end_turn(item, rest.clone().find(|next| !next.is_auxiliary())) {
                let own_asides = rest.take_while(|next| {
                    next.is_auxiliary() && next.origin().is_some() && next.origin() == item.origin()
                });
                let at = offset + at + 1 + own_asides.count();
                marks.push(Mark { at, fingerprint: self.fingerprint, turn: item.origin() });
            }
        }
        marks.drain(base_marks..marks.len().saturating_sub(MAX_MARKS).max(base_marks));
        Ok(marks)
    }

    pub(super) fn check_no_open_calls(&self) -> Result<(), Error> {
        if self.open_calls.is_empty() {
            return Ok(());
        }
        let message = format!("every call needs its output in the same request; send one for {}", self.listed_calls());
        Err(Error::new(ErrorKind::MissingToolOutput, message).at("input"))
    }

    /// The fingerprint leaves out what clients rewrite: item ids, argument bytes, text parts, empty answers, asides.
    pub(crate) fn advance(&mut self, item: &Item) -> Result<(), Error> {
        if item.replaces_history() {
            // A replay starts at the summary, and must arrive at the same fingerprint.
            self.fingerprint = Digest::of([b"summary".as_slice()]);
            self.tokens = Some(0);
        }
        self.tokens = self.tokens.map(|tokens| tokens + tokens_in(item));
        match item {
            Item::Message(message) => match message.role {
                Role::Assistant if message.content.text().is_empty() => {}
                Role::Assistant => self.hash("assistant", "", &message.content),
                Role::System | Role::Developer => self.hash("guidance", "", &message.content),
                Role::User => {
                    self.rounds = 0;
                    self.hash("user", "", &message.content);
                }
            },
            Item::Call(call) => {
                if self.open_calls.contains(&call.call_id) {
                    return Err(Error::invalid(
                        "call_id",
                        format!("two open calls have the id {}", quoted(&call.call_id)),
                    ));
                }
                if self.open_calls.len() == MAX_OPEN_CALLS {
                    return Err(Error::invalid("", format!("a round may have at most {MAX_OPEN_CALLS} calls")));
                }
                self.open_calls.push(call.call_id.clone());
                self.recent_tools.retain(|tool| *tool != call.tool);
                self.recent_tools.insert(0, call.tool.clone());
                self.recent_tools.truncate(MAX_RECENT_TOOLS);
                self.hash("call", &call.call_id, &Content::default());
            }
            Item::Output(output) => {
                let open = self.open_calls.iter().position(|id| *id == output.call_id);
                self.open_calls.remove(open.ok_or_else(|| self.no_such_call(&output.call_id))?);
                self.rounds += u32::from(self.open_calls.is_empty());
                self.hash("output", &output.call_id, &output.content);
            }
            Item::Reasoning(_) | Item::Hosted(_) => {}
        }
        Ok(())
    }

    fn hash(&mut self, kind: &str, call_id: &str, content: &Content) {
        let text = content.text();
        let files = content.attachments().map(|file| file.digest.0.as_slice());
        self.fingerprint = self.fingerprint.then([kind, call_id, &text].map(str::as_bytes).into_iter().chain(files));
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

/// Estimates an item's part of the running total. System messages are counted with the instructions instead.
pub(super) fn tokens_in(item: &Item) -> u64 {
    if item.as_system_message().is_some() { 0 } else { crate::model::tokens::in_item(item) }
}

fn may_end_turn(item: &Item, next: Option<&Item>) -> bool {
    match next {
        Some(Item::Call(_)) => false,
        _ if item.is_reply() => true,
        // An empty answer may have stood here, and the client left it out.
        Some(next @ Item::Message(_)) => !next.is_reply(),
        _ => false,
    }
}

/// Each mark costs a look-up when no thread is found, and a thread further back than this saves little.
const MAX_MARKS: usize = 16;
const MAX_RECENT_TOOLS: usize = 32;
