//! Approvals.
//! A turn that asks for one stores a row for exactly that call, and the turn that runs the call marks it spent.

use std::collections::HashMap;

use crate::engine::prepare::Plan;
use crate::model::{
    Call, Digest, Error, ErrorKind, Invocation, Item, MAX_OPEN_CALLS, Purpose, Retry, ServerCall, ServerItemKind,
    quoted,
};
use crate::store::{Commit, Expect, Key, Label, Row, Store, StoreError};

/// What becomes of the requests for approval in the model's last reply.
#[derive(Default)]
pub(crate) struct Approvals {
    /// The calls that this turn is to run.
    pub(crate) granted: Vec<ServerCall>,
    /// The calls that another turn has started, and whose results this history lacks.
    pub(crate) interrupted: Vec<ServerCall>,
}

/// A request for approval whose call the history does not show as run.
struct OpenRequest<'a> {
    id: &'a str,
    invocation: &'a Invocation,
    is_granted: bool,
}

/// Makes the rows for the requests for approval in a turn's output.
pub(crate) fn rows(plan: &Plan, output: &[Item]) -> Vec<Row> {
    let keys = output.iter().filter_map(as_request).filter_map(|(id, invocation)| key(plan, id, invocation));
    keys.map(|key| row(plan, key, OPEN).with_labels([Label::owned_by(Key::turn(plan.id))])).collect()
}

/// Spends the approvals that the request brings, all or none.
pub(crate) async fn spend(store: &Store, plan: &Plan) -> Result<Approvals, Error> {
    let mut approvals = Approvals::default();
    let mut spending: Option<Commit> = None;
    // An approval that cannot be used is an error, unless the request also has a new message for the model to answer.
    let has_new_message = after_last_reply(plan).iter().any(Item::is_from_user);
    for OpenRequest { id, invocation, is_granted } in open_requests(plan)? {
        let call = ServerCall { invocation: invocation.clone(), request_id: Some(id.to_owned()), result: None };
        let key = key(plan, id, invocation);
        let stored = match key {
            Some(key) => store.row(&plan.tenant, key).await?,
            None => None,
        };
        let has_state = |state: &str| stored.as_ref().is_some_and(|stored| stored.value == state);
        if is_granted
            && has_state(OPEN)
            && let (Some(key), Some(stored)) = (key, &stored)
        {
            let commit = spending.take().unwrap_or_else(|| Commit::to(stored.history));
            spending = Some(commit.expect(key, Expect::Equal(OPEN.into())).put(row(plan, key, SPENT)));
            approvals.granted.push(call);
        } else if is_granted && !has_new_message {
            return Err(if key.is_none() { no_server(invocation) } else { not_open() });
        } else if is_granted || has_state(SPENT) {
            approvals.interrupted.push(call);
        }
    }
    let Some(commit) = spending else { return Ok(approvals) };
    match store.commit(&plan.tenant, commit.unless_erased(&plan.end_users)).await {
        Ok(()) => Ok(approvals),
        Err(StoreError::Conflict(_)) => Err(not_open()),
        Err(cause) => Err(cause.into()),
    }
}

/// Lists the requests in the model's last reply, with the client's answers.
fn open_requests(plan: &Plan) -> Result<Vec<OpenRequest<'_>>, Error> {
    if plan.request.purpose != Purpose::Answer {
        return Ok(Vec::new());
    }
    let last_calls =
        plan.history.items.iter().rev().skip_while(|item| !item.is_reply()).take_while(|item| item.is_open_call());
    let mut asked: Vec<(&str, &Invocation)> = last_calls.filter_map(as_request).take(MAX_OPEN_CALLS).collect();
    asked.reverse();
    let mut answers: HashMap<&str, bool> = HashMap::new();
    let mut have_run = Vec::new();
    for item in after_last_reply(plan).iter().filter_map(Item::as_server_item) {
        match &item.kind {
            ServerItemKind::Approval(approval) if !asked.iter().any(|(id, _)| *id == approval.request_id) => {
                return Err(no_request(&approval.request_id));
            }
            ServerItemKind::Approval(approval) => {
                let first_answer = *answers.entry(&approval.request_id).or_insert(approval.is_granted);
                if first_answer != approval.is_granted {
                    let message = format!("{} is both approved and refused", quoted(&approval.request_id));
                    return Err(Error::invalid("input", message));
                }
            }
            ServerItemKind::Call(call) => have_run.extend(call.request_id.as_deref()),
            _ => {}
        }
    }
    asked.retain(|(id, _)| !have_run.contains(id));
    let request = |(id, invocation)| OpenRequest { id, invocation, is_granted: answers.remove(id).unwrap_or(false) };
    Ok(asked.into_iter().map(request).collect())
}

fn after_last_reply(plan: &Plan) -> &[Item] {
    let items = &plan.history.items;
    &items[items.iter().rposition(Item::is_reply).map_or(0, |index| index + 1)..]
}

fn as_request(item: &Item) -> Option<(&str, &Invocation)> {
    let item = item.as_server_item()?;
    match &item.kind {
        ServerItemKind::ApprovalRequest(invocation) => Some((&item.id, invocation)),
        _ => None,
    }
}

/// Names the row by all that was approved, so that a changed argument or URL finds none.
fn key(plan: &Plan, request_id: &str, call: &Invocation) -> Option<Key> {
    let url = &plan.toolbox.find(call)?.0.endpoint.url;
    let arguments = Call::canonical_arguments(&call.arguments);
    let parts = ["approval", plan.tenant.name(), request_id, &call.server, url, &call.name, &arguments];
    Some(Key::approval(Digest::of(parts.map(str::as_bytes))))
}

fn row(plan: &Plan, key: Key, state: &'static str) -> Row {
    Row::of_bytes(key, state.into()).with_labels(plan.end_users.labels())
}

fn not_open() -> Error {
    let message = "this approval has been used or has expired, or its call was changed; the call was not run for \
        this request. To go on, send a new message";
    Error::new(ErrorKind::ApprovalNotOpen, message).at("input").retry(Retry::Never)
}

fn no_request(id: &str) -> Error {
    let message = format!(
        "no mcp_approval_request in the model's last reply has the id {}; send it too, or name the response that made it",
        quoted(id)
    );
    Error::invalid("input", message)
}

fn no_server(call: &Invocation) -> Error {
    let tool = quoted(&call.tool().to_string());
    Error::invalid("tools", format!("the approved tool {tool} is not among this turn's tools; send its mcp tool again"))
}

// The values of a row. They are part of the store's format.
const OPEN: &str = "open";
const SPENT: &str = "spent";
