//! A connection to one primary, with what that server has said about itself. Waits for the connection's writes.

use std::time::Duration;

use redis::cmd;
use tokio::time::Instant;

use super::connection::Connection;
use super::failure::{Failure, message_of};
use super::persistence::Persistence;
use super::replication::Replication;
use crate::config::Topology;
use crate::store::Finding;

pub(super) struct Session {
    pub(super) connection: Connection,
    pub(super) replication: Replication,
    persistence: Persistence,
    persistence_read_at: Instant,
    has_unconfirmed_writes: bool,
    /// Whether the replicas without an offset have let a wait run out. One that is not loading would have answered it.
    are_replicas_loading: bool,
}

impl Session {
    /// Connects to a single server, or to the one that sentinels name.
    pub(super) async fn open(primary: Topology) -> Result<Self, Failure> {
        let connection = Connection::open(primary).await.map_err(Failure::NoConnection)?;
        Ok(Self {
            replication: Replication::read(&connection).await?,
            persistence: Persistence::read(&connection).await?,
            persistence_read_at: Instant::now(),
            has_unconfirmed_writes: false,
            are_replicas_loading: false,
            connection,
        })
    }

    /// Asks the server again. Replicas come and go at any moment, and settings change with `CONFIG SET`.
    pub(super) async fn refresh(&mut self) -> Result<(), Failure> {
        self.replication = Replication::read(&self.connection).await?;
        self.are_replicas_loading &= self.replication.without_offset > 0;
        if self.persistence_read_at.elapsed() >= SETTINGS_LIFETIME {
            self.persistence = Persistence::read(&self.connection).await?;
            self.persistence_read_at = Instant::now();
        }
        Ok(())
    }

    /// Reports on the server. Each failure is a way to lose an acknowledged turn, with its remedy.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let Self { persistence, replication, .. } = self;
        vec![persistence.eviction(), persistence.disk(), replication.finding(persistence.has_wait)]
    }

    /// Fails if a new write could be lost, or could not be confirmed.
    pub(super) async fn check(&mut self) -> Result<(), Failure> {
        if let Some(refusal) = refusal(&self.findings()) {
            return Err(Failure::Withheld(refusal));
        }
        if self.replication.are_all_replicas_silent() {
            return Err(Failure::Withheld("Redis: no replica answers, so a failover would lose new turns".to_owned()));
        }
        if self.has_unconfirmed_writes {
            self.confirm().await.map_err(Failure::Withheld)?;
        }
        Ok(())
    }

    /// Waits until this connection's writes are on the primary's disk and on its replicas.
    pub(super) async fn confirm(&mut self) -> Result<(), String> {
        self.has_unconfirmed_writes = true;
        if self.persistence.needs_wait_aof() {
            let reply = self.connection.query(cmd("WAITAOF").arg((1, 0, WAIT_MILLIS))).await;
            let (synced, _): (usize, usize) = reply.map_err(|cause| message_of(&cause))?;
            if synced == 0 {
                return Err("Redis: a write was not synced to disk in time; check the disk and appendfsync".to_owned());
            }
        }
        let needed = self.replication.needed(self.are_replicas_loading);
        if needed > 0 {
            let reply = self.connection.query(cmd("WAIT").arg((needed, WAIT_MILLIS))).await;
            let confirmed: usize = reply.map_err(|cause| message_of(&cause))?;
            if confirmed < needed {
                self.are_replicas_loading = true;
                return Err(format!("Redis: {confirmed} of {needed} replica(s) confirmed a write in time"));
            }
        }
        self.has_unconfirmed_writes = false;
        Ok(())
    }
}

/// Joins the failures among the findings, if there are any, and adds the other way out.
pub(super) fn refusal(findings: &[Finding]) -> Option<String> {
    let failures = findings.iter().filter_map(|finding| match finding {
        Finding::Failure(text) => Some(text.as_str()),
        Finding::Fine(_) | Finding::Warning(_) => None,
    });
    let failures = failures.collect::<Vec<_>>().join(". Also, ");
    (!failures.is_empty()).then(|| {
        format!("{failures}. Or accept that risk with durable = false under [store], or BRIDGE_STORE_DURABLE=false")
    })
}

const SETTINGS_LIFETIME: Duration = Duration::from_secs(2);
/// Below the connection's timeout, and above the two seconds that `appendfsync everysec` can take.
const WAIT_MILLIS: u64 = 3000;
