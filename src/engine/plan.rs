//! What can be decided about a turn, or refused, whichever vendor answers it.

use std::borrow::Cow;
use std::sync::Arc;

use super::caches::ToolSource;
use super::catalog::Model;
use super::history::{Access, History, Placement, Resolved, ThreadPlace};
use super::route::Route;
use super::toolbox::{self, Toolbox, ToolboxInput};
use super::{Engine, compaction, inheritance, stored, updates, uploads};
use crate::config::HistoryMode;
use crate::model::{
    Blob, ClientTraits, ConversationId, Digest, Entry, Error, ErrorKind, FinishedTurn, Format, Item, Phrasebook,
    Purpose, RequestOptions, Settings, Tenant, ThreadHints, ToolChoice, TurnHeader, TurnId, TurnRequest,
};
use crate::store::{Inherited, Label};

pub(super) enum Planned {
    New(Box<Plan>),
    /// The answer is known without asking a vendor.
    Known(FinishedTurn),
}

pub(super) struct Plan {
    pub(super) id: TurnId,
    pub(super) tenant: Tenant,
    pub(super) model: Arc<Model>,
    pub(super) history: History,
    /// The model's instructions, the history's system messages and the request's instructions, joined.
    pub(super) instructions: String,
    pub(super) instructions_digest: Digest,
    /// The instructions without the system messages that stand inside the transcript.
    pub(super) opening_instructions: String,
    pub(super) tool_sources: Vec<ToolSource>,
    pub(super) toolbox: Toolbox,
    /// Read-only for a dry run, which changes nothing here or at a vendor.
    pub(super) access: Access,
    /// The input items that only some vendors can take, each with its index in the request.
    pub(super) auxiliary_items: Vec<(usize, Auxiliary)>,
    /// What the next turn inherits.
    pub(super) inherited: Inherited,
    /// The request's own content that is stored by digest.
    pub(super) blobs: Vec<Blob>,

    // The rest is as the request gave it.
    pub(super) purpose: Purpose,
    pub(super) stream: bool,
    pub(super) request_instructions: Option<String>,
    pub(super) tool_choice: ToolChoice,
    pub(super) format: Format,
    pub(super) stop: Vec<String>,
    pub(super) compact_threshold: Option<u64>,
    pub(super) max_tool_calls: Option<u64>,
    pub(super) shows_passages: bool,
    pub(super) settings: Settings,
    pub(super) options: RequestOptions,
    pub(super) client: ClientTraits,
    pub(super) thread_hints: ThreadHints,
}

pub(super) enum Auxiliary {
    Reasoning { owner_tag: Option<String> },
    Hosted,
    EncryptedMessage,
}

