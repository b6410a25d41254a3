//! `GET /v1/models` and `/v1/models/{id}`, which the front ends share.

use hyper::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::messages;
use crate::catalog::ListedModel;
use crate::model::Error;
use crate::server::{Caller, HttpRequest, HttpResponse, response, routed_method};

pub(super) async fn route(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    if routed_method(&request) != Method::GET {
        return Ok(response::method_not_allowed("GET"));
    }
    let catalog = &caller.engine().catalog;
    let created = caller.state.started_at;
    let is_anthropic = messages::is_own_client(&request);
    let object = |model: &ListedModel| match is_anthropic {
        true => messages::models::object(model),
        false => openai_object(model, created),
    };
    if path.is_empty() {
        let models = catalog.list(caller.tenant()).await?;
        let data: Vec<Value> = models.iter().map(object).collect();
        if is_anthropic {
            return Ok(response::json(&messages::models::page(&data, request.uri())?));
        }
        return Ok(response::json(&json!({"object": "list", "data": data})));
    }
    // A name may have slashes, and clients differ on whether they escape them.
    let name = percent_decode_str(&path.join("/")).decode_utf8_lossy().into_owned();
    let model = catalog.model(caller.tenant(), &name).await?;
    Ok(response::json(&object(&ListedModel { name, ..catalog.listed(&model).await })))
}

fn openai_object(model: &ListedModel, created: u64) -> Value {
    let mut object = json!({"id": model.name, "object": "model", "created": created, "owned_by": model.vendor_kind});
    // OpenAI has no field for it. Clients know this one from OpenRouter.
    if let Some(length) = model.context_length {
        object["context_length"] = length.into();
    }
    object
}
