//! Background responses. Their events go to the store, and every reader follows them there, whichever replica it is on.
//!
//! A job lives while its lock is held. It ends with its turn's record or with a verdict, and each excludes the other.

use std::time::Duration;

use bytes::Bytes;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Archive, Settlement, no_response};
use crate::error::Error;
use crate::id::TurnId;
use crate::responses::{Finished, sse};
use crate::store::{Commit, Expect, Key, Lock, Row, StoreError};

pub(crate) enum Standing {
    Finished(Box<Finished>),
    Running(Value),
    /// Failed or cancelled.
    Stopped(Value),
}

/// Writes one turn's stream to the store.
pub(crate) struct Recorder<'a> {
    archive: Archive<'a>,
    id: TurnId,
    parts: u32,
    _lock: Option<Lock>,
}

impl<'a> Recorder<'a> {
    /// Once this returns, the response can be found. `None` if it is being repeated, and its events are there already.
    pub(crate) async fn start(
        archive: Archive<'a>,
        id: TurnId,
        frames: Bytes,
        receipt: Option<Settlement>,
    ) -> Result<Option<Self>, StoreError> {
        let commit = receipt.iter().fold(Commit::to(id), |commit, receipt| receipt.add_to(commit));
        if archive.has_events(id).await? {
            return archive.commit(commit).await.map(|()| None);
        }
        let mut recorder =
            Self { archive, id, parts: 0, _lock: archive.store.lock(archive.tenant, Key::verdict(id)).await? };
        recorder.write(frames, commit).await.map(|()| Some(recorder))
    }

    /// Returns when the stream has ended or the response is cancelled. Either way the turn loses its reader.
    pub(crate) async fn record(&mut self, mut chunks: mpsc::Receiver<Bytes>) -> Result<(), StoreError> {
        let Archive { store, tenant, .. } = self.archive;
        loop {
            let mut batch = Vec::new();
            match timeout(CANCEL_POLL, chunks.recv_many(&mut batch, usize::MAX)).await {
                Ok(0) => return Ok(()),
                Ok(_) => match self.write(batch.concat().into(), Commit::to(self.id)).await {
                    Err(StoreError::Conflict(_)) => return Ok(()),
                    written => written?,
                },
                Err(_) if store.row(tenant, Key::verdict(self.id)).await?.is_some() => return Ok(()),
                Err(_) => {}
            }
        }
    }

    async fn write(&mut self, frames: Bytes, commit: Commit) -> Result<(), StoreError> {
        let mut commit = commit.expect(Key::verdict(self.id), Expect::Absent);
        commit.expects.extend((self.parts > 0).then_some((Key::events(self.id, 0), Expect::Present)));
        let last = frames.strip_suffix(sse::DONE).and_then(|frames| split(frames).last());
        if let Some(failed) = last.filter(|frame| frame.starts_with(b"event: response.failed\n")) {
            commit.puts.push(Row::new(Key::verdict(self.id), &response_in(failed)));
        }
        self.archive
            .commit(commit.put(Row { key: Key::events(self.id, self.parts), parent: None, value: frames }))
            .await?;
        self.parts += 1;
        Ok(())
    }
}

