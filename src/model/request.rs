//! What a front end asks of the engine.

use std::sync::Arc;

use bytes::Bytes;

use super::{Blob, Digest, Error, Format, Item, Notice, RequestOptions, Settings, ToolChoice};

#[derive(Clone, Default)]
pub(crate) struct TurnRequest {
    pub(crate) purpose: Purpose,
    /// Whether anyone reads the answer as it is made.
    pub(crate) stream: bool,
    pub(crate) continuation: Continuation,
    pub(crate) input: Input,
    pub(crate) instructions: Option<String>,
    /// A tool list, still unparsed, so that one which was seen before is recognised by its digest.
    pub(crate) tools: Option<Blob>,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) format: Format,
    /// The answer ends before the first of these texts.
    pub(crate) stop: Vec<String>,
    /// The count of tokens from which the history is replaced by a summary after the answer.
    pub(crate) compact_threshold: Option<u64>,
    /// How many calls the bridge may run for this response.
    pub(crate) max_tool_calls: Option<u64>,
    /// Whether an answer without the web search among its tools would be wrong.
    pub(crate) needs_web_search: bool,
    /// Whether a search shows the passages that it has found.
    pub(crate) shows_passages: bool,
    pub(crate) settings: Settings,
    pub(crate) options: RequestOptions,
    pub(crate) client: ClientTraits,
    pub(crate) thread_hints: ThreadHints,
    pub(crate) choice: Choice,
    /// `None` where no retry of it could run a tool twice.
    pub(crate) attempt: Option<SdkAttempt>,
    /// How many erasures its tenant had made when it arrived, if it has had to wait since.
    pub(crate) erasures_at_arrival: Option<u32>,
    /// The body as it came, for the inspector. `None` if the client forbade keeping its content.
    pub(crate) inspectable_body: Option<Bytes>,
}

impl TurnRequest {
    /// Whether a client may read the answer before it is complete.
    pub(crate) fn is_streamed(&self) -> bool {
        self.stream || self.settings.background
    }
}

/// Which of the answers to one request a turn gives. Only the first may continue the history's thread.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub(crate) index: u8,
    pub(crate) count: u8,
}

impl Default for Choice {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

/// One attempt at a request that an SDK may retry by itself.
#[derive(Clone, Copy)]
pub(crate) struct SdkAttempt {
    /// The same for each attempt.
    pub(crate) request: Digest,
    pub(crate) is_retry: bool,
    /// When it arrived, in milliseconds since 1970.
    pub(crate) at: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Purpose {
    #[default]
    Answer,
    /// An empty answer, for which no vendor is called and nothing is stored.
    WarmUp,
    /// A summary of the history in place of an answer.
    Summary {
        /// Whether the output repeats the system messages, for a client that starts again from the output alone.
        with_system_messages: bool,
    },
}

/// How a request names the history that it follows.
#[derive(Clone, Default)]
pub(crate) enum Continuation {
    /// The input is the whole history.
    #[default]
    Replay,
    Response(String),
    Conversation(String),
}

/// What the client says about the chat that a request belongs to.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadHints {
    /// A digest of the chat's id.
    pub(crate) chat: Option<Digest>,
    /// Whether it is a side request, which takes no thread and leaves none.
    pub(crate) is_detached: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Input {
    /// Each entry with its index in the request, for errors.
    pub(crate) entries: Vec<(usize, Entry)>,
    /// The tool lists and configuration updates that entries bring, each with its entry's index.
    pub(crate) tool_lists: Vec<(usize, Blob)>,
    /// The bytes of inline attachments.
    pub(crate) files: Vec<Blob>,
}

#[derive(Clone)]
pub(crate) enum Entry {
    Item(Item),
    /// The id of a stored item.
    Reference(String),
    /// The encrypted summary of a compacted history.
    Compaction(String),
}

/// The limits of the client's API, which the engine must respect.
#[derive(Clone, Default)]
pub(crate) struct ClientTraits {
    /// A reply has room for one message only.
    pub(crate) single_message: bool,
    /// Calls have no ids, so both sides derive them with [`super::Call::derived_id`].
    pub(crate) lacks_call_ids: bool,
    /// Messages have no ids, so a replay can show only those of calls.
    pub(crate) lacks_item_ids: bool,
    /// The API has no way to ask for approval of a call.
    pub(crate) lacks_approvals: bool,
    /// `None` if the API names its fields as the engine does.
    pub(crate) field_names: Option<Arc<dyn FieldNames>>,
}

/// Translates the paths in errors and notices, such as `input[3].call_id`, into those of the client's API.
pub(crate) trait FieldNames: Send + Sync {
    fn translate(&self, path: &str) -> String;
}

impl ClientTraits {
    /// Returns the error with the client's name for its field.
    pub(crate) fn error(&self, error: Error) -> Error {
        match &self.field_names {
            Some(names) => Error { param: names.translate(&error.param), ..error },
            None => error,
        }
    }

    /// Returns the notice with the client's name for its field.
    pub(crate) fn notice(&self, notice: &Notice) -> Notice {
        match &self.field_names {
            Some(names) => Notice::new(&names.translate(&notice.field), notice.fate, notice.reason),
            None => notice.clone(),
        }
    }
}
