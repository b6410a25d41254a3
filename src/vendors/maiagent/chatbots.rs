//! Lists the chatbots of an account, and reads their settings.

use serde_json::Value;

use crate::model::Error;
use crate::vendors::common::api::Api;
use crate::vendors::common::ids;
use crate::vendors::{NamedTarget, Target};

pub(super) async fn list(api: &Api) -> Result<Vec<NamedTarget>, Error> {
    Ok(super::pages::all(api, "chatbots", api.url_setting()).await?.iter().filter_map(named).collect())
}

/// Reads one chatbot's name.
pub(super) async fn name(api: &Api, target: &Target) -> Result<String, Error> {
    Ok(settings(api, target).await?["name"].as_str().unwrap_or_default().to_owned())
}

pub(super) async fn settings(api: &Api, target: &Target) -> Result<Value, Error> {
    api.fetch(&format!("chatbots/{}", target.id), &target.setting).await.map_err(|fault| fault.error)
}

fn named(chatbot: &Value) -> Option<NamedTarget> {
    let id = ids::path_safe(&chatbot["id"])?.to_ascii_lowercase();
    let name = chatbot["name"].as_str().unwrap_or_default().to_owned();
    Some(NamedTarget { id, name })
}
