//! One connection to Redis, on which commands are pipelined.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, RedisResult, TlsMode};

use super::failure::{Failure, is_unavailable};
use crate::config::Topology;

/// A clone uses the same sockets.
#[derive(Clone)]
pub(super) enum Connection {
    /// One socket, which is never opened again.
    Single(MultiplexedConnection),
    /// It follows failovers by itself, and knows more nodes than the URL does.
    Cluster(ClusterConnection),
}

impl Connection {
    pub(super) async fn open(topology: Topology) -> RedisResult<Self> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        match topology {
            Topology::Single(server) => {
                Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await.map(Self::Single)
            }
            Topology::Cluster(nodes) => {
                let builder = ClusterClient::builder(nodes).connection_timeout(TIMEOUT).response_timeout(TIMEOUT);
                // Enough to follow a slot that has moved. Waiting for a failover is up to the caller.
                let builder = builder.retries(4).min_retry_wait(20).max_retry_wait(200);
                builder.build()?.get_async_connection().await.map(Self::Cluster)
            }
            Topology::Sentinel { sentinels, name, server } => {
                let mut settings =
                    SentinelNodeConnectionInfo::default().set_redis_connection_info(server.redis_settings().clone());
                if let ConnectionAddr::TcpTls { .. } = server.addr() {
                    settings = settings.set_tls_mode(TlsMode::Secure);
                }
                let mut client = SentinelClient::build(sentinels, name, Some(settings), SentinelServerType::Master)?;
                client.get_async_connection_with_config(&config).await.map(Self::Single)
            }
        }
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self.clone() {
            Self::Single(mut single) => command.query_async(&mut single).await,
            Self::Cluster(mut cluster) => command.query_async(&mut cluster).await,
        }
    }

    /// Asks about the server before a write. Returns `None` if the server lacks the command or forbids it.
    pub(super) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<Option<T>, Failure> {
        match self.query(command).await {
            Err(cause) if is_unavailable(&cause) => Err(Failure::NoConnection(cause)),
            answer => Ok(answer.ok()),
        }
    }
}

const TIMEOUT: Duration = Duration::from_secs(5);
