//! A connection's lanes. A `stream_id` names one, and the messages without it share another.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::sink::Batch;
use super::unstored::UnstoredResponse;
use crate::model::{Error, ErrorKind, TurnRequest};
use crate::quota::Spare;
use crate::quota::memory::Budget;
use crate::server::Caller;

/// A lane is known by its index, and lasts as long as its connection.
#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// The lane that is asked for messages first, so that a fast one cannot keep the others waiting.
    next_to_send: usize,
}

#[derive(Default)]
struct Lane {
    stream_id: Option<String>,
    waiting: VecDeque<Queued>,
    running: Option<RunningTurn>,
    latest: Option<Spare<UnstoredResponse>>,
}

/// A message that waits for its turn, or the error that will be sent in its place.
pub(super) type Queued = Result<(Bytes, Budget), Error>;

pub(super) struct RunningTurn {
    pub(super) batches: mpsc::Receiver<Batch>,
    /// What becomes the lane's latest response if the turn succeeds.
    pub(super) draft: Option<UnstoredResponse>,
    /// The charges for its input, which end with it.
    pub(super) _budgets: Vec<Budget>,
}

impl Lanes {
    pub(super) fn push(&mut self, stream_id: Option<&str>, queued: Queued) -> Result<(), Error> {
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.stream_id.as_deref() == stream_id) {
            lane.waiting.push_back(queued);
            return Ok(());
        }
        let named = self.lanes.iter().filter(|lane| lane.stream_id.is_some()).count();
        if stream_id.is_some() && named == MAX_NAMED_LANES {
            let message = format!("a connection may use {MAX_NAMED_LANES} ids; reuse one, or open another connection");
            return Err(Error::new(ErrorKind::TooManyStreams, message).at("stream_id"));
        }
        self.lanes.push(Lane { stream_id: stream_id.map(str::to_owned), waiting: [queued].into(), ..Lane::default() });
        Ok(())
    }

    /// Whether another message may be read. Until then the client's writes are held up.
    pub(super) fn has_room(&self, max_bytes: usize) -> bool {
        let waiting = || self.lanes.iter().flat_map(|lane| &lane.waiting);
        let bytes: usize = waiting().flatten().map(|(body, _)| body.len()).sum();
        waiting().count() < MAX_WAITING && bytes < max_bytes
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lanes.iter().all(|lane| lane.running.is_none())
    }

    pub(super) fn stream_id(&self, lane: usize) -> Option<&str> {
        self.lanes[lane].stream_id.as_deref()
    }

    /// Takes the next message of a lane that has no turn running, and returns it with the lane's index.
    pub(super) fn take_ready(&mut self) -> Option<(usize, Queued)> {
        let mut idle = self.lanes.iter_mut().enumerate().filter(|(_, lane)| lane.running.is_none());
        idle.find_map(|(index, lane)| Some((index, lane.waiting.pop_front()?)))
    }

    /// Returns the unstored response that a request on this lane continues, if any.
    ///
    /// The lane's own is taken, so that a continuation which fails has evicted it. Another lane's is copied.
    pub(super) fn parent_of(
        &mut self,
        request: &TurnRequest,
        lane: usize,
        caller: &Caller,
    ) -> Result<Option<UnstoredResponse>, Error> {
        let is_parent =
            |latest: &mut Spare<UnstoredResponse>| latest.get().is_some_and(|latest| latest.is_parent_of(request));
        if let Some(own) = self.lanes[lane].latest.take_if(is_parent) {
            return Ok(own.into_inner());
        }
        let mut others = self.lanes.iter().filter_map(|lane| lane.latest.as_ref()?.get());
        others.find(|latest| latest.is_parent_of(request)).map(|other| other.copy(caller.new_budget())).transpose()
    }

    pub(super) fn set_running(&mut self, lane: usize, turn: RunningTurn) {
        self.lanes[lane].running = Some(turn);
    }

    /// Waits until a running turn has messages for the client. Returns none when a turn has ended.
    pub(super) async fn next_messages(&mut self) -> Vec<String> {
        poll_fn(|context| {
            for index in (self.next_to_send..self.lanes.len()).chain(0..self.next_to_send) {
                if let Poll::Ready(messages) = self.lanes[index].poll_messages(context) {
                    self.next_to_send = index + 1;
                    return Poll::Ready(messages);
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl Lane {
    fn poll_messages(&mut self, context: &mut Context<'_>) -> Poll<Vec<String>> {
        let Some(turn) = &mut self.running else { return Poll::Pending };
        let Some(Batch { messages, answer }) = ready!(turn.batches.poll_recv(context)) else {
            self.running = None;
            return Poll::Ready(Vec::new());
        };
        if let Some((id, output)) = answer {
            self.latest = turn.draft.take().and_then(|draft| draft.answered(id, output));
        }
        Poll::Ready(messages)
    }
}

/// The same as at OpenAI.
const MAX_NAMED_LANES: usize = 32;
const MAX_WAITING: usize = 16;
