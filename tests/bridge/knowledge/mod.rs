//! Vector stores, restrictions on retrieval, contacts, and the vendor's memory.

mod contacts;
mod memory;
mod restrictions;
mod search;
mod tenants;
mod validation;

use crate::rig::*;

fn stores() -> String {
    let table = |name, target| format!("[vector_stores.{name}]\nbackend = 'mai'\ntarget = '{target}'\n");
    table("manuals", sandbox::MANUALS) + &table("policies", sandbox::POLICIES)
}

async fn library(setup: Setup<'_>) -> Rig {
    Rig::with(Setup { tail: &(stores() + setup.tail), kinds: true, ..setup }).await
}

fn file_search(ids: &[&str]) -> Value {
    json!([{"type": "file_search", "vector_store_ids": ids}])
}

/// MaiAgent's options for a turn that may retrieve only from these knowledge bases.
fn only(bases: &[&str]) -> Value {
    let entries: Value = bases.iter().map(|base| json!({"knowledge_base_id": base})).collect();
    json!({"query_metadata": {"knowledge_bases": entries}})
}

/// The knowledge bases to which MaiAgent's latest message was limited.
fn sent_bases(rig: &Rig) -> Vec<String> {
    let bases = rig.sent()["queryMetadata"]["knowledge_bases"].take();
    bases
        .as_array()
        .into_iter()
        .flatten()
        .map(|entry| entry["knowledge_base_id"].as_str().unwrap().to_owned())
        .collect()
}

const QUESTION: &str = "How do I descale the kettle?";
const PASSAGE: &str = "Descale the kettle every month with citric acid.";
