//! The models that the bridge serves, each bound to its backend.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexMap;
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::context_lengths::ContextLengths;
use super::directory::{Directory, ListedModel, no_such_model};
use super::health::{Failure, Health, Permit};
use super::permissions::Permissions;
use crate::config::{Config, ModelSettings, ToolsMode};
use crate::model::{Blob, Digest, Error, ErrorKind, Secret, Tenant, is_uuid};
use crate::tools::{ServerTools, Source, ToolAuthority, ToolLimits, ToolList, ToolSet};
use crate::vendors::{Backend, BackendSettings, Dialect, OptionRules, Options, Target, Timeouts, check_vendor_options};

pub(crate) struct Catalog {
    vendors: IndexMap<String, Arc<Vendor>>,
    models: IndexMap<String, Arc<Model>>,
    default: Option<Arc<Model>>,
    /// Without a configuration file, every target of the one vendor is a model.
    any_target: Option<AnyTarget>,
    permissions: Permissions,
}

struct AnyTarget {
    settings: ModelSettings,
    directory: Directory,
}

/// One `[backends]` entry.
pub(crate) struct Vendor {
    pub(crate) name: String,
    pub(crate) base_url: String,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_reply_bytes: usize,
    pub(crate) secrets: Vec<Secret>,
    pub(crate) dialect: Dialect,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) health: Arc<Health>,
    cool_down: Duration,
    context_lengths: ContextLengths,
}

pub(crate) struct Model {
    pub(crate) name: String,
    /// What a reply calls it. That is `name`, unless the request has chosen it by the vendor's name for its target.
    pub(crate) name_in_replies: String,
    pub(crate) vendor: Arc<Vendor>,
    pub(crate) target: Target,
    /// Marks what this backend and target attach to their output, so that it goes back to no other.
    pub(crate) owner_tag: String,
    /// Stands for this backend and target.
    pub(crate) target_digest: Digest,
    pub(crate) client_tools: Option<Blob>,
    pub(crate) settings: ModelSettings,
    /// For a model with fallbacks. Its target may fail while the other models of its backend work.
    health: Option<Arc<Health>>,
}

impl Vendor {
    /// Limits the time of a request that is no message to the model, such as a search or a contact's look-up.
    pub(crate) async fn in_time<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.timeouts.first_byte;
        let too_late =
            |_| Error::vendor(ErrorKind::VendorTimeout, format!("no answer within {limit:?} (timeouts.first_byte)"));
        tokio::time::timeout(limit, request).await.map_err(too_late)?
    }
}

