//! Whether the servers take writes, and whether they would keep them.

use futures_util::future::join_all;

use super::failure::Failure;
use super::link::Link;
use super::script::Names;
use super::session::{self, Session};
use crate::store::{Finding, StoreError};

pub(super) async fn check_writable(link: &Link, names: &Names) -> Result<(), StoreError> {
    let key = names.table("absent");
    // The command changes nothing, but fails as a write would on a server that is full or read-only.
    link.query::<()>(redis::cmd("SET").arg(&key).arg("").arg("XX")).await?;
    Ok(link.check_durable(&key).await?)
}

/// Reports on each primary. A failure means that a durable store would send it no write.
pub(super) async fn describe(link: &Link) -> Result<Vec<Finding>, StoreError> {
    let sessions = match link.primaries().await {
        Ok(primaries) => join_all(primaries.into_iter().map(Session::open)).await,
        Err(failure) => vec![Err(failure)],
    };
    let mut findings: Vec<Finding> = Vec::new();
    for finding in sessions.into_iter().flat_map(|session| findings_of(session, link.durable)) {
        // The primaries of a cluster mostly agree.
        if !findings.iter().any(|earlier| text(earlier) == text(&finding)) {
            findings.push(finding);
        }
    }
    Ok(findings)
}

fn findings_of(session: Result<Session, Failure>, durable: bool) -> Vec<Finding> {
    let session = match session {
        Ok(session) => session,
        Err(failure) => {
            return vec![Finding::Warning(format!("the settings cannot be read: {}", StoreError::from(failure)))];
        }
    };
    if !durable {
        let warning = "durable = false, so Redis can lose completed turns in a crash, a failover or an eviction";
        return vec![Finding::Warning(warning.to_owned())];
    }
    let mut findings = session.findings();
    let refusal = session::refusal(&findings);
    findings.retain(|finding| !matches!(finding, Finding::Failure(_)));
    findings.extend(refusal.map(Finding::Failure));
    findings
}

fn text(finding: &Finding) -> &str {
    let (Finding::Fine(text) | Finding::Warning(text) | Finding::Failure(text)) = finding;
    text
}
