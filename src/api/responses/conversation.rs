//! The routes under `/v1/conversations`.

use std::collections::HashMap;

use hyper::Method;
use serde_json::{Map, Value, json};

use super::{input, listing};
use crate::api::common::paging::paging;
use crate::api::common::request;
use crate::api::no_route;
use crate::config::Limits;
use crate::json::fields::{self, Fields};
use crate::json::{Json, JsonBody};
use crate::model::Error;
use crate::server::response::{self, method_not_allowed};
use crate::server::{Caller, HttpRequest, HttpResponse, routed_method};
use crate::services::{ConversationInfo, NewItems};
use crate::store::{EndUsers, Label};

/// Answers a request whose path goes on with these segments after `/v1/conversations`.
pub(in crate::api) async fn route(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    let response = dispatch(caller, path, request).await;
    // The client's next request may go to another replica, which must find the conversation unlocked.
    caller.engine().store.flush_lock_releases().await;
    response
}

async fn dispatch(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    let services = caller.services();
    let method = routed_method(&request);
    let uri = request.uri().clone();
    let unknown_route = no_route(&request);
    // A new conversation may name an end user, who may be erased while its body is on its way.
    let erasures = if path.is_empty() { caller.engine().store.erasure_count(caller.tenant()).await? } else { 0 };
    let parse_body = async || match caller.read_body(request).await? {
        body if body.is_empty() => Ok(ConversationBody::default()),
        body => caller.parse_json(body, ConversationBody::parse).await,
    };

    let answer = match (path, method) {
        ([], Method::POST) => {
            let ConversationBody { metadata, items, end_users } = parse_body().await?;
            let end_users = EndUsers::new(end_users, erasures);
            object(&services.create_conversation(metadata, items.unwrap_or_default(), &end_users).await?)
        }
        ([], _) => return Ok(method_not_allowed("POST")),

        ([id], Method::GET) => object(&services.conversation(id).await?),
        ([id], Method::POST) => object(&services.update_conversation(id, parse_body().await?.metadata).await?),
        ([id], Method::DELETE) => {
            services.delete_conversation(id).await?;
            json!({"id": id, "object": "conversation.deleted", "deleted": true})
        }
        ([_], _) => return Ok(method_not_allowed("GET, POST, DELETE")),

        ([id, "items"], Method::GET) => listing::page(&services.conversation_items(id, &paging(&uri)?).await?),
        ([id, "items"], Method::POST) => {
            let ConversationBody { items, end_users, .. } = parse_body().await?;
            if !end_users.is_empty() {
                let message = "items cannot have an end user; name one when you create the conversation, or in a turn";
                return Err(Error::invalid("user", message));
            }
            let items = items.ok_or_else(|| Error::missing("items"))?;
            listing::page(&services.add_items(id, items).await?)
        }
        ([_, "items"], _) => return Ok(method_not_allowed("GET, POST")),

        ([id, "items", item], Method::GET) => {
            let page = services.conversation_item(id, item).await?;
            json!(page.items.first().map(listing::item))
        }
        ([id, "items", item], Method::DELETE) => object(&services.delete_item(id, item).await?),
        ([_, "items", _], _) => return Ok(method_not_allowed("GET, DELETE")),
        _ => return Err(unknown_route),
    };
    Ok(response::json(&answer))
}

pub(in crate::api) fn object(ConversationInfo { id, metadata }: &ConversationInfo) -> Value {
    json!({"id": id, "object": "conversation", "created_at": id.minted_at(), "metadata": metadata})
}

#[derive(Default)]
pub(crate) struct ConversationBody {
    metadata: Map<String, Value>,
    pub(crate) items: Option<NewItems>,
    /// Whose erasure removes a new conversation, even if no turn ever names it.
    end_users: Vec<Label>,
}

impl ConversationBody {
    pub(crate) fn parse(body: &JsonBody<'_>, limits: &Limits) -> Result<Self, Error> {
        let mut body = body.fields()?;
        let items = body.nested("items", |items| new_items(items, limits))?;
        let metadata = body.nested("metadata", request::metadata)?.unwrap_or_default();
        let ids = [body.nested("user", request::id)?, body.nested("safety_identifier", request::id)?];
        let end_users = ids.iter().flatten().filter(|id| !id.is_empty()).map(|id| Label::end_user(id)).collect();
        Ok(Self { metadata, items, end_users })
    }
}

fn new_items(items: Json<'_>, limits: &Limits) -> Result<NewItems, Error> {
    let given_ids = fields::each(items, |_, item| Fields::of(item)?.optional::<String>("id"))?;
    let ids: HashMap<usize, String> =
        given_ids.into_iter().enumerate().filter_map(|(index, id)| Some((index, id?))).collect();
    let parsed = input::parse(items, limits)?;
    if parsed.has_compaction_trigger {
        return Err(Error::unsupported("", "a compaction_trigger belongs in a turn's input"));
    }
    Ok(NewItems { input: parsed.input, ids })
}
