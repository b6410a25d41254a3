//! Decides what a vendor's conversation has heard of a request, and whether the request may continue it.
//!
//! Nothing here does I/O. Three properties hold, and `properties` tests them:
//!
//! 1. Each item is sent, or matched by its content with one that the vendor has.
//! 2. A thread goes only to the person whose it is. Similar words never show that.
//! 3. A vendor that applies each instruction update holds the request's text.
//!
//! A turn orders its input with `rounds`, removes with `echo` what only repeats the parent, and reads the rest into a
//! [`History`]. `search` says where a thread may be, and [`align`] compares the request with what that has [`Heard`].

mod alignment;
mod anchor;
mod echo;
mod entry;
mod evidence;
mod fingerprint;
mod heard;
mod input;
mod instructions;
#[cfg(test)]
mod properties;
mod question;
mod remedy;
mod request;
mod rounds;
mod search;
mod sketch;
mod summary;
mod system_messages;
mod timeline;
mod transcript;

pub(crate) use self::alignment::{Alignment, Unheard, align};
pub(crate) use self::anchor::TurnAnchor;
pub(crate) use self::echo::{Echo, StoredParent, needs_ancestors, without_repeats};
pub(crate) use self::evidence::{HistoryMode, Loss, Proof};
pub(crate) use self::heard::Heard;
pub(crate) use self::input::{InputItem, ItemSource, drop_replaced};
pub(crate) use self::instructions::{InstructionUpdate, Instructions};
pub(crate) use self::remedy::remedy;
pub(crate) use self::request::{Destination, Identity, ThreadRequest};
pub(crate) use self::rounds::{by_round, with_late_outputs_as_messages};
pub(crate) use self::search::{Lead, choose_lead, ending_keys, leads, leads_at, points_with_ids};
pub(crate) use self::summary::HistorySummary;
pub(crate) use self::system_messages::SystemMessages;
pub(crate) use self::timeline::{History, HistoryEnd, Point};
