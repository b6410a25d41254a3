//! The query that asks for a page of a list, and the object that holds the page.

use hyper::Uri;
use serde_json::{Value, json};

use crate::model::{Error, quoted};
use crate::services::Paging;

/// Reads `after`, `limit` and `order`, with the limits that most of OpenAI's lists have.
pub(in crate::api) fn paging(uri: &Uri) -> Result<Paging, Error> {
    paging_within(uri, 20, 100)
}

pub(in crate::api) fn paging_within(uri: &Uri, default_limit: usize, max_limit: usize) -> Result<Paging, Error> {
    let oldest_first = match query_parameter(uri, "order").as_deref() {
        None | Some("desc") => false,
        Some("asc") => true,
        Some(other) => return Err(Error::invalid("order", format!("{} is neither asc nor desc", quoted(other)))),
    };
    let limit = match query_parameter(uri, "limit").map(|limit| limit.parse()) {
        None => default_limit,
        Some(Ok(limit)) if (1..=max_limit).contains(&limit) => limit,
        Some(_) => return Err(Error::invalid("limit", format!("write a whole number from 1 to {max_limit}"))),
    };
    Ok(Paging { after: query_parameter(uri, "after"), limit, oldest_first })
}

/// Returns a query parameter, unless it is absent or empty.
pub(in crate::api) fn query_parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    let (_, value) = pairs.find(|(key, value)| key == name && !value.is_empty())?;
    Some(value.into_owned())
}

/// Makes a page of objects that each have an `id`.
pub(in crate::api) fn page(data: Vec<Value>, has_more: bool) -> Value {
    let first_id = data.first().map(|object| &object["id"]);
    let last_id = data.last().map(|object| &object["id"]);
    let mut page =
        json!({"object": "list", "data": null, "first_id": first_id, "last_id": last_id, "has_more": has_more});
    // Moved in afterwards, since the macro would copy it.
    page["data"] = data.into();
    page
}
