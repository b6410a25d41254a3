//! Approvals. A turn that asks for one stores a row for exactly that call, and the turn that runs the call removes it.

use std::collections::{HashMap, HashSet};

use super::plan::Plan;
use crate::model::{Digest, Error, ErrorKind, Invocation, Item, Purpose, Retry, ServerItemKind, quoted};
use crate::store::{Commit, Expect, Key, Label, Row, Store, StoreError};
use crate::tools::without_secrets;

/// A call that the client has approved, and that has yet to run.
pub(super) struct ApprovedCall {
    pub(super) request_id: String,
    pub(super) invocation: Invocation,
}

/// Makes the rows for the requests for approval in a turn's output.
pub(super) fn rows(plan: &Plan, output: &[Item]) -> Vec<Row> {
    let mut labels = Label::end_users(&plan.settings);
    labels.push(Label::owned_by(Key::turn(plan.id)));
    let keys = requests(output).filter_map(|(id, invocation)| key(plan, id, invocation));
    keys.map(|key| Row::new(key, &true).with_labels(labels.clone())).collect()
}

/// Spends the approvals that the request brings, all or none, and returns their calls.
pub(super) async fn spend(store: &Store, plan: &Plan) -> Result<Vec<ApprovedCall>, Error> {
    let calls = pending(plan)?;
    if calls.is_empty() {
        return Ok(calls);
    }
    let mut commit = Commit::outside_histories();
    for ApprovedCall { request_id, invocation } in &calls {
        let key = key(plan, request_id, invocation).ok_or_else(|| no_server(invocation))?;
        // A commit does not check whether a row's history has expired.
        store.row(&plan.tenant, key).await?.ok_or_else(not_open)?;
        commit = commit.expect(key, Expect::Present);
        commit.removes.push(key);
    }
    match store.commit(&plan.tenant, commit).await {
        Ok(()) => Ok(calls),
        Err(StoreError::Conflict(_)) => Err(not_open()),
        Err(cause) => Err(cause.into()),
    }
}

/// Lists the calls that were approved after the model's last reply, and that the history does not show as run.
fn pending(plan: &Plan) -> Result<Vec<ApprovedCall>, Error> {
    if plan.purpose != Purpose::Answer {
        return Ok(Vec::new());
    }
    let items = &plan.history.items;
    let latest = items.iter().rev().take_while(|item| !item.is_reply()).filter_map(Item::as_server_item);
    let asked: HashMap<&str, &Invocation> = requests(items).collect();
    let mut settled = HashSet::new();
    let mut calls = Vec::new();
    // The last word on a request counts.
    for item in latest {
        let approval = match &item.kind {
            ServerItemKind::Approval(approval) => approval,
            ServerItemKind::Call(call) => {
                settled.extend(call.request_id.as_deref());
                continue;
            }
            _ => continue,
        };
        let id = approval.request_id.as_str();
        let invocation = *asked.get(id).ok_or_else(|| no_request(id))?;
        if settled.insert(id) && approval.is_granted {
            calls.push(ApprovedCall { request_id: id.to_owned(), invocation: invocation.clone() });
        }
    }
    calls.reverse();
    Ok(calls)
}

fn requests(items: &[Item]) -> impl Iterator<Item = (&str, &Invocation)> {
    items.iter().filter_map(Item::as_server_item).filter_map(|item| match &item.kind {
        ServerItemKind::ApprovalRequest(invocation) => Some((item.id.as_str(), invocation)),
        _ => None,
    })
}

/// Names the row by all that was approved, so that a changed argument or URL finds none.
fn key(plan: &Plan, request_id: &str, call: &Invocation) -> Option<Key> {
    let url = without_secrets(&plan.toolbox.server_of(call)?.endpoint.url);
    // Clients rewrite the arguments' spacing and order.
    let mut arguments =
        serde_json::from_str(&call.arguments).unwrap_or_else(|_| serde_json::Value::from(call.arguments.as_str()));
    arguments.sort_all_objects();
    let parts = ["approval", plan.tenant.name(), request_id, &call.server, &url, &call.name, &arguments.to_string()];
    Some(Key::approval(Digest::of(parts.map(str::as_bytes))))
}

fn not_open() -> Error {
    let message = "this approval has been used or has expired, or its call was changed; the call was not run for \
        this request. Send a new message to have the model ask again";
    Error::new(ErrorKind::ApprovalNotOpen, message).at("input").retry(Retry::Never)
}

fn no_request(id: &str) -> Error {
    let message =
        format!("no mcp_approval_request has the id {}; send it too, or name the response that made it", quoted(id));
    Error::invalid("input", message)
}

fn no_server(call: &Invocation) -> Error {
    let tool = quoted(&call.tool().to_string());
    Error::invalid("tools", format!("the approved tool {tool} is not among this turn's tools; send its mcp tool again"))
}
