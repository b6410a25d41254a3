//! Reads the calls out of a backend's text, and keeps the nonce out of all that goes on to the client.

use async_trait::async_trait;
use serde_json::Value;

use crate::model::{Notice, Violation};
use crate::observe::{Direction, Recorder};
use crate::tools::{CallScanner, Nonce, NonceFilter};
use crate::vendors::common::budget::ByteBudget;
use crate::vendors::common::think::{Split, ThinkSplitter};
use crate::vendors::{Fault, Run, Step};

pub(super) struct ScannedRun<'a> {
    run: Box<dyn Run + 'a>,
    nonce: &'a Nonce,
    /// A call that the model only considers is not made, so reasoning must not reach the scanner.
    think: ThinkSplitter,
    scanner: CallScanner<'a>,
    reasoning: NonceFilter<'a>,
    has_text: bool,
    /// For all the reply's text, since that of its calls never reaches the engine.
    budget: ByteBudget,
    /// The reply as the model wrote it, with its calls. `None` while the inspector is off.
    written: Option<String>,
}

#[async_trait]
impl Run for ScannedRun<'_> {
    fn notices(&self) -> Vec<Notice> {
        self.run.notices()
    }

    fn preview(&self) -> Value {
        self.run.preview()
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let mut from_backend = Vec::new();
        let read = self.run.next(&mut from_backend).await;
        for step in from_backend {
            self.handle_step(step, steps)?;
        }
        // A vendor's error may quote the message.
        read.map_err(|mut fault| {
            fault.error.detail = fault.error.detail.map(|detail| self.nonce.masked(&detail).into_owned());
            fault
        })
    }
}

impl<'a> ScannedRun<'a> {
    pub(super) fn new(run: Box<dyn Run + 'a>, nonce: &'a Nonce, max_bytes: usize) -> Self {
        Self {
            run,
            nonce,
            think: ThinkSplitter::default(),
            scanner: CallScanner::new(nonce),
            reasoning: NonceFilter::new(nonce),
            has_text: false,
            budget: ByteBudget::new(max_bytes),
            written: Recorder::current().is_on().then(String::new),
        }
    }

    fn handle_step(&mut self, step: Step, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match step {
            Step::Text(text) => {
                self.budget.charge(text.len())?;
                if let Some(written) = &mut self.written {
                    written.push_str(&text);
                }
                let split = self.think.feed(text);
                self.add_split(split, steps);
            }
            Step::Reasoning(text) => add_reasoning(self.reasoning.feed(&text), steps),
            Step::ReasoningPart | Step::ReasoningEnd(_) => {
                add_reasoning(self.reasoning.take_withheld(), steps);
                steps.push(step);
            }
            Step::MessageStart(_) | Step::MessageEnd | Step::Refusal => {
                self.end_message(steps);
                steps.push(step);
            }
            Step::End(_) => {
                self.end_message(steps);
                self.add_calls(steps);
                if let Some(written) = self.written.take() {
                    Recorder::current().note(Direction::Decision, "Tools by prompt: the model wrote", || written);
                }
                steps.push(step);
            }
            step => steps.push(step),
        }
        Ok(())
    }

    fn add_split(&mut self, split: Split, steps: &mut Vec<Step>) {
        if let Some((_, reasoning)) = split.reasoning {
            add_reasoning(self.reasoning.feed(&reasoning), steps);
        }
        let text = self.scanner.feed(&split.answer);
        self.add_text(text, steps);
    }

    fn add_text(&mut self, text: String, steps: &mut Vec<Step>) {
        if !text.is_empty() {
            add_reasoning(self.reasoning.take_withheld(), steps);
            self.has_text |= !text.trim().is_empty();
            steps.push(Step::Text(text));
        }
    }

    fn end_message(&mut self, steps: &mut Vec<Step>) {
        let split = std::mem::take(&mut self.think).finish();
        self.add_split(split, steps);
        add_reasoning(self.reasoning.take_withheld(), steps);
        let text = self.scanner.end_message();
        self.add_text(text, steps);
    }

    fn add_calls(&mut self, steps: &mut Vec<Step>) {
        match self.scanner.take_calls() {
            Ok(calls) if calls.is_empty() && !self.has_text && self.reasoning.has_masked() => {
                steps.push(Step::BadCall(Violation::CallInReasoning));
            }
            Ok(calls) => steps.extend(calls.into_iter().map(Step::Call)),
            Err(violation) => steps.push(Step::BadCall(violation)),
        }
    }
}

fn add_reasoning(text: String, steps: &mut Vec<Step>) {
    if !text.is_empty() {
        steps.push(Step::Reasoning(text));
    }
}
