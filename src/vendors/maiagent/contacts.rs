//! MaiAgent's contacts. Memory and permissions belong to a contact, so each end user needs one.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::fields::field;
use super::{MaiAgent, options, pages};
use crate::model::{Error, ErrorKind};
use crate::vendors::common::api::{self, JSON};
use crate::vendors::common::ids;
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
        let page = self.contacts_page(inbox, "pageSize=1&limit=1").await;
        Ok(page.map_err(|fault| fault.error)?["count"].as_u64().unwrap_or(0))
    }
}

impl MaiAgent {
    /// The query matches loosely, on names and ids too, so every page is searched for the exact source id.
    async fn find_contact(&self, inbox: &str, source_id: &str) -> Result<Option<String>, Fault> {
        let query = ids::escaped(source_id).to_string();
        let mut offset = 0;
        let mut previous = Value::Null;
        for number in 1..=MAX_PAGES {
            // MaiAgent's reference pages by number, and its samples by offset.
            let paging = format!("page={number}&pageSize={PAGE_SIZE}&limit={PAGE_SIZE}&offset={offset}");
            let page = self.contacts_page(inbox, &format!("query={query}&{paging}")).await?;
            let contacts = pages::results(&page)?;
            if let Some(contact) = contacts.iter().find(|contact| field(contact, "source_id") == source_id) {
                return Ok(Some(ids::path_safe(&contact["id"]).ok_or_else(Fault::garbled)?.to_owned()));
            }
            offset += contacts.len();
            let has_more =
                page["next"].is_string() || page["count"].as_u64().is_some_and(|count| count > offset as u64);
            // A server that knows neither way of paging repeats its first page.
            if contacts.is_empty() || !has_more || page["results"] == previous["results"] {
                break;
            }
            previous = page;
        }
        Ok(None)
    }

    async fn contacts_page(&self, inbox: &str, query: &str) -> Result<Value, Fault> {
        let page = self.api.fetch(&format!("contacts?inboxes={inbox}&{query}"), SUBJECT).await;
        page.map_err(|fault| with_inbox_advice(fault, "list the inbox's contacts"))
    }

    async fn create_contact(&self, inbox: &str, source_id: &str) -> Result<String, Fault> {
        let contact = json!({"name": source_id, "inboxes": [{"id": inbox}], "sourceId": source_id});
        let refusal = match self.api.post("contacts", JSON, crate::json::bytes(&contact)).await? {
            Ok(response) => {
                let created = api::read_json(response).await?;
                return Ok(ids::path_safe(&created["id"]).ok_or_else(Fault::garbled)?.to_owned());
            }
            Err(refusal) => refusal,
        };
        // A source id is unique in its inbox, so another program may just have created the contact.
        if matches!(refusal.status, 400 | 409)
            && let Some(id) = self.find_contact(inbox, source_id).await?
        {
            return Ok(id);
        }
        Err(with_inbox_advice(self.api.fault(&refusal, SUBJECT), "create the end user's contact"))
    }
}

/// MaiAgent answers a wrong inbox with a plain 400, which would otherwise blame the client's request.
fn with_inbox_advice(mut fault: Fault, action: &str) -> Fault {
    if fault.error.kind == ErrorKind::VendorRefused {
        let error =
            Error::vendor(ErrorKind::VendorTargetNotFound, format!("MaiAgent would not {action}; check {SUBJECT}"));
        fault.error = Error { detail: fault.error.detail, ..error };
    }
    fault
}

const SUBJECT: &str = "maiagent.contacts_inbox";
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 200;
