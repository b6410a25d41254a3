//! Two small knowledge bases, and a search that counts shared words.

use serde_json::{Value, json};

use crate::sandbox::http::{HttpReply, HttpRequest, list, reply, text};
use crate::sandbox::{Beat, MANUALS, POLICIES};

/// Each file's knowledge base, name and only passage.
const FILES: [(&str, &str, &str); 4] = [
    (MANUALS, "kettle-manual.pdf", "Descale the kettle every month with citric acid."),
    (MANUALS, "toaster-manual.pdf", "Empty the crumb tray of the toaster every week."),
    (MANUALS, "保固說明.pdf", "The kettle has a warranty of two years."),
    (POLICIES, "refunds.pdf", "A refund for a kettle takes five working days."),
];

/// Answers a request whose route goes on with these segments after `knowledge-bases`.
pub(super) fn handle(request: &HttpRequest, route: &[&str]) -> HttpReply {
    let files_of = |base: &str| FILES.into_iter().filter(|(own, ..)| *own == base).collect::<Vec<_>>();
    match (request.method(), route) {
        ("GET", [base @ (MANUALS | POLICIES)]) => {
            let name = if *base == MANUALS { "Manuals" } else { "Policies" };
            reply(
                200,
                &json!({"id": base, "name": name, "filesCount": files_of(base).len(), "createdAt": "1760000000000"}),
            )
        }
        // Two files to a page, as a server may that limits `pageSize`.
        ("GET", [base @ (MANUALS | POLICIES), "files"]) => {
            let page: usize = request.query("page").and_then(|page| page.parse().ok()).unwrap_or(1);
            let files = files_of(base);
            let on_page = files.chunks(2).nth(page.saturating_sub(1)).unwrap_or_default();
            let results: Value = on_page
                .iter()
                .map(|(_, name, text)| json!({"filename": name, "size": text.len(), "status": "done"}))
                .collect();
            let next = (files.len() > page.saturating_mul(2)).then(|| format!("http://{}/next", request.address));
            reply(200, &json!({"count": files.len(), "next": next, "results": results}))
        }
        ("POST", [base @ (MANUALS | POLICIES), "search"]) if request.json["query"].is_string() => {
            let hits = search(&[base], text(&request.json["query"]));
            reply(
                200,
                &hits
                    .iter()
                    .map(|(name, text, score)| json!({"text": text, "score": score, "chatbotFile": {"filename": name}}))
                    .collect(),
            )
        }
        _ => reply(404, &json!({"detail": "Not found."})),
    }
}

/// Answers from the knowledge bases that a message names, if they have anything on it.
pub(super) fn answer(message: &Value) -> Option<Vec<Beat>> {
    let named = list(&message["query_metadata"]["knowledge_bases"]);
    let bases: Vec<&str> = named.iter().map(|entry| text(&entry["knowledge_base_id"])).collect();
    let hits = search(&bases, text(&message["content"]));
    let (_, best, _) = hits.first()?;
    let node = |(name, text, score): &(&str, &str, f64)| json!({"score": score, "chatbotTextNode": {"filename": name, "text": text}});
    let fields = json!({
        "citations": hits.iter().map(|(name, ..)| json!({"filename": name})).collect::<Value>(),
        "citationNodes": hits.iter().map(node).collect::<Value>(),
    });
    Some(vec![Beat::Text(format!("{best} (This answer is scripted.)")), Beat::Fields(fields)])
}

/// Returns the name, text and score of each passage that shares a long word with the query, best first.
fn search(bases: &[&str], query: &str) -> Vec<(&'static str, &'static str, f64)> {
    let query = query.to_lowercase();
    let words: Vec<&str> = query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 4).collect();
    let mut hits = Vec::new();
    for (_, name, text) in FILES.into_iter().filter(|(base, ..)| bases.contains(base)) {
        let shared = words.iter().filter(|word| text.to_lowercase().contains(*word)).count();
        if shared > 0 {
            hits.push((name, text, shared as f64 / words.len() as f64));
        }
    }
    hits.sort_by(|(.., a), (.., b)| b.total_cmp(a));
    hits
}
