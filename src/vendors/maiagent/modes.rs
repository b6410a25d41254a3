//! Learns which assistants are in Agent mode. In any other mode MaiAgent ignores `clientTools`, and reports no error.

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::chatbots;
use crate::model::quoted;
use crate::vendors::Target;
use crate::vendors::common::api::Api;

/// By the assistant's id. The lock is held during a request to the vendor, so that many turns cause one.
pub(super) struct ReplyModes(Cache<String, Arc<Mutex<Option<Finding>>>>);

struct Finding {
    why_tools_are_ignored: Option<String>,
    expires_at: Instant,
}

impl ReplyModes {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_ASSISTANTS))
    }

    /// Returns `None` for an assistant in Agent mode, and for one whose settings have never been readable.
    pub(super) async fn why_tools_are_ignored(&self, api: &Api, target: &Target) -> Option<String> {
        let slot = self.0.get_with_by_ref(&target.id, Arc::default);
        let mut latest = slot.lock().await;
        if latest.as_ref().is_none_or(|finding| finding.expires_at <= Instant::now()) {
            let why_tools_are_ignored = match Box::pin(timeout(WAIT, chatbots::settings(api, target))).await {
                Ok(Ok(chatbot)) => why_tools_are_ignored(&chatbot),
                _ => latest.as_ref().and_then(|earlier| earlier.why_tools_are_ignored.clone()),
            };
            let life = if why_tools_are_ignored.is_some() { REFUSAL_LIFE } else { LIFE };
            *latest = Some(Finding { why_tools_are_ignored, expires_at: Instant::now() + life });
        }
        latest.as_ref()?.why_tools_are_ignored.clone()
    }
}

/// Reads the reason from a chatbot's settings.
fn why_tools_are_ignored(chatbot: &Value) -> Option<String> {
    let mode = chatbots::setting(chatbot, "replyMode")?.as_str().filter(|mode| *mode != "agent")?;
    let mode = quoted(mode);
    Some(format!("the assistant's response mode is {mode}, so MaiAgent would ignore tools; switch it to Agent mode"))
}

const LIFE: Duration = Duration::from_mins(1);
/// Short, since the operator who reads the refusal switches the mode and tries again.
const REFUSAL_LIFE: Duration = Duration::from_secs(5);
/// The turn goes ahead without the settings after this.
const WAIT: Duration = Duration::from_secs(2);
const MAX_ASSISTANTS: u64 = 1000;
