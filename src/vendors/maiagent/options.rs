//! The options that are MaiAgent's own.

use serde_json::{Map, Value};

use crate::model::{Error, quoted, shortened};
use crate::vendors::Options;

/// Merges the operator's options with the request's.
///
/// A request may add to what the operator set, but not change it: `sender` and `queryMetadata` decide what is shown.
pub(super) fn combine(
    operator: Option<&Map<String, Value>>,
    client: Option<&Map<String, Value>>,
) -> Result<Options, Error> {
    let mut fields = Map::new();
    for (name, value) in operator.into_iter().chain(client).flatten().filter(|(_, value)| !value.is_null()) {
        let field = match (name.as_str(), value) {
            ("sender", Value::String(_)) => "sender",
            ("query_metadata" | "queryMetadata", Value::Object(_)) => "queryMetadata",
            ("metadata", Value::Object(_)) => "metadata",
            ("sender", _) => return Err(Error::invalid(name, "expected the id of a MaiAgent contact")),
            ("query_metadata" | "queryMetadata" | "metadata", _) => {
                return Err(Error::invalid(name, "expected an object"));
            }
            _ => return Err(Error::invalid(shortened(name, 64), "expected sender, query_metadata or metadata")),
        };
        match (fields.entry(field).or_insert_with(|| value.clone()), value) {
            (set, value) if set == value => {}
            (Value::Object(set), Value::Object(added)) if field == "metadata" => add_metadata(set, added)?,
            _ => {
                return Err(Error::invalid(
                    name,
                    "the model's configuration sets this, and a request cannot change it",
                ));
            }
        }
    }
    let canonical = |name: &str| {
        let mut value = fields.get(name).cloned().unwrap_or_default();
        value.sort_all_objects();
        crate::json::text(&value)
    };
    Ok(Options { scope: canonical("sender") + &canonical("queryMetadata"), context: canonical("metadata"), fields })
}

fn add_metadata(set: &mut Map<String, Value>, added: &Map<String, Value>) -> Result<(), Error> {
    // The vendor would merge `timeZone` into the operator's `time_zone`.
    let fixed: Map<String, Value> = set.iter().map(|(key, value)| (crate::tools::folded(key), value.clone())).collect();
    for (key, value) in added {
        match fixed.get(&crate::tools::folded(key)) {
            None => {
                set.insert(key.clone(), value.clone());
            }
            Some(fixed) if fixed == value => {}
            Some(_) => {
                let message = format!("the model's configuration sets {}, and a request cannot change it", quoted(key));
                return Err(Error::invalid("metadata", message));
            }
        }
    }
    Ok(())
}
