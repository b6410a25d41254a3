//! One turn of the probe. Its reply is read by the same code as a client's turn, which also notes the stream's shape.

use std::collections::BTreeSet;

use hyper::header::CONTENT_TYPE;
use serde_json::{Map, Value, json};

use crate::model::Error;
use crate::vendors::common::api::Api;
use crate::vendors::common::framing::{Decoder, Progress};
use crate::vendors::common::reader::Reader;
use crate::vendors::common::sse::SseEvent;
use crate::vendors::maiagent::decoder::CompletionDecoder;
use crate::vendors::{Fault, Options, Step, Target};

pub(super) struct Sampler<'a> {
    pub(super) api: &'a Api,
    pub(super) target: &'a Target,
    /// The model's own `sender`, `query_metadata` and `metadata`.
    pub(super) options: &'a Options,
}

pub(super) struct Sample {
    pub(super) content_type: String,
    pub(super) steps: Vec<Step>,
    pub(super) shape: StreamShape,
}

#[derive(Default)]
pub(super) struct StreamShape {
    pub(super) events: usize,
    /// The top-level keys of all events.
    pub(super) keys: BTreeSet<String>,
    pub(super) has_done_marker: bool,
}

impl Sampler<'_> {
    /// Sends one message, and reads its reply.
    pub(super) async fn take(&self, conversation: Option<&str>, stream: bool, message: Value) -> Result<Sample, Error> {
        let mut body = json!({"conversation": conversation, "isStreaming": stream, "message": message});
        for (name, value) in &self.options.fields {
            body["message"][name] = value.clone();
        }
        self.post(&body, stream).await.map_err(|fault| fault.error)
    }

    async fn post(&self, body: &Value, stream: bool) -> Result<Sample, Fault> {
        let path = format!("chatbots/{}/completions", self.target.id);
        let response = self.api.post_json(&path, crate::json::bytes(body), &self.target.setting).await?;
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let content_type = content_type.unwrap_or("none").to_owned();

        let mut reader = Reader::new(self.api, response, stream, ShapeDecoder::default());
        let mut steps = Vec::new();
        while reader.decoder().progress() != Progress::Done {
            let read = reader.next(&mut steps).await;
            // A turn stops at the reply's end, so nothing after that is a failure.
            if read.is_err() && reader.decoder().inner.progress() == Progress::Done {
                break;
            }
            read?;
        }
        Ok(Sample { content_type, steps, shape: reader.into_decoder().shape })
    }
}

impl Sample {
    pub(super) fn conversation(&self) -> Option<&str> {
        self.steps.iter().find_map(|step| match step {
            Step::Thread(id) => Some(id.as_str()),
            _ => None,
        })
    }

    /// Returns the arguments of the first call.
    pub(super) fn input(&self) -> Option<Value> {
        self.steps.iter().find_map(|step| match step {
            Step::Call(call) => serde_json::from_str(call.input.get()).ok(),
            _ => None,
        })
    }

    pub(super) fn text(&self) -> String {
        let texts = self.steps.iter().filter_map(|step| match step {
            Step::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }
}

/// A turn's decoder, which also notes the stream's shape, and waits briefly for a `[DONE]` after the reply's end.
#[derive(Default)]
struct ShapeDecoder {
    inner: CompletionDecoder,
    shape: StreamShape,
    is_concluded: bool,
}

impl Decoder for ShapeDecoder {
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if self.inner.progress() == Progress::Done {
            return Ok(());
        }
        self.shape.events += 1;
        if self.shape.events > MAX_EVENTS {
            return Err(Fault::cut_short());
        }
        let fields: Map<String, Value> = serde_json::from_slice(event.data).unwrap_or_default();
        self.shape.keys.extend(fields.into_iter().map(|(key, _)| key));
        self.inner.decode_event(event, steps)
    }

    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.inner.decode_body(body, steps)
    }

    fn progress(&self) -> Progress {
        match self.inner.progress() {
            Progress::Done if !self.is_concluded => Progress::AwaitingUsage,
            progress => progress,
        }
    }

    fn note_done_marker(&mut self) {
        self.shape.has_done_marker = true;
    }

    fn conclude(&mut self, _: &mut Vec<Step>) -> Result<(), Fault> {
        self.is_concluded = true;
        Ok(())
    }
}

const MAX_EVENTS: usize = 50_000;
