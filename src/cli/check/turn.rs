//! Runs one of the probe's turns through the engine, as a client's would run.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::engine::{Engine, Sink};
use crate::model::{
    Error, EventSink, FinishedTurn, IncompleteReason, Item, RequestId, Tenant, TurnEvent, TurnFacts, TurnId,
};
use crate::observe::RequestContext;

pub(super) struct Answer {
    pub(super) id: TurnId,
    pub(super) text: String,
    pub(super) call_ids: Vec<String>,
    pub(super) incomplete: Option<IncompleteReason>,
    pub(super) corrections: u32,
}

/// Sends a Responses request to this model.
pub(super) async fn run(engine: Arc<Engine>, model: &str, mut body: Value) -> Result<Answer, Error> {
    body["model"] = model.into();
    let request = crate::api::parse_any(&crate::json::bytes(&body).into(), &engine.limits)?;
    let context = RequestContext {
        id: RequestId::mint(),
        tenant: Tenant::named(Tenant::DEFAULT),
        trace: None,
        recorder: Default::default(),
    };
    let (sender, answer) = oneshot::channel();
    engine.run(request, context, Box::new(AnswerSink(sender))).await;
    answer.await.map_err(Error::internal)?
}

struct AnswerSink(oneshot::Sender<Result<Answer, Error>>);

impl EventSink for AnswerSink {
    fn event(&mut self, _: TurnEvent<'_>) {}
}

#[async_trait]
impl Sink for AnswerSink {
    async fn flush(&mut self, _: &TurnFacts) -> Result<(), Error> {
        Ok(())
    }

    async fn closed(&mut self) -> Error {
        std::future::pending().await
    }

    async fn end(self: Box<Self>, facts: &TurnFacts, ending: Result<&FinishedTurn, &Error>) {
        let answer = ending.map(|turn| Answer::of(turn, facts)).map_err(Error::clone);
        self.0.send(answer).ok();
    }
}

impl Answer {
    fn of(turn: &FinishedTurn, facts: &TurnFacts) -> Self {
        let texts = turn.output.iter().filter_map(|item| match item {
            Item::Message(message) => Some(message.content.text()),
            _ => None,
        });
        Self {
            id: turn.header.id,
            text: texts.collect(),
            call_ids: turn.output.iter().filter_map(Item::as_call).map(|call| call.call_id.clone()).collect(),
            incomplete: turn.outcome.incomplete,
            corrections: facts.corrections,
        }
    }
}
