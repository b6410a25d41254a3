//! Redis as people run it: one server, a cluster, or a server behind a sentinel, each with the manual's ACL.

use std::time::Duration;

use redis::{FromRedisValue, InfoDict, RedisResult};

use super::redis::RedisServer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    Single,
    /// Three primaries, each with a replica.
    Cluster,
    /// A primary, a replica and a sentinel.
    Sentinel,
}

pub(crate) struct Deployment {
    layout: Layout,
    servers: Vec<RedisServer>,
    sentinel: Option<RedisServer>,
    /// The server that the last failure has left dead.
    dead: Option<usize>,
}

impl Deployment {
    pub(crate) fn start(layout: Layout) -> Self {
        let mut deployment = Self { layout, servers: Vec::new(), sentinel: None, dead: None };
        match layout {
            Layout::Single => deployment.servers.push(server(|_| String::new())),
            Layout::Cluster => deployment.start_cluster(),
            Layout::Sentinel => deployment.start_sentinel(),
        }
        deployment.wait_until_sound();
        deployment
    }

    pub(crate) fn url(&self) -> String {
        let address = |server: &RedisServer| format!("127.0.0.1:{}", server.port);
        let servers = self.servers.iter().map(address).collect::<Vec<_>>().join(",");
        match (self.layout, &self.sentinel) {
            (_, Some(sentinel)) => format!("redis+sentinel://bridge:PASSWORD@{}/main", address(sentinel)),
            (Layout::Cluster, _) => format!("redis+cluster://bridge:PASSWORD@{servers}"),
            _ => format!("redis://bridge:PASSWORD@{servers}"),
        }
    }

    /// Kills the primary that has most tenants' keys. A lone server starts again, and any other is left for its replica to replace.
    pub(crate) fn fail(&mut self) {
        if self.layout == Layout::Single {
            return self.servers[0].restart();
        }
        if let Some(dead) = self.dead.take() {
            self.servers[dead].restart();
            self.wait_until_sound();
            // Turns were acknowledged without a replica meanwhile, so the new replica needs those first.
            let offset = |server| info(server).get::<u64>("master_repl_offset").unwrap();
            let acknowledged = offset(self.primary());
            wait_until(|| offset(self.replica()) >= acknowledged);
        }
        let primary = self.busiest_primary();
        self.servers[primary].kill();
        self.dead = Some(primary);
    }

    /// The primary that has most tenants' keys.
    pub(crate) fn primary(&self) -> &RedisServer {
        &self.servers[self.busiest_primary()]
    }

    /// The replica of [`Self::primary`].
    pub(crate) fn replica(&self) -> &RedisServer {
        &self.servers[self.replica_of(self.primary())]
    }

    /// Makes the replica lag. It stays connected, but applies no write until `CLIENT UNPAUSE`.
    pub(crate) fn hold_back_replica(&self) {
        ask::<()>(self.replica(), "CLIENT PAUSE 600000 WRITE");
    }

    /// Kills the primary. Its replica loses what it has held back, and is left to replace it.
    pub(crate) fn fail_with_lagging_replica(&mut self) {
        let replica = self.replica_of(self.primary());
        self.fail();
        let replica = &self.servers[replica];
        wait_until(|| info(replica).get("master_link_status") != Some("up".to_owned()));
        ask::<()>(replica, "CLIENT UNPAUSE");
    }

    pub(crate) fn kill_replica(&mut self) {
        let replica = self.replica_of(self.primary());
        self.servers[replica].kill();
        self.dead = Some(replica);
    }

    /// Promotes the replica while the primary lives. Returns once the replica has left the primary.
    pub(crate) fn switch_over(&self) {
        let replica = self.replica();
        match &self.sentinel {
            // A sentinel promotes only a replica that it has heard from lately.
            Some(sentinel) => wait_until(|| try_to_ask::<()>(sentinel, "SENTINEL FAILOVER main").is_ok()),
            None => ask(replica, "CLUSTER FAILOVER"),
        }
        wait_until(|| is_primary(replica));
    }

