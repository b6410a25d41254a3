//! A vendor's failure, and what may be done after it.

mod cause;

use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::Value;

pub(super) use self::cause::{Cause, reason};
use crate::http::Failure;
use crate::model::{Error, ErrorKind, Retry, Secret, is_uuid, shortened};

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) error: Error,
    pub(crate) delivery: Delivery,
    /// The `Retry-After` of a refusal, whatever its status.
    pub(crate) retry_after: Option<Duration>,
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
        Self { error, delivery: Delivery::Refused, retry_after: None }
    }

    pub(crate) fn unknown(error: Error) -> Self {
        Self { error, delivery: Delivery::Unknown, retry_after: None }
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

    /// Makes the fault for a call that the server could not read from its model.
    pub(super) fn unreadable_call() -> Self {
        let error = Error::new(ErrorKind::CallRejected, "the vendor lost its model's call").at("tools");
        Self::unknown(error.detail("The tool call was malformed."))
    }

    /// Makes the fault for an error inside a reply whose status was a success.
    pub(super) fn reported(error: &Value) -> Self {
        let cause = Cause::of_report(error);
        let described = describe(cause, "the vendor", None);
        let described = described.unwrap_or_else(|| Error::vendor(ErrorKind::VendorFailed, REPORTED));
        Self::unknown(described.detail(reason(error)))
    }

    /// Makes the fault for a reply whose connection failed, with the innermost cause, such as a TLS alert.
    pub(super) fn broken(failure: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(failure), |error| error.source()).last().unwrap_or(failure);
        let mut fault = Self::cut_short();
        fault.error.message += &format!(": {cause}");
        fault
    }

    /// Marks the thread as one that cannot go on, if `is_lost`.
    pub(super) fn lost_if(self, is_lost: bool) -> Self {
        if is_lost { Self { delivery: Delivery::ThreadLost, ..self } } else { self }
    }

    /// Marks the failure of a call that comes before the message, such as an upload. It has not changed the thread.
    pub(super) fn before_message(self) -> Self {
        match self.delivery {
            Delivery::Unknown => Self { delivery: Delivery::Refused, ..self.retryable() },
            Delivery::Refused | Delivery::ThreadLost => self,
        }
    }

    /// Lets the client try again by its own rules, unless the vendor has said that its quota is spent.
    pub(crate) fn retryable(mut self) -> Self {
        if self.error.retry == Retry::Never && self.error.kind != ErrorKind::QuotaSpent {
            self.error.retry = Retry::ByStatus;
        }
        self
    }

    /// Takes our secrets and the vendor's ids out of the vendor's words.
    pub(crate) fn scrubbed(mut self, secrets: &[Secret]) -> Self {
        if let Some(detail) = &mut self.error.detail {
            for secret in secrets {
                *detail = detail.replace(secret.value.expose_secret(), HIDDEN);
            }
            // The first cut bounds the search for ids.
            let start = shortened(detail, 10 * MAX_DETAIL_CHARS);
            *detail = shortened(&without_ids(&start), MAX_DETAIL_CHARS);
        }
        self
    }
}

fn without_ids(text: &str) -> String {
    let uuids = text.split(|c: char| !c.is_ascii_hexdigit() && c != '-').filter(|word| is_uuid(word));
    let hex_ids = text.split(|c: char| !c.is_ascii_hexdigit()).filter(|word| word.len() >= 24);
    uuids.chain(hex_ids).fold(text.to_owned(), |text, id| text.replace(id, HIDDEN))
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
        Self::refused(Error::new(kind, format!("cannot connect to the vendor: {cause}")))
    }
}

impl From<Error> for Fault {
    /// An error of the bridge's own, from before anything was sent.
    fn from(error: Error) -> Self {
        Self::refused(error)
    }
}

/// Makes the error for a cause that reads the same in a refusal and inside a reply. `wait` is the vendor's own.
pub(super) fn describe(cause: Cause, vendor: &str, wait: Option<Duration>) -> Option<Error> {
    let error = |kind, what: &str| Error::new(kind, format!("{vendor} {what}"));
    Some(match cause {
        Cause::InputTooLong => error(ErrorKind::ContextLengthExceeded, "found the input too large").at("input"),
        Cause::RateLimited => {
            error(ErrorKind::RateLimited, "is limiting the rate").retry(Retry::After(wait.unwrap_or(USUAL_WAIT)))
        }
        Cause::QuotaSpent => error(ErrorKind::QuotaSpent, "has no quota left for the bridge's key").retry(Retry::Never),
        Cause::BadCall => error(ErrorKind::CallRejected, "rejected its model's call").at("tools"),
        Cause::BadJson => error(ErrorKind::JsonRejected, "rejected its model's JSON").at("text.format"),
        Cause::InvalidRequest => error(ErrorKind::VendorRefused, "refused the request"),
        Cause::Overloaded
        | Cause::KeyRejected
        | Cause::Forbidden
        | Cause::NotFound
        | Cause::WrongUrl
        | Cause::Other => {
            return None;
        }
    })
}

const REPORTED: &str = "the vendor reported a failure";
const USUAL_WAIT: Duration = Duration::from_secs(1);
const HIDDEN: &str = "[hidden]";
const MAX_DETAIL_CHARS: usize = 500;
