//! What the engine tells a front end about a turn.

use std::sync::Arc;

use super::{Error, FinishedTurn, Item, Logprob, Notice, TurnHeader};

/// A turn starts, its items follow one after the other, and then it finishes or fails.
///
/// A turn that is refused before it starts has no other event than its failure, and may not have that.
#[derive(Clone, Copy)]
pub(crate) enum TurnEvent<'a> {
    Started(&'a Arc<TurnHeader>),
    /// Nothing has happened for a while, and the turn is still running.
    Heartbeat,
    /// The item's text is not to be read from here: all of it follows as deltas.
    ItemStarted {
        index: usize,
        item: &'a Item,
    },
    /// More text of the message that has started, and its tokens. The text is never empty.
    ///
    /// The finished message may have more tokens than its deltas had.
    TextDelta(&'a str, &'a [Logprob]),
    /// More text of the reasoning that has started. Never empty.
    ReasoningDelta(&'a str),
    /// A part of the reasoning is complete, with this text, and another follows. The last part finishes with its item.
    ReasoningPartFinished(&'a str),
    ItemFinished {
        index: usize,
        item: &'a Item,
        is_cut: bool,
    },
    Finished(&'a FinishedTurn),
    /// `output` ends with the item that had started, if any. That item never finishes.
    Failed {
        error: &'a Error,
        output: &'a [Item],
    },
}

pub(crate) trait EventSink {
    fn event(&mut self, event: TurnEvent<'_>);
}

/// How a turn is being served, as far as that is known yet.
#[derive(Clone, Default)]
pub(crate) struct TurnFacts {
    pub(crate) continuity: Option<Continuity>,
    /// The model whose vendor answers. `None` while a fallback may still take over.
    pub(crate) answered_by: Option<String>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) usage_is_estimated: bool,
    /// How many replies the model was asked to correct.
    pub(crate) corrections: u32,
}

/// How a turn relates to the vendor's conversation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Continuity {
    New,
    Continued,
    /// A new conversation was given the earlier turns as a transcript.
    Rebuilt,
}

impl Continuity {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Continued => "continued",
            Self::Rebuilt => "rebuilt",
        }
    }
}
