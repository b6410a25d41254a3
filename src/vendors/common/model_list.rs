//! Looks for a target in the `GET /models` of an OpenAI-compatible server.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::api::Api;
use crate::model::{Error, ErrorKind, quoted};
use crate::vendors::{Dialect, Target};

/// Returns what the list shows of the target, or an error if the server lacks it.
pub(in crate::vendors) async fn find(api: &Api, dialect: &Dialect, target: &Target) -> Result<String, Error> {
    let models = read_pages(api, dialect).await?;
    if dialect.model_list.lacks_targets {
        return Ok(
            "the server answers, and takes the key. It lists no deployments, so only --probe tries this one".into()
        );
    }
    match entry_of(&models, target) {
        Some(entry) if has_name(entry, target) => Ok("the server answers, and has the model".to_owned()),
        Some(_) => Ok("the server answers, with its one model under any name".to_owned()),
        None => {
            let names: Vec<&str> = models.iter().filter_map(|model| model["id"].as_str()).collect();
            let message = format!("the server lacks {}; it lists {}", target.setting, quoted(&names.join(", ")));
            Err(Error::vendor(ErrorKind::VendorTargetNotFound, message))
        }
    }
}

pub(in crate::vendors) async fn context_lengths(
    api: &Api,
    dialect: &Dialect,
    targets: &[&Target],
) -> Result<Vec<Option<u64>>, Error> {
    let models = read_pages(api, dialect).await?;
    Ok(targets.iter().map(|target| context_length(entry_of(&models, target)?)).collect())
}

/// Reads the length from a model's entry.
pub(in crate::vendors) fn context_length(entry: &Value) -> Option<u64> {
    LENGTH_FIELDS.iter().find_map(|field| entry.pointer(field)?.as_u64().filter(|length| *length > 0))
}

fn entry_of<'a>(models: &'a [Value], target: &Target) -> Option<&'a Value> {
    match models {
        [only] if only["owned_by"] == "llamacpp" => Some(only),
        _ => models.iter().find(|entry| has_name(entry, target)),
    }
}

/// Ollama adds a tag to the name, and Gemini a folder.
fn has_name(entry: &Value, target: &Target) -> bool {
    let is_target = |name: &str| {
        [name, name.trim_end_matches(":latest"), name.trim_start_matches("models/")].contains(&&*target.id)
    };
    entry["id"].as_str().is_some_and(is_target)
}

/// Reads the whole list. Anthropic's comes in pages, and Together's is a bare array.
async fn read_pages(api: &Api, dialect: &Dialect) -> Result<Vec<Value>, Error> {
    let api = api.for_model_list(&dialect.model_list).map_err(Error::internal)?;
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

/// Those of vLLM and SGLang, OpenRouter and Together, Groq, Mistral, Anthropic, and llama.cpp. llama.cpp's `n_ctx_train`
/// is left out, since the server may run with far less.
const LENGTH_FIELDS: [&str; 6] =
    ["/max_model_len", "/context_length", "/context_window", "/max_context_length", "/max_input_tokens", "/meta/n_ctx"];
const MAX_PAGES: usize = 50;
