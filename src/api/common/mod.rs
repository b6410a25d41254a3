//! The parts that the front ends are made of.

pub(super) mod admission;
pub(super) mod attachment;
pub(super) mod foreign;
pub(super) mod misplaced;
pub(super) mod paging;
pub(super) mod request;
pub(super) mod sinks;
pub(super) mod sse;
pub(super) mod turn;

use self::sse::Frames;
use crate::model::{FinishedTurn, TurnEvent};

/// Writes a turn in one API's format.
pub(super) trait Encoder: Send + 'static {
    /// Adds the frames that stand for an event in a stream.
    fn encode(&mut self, event: TurnEvent<'_>, frames: &mut Frames);

    /// Adds what follows a stream's last event.
    fn end_stream(&self, frames: &mut Frames) {
        frames.push_done();
    }

    /// Returns the body of an unstreamed answer.
    fn body(&self, turn: &FinishedTurn) -> Vec<u8>;
}
