//! What can be decided about a turn, or refused, whichever vendor answers it.

use std::borrow::Cow;
use std::sync::Arc;

use super::by_id::Access;
use super::end_users::EndUserSearch;
use super::inheritance::StoredToolLists;
use super::past::{self, Loaded, Past};
use super::toolbox::{self, Toolbox, ToolboxInput};
use super::{inheritance, session_owner, summaries, updates, uploads};
use crate::catalog::Model;
use crate::engine::caches::ToolSource;
use crate::engine::state::Engine;
use crate::history::{History, Identity, Instructions};
use crate::mcp::Owner;
use crate::model::{Blob, Digest, Entry, Error, ErrorKind, Item, Phrasebook, Purpose, Tenant, TurnId, TurnRequest};
use crate::store::{EndUsers, Inherited, Record, Store};

pub(crate) enum Planned {
    New(Box<Plan>),
    /// The request repeats the tool outputs that this turn has answered.
    Retry(Box<Record>),
}

/// A request with the facts that follow from it. No step changes it.
pub(crate) struct Plan {
    pub(crate) id: TurnId,
    pub(crate) tenant: Tenant,
    /// Its input's entries have moved to the history.
    pub(crate) request: Box<TurnRequest>,
    pub(crate) model: Arc<Model>,
    pub(crate) past: Past,
    pub(crate) history: History,
    pub(crate) instructions: Instructions,
    pub(crate) identity: Identity,
    /// The end users whose erasure must find what the turn stores and uploads.
    pub(crate) end_users: EndUsers,
    pub(crate) toolbox: Toolbox,
    /// What the next turn inherits.
    pub(crate) inherited: Inherited,
    /// The leading system messages, as they are stored.
    system_blob: Option<Blob>,
    tool_lists: StoredToolLists,
    pub(super) tool_sources: Vec<ToolSource>,
    /// The input items that only some vendors can take, each with its index in the request.
    pub(super) vendor_specific_items: Vec<(usize, VendorSpecificItem)>,
}

pub(super) enum VendorSpecificItem {
    Reasoning {
        owner_tag: Option<String>,
    },
    Hosted,
    /// The client's output for a hosted call, such as a shell's, which no reply follows yet.
    NewHostedOutput,
    EncryptedMessage,
}

impl Planned {
    pub(crate) fn if_answerable(self) -> Result<Self, Error> {
        if let Self::New(plan) = &self {
            plan.check_answerable()?;
        }
        Ok(self)
    }
}

impl Plan {
    /// Plans a turn. With exclusive access, the plan holds the lease of a conversation that the request names.
    pub(crate) async fn make(
        engine: &Engine,
        tenant: &Tenant,
        mut request: Box<TurnRequest>,
        access: Access,
    ) -> Result<Planned, Error> {
        let end_user_search = EndUserSearch::begin(engine, tenant, &request).await?;
        let is_summary = matches!(request.purpose, Purpose::Summary { .. });
        if is_summary {
            summaries::ask_for_summary(engine, tenant, &mut request).await?;
        }
        let model = engine.catalog.model(tenant, &request.settings.model).await?;
        if request.settings.model.is_empty() {
            request.settings.model.clone_from(&model.name);
        }
        engine.fetcher.check_input(&request.input)?;
        let uploaders = uploads::resolve_uploads(&engine.store, tenant, "input", &mut request.input).await?;
        let credentials = toolbox::take_all_credentials(engine, tenant, &model, &mut request)?;

        let entries = std::mem::take(&mut request.input.entries);
        let vendor_specific_items = VendorSpecificItem::all_in(&entries);
        let (past, history) = match past::load(engine, tenant, &mut request, &model, entries, access).await? {
            Loaded::New(past, history) => (past, history),
            Loaded::Retry(record) => return Ok(Planned::Retry(record)),
        };

        let system_blob =
            if is_summary { history.restarted_system_messages().blob() } else { history.system_messages.blob() };
        let tool_lists = StoredToolLists::of(&request)?;
        let mut inherited = inheritance::inherit(&past, &model, &request, &tool_lists)?;
        inherited.system_messages = system_blob.as_ref().map(|blob| blob.digest);
        let (end_users, earlier_end_users) =
            end_user_search.finish(engine, tenant, &request, &past, &history, uploaders).await?;
        inherited.earlier_end_users = earlier_end_users;
        let tool_sources = inheritance::tool_sources(&model, &inherited, &request, &tool_lists);
        if !inherited.loaded_tools.is_empty() {
            let loaded = &tool_sources[tool_sources.len() - inherited.loaded_tools.len()..];
            Box::pin(updates::apply(engine, tenant, loaded, &mut request)).await?;
        }

        let id = TurnId::mint();
        let owner = if engine.has_mcp_servers() {
            let (owner, person) = session_owner::of_turn(id, tenant, &request, &past, &history);
            inherited.session_owner = Some(person);
            owner
        } else {
            Owner::default()
        };
        let input = ToolboxInput {
            tenant,
            model: &model,
            request: &request,
            sources: &tool_sources,
            credentials: &credentials,
            access,
            owner,
        };
        let toolbox = Box::pin(Toolbox::make(engine, &input)).await?;

        Ok(Planned::New(Box::new(Self {
            id,
            tenant: tenant.clone(),
            instructions: instructions(&model.settings.instructions, &request, &past, &history),
            identity: identity(&request, &model),
            request,
            model,
            past,
            history,
            end_users,
            toolbox,
            inherited,
            system_blob,
            tool_lists,
            tool_sources,
            vendor_specific_items,
        })))
    }

