//! Rewrites the items of the bridge's own tools as ordinary calls and outputs, which every vendor can be given.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::json;

use crate::model::{
    Approval, Call, CallFailure, Content, Invocation, Item, Output, Part, Phrasebook, ReplyStates, Search, SentCall,
    ServerCall, ServerItem, ServerItemKind, ToolName, TurnId,
};

/// What a vendor's conversation is told next, and the calls that this answers.
pub(crate) struct Rewritten<'a> {
    pub(crate) calls: Cow<'a, [Item]>,
    pub(crate) unseen: Cow<'a, [Item]>,
}

impl Rewritten<'_> {
    pub(crate) fn into_owned<'a>(self) -> Rewritten<'a> {
        Rewritten { calls: self.calls.into_owned().into(), unseen: self.unseen.into_owned().into() }
    }
}

/// Rewrites a whole history. `states` show which calls the model made together.
pub(crate) fn history<'a>(items: Cow<'a, [Item]>, states: &ReplyStates, phrases: &Phrasebook) -> Cow<'a, [Item]> {
    if !has_server_item(&items) {
        return items;
    }
    let were_made_together = |first: &str, second: &str| {
        let state = TurnId::in_item_id(first).and_then(|(turn, _)| states.get(&turn));
        state.and_then(|state| state.round_with(first)).is_some_and(|round| round.call(second).is_some())
    };
    Cow::Owned(Rewriter::new(items.iter(), phrases).rewrite(items.iter(), were_made_together))
}

/// Rewrites what a conversation has yet to hear. The results that the bridge holds for its open calls go first.
///
/// `sent` are those calls, `seen` is what the conversation has heard, and `tool_items` is this turn's output so far.
pub(crate) fn continuation<'a>(
    sent: &[SentCall],
    seen: &'a [Item],
    unseen: &'a [Item],
    tool_items: &[Item],
    phrases: &Phrasebook,
) -> Rewritten<'a> {
    let held = || sent.iter().filter(|call| TurnId::is_server_item(&call.call_id));
    if held().next().is_none() && tool_items.is_empty() && !has_server_item(unseen) {
        return Rewritten { calls: seen.into(), unseen: unseen.into() };
    }
    let rewriter = Rewriter::new(seen.iter().chain(unseen).chain(tool_items), phrases);
    let client_calls = seen.iter().rev().take_while(|item| item.is_open_call()).filter(|item| item.as_call().is_some());
    let mut calls: Vec<Item> = client_calls.cloned().collect();
    let mut items = Vec::new();
    for sent in held() {
        let item = seen.iter().rev().filter_map(Item::as_server_item).find(|item| item.id == sent.call_id);
        let (call, content) = match item.and_then(|item| rewriter.call_and_result(item)) {
            Some((call, content)) => (Some(call), content),
            None => (None, phrases.results.interrupted.to_owned().into()),
        };
        calls.extend(call.map(Item::Call));
        items.push(Item::Output(Output { call_id: sent.call_id.clone(), content }));
    }
    items.extend(rewriter.rewrite(unseen.iter().chain(tool_items), |_, _| false));
    Rewritten { calls: calls.into(), unseen: items.into() }
}

fn has_server_item(items: &[Item]) -> bool {
    items.iter().any(|item| item.as_server_item().is_some())
}

struct Rewriter<'a> {
    phrases: &'a Phrasebook,
    /// The ids of the requests for approval.
    requests: HashSet<&'a str>,
    /// The client's answers, and the calls that followed, by the id of their request.
    approvals: HashMap<&'a str, &'a Approval>,
    approved_calls: HashMap<&'a str, &'a ServerCall>,
}

impl<'a> Rewriter<'a> {
    fn new(items: impl Iterator<Item = &'a Item>, phrases: &'a Phrasebook) -> Self {
        let mut rewriter =
            Self { phrases, requests: HashSet::new(), approvals: HashMap::new(), approved_calls: HashMap::new() };
        for item in items.filter_map(Item::as_server_item) {
            match &item.kind {
                ServerItemKind::ApprovalRequest(_) => {
                    rewriter.requests.insert(&item.id);
                }
                ServerItemKind::Approval(approval) => {
                    rewriter.approvals.insert(&approval.request_id, approval);
                }
                ServerItemKind::Call(call @ ServerCall { request_id: Some(id), .. }) => {
                    rewriter.approved_calls.insert(id, call);
                }
                _ => {}
            }
        }
        rewriter
    }

