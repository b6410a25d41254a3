//! What some vendors offer beside turns: knowledge bases, and a record of each end user.

use async_trait::async_trait;

use super::Options;
use crate::model::{Error, KnowledgeBase, KnowledgeFile, Passage};

#[async_trait]
pub(crate) trait Knowledge: Send + Sync {
    /// Returns options under which a turn retrieves from these bases at most, or `None` if they allow none of them.
    fn narrow(&self, options: Options, bases: &[&str]) -> Result<Option<Options>, Error>;

    /// Fails unless a direct search of the base shows no more than a turn with these options could see.
    fn check_search(&self, options: &Options, base: &str) -> Result<(), Error>;

    /// Returns the ids of the bases to which these options restrict a turn.
    fn named_bases(&self, options: &Options) -> Vec<String>;

    /// Returns the best passages first.
    async fn search(&self, base: &str, query: &str) -> Result<Vec<Passage>, Error>;

    async fn describe(&self, base: &str) -> Result<KnowledgeBase, Error>;

    async fn files(&self, base: &str) -> Result<Vec<KnowledgeFile>, Error>;
}

/// A contact is the vendor's record of one person, with that person's memory and permissions.
#[async_trait]
pub(crate) trait Contacts: Send + Sync {
    /// Returns the id of the inbox's contact with exactly this source id, and creates it if there is none.
    async fn find_or_create(&self, inbox: &str, source_id: &str) -> Result<String, Error>;

    /// Returns options under which messages come from this contact.
    fn speak_as(&self, options: Options, contact: &str) -> Options;

    /// Asks for the inbox's contacts, and returns how many it has.
    async fn count(&self, inbox: &str) -> Result<u64, Error>;
}
