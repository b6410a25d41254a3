//! Sends the writes for one primary in batches, and answers each once it would survive a crash and a failover.
//!
//! Redis waits only for the writes of the connection that asks. So one task sends a batch and its wait on one
//! connection. The writes that arrive meanwhile form the next batch.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use redis::{Cmd, RedisResult};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::failure::{Failure, is_unavailable};
use super::replication::Replication;
use super::session::Session;
use crate::config::Topology;
use crate::sync::lock;

pub(super) struct Writer {
    /// Each job has a caller that waits for it, so the limits on turns bound this queue.
    jobs: mpsc::UnboundedSender<Job>,
    /// When the latest batch ended, unless it failed.
    succeeded_at: Arc<Mutex<Option<Instant>>>,
}

#[derive(Clone)]
pub(super) enum Request {
    /// A script whose reply starts with `ok` if it has written.
    Write(Arc<Cmd>),
    /// Fails if a write would not be sent. Its reply is empty.
    Check,
}

struct Job {
    request: Request,
    caller: oneshot::Sender<Result<Vec<Bytes>, Failure>>,
}

struct Task {
    primary: Topology,
    on_connect: Box<dyn Fn() + Send + Sync>,
    succeeded_at: Arc<Mutex<Option<Instant>>>,
    idle_session: Option<Session>,
    /// As of the previous batch.
    replication: Replication,
    sentinels_asked_at: Instant,
}

impl Writer {
    /// Starts the task, which ends when the writer is dropped. It connects on first use.
    pub(super) fn start(primary: Topology, on_connect: impl Fn() + Send + Sync + 'static) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        let succeeded_at = Arc::new(Mutex::new(None));
        let task = Task {
            primary,
            on_connect: Box::new(on_connect),
            succeeded_at: succeeded_at.clone(),
            idle_session: None,
            replication: Replication::default(),
            sentinels_asked_at: Instant::now(),
        };
        tokio::spawn(task.run(queue));
        Self { jobs, succeeded_at }
    }

    pub(super) async fn send(&self, request: Request) -> Result<Vec<Bytes>, Failure> {
        // While batches succeed, a new turn need not queue behind their waits.
        let is_working = lock(&self.succeeded_at).is_some_and(|at| at.elapsed() < SUCCESS_LIFETIME);
        if is_working && matches!(request, Request::Check) {
            return Ok(Vec::new());
        }
        let (caller, reply) = oneshot::channel();
        self.jobs.send(Job { request, caller }).ok();
        reply.await.unwrap_or_else(|_| Err(Failure::Unconfirmed("the bridge is stopping".to_owned())))
    }
}

impl Request {
    async fn run(&self, session: &Session) -> RedisResult<Vec<Bytes>> {
        match self {
            Self::Write(script) => session.connection.query(script).await,
            Self::Check => Ok(Vec::new()),
        }
    }
}

impl Task {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        while let Some(first) = queue.recv().await {
            let session = self.ready_session().await;
            let mut batch = vec![first];
            batch.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            // A caller that has left may have released the lock under which it wrote.
            batch.retain(|job| !job.caller.is_closed());
            match session {
                Ok(session) => self.send_batch(session, batch).await,
                Err(failure) => {
                    *lock(&self.succeeded_at) = None;
                    for job in batch {
                        job.caller.send(Err(failure.clone())).ok();
                    }
                }
            }
        }
    }

    /// Returns a session with a primary that can keep a write now.
    async fn ready_session(&mut self) -> Result<Session, Failure> {
        let mut session = self.current_session().await?;
        if session.replication.has_lost_replica_since(&self.replication) {
            session = self.wait_for_lost_replica(session).await?;
        }
        self.replication = session.replication.clone();
        if let Err(failure) = session.check().await {
            self.idle_session = Some(session);
            return Err(failure);
        }
        Ok(session)
    }

    async fn current_session(&mut self) -> Result<Session, Failure> {
        let Some(mut session) = self.idle_session.take() else { return self.connect().await };
        match session.refresh().await {
            Ok(()) if session.replication.may_miss_a_replica() => Ok(self.follow_sentinels(session).await),
            Ok(()) => Ok(session),
            Err(Failure::NoConnection(cause)) if cause.is_timeout() => Err(Failure::NoConnection(cause)),
            // Redis has closed the connection, or the server has become a replica.
            Err(_) => self.connect().await,
        }
    }

    /// Asks the sentinels for the primary again, if there are any. The old one takes writes until they demote it.
    async fn follow_sentinels(&mut self, session: Session) -> Session {
        if !matches!(self.primary, Topology::Sentinel { .. }) || self.sentinels_asked_at.elapsed() < SENTINEL_POLL {
            return session;
        }
        let named = Session::open(self.primary.clone()).await;
        self.sentinels_asked_at = Instant::now();
        match named {
            Ok(named) if !named.replication.has_same_primary_as(&session.replication) => {
                (self.on_connect)();
                named
            }
            _ => session,
        }
    }

    /// A replica also leaves when it is promoted. The old primary then still takes writes for a while, and loses them.
    /// So this leaves time for a failover to become known, and then looks for the primary again.
    async fn wait_for_lost_replica(&self, mut session: Session) -> Result<Session, Failure> {
        let deadline = Instant::now() + FAILOVER_NOTICE;
        while Instant::now() < deadline {
            sleep(REPLICA_POLL).await;
            match session.refresh().await {
                Err(Failure::NotPrimary) => break,
                refreshed => refreshed?,
            }
            if !session.replication.has_lost_replica_since(&self.replication) {
                return Ok(session);
            }
        }
        let session = self.connect().await?;
        if session.replication.has_lost_replica_since(&self.replication) {
            let replicas = session.replication.online;
            tracing::warn!(replicas, "Redis has lost a replica; writes no longer wait for it");
        }
        Ok(session)
    }

    async fn connect(&self) -> Result<Session, Failure> {
        let session = Session::open(self.primary.clone()).await?;
        (self.on_connect)();
        Ok(session)
    }

    async fn send_batch(&mut self, mut session: Session, batch: Vec<Job>) {
        let replies = join_all(batch.iter().map(|job| job.request.run(&session))).await;
        let is_broken = replies.iter().any(|reply| reply.as_ref().is_err_and(is_unavailable));
        let mut written = Vec::new();
        for (job, reply) in batch.into_iter().zip(replies) {
            match reply {
                Ok(reply) if reply.first().is_some_and(|status| status == "ok") => written.push((job.caller, reply)),
                other => drop(job.caller.send(other.map_err(Failure::Sent))),
            }
        }

        let confirmed = if written.is_empty() { Ok(()) } else { session.confirm().await };
        *lock(&self.succeeded_at) = (confirmed.is_ok() && !is_broken).then(Instant::now);
        for (caller, reply) in written {
            caller.send(confirmed.clone().map(|()| reply).map_err(Failure::Unconfirmed)).ok();
        }
        self.idle_session = (!is_broken).then_some(session);
    }
}

/// Longer than a batch takes with `appendfsync everysec`.
const SUCCESS_LIFETIME: Duration = Duration::from_secs(2);
/// A sentinel sees a promotion within a second, and sentinels exchange news every two seconds.
const FAILOVER_NOTICE: Duration = Duration::from_secs(5);
const SENTINEL_POLL: Duration = Duration::from_millis(250);
const REPLICA_POLL: Duration = Duration::from_millis(100);
