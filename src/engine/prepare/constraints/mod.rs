//! What a reply must satisfy: `tool_choice`, strict tools, a single call, and a format.

mod check;
mod rules;
mod sentences;

pub(crate) use self::check::{ValidReply, Violations};
pub(crate) use self::rules::Constraints;
