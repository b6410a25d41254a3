//! `explain`: shows a translation without sending it.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use super::print;
use crate::config::{Config, StoreLocation};
use crate::engine::Engine;
use crate::model::{Continuation, Entry, Tenant};
use crate::store::OldFormat;

pub(super) async fn run(mut config: Config, tenant: &str, path: &Path) -> Result<(), String> {
    let body = read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let request = crate::api::parse_any(&body.into(), &config.limits).map_err(|error| error.to_string())?;
    let has_reference = request.input.entries.iter().any(|(_, entry)| match entry {
        Entry::Item(item) => item.attachments().any(|file| file.file_id.is_some()),
        _ => true,
    });
    if matches!(request.continuation, Continuation::Replay) && !has_reference {
        config.store.location = StoreLocation::Memory;
    }
    let explanation = Engine::new(&config, OldFormat::Refuse, None)?.explain(&Tenant::named(tenant), request).await;
    let explanation =
        explanation.map_err(|error| format!("the bridge would answer {}: {error}", error.kind.status()))?;

    let tools = explanation
        .tools
        .forms()
        .map(|(declared, sent, form)| json!({"declared": declared.to_string(), "sent_as": sent, "form": form}));
    let adaptations =
        explanation.notices.iter().map(|notice| json!({"notice": notice.to_string(), "reason": notice.reason}));
    let report = json!({
        "note": "This is the request for a new vendor conversation. One that is continued gets only what it has not seen.",
        "request": explanation.vendor_request,
        "tools": tools.collect::<Value>(),
        "adaptations": adaptations.collect::<Value>(),
    });
    print(format_args!("{report:#}"));
    Ok(())
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    if path != Path::new("-") {
        return std::fs::read(path);
    }
    let mut body = Vec::new();
    std::io::stdin().read_to_end(&mut body)?;
    Ok(body)
}
