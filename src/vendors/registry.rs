//! Every kind of vendor that the bridge can talk to.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use super::common::ids;
use super::{
    Backend, BackendSettings, Options, Profile, a2a, ag_ui, chat, dify, maiagent, messages, rebyte, rebyte_responses,
    responses,
};
use crate::model::Error;

pub(crate) const KINDS: &[&Kind] = &[
    &maiagent::KIND,
    &rebyte::KIND,
    &rebyte_responses::KIND,
    &dify::KIND,
    &responses::KIND,
    &chat::KIND,
    &messages::KIND,
    &ag_ui::KIND,
    &a2a::KIND,
];

/// The kind that is served without a configuration file.
pub(crate) const DEFAULT_KIND: &Kind = &maiagent::KIND;

/// What the configuration must know of a vendor, and how to make its backend.
pub(crate) struct Kind {
    pub(crate) profile: &'static Profile,
    pub(crate) build: fn(&BackendSettings) -> Result<Arc<dyn Backend>, String>,
    /// `None` for an API that many servers speak.
    pub(crate) default_url: Option<&'static str>,
    /// The path of a base URL that names only a host. If it is empty, the URL is an agent's own, and is used as written.
    pub(crate) usual_path: &'static str,
    pub(crate) needs_key: bool,
    /// The keys of a `[backends]` table that only some kinds take.
    pub(crate) own_settings: &'static [&'static str],
    /// Refuses a `target` that cannot be right, and says what to write. One that was left out is empty.
    pub(crate) check_target: fn(&str) -> Result<(), String>,
    /// What a model's table with the kind's name holds, if it may have one.
    pub(crate) model_options: Option<&'static str>,
    /// Set if a request may bring options for this vendor, in a field that has the kind's name.
    pub(crate) request_options: Option<CombineOptions>,
}

/// Checks a vendor's own options from a model's table and from a request, and combines them.
type CombineOptions = fn(Option<&Map<String, Value>>, Option<&Map<String, Value>>) -> Result<Options, Error>;

impl Kind {
    pub(crate) fn name(&self) -> &'static str {
        self.profile.kind
    }

    /// Returns the target without the space around it, if this vendor can have such a target.
    pub(crate) fn target(&self, target: &str) -> Result<String, String> {
        let target = target.trim();
        (self.check_target)(target)?;
        Ok(target.to_owned())
    }
}

impl<'de> Deserialize<'de> for &'static Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        KINDS.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            let known = KINDS.iter().map(|kind| format!("`{}`", kind.name())).collect::<Vec<_>>().join(", ");
            de::Error::custom(format!("unknown variant `{name}`, expected one of {known}"))
        })
    }
}

/// Whether a request field holds one vendor's own options. They are inherited even through another vendor's turns.
pub(crate) fn is_vendor_options(field: &str) -> bool {
    KINDS.iter().any(|kind| kind.request_options.is_some() && kind.name() == field)
}

/// Checks the options of a kind whose requests take some, whether or not a backend of that kind gets them.
pub(crate) fn check_vendor_options(
    kind: &str,
    operator: Option<&Map<String, Value>>,
    client: Option<&Map<String, Value>>,
) -> Result<(), Error> {
    match KINDS.iter().find(|known| known.name() == kind).and_then(|known| known.request_options) {
        Some(combine) => combine(operator, client).map(drop).map_err(|error| error.within(kind)),
        None => Ok(()),
    }
}

/// Checks a target that becomes one segment of the vendor's URL. `what` names it for the error.
pub(super) fn check_id(target: &str, what: &str) -> Result<(), String> {
    if target.is_empty() || !target.chars().all(ids::is_plain) {
        return Err(format!("write {what} alone: letters, digits, - and _"));
    }
    Ok(())
}

/// Checks a target that travels in the body. `what` names it for the error.
pub(super) fn check_model_name(target: &str, what: &str) -> Result<(), String> {
    if target.is_empty() || target.contains(char::is_control) {
        return Err(format!("write {what}"));
    }
    Ok(())
}
