//! Turns the stream of any of Dify's chat apps into steps.

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::conversation::Conversation;
use super::errors;
use crate::model::{Citation, Error, ErrorKind, IncompleteReason};
use crate::vendors::common::budget::ByteBudget;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::ids;
use crate::vendors::common::sse::SseEvent;
use crate::vendors::common::think::{Split, ThinkSplitter};
use crate::vendors::common::usage;
use crate::vendors::{Fault, Step};

#[derive(Clone, Copy, Default)]
pub(super) struct DecoderSettings {
    /// Whether nothing goes out before the end, since moderation may replace it.
    pub(super) buffers_text: bool,
    pub(super) wants_json: bool,
    pub(super) max_bytes: usize,
}

#[derive(Default)]
pub(super) struct AnswerDecoder {
    pub(super) conversation: Conversation,
    /// Whether moderation has changed the answer.
    pub(super) is_replaced: bool,
    settings: DecoderSettings,
    has_named_conversation: bool,
    /// The answer so far, as Dify has it.
    text: String,
    buffered_reasoning: String,
    think: ThinkSplitter,
    has_agent_text: bool,
    /// The files that the app has made, each with its type and URL.
    files: IndexSet<(String, String)>,
    /// For text, reasoning and URLs.
    budget: ByteBudget,
    /// That of `message_end`.
    metadata: Value,
    is_workflow_running: bool,
    progress: Progress,
}

/// The `data` of a node's events is large and of no use, so it is parsed only where it is needed.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(default)]
    event: String,
    #[serde(default)]
    conversation_id: Value,
    #[serde(default)]
    task_id: Value,
    #[serde(default)]
    answer: Value,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

impl Decoder for AnswerDecoder {
    fn decode_event(&mut self, sse: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let event: Event = parse(sse.data)?;
        self.read_ids(&event, steps)?;
        let answer = || event.answer.as_str().ok_or_else(Fault::garbled);
        let data = || event.data.map_or(Ok(Value::Null), |data| parse(data.get().as_bytes()));
        match event.event.as_str() {
            "message" if self.has_agent_text => self.read_whole_answer(answer()?, steps)?,
            "message" => self.add_text(answer()?, steps)?,
            "agent_message" => {
                self.has_agent_text = true;
                self.add_text(answer()?, steps)?;
            }
            // Some versions give this name to the text of a message that has a file.
            "message_file" if event.answer.is_string() => self.add_text(answer()?, steps)?,
            "message_file" => self.add_file(&parse(sse.data)?)?,
            "message_replace" => self.replace(answer()?)?,
            "reasoning_chunk" => self.add_reasoning(data()?["reasoning"].as_str().unwrap_or_default(), steps)?,
            "message_end" => {
                self.metadata = parse::<Value>(sse.data)?.get_mut("metadata").map(Value::take).unwrap_or_default();
                self.progress = Progress::AwaitingUsage;
            }
            "workflow_started" => self.is_workflow_running = true,
            "workflow_finished" => self.finish_workflow(&data()?)?,
            "human_input_required" | "workflow_paused" => return Err(paused()),
            "error" | "" => return Err(errors::of_event(&parse(sse.data)?)),
            _ => {}
        }
        // A chatflow tells how it went before `message_end` or after it, depending on Dify's version.
        if self.progress == Progress::AwaitingUsage && !self.is_workflow_running {
            self.conclude(steps)?;
        }
        Ok(())
    }

    /// The bridge always asks for a stream, so one body is at best an error.
    fn decode_body(&mut self, body: &[u8], _: &mut Vec<Step>) -> Result<(), Fault> {
        let body: Value = parse(body)?;
        Err(if body["code"].is_string() { errors::of_event(&body) } else { Fault::garbled() })
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn conclude(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if self.settings.buffers_text {
            let answer = self.think.feed(self.text.clone());
            push_reasoning(std::mem::take(&mut self.buffered_reasoning), steps);
            push_split(answer, steps);
        }
        push_split(self.think.finish(), steps);
        if !self.is_replaced {
            self.push_files(steps);
            self.push_citations(steps);
        }
        steps.extend(usage::read(&self.metadata["usage"]).map(Step::Usage));
        if self.has_named_conversation {
            self.conversation.task.clear();
            steps.push(Step::Thread(self.conversation.to_string()));
        }
        steps.push(Step::End(self.is_replaced.then_some(IncompleteReason::ContentFilter)));
        self.progress = Progress::Done;
        Ok(())
    }
}

impl AnswerDecoder {
    pub(super) fn new(conversation: Conversation, settings: DecoderSettings) -> Self {
        Self { conversation, settings, budget: ByteBudget::new(settings.max_bytes), ..Self::default() }
    }

