//! Reads the servers' settings that decide whether a stored turn lasts, for `check --live`.

use redis::InfoDict;

use super::link::Link;
use super::script::Names;
use crate::store::{Finding, StoreError};

/// The command changes nothing, but fails as a write would on a server that is full or read-only.
pub(super) async fn check_writable(link: &Link, names: &Names) -> Result<(), StoreError> {
    Ok(link.query(redis::cmd("SET").arg(names.table("absent")).arg("").arg("XX")).await?)
}

pub(super) async fn describe(link: &Link) -> Result<Vec<Finding>, StoreError> {
    let servers: Vec<InfoDict> = match link.query_primaries(&redis::cmd("INFO")).await {
        Ok(servers) => servers,
        Err(cause) => return Ok(vec![Finding::Warning(format!("its settings cannot be read: {cause}"))]),
    };
    // Hosted services often forbid this command.
    let syncs = link.query_primaries::<Vec<String>>(redis::cmd("CONFIG").arg("GET").arg("appendfsync")).await;
    let syncs: Vec<String> = syncs.unwrap_or_default().into_iter().filter_map(|mut pair| pair.pop()).collect();

    let mut findings = vec![eviction(&servers), durability(&servers, &syncs)];
    if !link.durable && servers.iter().any(|server| server.get("connected_slaves").unwrap_or(0) > 0) {
        let message = "Redis replicates after it has answered, so a failover can lose the last moment's turns";
        findings.push(Finding::Warning(message.to_owned()));
    }
    Ok(findings)
}

fn eviction(servers: &[InfoDict]) -> Finding {
    let limited = servers.iter().filter(|server| server.get("maxmemory").unwrap_or(0_u64) > 0);
    let mut policies = limited.filter_map(|server| server.get::<String>("maxmemory_policy"));
    match policies.find(|policy| policy != "noeviction") {
        None => Finding::Fine("Redis evicts no keys".to_owned()),
        Some(policy) if policy.starts_with("volatile") => {
            Finding::Warning(format!("maxmemory-policy {policy} can remove locks; set it to noeviction"))
        }
        Some(policy) => {
            Finding::Failure(format!("maxmemory-policy {policy} removes parts of histories; set it to noeviction"))
        }
    }
}

fn durability(servers: &[InfoDict], syncs: &[String]) -> Finding {
    if servers.iter().any(|server| server.get("aof_enabled") != Some(1)) {
        return Finding::Warning("a restart of Redis loses turns; set appendonly yes".to_owned());
    }
    match syncs.iter().find(|sync| *sync != "always") {
        Some(sync) => Finding::Warning(format!("with appendfsync {sync}, a power cut loses the last turns")),
        None if syncs.is_empty() => Finding::Fine("appendonly is on, and appendfsync cannot be read".to_owned()),
        None => Finding::Fine("each write is synced to disk".to_owned()),
    }
}
