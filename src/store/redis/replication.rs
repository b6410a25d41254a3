//! A primary's replicas, and how many of them must confirm a write.

use redis::{FromRedisValue, InfoDict, Value, cmd};

use super::connection::Connection;
use super::failure::Failure;
use crate::store::Finding;

#[derive(Clone, Default)]
pub(super) struct Replication {
    /// Whether the server tells of its replicas.
    is_known: bool,
    /// The replicas that follow the primary's writes. One that is still receiving its first copy does not.
    pub(super) online: usize,
    /// Those of them that have confirmed no write yet. A replica is listed so while it loads its first copy.
    pub(super) without_offset: usize,
    /// Those of the others that have not reported for some seconds.
    silent: usize,
    /// The id of the primary's stream of writes.
    id: Option<String>,
    /// After a promotion, the id of the stream that the server followed until then.
    previous_id: Option<String>,
}

impl Replication {
    /// Fails if the server is a replica.
    pub(super) async fn read(connection: &Connection) -> Result<Self, Failure> {
        let info: Option<InfoDict> = connection.ask(cmd("INFO").arg("replication")).await?;
        let of_primary = match info {
            Some(info) => Self::from_info(&info),
            None => Self::from_role(&connection.ask::<Vec<Value>>(&cmd("ROLE")).await?.unwrap_or_default()),
        };
        of_primary.ok_or(Failure::NotPrimary)
    }

    /// Any replica may be promoted, so all that answer must have a write. One that has fallen silent is left out only
    /// while another confirms, since a failover prefers the most up-to-date replica that it can reach.
    pub(super) fn needed(&self, are_loading: bool) -> usize {
        let loading = if are_loading { self.without_offset } else { 0 };
        if self.are_all_replicas_silent() { 1 } else { self.online - self.silent - loading }
    }

    pub(super) fn are_all_replicas_silent(&self) -> bool {
        self.silent > 0 && self.silent + self.without_offset == self.online
    }

    /// Whether a replica may have been promoted without this server's knowing.
    pub(super) fn may_miss_a_replica(&self) -> bool {
        self.online == 0 || self.silent + self.without_offset > 0
    }

    pub(super) fn has_same_primary_as(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id
    }

    /// A server that has just been promoted has lost no replica, though it has fewer than the old primary had.
    pub(super) fn has_lost_replica_since(&self, earlier: &Self) -> bool {
        let is_successor = earlier.id.is_some() && self.previous_id == earlier.id;
        self.online < earlier.online && !is_successor
    }

    pub(super) fn finding(&self, has_wait: bool) -> Finding {
        match self.online {
            _ if !self.is_known => {
                Finding::Warning("Redis does not say whether it has replicas, so no write waits for one".to_owned())
            }
            0 => Finding::Fine("Redis has no replica".to_owned()),
            count if has_wait => Finding::Fine(format!("Redis has {count} replica(s)")),
            _ => Finding::Failure("a failover of Redis would lose completed turns; allow the command WAIT".to_owned()),
        }
    }

    fn from_info(info: &InfoDict) -> Option<Self> {
        if info.get::<String>("role").is_some_and(|role| role == "slave") {
            return None;
        }
        // Each replica has a line like `slave0:ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
        let replicas = (0_u32..).map_while(|nth| info.get::<String>(&format!("slave{nth}")));
        let online: Vec<String> = replicas.filter(|replica| field(replica, "state") == Some("online")).collect();
        let (without_offset, others): (Vec<_>, Vec<_>) =
            online.iter().partition(|replica| field(replica, "offset") == Some("0"));
        let lags = others.iter().filter_map(|replica| field(replica, "lag")?.parse::<u64>().ok());
        Some(Self {
            is_known: info.contains_key(&"connected_slaves"),
            online: online.len(),
            without_offset: without_offset.len(),
            silent: lags.filter(|lag| *lag >= SILENT_SECONDS).count(),
            id: info.get("master_replid"),
            previous_id: info.get("master_replid2"),
        })
    }

    /// A primary answers `ROLE` with its role, its offset, and the replicas that are online.
    fn from_role(reply: &[Value]) -> Option<Self> {
        match reply {
            [role, ..] if String::from_redis_value_ref(role).is_ok_and(|role| role == "slave") => None,
            [_, _, Value::Array(replicas)] => Some(Self { is_known: true, online: replicas.len(), ..Self::default() }),
            _ => Some(Self::default()),
        }
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

/// A replica reports its offset every second.
const SILENT_SECONDS: u64 = 5;
