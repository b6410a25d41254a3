//! The types that front ends, the engine, vendors and stores share. Nothing here does I/O or knows a wire format.

mod call;
mod constraint;
mod content;
mod digest;
mod effective_settings;
mod embedding;
mod error;
mod event;
mod hosted;
mod id;
mod item;
mod knowledge;
mod logprob;
mod message;
mod notice;
mod options;
mod outcome;
mod phrasebook;
mod reasoning;
mod rebuild;
mod remote;
mod reply_state;
mod request;
mod secret;
mod server_item;
mod tenant;
mod text;
mod time;
pub(crate) mod tokens;
mod turn;
mod update;
mod violation;

pub(crate) use self::call::{Call, MAX_OPEN_CALLS, Output, SentCall, ToolKind, ToolName};
pub(crate) use self::constraint::{Format, ToolChoice};
pub(crate) use self::content::{Attachment, Citation, Content, Part};
pub(crate) use self::digest::{Blob, Digest};
pub(crate) use self::effective_settings::EffectiveSettings;
pub(crate) use self::embedding::{EmbeddingRequest, Embeddings};
pub(crate) use self::error::{Error, ErrorKind, Retry, quoted, shortened};
pub(crate) use self::event::{Continuity, EventSink, TurnEvent, TurnFacts};
pub(crate) use self::hosted::Hosted;
pub(crate) use self::id::{ConversationId, FileId, RequestId, TurnId, is_uuid};
pub(crate) use self::item::Item;
pub(crate) use self::knowledge::{IndexingStatus, KnowledgeBase, KnowledgeFile, Passage, knowledge_file_id};
pub(crate) use self::logprob::{Logprob, Token};
pub(crate) use self::message::{Message, Phase, Role};
pub(crate) use self::notice::{Fate, Notice};
pub(crate) use self::options::{OptionKind, RequestOption, RequestOptions};
pub(crate) use self::outcome::{IncompleteReason, Outcome, Usage};
pub(crate) use self::phrasebook::{ENGLISH, Heading, Language, Phrasebook};
pub(crate) use self::reasoning::Reasoning;
pub(crate) use self::rebuild::{Rebuild, RebuildReason, Remedy};
pub(crate) use self::remote::RemoteKind;
pub(crate) use self::reply_state::{CallState, ReplyState, ReplyStates, VendorFields};
pub(crate) use self::request::{
    Choice, ClientTraits, Continuation, Entry, FieldNames, Input, Purpose, SdkAttempt, ThreadHints, TurnRequest,
};
pub(crate) use self::secret::Secret;
pub(crate) use self::server_item::{
    Approval, CallFailure, Invocation, ListedTool, Search, ServerCall, ServerItem, ServerItemKind,
};
pub(crate) use self::tenant::Tenant;
pub(crate) use self::text::Text;
pub(crate) use self::time::{now_millis, now_seconds};
pub(crate) use self::turn::{FinishedTurn, Settings, Truncation, TurnHeader};
pub(crate) use self::update::ConfigurationUpdate;
pub(crate) use self::violation::{JsonViolation, MismatchPlace, Violation};
