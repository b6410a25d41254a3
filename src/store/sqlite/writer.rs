//! The thread that writes. All waiting operations share one transaction, and so one sync.

use std::sync::mpsc;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::sql;
use crate::store::StoreError;

/// The queue is bounded by the number of open requests, since each waits for its answer.
pub(super) struct Writer(mpsc::Sender<Box<dyn Job>>);

trait Job: Send {
    /// Does the work. It runs again if its transaction is rolled back because another job has failed.
    fn run(&mut self, connection: &Connection) -> Result<(), StoreError>;

    /// Called once the job has failed, or its transaction has ended.
    fn answer(self: Box<Self>, connection: &Connection, committed: Result<(), StoreError>);
}

struct Operation<F, T> {
    work: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<Option<T>, StoreError>>,
}

/// Moves the journal's pages into the file and empties it, which cannot be done inside a transaction.
struct Checkpoint(oneshot::Sender<Result<(), StoreError>>);

impl Writer {
    pub(super) fn spawn(connection: Connection) -> Result<Self, StoreError> {
        let (sender, jobs) = mpsc::channel();
        let serve = move || {
            while let Ok(first) = jobs.recv() {
                run_batch(&connection, vec![first], jobs.try_iter().take(MAX_BATCH));
            }
        };
        std::thread::Builder::new().name("sqlite".to_owned()).spawn(serve)?;
        Ok(Self(sender))
    }

    /// Returns once the operation is durable. One that fails leaves no trace.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(Operation { work, value: None, reply })).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())??.ok_or_else(stopped)
    }

    pub(super) async fn empty_journal(&self) -> Result<(), StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(Checkpoint(reply))).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

impl<F: Fn(&Connection) -> Result<T, StoreError> + Send, T: Send> Job for Operation<F, T> {
    fn run(&mut self, connection: &Connection) -> Result<(), StoreError> {
        self.value = Some((self.work)(connection)?);
        Ok(())
    }

    fn answer(self: Box<Self>, _: &Connection, committed: Result<(), StoreError>) {
        let Self { value, reply, .. } = *self;
        reply.send(committed.map(|()| value)).ok();
    }
}

impl Job for Checkpoint {
    fn run(&mut self, _: &Connection) -> Result<(), StoreError> {
        Ok(())
    }

    fn answer(self: Box<Self>, connection: &Connection, _: Result<(), StoreError>) {
        let result = match sql::value(connection, "PRAGMA wal_checkpoint(TRUNCATE)", []) {
            Ok(Some(true)) => Err(StoreError::Failed(
                "another program's read keeps the journal in use; try again when it has ended".to_owned(),
            )),
            other => other.map(drop),
        };
        self.0.send(result).ok();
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
                batch.remove(next).answer(connection, failed);
                next = 0;
                transaction = roll_back(connection).and_then(|()| execute(connection, "BEGIN IMMEDIATE"));
            }
        }
    }
    let committed = transaction.and_then(|()| execute(connection, "COMMIT"));
    if committed.is_err() {
        // The callers get the error of the commit, and not that of the rollback.
        roll_back(connection).ok();
    }
    for job in batch {
        job.answer(connection, committed.clone());
    }
}

/// Rolls back, unless SQLite has done so by itself, as it may on a full disk.
fn roll_back(connection: &Connection) -> Result<(), StoreError> {
    if connection.is_autocommit() { Ok(()) } else { execute(connection, "ROLLBACK") }
}

fn execute(connection: &Connection, statement: &str) -> Result<(), StoreError> {
    sql::execute(connection, statement, []).map(drop)
}

fn stopped() -> StoreError {
    StoreError::Failed("the SQLite thread has stopped".to_owned())
}

const MAX_BATCH: usize = 256;
