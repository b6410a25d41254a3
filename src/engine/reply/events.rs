//! Sends the events for items that are already complete.

use crate::model::{EventSink, FinishedTurn, Item, TurnEvent};

/// Sends all the events of a turn that has ended before.
pub(crate) fn replay(turn: &FinishedTurn, events: &mut dyn EventSink) {
    events.event(TurnEvent::Started(&turn.header));
    send_rest(turn, 0, None, events);
}

/// Sends a turn's events from the item at index `first` on.
/// If that has started, `sent_bytes` of its text have been sent.
pub(super) fn send_rest(turn: &FinishedTurn, first: usize, mut sent_bytes: Option<usize>, events: &mut dyn EventSink) {
    for (index, item) in turn.output.iter().enumerate().skip(first) {
        send_item(index, item, sent_bytes.take(), turn.is_cut(index), events);
    }
    events.event(TurnEvent::Finished(turn));
}

/// Sends the rest of an item's events. If it has started, `sent_bytes` of its text have been sent.
pub(super) fn send_item(
    index: usize,
    item: &Item,
    sent_bytes: Option<usize>,
    is_cut: bool,
    events: &mut dyn EventSink,
) {
    if sent_bytes.is_none() {
        events.event(TurnEvent::ItemStarted { index, item });
    }
    let sent_bytes = sent_bytes.unwrap_or(0);
    match item {
        Item::Message(message) if message.encrypted_summary.is_none() => {
            if let Some(unsent) = message.content.text().get(sent_bytes..).filter(|unsent| !unsent.is_empty()) {
                let logprobs = if sent_bytes == 0 { message.logprobs.as_slice() } else { &[] };
                events.event(TurnEvent::TextDelta(unsent, logprobs));
            }
        }
        // Reasoning is never held back in part.
        Item::Reasoning(reasoning) if sent_bytes == 0 => {
            let mut parts = reasoning.parts().peekable();
            while let Some(part) = parts.next() {
                events.event(TurnEvent::ReasoningDelta(part));
                if parts.peek().is_some() {
                    events.event(TurnEvent::ReasoningPartFinished(part));
                }
            }
        }
        _ => {}
    }
    events.event(TurnEvent::ItemFinished { index, item, is_cut });
}
