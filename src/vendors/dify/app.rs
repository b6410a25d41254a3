//! Reads and caches the settings under which an app would drop a part of a message, or withdraw an answer.

use serde_json::Value;

use super::errors::SUBJECT;
use crate::model::{Attachment, Error, ErrorKind, quoted};
use crate::vendors::common::api::Api;
use crate::vendors::common::settings_cache::SettingsCache;

#[derive(Default)]
pub(super) struct App(SettingsCache<Settings>);

/// Each field is `None` while it has never been readable.
#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) moderates_answers: Option<bool>,
    takes_files: Option<bool>,
    /// Empty if the app does not say.
    pub(super) file_types: Vec<String>,
    variables: Option<Vec<String>>,
}

/// What a message needs the app to take.
pub(super) struct Needs<'a> {
    pub(super) file: Option<&'a Attachment>,
    pub(super) instructions_input: Option<&'a str>,
}

impl App {
    /// Returns the settings, unless they show that Dify would ignore a part of the message without an error.
    pub(super) async fn settings_for(&self, api: &Api, needs: &Needs<'_>) -> Result<Settings, Error> {
        let read = || async { Some(Settings::of(&api.fetch("parameters", SUBJECT).await.ok()?)) };
        let settings = self.0.get(|known| known.check(needs).is_err(), read).await;
        settings.check(needs)?;
        Ok(settings)
    }

    /// Notes that moderation has replaced an answer, so that the next one is buffered.
    pub(super) async fn note_moderation(&self) {
        self.0.update(|settings| settings.moderates_answers = Some(true)).await;
    }
}

impl Settings {
    fn of(parameters: &Value) -> Self {
        let moderation = &parameters["sensitive_word_avoidance"];
        let checks_only_questions = moderation["config"]["outputs_config"]["enabled"] == false;
        let uploads = &parameters["file_upload"];
        let file_types = uploads["allowed_file_types"].as_array().into_iter().flatten();
        Self {
            moderates_answers: moderation["enabled"].as_bool().map(|is_on| is_on && !checks_only_questions),
            // Older apps have a switch for images alone.
            takes_files: uploads
                .is_object()
                .then(|| uploads.get("enabled").unwrap_or(&uploads["image"]["enabled"]) == true),
            file_types: file_types.filter_map(Value::as_str).map(str::to_owned).collect(),
            variables: parameters["user_input_form"].is_array().then(|| variables(parameters, |_| true)),
        }
    }

    fn check(&self, needs: &Needs<'_>) -> Result<(), Error> {
        if let Some(file) = needs.file.filter(|_| self.takes_files == Some(false)) {
            let name = quoted(&file.filename);
            let message =
                format!("the app would ignore the file {name}; turn on its file upload at Dify, or send text");
            return Err(Error::unsupported("input", message));
        }
        if let Some((name, variables)) = needs.instructions_input.zip(self.variables.as_ref())
            && !variables.iter().any(|variable| variable == name)
        {
            let name = quoted(name);
            let message = format!("the app has no variable {name}; add it at Dify, or remove dify.instructions_input");
            return Err(Error::vendor(ErrorKind::VendorTargetNotFound, message));
        }
        Ok(())
    }
}

/// Says what kind of app the key belongs to, and what it needs. Fails unless it is one that chats.
pub(super) async fn inspect(api: &Api) -> Result<String, Error> {
    let info = api.fetch("info", SUBJECT).await.map_err(|fault| fault.error)?;
    let kind = match info["mode"].as_str() {
        Some("chat") => "a chatbot",
        Some("agent-chat" | "agent") => "an agent",
        Some("advanced-chat") => "a chatflow",
        Some(mode) => {
            let message =
                format!("the app's mode is {}; use the key of a chatbot, an agent or a chatflow", quoted(mode));
            return Err(Error::vendor(ErrorKind::VendorTargetNotFound, message));
        }
        None => "of a kind that this version of Dify does not tell",
    };
    let parameters = api.fetch("parameters", SUBJECT).await.map_err(|fault| fault.error)?;
    let mut finding = format!("the key works, and the app is {kind}");
    let required = variables(&parameters, |field| field["required"] == true);
    if !required.is_empty() {
        let names: Vec<String> = required.iter().map(|name| quoted(name)).collect();
        finding += &format!("; dify.inputs must give it {}", names.join(", "));
    }
    if Settings::of(&parameters).moderates_answers == Some(true) {
        finding += "; it moderates its answers, so each is sent only when it is whole";
    }
    Ok(finding)
}

/// Lists the names of variables. Each entry of the form has one key, which is the type of its field.
fn variables(parameters: &Value, is_wanted: impl Fn(&Value) -> bool) -> Vec<String> {
    let entries = parameters["user_input_form"].as_array().into_iter().flatten().filter_map(Value::as_object);
    let fields = entries.flat_map(|entry| entry.values()).filter(|field| is_wanted(field));
    fields.filter_map(|field| field["variable"].as_str()).map(str::to_owned).collect()
}