impl Plan {
    /// Returns the phrases in the requested model's language, which holds at its fallbacks too.
    pub(super) fn phrases(&self) -> &'static Phrasebook {
        self.model.settings.language.phrasebook()
    }

    /// Plans a turn that is to run. If the request names a conversation, the plan holds its lease.
    pub(super) async fn make(engine: &Engine, tenant: &Tenant, request: Box<TurnRequest>) -> Result<Planned, Error> {
        if request.purpose == Purpose::WarmUp {
            return stored::warm_up(engine, tenant, *request).await.map(Planned::Known);
        }
        let planned = Self::draft(engine, tenant, request, Access::Exclusive).await?;
        if let Planned::New(plan) = &planned {
            plan.check_history()?;
        }
        Ok(planned)
    }

    /// Plans a turn without checking that its history can be answered.
    pub(super) async fn draft(
        engine: &Engine,
        tenant: &Tenant,
        mut request: Box<TurnRequest>,
        access: Access,
    ) -> Result<Planned, Error> {
        let is_summary = matches!(request.purpose, Purpose::Summary { .. });
        if is_summary {
            compaction::ask_for_summary(engine, tenant, &mut request).await?;
        }
        let model = engine.catalog.model(tenant, &request.settings.model).await?;
        if request.settings.model.is_empty() {
            request.settings.model.clone_from(&model.name);
        }
        engine.fetcher.check_input(&request.input)?;
        uploads::resolve(&engine.store, tenant, "input", &mut request.input).await?;
        let credentials = toolbox::take_all_credentials(engine, tenant, &model, &mut request)?;

        let entries = std::mem::take(&mut request.input.entries);
        let auxiliary_items =
            entries.iter().filter_map(|(index, entry)| Some((*index, Auxiliary::of(entry)?))).collect();
        let history = match History::resolve(&engine.store, tenant, &request.continuation, entries, access).await? {
            Resolved::New(history) => *history,
            Resolved::Retry(record) => return engine.finished_turn(tenant, *record).await.map(Planned::Known),
        };

        let system_messages = &history.system_messages;
        let system_blob = if is_summary { system_messages.restarted().blob() } else { system_messages.blob() };
        let inherited = inheritance::inherit(&history, &model, &request, system_blob.as_ref())?;
        let tool_sources = inheritance::tool_sources(&model, &inherited, &request);
        if !inherited.loaded_tools.is_empty() {
            let loaded = &tool_sources[tool_sources.len() - inherited.loaded_tools.len()..];
            Box::pin(updates::apply(engine, tenant, loaded, &mut request)).await?;
        }

        let input = ToolboxInput {
            tenant,
            model: &model,
            request: &request,
            sources: &tool_sources,
            credentials: &credentials,
            access,
        };
        let toolbox = Box::pin(Toolbox::make(engine, &input)).await?;

        let mut blobs = request.input.files;
        blobs.extend(request.tools);
        blobs.extend(request.input.tool_lists.into_iter().map(|(_, list)| list));
        blobs.extend(system_blob);
        blobs.extend(model.client_tools.clone());

        let own_instructions = request.instructions.as_deref().unwrap_or_default();
        let instructions = join(&model.settings.instructions, system_messages.in_force(), own_instructions);
        Ok(Planned::New(Box::new(Self {
            id: TurnId::mint(),
            tenant: tenant.clone(),
            instructions_digest: Digest::of([instructions.as_bytes()]),
            instructions,
            opening_instructions: join(&model.settings.instructions, system_messages.opening(), own_instructions),
            model,
            history,
            tool_sources,
            toolbox,
            access,
            auxiliary_items,
            inherited,
            blobs,
            purpose: request.purpose,
            stream: request.stream || request.settings.background,
            request_instructions: request.instructions,
            tool_choice: request.tool_choice,
            format: request.format,
            stop: request.stop,
            compact_threshold: request.compact_threshold,
            max_tool_calls: request.max_tool_calls,
            shows_passages: request.shows_passages,
            settings: request.settings,
            options: request.options,
            client: request.client,
            thread_hints: request.thread_hints,
        })))
    }

    /// Refuses a history that gives the model nothing to answer, or whose tool loop has run too long.
    pub(super) fn check_history(&self) -> Result<(), Error> {
        self.history.check_answerable()?;
        let limit = self.model.settings.max_tool_rounds;
        if self.history.position.rounds > limit {
            let message = format!(
                "more than {limit} tool rounds since the last user message; send one, or raise max_tool_rounds"
            );
            return Err(Error::new(ErrorKind::TooManyToolRounds, message).at("input"));
        }
        Ok(())
    }

    /// Returns the end users whose erasure must find what the turn stores and uploads.
    pub(super) fn end_users(&self) -> Vec<Label> {
        let mut end_users = Label::end_users(&self.settings);
        end_users.extend_from_slice(&self.inherited.earlier_end_users);
        end_users
    }

    /// Joins these system messages with the model's and the request's instructions.
    pub(super) fn join_instructions<'a>(&'a self, system_messages: impl IntoIterator<Item = Cow<'a, str>>) -> String {
        let own = self.request_instructions.as_deref().unwrap_or_default();
        join(&self.model.settings.instructions, system_messages, own)
    }

    /// Returns the opening instructions without the model's own, which every request to it shares.
    pub(super) fn client_instructions(&self) -> String {
        join("", self.history.system_messages.opening(), self.request_instructions.as_deref().unwrap_or_default())
    }

    /// Whether a replay may continue a thread that has heard more than the replay brings.
    pub(super) fn is_tolerant(&self) -> bool {
        match self.model.settings.history {
            Some(mode) => mode == HistoryMode::Tolerant,
            None => self.client.replays_loosely || self.thread_hints.chat.is_some(),
        }
    }

    /// Whether the turn takes and leaves a thread.
    ///
    /// Where the vendor keeps nothing, a thread only lets the next replay find its stored parent.
    pub(super) fn keeps_thread(&self, route: &Route) -> bool {
        let has_use = route.scope.remembers || (self.settings.store && self.history.is_replay());
        has_use && !self.thread_hints.is_detached
    }

    /// Decides under which parent, and in which conversation, the turn will be stored.
    pub(super) async fn placement(&self, engine: &Engine, thread: ThreadPlace) -> Result<Placement, Error> {
        if let Purpose::Summary { .. } = self.purpose {
            return Ok(Placement::afresh(self.settings.store));
        }
        Ok(self.history.place(&engine.store, &self.tenant, thread, self.settings.store).await?)
    }

    pub(super) fn header(&self, route: &Route, conversation: Option<ConversationId>) -> TurnHeader {
        TurnHeader {
            id: self.id,
            created_at: self.id.minted_at(),
            conversation,
            instructions: self.request_instructions.clone(),
            tools: route.offer.set.plain_functions.clone(),
            settings: self.settings.clone(),
        }
    }
}

impl Auxiliary {
    fn of(entry: &Entry) -> Option<Self> {
        match entry {
            Entry::Item(Item::Reasoning(reasoning)) => {
                Some(Self::Reasoning { owner_tag: reasoning.owner_tag().map(str::to_owned) })
            }
            Entry::Item(Item::Hosted(item)) if item.is_encrypted_message() => Some(Self::EncryptedMessage),
            Entry::Item(Item::Hosted(_)) => Some(Self::Hosted),
            _ => None,
        }
    }
}

/// Joins the model's instructions, system messages and the request's own instructions.
fn join<'a>(of_model: &'a str, system_messages: impl IntoIterator<Item = Cow<'a, str>>, own: &'a str) -> String {
    let mut texts = vec![Cow::from(of_model)];
    // After a compaction, Pydantic AI sends its prompt both ways.
    texts.extend(system_messages.into_iter().filter(|text| text != own));
    texts.push(own.into());
    texts.retain(|text| !text.trim().is_empty());
    texts.join("\n\n")
}
