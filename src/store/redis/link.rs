//! The connections to Redis.
//!
//! Reads and locks share one. A durable store's writes go through a [`Writer`] for each primary, because waiting for a
//! write blocks its connection.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::{Cmd, ConnectionInfo, FromRedisValue, RedisResult};
use tokio::time::{Instant, sleep};

use super::cluster::{self, Shard, Writers};
use super::connection::Connection;
use super::failure::{Failure, is_unavailable};
use super::writer::{Request, Writer};
use crate::config::Topology;
use crate::model::Digest;
use crate::sync::lock;

pub(super) struct Link {
    topology: Topology,
    pub(super) durable: bool,
    /// The store's secret, once this process knows that Redis keeps it.
    pub(super) kept_secret: Mutex<Option<Digest>>,
    /// Made on first use, so that the bridge starts while Redis is unavailable.
    connection: Arc<Mutex<Option<Connecting>>>,
    primaries: Primaries,
}

type Connecting = Shared<BoxFuture<'static, RedisResult<Connection>>>;

enum Primaries {
    One(Writer),
    Cluster { seeds: Vec<ConnectionInfo>, writers: Mutex<Writers> },
}

impl Link {
    pub(super) fn new(topology: Topology, durable: bool) -> Self {
        let connection: Arc<Mutex<Option<Connecting>>> = Arc::default();
        let primaries = if let Topology::Cluster(seeds) = &topology {
            Primaries::Cluster { seeds: seeds.clone(), writers: Mutex::default() }
        } else {
            // The writer may have found a new primary while the old one still answers. Reads must go there too.
            let connection = connection.clone();
            Primaries::One(Writer::start(topology.clone(), move || *lock(&connection) = None))
        };
        Self { topology, durable, kept_secret: Mutex::default(), connection, primaries }
    }

    /// Runs a command that may be run twice. It does not wait for what the command writes.
    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        match self.send(command).await {
            // That Redis has closed an idle connection shows only when it is used.
            Err(Failure::Sent(cause)) if cause.is_connection_dropped() => {
                // While Redis stays unavailable the first error stands, since that command may have run.
                self.send(command).await.map_err(|again| match again {
                    Failure::NoConnection(again) | Failure::Sent(again) if !is_unavailable(&again) => {
                        Failure::Sent(again)
                    }
                    _ => Failure::Sent(cause),
                })
            }
            result => result,
        }
    }

    /// Runs a script on the primary that has `key`. If the reply starts with `ok`, a durable store waits until the
    /// write would survive a crash and a failover.
    pub(super) async fn write(&self, key: &[u8], script: Cmd) -> Result<Vec<Bytes>, Failure> {
        if !self.durable {
            return self.query(&script).await;
        }
        self.send_to_writer(key, Request::Write(Arc::new(script))).await
    }

    /// Fails if a durable store could not acknowledge a write to `key` now.
    pub(super) async fn check_durable(&self, key: &[u8]) -> Result<(), Failure> {
        if self.durable {
            self.send_to_writer(key, Request::Check).await?;
        }
        Ok(())
    }

    /// Lists the servers that take writes.
    pub(super) async fn primaries(&self) -> Result<Vec<Topology>, Failure> {
        let Primaries::Cluster { seeds, .. } = &self.primaries else { return Ok(vec![self.topology.clone()]) };
        Ok(self.shards(seeds).await?.into_iter().map(|shard| Topology::Single(shard.primary)).collect())
    }

    async fn send_to_writer(&self, key: &[u8], request: Request) -> Result<Vec<Bytes>, Failure> {
        let (seeds, writers) = match &self.primaries {
            Primaries::One(writer) => return writer.send(request).await,
            Primaries::Cluster { seeds, writers } => (seeds, writers),
        };
        // After a failover, some nodes name the old primary until the news has reached them.
        let deadline = Instant::now() + GOSSIP_WAIT;
        loop {
            match self.send_in_cluster(seeds, writers, key, request.clone()).await {
                Err(Failure::NotPrimary) if Instant::now() < deadline => sleep(GOSSIP_POLL).await,
                result => return result,
            }
        }
    }

    async fn send_in_cluster(
        &self,
        seeds: &[ConnectionInfo],
        writers: &Mutex<Writers>,
        key: &[u8],
        request: Request,
    ) -> Result<Vec<Bytes>, Failure> {
        let known_writer = lock(writers).known(key);
        let mut failed = None;
        if let Some(writer) = known_writer {
            match writer.send(request.clone()).await {
                Err(failure) if failure.may_have_moved() => failed = Some((writer, failure)),
                result => return result,
            }
        }
        let shards = self.shards(seeds).await?;
        let writer = lock(writers).look_up(key, &shards)?;
        match failed {
            Some((tried, failure)) if Arc::ptr_eq(&tried, &writer) => Err(failure),
            _ => writer.send(request).await,
        }
    }

    async fn shards(&self, seeds: &[ConnectionInfo]) -> Result<Vec<Shard>, Failure> {
        match self.query(redis::cmd("CLUSTER").arg("SLOTS")).await {
            Ok(slots) => Ok(cluster::shards(slots, seeds)),
            Err(Failure::Sent(cause)) => Err(Failure::NoConnection(cause)),
            Err(failure) => Err(failure),
        }
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        let connecting = self.connecting();
        let forget_connection = || drop(lock(&self.connection).take_if(|current| current.ptr_eq(&connecting)));
        let connection =
            connecting.clone().await.inspect_err(|_| forget_connection()).map_err(Failure::NoConnection)?;
        connection.query(command).await.map_err(|cause| {
            // The crate's own manager would keep a connection that times out, or that leads to a demoted primary.
            if is_unavailable(&cause) && matches!(connection, Connection::Single(_)) {
                forget_connection();
            }
            Failure::Sent(cause)
        })
    }

    fn connecting(&self) -> Connecting {
        lock(&self.connection).get_or_insert_with(|| Connection::open(self.topology.clone()).boxed().shared()).clone()
    }
}

const GOSSIP_WAIT: Duration = Duration::from_secs(2);
const GOSSIP_POLL: Duration = Duration::from_millis(50);
