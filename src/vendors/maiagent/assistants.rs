//! Reads and caches the settings under which an assistant would mishandle a turn, and report no error.

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::chatbots;
use super::fields::{field, flag};
use crate::model::quoted;
use crate::vendors::Target;
use crate::vendors::common::api::Api;

/// By the assistant's id. The lock is held during a request to the vendor, so that many turns cause one.
pub(super) struct Assistants(Cache<String, Arc<Mutex<Latest>>>);

#[derive(Default)]
struct Latest {
    /// The default stands for settings that have never been readable, and objects to nothing.
    settings: Settings,
    asked_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Settings {
    reply_mode: Option<String>,
    searches_other_conversations: bool,
}

impl Assistants {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_ASSISTANTS))
    }

    /// Returns what `objection` finds in the assistant's settings. While they cannot be read, the last ones stand.
    pub(super) async fn check(
        &self,
        api: &Api,
        target: &Target,
        objection: fn(&Settings) -> Option<String>,
    ) -> Option<String> {
        let slot = self.0.get_with_by_ref(&target.id, Arc::default);
        let mut latest = slot.lock().await;
        let life = if objection(&latest.settings).is_some() { REFUSAL_LIFE } else { LIFE };
        if latest.asked_at.is_none_or(|asked_at| asked_at.elapsed() >= life) {
            if let Ok(Ok(chatbot)) = Box::pin(timeout(WAIT, chatbots::settings(api, target))).await {
                latest.settings = Settings::of(&chatbot);
            }
            latest.asked_at = Some(Instant::now());
        }
        objection(&latest.settings)
    }
}

impl Settings {
    fn of(chatbot: &Value) -> Self {
        Self {
            reply_mode: field(chatbot, "replyMode").as_str().map(str::to_owned),
            searches_other_conversations: flag(field(chatbot, "enableCrossConversationSearch")) == Some(true),
        }
    }

    /// Outside Agent mode MaiAgent ignores `clientTools`.
    pub(super) fn why_tools_are_ignored(&self) -> Option<String> {
        let mode = quoted(self.reply_mode.as_deref().filter(|mode| *mode != "agent")?);
        Some(format!(
            "the assistant's response mode is {mode}, so MaiAgent would ignore tools; switch it to Agent mode"
        ))
    }

    /// Memory belongs to a contact, so end users who have none of their own are one person to MaiAgent.
    pub(super) fn why_memory_is_shared(&self) -> Option<String> {
        let reason = "the assistant has cross-conversation search on, so MaiAgent could tell this end user what another \
            has said. Turn it off, or give each end user a contact, with maiagent.contacts_inbox on the model or \
            maiagent.sender in each request. If all may share one memory, set maiagent.shared_memory = true on the model";
        self.searches_other_conversations.then(|| reason.to_owned())
    }
}

const LIFE: Duration = Duration::from_mins(1);
/// Short, since the operator who reads the refusal changes the setting and tries again.
const REFUSAL_LIFE: Duration = Duration::from_secs(5);
/// The turn goes ahead without the settings after this.
const WAIT: Duration = Duration::from_secs(2);
const MAX_ASSISTANTS: u64 = 1000;
