//! Applies a history's configuration updates to a request's reasoning and format. `tools` applies them to its tools.

use serde_json::{Map, Value};

use crate::engine::caches::ToolSource;
use crate::engine::state::Engine;
use crate::json::fields::{self, MAX_OBJECT_BYTES};
use crate::model::{Error, Format, Purpose, Tenant, TurnRequest};

/// `loaded` are the tool lists that the history's items have brought, oldest first. They override the request's fields.
pub(super) async fn apply(
    engine: &Engine,
    tenant: &Tenant,
    loaded: &[ToolSource],
    request: &mut TurnRequest,
) -> Result<(), Error> {
    let mut reasoning = Map::new();
    let mut format = None;
    for source in loaded {
        let update = engine.caches.update(&engine.store, tenant, source).await?;
        reasoning.extend(update.reasoning.clone());
        format = update.format.clone().or(format);
    }
    if !reasoning.is_empty() {
        set_reasoning(request, reasoning)?;
    }
    // A summary is plain text.
    if let Some(format) = format.filter(|_| request.purpose == Purpose::Answer) {
        let option = (!matches!(format, Format::Text)).then(|| crate::json::raw(&format));
        request.options.set("text.format", option);
        request.format = format;
    }
    Ok(())
}

fn set_reasoning(request: &mut TurnRequest, updated: Map<String, Value>) -> Result<(), Error> {
    let mut reasoning = match request.options.get("reasoning") {
        Some(given) => fields::small_object(fields::document(given)?.root(), MAX_OBJECT_BYTES)
            .map_err(|error| error.within("reasoning"))?,
        None => Map::new(),
    };
    reasoning.extend(updated);
    request.options.set("reasoning", Some(crate::json::raw(&reasoning)));
    Ok(())
}
