//! The Responses wire format: requests in, responses and events out. Knows nothing of vendors and does no I/O.

mod attachment;
mod conversation;
mod declaration;
mod emitter;
mod event;
mod fields;
mod input;
mod listing;
mod output;
mod promise;
mod raw;
mod request;
mod response;
pub(crate) mod sse;

pub(crate) use conversation::{Addition, ConversationBody};
pub(crate) use declaration::{HostedTool, Tool, ToolList, echo_tools};
pub(crate) use emitter::Emitter;
pub(crate) use event::{Event, EventSink};
pub(crate) use fields::MAX_ELEMENTS;
pub(crate) use input::{Entry, Input};
pub(crate) use listing::{Files, Paging, listed, listed_id};
pub(crate) use promise::{Format, ToolChoice};
pub(crate) use request::{Asked, Bounds, Compaction, Continuation, Request};
pub(crate) use response::{Envelope, Finished, Response, Settings};
