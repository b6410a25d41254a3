//! One completions call: upload what it attaches, post it, and read the reply as it arrives.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::MaiAgent;
use super::decoder::CompletionDecoder;
use crate::model::{Error, Notice};
use crate::vendors::common::api::JSON;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::refusal::Refusal;
use crate::vendors::common::single_request::SingleRequest;
use crate::vendors::common::text_message::TextMessage;
use crate::vendors::{Fault, Prompt};

pub(super) struct Completion<'a> {
    backend: &'a MaiAgent,
    prompt: Prompt<'a>,
    conversation: Option<&'a str>,
    message: TextMessage<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CompletionBody<'a> {
    /// Null for a new one: a stock UUID field refuses the empty string that the vendor's page shows.
    conversation: Option<&'a str>,
    is_streaming: bool,
    message: CompletionMessage<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CompletionMessage<'a> {
    content: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<Value>,
    /// The vendor forgets them after each message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    client_tools: Vec<ClientTool<'a>>,
    #[serde(flatten)]
    options: &'a Map<String, Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClientTool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
}

impl<'a> Completion<'a> {
    pub(super) fn new(backend: &'a MaiAgent, prompt: Prompt<'a>, conversation: Option<&'a str>) -> Result<Self, Error> {
        Ok(Self { backend, prompt, conversation, message: TextMessage::compose(&prompt)? })
    }

    fn path(&self) -> String {
        format!("chatbots/{}/completions", self.prompt.target.id)
    }

    fn body(&self, attachments: Vec<Value>) -> CompletionBody<'_> {
        let tools = self.prompt.tools.sent();
        let client_tools = tools.map(|tool| ClientTool {
            name: &tool.name,
            description: &tool.description,
            input_schema: &tool.schema,
        });
        CompletionBody {
            conversation: self.conversation,
            is_streaming: self.prompt.stream,
            message: CompletionMessage {
                content: &self.message.text,
                attachments,
                client_tools: client_tools.collect(),
                options: &self.prompt.vendor_options.fields,
            },
        }
    }

    /// Whether a refusal may mean that MaiAgent no longer has the conversation. It documents no status for that.
    fn has_lost_conversation(&self, refusal: &Refusal) -> bool {
        // Django REST framework lists a field's errors under its name. A string there is only a general error message.
        let is_about_message =
            refusal.body.get("message").is_some_and(|errors| errors.is_object() || errors.is_array());
        self.conversation.is_some()
            && (matches!(refusal.status, 403 | 404) || refusal.status == 400 && !is_about_message)
    }
}

#[async_trait]
impl SingleRequest for Completion<'_> {
    type Decoder = CompletionDecoder;

    fn notices(&self) -> Vec<Notice> {
        self.message.notices()
    }

    fn preview(&self) -> Value {
        let pending =
            self.message.attachments.iter().map(|file| json!({"id": "(after upload)", "filename": file.filename}));
        self.backend.api.preview(&self.path(), &self.body(pending.collect()))
    }

    async fn send(self) -> Result<Reader<CompletionDecoder>, Fault> {
        let MaiAgent { api, uploads, .. } = self.backend;
        let mut upload_again = false;
        loop {
            let mut attachments = Vec::new();
            for attachment in &self.message.attachments {
                let uploaded = uploads.get(api, &self.prompt, attachment, upload_again).await;
                attachments.push(uploaded.map_err(Fault::before_message)?);
            }
            let body = crate::json::bytes(&self.body(attachments));
            let refusal = match api.post(&self.path(), JSON, body).await? {
                Ok(response) => {
                    let decoder = CompletionDecoder::new(self.conversation);
                    return Ok(Reader::new(api, response, self.prompt.stream, decoder));
                }
                Err(refusal) => refusal,
            };
            // Whether an upload can be attached twice is undocumented.
            if upload_again || refusal.status != 400 || refusal.body.pointer("/message/attachments").is_none() {
                let fault = api.fault(&refusal, &self.prompt.target.setting);
                return Err(fault.lost_if(self.has_lost_conversation(&refusal)));
            }
            upload_again = true;
        }
    }
}
