//! MaiAgent's contacts. Memory and permissions belong to a contact, so each end user needs one.

use async_trait::async_trait;
use percent_encoding::utf8_percent_encode;
use serde_json::json;

use super::knowledge::field;
use super::{MaiAgent, PATH_SEGMENT, options, pages};
use crate::model::{Error, ErrorKind};
use crate::vendors::common::api::{self, JSON};
use crate::vendors::{Contacts, Fault, Options};

#[async_trait]
impl Contacts for MaiAgent {
    async fn find_or_create(&self, inbox: &str, source_id: &str) -> Result<String, Error> {
        let found = async {
            match self.find_contact(inbox, source_id).await? {
                Some(id) => Ok(id),
                None => self.create_contact(inbox, source_id).await,
            }
        };
        found.await.map_err(|fault| fault.before_message().error)
    }

    fn speak_as(&self, mut options: Options, contact: &str) -> Options {
        options.fields.insert(options::SENDER.to_owned(), contact.into());
        options::with_scope(options)
    }

    async fn count(&self, inbox: &str) -> Result<u64, Error> {
        let page = self.api.fetch(&format!("contacts?inboxes={inbox}&limit=1"), SUBJECT).await;
        Ok(page.map_err(|fault| fault.error)?["count"].as_u64().unwrap_or(0))
    }
}

impl MaiAgent {
    /// The query matches loosely, on names and ids too, so every page is searched for the exact source id.
    async fn find_contact(&self, inbox: &str, source_id: &str) -> Result<Option<String>, Fault> {
        let query = utf8_percent_encode(source_id, PATH_SEGMENT).to_string();
        let mut offset = 0;
        for _ in 0..MAX_PAGES {
            let path = format!("contacts?query={query}&inboxes={inbox}&limit={PAGE_SIZE}&offset={offset}");
            let page = self.api.fetch(&path, SUBJECT).await?;
            let contacts = pages::results(&page)?;
            if let Some(contact) = contacts.iter().find(|contact| field(contact, "source_id") == source_id) {
                return Ok(Some(api::id(&contact["id"]).ok_or_else(Fault::garbled)?.to_owned()));
            }
            offset += contacts.len();
            let has_more =
                page["next"].is_string() || page["count"].as_u64().is_some_and(|count| count > offset as u64);
            if contacts.is_empty() || !has_more {
                break;
            }
        }
        Ok(None)
    }

    async fn create_contact(&self, inbox: &str, source_id: &str) -> Result<String, Fault> {
        let contact = json!({"name": source_id, "inboxes": [{"id": inbox}], "sourceId": source_id});
        let refusal = match self.api.post("contacts", JSON, crate::json::bytes(&contact)).await? {
            Ok(response) => {
                let created = api::read_json(response).await?;
                return Ok(api::id(&created["id"]).ok_or_else(Fault::garbled)?.to_owned());
            }
            Err(refusal) => refusal,
        };
        // A source id is unique in its inbox, so another program may just have created the contact.
        if matches!(refusal.status, 400 | 409)
            && let Some(id) = self.find_contact(inbox, source_id).await?
        {
            return Ok(id);
        }
        let mut fault = self.api.fault(&refusal, SUBJECT);
        if fault.error.kind == ErrorKind::VendorRefused {
            fault.error.message = format!("MaiAgent would not create the end user's contact; check {SUBJECT}");
        }
        Err(fault)
    }
}

const SUBJECT: &str = "maiagent.contacts_inbox";
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 50;
