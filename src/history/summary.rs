//! All that a turn needs to know of the history before it, so that continuing by id reads no ancestor.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, hash_texts};
use super::fingerprint::Fingerprint;
use crate::model::{
    Call, Digest, Error, ErrorKind, Item, MAX_OPEN_CALLS, ServerItem, ServerItemKind, ToolName, quoted, tokens,
};

/// Part of the store's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HistorySummary {
    #[serde(rename = "digests", default = "Fingerprint::unknown")]
    pub(crate) fingerprint: Fingerprint,
    /// Formats 1 and 2 had this in its place. It is a part of their threads' keys.
    #[serde(rename = "fingerprint", default, skip_serializing_if = "Option::is_none")]
    pub(crate) old_fingerprint: Option<Digest>,
    /// The user's latest message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) question: Option<Entry>,
    pub(super) open_calls: Vec<String>,
    /// Tool rounds since the user's latest message.
    pub(crate) rounds: u32,
    /// Most recently called first.
    pub(crate) recent_tools: Vec<ToolName>,
    /// An estimate of the tokens so far, without system messages. `None` until they are counted, and in format 1.
    #[serde(default)]
    pub(crate) tokens: Option<u64>,
    /// The labels of the MCP servers whose tools the history lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) listed_servers: Vec<String>,
}

impl HistorySummary {
    /// Estimates the tokens of a history that had `before`, once it has these items too.
    ///
    /// System messages count with the instructions instead.
    pub(crate) fn tokens_after(before: u64, items: &[Item]) -> u64 {
        let summary = items.iter().rposition(Item::replaces_history);
        let counted = items[summary.unwrap_or(0)..].iter().filter(|item| item.as_system_message().is_none());
        let before = if summary.is_some() { 0 } else { before };
        before + counted.map(tokens::in_item).sum::<u64>()
    }

    /// Moves past one item, and returns its normal form. Fails if it is a call or an output out of place.
    pub(super) fn advance(&mut self, item: &Item) -> Result<Option<Entry>, Error> {
        if item.replaces_history() {
            // A replay starts at the summary, and must arrive at the same fingerprint.
            self.fingerprint = Fingerprint::default();
        }
        if let Some(message) = item.as_system_message() {
            self.fingerprint.add_system_message(hash_texts([&*message.content.text()]));
        }
        match item {
            Item::Call(call) => self.open_call(call)?,
            Item::Output(output) => self.close_call(&output.call_id)?,
            Item::Server(ServerItem { kind: ServerItemKind::ToolList { server, .. }, .. }) => self.list_server(server),
            _ => {}
        }

        let Some(entry) = Entry::of(item) else { return Ok(None) };
        self.fingerprint.add(entry);
        if entry.is_question() {
            self.question = Some(entry);
            self.rounds = 0;
        }
        if item.is_open_call() {
            self.fingerprint.minted_call = item.origin().or(self.fingerprint.minted_call);
        }
        Ok(Some(entry))
    }

    /// A request for approval needs no answer. Without one, it counts as refused.
    pub(super) fn check_no_open_calls(&self) -> Result<(), Error> {
        if self.open_calls.is_empty() {
            return Ok(());
        }
        let message = format!("every call needs its output in the same request; send one for {}", self.listed_calls());
        Err(Error::new(ErrorKind::MissingToolOutput, message).at("input"))
    }

    fn open_call(&mut self, call: &Call) -> Result<(), Error> {
        if self.open_calls.contains(&call.call_id) {
            return Err(Error::invalid("call_id", format!("two open calls have the id {}", quoted(&call.call_id))));
        }
        if self.open_calls.len() == MAX_OPEN_CALLS {
            return Err(Error::invalid("", format!("a round may have at most {MAX_OPEN_CALLS} calls")));
        }
        self.open_calls.push(call.call_id.clone());
        self.recent_tools.retain(|tool| *tool != call.tool);
        self.recent_tools.insert(0, call.tool.clone());
        self.recent_tools.truncate(MAX_RECENT_TOOLS);
        Ok(())
    }

    fn close_call(&mut self, call_id: &str) -> Result<(), Error> {
        let index = self.open_calls.iter().position(|open| open == call_id);
        self.open_calls.remove(index.ok_or_else(|| self.no_such_call(call_id))?);
        if self.open_calls.is_empty() {
            self.rounds += 1;
        }
        Ok(())
    }

    fn list_server(&mut self, server: &String) {
        if !self.listed_servers.contains(server) && self.listed_servers.len() < MAX_LISTED_SERVERS {
            self.listed_servers.push(server.clone());
        }
    }

    fn no_such_call(&self, call_id: &str) -> Error {
        let way_out = if self.open_calls.is_empty() {
            "send the call before its output, or name the response or conversation that made it".to_owned()
        } else {
            format!("send outputs for {}", self.listed_calls())
        };
        Error::invalid("call_id", format!("no open call has the id {}; {way_out}", quoted(call_id)))
    }

    fn listed_calls(&self) -> String {
        self.open_calls.iter().map(|id| quoted(id)).collect::<Vec<_>>().join(", ")
    }
}

const MAX_RECENT_TOOLS: usize = 32;
const MAX_LISTED_SERVERS: usize = 64;
