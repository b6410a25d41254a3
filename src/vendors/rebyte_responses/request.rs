//! One request of the subset: either the user's next message, or a round's outputs as strings.

use async_trait::async_trait;
use hyper::Request;
use serde_json::{Value, json};

use crate::json;
use crate::model::{Attachment, Notice};
use crate::vendors::common::api::{self, Api, JSON};
use crate::vendors::common::ids;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::results::Results;
use crate::vendors::common::single_request::SingleRequest;
use crate::vendors::common::text_message::TextMessage;
use crate::vendors::responses::ResponseDecoder;
use crate::vendors::{Fault, Prompt};

pub(super) struct ResponseRequest<'a> {
    api: &'a Api,
    prompt: Prompt<'a>,
    conversation: Option<&'a str>,
    input: Input<'a>,
}

enum Input<'a> {
    Message(TextMessage<'a>),
    Outputs(Results<'a>),
}

const PATH: &str = "responses";

impl<'a> ResponseRequest<'a> {
    pub(super) fn new(api: &'a Api, prompt: Prompt<'a>, conversation: Option<&'a str>) -> Result<Self, Fault> {
        let results = Results::of(&prompt)?;
        let input = if results.outputs.is_empty() {
            Input::Message(TextMessage::compose(&prompt)?)
        } else if results.are_text_alone(&prompt) {
            Input::Outputs(results)
        } else {
            // What Rebyte does with a message while calls are open is undocumented.
            return Err(Fault::needs_new_thread("outputs go alone, and as text"));
        };
        Ok(Self { api, prompt, conversation, input })
    }

    fn attachments(&self) -> &[&'a Attachment] {
        if let Input::Message(message) = &self.input { &message.attachments } else { &[] }
    }

    fn body(&self, file_ids: Vec<String>) -> Value {
        let input = match &self.input {
            Input::Message(message) if file_ids.is_empty() => json!(message.text),
            Input::Message(message) => {
                let mut parts = vec![json!({"type": "input_text", "text": message.text})];
                for (file, id) in message.attachments.iter().zip(file_ids) {
                    parts.push(if file.is_image() {
                        json!({"type": "input_image", "file_id": id, "detail": "auto"})
                    } else {
                        json!({"type": "input_file", "file_id": id})
                    });
                }
                json!([{"role": "user", "content": parts}])
            }
            Input::Outputs(results) => (results.outputs.iter())
                .map(|(id, output)| json!({"type": "function_call_output", "call_id": id, "output": output.text()}))
                .collect(),
        };
        let mut body = json!({"model": self.prompt.target.id, "input": input, "stream": self.prompt.stream});
        if let Some(id) = self.conversation {
            body["conversation"] = json!(id);
        }
        body
    }

    /// Uploads a file, and returns its id.
    async fn upload(&self, file: &Attachment) -> Result<String, Fault> {
        let bytes = self.prompt.files.read(file).await?;
        let description = json::bytes(&json!({"filename": file.filename, "contentType": file.media_type}));
        let reply = self.api.post("files", JSON, description).await?;
        let grant = api::read_json(reply.map_err(|refusal| self.api.upload_fault(&refusal))?).await?;
        let id = grant["id"].as_str().ok_or_else(Fault::garbled)?;
        let url = grant["uploadUrl"].as_str().ok_or_else(Fault::garbled)?;
        self.prompt.files.remember_upload(self.prompt.backend, id).await?;
        self.api.upload_to_storage(Request::put(url), &file.media_type, bytes).await?;
        Ok(id.to_owned())
    }
}

#[async_trait]
impl SingleRequest for ResponseRequest<'_> {
    type Decoder = ResponseDecoder;

    fn notices(&self) -> Vec<Notice> {
        if let Input::Message(message) = &self.input { message.notices() } else { Vec::new() }
    }

    fn preview(&self) -> Value {
        self.api.preview(PATH, &self.body(vec!["(after upload)".to_owned(); self.attachments().len()]))
    }

    async fn send(self) -> Result<Reader<ResponseDecoder>, Fault> {
        let mut file_ids = Vec::new();
        for file in self.attachments() {
            file_ids.push(self.upload(file).await.map_err(Fault::before_message)?);
        }
        let body = json::bytes(&self.body(file_ids));
        let response = self.api.post_keyed(PATH, body.into(), &ids::random_hex()).await?.map_err(|refusal| {
            let is_lost =
                matches!((refusal.status, &self.input), (403 | 404 | 409 | 410, _) | (400, Input::Outputs(_)));
            self.api.fault(&refusal, &self.prompt.target.setting).lost_if(is_lost && self.conversation.is_some())
        })?;
        Ok(Reader::new(self.api, response, self.prompt.stream, ResponseDecoder::new(self.api, &self.prompt)))
    }
}
