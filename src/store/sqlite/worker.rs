//! The thread that owns the connection. All waiting operations share one transaction, and so one sync.

use std::sync::mpsc;

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::store::StoreError;

/// The queue is bounded by the number of open turns, since each waits for its answer.
pub(super) struct Worker(mpsc::Sender<Box<dyn Job>>);

trait Job: Send {
    /// Does the work. It runs again if its transaction is rolled back for another job's sake.
    fn run(&mut self, connection: &Connection) -> Result<(), StoreError>;

    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Operation<F, T> {
    work: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<Option<T>, StoreError>>,
}

impl Worker {
    pub(super) fn spawn(connection: Connection) -> Result<Self, StoreError> {
        let (sender, jobs) = mpsc::channel();
        let serve = move || {
            while let Ok(first) = jobs.recv() {
                run_batch(&connection, vec![first], jobs.try_iter().take(MAX_BATCH));
            }
        };
        let spawned = std::thread::Builder::new().name("sqlite".to_owned()).spawn(serve);
        spawned.map(|_| Self(sender)).map_err(|cause| StoreError::Failed(cause.to_string()))
    }

    /// Returns once the operation is durable. One that fails leaves no trace.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let stopped = || StoreError::Failed("the SQLite thread has stopped".to_owned());
        self.0.send(Box::new(Operation { work, value: None, reply })).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())??.ok_or_else(stopped)
    }
}

impl<F: Fn(&Connection) -> Result<T, StoreError> + Send, T: Send> Job for Operation<F, T> {
    fn run(&mut self, connection: &Connection) -> Result<(), StoreError> {
        self.value = Some((self.work)(connection)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { value, reply, .. } = *self;
        reply.send(committed.map(|()| value)).ok();
    }
}

/// Runs jobs in one transaction, with those that arrive meanwhile.
///
/// After a job fails, the others start over without it. That is rare, and a savepoint for each would copy every page
/// that it writes.
fn run_batch(connection: &Connection, mut batch: Vec<Box<dyn Job>>, mut arrivals: impl Iterator<Item = Box<dyn Job>>) {
    let mut next = 0;
    let mut transaction = execute(connection, "BEGIN IMMEDIATE");
    while transaction.is_ok() {
        if next == batch.len() {
            batch.extend(arrivals.by_ref());
        }
        match batch.get_mut(next).map(|job| job.run(connection)) {
            None => break,
            Some(Ok(())) => next += 1,
            Some(failed) => {
                batch.remove(next).answer(failed);
                next = 0;
                transaction = roll_back(connection).and_then(|()| execute(connection, "BEGIN IMMEDIATE"));
            }
        }
    }
    let committed = transaction.and_then(|()| execute(connection, "COMMIT"));
    if committed.is_err() {
        // The failed commit is what the callers hear of.
        roll_back(connection).ok();
    }
    for job in batch {
        job.answer(committed.clone());
    }
}

/// Rolls back, unless SQLite has done so by itself, as it may on a full disk.
fn roll_back(connection: &Connection) -> Result<(), StoreError> {
    if connection.is_autocommit() { Ok(()) } else { execute(connection, "ROLLBACK") }
}

fn execute(connection: &Connection, sql: &str) -> Result<(), StoreError> {
    connection.prepare_cached(sql)?.execute([])?;
    Ok(())
}

const MAX_BATCH: usize = 256;
