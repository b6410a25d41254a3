//! How one "OpenAI-compatible" server departs from OpenAI. The known ones are in `dialects.toml`.

use hyper::Uri;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Prompt;
use super::prompt::Extras;
use crate::json;
use crate::model::{Attachment, Error, Format, VendorFields, quoted, tokens};

/// The default is a server of which nothing is known.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Dialect {
    /// `None` for the default.
    #[serde(skip)]
    pub(crate) name: Option<String>,
    /// `.name` is that host and all below it, and `:port` is any host at that port.
    hosts: Vec<String>,
    /// The path of a base URL that names only a host.
    pub(crate) usual_path: Option<String>,
    /// The header that takes the bare key, in place of `Authorization`.
    pub(crate) api_key_header: Option<String>,
    /// Whether a base URL that ends in `/v1` takes `Authorization` all the same.
    pub(crate) v1_takes_bearer: bool,
    pub(crate) system_messages: Option<SystemPlacement>,
    pub(crate) max_tokens_field: MaxTokensField,
    pub(crate) call_ids: CallIdForm,
    /// What a reply's first call must have, if this server did not attach it itself.
    pub(crate) foreign_call_fields: VendorFields,
    pub(crate) return_reasoning: ReturnedReasoning,
    /// Whether the user and the assistant must take turns, also after a tool's result.
    pub(crate) alternate_roles: bool,
    /// Whether it reads files other than images and text. Unset, it is sent them.
    pub(crate) file_parts: Option<bool>,
    /// Whether it reads a PDF as a `document_url` part, whatever `file_parts` says.
    pub(crate) document_urls: bool,
    /// The lowest `max_output_tokens` that its Responses route takes, if that differs from OpenAI's.
    pub(crate) min_output_tokens: Option<u64>,
    /// Fields of the body, or `messages.NAME` for a field that it puts on a reply and does not take back, or
    /// `tools.tool_search` for the hosted tool search.
    pub(crate) omit_fields: Vec<String>,
    pub(crate) emulate: Vec<ConstraintField>,
    /// The longest input, for a server that would cut a longer one in silence.
    pub(crate) context_tokens: Option<usize>,
    /// Whether it cuts an input that is too long without an error, so that only its count of tokens shows the cut.
    pub(super) truncates_input: bool,
    pub(super) model_list: ModelList,
}

/// Where system and developer messages go when they stand inside a history.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SystemPlacement {
    Merged,
    InPlace,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MaxTokensField {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
}

/// The form of the ids of calls that the server did not make itself.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CallIdForm {
    /// At most 40 letters, digits, `_` and `-`.
    #[default]
    Plain,
    /// Exactly nine letters and digits.
    NineCharacters,
}

/// Which messages get the text of their reasoning back. Signed and encrypted reasoning always goes back.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ReturnedReasoning {
    #[default]
    WithCalls,
    /// Every assistant message has `reasoning_content`, if only an empty one.
    Always,
    Never,
}

/// What a request can demand of a reply, and the bridge can ask for in words instead.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ConstraintField {
    #[serde(rename = "tool_choice")]
    ToolChoice,
    #[serde(rename = "parallel_tool_calls")]
    ParallelToolCalls,
    #[serde(rename = "tools.strict")]
    StrictTools,
    #[serde(rename = "text.format")]
    Format,
    /// The format, in a request that also offers tools.
    #[serde(rename = "text.format-with-tools")]
    FormatWithTools,
}

/// How `GET /models` differs from the server's other routes.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ModelList {
    /// The route stands above this part of the base URL.
    pub(super) above: Option<String>,
    pub(super) api_key_header: Option<String>,
    pub(super) headers: IndexMap<String, String>,
    /// Whether it lists something other than the names that a request can use.
    pub(super) lacks_targets: bool,
}

impl Dialect {
    /// The name that asks for the default, even at a known host.
    const GENERIC: &str = "generic";

    pub(crate) fn named(name: &str) -> Result<Self, String> {
        if name == Self::GENERIC {
            return Ok(Self::default());
        }
        let mut known = Self::known()?;
        known.shift_remove(name).ok_or_else(|| {
            let names: Vec<&str> = known.keys().map(String::as_str).collect();
            format!("there is no dialect {}; choose from {}, {}", quoted(name), names.join(", "), Self::GENERIC)
        })
    }

    /// Returns the dialect of the server at this URL, or the default.
    pub(crate) fn of_url(url: &str) -> Result<Self, String> {
        let Ok(uri) = url.trim().parse::<Uri>() else { return Ok(Self::default()) };
        let host = format!(".{}", uri.host().unwrap_or_default().to_ascii_lowercase());
        let port = uri.port().map(|port| format!(":{port}"));
        let matches = |pattern: &String| host.ends_with(pattern) || port.as_ref() == Some(pattern);
        Ok(Self::known()?.into_values().find(|dialect| dialect.hosts.iter().any(matches)).unwrap_or_default())
    }

