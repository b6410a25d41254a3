//! The Responses API beyond one plain turn.

mod background;
mod codex_input;
mod compaction;
mod compliance;
mod configuration_update;
mod conversations;
mod idempotency;
mod like_openai;
mod routes;
mod socket;
mod stored;
