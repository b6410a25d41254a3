//! The models that the bridge serves, each bound to its backend.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::backend::{self, Backend, Target};
use crate::config::{self, Config, ModelSettings, Secret, Timeouts};
use crate::digest::{Blob, Digest};
use crate::error::{Error, quoted};
use crate::id::Tenant;
use crate::responses::ToolList;
use crate::tools::{Source, ToolSet};

pub(crate) struct Catalog {
    vendors: IndexMap<String, Arc<Vendor>>,
    models: IndexMap<String, Arc<Model>>,
    default: Option<Arc<Model>>,
    any_chatbot: Option<ModelSettings>,
    /// The models of each tenant that may not use all.
    allowed: HashMap<Tenant, Vec<String>>,
}

/// One `[backends]` entry.
pub(crate) struct Vendor {
    pub(crate) name: String,
    pub(crate) base_url: String,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_reply_bytes: usize,
    pub(crate) key: Option<Secret>,
    pub(crate) backend: Arc<dyn Backend>,
}

pub(crate) struct Model {
    pub(crate) name: String,
    pub(crate) vendor: Arc<Vendor>,
    pub(crate) target: Target,
    /// The mark on the reasoning of this backend and target.
    pub(crate) maker: String,
    pub(crate) client_tools: Option<Blob>,
    pub(crate) settings: ModelSettings,
}

impl Catalog {
    /// Finds the mistakes that only a backend can see, so that none waits for the first request.
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        let (vendors, models) = Default::default();
        let allowed = config
            .tenants
            .iter()
            .filter_map(|settings| Some((settings.tenant.clone(), settings.models.clone()?)))
            .collect();
        let mut catalog = Self { vendors, models, allowed, default: None, any_chatbot: config.any_chatbot.clone() };
        for (name, settings) in &config.backends {
            let backend = backend::build(settings).map_err(|cause| format!("{}: {cause}", settings.place))?;
            let vendor = Vendor {
                name: name.clone(),
                base_url: settings.base_url.clone(),
                timeouts: settings.timeouts,
                max_reply_bytes: settings.max_event_bytes,
                key: settings.key.clone(),
                backend,
            };
            catalog.vendors.insert(name.clone(), Arc::new(vendor));
        }
        for (name, settings) in &config.models {
            let model = catalog.bind(name, settings.clone()).and_then(|model| model.check().map(|()| model));
            catalog.models.insert(name.clone(), model.map_err(|error| format!("{}.{error}", settings.place))?);
        }
        catalog.default = config.default_model.as_ref().and_then(|name| catalog.models.get(name)).cloned();
        Ok(catalog)
    }

    /// The model that serves this name for this tenant.
    pub(crate) fn model(&self, tenant: &Tenant, name: &str) -> Result<Arc<Model>, Error> {
        if let Some(model) = self.named(name).filter(|model| self.allows(tenant, model)) {
            return Ok(model.clone());
        }
        // Only a UUID is let into the vendor's URL.
        if let Some(settings) = self.any_chatbot.as_ref().filter(|_| config::is_uuid(name)) {
            return self.bind(name, ModelSettings { target: name.to_ascii_lowercase(), ..settings.clone() });
        }
        self.default.clone().filter(|model| self.named(name).is_none() && self.allows(tenant, model)).ok_or_else(|| {
            let way_out = match self.any_chatbot {
                Some(_) => "use a chatbot's id, or start the bridge with MAIAGENT_CHATBOT_ID".to_owned(),
                None => format!(
                    "choose from {}",
                    self.models_of(tenant).map(|model| model.name.as_str()).collect::<Vec<_>>().join(", ")
                ),
            };
            match name {
                "" => Error { message: format!("this field is required; {way_out}"), ..Error::missing("model") },
                _ => Error::not_found("model", format!("there is no model {}; {way_out}", quoted(name)))
                    .coded("model_not_found"),
            }
        })
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<Model>> {
        self.models.get(name)
    }

    pub(crate) fn models_of(&self, tenant: &Tenant) -> impl Iterator<Item = &Model> {
        self.models().filter(move |model| self.allows(tenant, model))
    }

    fn allows(&self, tenant: &Tenant, model: &Model) -> bool {
        self.allowed.get(tenant).is_none_or(|names| names.contains(&model.name))
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &Model> {
        self.models.values().map(Arc::as_ref)
    }

    pub(crate) fn log_ignored_keys(&self) {
        for model in self.models().filter(|model| !model.settings.ignored_keys.is_empty()) {
            tracing::warn!(model = model.name, keys = model.settings.ignored_keys.join(", "), "ignored in agent_file");
        }
    }

    pub(crate) fn vendor(&self, name: &str) -> Option<&Arc<Vendor>> {
        self.vendors.get(name)
    }

    fn bind(&self, name: &str, settings: ModelSettings) -> Result<Arc<Model>, Error> {
        let tools = Some(&settings.client_tools).filter(|tools| !tools.is_empty());
        let vendor =
            self.vendor(&settings.backend).ok_or_else(|| Error::invalid("backend", "there is no such backend"))?;
        let maker = [vendor.name.as_str(), vendor.backend.profile().kind, &vendor.base_url, &settings.target];
        Ok(Arc::new(Model {
            name: name.to_owned(),
            vendor: vendor.clone(),
            maker: Digest::of(maker.map(str::as_bytes)).short(),
            target: Target { id: settings.target.clone(), setting: settings.target_setting.clone() },
            client_tools: tools.map(|tools| Blob::new(crate::json::bytes(tools))),
            settings,
        }))
    }
}

impl Model {
    pub(crate) fn backend(&self) -> &dyn Backend {
        self.vendor.backend.as_ref()
    }

    /// One kind of vendor's own options, as the operator set them.
    pub(crate) fn extension(&self, kind: &str) -> Option<&Map<String, Value>> {
        self.settings.extensions.get(kind)?.as_object()
    }

    pub(crate) fn own_tools(&self) -> Result<ToolSet, Error> {
        let source = |tools: &Blob| Source { path: Source::CONFIGURED.to_owned(), json: tools.bytes.clone() };
        ToolSet::fit(
            self.client_tools.as_ref().map(source).as_slice(),
            self.backend().profile().tool_limits,
            ToolList::MAX_TOOLS,
        )
    }

    fn check(&self) -> Result<(), Error> {
        self.own_tools()?;
        self.backend().options(self.extension(self.backend().profile().kind), None).map(drop)
    }
}
