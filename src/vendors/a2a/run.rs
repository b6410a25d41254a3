//! One turn with an agent: read its card, check that it still has the context, send the message, and follow the task.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::agent::{Agent, Version};
use super::artifacts::TextTiming;
use super::card::Discovery;
use super::decoder::{DecoderSettings, TaskDecoder, state_of};
use super::exchange::Exchange;
use super::state::State;
use super::{parts, pause};
use crate::history::InstructionUpdate;
use crate::model::{Attachment, ErrorKind, Notice};
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::question;
use crate::vendors::common::text_message::TextMessage;
use crate::vendors::{Delivery, Fault, Prompt, Run, Step};

pub(super) struct TaskRun<'a> {
    discovery: &'a Discovery,
    prompt: Prompt<'a>,
    state: State,
    text: String,
    attachments: Vec<Attachment>,
    notices: Vec<Notice>,
    exchange: Option<Exchange>,
}

impl<'a> TaskRun<'a> {
    pub(super) fn new(discovery: &'a Discovery, prompt: Prompt<'a>, thread: Option<&str>) -> Result<Self, Fault> {
        let state = thread.map(State::parse).unwrap_or_default();
        if thread.is_some() && state.task.is_empty() {
            return Err(Fault::needs_new_thread("it has no task, so nothing shows whether the agent still has it"));
        }
        let mut run = Self {
            discovery,
            prompt,
            state,
            text: String::new(),
            attachments: Vec::new(),
            notices: Vec::new(),
            exchange: None,
        };
        if run.state.is_paused {
            // The agent's code reads an answer, so it goes word for word.
            let answer = question::answer_in(&prompt)?;
            run.text = answer.text().into_owned();
            run.attachments = answer.attachments().cloned().collect();
            run.state.lacks_instructions |= *prompt.instruction_update != InstructionUpdate::Known;
        } else {
            let lacks_instructions = std::mem::take(&mut run.state.lacks_instructions);
            let instruction_update =
                if lacks_instructions { &InstructionUpdate::Whole } else { prompt.instruction_update };
            let message = TextMessage::compose(&Prompt { instruction_update, ..prompt })?;
            run.notices = message.notices();
            run.attachments = message.attachments.into_iter().cloned().collect();
            run.text = message.text;
        }
        Ok(run)
    }

    async fn open(&self, steps: &mut Vec<Step>) -> Result<Exchange, Fault> {
        let agent = self.discovery.agent().await?;
        let paused_task = self.check_context(&agent).await?;
        let files = Inlined::load_with_text(self.prompt.files, self.attachments.iter().collect()).await?;
        let fault = match self.send(agent.clone(), paused_task.as_ref(), &files, steps).await {
            Ok(exchange) => return Ok(exchange),
            Err(fault) => fault,
        };
        // LangGraph's card says 1.0, but it takes files only as 0.3 has them.
        let is_content_refused = fault.error.kind == ErrorKind::UnsupportedValue;
        if !is_content_refused || agent.version != Version::V1_0 || self.attachments.is_empty() {
            return Err(fault);
        }
        let older = Arc::new(Agent { version: Version::V0_3, ..Agent::clone(&agent) });
        let opened = self.send(older, paused_task.as_ref(), &files, steps).await;
        opened.map_err(|second| if second.delivery == Delivery::Refused { fault } else { second })
    }

    /// Fails if the agent has lost the context. Returns its last task, if that waits for this message.
    ///
    /// A server takes an unknown context for a new one, so only a missing task shows the loss.
    async fn check_context(&self, agent: &Agent) -> Result<Option<Value>, Fault> {
        if self.state.task.is_empty() {
            return Ok(None);
        }
        let task = agent.task(&self.state.task).await.map_err(Fault::before_message)?;
        let task = task.ok_or_else(|| Fault::needs_new_thread("the agent no longer has its last task"))?;
        if self.state.is_paused && !state_of(&task["status"]).ends_with("-required") {
            return Err(Fault::needs_new_thread("its task no longer waits for an answer"));
        }
        Ok(self.state.is_paused.then_some(task))
    }

    async fn send(
        &self,
        agent: Arc<Agent>,
        paused_task: Option<&Value>,
        files: &Inlined,
        steps: &mut Vec<Step>,
    ) -> Result<Exchange, Fault> {
        let mut parts = Vec::new();
        if let Some(task) = paused_task {
            parts = pause::answer(&task["status"], &self.text, agent.version)?;
        }
        if parts.is_empty() {
            parts = self.parts(files, agent.version);
        } else if !self.attachments.is_empty() {
            return Err(question::unanswered());
        }
        let request = self.request(&agent, parts);

        let timing = match (self.prompt.wants_json(), self.prompt.stream) {
            (true, _) => TextTiming::LastOnly,
            (false, true) => TextTiming::Streamed,
            (false, false) => TextTiming::AtEnd,
        };
        let settings = DecoderSettings { timing, phrases: self.prompt.phrases, max_bytes: agent.api.max_event_bytes };
        let mut state = self.state.clone();
        if !state.is_paused {
            state.task.clear();
        }
        Exchange::open(agent, request, TaskDecoder::new(state, paused_task, settings), steps).await
    }

    fn parts(&self, files: &Inlined, version: Version) -> Vec<Value> {
        parts::write(&self.text, &self.attachments.iter().collect::<Vec<_>>(), files, version)
    }

    fn request(&self, agent: &Agent, parts: Vec<Value>) -> Value {
        let mut message = json!({"parts": parts});
        if !self.state.context.is_empty() {
            message["contextId"] = self.state.context.as_str().into();
        }
        // A task that has ended takes no message.
        if self.state.is_paused {
            message["taskId"] = self.state.task.as_str().into();
        }
        agent.message_request(message, &self.prompt.vendor_options.fields)
    }
}

#[async_trait]
impl Run for TaskRun<'_> {
    fn notices(&self) -> Vec<Notice> {
        self.notices.clone()
    }

    /// The card is not read for this, so it shows the request for an agent that streams in 1.0.
    fn preview(&self) -> Value {
        let api = self.discovery.api.clone();
        let agent = Agent { api, version: Version::V1_0, tenant: None, streams: true };
        agent.api.preview("", &self.request(&agent, self.parts(&Inlined::default(), agent.version)))
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some(exchange) = &mut self.exchange {
            return exchange.next(steps).await;
        }
        let opened = self.open(steps).await;
        if opened.as_ref().is_err_and(|fault| fault.error.kind == ErrorKind::VendorUrlWrong) {
            self.discovery.forget();
        }
        self.exchange = Some(opened?);
        Ok(())
    }
}
