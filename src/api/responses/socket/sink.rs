//! Sends a turn's events to its connection as WebSocket messages.

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::message::{error_message, in_lane};
use crate::api::responses::encoder::ResponsesEncoder;
use crate::engine::Sink;
use crate::model::{Error, EventSink, FinishedTurn, Item, TurnEvent, TurnFacts, TurnId};
use crate::observe::{Direction, Recorder};

pub(super) struct SocketSink {
    encoder: ResponsesEncoder,
    stream_id: Option<String>,
    unsent: Vec<String>,
    has_flushed: bool,
    batches: mpsc::Sender<Batch>,
}

pub(super) struct Batch {
    pub(super) messages: Vec<String>,
    /// The turn's id and output, with the last batch of a turn that succeeded.
    pub(super) answer: Option<(TurnId, Vec<Item>)>,
}

impl SocketSink {
    pub(super) fn new(batches: mpsc::Sender<Batch>, stream_id: Option<String>) -> Self {
        Self { encoder: ResponsesEncoder::default(), stream_id, unsent: Vec::new(), has_flushed: false, batches }
    }

    async fn send(&mut self, answer: Option<(TurnId, Vec<Item>)>) -> Result<(), Error> {
        self.has_flushed = true;
        let batch = Batch { messages: std::mem::take(&mut self.unsent), answer };
        self.batches.send(batch).await.map_err(|_| Error::client_departed())
    }
}

impl EventSink for SocketSink {
    fn event(&mut self, event: TurnEvent<'_>) {
        self.encoder.encode_with(event, &mut |event| {
            let message = in_lane(event, self.stream_id.as_deref());
            Recorder::current().note(Direction::ToClient, event.kind, || &message);
            self.unsent.push(message);
        });
    }
}

#[async_trait]
impl Sink for SocketSink {
    async fn flush(&mut self, _: &TurnFacts) -> Result<(), Error> {
        self.send(None).await
    }

    async fn closed(&mut self) -> Error {
        self.batches.closed().await;
        Error::client_departed()
    }

    async fn end(mut self: Box<Self>, _: &TurnFacts, ending: Result<&FinishedTurn, &Error>) {
        if let Err(error) = ending
            && !self.has_flushed
        {
            self.unsent = vec![error_message(error, self.stream_id.as_deref())];
        }
        let answer = ending.ok().map(|turn| (turn.header.id, turn.output.clone()));
        self.send(answer).await.ok();
    }
}
