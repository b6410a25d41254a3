//! What a vendor's knowledge base holds. A passage's serialized form is part of the store's format.

use serde::{Deserialize, Serialize};

use super::Digest;

/// A piece of a file that a search has found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Passage {
    pub(crate) filename: String,
    pub(crate) text: String,
    /// `None` if the vendor gives none. OpenAI's API needs a number, so clients are then shown 0.
    pub(crate) score: Option<f64>,
}

pub(crate) struct KnowledgeBase {
    pub(crate) name: String,
    /// In seconds since 1970, or zero if the vendor does not say.
    pub(crate) created_at: u64,
    pub(crate) file_count: u64,
}

pub(crate) struct KnowledgeFile {
    pub(crate) filename: String,
    pub(crate) bytes: u64,
    pub(crate) created_at: u64,
    pub(crate) status: IndexingStatus,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IndexingStatus {
    InProgress,
    Completed,
    Failed,
}

/// Makes the id of a knowledge base's file. Its name is all that lists, searches and citations have in common.
pub(crate) fn knowledge_file_id(filename: &str) -> String {
    format!("file-kb{:016x}", Digest::of([filename.as_bytes()]).prefix())
}
