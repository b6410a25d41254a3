//! The Responses wire format: requests in, responses and events out. Knows nothing of vendors and does no I/O.

mod attachment;
mod declaration;
mod emitter;
mod event;
mod fields;
mod input;
mod output;
mod promise;
mod request;
mod response;

pub(crate) use declaration::{HostedTool, Tool, ToolList};
pub(crate) use emitter::Emitter;
pub(crate) use event::{Event, EventSink};
pub(crate) use input::{Entry, Input};
pub(crate) use promise::{Format, ToolChoice};
pub(crate) use request::{Asked, Continuation, Request};
pub(crate) use response::{Envelope, Response, Settings};