    pub(crate) fn names() -> Vec<String> {
        Self::known().unwrap_or_default().into_keys().chain([Self::GENERIC.to_owned()]).collect()
    }

    fn known() -> Result<IndexMap<String, Self>, String> {
        let mut known: IndexMap<String, Self> =
            toml::from_str(include_str!("dialects.toml")).map_err(|cause| cause.to_string())?;
        for (name, dialect) in &mut known {
            dialect.name = Some(name.clone());
        }
        Ok(known)
    }

    /// Whether one of the engine's options is kept from the server.
    pub(super) fn withholds(&self, option: &str, has_tools: bool) -> bool {
        let emulates = |field| self.emulate.contains(&field);
        match option {
            "tool_choice" => emulates(ConstraintField::ToolChoice) || self.omits(option),
            "parallel_tool_calls" => emulates(ConstraintField::ParallelToolCalls) || self.omits(option),
            "tools.strict" => emulates(ConstraintField::StrictTools),
            "text.format" => {
                let is_emulated =
                    emulates(ConstraintField::Format) || (has_tools && emulates(ConstraintField::FormatWithTools));
                is_emulated || self.omits("response_format") || self.omits("text")
            }
            "text.verbosity" => self.omits("verbosity") || self.omits("text"),
            "top_logprobs" => self.omits(option) || self.omits("logprobs"),
            "reasoning" => self.omits(option) || self.omits("reasoning_effort"),
            "max_output_tokens" => self.omits(option) || self.omits(self.max_tokens_field.name()),
            _ => self.omits(option),
        }
    }

    /// Whether the server is asked in its own terms for any JSON object.
    pub(super) fn uses_json_mode(&self, prompt: &Prompt<'_>) -> bool {
        matches!(prompt.format, Format::JsonObject) && !self.withholds("text.format", prompt.tools.has_tools())
    }

    /// Refuses a file that the server cannot read.
    pub(super) fn check_files(&self, files: &[&Attachment]) -> Result<(), Error> {
        if self.file_parts != Some(false) {
            return Ok(());
        }
        let is_readable =
            |file: &Attachment| file.is_image() || file.is_text() || (file.is_pdf() && self.document_urls);
        let Some(file) = files.iter().find(|file| !is_readable(file)) else { return Ok(()) };
        let readable = if self.document_urls { "images, PDFs and text files" } else { "images and text files" };
        let message = format!("this model's server reads only {readable}; send the text of {}", quoted(&file.filename));
        Err(Error::unsupported("input", message))
    }

    pub(super) fn omits_from_messages(&self, field: &str) -> bool {
        self.omit_fields.iter().any(|omitted| omitted.strip_prefix("messages.") == Some(field))
    }

    /// Takes the omitted fields out of a body. One that the operator has set for the model keeps that value.
    pub(super) fn omit_from(&self, extras: &mut Extras<'_>, prompt: &Prompt<'_>) {
        extras.retain(|name, value| {
            if !self.omits(name) {
                return true;
            }
            let Some(configured) = prompt.vendor_options.fields.get(*name) else { return false };
            *value = json::raw(configured);
            true
        });
    }

    /// Refuses a prompt that the server would cut in silence, unless the request allows a cut.
    pub(super) fn check_length(&self, prompt: &Prompt<'_>) -> Result<(), Error> {
        let Some(limit) = self.context_tokens.filter(|_| !prompt.may_truncate) else { return Ok(()) };
        let history: u64 = prompt.unseen.iter().map(tokens::in_item).sum();
        let estimate = history + tokens::in_text(prompt.instructions) + prompt.tools.set.tokens;
        if estimate > limit as u64 {
            let message = format!("it has about {estimate} tokens, and the backend's context_tokens is {limit}");
            return Err(Error::too_long(message));
        }
        Ok(())
    }

    pub(super) fn omits(&self, field: &str) -> bool {
        self.omit_fields.iter().any(|omitted| omitted == field)
    }
}

impl MaxTokensField {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_host_picks_its_dialect_and_a_lookalike_does_not() {
        for (url, expected) in [
            ("https://api.openai.com/v1", Some("openai")),
            (" https://EU.api.openai.com:443", Some("openai")),
            ("https://shop.openai.azure.com/openai/deployments/d?api-version=2024-10-21", Some("azure")),
            ("https://shop.services.ai.azure.com/openai/v1", Some("azure")),
            ("https://shop.openai.azure.us", Some("azure")),
            ("https://shop.cognitiveservices.azure.cn", Some("azure")),
            ("https://shop.services.ai.azure.com.example", None),
            ("http://gpu-box:11434", Some("ollama")),
            ("https://api.openai.com.example/v1", None),
            ("https://notopenrouter.ai", None),
            ("https://proxy.example/api.openai.com", None),
            ("http://127.0.0.1:8000/v1", None),
        ] {
            assert_eq!(Dialect::of_url(url).unwrap().name.as_deref(), expected, "{url}");
        }
    }
}