impl Archive<'_> {
    pub(crate) async fn standing(self, id: TurnId) -> Result<Standing, Error> {
        let (Self { store, tenant, .. }, mut has_ended) = (self, false);
        loop {
            if let Some(record) = store.turn(tenant, id).await? {
                let record = Some(record).filter(|record| !record.hidden).ok_or_else(|| no_response(id))?;
                return Ok(Standing::Finished(Box::new(self.finished(record).await?)));
            } else if let Some(verdict) = store.read(tenant, Key::verdict(id)).await? {
                return Ok(Standing::Stopped(verdict));
            }
            // A record lies in its own history, and so can go before its events.
            let opening =
                store.row(tenant, Key::events(id, 0)).await?.filter(|_| !has_ended).ok_or_else(|| no_response(id))?;
            let response = split(&opening).next().map(response_in).unwrap_or_default();
            if store.is_locked(tenant, Key::verdict(id)).await? {
                return Ok(Standing::Running(response));
            }
            has_ended = store.rows(tenant, id).await?.iter().any(|(_, frames)| frames.ends_with(sse::DONE));
            if has_ended {
                continue;
            }
            let error =
                json!({"code": "server_error", "message": "the bridge stopped, or lost its store, during this turn"});
            self.stop(id, response, "failed", error).await?;
        }
    }

    /// A response that has ended stays as it is.
    pub(crate) async fn cancel(self, id: TurnId) -> Result<Standing, Error> {
        match self.standing(id).await? {
            Standing::Running(response) => self.stop(id, response, "cancelled", Value::Null).await?,
            Standing::Finished(finished) if !finished.envelope.settings.background => {
                return Err(Error::invalid("", "only a response created with background: true can be cancelled"));
            }
            ended => return Ok(ended),
        }
        // The turn holds its conversation until it has noticed.
        for _ in 0..MAX_CANCEL_WAITS {
            if self.store.is_locked(self.tenant, Key::verdict(id)).await? { sleep(READ_POLL).await } else { break }
        }
        self.standing(id).await
    }

    pub(crate) async fn has_events(self, id: TurnId) -> Result<bool, StoreError> {
        Ok(self.store.row(self.tenant, Key::events(id, 0)).await?.is_some())
    }

    /// Passes on the frames from number `first`, until the stream ends or `send` says that the reader has gone.
    pub(crate) async fn follow<Sent: Future<Output = bool>>(
        self,
        id: TurnId,
        first: usize,
        send: impl Fn(Bytes) -> Sent,
    ) -> Result<(), Error> {
        let (mut part, mut number, mut idle_polls, mut ending) = (0, 0, 0, None);
        loop {
            let frames = match (self.store.row(self.tenant, Key::events(id, part)).await?, ending.take()) {
                (Some(frames), _) => frames,
                // Nothing has come since the job was seen to be over, so its own last events never will.
                (None, Some(response)) => sse::ending(&response, number).into(),
                (None, None) => {
                    idle_polls += 1;
                    if idle_polls % POLLS_PER_CHECK == 0 {
                        ending = self.last_response(id).await?;
                    }
                    sleep(READ_POLL).await;
                    continue;
                }
            };
            let events = frames.strip_suffix(sse::DONE).unwrap_or(&frames);
            let skipped: usize = split(events).take(first.saturating_sub(number)).map(<[u8]>::len).sum();
            (part, number) = (part + 1, number + split(events).count());
            if !send(frames.slice(skipped..)).await || events.len() < frames.len() {
                return Ok(());
            }
        }
    }

    /// `None` while more events may come.
    async fn last_response(self, id: TurnId) -> Result<Option<Value>, Error> {
        Ok(match self.standing(id).await? {
            Standing::Stopped(response) => Some(response),
            Standing::Finished(finished) if !self.store.is_locked(self.tenant, Key::verdict(id)).await? => {
                Some(json!(finished.response()))
            }
            _ => None,
        })
    }

    /// Does nothing if the job has ended meanwhile.
    async fn stop(self, id: TurnId, mut response: Value, status: &str, error: Value) -> Result<(), StoreError> {
        if let Some(fields) = response.as_object_mut() {
            fields.extend([("status".to_owned(), json!(status)), ("error".to_owned(), error)]);
        }
        let commit = Commit::to(id).expect(Key::turn(id), Expect::Absent).expect(Key::verdict(id), Expect::Absent);
        match self
            .commit(commit.expect(Key::events(id, 0), Expect::Present).put(Row::new(Key::verdict(id), &response)))
            .await
        {
            Err(StoreError::Conflict(_)) => Ok(()),
            result => result,
        }
    }
}

/// Each frame with its blank line.
fn split(frames: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memmem::find_iter(frames, b"\n\n").map(move |at| &frames[std::mem::replace(&mut start, at + 2)..at + 2])
}

fn response_in(frame: &[u8]) -> Value {
    let event = memchr::memchr(b'{', frame).and_then(|at| serde_json::from_slice::<Value>(&frame[at..]).ok());
    event.and_then(|mut event| event.get_mut("response").map(Value::take)).unwrap_or_default()
}

const READ_POLL: Duration = Duration::from_millis(50);
const POLLS_PER_CHECK: u32 = 5;
const CANCEL_POLL: Duration = Duration::from_millis(250);
const MAX_CANCEL_WAITS: u32 = 40;
