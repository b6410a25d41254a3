//! Everything about a turn that can be decided, or refused, before a thread is taken.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Bridge;
use super::caches::ToolSource;
use super::promises::Promises;
use crate::backend::{FileSource, Options, Profile, Prompt};
use crate::catalog::Model;
use crate::digest::{Blob, Digest};
use crate::error::Error;
use crate::history::{History, Resolved, Scope};
use crate::id::{Tenant, TurnId, now_millis};
use crate::item::Item;
use crate::notice::{Fate, Notice};
use crate::responses::{Envelope, Request};
use crate::store::{Carried, Record, StoreError, Transcript};
use crate::tools::{Offer, ToolSet, folded};

pub(super) enum Prepared {
    New(Arc<Plan>, Envelope),
    /// A stored response to send again.
    Retry(Envelope, Box<Transcript>),
}

pub(super) struct Plan {
    pub(super) tenant: Tenant,
    pub(super) model: Arc<Model>,
    pub(super) history: History,
    pub(super) scope: Scope,
    pub(super) offer: Offer,
    pub(super) promises: Promises,
    /// The model's, the history's and the request's, joined.
    pub(super) instructions: String,
    /// What the next turn inherits.
    pub(super) carried: Carried,
    /// The request's own content that is stored by digest.
    pub(super) blobs: Vec<Blob>,
    pub(super) notices: Vec<Notice>,
    pub(super) keep_content: bool,
    options: Options,
    stream: bool,
    may_truncate: bool,
}

impl Plan {
    pub(super) async fn make(bridge: &Bridge, tenant: &Tenant, mut request: Request) -> Result<Prepared, Error> {
        let model = bridge.catalog.model(&request.settings.model)?;
        if request.settings.model.is_empty() {
            request.settings.model.clone_from(&model.name);
        }
        let (store, profile) = (bridge.store.as_ref(), model.backend().profile());
        let mut notices = option_notices(profile, &request.asked)?;
        bridge.fetcher.check_input(&request.input)?;

        let entries = std::mem::take(&mut request.input.entries);
        let history = match History::resolve(store, tenant, &request.continuation, entries).await? {
            Resolved::New(history) => *history,
            Resolved::Retry(record) => return retry(bridge, tenant, &model, *record).await,
        };
        check_rounds(&history, &model)?;

        let guidance = history.guidance.blob();
        let carried = carried(&history, &model, &request, guidance.as_ref())?;
        let tools = tool_set(bridge, tenant, &model, &carried, Some(&request)).await?;
        let (offer, promises) =
            Promises::of(&request, tools.clone(), &history.position.recent_tools, &bridge.caches).await?;
        let options = model
            .backend()
            .options(model.extension(), carried.extensions.get(profile.kind).and_then(Value::as_object))?;

        if tools.has_strict() {
            notices.extend(option_notices(profile, &["tools.strict".to_owned()])?);
        }
        notices.extend(offer.has_dispatcher().then(|| Notice::new("tools", Fate::Dispatched, DISPATCHED)));
        notices.extend(tools.notices.iter().cloned().chain(request.input.notices));
        let lists = request.input.tool_lists.into_iter().map(|(_, list)| list);
        let own_instructions = request.instructions.as_deref().unwrap_or_default();
        let opening = instructions(&model, history.guidance.opening(), own_instructions);

        let plan = Self {
            tenant: tenant.clone(),
            scope: Scope {
                route: route(&model, &options, request.settings.end_user()),
                preamble: Digest::of([opening.as_bytes(), options.context.as_bytes()]),
            },
            instructions: instructions(&model, history.guidance.in_force().into_iter(), own_instructions),
            blobs: request.tools.into_iter().chain(lists).chain(guidance).chain(request.input.files).collect(),
            keep_content: request.settings.store,
            stream: request.stream,
            may_truncate: request.settings.may_truncate(),
            model,
            history,
            offer,
            promises,
            carried,
            notices,
            options,
        };
        let envelope = Envelope {
            id: TurnId::mint(),
            created_at: now_millis() / 1000,
            conversation: None,
            instructions: request.instructions,
            tools: tools.echo.clone(),
            settings: request.settings,
        };
        Ok(Prepared::New(Arc::new(plan), envelope))
    }

    /// The prompt for a vendor conversation that has heard nothing.
    pub(super) fn opening_prompt<'a>(&'a self, items: &'a [Item], files: &'a dyn FileSource) -> Prompt<'a> {
        Prompt {
            tenant: &self.tenant,
            target: &self.model.target,
            options: &self.options,
            stream: self.stream,
            instructions: Some(self.instructions.as_str()).filter(|text| !text.is_empty()),
            seen: &[],
            unseen: items,
            sent_calls: &[],
            files,
            tools: &self.offer,
            demands: &self.promises.demands,
            corrections: &[],
            max_chars: self.model.settings.max_message_chars,
            may_truncate: self.may_truncate,
        }
    }

    pub(super) fn instructions_digest(&self) -> Digest {
        Digest::of([self.instructions.as_bytes()])
    }
}