impl Catalog {
    /// Binds every model. That finds the mistakes that only a backend can see, so that none waits for a request.
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        let mut catalog = Self {
            vendors: IndexMap::new(),
            models: IndexMap::new(),
            default: None,
            any_target: None,
            permissions: Permissions::new(config),
        };
        for (name, settings) in &config.backends {
            let vendor = Vendor::new(name, settings).map_err(|cause| format!("{}: {cause}", settings.place))?;
            catalog.vendors.insert(name.clone(), Arc::new(vendor));
        }
        for (name, settings) in &config.models {
            let in_place = |error| format!("{}.{error}", settings.place);
            let model = Arc::new(catalog.bind(name, settings.clone()).map_err(in_place)?);
            model.check().map_err(in_place)?;
            catalog.models.insert(name.clone(), model);
        }
        catalog.default = config.default_model.as_ref().and_then(|name| catalog.named(name)).cloned();
        if let Some(settings) = config.any_chatbot.clone()
            && let Some(vendor) = catalog.vendor(&settings.backend)
        {
            let only_target = catalog.default.as_ref().map(|model| model.target.clone());
            let directory = Directory::new(vendor.backend.clone(), only_target);
            catalog.any_target = Some(AnyTarget { settings, directory });
        }
        Ok(catalog)
    }

    /// Finds the model that serves this name for this tenant.
    pub(crate) async fn model(&self, tenant: &Tenant, name: &str) -> Result<Arc<Model>, Error> {
        let configured = match (self.named(name), &self.any_target, &self.default) {
            (Some(model), ..) => Some(model),
            // Only an id is let into the vendor's URL.
            (None, Some(any), None) if is_uuid(name) => return self.bind_target(any, name, name),
            (None, Some(any), None) if !name.is_empty() => {
                let id = Box::pin(any.directory.find(name)).await?;
                return self.bind_target(any, &id, name);
            }
            // The operator has chosen one target, and an id can only mean that one or another.
            (None, Some(_), Some(only)) if is_uuid(name) => {
                Some(only).filter(|only| only.name.eq_ignore_ascii_case(name))
            }
            (None, _, default) => default.as_ref(),
        };
        match configured {
            Some(model) if self.allows(tenant, model) => Ok(model.clone()),
            _ if self.any_target.is_some() => Err(no_such_model(name, "use a name that GET /v1/models lists")),
            _ => {
                let names: Vec<&str> = self.models_of(tenant).map(|model| model.name.as_str()).collect();
                Err(no_such_model(name, &format!("choose from {}", names.join(", "))))
            }
        }
    }

    /// Lists the names that this tenant can use.
    pub(crate) async fn list(&self, tenant: &Tenant) -> Result<Vec<ListedModel>, Error> {
        if let Some(any) = &self.any_target {
            return any.directory.list().await;
        }
        Ok(join_all(self.models_of(tenant).map(|model| self.listed(model))).await)
    }

    /// Describes a model as a client's picker shows it.
    pub(crate) async fn listed(&self, model: &Model) -> ListedModel {
        let vendor = &model.vendor;
        let context_length = match model.settings.context_length {
            Some(of_operator) => Some(of_operator),
            None => {
                let at_vendor = self.models().filter(|other| other.vendor.name == vendor.name);
                let targets: Vec<&Target> = at_vendor.map(|other| &other.target).collect();
                vendor.context_lengths.get(model.backend(), &targets, &model.target).await
            }
        };
        ListedModel { name: model.name_in_replies.clone(), vendor_kind: model.backend().profile().kind, context_length }
    }

    /// Whether a name that is served reaches a file's `default_model` only because no model has it.
    pub(crate) fn falls_to_default(&self, name: &str) -> bool {
        self.any_target.is_none() && self.named(name).is_none()
    }

    /// Returns the configured model with exactly this name.
    pub(crate) fn named(&self, name: &str) -> Option<&Arc<Model>> {
        self.models.get(name)
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &Model> {
        self.models.values().map(Arc::as_ref)
    }

    pub(crate) fn vendor(&self, name: &str) -> Option<&Arc<Vendor>> {
        self.vendors.get(name)
    }

    /// Whether a model, or one of its fallbacks, has a vendor that keeps conversations.
    pub(crate) fn may_use_threads(&self, model: &Model) -> bool {
        let fallbacks = model.settings.fallbacks.iter().filter_map(|name| self.named(name)).map(Arc::as_ref);
        [model].into_iter().chain(fallbacks).any(|model| model.backend().profile().keeps_threads)
    }

    pub(crate) fn log_ignored_keys(&self) {
        for model in self.models().filter(|model| !model.settings.ignored_keys.is_empty()) {
            tracing::warn!(model = model.name, keys = model.settings.ignored_keys.join(", "), "ignored in agent_file");
        }
    }

    pub(crate) fn models_of(&self, tenant: &Tenant) -> impl Iterator<Item = &Model> {
        self.models().filter(move |model| self.allows(tenant, model))
    }

    pub(crate) fn allows_all_models(&self, tenant: &Tenant) -> bool {
        self.permissions.allows_all_models(tenant)
    }

    pub(crate) fn is_shared_by_tenants(&self, model: &Model) -> bool {
        self.permissions.allows_model_to_several(&model.name)
    }

    fn allows(&self, tenant: &Tenant, model: &Model) -> bool {
        self.permissions.allows_model(tenant, &model.name)
    }

    fn bind_target(&self, any: &AnyTarget, id: &str, requested_name: &str) -> Result<Arc<Model>, Error> {
        let model = self.bind(id, ModelSettings { target: id.to_ascii_lowercase(), ..any.settings.clone() })?;
        Ok(Arc::new(Model { name_in_replies: requested_name.to_owned(), ..model }))
    }

    fn bind(&self, name: &str, settings: ModelSettings) -> Result<Model, Error> {
        let vendor =
            self.vendor(&settings.backend).ok_or_else(|| Error::invalid("backend", "there is no such backend"))?;
        let owner = [&vendor.name, vendor.backend.profile().kind, &vendor.base_url, &settings.target];
        // A conversation cannot change between native tools and tools by prompt.
        let form = (settings.tools == ToolsMode::Prompt).then_some("prompt");
        let target_digest = Digest::of(owner.into_iter().chain(form).map(str::as_bytes));
        let has_tools = !settings.client_tools.is_empty();
        Ok(Model {
            name: name.to_owned(),
            name_in_replies: name.to_owned(),
            vendor: vendor.clone(),
            owner_tag: target_digest.short(),
            target_digest,
            target: Target { id: settings.target.clone(), setting: settings.target_setting.clone() },
            client_tools: has_tools.then(|| Blob::new(crate::json::bytes(&settings.client_tools))),
            health: (!settings.fallbacks.is_empty()).then(|| Health::new(&vendor.name, name, vendor.cool_down)),
            settings,
        })
    }
}

impl Vendor {
    fn new(name: &str, settings: &BackendSettings) -> Result<Self, String> {
        Ok(Self {
            name: name.to_owned(),
            base_url: settings.base_url.clone(),
            timeouts: settings.timeouts,
            max_reply_bytes: settings.max_event_bytes,
            secrets: settings.secrets(),
            dialect: settings.dialect.clone(),
            backend: (settings.kind.build)(settings)?,
            health: Health::new(name, "", settings.cool_down),
            cool_down: settings.cool_down,
            context_lengths: ContextLengths::default(),
        })
    }
}

impl Model {
    pub(crate) fn backend(&self) -> &dyn Backend {
        self.vendor.backend.as_ref()
    }

