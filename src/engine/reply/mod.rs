//! One reply of a vendor: reading it, cutting it, checking it, and sending it on to the client.

mod downstream;
mod events;
mod items;
mod logprobs;
mod output;
mod reader;
mod sink;
mod stop;
mod token_limit;
pub(super) mod usage;
mod vendor_reply;
mod verdict;

pub(super) use self::downstream::Downstream;
pub(crate) use self::events::replay;
pub(super) use self::output::OutputBuilder;
pub(super) use self::reader::ReplyReader;
pub(crate) use self::sink::Sink;
pub(super) use self::vendor_reply::{CheckedCall, Reply, TextFlow};
pub(super) use self::verdict::{Verdict, check, rejection};
