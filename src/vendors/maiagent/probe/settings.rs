//! Reads the settings of a chatbot that decide whether it suits the bridge.

use crate::model::Error;
use crate::vendors::Target;
use crate::vendors::common::api::Api;
use crate::vendors::maiagent::chatbots;
use crate::vendors::maiagent::fields::{field, flag};

/// Checks that the key works, says whether the chatbot is in Agent mode, and warns if its memory is on.
pub(in crate::vendors::maiagent) async fn inspect(api: &Api, target: &Target) -> Result<String, Error> {
    let chatbot = chatbots::settings(api, target).await?;
    let finding = match field(&chatbot, "replyMode").as_str() {
        Some("agent") => "the key works, and the assistant is in Agent mode",
        Some(_) => "the key works, and the assistant is outside Agent mode",
        None => "the key works; MaiAgent did not say whether the assistant is in Agent mode, but --probe shows it",
    };

    let is_on = |name: &&str| flag(field(&chatbot, name)) == Some(true);
    let switches: Vec<&str> = MEMORY_SWITCHES.into_iter().filter(is_on).collect();
    if switches.is_empty() {
        return Ok(finding.to_owned());
    }
    Ok(format!(
        "{finding}\n  WARNING: the assistant's memory is on ({}), so MaiAgent may carry facts from one end user to \
         another. Turn it off, or give each end user a contact with `maiagent.contacts_inbox` or `maiagent.sender`. \
         Under cross-conversation search, a turn that may be one of several people's, and has no contact, \
         is refused unless `maiagent.shared_memory` is true",
        switches.join(", ")
    ))
}

const MEMORY_SWITCHES: [&str; 4] =
    ["enableVectorMemory", "enableCrossConversationSearch", "enableMemberMemoryWrite", "enableMemberMemoryInjection"];
