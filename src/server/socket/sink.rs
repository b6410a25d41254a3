//! A turn's events as WebSocket messages.

use serde_json::json;
use tokio::sync::mpsc;

use crate::error::Error;
use crate::id::TurnId;
use crate::item::Item;
use crate::responses::{Event, EventSink, Response};

use crate::turn::{Departed, Report, Sink};

pub(super) struct Messages {
    unsent: Vec<String>,
    has_begun: bool,
    batches: mpsc::Sender<Batch>,
}

pub(super) struct Batch {
    pub(super) messages: Vec<String>,
    /// With the last batch of a turn that succeeded.
    pub(super) answer: Option<(TurnId, Vec<Item>)>,
}

impl Messages {
    pub(super) fn new(batches: mpsc::Sender<Batch>) -> Self {
        Self { unsent: Vec::new(), has_begun: false, batches }
    }

    async fn send(&mut self, answer: Option<(TurnId, Vec<Item>)>) -> Result<(), Departed> {
        self.has_begun = true;
        let batch = Batch { messages: std::mem::take(&mut self.unsent), answer };
        self.batches.send(batch).await.map_err(|_| Departed)
    }
}

impl EventSink for Messages {
    fn event(&mut self, event: &Event<'_>) {
        self.unsent.push(crate::json::text(event));
    }
}

impl Sink for Messages {
    async fn flush(&mut self, _: &Report) -> Result<(), Departed> {
        self.send(None).await
    }

    async fn departed(&mut self) -> Departed {
        self.batches.closed().await;
        Departed
    }

    async fn end(mut self, _: &Report, ending: Result<&Response<'_>, &Error>) {
        if let Err(error) = ending
            && !self.has_begun
        {
            self.unsent = vec![refusal(error)];
        }
        self.send(ending.ok().map(|response| (response.envelope.id, response.output.to_vec()))).await.ok();
    }
}

/// What stands for an HTTP error.
pub(super) fn refusal(error: &Error) -> String {
    json!({"type": "error", "status": error.status.as_u16(), "error": error.body()}).to_string()
}
