//! What the vendor knows of a turn's history, and so what it must be told next.

mod contacts;
mod guard;
mod message;
mod reply_states;

mod lookup;
mod stateless;
mod thread_log;
mod threaded;
mod vendor_context;

pub(super) use self::lookup::EarlierTurn;
pub(super) use self::message::{MessageInputs, ThreadUse, VendorMessage};
pub(super) use self::vendor_context::{ContextRows, VendorContext, ending_rows};
