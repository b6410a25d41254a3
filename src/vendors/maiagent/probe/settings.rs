//! Reads the settings of a chatbot that decide whether it suits the bridge.

use serde_json::Value;

use crate::model::{Error, ErrorKind, quoted};
use crate::tools::folded;
use crate::vendors::Target;
use crate::vendors::common::api::Api;

/// Checks that the key works and the chatbot is in Agent mode, and warns if its memory is on.
pub(in crate::vendors::maiagent) async fn inspect(api: &Api, target: &Target) -> Result<String, Error> {
    let chatbot = api.fetch(&format!("chatbots/{}", target.id), &target.setting).await.map_err(|fault| fault.error)?;
    let finding = match setting(&chatbot, "replyMode").and_then(Value::as_str) {
        Some("agent") => "the key works, and the assistant is in Agent mode",
        Some(mode) => {
            let mode = quoted(mode);
            let message = format!(
                "the assistant's response mode is {mode}, so MaiAgent would ignore tools; switch it to Agent mode"
            );
            return Err(Error::vendor(ErrorKind::VendorNotAgent, message));
        }
        None => "the key works; MaiAgent did not say whether the assistant is in Agent mode, but --probe shows it",
    };

    let is_on = |name: &&str| setting(&chatbot, name).is_some_and(|value| *value == true);
    let switches: Vec<&str> = MEMORY_SWITCHES.into_iter().filter(is_on).collect();
    if switches.is_empty() {
        return Ok(finding.to_owned());
    }
    Ok(format!(
        "{finding}\n  WARNING: the assistant's memory is on ({}), so MaiAgent may carry facts from one end user to \
         another. Turn it off, or send each end user's own contact as `maiagent.sender`",
        switches.join(", ")
    ))
}

/// Finds a setting in camel case or snake case.
fn setting<'a>(chatbot: &'a Value, name: &str) -> Option<&'a Value> {
    let name = folded(name);
    chatbot.as_object()?.iter().find(|(key, _)| folded(key) == name).map(|(_, value)| value)
}

const MEMORY_SWITCHES: [&str; 4] =
    ["enableVectorMemory", "enableCrossConversationSearch", "enableMemberMemoryWrite", "enableMemberMemoryInjection"];
