//! A vendor's failure, and what may be done after it.

use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::Value;

use crate::http::Failure;
use crate::model::{Error, ErrorKind, Retry, Secret, is_uuid, shortened};

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) error: Error,
    pub(crate) delivery: Delivery,
    /// The vendor is unreachable, overloaded or limiting the rate, so another may answer.
    pub(crate) unavailable: bool,
}

/// A message adds to a vendor's conversation, so what may be done next depends on whether it arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delivery {
    /// Never sent, or provably refused: the thread stands where it stood.
    Refused,
    /// The vendor no longer has the thread, or the thread cannot take this message.
    ThreadLost,
    Unknown,
}

impl Fault {
    pub(crate) fn refused(error: Error) -> Self {
        Self { error, delivery: Delivery::Refused, unavailable: false }
    }

    pub(crate) fn unknown(error: Error) -> Self {
        Self { error, delivery: Delivery::Unknown, unavailable: false }
    }

    pub(super) fn needs_new_thread(why: &str) -> Self {
        Self::refused(Error::vendor(ErrorKind::VendorFailed, format!("the vendor's conversation cannot go on: {why}")))
            .lost_if(true)
    }

    pub(super) fn cut_short() -> Self {
        Self::unknown(Error::vendor(ErrorKind::VendorDisconnected, "the vendor's reply ended before its end marker"))
    }

    pub(super) fn is_cut(&self) -> bool {
        self.error.kind == ErrorKind::VendorDisconnected
    }

    pub(super) fn garbled() -> Self {
        Self::unknown(Error::vendor(ErrorKind::VendorGarbled, "the vendor's reply is not the JSON that it documents"))
    }

    pub(super) fn unreadable(cause: serde_json::Error) -> Self {
        if cause.is_eof() { Self::cut_short() } else { Self::garbled() }
    }

    /// An error inside a reply whose status was a success.
    pub(super) fn reported(error: &Value) -> Self {
        let (reason, codes) = (reason(error), format!("{} {} {}", error["code"], error["type"], error["status"]));
        let has_code = |words: &[&str]| words.iter().any(|word| codes.contains(word));
        let is_overloaded = has_code(&["overloaded", "503", "529"]);
        let has_other_cause = is_overloaded || has_code(&["rate_limit", "429", "timeout"]);
        let (error, unavailable) =
            if has_code(&["context_length", "context_size"]) || (is_about_length(&reason) && !has_other_cause) {
                (Error::too_long("the vendor found the input too long"), false)
            } else if has_code(&["rate_limit", "429"]) {
                (rate_limited("the vendor", None), true)
            } else if has_code(&["invalid_request", "invalid_prompt", "400"]) {
                (Error::invalid("", "the vendor refused the request").with_kind(ErrorKind::VendorRefused), false)
            } else {
                (Error::vendor(ErrorKind::VendorFailed, "the vendor reported a failure"), is_overloaded)
            };
        Self { unavailable, ..Self::unknown(error.detail(reason)) }
    }

    pub(super) fn lost_if(self, is_lost: bool) -> Self {
        if is_lost { Self { delivery: Delivery::ThreadLost, ..self } } else { self }
    }

    /// For a call that comes before the message, and so leaves the conversation alone however it ends.
    pub(super) fn before_message(self) -> Self {
        match self.delivery {
            Delivery::Unknown => Self { delivery: Delivery::Refused, ..self.retryable() },
            Delivery::Refused | Delivery::ThreadLost => self,
        }
    }

    pub(crate) fn retryable(self) -> Self {
        let retry = if self.error.retry == Retry::Never { Retry::ByStatus } else { self.error.retry };
        Self { error: self.error.retry(retry), ..self }
    }

    /// Takes our key and the vendor's ids out of the vendor's words.
    pub(crate) fn scrubbed(mut self, key: Option<&Secret>) -> Self {
        self.error.detail = self.error.detail.map(|text| {
            let text = key.map_or(text.clone(), |key| text.replace(key.value.expose_secret(), HIDDEN));
            let text = shortened(&text, 10 * MAX_DETAIL_CHARS);
            let uuids = text.split(|c: char| !c.is_ascii_hexdigit() && c != '-').filter(|word| is_uuid(word));
            let hex = text.split(|c: char| !c.is_ascii_hexdigit()).filter(|word| word.len() >= 24);
            shortened(&uuids.chain(hex).fold(text.clone(), |text, id| text.replace(id, HIDDEN)), MAX_DETAIL_CHARS)
        });
        self
    }
}

impl From<Failure> for Fault {
    fn from(Failure { cause, is_unsent, is_timeout }: Failure) -> Self {
        if !is_unsent {
            return Self::unknown(Error::vendor(
                ErrorKind::VendorDisconnected,
                format!("the vendor did not answer: {cause}"),
            ));
        }
        let kind = if is_timeout { ErrorKind::VendorConnectTimeout } else { ErrorKind::VendorUnreachable };
        let error = Error::new(kind, format!("cannot connect to the vendor: {cause}"));
        Self { unavailable: true, ..Self::refused(error) }
    }
}

impl From<Error> for Fault {
    /// An error of the bridge's own, from before anything was sent.
    fn from(error: Error) -> Self {
        Self::refused(error)
    }
}

pub(super) fn rate_limited(vendor: &str, wait: Option<Duration>) -> Error {
    Error::new(ErrorKind::RateLimited, format!("{vendor} is limiting the rate"))
        .retry(Retry::After(wait.unwrap_or(Duration::from_secs(1))))
}

/// The message of an error in OpenAI's shape. Others are flattened, as in `message: content: Too long.`
pub(super) fn reason(body: &Value) -> String {
    let joined = |parts: Vec<String>| parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    match body["error"].get("message").or(body.get("message")).filter(|text| text.is_string()).unwrap_or(body) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(reason).collect()),
        Value::Object(fields) => {
            joined(fields.iter().map(|(name, value)| format!("{name}: {}", reason(value))).collect())
        }
        other => other.to_string(),
    }
}

pub(super) fn is_about_length(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|words| reason.contains(words));
    has(&["context length", "context window", "context size", "maximum model length"])
        || (has(&["too long", "no more than"]) && has(&["content", "message", "input", "prompt"]) && !has(&["tools"]))
}

const HIDDEN: &str = "[hidden]";
const MAX_DETAIL_CHARS: usize = 500;
