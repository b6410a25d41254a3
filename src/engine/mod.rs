//! Runs turns: a `TurnRequest` goes in, and `TurnEvent`s come out. Knows no wire format and no vendor by name.
//!
//! `turn` and `generation` call the steps in order. Each module uses only those below it in this list.

mod turn;

mod generation;

mod dry_run;
mod embeddings;
mod stored;

mod admission;
mod announce;
mod commit;
mod compaction;
mod fallbacks;
mod notes;

mod context;
mod server_tools;

mod reply;

mod prepare;

mod deletions;
mod erasures;
mod sealed_calls;
mod state;

mod caches;
mod fetcher;
mod keyring;

pub(crate) use self::prepare::{
    Access, expand_references, loaded_tools, log_undeletable, open_conversation, resolve_uploads,
};
pub(crate) use self::reply::{Sink, replay};
pub(crate) use self::state::Engine;
pub(crate) use crate::vendors::is_vendor_options;
