//! Background jobs. A job writes its events to a log in the store, and readers on any replica follow them there.
//!
//! A job is alive while its lock is held.
//! It ends with its turn's record or with a failure, and each excludes the other.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Services, no_response};
use crate::model::{Error, FinishedTurn, Item, TurnId, now_seconds};
use crate::store::{Commit, Expect, Key, Kind, Label, Row, Scan, StoreError};

/// Ends the last part of a log that its job has finished. Part of the store's format.
pub(crate) const END_OF_LOG: &[u8] = b"data: [DONE]\n\n";

/// Where a stored turn stands. `opening` is the first part of its job's log.
pub(crate) enum JobStatus {
    Finished(Box<FinishedTurn>),
    Running {
        opening: Bytes,
    },
    /// `calls` are those that the bridge had started for it.
    Failed {
        opening: Bytes,
        failure: JobFailure,
        calls: Vec<Item>,
    },
}

/// How a job ended without an answer. Part of the store's format.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum JobFailure {
    /// It was ended from outside, so its log has no last events.
    Stopped { stopped: StopReason },
    /// Its turn failed, and this is how its encoder described that.
    Described(Value),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopReason {
    Cancelled,
    /// Its process died, or lost the store.
    Abandoned,
}

/// Reads a job's log from its start.
pub(crate) struct LogReader<'a> {
    services: Services<'a>,
    id: TurnId,
    next_part: u32,
    changes: watch::Receiver<()>,
    /// Whether this process has been seen to write the log. Then a reader is woken for each part.
    is_local: bool,
}

impl<'a> Services<'a> {
    /// Finds out where a turn stands. A job whose process has gone is recorded as failed.
    pub(crate) async fn status(self, id: TurnId) -> Result<JobStatus, Error> {
        let Self { store, tenant, engine } = self;
        let mut has_finished_log = false;
        loop {
            match store.turn(tenant, id).await? {
                Some(record) if record.hidden => return Err(no_response(id)),
                Some(record) => {
                    let finished = engine.finished_turn(tenant, record).await?;
                    // For a background response, this answer is what acknowledges the turn.
                    if finished.header.settings.background && now_seconds() < finished.outcome.at + RECENT_SECONDS {
                        store.confirm_reads(tenant).await?;
                    }
                    return Ok(JobStatus::Finished(Box::new(finished)));
                }
                None => {}
            }
            let opening = store.value(tenant, Key::events(id, 0)).await?.ok_or_else(|| no_response(id))?;
            if let Some(failure) = store.read(tenant, Key::job_failure(id)).await? {
                return Ok(JobStatus::Failed { opening, failure, calls: engine.logged_calls(tenant, id).await? });
            }
            // A record lies in its own history, and so can be evicted before its log.
            if has_finished_log {
                return Err(no_response(id));
            }
            if self.is_running(id).await? {
                return Ok(JobStatus::Running { opening });
            }
            has_finished_log = self.last_part(id).await?.ends_with(END_OF_LOG);
            if !has_finished_log {
                self.stop(id, StopReason::Abandoned).await?;
            }
        }
    }

    /// Cancels a job that is running, and returns where it stands then. One that has ended stays as it is.
    pub(crate) async fn cancel(self, id: TurnId) -> Result<JobStatus, Error> {
        match self.status(id).await? {
            JobStatus::Running { .. } => self.stop(id, StopReason::Cancelled).await?,
            JobStatus::Finished(finished) if !finished.header.settings.background => {
                return Err(Error::invalid("", "only a response created with background: true can be cancelled"));
            }
            ended => return Ok(ended),
        }
        // The turn holds its conversation until it has noticed.
        for _ in 0..MAX_CANCEL_POLLS {
            if !self.is_running(id).await? {
                break;
            }
            sleep(POLL).await;
        }
        self.status(id).await
    }

    pub(crate) async fn has_log(self, id: TurnId) -> Result<bool, StoreError> {
        Ok(self.store.value(self.tenant, Key::events(id, 0)).await?.is_some())
    }

