//! The Responses API beyond one plain turn.

mod background;
mod compaction;
mod compliance;
mod conversations;
mod idempotency;
mod routes;
mod socket;
mod stored;
