//! MaiAgent's knowledge bases.

use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use humantime_serde::re::humantime;
use serde_json::{Value, json};

use super::fields::field;
use super::{MaiAgent, PROFILE, options, pages};
use crate::model::{Error, IndexingStatus, KnowledgeBase, KnowledgeFile, Passage};
use crate::vendors::common::api;
use crate::vendors::common::ids;
use crate::vendors::{Fault, Knowledge, Options};

#[async_trait]
impl Knowledge for MaiAgent {
    fn narrow(&self, options: Options, bases: &[&str]) -> Result<Option<Options>, Error> {
        let limited = options::restriction(&options)?.limited_to(bases);
        Ok(limited.map(|restriction| options::with_restriction(options, &restriction)))
    }

    /// The search route takes a query and nothing else.
    fn check_search(&self, options: &Options, base: &str) -> Result<(), Error> {
        let is_for_one_person = options.contacts_inbox.is_some() || options.fields.contains_key(options::SENDER);
        if is_for_one_person || !options::restriction(options)?.shows_all_of(base) {
            let message = "MaiAgent's search cannot be held to a contact, labels or some files, so it is not run under \
                           this restriction; ask a model on MaiAgent, whose turns honour it";
            return Err(Error::unsupported(PROFILE.kind, message));
        }
        Ok(())
    }

    fn named_bases(&self, options: &Options) -> Vec<String> {
        let restriction = options::restriction(options).unwrap_or_default();
        restriction.base_ids().map(|id| ids::escaped(id).to_string()).collect()
    }

    async fn search(&self, base: &str, query: &str) -> Result<Vec<Passage>, Error> {
        let search = async {
            let body = crate::json::bytes(&json!({"query": query}));
            let response = self.api.post_json(&format!("knowledge-bases/{base}/search"), body, SUBJECT).await?;
            let hits = api::read_json(response).await?;
            Ok(pages::results(&hits)?.iter().filter_map(hit).collect())
        };
        search.await.map_err(|fault: Fault| fault.retryable().error)
    }

    async fn describe(&self, base: &str) -> Result<KnowledgeBase, Error> {
        let base = self.api.fetch(&format!("knowledge-bases/{base}"), SUBJECT).await.map_err(|fault| fault.error)?;
        Ok(KnowledgeBase {
            name: base["name"].as_str().unwrap_or_default().to_owned(),
            created_at: seconds(field(&base, "created_at")).unwrap_or(0),
            file_count: field(&base, "files_count").as_u64().unwrap_or(0),
        })
    }

    async fn files(&self, base: &str) -> Result<Vec<KnowledgeFile>, Error> {
        let files = pages::all(&self.api, &format!("knowledge-bases/{base}/files"), SUBJECT).await?;
        let is_deleted = |file: &Value| matches!(file["status"].as_str(), Some("deleting" | "deleted"));
        Ok(files.iter().filter(|file| !is_deleted(file)).map(file).collect())
    }
}

/// Reads one of the passages that a reply has drawn on.
pub(super) fn cited_passage(node: &Value) -> Option<Passage> {
    let text_node = field(node, "chatbot_text_node");
    Some(Passage {
        filename: text_node["filename"].as_str().unwrap_or_default().to_owned(),
        text: text_node["text"].as_str()?.to_owned(),
        score: node["score"].as_f64(),
    })
}

fn hit(hit: &Value) -> Option<Passage> {
    let filename = field(hit, "chatbot_file")["filename"].as_str().or(hit["filename"].as_str());
    Some(Passage {
        filename: filename.unwrap_or_default().to_owned(),
        text: hit["text"].as_str()?.to_owned(),
        score: hit["score"].as_f64(),
    })
}

fn file(file: &Value) -> KnowledgeFile {
    KnowledgeFile {
        filename: file["filename"].as_str().or(file["name"].as_str()).unwrap_or_default().to_owned(),
        bytes: file["size"].as_u64().unwrap_or(0),
        created_at: seconds(field(file, "created_at")).unwrap_or(0),
        status: match file["status"].as_str() {
            Some("done" | "completed") => IndexingStatus::Completed,
            Some("failed" | "error") => IndexingStatus::Failed,
            _ => IndexingStatus::InProgress,
        },
    }
}

/// Reads a time. Those of messages are documented as milliseconds in a string, and Django's own are RFC 3339.
fn seconds(time: &Value) -> Option<u64> {
    if let Some(millis) = time.as_u64().or_else(|| time.as_str()?.parse().ok()) {
        return Some(millis / 1000);
    }
    Some(humantime::parse_rfc3339_weak(time.as_str()?).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

const SUBJECT: &str = "the knowledge base's id";
