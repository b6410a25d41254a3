//! Two small knowledge bases, and a search that counts shared words.

use serde_json::{Value, json};

use crate::sandbox::http::{HttpReply, HttpRequest, list, reply, text};
use crate::sandbox::{Beat, MANUALS, POLICIES};

/// A file or an FAQ, with its only passage.
struct Document {
    base: &'static str,
    /// The list by which a restriction selects it.
    list: &'static str,
    id: &'static str,
    name: &'static str,
    text: &'static str,
}

const FILES: &str = "chatbot_file_ids";
const FAQS: &str = "faq_ids";

const DOCUMENTS: &[Document] = &[
    file(MANUALS, "kettle", "kettle-manual.pdf", "Descale the kettle every month with citric acid."),
    file(MANUALS, "toaster", "toaster-manual.pdf", "Empty the crumb tray of the toaster every week."),
    file(MANUALS, "warranty", "保固說明.pdf", "The kettle has a warranty of two years."),
    file(POLICIES, "refunds", "refunds.pdf", "A refund for a kettle takes five working days."),
    Document { base: MANUALS, list: FAQS, id: "discount", name: "FAQ", text: "Staff get a discount of a third." },
];

const fn file(base: &'static str, id: &'static str, name: &'static str, text: &'static str) -> Document {
    Document { base, list: FILES, id, name, text }
}

/// Answers a request whose route goes on with these segments after `knowledge-bases`.
pub(super) fn handle(request: &HttpRequest, route: &[&str]) -> HttpReply {
    let files_of =
        |base: &str| DOCUMENTS.iter().filter(|file| file.base == base && file.list == FILES).collect::<Vec<_>>();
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
                .map(|file| json!({"filename": file.name, "size": file.text.len(), "status": "done"}))
                .collect();
            let next = (files.len() > page.saturating_mul(2)).then(|| format!("http://{}/next", request.address));
            reply(200, &json!({"count": files.len(), "next": next, "results": results}))
        }
        ("POST", [base @ (MANUALS | POLICIES), "search"]) if request.json["query"].is_string() => {
            // A hit has no score, and names its file by an id.
            let hits = search(|document| document.base == *base, text(&request.json["query"]));
            let node =
                |(hit, _): &(&Document, f64)| json!({"text": hit.text, "filename": hit.name, "chatbotFile": hit.id});
            reply(200, &hits.iter().map(node).collect())
        }
        _ => reply(404, &json!({"detail": "Not found."})),
    }
}

/// Answers from the knowledge bases that a message names, if they have anything on it.
pub(super) fn answer(message: &Value) -> Option<Vec<Beat>> {
    let named = list(&message["query_metadata"]["knowledge_bases"]);
    let hits = search(|document| named.iter().any(|entry| selects(entry, document)), text(&message["content"]));
    let (best, _) = hits.first()?;
    let node = |(hit, score): &(&Document, f64)| json!({"score": score, "chatbotTextNode": {"filename": hit.name, "text": hit.text}});
    let fields = json!({
        "citations": hits.iter().map(|(hit, _)| json!({"filename": hit.name})).collect::<Value>(),
        "citationNodes": hits.iter().map(node).collect::<Value>(),
    });
    Some(vec![Beat::Text(format!("{} (This answer is scripted.)", best.text)), Beat::Fields(fields)])
}

/// A kind whose list is not given is not limited. An empty list is undocumented, and gets the reading that shows most.
fn selects(entry: &Value, document: &Document) -> bool {
    let selects_all = entry["has_user_selected_all"] == true || entry["has_user_selected_all"] == "True";
    let ids = list(&entry[document.list]);
    entry["knowledge_base_id"] == document.base
        && (selects_all || ids.is_empty() || ids.iter().any(|id| id == document.id))
}

/// Returns each visible document that shares a long word with the query, with its score, best first.
fn search(is_visible: impl Fn(&Document) -> bool, query: &str) -> Vec<(&'static Document, f64)> {
    let mut hits = Vec::new();
    let query = query.to_lowercase();
    let words: Vec<&str> = query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 4).collect();
    for document in DOCUMENTS.iter().filter(|document| is_visible(document)) {
        let shared = words.iter().filter(|word| document.text.to_lowercase().contains(*word)).count();
        if shared > 0 {
            hits.push((document, shared as f64 / words.len() as f64));
        }
    }
    hits.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    hits
}
