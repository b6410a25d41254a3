//! The thread that owns the connection. All waiting operations share one transaction, and so one sync.

use std::sync::mpsc;

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::store::StoreError;

/// The queue is bounded by the number of open turns, since each waits for its answer.
pub(super) struct Worker(mpsc::Sender<Job>);

/// Runs inside the batch's transaction, unless that has failed.
type Job = Box<dyn FnOnce(Result<&Connection, StoreError>) -> Answer + Send>;
/// Runs once the outcome of the batch is known.
type Answer = Box<dyn FnOnce(Result<(), StoreError>)>;

impl Worker {
    pub(super) fn spawn(connection: Connection) -> Result<Self, StoreError> {
        let (sender, jobs) = mpsc::channel();
        let serve = move || {
            while let Ok(first) = jobs.recv() {
                run_batch(&connection, [first].into_iter().chain(jobs.try_iter()).take(MAX_BATCH));
            }
        };
        let spawned = std::thread::Builder::new().name("sqlite".to_owned()).spawn(serve);
        spawned.map(|_| Self(sender)).map_err(|cause| StoreError::Failed(cause.to_string()))
    }

    /// Returns once the operation is durable. One that fails leaves no trace.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |connection| {
            let result = connection.and_then(|connection| atomically(connection, operation));
            Box::new(move |committed| drop(reply.send(result.and_then(|value| committed.map(|()| value)))))
        });
        let stopped = || StoreError::Failed("the SQLite thread has stopped".to_owned());
        self.0.send(job).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

fn run_batch(connection: &Connection, jobs: impl Iterator<Item = Job>) {
    let began = execute(connection, "BEGIN IMMEDIATE");
    // On a full disk SQLite may roll the whole transaction back, and later jobs must not run outside it.
    let transaction = || match connection.is_autocommit() {
        false => Ok(connection),
        true => began.clone().and(Err(StoreError::Failed("SQLite rolled back; is the disk full?".to_owned()))),
    };
    let answers: Vec<Answer> = jobs.map(|job| job(transaction())).collect();
    let committed = transaction().and_then(|connection| execute(connection, "COMMIT"));
    if !connection.is_autocommit() {
        // The failed commit is what the callers hear of.
        execute(connection, "ROLLBACK").ok();
    }
    answers.into_iter().for_each(|answer| answer(committed.clone()));
}

fn atomically<T>(
    connection: &Connection,
    operation: impl FnOnce(&Connection) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    execute(connection, "SAVEPOINT job")?;
    let result = operation(connection);
    if !connection.is_autocommit() {
        if result.is_err() {
            execute(connection, "ROLLBACK TO job")?;
        }
        execute(connection, "RELEASE job")?;
    }
    result
}

fn execute(connection: &Connection, sql: &str) -> Result<(), StoreError> {
    connection.prepare_cached(sql)?.execute([])?;
    Ok(())
}

const MAX_BATCH: usize = 256;
