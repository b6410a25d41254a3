//! The `[inspector]` table, whose presence turns the inspector on.

use schemars::JsonSchema;
use serde::Deserialize;

use super::source::Source;
use super::spanned::Spanned;
use super::{Config, Keys};
use crate::env::variable;
use crate::model::Secret;

#[derive(Clone, Default)]
pub(crate) struct InspectorSettings {
    pub(crate) key: Option<Secret>,
    /// Whether the page offers to run the demo's tool loop.
    pub(crate) is_demo: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InspectorTable {
    /// The environment variable that holds the inspector's key.
    api_key_env: Option<Spanned<String>>,
    /// The file that holds the inspector's key.
    api_key_file: Option<Spanned<String>>,
}

impl InspectorTable {
    pub(super) fn checked(&self, source: &Source<'_>) -> Result<InspectorSettings, String> {
        let Some(key_setting) = self.api_key_env.as_ref().or(self.api_key_file.as_ref()) else {
            return Ok(InspectorSettings::default());
        };
        let owner = Spanned::new(key_setting.span(), "inspector".to_owned());
        let key = source.key(&owner, &self.api_key_env, &self.api_key_file)?;
        Ok(InspectorSettings { key: Some(key), is_demo: false })
    }
}

impl InspectorSettings {
    /// Takes the key from `BRIDGE_INSPECTOR_KEY`, if that is set.
    pub(super) fn with_variable(mut self, keys: Keys) -> Result<Self, String> {
        if variable(KEY_VARIABLE).is_some() {
            self.key = Some(keys.read_variable(KEY_VARIABLE)?);
        }
        Ok(self)
    }

    /// Requires a key of its own wherever there are tenants, since the inspector shows the turns of them all.
    ///
    /// That covers any address beyond loopback, which cannot be used without tenants.
    pub(super) fn check(&self, config: &Config) -> Result<(), String> {
        let Some(own) = &self.key else {
            if config.tenants.is_empty() {
                return Ok(());
            }
            let hint = format!("set {KEY_VARIABLE}, or api_key_env under [inspector]");
            return Err(format!("where clients need a key, the inspector needs one of its own; {hint}"));
        };
        if let Some(key) = config.keys().find(|key| key.equals(own)) {
            return Err(format!("{} and {} hold the same key; give the inspector its own", key.setting, own.setting));
        }
        Ok(())
    }
}

const KEY_VARIABLE: &str = "BRIDGE_INSPECTOR_KEY";
