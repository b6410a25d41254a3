//! Reads out what an erasure would remove, one piece at a time.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::footprint::FoundConversation;
use super::{ConversationInfo, JobStatus, Services, ShownItem};

use crate::model::{Attachment, Digest, Error, ErrorKind, FinishedTurn, Item, ToolKind, TurnId};
use crate::store::{Key, Kind, Label, Listed, Record, Remote, StoreError, StoredFile};

/// An export that is under way. It holds ids, and no content.
pub(crate) struct Export {
    /// The last is read first.
    waiting: Vec<Source>,
    /// The attachments and system messages that have been exported, since many turns may share one.
    exported: HashSet<Digest>,
    /// The kinds of the latest turn's calls, which the next turn's outputs answer.
    open_calls: HashMap<String, ToolKind>,
    /// How many rows hold only digests and ids.
    pub(crate) digest_rows: usize,
    /// How many rows are encrypted, or only lead from an idempotency key to a response.
    pub(crate) encrypted_rows: usize,
}

pub(crate) enum Exported {
    Response(Box<ExportedResponse>),
    /// A background response that is running, or has ended without an answer.
    Job(JobStatus),
    /// A part of a background response's stream.
    Events(TurnId, Bytes),
    /// The items that no turn has taken yet. The metadata is empty if the conversation would stay.
    Conversation(ConversationInfo, Vec<ShownItem>),
    Attachment(Attachment, Bytes),
    File(StoredFile, Bytes),
    /// The calls that the bridge ran for a turn, and that no stored answer may hold.
    Calls(TurnId, Vec<ShownItem>),
    AtVendor(Remote),
}

pub(crate) struct ExportedResponse {
    pub(crate) turn: FinishedTurn,
    /// What it added to its history.
    pub(crate) input: Vec<ShownItem>,
    pub(crate) vendor_options: Map<String, Value>,
    /// False if it was deleted, or was not to be stored.
    pub(crate) is_retrievable: bool,
}

enum Source {
    Turn(TurnId),
    Job(TurnId),
    Conversation(FoundConversation),
    Attachment(Attachment),
    Row(Key),
    Remote(Remote),
}

impl Services<'_> {
    pub(crate) async fn start_export(self, end_user: &str) -> Result<Export, Error> {
        let footprint = self.footprint(Label::end_user(end_user)).await?;
        let mut waiting: Vec<Source> =
            footprint.remotes.into_values().map(|rows| Source::Remote(rows.remote)).collect();
        waiting.extend(footprint.rows.into_iter().rev().map(Source::Row));
        waiting.extend(footprint.jobs.into_iter().rev().map(Source::Job));
        waiting.extend(footprint.conversations.into_iter().rev().map(Source::Conversation));
        let mut turns: Vec<TurnId> = footprint.turns.into_keys().collect();
        turns.sort_unstable();
        waiting.extend(turns.into_iter().rev().map(Source::Turn));
        let encrypted_rows = footprint.threads_with_logs.len();
        Ok(Export { waiting, exported: HashSet::new(), open_calls: HashMap::new(), digest_rows: 0, encrypted_rows })
    }
}

