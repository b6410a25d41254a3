//! The `[backends]` tables.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::headers::{self, HeadersTable};
use super::source::Source;
use super::spanned::Spanned;
use super::values::Wait;
use super::{Limits, environment, schema, values};
use crate::model::{Secret, VendorFields};
use crate::vendors::{
    BackendSettings, CallIdForm, ConstraintField, Dialect, KINDS, Kind, MaxTokensField, Query, ReturnedReasoning,
    SystemPlacement, Timeouts,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BackendTable {
    /// The API that the vendor speaks.
    #[schemars(schema_with = "schema::kind")]
    pub(super) kind: &'static Kind,
    /// Required for responses and chat, and for ag-ui and a2a, where it is the agent's own URL. It may have a query.
    /// For maiagent, MAIAGENT_BASE_URL is the default if it is set.
    base_url: Option<Spanned<String>>,
    /// The environment variable that holds the vendor's key.
    api_key_env: Option<Spanned<String>>,
    /// The file that holds the vendor's key.
    api_key_file: Option<Spanned<String>>,
    /// The header that takes the bare key, in place of Authorization.
    api_key_header: Option<Spanned<String>>,
    /// More headers for every request. Write a secret as `{ env = "NAME" }` or `{ file = "PATH" }`, with any `prefix`.
    #[serde(default)]
    headers: HeadersTable,
    /// PEM certificates to trust beside the system's.
    ca_file: Option<PathBuf>,
    /// How long the bridge waits for the vendor.
    #[serde(default)]
    timeouts: TimeoutsTable,
    /// How long models with a fallback leave this backend alone after it has failed.
    #[schemars(schema_with = "schema::time", default, extend("default" = "30s"))]
    cool_down: Option<Wait>,
    /// For responses and chat: the server whose rules apply. A known host picks its own.
    #[schemars(schema_with = "schema::dialect", default)]
    dialect: Option<Spanned<String>>,
    /// For responses and chat: whether system messages move to the start, as by default for chat, or stay in place.
    system_messages: Option<Spanned<SystemPlacement>>,
    /// For chat: the field that takes max_output_tokens.
    #[schemars(extend("default" = "max_tokens"))]
    max_tokens_field: Option<Spanned<MaxTokensField>>,
    /// For responses and chat: the form of the ids of calls that another vendor made.
    #[schemars(extend("default" = "plain"))]
    call_ids: Option<Spanned<CallIdForm>>,
    /// For chat: fields for a reply's first call, where the server attached none of that name.
    foreign_call_fields: Option<Spanned<VendorFields>>,
    /// For chat: which messages get the text of their reasoning back.
    #[schemars(extend("default" = "with-calls"))]
    return_reasoning: Option<Spanned<ReturnedReasoning>>,
    /// For chat: whether the user and the assistant must take turns. The bridge then puts short messages in the gaps.
    #[schemars(extend("default" = false))]
    alternate_roles: Option<Spanned<bool>>,
    /// For responses and chat: whether the server reads files other than images and text.
    #[schemars(extend("default" = true))]
    file_parts: Option<Spanned<bool>>,
    /// For chat: whether a PDF goes as a document_url part.
    #[schemars(extend("default" = false))]
    document_urls: Option<Spanned<bool>>,
    /// For responses: the lowest max_output_tokens that the server takes.
    #[schemars(extend("default" = 16))]
    min_output_tokens: Option<Spanned<u64>>,
    /// For responses and chat: fields to leave out, such as `user`. `messages.NAME` is a field of an earlier reply.
    omit_fields: Option<Spanned<Vec<String>>>,
    /// For responses and chat: what the server cannot enforce, so that the bridge asks for it in words.
    emulate: Option<Spanned<Vec<ConstraintField>>>,
    /// For responses and chat: the longest input, for a server that would cut a longer one in silence.
    context_tokens: Option<Spanned<NonZeroUsize>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TimeoutsTable {
    /// How long it may take to connect, with the name look-up, the proxy tunnel and the TLS handshake.
    #[schemars(schema_with = "schema::time", default, extend("default" = "10s"))]
    connect: Option<Wait>,
    /// How long it may take until the reply starts. It also limits a search, and the look-up of a contact.
    #[schemars(schema_with = "schema::time", default, extend("default" = "5m"))]
    first_byte: Option<Wait>,
    /// How long the vendor may be silent between two pieces of a reply.
    #[schemars(schema_with = "schema::time", default, extend("default" = "5m"))]
    idle: Option<Wait>,
    /// How long a whole turn may take, with its corrections and tools.
    #[schemars(schema_with = "schema::time", default, extend("default" = "15m"))]
    overall: Option<Wait>,
    /// How long an idle connection may be used again. Keep it below the time after which the server closes one.
    #[schemars(schema_with = "schema::time", default, extend("default" = "1s"))]
    keep_alive: Option<Wait>,
}

impl BackendTable {
    pub(super) fn checked(
        &self,
        name: &Spanned<String>,
        source: &Source<'_>,
        limits: &Limits,
    ) -> Result<BackendSettings, String> {
        let key = self.key(name, source)?;
        let mut dialect = self.dialect(source)?;
        let from_variable = if self.base_url.is_none() { environment::base_url(self.kind)? } else { None };
        let ((base_url, query), url_setting) = match from_variable {
            Some(url) => (url, environment::BASE_URL.to_owned()),
            None => (self.base_url(name, &dialect, source)?, format!("backends.{name}.base_url")),
        };
        if dialect.v1_takes_bearer && base_url.ends_with("/v1") {
            dialect.api_key_header = None;
        }
        if let Some(header) = source.optional(&self.api_key_header, headers::header_name)? {
            if key.is_none() {
                return Err(source.mistake(name.span(), "api_key_header needs api_key_env or api_key_file"));
            }
            dialect.api_key_header = Some(header.to_string());
        }
        let key_header = key.as_ref().map(|_| dialect.api_key_header.as_deref().unwrap_or("authorization"));
        let (headers, header_secrets) = self.headers.checked(source, key_header)?;

        Ok(BackendSettings {
            kind: self.kind,
            base_url,
            query,
            url_setting,
            key,
            ca_file: source.watched_path(self.ca_file.as_deref()),
            timeouts: self.timeouts.or_default(),
            cool_down: self.cool_down.map_or(BackendSettings::DEFAULT_COOL_DOWN, |wait| wait.0),
            max_event_bytes: limits.vendor_event_size,
            headers,
            header_secrets,
            dialect,
            place: format!("{}: backends.{name}", source.place(name.span())),
        })
    }

    /// Returns the dialect that the table names or its host implies, with each fact that the table sets itself.
    fn dialect(&self, source: &Source<'_>) -> Result<Dialect, String> {
        self.check_own_setting("dialect", self.dialect.as_ref().map(|setting| setting.span()), source)?;
        let mut dialect = match (&self.dialect, &self.base_url) {
            (Some(name), _) => source.checked(name, Dialect::named)?,
            (None, Some(url)) if self.kind.own_settings.contains(&"dialect") => source.checked(url, Dialect::of_url)?,
            (None, _) => Dialect::default(),
        };
        // Only Chat Completions has such a part.
        dialect.document_urls &= self.kind.own_settings.contains(&"document_urls");
        if let Some(placement) = self.own("system_messages", &self.system_messages, source)? {
            dialect.system_messages = Some(placement);
        }
        if let Some(field) = self.own("max_tokens_field", &self.max_tokens_field, source)? {
            dialect.max_tokens_field = field;
        }
        if let Some(form) = self.own("call_ids", &self.call_ids, source)? {
            dialect.call_ids = form;
        }
        if let Some(fields) = self.own("foreign_call_fields", &self.foreign_call_fields, source)? {
            dialect.foreign_call_fields = fields;
        }
        if let Some(returned) = self.own("return_reasoning", &self.return_reasoning, source)? {
            dialect.return_reasoning = returned;
        }
        if let Some(alternates) = self.own("alternate_roles", &self.alternate_roles, source)? {
            dialect.alternate_roles = alternates;
        }
        if let Some(takes_files) = self.own("file_parts", &self.file_parts, source)? {
            dialect.file_parts = Some(takes_files);
        }
        if let Some(takes_urls) = self.own("document_urls", &self.document_urls, source)? {
            dialect.document_urls = takes_urls;
        }
        if let Some(limit) = self.own("min_output_tokens", &self.min_output_tokens, source)? {
            dialect.min_output_tokens = Some(limit);
        }
        if let Some(fields) = self.own("omit_fields", &self.omit_fields, source)? {
            dialect.omit_fields = fields;
        }
        if let Some(fields) = self.own("emulate", &self.emulate, source)? {
            dialect.emulate = fields;
        }
        if let Some(limit) = self.own("context_tokens", &self.context_tokens, source)? {
            dialect.context_tokens = Some(limit.get());
        }
        Ok(dialect)
    }

    /// Returns the value of a setting that only some kinds take, if the table has it.
    fn own<T: Clone>(
        &self,
        setting: &str,
        given: &Option<Spanned<T>>,
        source: &Source<'_>,
    ) -> Result<Option<T>, String> {
        self.check_own_setting(setting, given.as_ref().map(|setting| setting.span()), source)?;
        Ok(given.as_ref().map(|value| value.get_ref().clone()))
    }

    fn base_url(
        &self,
        name: &Spanned<String>,
        dialect: &Dialect,
        source: &Source<'_>,
    ) -> Result<(String, Query), String> {
        let usual_path = dialect.usual_path.as_deref().unwrap_or(self.kind.usual_path);
        let given = source.optional(&self.base_url, |url| {
            let (url, query) = values::base_url(url, usual_path)?;
            environment::check_file_agrees(self.kind, &url)?;
            Ok((url, query))
        })?;
        given.or(self.kind.default_url.map(|url| (url.to_owned(), Query::default()))).ok_or_else(|| {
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
        let mut kinds: Vec<&str> = KINDS.iter().copied().filter(|kind| takes_it(kind)).map(Kind::name).collect();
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
            keep_alive: given_or(self.keep_alive, default.keep_alive),
        }
    }
}
