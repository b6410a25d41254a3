//! One connection to Redis, on which all calls of the script are pipelined.

use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisError, RedisResult, Script, ServerErrorKind};

use crate::config::StoreSettings;
use crate::store::{StoreError, millis};
use crate::sync::lock;

pub(super) struct Link {
    client: Client,
    retention: u64,
    max_size: u64,
    /// Dropped after any failure. The crate's own manager keeps one that times out, or that leads to a demoted primary.
    connection: Mutex<Option<Connecting>>,
}

type Connecting = Shared<BoxFuture<'static, RedisResult<MultiplexedConnection>>>;

pub(super) struct ScriptReply {
    pub(super) status: Bytes,
    pub(super) values: std::vec::IntoIter<Bytes>,
}

impl Link {
    /// Connects on first use, so that the bridge starts while Redis is away.
    pub(super) fn new(url: &str, settings: &StoreSettings) -> Result<Self, StoreError> {
        Ok(Self {
            client: Client::open(url)?,
            retention: millis(settings.retention),
            max_size: settings.max_size,
            connection: Mutex::default(),
        })
    }

    /// Starts a call of the script, to which the operation's own arguments are then added.
    pub(super) fn call(&self, operation: &str, tenant: &str) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg((SCRIPT.get_hash(), 0, operation, tenant, self.retention, self.max_size));
        call
    }

    /// Makes a call. A connection that Redis closed while it was idle shows only when it is used, so the call is
    /// then made once more.
    pub(super) async fn run(&self, call: &Cmd) -> Result<ScriptReply, StoreError> {
        match self.send(call).await {
            Err(cause) if cause.is_connection_dropped() => self.run_once(call).await,
            sent => ScriptReply::of(sent?),
        }
    }

    /// Makes a commit. One that got no answer may have been made.
    /// The script knows it by its id, so asking again settles that.
    pub(super) async fn run_commit(&self, call: &Cmd) -> Result<ScriptReply, StoreError> {
        match self.send(call).await {
            Err(cause) if cause.is_connection_dropped() || cause.is_timeout() => {
                self.run_once(call).await.map_err(|cause| StoreError::InDoubt(cause.to_string()))
            }
            sent => ScriptReply::of(sent?),
        }
    }

    pub(super) async fn run_once(&self, call: &Cmd) -> Result<ScriptReply, StoreError> {
        ScriptReply::of(self.send(call).await?)
    }

    async fn send(&self, call: &Cmd) -> RedisResult<Vec<Bytes>> {
        let connecting = self.connection().get_or_insert_with(|| connect(self.client.clone())).clone();
        let sent = async {
            let mut connection = connecting.clone().await?;
            match call.query_async(&mut connection).await {
                Err(cause) if cause.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    SCRIPT.load_async(&mut connection).await?;
                    call.query_async(&mut connection).await
                }
                sent => sent,
            }
        };
        let sent = sent.await;
        if sent.is_err() {
            self.connection().take_if(|current| current.ptr_eq(&connecting));
        }
        sent
    }

    fn connection(&self) -> MutexGuard<'_, Option<Connecting>> {
        lock(&self.connection)
    }
}

fn connect(client: Client) -> Connecting {
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(WAIT)).set_response_timeout(Some(WAIT));
    async move { client.get_multiplexed_async_connection_with_config(&config).await }.boxed().shared()
}

impl ScriptReply {
    fn of(strings: Vec<Bytes>) -> Result<Self, StoreError> {
        let mut values = strings.into_iter();
        let status = values.next().unwrap_or_default();
        if status == "newer format" {
            return Err(StoreError::newer_format(String::from_utf8_lossy(&values.next().unwrap_or_default())));
        }
        Ok(Self { status, values })
    }
}

impl From<RedisError> for StoreError {
    fn from(cause: RedisError) -> Self {
        // What a server says of a command that it does not know, or a client of a reply, may quote stored content.
        let message = cause.code().map_or_else(|| cause.to_string(), |code| format!("it answered {code}"));
        Self::Failed(format!("Redis: {}", message.split(['\'', '"', '`']).next().unwrap_or_default()))
    }
}

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));
const WAIT: Duration = Duration::from_secs(5);
