//! The items and citations that show a client which tools were offered, and what was searched.

use indexmap::IndexSet;

use crate::catalog::ranked;
use crate::engine::prepare::{Plan, Route};
use crate::model::{Citation, Item, Passage, Search, ServerItem, ServerItemKind};

/// Lists the tools of each server that the request names, once in a history.
pub(crate) fn tool_lists(plan: &Plan) -> impl Iterator<Item = ServerItemKind> {
    let named = plan.toolbox.servers.iter().filter(|server| server.is_named_by_request() && plan.wants_answer());
    let unlisted = named.filter(|server| !plan.history.summary.listed_servers.contains(&server.label));
    unlisted.map(|server| ServerItemKind::ToolList { server: server.label.clone(), tools: server.tools.clone() })
}

/// Makes the item that stands for a vendor's own retrieval, if the request has asked for a search.
pub(crate) fn native_search(plan: &Plan, route: &Route, is_first_round: bool) -> Option<Search> {
    let shows_passages = plan.request.shows_passages;
    if route.native_search.is_none() || !plan.wants_answer() || !(is_first_round || shows_passages) {
        return None;
    }
    let question = plan.history.items.iter().rev().find_map(Item::as_user_message);
    let query = question.map(|question| question.content.text().into_owned()).unwrap_or_default();
    Some(Search { query, result: Some(Ok(Vec::new())), shows_passages, is_call: false })
}

/// Adds to that item the passages that the vendor has retrieved.
pub(crate) fn with_passages(search: Search, route: &Route, passages: Vec<Passage>) -> ServerItemKind {
    let ranking = route.native_search.as_ref().map(|search| search.ranking).unwrap_or_default();
    ServerItemKind::Search(Search { result: Some(Ok(ranked(passages, ranking))), ..search })
}

/// Cites each file in which the bridge's searches have found a passage. No vendor says which of them it has used.
pub(crate) fn citations(route: &Route, tool_items: &[Item]) -> Vec<Citation> {
    let passages = tool_items.iter().filter_map(Item::as_server_item).flat_map(ServerItem::passages);
    let filenames: IndexSet<&str> = passages.map(|passage| passage.filename.as_str()).collect();
    let is_file = route.search_tool.as_ref().is_some_and(|search| search.path.is_some());
    let named = filenames.into_iter().filter(|name| !name.is_empty());
    named.map(|name| Citation { is_file, ..Citation::of_file(name) }).collect()
}
