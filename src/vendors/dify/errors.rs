//! What Dify's error codes mean. It answers 400 for the failures of an app's model too, so the status says little.

use serde_json::{Value, json};

use crate::model::{Error, ErrorKind};
use crate::vendors::Fault;
use crate::vendors::common::api::Api;
use crate::vendors::common::refusal::Refusal;

/// What a request asks for, as errors name it.
pub(super) const SUBJECT: &str = "the app";

pub(super) fn of_refusal(api: &Api, refusal: &Refusal) -> Fault {
    of_code(&refusal.body).map_or_else(|| api.fault(refusal, SUBJECT), Fault::refused)
}

/// Whether a refusal means that the conversation cannot go on.
pub(super) fn is_lost(refusal: &Refusal) -> bool {
    refusal.status == 404 || refusal.body["code"] == "conversation_completed"
}

/// Makes the fault for an `error` event. A node that fails has the code `invalid_param`, though the request was good.
pub(super) fn of_event(event: &Value) -> Fault {
    match of_code(event) {
        Some(error) => Fault::unknown(error),
        None if event["code"] == "too_many_requests" || !event["message"].is_string() => Fault::reported(event),
        None => of_message(&event["message"]),
    }
}

/// Makes the fault for a failure that has only words. They may still show that the input was too long.
pub(super) fn of_message(message: &Value) -> Fault {
    Fault::reported(&json!({"message": message.as_str().unwrap_or("Dify gave no reason.")}))
}

fn of_code(body: &Value) -> Option<Error> {
    let failed = |advice: &str| Error::vendor(ErrorKind::VendorFailed, advice);
    let error = match body["code"].as_str()? {
        "provider_quota_exceeded" => Error::vendor(ErrorKind::QuotaSpent, "the app's model has no quota left at Dify"),
        "rate_limit_error" => Error::vendor(ErrorKind::QuotaSpent, "the plan at Dify has no quota left"),
        "not_chat_app" => Error::vendor(
            ErrorKind::VendorTargetNotFound,
            "the app does not chat; use the key of a chatbot, an agent or a chatflow",
        ),
        "app_unavailable" | "agent_not_published" => failed("the app is not available; check and publish it at Dify"),
        "provider_not_initialize" | "model_currently_not_support" => {
            failed("the app's model cannot be used; check its provider and credentials at Dify")
        }
        "workflow_version_execution_not_allowed" => {
            failed("the plan at Dify cannot run a chosen version of a chatflow; remove dify.workflow_id")
        }
        "completion_request_error" => return Some(of_message(&body["message"]).error),
        "file_too_large" => Error::invalid("input", "a file is larger than Dify takes; send a smaller one"),
        "unsupported_file_type" => Error::unsupported("input", "Dify does not take this type of file"),
        _ => return None,
    };
    Some(error.detail(body["message"].as_str().unwrap_or_default()))
}