async fn retry(bridge: &Bridge, tenant: &Tenant, model: &Model, record: Record) -> Result<Prepared, Error> {
    let transcript = record.transcript.ok_or(StoreError::ParentGone)?;
    let instructions = match transcript.instructions {
        Some(digest) => bridge.store.blob(tenant, digest).await?,
        None => None,
    };
    let envelope = Envelope {
        id: record.id,
        created_at: transcript.created_at,
        conversation: Some(record.conversation),
        instructions: instructions.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        tools: tool_set(bridge, tenant, model, &record.carried, None).await?.echo.clone(),
        settings: transcript.settings.clone(),
    };
    Ok(Prepared::Retry(envelope, Box::new(transcript)))
}

fn option_notices(profile: &Profile, asked: &[String]) -> Result<Vec<Notice>, Error> {
    let mut notices = Vec::new();
    for field in asked {
        match profile.option_rules.iter().find(|rule| rule.field == field) {
            Some(rule) if rule.fate == Fate::Mapped => {}
            Some(rule) if rule.fate == Fate::Refused => {
                return Err(Error::invalid(field, rule.reason).coded("unsupported_parameter"));
            }
            Some(rule) => notices.push(Notice::new(field, rule.fate, rule.reason)),
            None => notices.push(Notice::new(field, Fate::Dropped, "The bridge does not know this field.")),
        }
    }
    Ok(notices)
}

fn check_rounds(history: &History, model: &Model) -> Result<(), Error> {
    let limit = model.settings.max_tool_rounds;
    if history.position.rounds <= limit {
        return Ok(());
    }
    let message =
        format!("more than {limit} tool rounds since the last user message; send one, or raise max_tool_rounds");
    Err(Error::invalid("input", message).coded("too_many_tool_rounds"))
}

/// What the request gives, and for the rest what its parent carried.
fn carried(history: &History, model: &Model, request: &Request, guidance: Option<&Blob>) -> Result<Carried, Error> {
    let inherited = history.base.as_ref().map(|base| base.carried.clone()).unwrap_or_default();
    let mut loaded_tools = inherited.loaded_tools;
    loaded_tools.extend(request.input.tool_lists.iter().map(|(_, list)| list.digest));
    // Of a list that comes twice the later counts, as its tools replace those between.
    let mut seen = HashSet::new();
    loaded_tools.reverse();
    loaded_tools.retain(|digest| seen.insert(*digest));
    loaded_tools.reverse();
    if loaded_tools.len() > MAX_LOADED_LISTS {
        return Err(Error::invalid("input", format!("a history may load at most {MAX_LOADED_LISTS} tool lists")));
    }

    let kind = model.backend().profile().kind;
    let mut extensions: Map<String, Value> = inherited.extensions;
    if let Some(given) = request.extension(kind)? {
        // Key by key, so that a follow-up which only sets metadata does not lift a restriction.
        let inherited = extensions.get(kind).and_then(Value::as_object).filter(|_| !given.is_empty()).cloned();
        let mut options = inherited.unwrap_or_default();
        for (key, value) in given {
            options.retain(|other, _| folded(other) != folded(&key));
            options.extend((!value.is_null()).then_some((key, value)));
        }
        extensions.insert(kind.to_owned(), options.into());
    }
    Ok(Carried {
        guidance: guidance.map(|blob| blob.digest),
        tools: request
            .tools
            .as_ref()
            .map(|list| list.digest)
            .or(inherited.tools.filter(|_| model.settings.remember_tools)),
        loaded_tools,
        extensions,
    })
}

async fn tool_set(
    bridge: &Bridge,
    tenant: &Tenant,
    model: &Model,
    carried: &Carried,
    request: Option<&Request>,
) -> Result<Arc<ToolSet>, Error> {
    let own = model.client_tools.as_ref().map(|list| ToolSource::given(Model::TOOLS_PATH, list));
    let requested = match request.and_then(|request| request.tools.as_ref()) {
        Some(list) => Some(ToolSource::given("tools", list)),
        None => carried.tools.map(|digest| ToolSource::stored("tools", digest)),
    };
    let lists = request.map_or(&[][..], |request| &request.input.tool_lists);
    let loaded =
        carried.loaded_tools.iter().map(|&digest| match lists.iter().rfind(|(_, list)| list.digest == digest) {
            Some((index, list)) => ToolSource::given(format!("input[{index}].tools"), list),
            None => ToolSource::stored("input.tools", digest),
        });
    let sources = own.into_iter().chain(requested).chain(loaded).collect();
    bridge.caches.tool_set(bridge.store.as_ref(), tenant, model.backend().profile(), sources).await
}

fn route(model: &Model, options: &Options, end_user: [&str; 3]) -> Digest {
    let vendor = [model.vendor.name.as_str(), &model.vendor.base_url, &model.target.id, &options.scope];
    Digest::of(vendor.into_iter().chain(end_user).map(str::as_bytes))
}

fn instructions<'a>(model: &'a Model, guidance: impl Iterator<Item = Cow<'a, str>>, own: &'a str) -> String {
    let texts = [model.settings.instructions.as_str().into()].into_iter().chain(guidance);
    texts.chain([own.into()]).filter(|text| !text.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

const MAX_LOADED_LISTS: usize = 256;
const DISPATCHED: &str =
    "There are more tools than the vendor takes, so the rest are called through one that lists them.";