    /// Refuses a history that gives the model nothing to answer, or whose tool loop has run too long.
    pub(crate) fn check_answerable(&self) -> Result<(), Error> {
        self.history.check_answerable()?;
        let limit = self.model.settings.max_tool_rounds;
        if self.history.summary.rounds > limit {
            let message = format!(
                "more than {limit} tool rounds since the last user message; send one, or raise max_tool_rounds"
            );
            return Err(Error::new(ErrorKind::TooManyToolRounds, message).at("input"));
        }
        Ok(())
    }

    /// Returns the instructions with a fallback's own after the requested model's, unless it adds nothing.
    pub(super) fn instructions_with(&self, of_fallback: &str) -> Option<Instructions> {
        let of_model = &self.model.settings.instructions;
        let of_both = || format!("{of_model}\n\n{of_fallback}");
        let is_new = !of_fallback.trim().is_empty() && of_fallback.trim() != of_model.trim();
        is_new.then(|| instructions(of_both().trim_start(), &self.request, &self.past, &self.history))
    }

    /// Returns the phrases in the requested model's language, which holds at its fallbacks too.
    pub(crate) fn phrases(&self) -> &'static Phrasebook {
        self.model.settings.language.phrasebook()
    }

    /// Whether anyone reads the answer as it is made.
    pub(crate) fn is_streamed(&self) -> bool {
        self.request.is_streamed()
    }

    /// Whether the client asks for an answer, and not for a summary.
    pub(crate) fn wants_answer(&self) -> bool {
        self.request.purpose == Purpose::Answer
    }

    /// Returns every item from the start, for a vendor that has seen none.
    pub(crate) async fn load_all_items(&self, store: &Store) -> Result<Cow<'_, [Item]>, Error> {
        self.past.load_all_items(store, &self.tenant, &self.history).await
    }

    /// Lists the request's content that is stored by digest.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let files = self.request.input.files.iter();
        files.chain(self.tool_lists.all()).chain(&self.system_blob).chain(&self.model.client_tools)
    }
}

impl VendorSpecificItem {
    fn all_in(entries: &[(usize, Entry)]) -> Vec<(usize, Self)> {
        let last_reply = entries.iter().rposition(|(_, entry)| matches!(entry, Entry::Item(item) if item.is_reply()));
        let read = |(position, (index, entry)): (usize, &(usize, Entry))| {
            let item = match entry {
                Entry::Item(Item::Reasoning(reasoning)) => {
                    Self::Reasoning { owner_tag: reasoning.owner_tag().map(str::to_owned) }
                }
                Entry::Item(Item::Hosted(item)) if item.is_encrypted_message() => Self::EncryptedMessage,
                Entry::Item(Item::Hosted(item)) if item.is_output() && Some(position) > last_reply => {
                    Self::NewHostedOutput
                }
                Entry::Item(Item::Hosted(_)) => Self::Hosted,
                _ => return None,
            };
            Some((*index, item))
        };
        entries.iter().enumerate().filter_map(read).collect()
    }
}

fn instructions(of_model: &str, request: &TurnRequest, past: &Past, history: &History) -> Instructions {
    let of_request = request.instructions.as_deref().unwrap_or_default();
    let next_turn_has_input = request.settings.store || past.lease.is_none();
    Instructions::new(of_model, history, of_request, next_turn_has_input)
}

fn identity(request: &TurnRequest, model: &Model) -> Identity {
    let settings = &request.settings;
    Identity {
        end_user: settings.thread_scope(),
        names_user: settings.end_user_ids().next().is_some(),
        chat: request.thread_hints.chat,
        model: Digest::of([model.name.as_bytes()]).prefix(),
        mode: model.settings.history,
    }
}
