//! Makes the configuration from `MAIAGENT_API_KEY` and its companions, when there is no file.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, StringDeserializer};

use super::{Config, DEFAULT_LISTEN, Keys, Limits, ModelSettings, values};
use crate::env::variable;
use crate::model::Secret;
use crate::vendors::{BackendSettings, DEFAULT_KIND, Query};

pub(super) const BACKEND: &str = "maiagent";

pub(super) fn config(keys: Keys) -> Result<Config, String> {
    let key = keys
        .read_variable("MAIAGENT_API_KEY")
        .map_err(|cause| format!("{cause}, or pass --config FILE. `responses-bridge demo` needs neither"))?;
    let base_url = variable("MAIAGENT_BASE_URL").or(DEFAULT_KIND.default_url.map(str::to_owned)).unwrap_or_default();
    let (base_url, query) =
        values::base_url(&base_url, DEFAULT_KIND.usual_path).map_err(|cause| format!("MAIAGENT_BASE_URL: {cause}"))?;
    let mut config = one_backend(key, base_url, query);
    let any_chatbot = ModelSettings {
        tools: setting("MAIAGENT_TOOLS")?.unwrap_or_default(),
        history: setting("MAIAGENT_HISTORY")?,
        ..ModelSettings::new(BACKEND, "", "the chatbot id in `model`".to_owned())
    };
    if let Some(id) = variable("MAIAGENT_CHATBOT_ID") {
        let id = DEFAULT_KIND.target(&id).map_err(|cause| format!("MAIAGENT_CHATBOT_ID: {cause}"))?;
        let chatbot = ModelSettings::new(BACKEND, &id, "MAIAGENT_CHATBOT_ID".to_owned());
        config
            .models
            .insert(id.clone(), ModelSettings { tools: any_chatbot.tools, history: any_chatbot.history, ..chatbot });
        config.default_model = Some(id);
    }
    config.any_chatbot = Some(any_chatbot);
    Ok(config)
}

/// Reads a variable that stands for one of a model's settings.
fn setting<T: DeserializeOwned>(name: &str) -> Result<Option<T>, String> {
    let parse = |word: String| T::deserialize(StringDeserializer::<ValueError>::new(word.trim().to_ascii_lowercase()));
    variable(name).map(parse).transpose().map_err(|cause| format!("{name}: {cause}"))
}

/// Makes a configuration with one backend, no model, and the defaults for all else.
pub(super) fn one_backend(key: Secret, base_url: String, query: Query) -> Config {
    let backend = BackendSettings {
        kind: DEFAULT_KIND,
        base_url,
        url_setting: "MAIAGENT_BASE_URL".to_owned(),
        key: Some(key),
        ca_file: None,
        query,
        headers: Default::default(),
        header_secrets: Vec::new(),
        dialect: Default::default(),
        timeouts: Default::default(),
        max_event_bytes: Limits::default().vendor_event_size,
        place: "the environment".to_owned(),
    };
    Config {
        listen: DEFAULT_LISTEN,
        admin_listen: None,
        workers: 1,
        store: Default::default(),
        stream: Default::default(),
        limits: Limits::default(),
        shutdown: Default::default(),
        tls: None,
        inspector: None,
        fetch_hosts: Vec::new(),
        mcp_hosts: Vec::new(),
        mcp_servers: IndexMap::new(),
        vector_stores: IndexMap::new(),
        tenants: Vec::new(),
        backends: IndexMap::from([(BACKEND.to_owned(), backend)]),
        models: IndexMap::new(),
        default_model: None,
        any_chatbot: None,
    }
}
