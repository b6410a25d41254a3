//! One message and its task, from the request to the task's end. A task outlives its stream, so dropping this cancels it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::agent::Agent;
use super::decoder::TaskDecoder;
use crate::model::{Error, ErrorKind};
use crate::vendors::common::detached;
use crate::vendors::common::reader::Reader;
use crate::vendors::{Delivery, Fault, Step};

pub(super) struct Exchange {
    reader: Reader<TaskDecoder>,
    guard: CancelOnDrop,
    /// How long to wait before asking for the task again.
    poll_pause: Duration,
}

struct CancelOnDrop {
    agent: Arc<Agent>,
    task: Option<String>,
}

impl Exchange {
    /// Sends the request, and reads until the agent has named its task.
    ///
    /// That goes on for a while if the caller leaves, since a task can be cancelled only by its id.
    pub(super) async fn open(
        agent: Arc<Agent>,
        request: Value,
        decoder: TaskDecoder,
        steps: &mut Vec<Step>,
    ) -> Result<Self, Fault> {
        let grace = if decoder.running_task().is_some() { Duration::ZERO } else { WAIT };
        let (mut sender, receiver) = oneshot::channel();
        let work = async move {
            let mut steps = Vec::new();
            let abandoned = async {
                sender.closed().await;
                sleep(grace).await;
            };
            let opened = tokio::select! {
                opened = Self::send(agent, &request, decoder, &mut steps) => opened,
                () = abandoned => return,
            };
            sender.send((opened, steps)).ok();
        };
        detached::spawn(work);
        let (opened, mut first_steps) = receiver.await.map_err(Error::internal)?;
        steps.append(&mut first_steps);
        opened
    }

    pub(super) async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let read = if self.reader.decoder().is_polled { self.poll(steps).await } else { self.read(steps).await };
        self.guard.task = self.reader.decoder().running_task().map(str::to_owned);
        read
    }

    async fn send(
        agent: Arc<Agent>,
        request: &Value,
        decoder: TaskDecoder,
        steps: &mut Vec<Step>,
    ) -> Result<Self, Fault> {
        let mut guard = CancelOnDrop { agent: agent.clone(), task: decoder.running_task().map(str::to_owned) };
        let response = agent.post(request).await.inspect_err(|fault| {
            // A paused task that has refused the answer may still get another.
            if fault.delivery == Delivery::Refused {
                guard.task = None;
            }
        })?;
        let reader = Reader::new(&agent.api, response, agent.streams, decoder);
        let mut exchange = Self { reader, guard, poll_pause: FIRST_POLL_PAUSE };
        while !exchange.reader.decoder().has_begun() {
            exchange.next(steps).await?;
        }
        Ok(exchange)
    }

    async fn read(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let read = self.reader.next(steps).await;
        let decoder = self.reader.decoder();
        let is_under_way = decoder.is_polled && decoder.has_begun() && decoder.running_task().is_some();
        if is_under_way && read.as_ref().is_err_and(Fault::is_cut) { Ok(()) } else { read }
    }

    async fn poll(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        sleep(self.poll_pause).await;
        self.poll_pause = (self.poll_pause * 3 / 2).min(LONGEST_POLL_PAUSE);
        let decoder = self.reader.decoder_mut();
        let id = decoder.running_task().ok_or_else(Fault::garbled)?;
        // The message has arrived, however this call fails.
        let task = self.guard.agent.task(id).await.map_err(|fault| Fault { delivery: Delivery::Unknown, ..fault })?;
        let lost = || Fault::unknown(Error::vendor(ErrorKind::VendorFailed, "the agent lost its task before the end"));
        decoder.read_task(&task.ok_or_else(lost)?, steps)
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let Some(task) = self.task.take() else { return };
        let agent = self.agent.clone();
        tokio::spawn(async move {
            let cause = match timeout(WAIT, agent.cancel(&task)).await {
                Ok(Ok(())) => return,
                Ok(Err(fault)) => fault.error.kind,
                Err(_) => ErrorKind::VendorTimeout,
            };
            tracing::warn!(cause = cause.code(), "cannot cancel an agent's task");
        });
    }
}

/// How long to wait for the id of an abandoned task, and for its cancellation.
const WAIT: Duration = Duration::from_secs(30);
const FIRST_POLL_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(1);
