//! The sink of a background job. It writes the turn's events to the store instead of to a client.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::{END_OF_LOG, IdempotencyLock, JobFailure, Services};
use crate::engine::{Engine, Sink};
use crate::model::{Error, ErrorKind, EventSink, FinishedTurn, Tenant, TurnEvent, TurnFacts, TurnId};
use crate::store::{Commit, EndUsers, Expect, Keep, Key, Lock, Row, Store, StoreError};

/// Writes events in the form in which a job's readers want them.
pub(crate) trait JobEncoder: EventSink + Send {
    /// Returns the bytes of the events since the last call.
    fn take_bytes(&mut self) -> Vec<u8>;

    /// Returns what readers are to be told of the turn, if it has failed.
    fn take_failure(&mut self) -> Option<Value>;
}

/// What the request that started a job is told: the id once readers can find it, or why there is no job.
pub(crate) struct JobStart {
    pub(crate) facts: TurnFacts,
    pub(crate) id: Result<TurnId, Error>,
}

pub(crate) struct JobSink {
    engine: Arc<Engine>,
    tenant: Tenant,
    encoder: Box<dyn JobEncoder>,
    /// Known from the turn's first event.
    id: Option<TurnId>,
    end_users: EndUsers,
    has_key: bool,
    /// These two are used up by the first flush.
    start: Option<oneshot::Sender<JobStart>>,
    idempotency: Option<IdempotencyLock>,
    /// From the first flush on, unless the turn is a repeat whose log exists already.
    running: Option<Running>,
}

struct Running {
    parts: mpsc::Sender<Part>,
    writer: JoinHandle<()>,
    /// Why the writer has stopped, if the store has failed it.
    failure: Arc<OnceLock<StoreError>>,
    _lock: Option<Lock>,
}

struct Part {
    bytes: Vec<u8>,
    failure: Option<Value>,
}

impl JobSink {
    pub(crate) fn new(
        engine: Arc<Engine>,
        tenant: Tenant,
        encoder: Box<dyn JobEncoder>,
        idempotency: Option<IdempotencyLock>,
    ) -> (Self, oneshot::Receiver<JobStart>) {
        let (start, started) = oneshot::channel();
        let has_key = idempotency.is_some();
        let end_users = EndUsers::default();
        let sink = Self {
            engine,
            tenant,
            encoder,
            id: None,
            end_users,
            has_key,
            start: Some(start),
            idempotency,
            running: None,
        };
        (sink, started)
    }

    /// Passes a part on to the log. The first part creates the log, and the client is then told.
    async fn write(&mut self, part: Part, facts: &TurnFacts) -> Result<(), Error> {
        if let Some(start) = self.start.take() {
            let id = self.create_log(part).await;
            start.send(JobStart { facts: facts.clone(), id: id.clone() }).ok();
            return id.map(drop);
        }
        match &self.running {
            Some(running) => running.parts.send(part).await.map_err(|_| running.stop_reason()),
            None => Ok(()),
        }
    }

    async fn create_log(&mut self, opening: Part) -> Result<TurnId, Error> {
        let id = self.id.ok_or_else(|| Error::internal("a job was flushed before it started"))?;
        let services = Services::new(&self.engine, &self.tenant);
        let idempotency = self.idempotency.take();
        let commit = match &idempotency {
            Some(lock) => lock.answer_with_id(Commit::to(id), id),
            None => Commit::to(id),
        };
        if services.has_log(id).await? {
            services.commit(commit).await?;
            return Ok(id);
        }
        let lock = services.store.lock(&self.tenant, Key::job_failure(id)).await?;
        let mut writer = LogWriter {
            store: self.engine.store.clone(),
            tenant: self.tenant.clone(),
            end_users: self.end_users.clone(),
            id,
            next_part: 0,
        };
        let commit = writer.add(opening, commit).for_end_users(&self.end_users);
        writer.write(commit).await?;
        // The job has been accepted now, so it waits for a store that is unavailable.
        writer.store = writer.store.with_retries();
        let (parts, queue) = mpsc::channel(QUEUED_PARTS);
        let failure = Arc::default();
        let writer = tokio::spawn(writer.run(queue, Arc::clone(&failure)));
        self.running = Some(Running { parts, writer, failure, _lock: lock });
        Ok(id)
    }
}

impl EventSink for JobSink {
    fn event(&mut self, event: TurnEvent<'_>) {
        match event {
            TurnEvent::Started(header) => self.id = Some(header.id),
            // Each would cost a synced write, and only a reader has a use for it.
            TurnEvent::Heartbeat if !self.id.is_some_and(|id| self.engine.store.is_watched(id)) => return,
            _ => {}
        }
        self.encoder.event(event);
    }
}

