//! `DELETE /v1/end_users/{id}`, which erases one person's data.

use hyper::Method;
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::model::Error;
use crate::server::{Caller, HttpRequest, HttpResponse, response};

pub(super) async fn route(caller: &Caller, request: HttpRequest) -> Result<HttpResponse, Error> {
    // An id may have slashes, and clients differ on whether they escape them.
    let escaped = request.uri().path().split_once("/end_users/").map(|(_, id)| id).filter(|id| !id.is_empty());
    let Some(escaped) = escaped else { return Err(super::no_route(&request)) };
    if request.method() != Method::DELETE {
        return Ok(response::method_not_allowed("DELETE"));
    }
    let id = percent_decode_str(escaped).decode_utf8().map_err(|_| Error::invalid("id", "write the id in UTF-8"))?;
    let erased = caller.services().erase_end_user(&id).await?;
    Ok(response::json(&json!({
        "id": id,
        "object": "end_user.deleted",
        "deleted": true,
        "responses": erased.responses,
        "conversations": erased.conversations,
        "attachments": erased.attachments.len(),
        "threads": erased.threads,
        "vendor_deletions_queued": erased.queued,
        "vendor_conversations_remaining": erased.remaining,
    })))
}
