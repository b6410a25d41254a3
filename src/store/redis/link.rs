//! The connection to Redis, on which all commands are pipelined, and what its errors mean.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo};
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisError, RedisResult,
    ServerErrorKind, TlsMode, Value,
};

use crate::config::Topology;
use crate::store::StoreError;
use crate::sync::lock;

pub(super) struct Link {
    topology: Topology,
    pub(super) durable: bool,
    /// Made on first use, so that the bridge starts while Redis is away.
    connection: Mutex<Option<Connecting>>,
}

type Connecting = Shared<BoxFuture<'static, RedisResult<Connection>>>;

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// How a command failed.
pub(super) enum Failure {
    /// It was not sent.
    NoConnection(RedisError),
    Sent(RedisError),
}

impl Link {
    pub(super) fn new(topology: Topology, durable: bool) -> Self {
        Self { topology, durable, connection: Mutex::default() }
    }

    /// Runs a command that may be run twice.
    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        match self.send(command).await {
            // That Redis has closed an idle connection shows only when it is used.
            Err(Failure::Sent(cause)) if cause.is_connection_dropped() => {
                // While Redis stays away the first error stands, since that command may have run.
                self.send(command).await.map_err(|again| match again {
                    Failure::NoConnection(again) | Failure::Sent(again) if !is_away(&again) => Failure::Sent(again),
                    _ => Failure::Sent(cause),
                })
            }
            result => result,
        }
    }

    /// Runs a command on each server that takes writes, and returns the replies.
    pub(super) async fn query_primaries<T: FromRedisValue>(&self, command: &Cmd) -> Result<Vec<T>, StoreError> {
        let Connection::Cluster(mut cluster) = self.connecting().await.map_err(Failure::NoConnection)? else {
            return Ok(vec![self.query(command).await?]);
        };
        let routing = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
        let by_address = cluster.route_command(command.clone(), routing).await.map_err(Failure::Sent)?;
        let replies: Vec<(String, Value)> = parse(by_address).map_err(Failure::Sent)?;
        Ok(replies.into_iter().map(|(_, reply)| parse(reply)).collect::<Result<_, _>>().map_err(Failure::Sent)?)
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        let connecting = self.connecting();
        let forget_connection = || drop(lock(&self.connection).take_if(|current| current.ptr_eq(&connecting)));
        match connecting.clone().await {
            // It follows failovers by itself, and knows more nodes than the URL does.
            Ok(Connection::Cluster(mut cluster)) => command.query_async(&mut cluster).await.map_err(Failure::Sent),
            // The crate's own manager would keep a connection that times out, or that leads to a demoted primary.
            Ok(Connection::Single(mut single)) => command.query_async(&mut single).await.map_err(|cause| {
                if is_away(&cause) {
                    forget_connection();
                }
                Failure::Sent(cause)
            }),
            Err(cause) => {
                forget_connection();
                Err(Failure::NoConnection(cause))
            }
        }
    }

    fn connecting(&self) -> Connecting {
        lock(&self.connection).get_or_insert_with(|| connect(self.topology.clone()).boxed().shared()).clone()
    }
}

async fn connect(topology: Topology) -> RedisResult<Connection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(WAIT)).set_response_timeout(Some(WAIT));
    match topology {
        Topology::Single(server) => {
            Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Single)
        }
        Topology::Cluster(nodes) => {
            let builder = ClusterClient::builder(nodes).connection_timeout(WAIT).response_timeout(WAIT);
            // Enough to follow a slot that has moved. Waiting for a failover is up to the caller.
            let builder = builder.retries(4).min_retry_wait(20).max_retry_wait(200);
            builder.build()?.get_async_connection().await.map(Connection::Cluster)
        }
        Topology::Sentinel { sentinels, name, server } => {
            let mut settings =
                SentinelNodeConnectionInfo::default().set_redis_connection_info(server.redis_settings().clone());
            if let ConnectionAddr::TcpTls { .. } = server.addr() {
                settings = settings.set_tls_mode(TlsMode::Secure);
            }
            let mut client = SentinelClient::build(sentinels, name, Some(settings), SentinelServerType::Master)?;
            client.get_async_connection_with_config(&config).await.map(Connection::Single)
        }
    }
}

fn parse<T: FromRedisValue>(value: Value) -> RedisResult<T> {
    Ok(T::from_redis_value(value.extract_error()?)?)
}

impl Failure {
    pub(super) fn is_unknown_script(&self) -> bool {
        matches!(self, Self::Sent(cause) if cause.kind() == NO_SCRIPT)
    }

    /// Returns the error of a commit, which may have been made if no answer came.
    pub(super) fn of_commit(self) -> StoreError {
        match self {
            Self::Sent(cause) if cause.is_io_error() => StoreError::InDoubt(words(&cause)),
            failure => failure.into(),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let (Failure::NoConnection(cause) | Failure::Sent(cause)) = failure;
        let words = words(&cause);
        // Redis 6 wraps an error that a script meets in one of its own.
        if cause.code() == Some("OOM") || cause.detail().is_some_and(|detail| detail.contains("-OOM ")) {
            Self::Full(words)
        } else if is_away(&cause) {
            Self::Unavailable(words)
        } else {
            Self::Failed(words)
        }
    }
}

/// Whether an error is one that a restart or a failover brings.
fn is_away(cause: &RedisError) -> bool {
    use ServerErrorKind::{Ask, BusyLoading, ClusterDown, MasterDown, Moved, ReadOnly, TryAgain};
    match cause.kind() {
        ErrorKind::Io | ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::ClusterConnectionNotFound => true,
        ErrorKind::Server(Ask | BusyLoading | ClusterDown | MasterDown | Moved | ReadOnly | TryAgain) => true,
        _ => matches!(cause.code(), Some("BUSY" | "NOREPLICAS")),
    }
}

/// Returns Redis's own words, without any stored content that they quote.
fn words(cause: &RedisError) -> String {
    let message = match cause.code() {
        Some(code) => format!("{code} {}", cause.detail().unwrap_or_default()),
        None if matches!(cause.kind(), ErrorKind::Parse | ErrorKind::UnexpectedReturnType) => {
            cause.category().to_owned()
        }
        None => cause.to_string(),
    };
    // A server quotes the arguments of a command that it does not know.
    format!("Redis: {}", message.split(", with args").next().unwrap_or_default().trim())
}

const NO_SCRIPT: ErrorKind = ErrorKind::Server(ServerErrorKind::NoScript);
const WAIT: Duration = Duration::from_secs(5);
