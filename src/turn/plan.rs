//! What can be decided about a turn, or refused, whichever vendor answers it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::caches::ToolSource;
use super::route::Route;
use super::{Bridge, compaction};
use crate::backend;
use crate::catalog::Model;
use crate::digest::{Blob, Digest};
use crate::error::Error;
use crate::history::{History, Resolved};
use crate::id::{Tenant, TurnId, now_millis};
use crate::item::Item;
use crate::responses::{Asked, Compaction, Entry, Envelope, Finished, Format, Request, ToolChoice};
use crate::store::Carried;
use crate::tools::{Source, folded};

pub(super) enum Prepared {
    New(Box<Plan>, Arc<Route>, Box<Envelope>),
    /// A stored response to send again.
    Retry(Box<Finished>),
}

pub(super) struct Plan {
    pub(super) tenant: Tenant,
    pub(super) model: Arc<Model>,
    /// The name that the client used for it.
    pub(super) requested_model: String,
    pub(super) history: History,
    /// The model's, the history's and the request's, joined.
    pub(super) instructions: String,
    /// The same without the messages that stand inside the transcript.
    pub(super) opening_instructions: String,
    pub(super) tool_sources: Vec<ToolSource>,
    pub(super) tool_choice: ToolChoice,
    pub(super) parallel_calls: bool,
    pub(super) format: Format,
    pub(super) asked: Asked,
    pub(super) end_user: Digest,
    /// The index of each input item that only some vendors can take.
    pub(super) asides: Vec<(usize, Aside)>,
    /// What the next turn inherits.
    pub(super) carried: Carried,
    /// The request's own content that is stored by digest.
    pub(super) blobs: Vec<Blob>,
    pub(super) compaction: Option<Compaction>,
    pub(super) keep_content: bool,
    pub(super) stream: bool,
    pub(super) may_truncate: bool,
}

pub(super) enum Aside {
    /// With the mark of its maker, if it has one.
    Reasoning(Option<String>),
    Hosted,
}

impl Plan {
    pub(super) async fn make(bridge: &Bridge, tenant: &Tenant, mut request: Box<Request>) -> Result<Prepared, Error> {
        if request.compaction.is_some() {
            compaction::prepare(bridge, tenant, &mut request).await?;
        }
        let model = bridge.catalog.model(tenant, &request.settings.model)?;
        if request.settings.model.is_empty() {
            request.settings.model.clone_from(&model.name);
        }
        bridge.fetcher.check_input(&request.input)?;

        let entries = std::mem::take(&mut request.input.entries);
        let asides = entries.iter().filter_map(|(index, entry)| Some((*index, Aside::of(entry)?))).collect();
        let history = match History::resolve(bridge.store.as_ref(), tenant, &request.continuation, entries).await? {
            Resolved::New(history) => *history,
            Resolved::Retry(record) => {
                return Ok(Prepared::Retry(Box::new(bridge.archive(tenant).finished(*record).await?)));
            }
        };
        check_rounds(&history, &model)?;

        let guidance =
            if request.compaction.is_some() { history.guidance.restarted().blob() } else { history.guidance.blob() };
        let carried = carried(&history, &model, &request, guidance.as_ref())?;
        let tool_sources = tool_sources(&model, &carried, &request);
        let lists = request.input.tool_lists.into_iter().map(|(_, list)| list);
        let own_instructions = request.instructions.as_deref().unwrap_or_default();
        let plan = Box::new(Self {
            tenant: tenant.clone(),
            requested_model: request.settings.model.clone(),
            instructions: instructions(&model, history.guidance.in_force().into_iter(), own_instructions),
            opening_instructions: instructions(&model, history.guidance.opening(), own_instructions),
            tool_choice: request.tool_choice,
            parallel_calls: request.settings.parallel_tool_calls,
            format: request.format,
            asked: request.asked,
            end_user: request.settings.end_user(),
            blobs: request
                .tools
                .into_iter()
                .chain(lists)
                .chain(guidance)
                .chain(request.input.files)
                .chain(model.client_tools.clone())
                .collect(),
            compaction: request.compaction,
            keep_content: request.settings.store,
            stream: request.stream || request.settings.background,
            may_truncate: request.settings.may_truncate(),
            model,
            history,
            tool_sources,
            asides,
            carried,
        });
        let route = Route::make(bridge, &plan, plan.model.clone()).await?;
        let envelope = Envelope {
            id: TurnId::mint(),
            created_at: now_millis() / 1000,
            conversation: None,
            instructions: request.instructions,
            tools: route.offer.set.echo.clone(),
            settings: request.settings,
        };
        Ok(Prepared::New(plan, route, Box::new(envelope)))
    }

    pub(super) fn instructions_digest(&self) -> Digest {
        Digest::of([self.instructions.as_bytes()])
    }
}

impl Aside {
    fn of(entry: &Entry) -> Option<Self> {
        match entry {
            Entry::Item(Item::Reasoning(reasoning)) => Some(Self::Reasoning(reasoning.maker().map(str::to_owned))),
            Entry::Item(Item::Hosted(_)) => Some(Self::Hosted),
            _ => None,
        }
    }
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
    let inherited = history.inherited().cloned().unwrap_or_default();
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

    let mut extensions: Map<String, Value> = inherited.extensions;
    for (kind, given) in
        backend::EXTENSIONS.into_iter().flat_map(|kind| request.asked.objects(kind).map(move |given| (kind, given)))
    {
        let given = given?;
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

fn tool_sources(model: &Model, carried: &Carried, request: &Request) -> Vec<ToolSource> {
    let own = model.client_tools.as_ref().map(|list| ToolSource::given(Source::CONFIGURED, list));
    let requested = match &request.tools {
        Some(list) => Some(ToolSource::given("tools", list)),
        None => carried.tools.map(|digest| ToolSource::stored("tools", digest)),
    };
    let lists = &request.input.tool_lists;
    let loaded =
        carried.loaded_tools.iter().map(|&digest| match lists.iter().rfind(|(_, list)| list.digest == digest) {
            Some((index, list)) => ToolSource::given(format!("input[{index}].tools"), list),
            None => ToolSource::stored("input.tools", digest),
        });
    own.into_iter().chain(requested).chain(loaded).collect()
}

fn instructions<'a>(model: &'a Model, guidance: impl Iterator<Item = Cow<'a, str>>, own: &'a str) -> String {
    // After a compaction, Pydantic AI sends its prompt both ways.
    let texts = [model.settings.instructions.as_str().into()].into_iter().chain(guidance.filter(|text| text != own));
    texts.chain([own.into()]).filter(|text| !text.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

const MAX_LOADED_LISTS: usize = 256;
