//! Puts each tool round in the order in which it happened: the model's text, its calls, then their outputs.
//!
//! Hand-written loops often append each call with its output, and some clients put the text after the calls.

use super::Indexed;

pub(super) fn by_round(input: Vec<Indexed>) -> Vec<Indexed> {
    let mut ordered = Vec::with_capacity(input.len());
    let mut calls: Vec<Indexed> = Vec::new();
    let mut outputs: Vec<Indexed> = Vec::new();
    for (index, item) in input {
        let same_turn = item.origin().is_some() && item.origin() == calls.last().and_then(|(_, call)| call.origin());
        let is_of_reply = item.is_reply() || item.is_auxiliary();
        let in_round = item.answers_call() || (is_of_reply && (outputs.is_empty() || same_turn));
        if !in_round {
            ordered.append(&mut calls);
            ordered.append(&mut outputs);
        }
        if item.is_open_call() {
            calls.push((index, item));
        } else if item.answers_call() {
            outputs.push((index, item));
        } else {
            ordered.push((index, item));
        }
    }
    ordered.append(&mut calls);
    ordered.append(&mut outputs);
    ordered
}
