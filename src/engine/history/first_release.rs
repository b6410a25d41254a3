//! Lets the threads and turns that the first release stored go on. It hashed text verbatim, and items in their order.

use super::{Boundary, History};
use crate::model::{Content, Digest, Error, Item, Role, Tenant};
use crate::store::{Position, Record, Store};

impl History {
    /// Returns the boundaries with the fingerprints that the first release gave them.
    pub(in crate::engine) fn verbatim_boundaries(&self, tenant: &Tenant) -> Vec<Boundary> {
        let mut fingerprint = match &self.base {
            Some(base) => base.position.fingerprint,
            None => Position::start(tenant).fingerprint,
        };
        let mut hashed = self.first_input;
        let mut boundaries = self.boundaries.clone();
        for boundary in &mut boundaries {
            fingerprint = self.items[hashed..boundary.at].iter().fold(fingerprint, extend);
            hashed = boundary.at;
            boundary.fingerprint = fingerprint;
        }
        boundaries
    }
}

impl Record {
    pub(super) fn is_of_first_release(&self) -> bool {
        self.position.tokens.is_none()
    }
}

/// Works out today's position for one of the first release's turns. The next record will hold it.
pub(super) async fn position_after(store: &Store, tenant: &Tenant, turn: &Record) -> Result<Position, Error> {
    if !turn.whole {
        return Ok(Position { tokens: Some(0), ..turn.position.clone() });
    }
    let mut position = Position::start(tenant);
    for item in store.items_through(tenant, turn).await? {
        position.advance(&item)?;
    }
    Ok(position)
}

fn extend(fingerprint: Digest, item: &Item) -> Digest {
    let hash = |kind: &str, call_id: &str, content: &Content| {
        let text = content.text();
        let files = content.attachments().map(|file| file.digest.0.as_slice());
        fingerprint.then([kind, call_id, &text].map(str::as_bytes).into_iter().chain(files))
    };
    match item {
        Item::Message(message) => match message.role {
            Role::Assistant if message.content.text().is_empty() => fingerprint,
            Role::Assistant => hash("assistant", "", &message.content),
            Role::System | Role::Developer => hash("guidance", "", &message.content),
            Role::User => hash("user", "", &message.content),
        },
        Item::Call(call) => hash("call", &call.call_id, &Content::default()),
        Item::Output(output) => hash("output", &output.call_id, &output.content),
        Item::Reasoning(_) | Item::Hosted(_) | Item::Server(_) => fingerprint,
    }
}
