//! The `[backends]` tables.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::source::Source;
use super::{Limits, values};
use crate::model::Secret;
use crate::vendors::{BackendSettings, KINDS, Kind, MaxTokensField, SystemPlacement, Timeouts};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BackendTable {
    pub(super) kind: &'static Kind,
    base_url: Option<Spanned<String>>,
    api_key_env: Option<Spanned<String>>,
    api_key_file: Option<Spanned<String>>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    timeouts: TimeoutsTable,
    system_messages: Option<Spanned<SystemPlacement>>,
    max_tokens_field: Option<Spanned<MaxTokensField>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct TimeoutsTable {
    connect: Option<Wait>,
    first_byte: Option<Wait>,
    idle: Option<Wait>,
    overall: Option<Wait>,
}

#[derive(Clone, Copy, Deserialize)]
struct Wait(#[serde(deserialize_with = "values::wait")] Duration);

impl BackendTable {
    pub(super) fn checked(
        &self,
        name: &Spanned<String>,
        source: &Source<'_>,
        limits: &Limits,
    ) -> Result<BackendSettings, String> {
        let key = self.key(name, source)?;
        self.check_own_setting("system_messages", self.system_messages.as_ref().map(Spanned::span), source)?;
        self.check_own_setting("max_tokens_field", self.max_tokens_field.as_ref().map(Spanned::span), source)?;

        let ca_file = self.ca_file.as_ref().map(|path| source.directory().join(path));
        if let Some(path) = &ca_file {
            // The HTTP client reads it and reports on it. Reading it here only has it watched for changes.
            source.inputs.read(path).ok();
        }
        Ok(BackendSettings {
            kind: self.kind,
            base_url: self.base_url(name, source)?,
            url_setting: format!("backends.{name}.base_url"),
            key,
            ca_file,
            timeouts: self.timeouts.or_default(),
            max_event_bytes: limits.vendor_event_size,
            system_messages: self.system_messages.as_ref().map(|setting| *setting.get_ref()),
            max_tokens_field: self.max_tokens_field.as_ref().map(|setting| *setting.get_ref()),
            place: format!("{}: backends.{name}", source.place(name.span())),
        })
    }

    fn base_url(&self, name: &Spanned<String>, source: &Source<'_>) -> Result<String, String> {
        let given = source.optional(&self.base_url, |url| values::base_url(url, self.kind))?;
        given.or(self.kind.default_url.map(str::to_owned)).ok_or_else(|| {
            source.mistake(name.span(), &format!("{name} needs a base_url, like \"http://127.0.0.1:8000/v1\""))
        })
    }

    fn key(&self, name: &Spanned<String>, source: &Source<'_>) -> Result<Option<Secret>, String> {
        if !self.kind.needs_key && self.api_key_env.is_none() && self.api_key_file.is_none() {
            return Ok(None);
        }
        let key = source.key(name, &self.api_key_env, &self.api_key_file)?;
        let field = if self.api_key_env.is_some() { "api_key_env" } else { "api_key_file" };
        Ok(Some(Secret { setting: format!("{} (backends.{name}.{field})", key.setting), ..key }))
    }

    /// Refuses a setting that this kind does not take. `span` is where the table sets it, if it does.
    fn check_own_setting(&self, setting: &str, span: Option<Range<usize>>, source: &Source<'_>) -> Result<(), String> {
        let takes_it = |kind: &Kind| kind.own_settings.contains(&setting);
        let Some(span) = span.filter(|_| !takes_it(self.kind)) else { return Ok(()) };
        let mut kinds: Vec<&str> = KINDS.into_iter().filter(|kind| takes_it(kind)).map(Kind::name).collect();
        kinds.sort_unstable();
        let noun = if kinds.len() == 1 { "kind" } else { "kinds" };
        Err(source.mistake(span, &format!("{setting} is for the {noun} {}", kinds.join(" and "))))
    }
}

impl TimeoutsTable {
    fn or_default(&self) -> Timeouts {
        let default = Timeouts::default();
        let given_or = |given: Option<Wait>, default| given.map_or(default, |Wait(wait)| wait);
        Timeouts {
            connect: given_or(self.connect, default.connect),
            first_byte: given_or(self.first_byte, default.first_byte),
            idle: given_or(self.idle, default.idle),
            overall: given_or(self.overall, default.overall),
        }
    }
}
