//! Lists the chatbots of an account.

use serde_json::Value;

use crate::model::Error;
use crate::vendors::common::api::{self, Api};
use crate::vendors::{Fault, NamedTarget, Target};

/// Reads every page of the list. Its `next` is a whole URL, and is not followed, so that the key stays on its host.
pub(super) async fn list(api: &Api) -> Result<Vec<NamedTarget>, Error> {
    let mut chatbots = Vec::new();
    for number in 1..=MAX_PAGES {
        let path = format!("chatbots?page={number}&pageSize={PAGE_SIZE}");
        let page = api.fetch(&path, "the list of chatbots").await.map_err(|fault| fault.error)?;
        let results = page["results"].as_array().or(page.as_array()).ok_or_else(|| Fault::garbled().error)?;
        chatbots.extend(results.iter().filter_map(named));
        if results.is_empty() || !page["next"].is_string() {
            break;
        }
    }
    Ok(chatbots)
}

/// Reads one chatbot's name.
pub(super) async fn name(api: &Api, target: &Target) -> Result<String, Error> {
    let path = format!("chatbots/{}", target.id);
    let chatbot = api.fetch(&path, &target.setting).await.map_err(|fault| fault.error)?;
    Ok(chatbot["name"].as_str().unwrap_or_default().to_owned())
}

fn named(chatbot: &Value) -> Option<NamedTarget> {
    let id = api::id(&chatbot["id"])?.to_ascii_lowercase();
    let name = chatbot["name"].as_str().unwrap_or_default().to_owned();
    Some(NamedTarget { id, name })
}

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;
