//! MaiAgent's paged lists.

use serde_json::Value;

use crate::model::{Error, ErrorKind};
use crate::vendors::Fault;
use crate::vendors::common::api::Api;

/// Reads every page of a list. Its `next` is a whole URL, and is not followed, so that the key stays on its host.
pub(super) async fn all(api: &Api, path: &str, subject: &str) -> Result<Vec<Value>, Error> {
    let mut all = Vec::new();
    for number in 1..=MAX_PAGES {
        let page = api.fetch(&format!("{path}?page={number}&pageSize={PAGE_SIZE}"), subject).await;
        let page = page.map_err(|fault| fault.error)?;
        let results = results(&page).map_err(|fault| fault.error)?;
        all.extend_from_slice(results);
        if results.is_empty() || !page["next"].is_string() {
            return Ok(all);
        }
    }
    Err(Error::vendor(ErrorKind::VendorFailed, format!("MaiAgent's list has more than {MAX_PAGES} pages")))
}

/// Returns the entries of a page, or of a list that has no pages.
pub(super) fn results(page: &Value) -> Result<&[Value], Fault> {
    Ok(page["results"].as_array().or(page.as_array()).ok_or_else(Fault::garbled)?)
}

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;
