//! A connection's latest response, if the store lacks it. A turn that names it gets its whole history as input.

use crate::digest::Blob;
use crate::id::TurnId;
use crate::item::Item;
use crate::responses::{Asked, Continuation, Entry, Input, Request};
use crate::server::body::Room;
use crate::server::caller::Caller;

pub(super) struct Latest {
    id: String,
    /// The stored response that its input follows, if any.
    continuation: Continuation,
    input: Input,
    tools: Option<Blob>,
    asked: Asked,
    bytes: usize,
    may_be_stored: bool,
    room: Room,
}

impl Latest {
    /// `None` if the response will be stored, or is a conversation's.
    pub(super) fn of(request: &Request, bytes: usize, room: Room) -> Option<Self> {
        let Request { continuation, input, tools, asked, settings, generate, compaction, .. } = request;
        let (continuation, input) = match (continuation, compaction) {
            _ if settings.store && *generate => return None,
            (Continuation::Conversation(_), _) if *generate => return None,
            (_, Some(_)) => (Continuation::Replay, Input::default()),
            _ => (continuation.clone(), input.clone()),
        };
        let bytes = if compaction.is_some() { 0 } else { bytes };
        Some(Self {
            id: String::new(),
            continuation,
            input,
            tools: tools.clone(),
            asked: asked.only(&crate::backend::EXTENSIONS),
            bytes,
            may_be_stored: settings.store,
            room,
        })
    }

    /// `None` once the history has outgrown what one request could bring, or the memory for bodies is used up.
    pub(super) fn answered(mut self, id: TurnId, output: Vec<Item>) -> Option<Self> {
        self.bytes += crate::json::bytes(&output).len();
        self.input.entries.extend(output.into_iter().map(|item| (0, Entry::Item(item))));
        self.room.charge(0, self.bytes).ok().map(|()| Self { id: id.to_string(), ..self })
    }

    pub(super) fn is_parent_of(&self, request: &Request) -> bool {
        matches!(&request.continuation, Continuation::Response(id) if *id == self.id)
    }

    /// Returns roughly how many bytes that adds, and the room that they take.
    pub(super) fn lend(self, request: &mut Request, caller: &Caller) -> (usize, Room) {
        // The client is not sending that content again, so its `store: false` still stands.
        request.settings.store &= self.may_be_stored;
        request.continuation = self.continuation;
        request.input.follow(self.input);
        request.asked.follow(self.asked);
        let model = caller.bridge().catalog.model(caller.tenant(), &request.settings.model);
        let remembers_tools = model.is_ok_and(|model| model.settings.remember_tools);
        let restated = request.tools.as_ref().and(self.tools.as_ref()).map_or(0, |tools| tools.bytes.len());
        request.tools = request.tools.take().or(self.tools.filter(|_| remembers_tools));
        (self.bytes.saturating_sub(restated), self.room)
    }
}
