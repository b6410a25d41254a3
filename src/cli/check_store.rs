//! The part of `check --live` that tries the store.

use super::print;
use crate::config::StoreSettings;
use crate::model::Digest;
use crate::store::{Finding, OldFormat, Store, StoreError};

pub(super) async fn run(settings: &StoreSettings) -> Result<(), String> {
    let findings = match diagnose(settings).await {
        Ok(findings) => findings,
        Err(cause @ StoreError::OldFormat) => vec![Finding::Warning(cause.to_string())],
        Err(cause) => vec![Finding::Failure(cause.to_string())],
    };
    for finding in &findings {
        match finding {
            Finding::Fine(text) => print(format_args!("store: {text}")),
            Finding::Warning(text) => print(format_args!("store: warning: {text}")),
            Finding::Failure(text) => print(format_args!("store: FAILED: {text}")),
        }
    }
    let has_failed = findings.iter().any(|finding| matches!(finding, Finding::Failure(_)));
    if has_failed { Err("the store failed".to_owned()) } else { Ok(()) }
}

async fn diagnose(settings: &StoreSettings) -> Result<Vec<Finding>, StoreError> {
    let store = Store::open(settings, OldFormat::Refuse, Digest::default())?;
    let mut findings = store.diagnose().await?;
    findings.insert(0, Finding::Fine("writing, reading, locking and deleting work".to_owned()));
    Ok(findings)
}
