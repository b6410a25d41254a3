//! The `[inspector]` table, whose presence turns the inspector on.

use serde::Deserialize;
use toml::Spanned;

use super::source::Source;
use super::{Config, Keys};
use crate::env::variable;
use crate::model::Secret;

#[derive(Clone, Default)]
pub(crate) struct InspectorSettings {
    pub(crate) key: Option<Secret>,
    /// Whether the page offers to run the demo's tool loop.
    pub(crate) is_demo: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InspectorTable {
    api_key_env: Option<Spanned<String>>,
    api_key_file: Option<Spanned<String>>,
}

impl InspectorTable {
    pub(super) fn checked(&self, source: &Source<'_>) -> Result<InspectorSettings, String> {
        let named = self.api_key_env.as_ref().or(self.api_key_file.as_ref());
        let owner = named.map(|name| Spanned::new(name.span(), "inspector".to_owned()));
        let key = owner.map(|owner| source.key(&owner, &self.api_key_env, &self.api_key_file)).transpose()?;
        Ok(InspectorSettings { key, is_demo: false })
    }
}

impl InspectorSettings {
    pub(super) fn with_variable(self, keys: Keys) -> Result<Self, String> {
        let key = variable(KEY_VARIABLE).map(|_| keys.read_variable(KEY_VARIABLE)).transpose()?;
        Ok(Self { key: key.or(self.key), ..self })
    }

    /// It shows every tenant's turns. Any address beyond loopback has tenants.
    pub(super) fn check(&self, config: &Config) -> Result<(), String> {
        let Some(own) = &self.key else {
            let way_out = format!("set {KEY_VARIABLE}, or api_key_env under [inspector]");
            let refusal = format!("where clients need a key, the inspector needs one of its own; {way_out}");
            return if config.tenants.is_empty() { Ok(()) } else { Err(refusal) };
        };
        config.keys().find(|key| key.equals(own)).map_or(Ok(()), |key| {
            Err(format!("{} and {} hold the same key; give the inspector its own", key.setting, own.setting))
        })
    }
}

const KEY_VARIABLE: &str = "BRIDGE_INSPECTOR_KEY";
