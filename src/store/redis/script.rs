//! Calls of the Lua scripts, and the names of the keys that they declare.
//!
//! All of a tenant's keys start with `rb:{t:NAME}:`. The braces put them in one hash slot, so one script can change
//! them together on a cluster.
//!
//! ```text
//! rows        hash      for each row's key: its history, parent, weight, labels and blobs (see `commit.lua`)
//! labels      sorted    each label joined with the key of a row that has it, in the order of their bytes
//! used        sorted    the histories, by their time of last use
//! due         sorted    the keys of rows, by their due time
//! counts      hash      `size`; `w` and a history for its weight; `u` and a digest for a blob's uses
//! v:KEY       string    a row's value
//! b:DIGEST    string    a blob
//! l:KEY       string    a lock's token, until it lapses
//! c:ID        string    marks a commit as made, for a minute
//! ```
//!
//! `rb:format`, `rb:secret` and `rb:tenants` are shared, so no command uses one of them with another key.

use std::sync::LazyLock;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{Cmd, ToRedisArgs};

use super::failure::Failure;
use super::link::Link;
use crate::model::Tenant;
use crate::store::StoreError;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! script {
    ($file:literal) => {
        Script {
            source: include_str!($file),
            hash: LazyLock::new(|| redis::Script::new(include_str!($file)).get_hash().to_owned()),
        }
    };
}

pub(super) static READ: Script = script!("read.lua");
pub(super) static COMMIT: Script = script!("commit.lua");
pub(super) static LOCK: Script = script!("lock.lua");
pub(super) static SECRET: Script = script!("secret.lua");

/// The names of one tenant's keys.
pub(super) struct Names {
    prefix: String,
}

/// One call of a script.
pub(super) struct Call {
    script: &'static Script,
    pub(super) keys: Vec<Vec<u8>>,
    arguments: Vec<Bytes>,
}

impl Names {
    pub(super) fn of(tenant: &Tenant) -> Self {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
        Self { prefix: format!("rb:{{t:{}}}:", utf8_percent_encode(tenant.name(), ESCAPED)) }
    }

    pub(super) fn table(&self, table: &str) -> Vec<u8> {
        self.name(table, &[])
    }

    /// Joins the prefix, a kind of key such as `v:`, and an id.
    pub(super) fn name(&self, kind: &str, id: &[u8]) -> Vec<u8> {
        [self.prefix.as_bytes(), kind.as_bytes(), id].concat()
    }

    /// Starts a call of `read.lua` or `commit.lua`, whose first keys are the five tables.
    pub(super) fn call(&self, script: &'static Script) -> Call {
        let tables = ["rows", "labels", "used", "due", "counts"];
        Call::new(script, tables.map(|table| self.table(table)).into())
    }
}

impl Call {
    pub(super) fn new(script: &'static Script, keys: Vec<Vec<u8>>) -> Self {
        Self { script, keys, arguments: Vec::new() }
    }

    pub(super) fn bytes(&mut self, argument: impl Into<Bytes>) -> &mut Self {
        self.arguments.push(argument.into());
        self
    }

    pub(super) fn text(&mut self, argument: impl ToString) -> &mut Self {
        self.bytes(argument.to_string())
    }

    /// Runs the script, and sends its source if the server does not have it yet.
    pub(super) async fn run<T: redis::FromRedisValue>(&self, link: &Link) -> Result<T, Failure> {
        match link.query(&self.command("EVALSHA", &*self.script.hash)).await {
            Err(failure) if failure.is_unknown_script() => link.query(&self.command("EVAL", self.script.source)).await,
            result => result,
        }
    }

    /// Runs a script whose reply starts with `ok` if it has written.
    /// A durable store then waits until Redis would keep that.
    pub(super) async fn write(&self, link: &Link) -> Result<Vec<Bytes>, StoreError> {
        let key = self.keys.first().map(Vec::as_slice).unwrap_or_default();
        let mut reply = link.write(key, self.command("EVALSHA", &*self.script.hash)).await;
        if reply.as_ref().is_err_and(Failure::is_unknown_script) {
            reply = link.write(key, self.command("EVAL", self.script.source)).await;
        }
        reply.map_err(Failure::of_commit)
    }

    fn command(&self, name: &str, script: impl ToRedisArgs) -> Cmd {
        let mut command = redis::cmd(name);
        command.arg(script).arg(self.keys.len());
        for key in &self.keys {
            command.arg(key.as_slice());
        }
        for argument in &self.arguments {
            command.arg(argument.as_ref());
        }
        command
    }
}
