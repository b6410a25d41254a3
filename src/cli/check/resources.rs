//! The part of `check --live` that asks about MCP servers, knowledge bases and inboxes.

use crate::cli::print;
use crate::engine::knowledge::VectorStore;
use crate::engine::{Model, ServerListing, Survey};
use crate::model::Error;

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
        report(&format!("mcp_servers.{label}"), listing.as_ref().map(tool_names).map_err(Error::clone));
    }
    let listings: Vec<&ServerListing> = servers.iter().filter_map(|(_, listing)| listing.as_ref().ok()).collect();
    for store in survey.vector_stores.all() {
        report(&format!("vector_stores.{}", store.name), knowledge_base(store).await);
    }
    for model in survey.catalog.models() {
        match model.server_tool_forms(&listings) {
            Ok(forms) => forms.into_iter().for_each(|form| report(&model.name, Ok(form))),
            Err(error) => report(&model.name, Err(error)),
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

async fn knowledge_base(store: &VectorStore) -> Result<String, Error> {
    let base = store.describe().await?;
    Ok(format!("the knowledge base exists, with {} file(s)", base.file_count))
}

async fn inbox(model: &Model) -> Result<Option<String>, Error> {
    let (Some(inbox), Some(contacts)) = (model.own_options()?.contacts_inbox, model.backend().contacts()) else {
        return Ok(None);
    };
    let count = model.vendor.in_time(contacts.count(&inbox)).await?;
    Ok(Some(format!("the vendor lists {count} contact(s) in it")))
}
