//! The JSON-RPC calls on one agent, in the version that it speaks.

use hyper::Response;
use hyper::body::Incoming;
use serde_json::{Map, Value, json};

use crate::json;
use crate::model::{Error, ErrorKind};
use crate::vendors::Fault;
use crate::vendors::common::api::{self, Api};
use crate::vendors::common::ids;
use crate::vendors::fault::reason;

#[derive(Clone)]
pub(super) struct Agent {
    pub(super) api: Api,
    pub(super) version: Version,
    pub(super) tenant: Option<String>,
    pub(super) streams: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    V0_3,
    V1_0,
}

impl Version {
    pub(super) fn name(self) -> &'static str {
        self.either("0.3", "1.0")
    }

    pub(super) fn either<T>(self, in_0_3: T, in_1_0: T) -> T {
        if self == Self::V0_3 { in_0_3 } else { in_1_0 }
    }
}

impl Agent {
    /// Writes the request that sends a message. `operator_params` come from the model's table.
    pub(super) fn message_request(&self, mut message: Value, operator_params: &Map<String, Value>) -> Value {
        let is_new_task = message["taskId"].is_null();
        message["messageId"] = ids::uuid().into();
        message["role"] = self.version.either("user", "ROLE_USER").into();
        if self.version == Version::V0_3 {
            message["kind"] = "message".into();
        }
        let mut params = Value::from(operator_params.clone());
        params["message"] = message;
        if self.streams {
            return self.request(self.version.either("message/stream", "SendStreamingMessage"), params);
        }
        // Only a task whose id is known can be cancelled, so a new one is started and then polled.
        params["configuration"] =
            self.version.either(json!({"blocking": !is_new_task}), json!({"returnImmediately": is_new_task}));
        self.request(self.version.either("message/send", "SendMessage"), params)
    }

    pub(super) async fn post(&self, request: &Value) -> Result<Response<Incoming>, Fault> {
        let mut api = self.api.clone();
        // Without this header a server assumes 0.3.
        if self.version == Version::V1_0 {
            api.set_header("a2a-version", self.version.name()).map_err(Error::internal)?;
        }
        api.post_json("", json::bytes(request), api.url_setting()).await
    }

    /// Reads a task. Returns `None` if the agent answers with an error, as it does for one that it has lost.
    pub(super) async fn task(&self, id: &str) -> Result<Option<Value>, Fault> {
        let request = self.request(self.version.either("tasks/get", "GetTask"), json!({"id": id, "historyLength": 0}));
        let mut reply = api::read_json(self.post(&request).await?).await?;
        match reply.get_mut("result").map(Value::take) {
            Some(task @ Value::Object(_)) => Ok(Some(task)),
            _ if reply["error"].is_object() => Ok(None),
            _ => Err(Fault::garbled()),
        }
    }

    pub(super) async fn cancel(&self, id: &str) -> Result<(), Fault> {
        let request = self.request(self.version.either("tasks/cancel", "CancelTask"), json!({"id": id}));
        api::read_json(self.post(&request).await?).await.map(drop)
    }

    fn request(&self, method: &str, mut params: Value) -> Value {
        if let Some(tenant) = self.tenant.as_deref().filter(|_| self.version == Version::V1_0) {
            params["tenant"] = tenant.into();
        }
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    }
}

/// Makes the fault for a JSON-RPC error. `is_first` says that the reply has had nothing before it.
pub(super) fn fault(reply: &Value, is_first: bool) -> Fault {
    let refusal = |error: Error| Fault::refused(error.detail(reason(reply)));
    match reply["error"]["code"].as_i64().filter(|_| is_first) {
        Some(TASK_NOT_FOUND) => Fault::needs_new_thread("the agent has lost its task"),
        Some(CONTENT_TYPE_NOT_SUPPORTED) => {
            refusal(Error::unsupported("input", "the agent does not take this type of content"))
        }
        Some(METHOD_NOT_FOUND | VERSION_NOT_SUPPORTED) => refusal(Error::vendor(
            ErrorKind::VendorUrlWrong,
            "the agent does not speak the version that its card names",
        )),
        Some(INVALID_PARAMS) => refusal(Error::new(ErrorKind::VendorRefused, "the agent refused the request")),
        _ => Fault::reported(reply),
    }
}

const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const TASK_NOT_FOUND: i64 = -32001;
const CONTENT_TYPE_NOT_SUPPORTED: i64 = -32005;
const VERSION_NOT_SUPPORTED: i64 = -32009;