    /// Returns `None` while it or its backend cools down.
    pub(crate) fn permit(&self) -> Option<Permit> {
        let now = Instant::now();
        let own = self.health.as_ref().map_or_else(|| Some(Permit::default()), |health| health.permit(now))?;
        Some(own.and(self.vendor.health.permit(now)?))
    }

    /// Notes a whole reply to a request that was sent at `started`.
    pub(crate) fn note_success(&self, started: Instant) {
        self.health.iter().chain([&self.vendor.health]).for_each(|health| health.succeeded(started));
    }

    /// Returns how long its backend cools down for this failure, or else how long it does itself.
    pub(crate) fn note_failure(&self, failure: &Failure<'_>) -> Option<Duration> {
        self.vendor.health.failed(failure).or_else(|| self.health.as_ref()?.failed(failure))
    }

    /// Fails if the model is to be given tools, and the vendor says that it would ignore them.
    pub(crate) async fn check_takes_tools(&self) -> Result<(), Error> {
        if self.settings.tools != ToolsMode::Native {
            return Ok(());
        }
        let Some(cause) = self.backend().why_tools_are_ignored(&self.target).await else { return Ok(()) };
        let without_file = "Without a file, set MAIAGENT_TOOLS=prompt or MAIAGENT_TOOLS=drop";
        Err(Error::unsupported("tools", format!("{cause}. {WITHOUT_NATIVE_TOOLS}. {without_file}")))
    }

    /// Fails if the model is to be given tools, and its kind of vendor has no place for any.
    pub(crate) fn check_kind_takes_tools(&self) -> Result<(), Error> {
        let profile = self.backend().profile();
        if self.settings.tools != ToolsMode::Native || profile.tool_limits.authority != ToolAuthority::Nobody {
            return Ok(());
        }
        let kind = profile.kind;
        Err(Error::unsupported("tools", format!("a backend of the kind {kind} takes no tools. {WITHOUT_NATIVE_TOOLS}")))
    }

    /// Fails if an end user's turn with these options would share the vendor's memory with other people's.
    pub(crate) async fn check_separates_end_users(&self, options: &Options) -> Result<(), Error> {
        // A fallback's options include the requested model's, which say nothing about this target.
        if options.has_own_contact || (options.allows_shared_memory && self.own_options()?.allows_shared_memory) {
            return Ok(());
        }
        match self.backend().why_memory_is_shared(&self.target).await {
            Some(reason) => Err(Error::unsupported("model", reason)),
            None => Ok(()),
        }
    }

    /// Returns the rules for the options of a request that offers the vendor tools, or none.
    pub(crate) fn option_rules(&self, has_tools: bool) -> OptionRules<'_> {
        let tools_are_prompted = self.has_prompted_tools();
        OptionRules { profile: self.backend().profile(), dialect: &self.vendor.dialect, has_tools, tools_are_prompted }
    }

    pub(crate) fn has_prompted_tools(&self) -> bool {
        self.settings.tools == ToolsMode::Prompt
    }

    pub(crate) fn tool_limits(&self) -> ToolLimits {
        if self.has_prompted_tools() { ToolLimits::PROMPTED } else { self.backend().profile().tool_limits }
    }

    /// Says what to check when a required call never comes.
    pub(crate) fn missing_call_hint(&self) -> &'static str {
        if self.has_prompted_tools() { MISSING_PROMPTED_CALL } else { self.backend().profile().missing_call_hint }
    }

    /// Returns one kind of vendor's own options, as the operator set them.
    pub(crate) fn vendor_options(&self, kind: &str) -> Option<&Map<String, Value>> {
        self.settings.extensions.get(kind)?.as_object()
    }

    /// Fits the tools that the configuration gives this model.
    pub(crate) fn own_tools(&self) -> Result<ToolSet, Error> {
        self.own_tools_with(&ServerTools::default())
    }

    pub(crate) fn own_tools_with(&self, server_tools: &ServerTools) -> Result<ToolSet, Error> {
        let source = self
            .client_tools
            .as_ref()
            .map(|tools| Source { path: Source::CONFIGURED.to_owned(), json: tools.bytes.clone() });
        ToolSet::fit(source.as_slice(), server_tools, self.tool_limits(), ToolList::MAX_TOOLS)
    }

    /// Returns the vendor's options for a request that brings none.
    pub(crate) fn own_options(&self) -> Result<Options, Error> {
        self.backend().options(self.vendor_options(self.backend().profile().kind), None)
    }

    fn check(&self) -> Result<(), Error> {
        self.own_tools()?;
        if self.client_tools.is_some() || !self.settings.mcp_servers.is_empty() {
            self.check_kind_takes_tools()?;
        }
        self.own_options()?;
        // Another kind's table holds at a fallback, and for the searches that the bridge runs.
        for kind in self.settings.extensions.keys() {
            check_vendor_options(kind, self.vendor_options(kind), None)?;
        }
        Ok(())
    }
}

const WITHOUT_NATIVE_TOOLS: &str = "Set tools = \"prompt\" on the model to describe them in its messages, or tools = \"drop\" \
    to answer without them";
const MISSING_PROMPTED_CALL: &str = "With tools = \"prompt\" the model must be able to follow a format, and the agent's own \
    prompt must not forbid code blocks";
