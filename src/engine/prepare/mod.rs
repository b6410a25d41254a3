//! All that is worked out before a vendor is asked: the plan of a turn, and its route to one vendor.

mod attachments;
mod by_id;
mod constraints;
mod end_users;
mod inheritance;
mod logged_calls;
mod notices;
mod past;

mod plan;
mod references;
mod remotes;
mod retrieval;
mod route;
mod session_owner;
mod summaries;
mod toolbox;
mod updates;
mod uploads;

pub(super) use self::attachments::Files;
pub(crate) use self::by_id::{Access, open_conversation};
pub(super) use self::constraints::{ValidReply, Violations};
pub(crate) use self::inheritance::loaded_tools;
pub(super) use self::logged_calls::{LoggedRound, Requester};
pub(super) use self::plan::{Plan, Planned};
pub(crate) use self::references::expand_references;
pub(crate) use self::remotes::{log_undeletable, remember_remote};
pub(super) use self::route::Route;
pub(super) use self::summaries::{SummaryKind, encrypt_summary, request_for_summary};
pub(crate) use self::uploads::resolve_uploads;