impl Export {
    /// Returns the next piece, or `None` at the end. What has been removed meanwhile is left out.
    pub(crate) async fn next(&mut self, services: Services<'_>) -> Result<Option<Exported>, Error> {
        while let Some(source) = self.waiting.pop() {
            let exported = match source {
                Source::Turn(id) => self.turn(services, id).await,
                Source::Job(id) => self.job(services, id).await,
                Source::Conversation(found) => self.conversation(services, found).await,
                Source::Attachment(attachment) => {
                    let bytes = services.store.blob(services.tenant, attachment.digest).await?;
                    Ok(bytes.map(|bytes| Exported::Attachment(attachment, bytes)))
                }
                Source::Row(key) => self.row(services, key).await,
                Source::Remote(remote) => Ok(Some(Exported::AtVendor(remote))),
            };
            match exported {
                Ok(None) => {}
                Err(error) if error.kind == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        Ok(None)
    }

    async fn turn(&mut self, services: Services<'_>, id: TurnId) -> Result<Option<Exported>, Error> {
        let Services { engine, store, tenant } = services;
        let Some(record) = services.readable_turn(id).await?.filter(|record| record.content.is_some()) else {
            self.digest_rows += 1;
            return Ok(None);
        };
        let mut input = self.system_messages(services, &record).await?;
        input.extend(store.listed_input_of(tenant, &record).await?);
        let input = self.shown(input);
        let vendor_options = record.inherited.vendor_options.clone();
        let is_retrievable = !record.hidden;

        let turn = engine.finished_turn(tenant, record).await?;
        self.add_attachments(turn.output.iter());
        self.open_calls = turn.output.iter().filter_map(kind_of_call).collect();
        Ok(Some(Exported::Response(Box::new(ExportedResponse { turn, input, vendor_options, is_retrievable }))))
    }

    /// Lists the messages that open a turn's history, unless an earlier turn had the same.
    async fn system_messages(&mut self, services: Services<'_>, record: &Record) -> Result<Vec<Listed>, StoreError> {
        let is_new = record.inherited.system_messages.is_some_and(|digest| self.exported.insert(digest));
        if !is_new {
            return Ok(Vec::new());
        }
        let messages = services
            .store
            .listed_system_messages(services.tenant, &record.inherited, record.item_range.first_turn)
            .await?;
        Ok(messages.into_iter().map(|(_, listed)| listed).collect())
    }

    async fn job(&mut self, services: Services<'_>, id: TurnId) -> Result<Option<Exported>, Error> {
        let parts = services.log_keys(id).await?.into_iter().filter(|key| key.is(Kind::Events));
        self.waiting.extend(parts.rev().map(Source::Row));
        Ok(match services.status(id).await? {
            JobStatus::Finished(_) => None,
            unfinished => Some(Exported::Job(unfinished)),
        })
    }

    async fn conversation(
        &mut self,
        services: Services<'_>,
        found: FoundConversation,
    ) -> Result<Option<Exported>, Error> {
        let Services { store, tenant, .. } = services;
        let Some(mut lease) = store.read_conversation(tenant, found.id).await? else { return Ok(None) };
        lease.load_pending(store, tenant).await?;
        let metadata = store.read(tenant, Key::metadata(found.id)).await?.filter(|_| !found.is_shared);
        if metadata.is_none() && lease.pending.is_empty() {
            return Ok(None);
        }
        let info = ConversationInfo { id: found.id, metadata: metadata.unwrap_or_default() };
        Ok(Some(Exported::Conversation(info, self.shown(lease.pending))))
    }

    async fn row(&mut self, services: Services<'_>, key: Key) -> Result<Option<Exported>, Error> {
        let Services { engine, store, tenant } = services;
        if key.is(Kind::File) {
            let Some(file) = store.read::<StoredFile>(tenant, key).await? else { return Ok(None) };
            return Ok(store.blob(tenant, file.content.digest).await?.map(|bytes| Exported::File(file, bytes)));
        }
        if key.is(Kind::Events) {
            return Ok(store.value(tenant, key).await?.map(|events| Exported::Events(key.turn_id(), events)));
        }
        if key.is(Kind::LoggedRound) {
            let calls = engine.logged_round(tenant, key).await?.unwrap_or_default();
            let listed = calls.into_iter().map(|item| Listed { id: item.id(key.turn_id(), 0), item });
            return Ok(Some(Exported::Calls(key.turn_id(), self.shown(listed.collect()))));
        }
        if key.is_any(&[Kind::ReplyState, Kind::ServerCalls, Kind::Idempotency]) {
            self.encrypted_rows += 1;
        } else {
            self.digest_rows += 1;
        }
        Ok(None)
    }

    /// Their attachments follow as pieces of their own.
    fn shown(&mut self, items: Vec<Listed>) -> Vec<ShownItem> {
        self.add_attachments(items.iter().map(|listed| &listed.item));
        self.open_calls.extend(items.iter().filter_map(|listed| kind_of_call(&listed.item)));
        let shown = |Listed { id, item }| {
            let answers =
                if let Item::Output(output) = &item { self.open_calls.get(&output.call_id).copied() } else { None };
            ShownItem { id, item, answers, files: HashMap::new() }
        };
        items.into_iter().map(shown).collect()
    }

    fn add_attachments<'a>(&mut self, items: impl Iterator<Item = &'a Item>) {
        let new = items.flat_map(Item::attachments).filter(|attachment| self.exported.insert(attachment.digest));
        let new: Vec<_> = new.cloned().map(Source::Attachment).collect();
        self.waiting.extend(new.into_iter().rev());
    }
}

fn kind_of_call(item: &Item) -> Option<(String, ToolKind)> {
    item.as_call().map(|call| (call.call_id.clone(), call.tool.kind))
}
