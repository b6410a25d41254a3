//! Puts each tool round in the order in which it happened: the model's text, its calls, then one output for each.
//!
//! Hand-written loops often append each call with its output, and some clients put the text after the calls. Codex's
//! code mode sends several outputs for one call, as the script prints them.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::input::InputItem;
use crate::model::{Item, Message, Output, Part, Role, ToolKind, quoted};

#[derive(Default)]
struct Round {
    calls: Vec<InputItem>,
    answers: IndexMap<AnswerKey, InputItem>,
}

/// Outputs for one call are merged, and approvals never are.
#[derive(PartialEq, Eq, Hash)]
enum AnswerKey {
    Output { call_id: String },
    Approval { index: usize },
}

pub(crate) fn by_round(input: Vec<InputItem>) -> Vec<InputItem> {
    let mut ordered = Vec::with_capacity(input.len());
    let mut round = Round::default();
    for (index, next) in input.into_iter().enumerate() {
        if !round.goes_on_with(&next.item) {
            round.end(&mut ordered);
        }
        if next.item.is_open_call() {
            round.calls.push(next);
        } else if next.item.answers_call() {
            round.add_answer(index, next);
        } else {
            ordered.push(next);
        }
    }
    round.end(&mut ordered);
    ordered
}

/// Turns each output of a custom tool's call that an earlier round has answered into a message, which any vendor takes.
///
/// `earlier` is the history before the input.
pub(crate) fn with_late_outputs_as_messages(earlier: &[Item], mut input: Vec<InputItem>) -> Vec<InputItem> {
    let mut calls = CustomCalls::default();
    for item in earlier {
        calls.advance(item);
    }
    for InputItem { item, .. } in &mut input {
        let is_late_output = calls.advance(item);
        if is_late_output && let Item::Output(Output { call_id, content }) = item {
            let mut content = std::mem::take(content);
            content.0.insert(0, Part::Text(format!("More output of your call {}:", quoted(call_id)).into()));
            *item = Item::Message(Message::new(Role::User, content));
        }
    }
    input
}

impl Round {
    fn goes_on_with(&self, item: &Item) -> bool {
        let last_turn = self.calls.last().and_then(|call| call.item.origin());
        let is_of_same_turn = last_turn.is_some() && item.origin() == last_turn;
        let is_from_model = item.is_reply() || item.is_auxiliary();
        item.answers_call() || (is_from_model && (self.answers.is_empty() || is_of_same_turn))
    }

    fn add_answer(&mut self, index: usize, answer: InputItem) {
        let key = match &answer.item {
            Item::Output(output) => AnswerKey::Output { call_id: output.call_id.clone() },
            _ => AnswerKey::Approval { index },
        };
        match (self.answers.get_mut(&key), answer) {
            (Some(InputItem { item: Item::Output(first), .. }), InputItem { item: Item::Output(more), .. }) => {
                first.content.0.extend(more.content.0);
            }
            (_, answer) => _ = self.answers.insert(key, answer),
        }
    }

    fn end(&mut self, ordered: &mut Vec<InputItem>) {
        ordered.append(&mut self.calls);
        ordered.extend(self.answers.drain(..).map(|(_, answer)| answer));
    }
}

/// Whether each call of a custom tool has been answered, by its id.
#[derive(Default)]
struct CustomCalls(HashMap<String, bool>);

impl CustomCalls {
    /// Takes the history's next item. Returns whether it is an output for a custom call that has had one.
    fn advance(&mut self, item: &Item) -> bool {
        match item {
            Item::Call(call) if call.tool.kind == ToolKind::Custom => _ = self.0.insert(call.call_id.clone(), false),
            Item::Call(call) => _ = self.0.remove(&call.call_id),
            Item::Output(output) => {
                return self.0.get_mut(&output.call_id).is_some_and(|is_answered| std::mem::replace(is_answered, true));
            }
            _ => {}
        }
        false
    }
}