    /// Puts each result after the last call of its round.
    fn rewrite(
        &self,
        items: impl Iterator<Item = &'a Item>,
        were_made_together: impl Fn(&str, &str) -> bool,
    ) -> Vec<Item> {
        let mut rewritten = Vec::new();
        let mut results: Vec<Output> = Vec::new();
        for item in items {
            let (item, content) = match item.as_server_item().map(|item| self.call_and_result(item)) {
                Some(Some((call, content))) => (Item::Call(call), Some(content)),
                Some(None) => continue,
                None => (item.clone(), None),
            };
            let call_id = item.as_call().map(|call| call.call_id.clone());
            let joins_round =
                results.last().zip(call_id.as_ref()).is_some_and(|(last, id)| were_made_together(&last.call_id, id));
            if !joins_round {
                rewritten.extend(results.drain(..).map(Item::Output));
            }
            rewritten.push(item);
            results.extend(call_id.zip(content).map(|(call_id, content)| Output { call_id, content }));
        }
        rewritten.extend(results.into_iter().map(Item::Output));
        rewritten
    }

    /// Returns `None` for an item that is no call of the model's.
    fn call_and_result(&self, item: &ServerItem) -> Option<(Call, Content)> {
        let call = |tool, arguments| Call { call_id: item.id.clone(), tool, arguments, caller: None };
        let call_of = |invocation: &Invocation| call(invocation.tool(), invocation.arguments.clone());
        match &item.kind {
            // The model made this call when it asked for approval, and the result stands there.
            ServerItemKind::Call(ServerCall { request_id: Some(id), .. }) if self.requests.contains(id.as_str()) => {
                None
            }
            ServerItemKind::Call(made) => Some((call_of(&made.invocation), self.result(made))),
            ServerItemKind::ApprovalRequest(invocation) => {
                Some((call_of(invocation), self.result_of_request(&item.id)))
            }
            ServerItemKind::Search(search) if search.is_call => Some((
                call(ToolName::file_search(), json!({"query": search.query}).to_string()),
                self.search_result(search).into(),
            )),
            ServerItemKind::Search(_) | ServerItemKind::ToolList { .. } | ServerItemKind::Approval(_) => None,
        }
    }

    fn result(&self, call: &ServerCall) -> Content {
        let phrases = &self.phrases.results;
        match &call.result {
            None => phrases.interrupted.to_owned().into(),
            Some(Ok(content)) => content.clone(),
            Some(Err(CallFailure::Tool(Content(parts)))) => {
                Content([Part::Text(phrases.failed.into())].into_iter().chain(parts.iter().cloned()).collect())
            }
            Some(Err(failure)) if failure.is_in_doubt() => {
                format!("{}\n{}", phrases.in_doubt, failure.message()).into()
            }
            Some(Err(failure)) => format!("{}\n{}", phrases.failed, failure.message()).into(),
        }
    }

    fn result_of_request(&self, id: &str) -> Content {
        let phrases = &self.phrases.results;
        if let Some(call) = self.approved_calls.get(id) {
            return self.result(call);
        }
        match self.approvals.get(id) {
            Some(Approval { is_granted: true, .. }) => phrases.interrupted.to_owned().into(),
            Some(Approval { reason: Some(reason), .. }) => format!("{}\n{reason}", phrases.not_approved).into(),
            _ => phrases.not_approved.to_owned().into(),
        }
    }

    /// Writes passages as JSON, in which no passage can pose as another.
    fn search_result(&self, search: &Search) -> String {
        let phrases = &self.phrases.results;
        match &search.result {
            None => phrases.interrupted.to_owned(),
            Some(Ok(passages)) if passages.is_empty() => phrases.nothing_found.to_owned(),
            Some(Ok(passages)) => crate::json::text(passages),
            Some(Err(message)) => format!("{}\n{message}", phrases.failed),
        }
    }
}
