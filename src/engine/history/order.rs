//! Puts each tool round in the order in which it happened: the model's text, its calls, then their outputs.
//!
//! Hand-written loops often append each call with its output, and some clients put the text after the calls.

use super::Indexed;
use crate::model::Item;

pub(super) fn by_round(input: Vec<Indexed>) -> Vec<Indexed> {
    let mut ordered = Vec::with_capacity(input.len());
    let mut calls: Vec<Indexed> = Vec::new();
    let mut outputs: Vec<Indexed> = Vec::new();
    for (index, item) in input {
        let same_turn = item.origin().is_some() && item.origin() == calls.last().and_then(|(_, call)| call.origin());
        let in_round = match item {
            Item::Output(_) => true,
            _ => (item.is_reply() || item.is_auxiliary()) && (outputs.is_empty() || same_turn),
        };
        if !in_round {
            ordered.append(&mut calls);
            ordered.append(&mut outputs);
        }
        match item {
            Item::Message(_) | Item::Reasoning(_) | Item::Hosted(_) => ordered.push((index, item)),
            Item::Call(_) => calls.push((index, item)),
            Item::Output(_) => outputs.push((index, item)),
        }
    }
    ordered.append(&mut calls);
    ordered.append(&mut outputs);
    ordered
}