    fn read_ids(&mut self, event: &Event<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let Some(id) = ids::path_safe(&event.conversation_id).filter(|_| !self.has_named_conversation) else {
            return Ok(());
        };
        if !self.conversation.id.is_empty() && self.conversation.id != id {
            let error = Error::vendor(ErrorKind::VendorGarbled, "Dify answered in another conversation");
            return Err(Fault::unknown(error));
        }
        self.has_named_conversation = true;
        self.conversation.id = id.to_owned();
        self.conversation.task = ids::path_safe(&event.task_id).unwrap_or_default().to_owned();
        steps.push(Step::Thread(self.conversation.to_string()));
        Ok(())
    }

    fn add_text(&mut self, delta: &str, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.budget.charge(delta.len())?;
        self.text.push_str(delta);
        if !self.settings.buffers_text {
            push_split(self.think.feed(delta.to_owned()), steps);
        }
        Ok(())
    }

    fn add_reasoning(&mut self, delta: &str, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.budget.charge(delta.len())?;
        if self.settings.buffers_text {
            self.buffered_reasoning.push_str(delta);
        } else {
            push_reasoning(delta.to_owned(), steps);
        }
        Ok(())
    }

    /// The newer kind of agent ends with its whole answer. Only what has not been said yet is added.
    fn read_whole_answer(&mut self, answer: &str, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match answer.strip_prefix(self.text.as_str()) {
            Some(rest) => self.add_text(rest, steps),
            None if self.text.contains(answer.trim()) => Ok(()),
            None => self.add_text(&format!("\n\n{answer}"), steps),
        }
    }

    /// Some versions send the event for an answer that has passed moderation too, with the same text.
    fn replace(&mut self, answer: &str) -> Result<(), Fault> {
        if answer.trim() == self.text.trim() {
            return Ok(());
        }
        self.is_replaced = true;
        if !self.settings.buffers_text && !self.text.is_empty() {
            let message = "Dify's moderation has withdrawn the answer after a part was sent, and says in its place";
            return Err(Fault::unknown(Error::vendor(ErrorKind::VendorRefused, message).detail(answer)));
        }
        self.settings.buffers_text = true;
        self.buffered_reasoning.clear();
        answer.clone_into(&mut self.text);
        Ok(())
    }

    fn add_file(&mut self, event: &Value) -> Result<(), Fault> {
        let url = event["url"].as_str().unwrap_or_default();
        // A server without `FILES_URL` gives only a path.
        let is_link = ["https://", "http://", "/"].iter().any(|start| url.starts_with(start));
        if is_link && event["belongs_to"] != "user" {
            let kind = if event["type"] == "image" { "image" } else { "file" };
            self.budget.charge(url.len())?;
            self.files.insert((kind.to_owned(), url.to_owned()));
        }
        Ok(())
    }

    /// Moderation stops a chatflow whose answer it replaces. After any other stop, the answer is not whole.
    fn finish_workflow(&mut self, data: &Value) -> Result<(), Fault> {
        self.is_workflow_running = false;
        match data["status"].as_str() {
            Some("succeeded" | "partial-succeeded") => Ok(()),
            Some("stopped") if self.is_replaced => Ok(()),
            Some("stopped") => Err(Fault::unknown(Error::vendor(ErrorKind::VendorFailed, "the chatflow was stopped"))),
            Some("paused") => Err(paused()),
            _ => Err(errors::of_message(&data["error"])),
        }
    }

    /// Adds each file as Markdown, unless the answer has its link. Beside JSON it becomes a citation.
    fn push_files(&self, steps: &mut Vec<Step>) {
        for (kind, url) in self.files.iter().filter(|(_, url)| !self.text.contains(url)) {
            if self.settings.wants_json {
                steps.push(Step::Citation(Citation::link(kind, url.clone())));
                continue;
            }
            let mark = if kind == "image" { "!" } else { "" };
            let target = url.replace(char::is_whitespace, "%20").replace('(', "%28").replace(')', "%29");
            steps.push(Step::Text(format!("\n\n{mark}[{kind}]({target})")));
        }
    }

    /// Cites each document once. Dify lists passages, with no link and no place in the text.
    fn push_citations(&self, steps: &mut Vec<Step>) {
        let passages = self.metadata["retriever_resources"].as_array().into_iter().flatten();
        let names: IndexSet<&str> = passages.filter_map(|passage| passage["document_name"].as_str()).collect();
        steps.extend(names.into_iter().filter(|name| !name.is_empty()).map(Citation::of_file).map(Step::Citation));
    }
}

fn push_split(split: Split, steps: &mut Vec<Step>) {
    if let Some((_, reasoning)) = split.reasoning {
        push_reasoning(reasoning, steps);
    }
    if !split.answer.is_empty() {
        steps.push(Step::Text(split.answer));
    }
}

fn push_reasoning(reasoning: String, steps: &mut Vec<Step>) {
    if !reasoning.is_empty() {
        steps.push(Step::Reasoning(reasoning));
    }
}

/// It is no failure of the vendor, so that no fallback answers in the place of the person who was to be asked.
fn paused() -> Fault {
    let message =
        "the chatflow waits for a form, which this API cannot fill in; use a chatflow that has no Human Input node";
    Fault::unknown(Error::vendor(ErrorKind::VendorRefused, message))
}