    pub(crate) fn read_log(self, id: TurnId) -> LogReader<'a> {
        LogReader { services: self, id, next_part: 0, changes: self.store.watch(id), is_local: false }
    }

    /// Removes a job's log, if there is one, with what answers its idempotency key.
    pub(super) async fn delete_log(self, id: TurnId) -> Result<(), StoreError> {
        let mut keys = self.log_keys(id).await?;
        if keys.is_empty() {
            return Ok(());
        }
        let owned = self.store.all_keys(self.tenant, Label::owned_by(Key::turn(id))).await?;
        keys.extend(owned.into_iter().filter(|key| key.is(Kind::Idempotency)));
        keys.extend(self.store.all_keys(self.tenant, Label::logged_rounds(Key::turn(id))).await?);
        self.commit(Commit::removing(id, keys)).await
    }

    /// Returns the keys of all the rows of a job's log. Its parts are numbered without gaps.
    pub(super) async fn log_keys(self, id: TurnId) -> Result<Vec<Key>, StoreError> {
        let Some(last) = self.last_part_key(id).await? else { return Ok(Vec::new()) };
        Ok((0..=last.part() as u32).map(|part| Key::events(id, part)).chain([Key::job_failure(id)]).collect())
    }

    async fn last_part(self, id: TurnId) -> Result<Bytes, StoreError> {
        let Some(key) = self.last_part_key(id).await? else { return Ok(Bytes::new()) };
        Ok(self.store.value(self.tenant, key).await?.unwrap_or_default())
    }

    async fn last_part_key(self, id: TurnId) -> Result<Option<Key>, StoreError> {
        let scan = Scan { after: Some(Key::events(id, u32::MAX)), ..Scan::last(Label::history(id), 1) };
        let key = self.store.keys(self.tenant, scan).await?.pop();
        Ok(key.filter(|key| key.is(Kind::Events) && key.turn_id() == id))
    }

    async fn is_running(self, id: TurnId) -> Result<bool, StoreError> {
        self.store.is_locked(self.tenant, Key::job_failure(id)).await
    }

    /// Records that a job has been stopped. Does nothing if it has ended meanwhile.
    async fn stop(self, id: TurnId, reason: StopReason) -> Result<(), StoreError> {
        let row = Row::new(Key::job_failure(id), &JobFailure::Stopped { stopped: reason });
        let commit = Commit::to(id)
            .expect(Key::turn(id), Expect::Absent)
            .expect(Key::job_failure(id), Expect::Absent)
            .expect(Key::events(id, 0), Expect::Present)
            .put(Row { labels: vec![Label::stopped_jobs()], ..row });
        match self.commit(commit).await {
            Err(StoreError::Conflict(_)) => Ok(()),
            result => result,
        }
    }
}

impl LogReader<'_> {
    /// Waits for the log's next part. `None` means that the job is over and has written no more.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Services { store, tenant, .. } = self.services;
        let mut is_over = false;
        let mut pause = POLL;
        loop {
            self.changes.mark_unchanged();
            let part = store.value(tenant, Key::events(self.id, self.next_part)).await?;
            if part.is_some() || is_over {
                self.next_part += 1;
                return Ok(part);
            }
            // Another replica's job cannot wake this reader, which then looks less often the longer nothing comes.
            let wait = if self.is_local { MAX_PAUSE } else { pause };
            let was_woken = timeout(wait, self.changes.changed()).await.is_ok();
            self.is_local |= was_woken;
            pause = (pause * 2).min(MAX_PAUSE);
            if wait == MAX_PAUSE && !was_woken {
                is_over = self.is_over().await?;
            } else if was_woken {
                is_over = store.value(tenant, Key::job_failure(self.id)).await?.is_some();
            }
        }
    }

    async fn is_over(&self) -> Result<bool, Error> {
        Ok(match self.services.status(self.id).await? {
            JobStatus::Running { .. } => false,
            JobStatus::Finished(_) => !self.services.is_running(self.id).await?,
            JobStatus::Failed { .. } => true,
        })
    }
}

const POLL: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// By then Redis has either confirmed a write, or dropped the replica that would not.
const RECENT_SECONDS: u64 = 300;
const MAX_CANCEL_POLLS: u32 = 40;
