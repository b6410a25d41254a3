//! The list of models in Anthropic's form.

use hyper::Uri;
use serde_json::{Value, json};

use crate::api::common::paging::query_parameter;
use crate::catalog::ListedModel;
use crate::model::{Error, quoted};

pub(in crate::api) fn object(model: &ListedModel) -> Value {
    json!({
        "type": "model",
        "id": model.name,
        "display_name": model.name,
        // Anthropic gives this date for a model whose release it does not know.
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": model.context_length,
    })
}

/// Returns the page that `limit`, `after_id` and `before_id` ask for. Without a limit, it has every model.
pub(in crate::api) fn page(models: &[Value], uri: &Uri) -> Result<Value, Error> {
    let position = |parameter: &str| {
        let Some(id) = query_parameter(uri, parameter) else { return Ok(None) };
        let unknown = || Error::invalid(parameter, format!("no model is named {}", quoted(&id)));
        models.iter().position(|model| model["id"] == id).map(Some).ok_or_else(unknown)
    };
    let limit = match query_parameter(uri, "limit").map(|limit| limit.parse()) {
        None => usize::MAX,
        Some(Ok(limit @ 1..)) => limit,
        Some(_) => return Err(Error::invalid("limit", "write a whole number above 0")),
    };
    let start = position("after_id")?.map_or(0, |index| index + 1);
    let end = position("before_id")?;
    let candidates = models.get(start..end.unwrap_or(models.len())).unwrap_or_default();
    let count = limit.min(candidates.len());
    // A client that pages backwards wants those nearest to its cursor.
    let data = if end.is_some() { &candidates[candidates.len() - count..] } else { &candidates[..count] };
    Ok(json!({
        "data": data,
        "has_more": count < candidates.len(),
        "first_id": data.first().map(|model| &model["id"]),
        "last_id": data.last().map(|model| &model["id"]),
    }))
}
