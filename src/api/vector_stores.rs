//! `/v1/vector_stores`: a read-only view of the knowledge bases that the operator has named.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use hyper::{Method, Uri};
use serde_json::{Value, json};

use super::common::misplaced;
use super::common::paging::{self, query_parameter};
use super::no_route;
use crate::catalog::{self, VectorStore};
use crate::json::Json;
use crate::json::fields;
use crate::model::{
    Error, ErrorKind, IndexingStatus, KnowledgeFile, Passage, RequestOptions, knowledge_file_id, quoted,
};
use crate::server::{Caller, HttpRequest, HttpResponse, admit_json, response, routed_method};
use crate::tools::Ranking;

/// Answers a request whose path goes on with these segments after `/v1/vector_stores`.
pub(super) async fn route(caller: &Caller, path: &[&str], request: HttpRequest) -> Result<HttpResponse, Error> {
    let find = |id| caller.engine().vector_stores.find(caller.tenant(), id);
    let answer = match (path, routed_method(&request)) {
        ([], Method::GET) => list(caller, request.uri()).await?,
        ([id], Method::GET) => object(find(id)?).await?,
        ([id, "search"], Method::POST) => search(caller, find(id)?, request).await?,
        ([_, "search"], _) => return Ok(response::method_not_allowed("POST")),
        ([id, "files"], Method::GET) => list_files(caller, find(id)?, request.uri()).await?,
        ([id, "files", file_id], Method::GET) => {
            let file = files(caller, find(id)?).await?.into_iter().find(|file| file["id"] == *file_id);
            file.ok_or_else(|| Error::not_found("", format!("this vector store has no file {}", quoted(file_id))))?
        }
        (_, Method::GET) => return Err(no_route(&request)),
        _ => {
            let message = "vector stores are read-only here; change the knowledge base in MaiAgent's console, and name \
                it in the bridge's [vector_stores]";
            let mut refusal = response::error(&Error::new(ErrorKind::ReadOnly, message));
            response::set_header(&mut refusal, "allow", "GET");
            return Ok(refusal);
        }
    };
    Ok(response::json(&answer))
}

/// Lists the stores as if they had been created in the configuration's order, and asks only about those on the page.
async fn list(caller: &Caller, uri: &Uri) -> Result<Value, Error> {
    let stores: Vec<_> = caller.engine().vector_stores.of_tenant(caller.tenant()).collect();
    let (stores, has_more) = one_page(stores, uri, |store| store.id())?;
    Ok(paging::page(try_join_all(stores.into_iter().map(|store| object(store))).await?, has_more))
}

async fn object(store: &VectorStore) -> Result<Value, Error> {
    let base = store.describe().await?;
    let count = base.file_count;
    Ok(json!({
        "id": store.id(),
        "object": "vector_store",
        "name": if base.name.is_empty() { &store.name } else { &base.name },
        "created_at": base.created_at,
        "status": "completed",
        "usage_bytes": 0,
        "file_counts": {"in_progress": 0, "completed": count, "failed": 0, "cancelled": 0, "total": count},
        "last_active_at": null,
        "expires_at": null,
        "metadata": {},
    }))
}

async fn search(caller: &Caller, store: &Arc<VectorStore>, request: HttpRequest) -> Result<Value, Error> {
    let body = caller.read_body(request).await?;
    let body = admit_json(&body, &caller.engine().limits).await?;
    let mut fields = body.fields()?;
    misplaced::check_body(&fields)?;
    let queries: Vec<String> = fields.required_nested("query", |query| match query.is_array() {
        true => fields::parse(query),
        false => Ok(vec![fields::string(query)?.into_owned()]),
    })?;
    let query = queries.join("\n");
    if query.trim().is_empty() {
        return Err(Error::invalid("query", "write what to look for"));
    }
    let ranking = Ranking::parse(&mut fields, DEFAULT_RESULTS)?;
    check_access(caller, store, fields.raw(store.vendor_kind()))?;
    let _permit = caller.admit_turn()?;
    let passages = catalog::search(std::slice::from_ref(store), &query, ranking).await?;
    let hit = |Passage { filename, text, score }: &Passage| {
        let content = json!([{"type": "text", "text": text}]);
        json!({"file_id": knowledge_file_id(filename), "filename": filename, "score": score.unwrap_or_default(), "attributes": {}, "content": content})
    };
    let data: Value = passages.iter().map(hit).collect();
    Ok(
        json!({"object": "vector_store.search_results.page", "search_query": queries, "data": data, "has_more": false, "next_page": null}),
    )
}

