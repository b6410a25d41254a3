//! `/v1/end_users/{id}`, which exports or erases one person's data.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{files, responses};
use crate::model::{Error, RemoteKind};
use crate::server::{Caller, HttpRequest, HttpResponse, response, routed_method};
use crate::services::{Export, Exported, ExportedResponse, JobStatus, ShownItem};

pub(super) async fn route(caller: &Caller, request: HttpRequest) -> Result<HttpResponse, Error> {
    // An id may have slashes inside, and clients differ on whether they escape them.
    let escaped = request.uri().path().split_once("/end_users/").map(|(_, id)| id.trim_matches('/'));
    let Some(escaped) = escaped.filter(|id| !id.is_empty()) else { return Err(super::no_route(&request)) };
    let id = percent_decode_str(escaped).decode_utf8().map_err(|_| Error::invalid("id", "write the id in UTF-8"))?;
    match routed_method(&request) {
        Method::GET => export(caller, &id).await,
        Method::DELETE => erase(caller, &id).await,
        _ => Ok(response::method_not_allowed("GET, DELETE")),
    }
}

async fn erase(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    let erased = caller.services().erase_end_user(id).await?;
    let remaining = |kind: RemoteKind| -> Vec<Value> {
        let of_kind = erased.remaining.values().filter(|remote| remote.kind == kind);
        of_kind.map(|remote| json!({"backend": remote.backend, "id": remote.id()})).collect()
    };
    let conversations = remaining(RemoteKind::Conversation);
    Ok(response::json(&json!({
        "id": id,
        "object": "end_user.deleted",
        "deleted": true,
        "responses": erased.responses,
        "conversations": erased.conversations,
        "attachments": erased.attachments.len(),
        "files": erased.files,
        "threads": erased.threads,
        "vendor_deletions_queued": erased.queued,
        "vendor_conversations_remaining": conversations.len(),
        "remaining": {
            "vendor_conversations": conversations,
            "vendor_uploads": remaining(RemoteKind::Upload),
            "files": erased.files_remaining.iter().collect::<Vec<_>>(),
        },
    })))
}

async fn export(caller: &Caller, id: &str) -> Result<HttpResponse, Error> {
    let export = caller.services().start_export(id).await?;
    let opening = format!(r#"{{"id":{},"object":"end_user","data":["#, json!(id));
    let (chunks, response) = response::in_parts("application/json");
    let caller = caller.clone();
    tokio::spawn(async move {
        // The JSON is then left open, so that no reader takes a part for the whole.
        if let Err(error) = send(&caller, export, opening, &chunks).await {
            tracing::warn!(tenant = caller.tenant().name(), outcome = error.kind.code(), "an export broke off");
        }
    });
    Ok(response)
}

/// Sends one entry to a line. Each is charged to a budget of its own, which ends when it has been sent.
async fn send(caller: &Caller, mut export: Export, opening: String, chunks: &mpsc::Sender<Bytes>) -> Result<(), Error> {
    let send = async |chunk: Bytes| chunks.send(chunk).await.map_err(|_| Error::client_departed());
    send(opening.into()).await?;
    let mut separator = "\n";
    loop {
        let budget = caller.new_budget();
        let own_caller = caller.clone();
        let read = async move {
            let exported = export.next(own_caller.services()).await?;
            let line = exported.map(|exported| [separator.as_bytes(), &crate::json::bytes(&entry(exported))].concat());
            Ok::<_, Error>((export, line))
        };
        let line;
        (export, line) = budget.clone().run(read).await??;
        let Some(line) = line else { break };
        send(budget.charge_until_sent(line.into())?).await?;
        separator = ",\n";
    }
    let Export { digest_rows, encrypted_rows, .. } = export;
    send(format!("\n],\"digest_records\":{digest_rows},\"encrypted_records\":{encrypted_rows}}}\n").into()).await
}

fn entry(exported: Exported) -> Value {
    let items = |items: &[ShownItem]| items.iter().map(responses::item_object).collect::<Value>();
    let with = |mut object: Value, name: &str, value: Value| {
        object[name] = value;
        object
    };
    match exported {
        Exported::Response(response) => {
            let ExportedResponse { turn, input, vendor_options, is_retrievable } = *response;
            let response = responses::response_object(&JobStatus::Finished(Box::new(turn)));
            let response = with(response, "input", items(&input));
            with(with(response, "vendor_options", vendor_options.into()), "retrievable", is_retrievable.into())
        }
        Exported::Job(status) => responses::response_object(&status),
        Exported::Events(id, events) => {
            json!({"object": "response.events", "response_id": id, "events": String::from_utf8_lossy(&events)})
        }
        Exported::Conversation(info, pending) => with(responses::conversation_object(&info), "items", items(&pending)),
        Exported::Attachment(attachment, bytes) => json!({
            "object": "attachment",
            "filename": attachment.filename,
            "media_type": attachment.media_type,
            "url": attachment.url,
            "file_id": attachment.file_id,
            "data": BASE64_STANDARD.encode(bytes),
        }),
        Exported::File(file, bytes) => with(files::object(&file), "data", BASE64_STANDARD.encode(bytes).into()),
        Exported::Calls(id, calls) => json!({"object": "tool_calls", "response_id": id, "items": items(&calls)}),
        Exported::AtVendor(remote) => {
            json!({"object": "vendor_record", "backend": remote.backend, "kind": remote.kind, "id": remote.id()})
        }
    }
}
