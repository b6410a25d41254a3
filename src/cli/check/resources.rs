//! The part of `check --live` that asks about MCP servers, knowledge bases and inboxes.

use crate::catalog::{Model, ServerListing, Survey};
use crate::cli::print;
use crate::model::{Error, KnowledgeBase};

/// Prints a line for each, and returns how many have failed.
pub(super) async fn run(survey: &Survey) -> usize {
    let mut failures = 0;
    let mut report = |name: &str, finding: Result<String, Error>| match finding {
        Ok(finding) => print(format_args!("{name}: {finding}")),
        Err(error) => {
            print(format_args!("{name}: FAILED: {}", error.message));
            failures += 1;
        }
    };

    let servers = survey.servers().await;
    for (label, listing) in &servers {
        let name = format!("mcp_servers.{label}");
        report(&name, listing.as_ref().map(tool_names).map_err(Error::clone));
        if let Ok(Err(error)) = listing.as_ref().map(ServerListing::check_named_tools) {
            report(&name, Err(error));
        }
    }
    let listings: Vec<&ServerListing> = servers.iter().filter_map(|(_, listing)| listing.as_ref().ok()).collect();
    for store in survey.vector_stores.all() {
        report(&format!("vector_stores.{}", store.name), store.describe().await.map(file_count));
    }
    for model in survey.catalog.models() {
        match model.server_tool_forms(&listings) {
            Ok(forms) => forms.into_iter().for_each(|form| report(&model.name, Ok(form))),
            Err(error) => report(&model.name, Err(error)),
        }
        for (base, described) in knowledge_bases(model).await {
            report(&format!("{}: knowledge base {base}", model.name), described.map(file_count));
        }
        if let Some(finding) = inbox(model).await.transpose() {
            report(&format!("{}: contacts_inbox", model.name), finding);
        }
    }
    failures
}

fn tool_names(listing: &ServerListing) -> String {
    let name = |(name, needs_approval): (&str, bool)| {
        format!("{}{}", name.escape_debug(), if needs_approval { " (needs approval)" } else { "" })
    };
    let names: Vec<String> = listing.tools().map(name).collect();
    format!("{} tool(s): {}", names.len(), names.join(", "))
}

fn file_count(base: KnowledgeBase) -> String {
    format!("the knowledge base exists, with {} file(s)", base.file_count)
}

/// Asks about each knowledge base to which the model's own options restrict it.
async fn knowledge_bases(model: &Model) -> Vec<(String, Result<KnowledgeBase, Error>)> {
    let (Some(knowledge), Ok(options)) = (model.backend().knowledge(), model.own_options()) else { return Vec::new() };
    let mut findings = Vec::new();
    for base in knowledge.named_bases(&options) {
        let described = model.vendor.in_time(knowledge.describe(&base)).await;
        findings.push((base, described));
    }
    findings
}

async fn inbox(model: &Model) -> Result<Option<String>, Error> {
    let (Some(inbox), Some(contacts)) = (model.own_options()?.contacts_inbox, model.backend().contacts()) else {
        return Ok(None);
    };
    let count = model.vendor.in_time(contacts.count(&inbox)).await?;
    Ok(Some(format!("the vendor lists {count} contact(s) in it")))
}