/// Applies the restrictions of the body and of the headers. As in a turn, the headers win.
fn check_access(caller: &Caller, store: &VectorStore, body_options: Option<Json<'_>>) -> Result<(), Error> {
    let mut options = RequestOptions::default();
    if let Some(body_options) = body_options {
        options.add(store.vendor_kind(), body_options.to_raw());
    }
    options.0.extend_from_slice(&caller.header_options().0);
    caller.engine().check_direct_access(caller.tenant(), store, &options)
}

async fn list_files(caller: &Caller, store: &VectorStore, uri: &Uri) -> Result<Value, Error> {
    let status = query_parameter(uri, "filter");
    if status.as_deref().is_some_and(|status| !matches!(status, "in_progress" | "completed" | "failed" | "cancelled")) {
        return Err(Error::invalid("filter", "write one of in_progress, completed, failed and cancelled"));
    }
    let mut files = files(caller, store).await?;
    files.retain(|file| status.as_ref().is_none_or(|status| file["status"] == *status));
    let (files, has_more) = one_page(files, uri, |file| file["id"].as_str().unwrap_or_default().to_owned())?;
    Ok(paging::page(files, has_more))
}

/// Returns the objects for all of a store's files, oldest first.
async fn files(caller: &Caller, store: &VectorStore) -> Result<Vec<Value>, Error> {
    check_access(caller, store, None)?;
    let _permit = caller.admit_turn()?;
    let mut files = store.files().await?;
    files.sort_by_key(|file| file.created_at);
    // A page's cursor is an id, so files of one name must not share theirs.
    let mut namesakes: HashMap<&str, usize> = HashMap::new();
    let mut objects = Vec::new();
    for file in &files {
        let count = namesakes.entry(&file.filename).or_default();
        *count += 1;
        let suffix = if *count == 1 { String::new() } else { format!("-{count}") };
        objects.push(file_object(knowledge_file_id(&file.filename) + &suffix, file, store));
    }
    Ok(objects)
}

fn file_object(id: String, file: &KnowledgeFile, store: &VectorStore) -> Value {
    let failure = json!({"code": "server_error", "message": "The vendor could not index this file."});
    json!({
        "id": id,
        "object": "vector_store.file",
        "vector_store_id": store.id(),
        "created_at": file.created_at,
        "status": file.status,
        "usage_bytes": file.bytes,
        "last_error": (file.status == IndexingStatus::Failed).then_some(failure),
        "attributes": {"filename": file.filename},
    })
}

/// Cuts the page that a query asks for from a whole list, which is oldest first. Returns whether more follow it.
fn one_page<T>(mut all: Vec<T>, uri: &Uri, id_of: impl Fn(&T) -> String) -> Result<(Vec<T>, bool), Error> {
    let wanted = paging::paging(uri)?;
    if !wanted.oldest_first {
        all.reverse();
    }
    let index_of = |all: &[T], field: &str, id: &str| {
        let unknown = || Error::not_found(field, format!("nothing in this list has the id {}", quoted(id)));
        all.iter().position(|entry| id_of(entry) == id).ok_or_else(unknown)
    };
    let before = query_parameter(uri, "before");
    if let Some(id) = &before {
        all.truncate(index_of(&all, "before", id)?);
    }
    if let Some(id) = &wanted.after {
        all.drain(..=index_of(&all, "after", id)?);
    }
    let has_more = all.len() > wanted.limit;
    if before.is_some() && wanted.after.is_none() {
        all.drain(..all.len().saturating_sub(wanted.limit));
    }
    all.truncate(wanted.limit);
    Ok((all, has_more))
}

const DEFAULT_RESULTS: usize = 10;
