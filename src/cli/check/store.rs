//! The part of `check --live` that tries the store. It fails wherever `serve` would refuse to start.

use crate::cli::print;
use crate::config::Config;
use crate::model::Digest;
use crate::store::{Finding, OldFormat, OwnerFile, Store, StoreError};

pub(super) async fn findings(config: &Config) -> Vec<Finding> {
    if let Err(cause) = check_owner(config) {
        return vec![Finding::Failure(cause)];
    }
    match diagnose(config).await {
        Ok(findings) => findings,
        Err(cause @ StoreError::OldFormat) => vec![Finding::Warning(cause.to_string())],
        Err(cause) => vec![Finding::Failure(cause.to_string())],
    }
}

pub(super) fn report(findings: &[Finding]) -> Result<(), String> {
    for finding in findings {
        match finding {
            Finding::Fine(text) => print(format_args!("store: {text}")),
            Finding::Warning(text) => print(format_args!("store: warning: {text}")),
            Finding::Failure(text) => print(format_args!("store: FAILED: {text}")),
        }
    }
    if has_failure(findings) { Err("the store failed".to_owned()) } else { Ok(()) }
}

fn check_owner(config: &Config) -> Result<(), String> {
    OwnerFile::lock(&config.store.location)?.map_or(Ok(()), |owner| owner.check(config, config.listen))
}

async fn diagnose(config: &Config) -> Result<Vec<Finding>, StoreError> {
    let store = Store::open(&config.store, OldFormat::Refuse, Digest::default())?;
    // The settings come first, since `serve` judges them before it looks at the format.
    let settings = store.describe().await?;
    if has_failure(&settings) {
        return Ok(settings);
    }
    let mut findings = store.diagnose().await?;
    findings.insert(0, Finding::Fine("writing, reading, locking and deleting work".to_owned()));
    Ok(findings)
}

fn has_failure(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| matches!(finding, Finding::Failure(_)))
}
