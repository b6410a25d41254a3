//! Reads what a client's message asks for, and writes the messages that are no events of a turn.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::api::responses::request;
use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Error, ErrorKind, TurnRequest, quoted};
use crate::server::response::ErrorBody;

/// The fields of a message that are read as soon as it arrives.
#[derive(Default, Deserialize)]
pub(super) struct ClientMessage<'a> {
    #[serde(skip)]
    is_object: bool,
    r#type: Option<String>,
    #[serde(borrow)]
    stream_id: Option<&'a RawValue>,
    #[serde(borrow)]
    previous_response_id: Option<&'a RawValue>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

/// The lane that a message is for, and whether it asks for a turn.
pub(super) struct Routing {
    pub(super) stream_id: Option<String>,
    pub(super) checked: Result<(), Error>,
}

impl<'a> ClientMessage<'a> {
    /// A message that cannot be read has no fields here, and gets its error from [`parse_create`].
    pub(super) fn read(body: &'a [u8]) -> Self {
        serde_json::from_slice(body).map(|message| Self { is_object: true, ..message }).unwrap_or_default()
    }

    /// The error is the answer to a message that belongs in no lane.
    pub(super) fn routing(&self) -> Result<Routing, String> {
        if let Some(refusal) = self.steering_refusal() {
            return Err(refusal);
        }
        let stream_id = self.stream_id().map_err(|error| error_message(&error, None))?;
        Ok(Routing { stream_id, checked: self.check_type() })
    }

    fn check_type(&self) -> Result<(), Error> {
        let kind = self.r#type.as_deref().unwrap_or_default();
        if self.is_object && kind != "response.create" {
            return Err(Error::unsupported("type", format!("{} is not supported; send response.create", quoted(kind))));
        }
        Ok(())
    }

    fn stream_id(&self) -> Result<Option<String>, Error> {
        let Some(json) = self.stream_id else { return Ok(None) };
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        match serde_json::from_str::<String>(json.get()) {
            Ok(id) if (1..=MAX_STREAM_ID_BYTES).contains(&id.len()) && id.bytes().all(is_legal) => Ok(Some(id)),
            _ => {
                let message = format!("write 1 to {MAX_STREAM_ID_BYTES} letters, digits, _, - and .");
                Err(Error::new(ErrorKind::InvalidStreamId, message).at("stream_id"))
            }
        }
    }

    /// Writes the answer to a `response.steer`. It returns the input, which the client can send with its next turn.
    fn steering_refusal(&self) -> Option<String> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "response.steer.failed")]
        struct SteerFailed<'a> {
            sequence_number: u64,
            steer: Steer<'a>,
            error: serde_json::Value,
        }
        #[derive(Serialize)]
        struct Steer<'a> {
            previous_response_id: &'a RawValue,
            input: &'a RawValue,
        }

        if self.r#type.as_deref() != Some("response.steer") {
            return None;
        }
        let steer = Steer { previous_response_id: self.previous_response_id?, input: self.input? };
        let message = "a running response cannot be steered; send this input with the next response.create";
        let error = json!({"type": "invalid_request_error", "code": "steering_not_supported", "message": message});
        Some(crate::json::text(&SteerFailed { sequence_number: 0, steer, error }))
    }
}

pub(super) fn parse_create(body: &JsonBody<'_>, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    let mut request = request::parse(body, limits)?;
    if request.settings.background {
        return Err(Error::unsupported("background", "use POST for a background response"));
    }
    request.stream = true;
    Ok(request)
}

/// Writes the message that stands for an HTTP error.
pub(super) fn error_message(error: &Error, stream_id: Option<&str>) -> String {
    in_lane(&json!({"type": "error", "status": error.status(), "error": ErrorBody::of(error)}), stream_id)
}

/// Writes a message with the name of its lane, if that has one.
pub(super) fn in_lane(message: &impl Serialize, stream_id: Option<&str>) -> String {
    #[derive(Serialize)]
    struct InLane<'a, T> {
        #[serde(flatten)]
        message: &'a T,
        stream_id: &'a str,
    }

    match stream_id {
        Some(stream_id) => crate::json::text(&InLane { message, stream_id }),
        None => crate::json::text(message),
    }
}

const MAX_STREAM_ID_BYTES: usize = 256;
