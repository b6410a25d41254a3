//! Makes the configuration from `MAIAGENT_API_KEY` and its companions, when there is no file.

use hyper::Uri;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, StringDeserializer};

use super::{Config, DEFAULT_LISTEN, Keys, Limits, ModelSettings, values};
use crate::env::variable;
use crate::model::Secret;
use crate::vendors::{BackendSettings, DEFAULT_KIND, Kind, Query};

pub(super) const BACKEND: &str = "maiagent";
const KEY: &str = "MAIAGENT_API_KEY";
pub(super) const BASE_URL: &str = "MAIAGENT_BASE_URL";

pub(super) fn config(keys: Keys) -> Result<Config, String> {
    let key = keys.read_variable(KEY).map_err(|cause| match variable(KEY) {
        Some(_) => cause,
        None => format!("{cause}, or pass --config FILE. `responses-bridge demo` needs neither"),
    })?;
    let hosted = || (DEFAULT_KIND.default_url.unwrap_or_default().to_owned(), Query::default());
    let (base_url, query) = base_url(DEFAULT_KIND)?.unwrap_or_else(hosted);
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

/// Reads `MAIAGENT_BASE_URL`, if it is set and is about this kind of backend.
pub(super) fn base_url(kind: &Kind) -> Result<Option<(String, Query)>, String> {
    let url = variable(BASE_URL).filter(|_| kind.name() == DEFAULT_KIND.name());
    url.map(|url| values::base_url(&url, kind.usual_path)).transpose().map_err(|cause| format!("{BASE_URL}: {cause}"))
}

/// Refuses a file's URL of the hosted service while `MAIAGENT_BASE_URL` names another host. Examples have that URL.
pub(super) fn check_file_agrees(kind: &Kind, url_in_file: &str) -> Result<(), String> {
    let host = |url: &str| Some(url.parse::<Uri>().ok()?.host()?.trim_end_matches('.').to_ascii_lowercase());
    let is_hosted = |url: &str| kind.default_url.is_some_and(|hosted| host(hosted) == host(url));
    if is_hosted(url_in_file) && base_url(kind)?.is_some_and(|(url, _)| !is_hosted(&url)) {
        return Err(format!(
            "this is MaiAgent's hosted service, but {BASE_URL} names another host; remove base_url to use that host, or \
             unset the variable"
        ));
    }
    Ok(())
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
        url_setting: BASE_URL.to_owned(),
        key: Some(key),
        ca_file: None,
        query,
        headers: Default::default(),
        header_secrets: Vec::new(),
        dialect: Default::default(),
        timeouts: Default::default(),
        cool_down: BackendSettings::DEFAULT_COOL_DOWN,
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
        cors_origins: Vec::new(),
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