#[async_trait]
impl Sink for JobSink {
    async fn flush(&mut self, facts: &TurnFacts) -> Result<(), Error> {
        let bytes = self.encoder.take_bytes();
        if bytes.is_empty() && self.start.is_none() {
            return Ok(());
        }
        self.write(Part { bytes, failure: None }, facts).await
    }

    /// The writer stops when the job is cancelled, or the store fails.
    async fn closed(&mut self) -> Error {
        let Some(running) = &self.running else { return std::future::pending().await };
        running.parts.closed().await;
        running.stop_reason()
    }

    fn has_idempotency_key(&self) -> bool {
        self.has_key
    }

    fn set_end_users(&mut self, end_users: EndUsers) {
        self.end_users = end_users;
    }

    /// A job that has been cancelled must not also have an answer.
    fn amend(&self, mut commit: Commit, turn: &FinishedTurn) -> Result<Commit, Error> {
        if self.has_key {
            commit.keep = Keep::IdempotencyKey;
        }
        Ok(commit.expect(Key::job_failure(turn.header.id), Expect::Absent))
    }

    async fn end(mut self: Box<Self>, facts: &TurnFacts, ending: Result<&FinishedTurn, &Error>) {
        if let Err(error) = ending
            && let Some(start) = self.start.take()
        {
            if let Some(lock) = self.idempotency.take() {
                Services::new(&self.engine, &self.tenant).free_key(lock).await;
            }
            start.send(JobStart { facts: facts.clone(), id: Err(error.clone()) }).ok();
            return;
        }
        let bytes = [&self.encoder.take_bytes(), END_OF_LOG].concat();
        let failure = self.encoder.take_failure();
        // If the job has been cancelled, its readers are told so without these events.
        self.write(Part { bytes, failure }, facts).await.ok();
        // The job counts as alive until its last part is written.
        if let Some(Running { parts, writer, _lock, .. }) = self.running.take() {
            drop(parts);
            writer.await.ok();
        }
    }
}

impl Running {
    fn stop_reason(&self) -> Error {
        match self.failure.get() {
            Some(cause) => cause.clone().into(),
            None => Error::new(ErrorKind::ClientDeparted, "the response was cancelled or deleted"),
        }
    }
}

/// Writes parts on a task of its own, so that those which come close together share a write.
struct LogWriter {
    store: Store,
    tenant: Tenant,
    end_users: EndUsers,
    id: TurnId,
    next_part: u32,
}

impl LogWriter {
    async fn run(mut self, mut queue: mpsc::Receiver<Part>, failure: Arc<OnceLock<StoreError>>) {
        match self.write_all(&mut queue).await {
            // A conflict means that the job has been cancelled or deleted.
            Ok(()) | Err(StoreError::Conflict(_) | StoreError::Erased) => {}
            Err(cause) => {
                tracing::warn!(response_id = %self.id, %cause, "cannot record a background response");
                failure.get_or_init(|| cause);
            }
        }
    }

    async fn write_all(&mut self, queue: &mut mpsc::Receiver<Part>) -> Result<(), StoreError> {
        let mut stop = self.store.job_stop(&self.tenant, self.id);
        let mut next_write = Instant::now();
        loop {
            let first = tokio::select! {
                part = queue.recv() => part,
                _ = &mut stop => None,
            };
            let Some(mut part) = first else { return Ok(()) };
            while part.bytes.len() < FULL_PART_BYTES
                && let Ok(Some(next)) = timeout_at(next_write, queue.recv()).await
            {
                part.append(next);
            }
            self.write(self.add(part, Commit::to(self.id))).await?;
            next_write = Instant::now() + WRITE_PAUSE;
        }
    }

    /// Adds the log's next part to a commit.
    fn add(&self, part: Part, commit: Commit) -> Commit {
        let mut commit = commit.expect(Key::job_failure(self.id), Expect::Absent);
        if let Some(previous) = self.next_part.checked_sub(1) {
            commit = commit.expect(Key::events(self.id, previous), Expect::Present);
        }
        if let Some(description) = part.failure {
            commit = commit.put(Row::new(Key::job_failure(self.id), &JobFailure::Described(description)));
        }
        commit.put(Row::of_bytes(Key::events(self.id, self.next_part), part.bytes.into()))
    }

    async fn write(&mut self, commit: Commit) -> Result<(), StoreError> {
        self.store.commit(&self.tenant, commit.unless_erased(&self.end_users)).await?;
        self.next_part += 1;
        Ok(())
    }
}

impl Part {
    fn append(&mut self, next: Self) {
        self.bytes.extend(next.bytes);
        self.failure = next.failure;
    }
}

const QUEUED_PARTS: usize = 16;
const FULL_PART_BYTES: usize = 64 << 10;
/// Each write is synced, and costs SQLite several pages however small it is.
const WRITE_PAUSE: Duration = Duration::from_millis(50);
