//! One suite for every kind of backend, and what is particular to each. The other tests cover MaiAgent's particulars.

mod a2a;
mod ag_ui;
mod chat;
mod chat_replies;
mod dialects;
mod dify;
mod errors;
mod every_kind;
mod headers;
mod messages;
mod moves;
mod rebyte;
mod rebyte_responses;
mod reply_state;
mod responses;
mod responses_replies;
mod tool_search;
mod vendor_rules;

pub(crate) const PNG: &str = "data:image/png;base64,iVBORw0KGgo=";
