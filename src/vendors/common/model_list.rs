//! Looks for a target in the `GET /models` of an OpenAI-compatible server.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::api::Api;
use crate::model::{Error, ErrorKind, quoted};
use crate::vendors::{Dialect, Target};

/// Returns what the list shows of the target, or an error if the server lacks it.
pub(in crate::vendors) async fn find(api: &Api, dialect: &Dialect, target: &Target) -> Result<String, Error> {
    let api = api.for_model_list(&dialect.model_list).map_err(Error::internal)?;
    let models = read_pages(&api).await?;
    if dialect.model_list.lacks_targets {
        return Ok(
            "the server answers, and takes the key. It lists no deployments, so only --probe tries this one".into()
        );
    }
    let names: Vec<&str> = models.iter().filter_map(|model| model["id"].as_str()).collect();
    // Ollama adds a tag, and Gemini a folder.
    let is_target = |name: &&str| {
        [*name, name.trim_end_matches(":latest"), name.trim_start_matches("models/")].contains(&&*target.id)
    };
    match models.as_slice() {
        _ if names.iter().any(is_target) => Ok("the server answers, and has the model".to_owned()),
        [only] if only["owned_by"] == "llamacpp" => {
            Ok("the server answers, with its one model under any name".to_owned())
        }
        _ => {
            let message = format!("the server lacks {}; it lists {}", target.setting, quoted(&names.join(", ")));
            Err(Error::vendor(ErrorKind::VendorTargetNotFound, message))
        }
    }
}

/// Reads the whole list. Anthropic's comes in pages, and Together's is a bare array.
async fn read_pages(api: &Api) -> Result<Vec<Value>, Error> {
    let mut models = Vec::new();
    let mut path = "models".to_owned();
    for _ in 0..MAX_PAGES {
        let page = api.fetch(&path, "that it lists models").await.map_err(|fault| fault.error)?;
        models.extend(page.get("data").unwrap_or(&page).as_array().into_iter().flatten().cloned());
        let Some(last) = page["last_id"].as_str().filter(|_| page["has_more"] == true) else { break };
        path = format!("models?after_id={}", utf8_percent_encode(last, NON_ALPHANUMERIC));
    }
    Ok(models)
}

const MAX_PAGES: usize = 50;
