//! What the vendor knows of a turn's history, and so what it must be told next.

mod contacts;
mod guard;
mod message;
mod reply_states;
mod retirement;
mod search;
mod stateless;
mod thread_log;
mod threaded;
mod vendor_context;

pub(super) use self::message::{Continuation, Message, Sources};
pub(super) use self::search::EarlierTurn;
pub(super) use self::vendor_context::{ContextRows, VendorContext, ending_rows};
