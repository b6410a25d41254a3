//! The input of one run: the thread's log, with a user's message, a round's results, or the answers to interrupts.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::decoder::{DecoderSettings, RunDecoder};
use super::interrupt;
use super::log::ThreadLog;
use crate::history::InstructionUpdate;
use crate::json;
use crate::model::Notice;
use crate::vendors::common::api::Api;
use crate::vendors::common::ids::uuid;
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::question;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::results::Results;
use crate::vendors::common::single_request::SingleRequest;
use crate::vendors::common::text_decoder::Layout;
use crate::vendors::common::text_message::TextMessage;
use crate::vendors::{Fault, Prompt, Run, Step};

struct RunRequest<'a> {
    api: &'a Api,
    prompt: Prompt<'a>,
    thread_id: String,
    run_id: String,
    is_continued: bool,
    log: ThreadLog,
    resume: Vec<Value>,
    notices: Vec<Notice>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    thread_id: &'a str,
    run_id: &'a str,
    messages: Vec<Value>,
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    resume: &'a [Value],
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
}

pub(super) fn prepare<'a>(api: &'a Api, prompt: Prompt<'a>, thread: Option<&str>) -> Result<Box<dyn Run + 'a>, Fault> {
    let mut log = match thread {
        Some(_) => serde_json::from_str(prompt.thread_log)
            .map_err(|_| Fault::needs_new_thread("the bridge no longer has its messages"))?,
        None => ThreadLog::default(),
    };
    let mut resume = Vec::new();
    let mut notices = Vec::new();
    let results = Results::of(&prompt)?;
    if !results.outputs.is_empty() {
        add_results(&mut log, &results, &prompt)?;
        if !log.interrupts.is_empty() {
            return Ok(Box::new(PendingQuestion(log, prompt)));
        }
    } else if !log.interrupts.is_empty() {
        resume = add_answers(&mut log, &prompt)?;
    } else {
        notices = add_message(&mut log, &prompt)?;
    }
    let thread_id = thread.map_or_else(uuid, str::to_owned);
    let is_continued = thread.is_some();
    Ok(RunRequest { api, prompt, thread_id, run_id: uuid(), is_continued, log, resume, notices }.into_run())
}

fn add_results(log: &mut ThreadLog, results: &Results<'_>, prompt: &Prompt<'_>) -> Result<(), Fault> {
    // Agno ignores results that a user's message follows, and the files in any result.
    if !results.are_text_alone(prompt) {
        return Err(Fault::needs_new_thread("results go alone, and as text"));
    }
    for (call_id, output) in &results.outputs {
        log.add_result(call_id, &output.text());
    }
    Ok(())
}

/// Answers every interrupt with the user's message. Returns the entries for `resume`.
fn add_answers(log: &mut ThreadLog, prompt: &Prompt<'_>) -> Result<Vec<Value>, Fault> {
    let answer = question::answer_in(prompt)?;
    let interrupts = std::mem::take(&mut log.interrupts);
    let has_files = answer.attachments().next().is_some();
    let payloads = interrupt::payloads(&interrupts, &answer.text()).filter(|_| !has_files);
    let mut resume = Vec::new();
    for (interrupt, payload) in interrupts.iter().zip(payloads.ok_or_else(question::unanswered)?) {
        if interrupt.is_call {
            log.add_result(&interrupt.id, &payload.to_string());
        } else {
            resume.push(json!({"interruptId": interrupt.id, "status": "resolved", "payload": payload}));
        }
    }
    log.lacks_instructions |= *prompt.instruction_update != InstructionUpdate::Known;
    Ok(resume)
}

/// Adds all that is new as one message. Only that reaches the model on every server, unlike a system message or an
/// old history on a new thread.
fn add_message(log: &mut ThreadLog, prompt: &Prompt<'_>) -> Result<Vec<Notice>, Fault> {
    let lacks_instructions = std::mem::take(&mut log.lacks_instructions);
    let instruction_update = if lacks_instructions { &InstructionUpdate::Whole } else { prompt.instruction_update };
    let message = TextMessage::compose(&Prompt { instruction_update, ..*prompt })?;
    log.add_user_message(&message.text, &message.attachments);
    Ok(message.notices())
}

impl RunRequest<'_> {
    fn body(&self, files: &Inlined) -> Body<'_> {
        // These three are optional, but ADK fails a run that has none of them.
        let defaults = [("context", json!([])), ("state", json!({})), ("forwardedProps", json!({}))];
        let mut rest: Map<String, Value> = defaults.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        rest.extend(self.prompt.vendor_options.fields.clone());
        if !self.log.state.is_null() {
            rest.insert("state".to_owned(), self.log.state.clone());
        }
        let tools = self.prompt.tools.sent();
        let tools =
            tools.map(|tool| Tool { name: &tool.name, description: &tool.description, parameters: &tool.schema });
        Body {
            thread_id: &self.thread_id,
            run_id: &self.run_id,
            messages: self.log.messages_with(files),
            tools: tools.collect(),
            resume: &self.resume,
            rest,
        }
    }

    async fn load_files(&self) -> Result<Inlined, Fault> {
        // An earlier message may have a file that was not stored, and that the client has since dropped.
        let loaded = Inlined::load_with_text(self.prompt.files, self.log.attachments()).await;
        loaded.map_err(|error| Fault::refused(error).lost_if(self.is_continued))
    }
}

#[async_trait]
impl SingleRequest for RunRequest<'_> {
    type Decoder = RunDecoder;

    fn notices(&self) -> Vec<Notice> {
        self.notices.clone()
    }

    fn preview(&self) -> Value {
        self.api.preview("", &self.body(&Inlined::default()))
    }

    async fn send(mut self) -> Result<Reader<RunDecoder>, Fault> {
        let files = self.load_files().await?;
        let body = json::bytes(&self.body(&files));
        let response = self.api.post_json("", body, self.api.url_setting()).await?;

        if self.log.state.is_null() {
            self.log.state = self.prompt.vendor_options.fields.get("state").cloned().unwrap_or_default();
        }
        let offer = self.prompt.tools;
        let client_tools = offer.set.iter().map(|tool| &tool.sent).chain(offer.sent());
        let settings = DecoderSettings {
            thread_id: self.thread_id,
            run_id: self.run_id,
            client_tools: client_tools.map(|tool| tool.name.clone()).collect(),
            layout: Layout::of(&self.prompt),
            phrases: self.prompt.phrases,
            max_bytes: self.api.max_event_bytes,
        };
        Ok(Reader::new(self.api, response, true, RunDecoder::new(self.log, settings)))
    }
}

/// Asks the question that came with the client's calls, now that those have their results. The agent is not called.
struct PendingQuestion<'a>(ThreadLog, Prompt<'a>);

#[async_trait]
impl Run for PendingQuestion<'_> {
    fn notices(&self) -> Vec<Notice> {
        Vec::new()
    }

    fn preview(&self) -> Value {
        Value::Null
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let Self(log, prompt) = self;
        let text = interrupt::question(&log.interrupts, prompt.phrases);
        steps.extend([Step::Question, Step::Text(text), log.to_step(), Step::End(None)]);
        Ok(())
    }
}
