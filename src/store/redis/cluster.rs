//! Finds the primary that has a key in a cluster, and keeps one writer for each primary.
//!
//! The crate's cluster connection cannot serve for writes. It reconnects in silence, and a wait on a new connection
//! succeeds at once.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use redis::cluster_routing::Slot;
use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, Value};

use super::failure::Failure;
use super::writer::Writer;
use crate::config::Topology;

pub(super) struct Shard {
    pub(super) primary: ConnectionInfo,
    slots: Vec<RangeInclusive<u16>>,
}

#[derive(Default)]
pub(super) struct Writers {
    by_address: HashMap<String, Arc<Writer>>,
    /// The primary's address for each slot that has been written to.
    addresses: HashMap<Slot, String>,
}

impl Writers {
    /// Returns the writer that the key had when it was last looked up.
    pub(super) fn known(&self, key: &[u8]) -> Option<Arc<Writer>> {
        self.by_address.get(self.addresses.get(&Slot::for_key(key))?).cloned()
    }

    /// Returns the key's writer, and drops the writers of servers that are no longer primaries.
    pub(super) fn look_up(&mut self, key: &[u8], shards: &[Shard]) -> Result<Arc<Writer>, Failure> {
        self.by_address.retain(|address, _| shards.iter().any(|shard| shard.address() == *address));
        let slot = Slot::for_key(key);
        let Some(shard) = shards.iter().find(|shard| shard.has(slot)) else {
            return Err(Failure::Withheld("Redis: no node of the cluster serves the tenant's hash slot".to_owned()));
        };
        self.addresses.insert(slot, shard.address());
        let start = || Arc::new(Writer::start(Topology::Single(shard.primary.clone()), || ()));
        Ok(self.by_address.entry(shard.address()).or_insert_with(start).clone())
    }
}

impl Shard {
    fn address(&self) -> String {
        self.primary.addr().to_string()
    }

    fn has(&self, slot: Slot) -> bool {
        // A `Slot` does not tell its number.
        self.slots.iter().cloned().flatten().any(|number| Slot::new(number) == Some(slot))
    }
}

/// Reads the reply to `CLUSTER SLOTS`. Every node has the credentials and the TLS mode of the URL's nodes.
pub(super) fn shards(ranges: Vec<Value>, seeds: &[ConnectionInfo]) -> Vec<Shard> {
    let mut shards: Vec<Shard> = Vec::new();
    for (slots, primary) in ranges.iter().filter_map(|range| parse_range(range, seeds.first()?)) {
        match shards.iter_mut().find(|shard| shard.primary.addr() == primary.addr()) {
            Some(shard) => shard.slots.push(slots),
            None => shards.push(Shard { primary, slots: vec![slots] }),
        }
    }
    shards
}

fn parse_range(range: &Value, seed: &ConnectionInfo) -> Option<(RangeInclusive<u16>, ConnectionInfo)> {
    let [first, last, primary, ..] = range.as_sequence()? else { return None };
    let [primary_host, primary_port, ..] = primary.as_sequence()? else { return None };
    let number = |value| u16::from_redis_value_ref(value).ok();

    let mut address = seed.addr().clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) = &mut address else {
        return None;
    };
    *port = number(primary_port)?;
    // A node that names no host is reached at the host that the client already uses.
    let named_host = String::from_redis_value_ref(primary_host).unwrap_or_default();
    if !matches!(named_host.as_str(), "" | "0.0.0.0" | "::") {
        *host = named_host;
    }
    Some((number(first)?..=number(last)?, seed.clone().set_addr(address)))
}