    /// Waits until every primary has a replica that can take its place.
    pub(crate) fn wait_until_sound(&self) {
        if self.layout == Layout::Single {
            return;
        }
        let is_linked = |server: &&RedisServer| info(server).get("master_link_status") == Some("up".to_owned());
        wait_until(|| 2 * self.servers.iter().filter(is_linked).count() == self.servers.len());
        if let Some(sentinel) = &self.sentinel {
            let replicas = || ask::<Vec<Vec<String>>>(sentinel, "SENTINEL REPLICAS main");
            return wait_until(|| {
                replicas().iter().any(|fields| fields.windows(2).any(|pair| pair == ["flags", "slave"]))
            });
        }
        for server in &self.servers {
            wait_until(|| ask::<String>(server, "CLUSTER INFO").contains("cluster_state:ok"));
            wait_until(|| ask::<String>(server, "CLUSTER NODES").matches("slave ").count() == 3);
        }
    }

    fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.servers.len()).filter(|at| Some(*at) != self.dead)
    }

    fn busiest_primary(&self) -> usize {
        let primaries = self.living().filter(|at| is_primary(&self.servers[*at]));
        primaries.max_by_key(|at| ask::<Vec<Vec<u8>>>(&self.servers[*at], "KEYS rb:{*").len()).unwrap()
    }

    fn replica_of(&self, primary: &RedisServer) -> usize {
        self.living().find(|at| info(&self.servers[*at]).get("master_port") == Some(primary.port)).unwrap()
    }

    fn start_cluster(&mut self) {
        let settings = |port| format!("cluster-enabled yes\ncluster-node-timeout 3000\ncluster-port {}\n", bus(port));
        self.servers.extend((0..6).map(|_| server(settings)));
        // Equal epochs take seconds to be told apart, and a replica that misses its primary's new one wins no election.
        for (server, epoch) in self.servers.iter().zip(1..) {
            ask::<()>(server, &format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        }
        let (primaries, replicas) = self.servers.split_at(3);
        for (primary, slots) in primaries.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
            ask::<()>(primary, &format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for other in &self.servers[1..] {
            ask::<()>(&primaries[0], &format!("CLUSTER MEET 127.0.0.1 {} {}", other.port, bus(other.port)));
        }
        for (primary, replica) in primaries.iter().zip(replicas) {
            let id = ask::<String>(primary, "CLUSTER MYID");
            wait_until(|| ask::<String>(replica, "CLUSTER NODES").contains(&id));
            ask::<()>(replica, &format!("CLUSTER REPLICATE {id}"));
        }
    }

    fn start_sentinel(&mut self) {
        let primary = server(|_| String::new());
        let port = primary.port;
        self.servers = vec![primary, server(|_| format!("replicaof 127.0.0.1 {port}\n"))];
        wait_until(|| info(&self.servers[0]).get("connected_slaves") == Some(1));
        let settings =
            ["monitor main 127.0.0.1 {port} 1", "down-after-milliseconds main 3000", "failover-timeout main 4000"];
        let settings = settings.map(|line| format!("sentinel {}\n", line.replace("{port}", &port.to_string())));
        self.sentinel = Some(RedisServer::start_sentinel(&settings.concat()));
    }
}

pub(crate) fn ask<T: FromRedisValue>(server: &RedisServer, command: &str) -> T {
    try_to_ask(server, command).unwrap()
}

fn try_to_ask<T: FromRedisValue>(server: &RedisServer, command: &str) -> RedisResult<T> {
    let client = redis::Client::open(server.url()).unwrap();
    let attempt = || redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut client.get_connection()?);
    // A sentinel closes the connections of a server whose role it changes.
    match attempt() {
        Err(cause) if cause.is_io_error() => attempt(),
        answer => answer,
    }
}

fn server(settings: impl Fn(u16) -> String) -> RedisServer {
    let manual = include_str!("../../../docs/redis.md");
    let rules = manual.split("ACL SETUSER bridge ").skip(1).map(|rest| rest.split("```").next().unwrap());
    // The manual's second rule is for servers that have `WAITAOF`.
    let rule = rules.take(if RedisServer::has_wait_aof() { 2 } else { 1 }).collect::<String>().replace('\n', " ");
    let settings = |port| format!("user bridge {rule}\nrepl-diskless-sync-delay 0\n{}", settings(port));
    RedisServer::start_with(tempfile::tempdir().unwrap(), settings)
}

/// The default would be among the ports that the system hands out.
fn bus(port: u16) -> u16 {
    port - 12_000
}

fn info(server: &RedisServer) -> InfoDict {
    ask(server, "INFO replication")
}

fn is_primary(server: &RedisServer) -> bool {
    info(server).get("role") == Some("master".to_owned())
}

/// The limit only keeps a broken test from hanging.
#[track_caller]
fn wait_until(holds: impl Fn() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("Redis never reached the state");
}
