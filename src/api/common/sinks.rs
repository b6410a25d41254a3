//! The two ways in which a turn reaches an HTTP client: as one JSON body, or as server-sent events.
//!
//! When the client leaves, hyper drops the other end of each channel.

use async_trait::async_trait;
use bytes::Bytes;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use tokio::sync::{mpsc, oneshot};

use super::Encoder;
use super::sse::Frames;
use crate::engine::Sink;
use crate::model::{Error, EventSink, FinishedTurn, Notice, TurnEvent, TurnFacts};
use crate::server::{HttpResponse, response};

/// Makes the sink for a request, and the channel by which its response comes.
pub(super) fn open(encoder: Box<dyn Encoder>, stream: bool) -> (Box<dyn Sink>, oneshot::Receiver<HttpResponse>) {
    let (client, response) = oneshot::channel();
    if !stream {
        return (Box::new(JsonSink { encoder, client }), response);
    }
    let (chunks, opening) = response::event_stream();
    let unsent_opening = Some((client, opening));
    (Box::new(StreamSink { encoder, frames: Frames::default(), chunks, unsent_opening }), response)
}

/// Adds the `x-bridge-` headers that say how a turn was served.
pub(in crate::api) fn with_facts(mut response: HttpResponse, facts: &TurnFacts) -> HttpResponse {
    if let Some(continuity) = facts.continuity {
        response::set_header(&mut response, "x-bridge-thread", continuity.name());
    }
    if let Some(model) = &facts.answered_by {
        response::set_header(&mut response, "x-bridge-model", &utf8_percent_encode(model, CONTROLS).to_string());
    }
    if !facts.notices.is_empty() {
        response::set_header(&mut response, "x-bridge-notices", &Notice::header(&facts.notices));
    }
    if facts.usage_is_estimated && response.status().is_success() {
        response::set_header(&mut response, "x-bridge-usage", "estimated");
    }
    response
}

struct JsonSink {
    encoder: Box<dyn Encoder>,
    client: oneshot::Sender<HttpResponse>,
}

impl EventSink for JsonSink {
    fn event(&mut self, _: TurnEvent<'_>) {}
}

#[async_trait]
impl Sink for JsonSink {
    async fn flush(&mut self, _: &TurnFacts) -> Result<(), Error> {
        Ok(())
    }

    async fn closed(&mut self) -> Error {
        self.client.closed().await;
        Error::client_departed()
    }

    async fn end(self: Box<Self>, facts: &TurnFacts, ending: Result<&FinishedTurn, &Error>) {
        let response = match ending {
            Ok(turn) => response::with_body("application/json", self.encoder.body(turn)),
            Err(error) => response::error(error),
        };
        self.client.send(with_facts(response, facts)).ok();
    }
}

struct StreamSink {
    encoder: Box<dyn Encoder>,
    frames: Frames,
    chunks: mpsc::Sender<Bytes>,
    /// The response and where it goes, until the first flush. Before that, an error can still take its place.
    unsent_opening: Option<(oneshot::Sender<HttpResponse>, HttpResponse)>,
}

impl EventSink for StreamSink {
    fn event(&mut self, event: TurnEvent<'_>) {
        self.encoder.encode(event, &mut self.frames);
    }
}

#[async_trait]
impl Sink for StreamSink {
    async fn flush(&mut self, facts: &TurnFacts) -> Result<(), Error> {
        if let Some((client, opening)) = self.unsent_opening.take() {
            client.send(with_facts(opening, facts)).ok();
        }
        let bytes = self.frames.take().into();
        self.chunks.send(bytes).await.map_err(|_| Error::client_departed())
    }

    async fn closed(&mut self) -> Error {
        match &mut self.unsent_opening {
            Some((client, _)) => client.closed().await,
            None => self.chunks.closed().await,
        }
        Error::client_departed()
    }

    async fn end(mut self: Box<Self>, facts: &TurnFacts, ending: Result<&FinishedTurn, &Error>) {
        if let Err(error) = ending
            && let Some((client, _)) = self.unsent_opening.take()
        {
            client.send(with_facts(response::error(error), facts)).ok();
            return;
        }
        self.encoder.end_stream(&mut self.frames);
        // If the client has gone, there is no one left to tell.
        self.flush(facts).await.ok();
    }
}
