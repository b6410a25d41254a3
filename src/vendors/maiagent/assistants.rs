//! Reads and caches the settings under which an assistant would mishandle a turn, and report no error.

use std::sync::Arc;

use moka::sync::Cache;
use serde_json::Value;

use super::chatbots;
use super::fields::{field, flag};
use crate::model::quoted;
use crate::vendors::Target;
use crate::vendors::common::api::Api;
use crate::vendors::common::settings_cache::SettingsCache;

/// By the assistant's id.
pub(super) struct Assistants(Cache<String, Arc<SettingsCache<Settings>>>);

/// The default has no problem.
#[derive(Clone, Default)]
pub(super) struct Settings {
    reply_mode: Option<String>,
    searches_other_conversations: bool,
}

impl Assistants {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_ASSISTANTS))
    }

    /// Returns what `problem` finds in the assistant's settings.
    pub(super) async fn check(
        &self,
        api: &Api,
        target: &Target,
        problem: fn(&Settings) -> Option<String>,
    ) -> Option<String> {
        let cache = self.0.get_with_by_ref(&target.id, Arc::default);
        let read = || async { Some(Settings::of(&chatbots::settings(api, target).await.ok()?)) };
        problem(&cache.get(|known| problem(known).is_some(), read).await)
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

const MAX_ASSISTANTS: u64 = 1000;
