//! The Responses front end: `/v1/responses` over HTTP and WebSocket, and `/v1/conversations`.

mod background;
mod constraints;
mod conversation;
mod encoder;
mod event;
mod input;
mod listing;
mod output;
mod request;
mod response;
mod server_items;
mod socket;
mod stored;
mod turns;

use hyper::Method;
use hyper::header::UPGRADE;

pub(super) use self::background::response_object;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::conversation::ConversationBody;
pub(super) use self::conversation::{object as conversation_object, route as route_conversations};
pub(super) use self::listing::item as item_object;
pub(crate) use self::request::parse;
use super::no_route;
use crate::model::Error;
use crate::server::response::method_not_allowed;
use crate::server::{Caller, HttpRequest, HttpResponse, routed_method};

/// Answers a request whose path goes on with these segments after `/v1/responses`.
pub(super) async fn route(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    // The rarer routes are boxed, so that they do not make the future of every turn larger.
    match (path, routed_method(&request)) {
        ([], Method::POST) => turns::create(caller, request).await,
        ([], Method::GET) if request.headers().contains_key(UPGRADE) => socket::upgrade(caller, request),
        (["compact"], Method::POST) => Box::pin(turns::compact(caller, request)).await,
        (["input_tokens"], Method::POST) => Box::pin(turns::count_input_tokens(caller, request)).await,
        ([id, "cancel"], Method::POST) => Box::pin(stored::cancel(caller, id)).await,
        ([] | ["compact" | "input_tokens"] | [_, "cancel"], _) => Ok(method_not_allowed("POST")),

        ([id], Method::GET) => Box::pin(stored::retrieve(caller, id, request.uri())).await,
        ([id], Method::DELETE) => Box::pin(stored::delete(caller, id)).await,
        ([_], _) => Ok(method_not_allowed("GET, DELETE")),

        ([id, "input_items"], Method::GET) => Box::pin(stored::input_items(caller, id, request.uri())).await,
        ([_, "input_items"], _) => Ok(method_not_allowed("GET")),
        _ => Err(no_route(&request)),
    }
}
