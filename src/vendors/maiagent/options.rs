//! The options that are MaiAgent's own.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::restriction;
use crate::model::{Error, ErrorKind, quoted, shortened};
use crate::vendors::Options;
use crate::vendors::common::api;

pub(super) const SENDER: &str = "sender";
pub(super) const QUERY_METADATA: &str = "queryMetadata";
const METADATA: &str = "metadata";

/// What every request must bring, under the operator's `require`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Required {
    #[serde(alias = "queryMetadata")]
    QueryMetadata,
    Sender,
}

/// Merges the operator's options with the request's.
///
/// A request may add to what the operator set, or narrow it, but not change it: these options decide what is shown.
pub(super) fn combine(
    operator: Option<&Map<String, Value>>,
    client: Option<&Map<String, Value>>,
) -> Result<Options, Error> {
    let mut set = operator.cloned().unwrap_or_default();
    let required = set.remove("require").map(serde_json::from_value::<Vec<Required>>).transpose();
    let required = required.map_err(|_| Error::invalid("require", "list query_metadata, sender or both"))?;
    let contacts_inbox = set.remove("contacts_inbox").map(|inbox| {
        api::id(&inbox).map(str::to_owned).ok_or_else(|| Error::invalid("contacts_inbox", "write the inbox's id"))
    });
    let contacts_inbox = contacts_inbox.transpose()?;

    let mut fields = Map::new();
    for (name, value) in set.iter().chain(client.into_iter().flatten()).filter(|(_, value)| !value.is_null()) {
        add(&mut fields, name, value)?;
    }
    if contacts_inbox.is_some() && fields.contains_key(SENDER) {
        return Err(Error::invalid(SENDER, "under contacts_inbox the sender is the end user's contact; remove this"));
    }
    let unmet_requirement = required.iter().flatten().find_map(|required| required.check(client).err());
    Ok(with_scope(Options { fields, contacts_inbox, unmet_requirement, ..Options::default() }))
}

/// Merges a fallback's options with the requested model's. Those win, but the restrictions of both hold.
pub(super) fn of_fallback(
    own: &Map<String, Value>,
    requested_model: &Map<String, Value>,
) -> Result<Map<String, Value>, Error> {
    let own = in_one_spelling(own);
    let mut merged = own.clone();
    for (name, value) in &in_one_spelling(requested_model) {
        let value = match (name.as_str(), own.get(name), value) {
            ("require", Some(Value::Array(own)), Value::Array(more)) => [own.as_slice(), more].concat().into(),
            ("query_metadata", Some(own), _) if own != value => {
                // Either may be the narrower one.
                let narrowed = restriction::narrowed(own, value).or_else(|_| restriction::narrowed(value, own));
                narrowed.map_err(|error| error.within(name))?
            }
            _ => value.clone(),
        };
        merged.insert(name.clone(), value);
    }
    Ok(merged)
}

fn in_one_spelling(options: &Map<String, Value>) -> Map<String, Value> {
    let mut options = options.clone();
    if !options.contains_key("query_metadata")
        && let Some(restriction) = options.remove(QUERY_METADATA)
    {
        options.insert("query_metadata".to_owned(), restriction);
    }
    options
}

/// Works out from the fields which threads a turn may continue.
pub(super) fn with_scope(options: Options) -> Options {
    let canonical = |name: &str| {
        let mut value = options.fields.get(name).cloned().unwrap_or_default();
        value.sort_all_objects();
        crate::json::text(&value)
    };
    Options { scope: canonical(SENDER) + &canonical(QUERY_METADATA), context: canonical(METADATA), ..options }
}

fn add(fields: &mut Map<String, Value>, name: &str, value: &Value) -> Result<(), Error> {
    let field = match (name, value) {
        (SENDER, Value::String(_)) => SENDER,
        ("query_metadata" | QUERY_METADATA, Value::Object(_)) => QUERY_METADATA,
        (METADATA, Value::Object(_)) => METADATA,
        (SENDER, _) => return Err(Error::invalid(name, "expected the id of a MaiAgent contact")),
        ("query_metadata" | QUERY_METADATA | METADATA, _) => return Err(Error::invalid(name, "expected an object")),
        _ => return Err(Error::invalid(shortened(name, 64), "expected sender, query_metadata or metadata")),
    };
    match (fields.entry(field).or_insert_with(|| value.clone()), value) {
        (set, value) if set == value => {}
        (Value::Object(set), Value::Object(added)) if field == METADATA => add_metadata(set, added)?,
        (set, value) if field == QUERY_METADATA => {
            *set = restriction::narrowed(set, value).map_err(|error| error.within(name))?;
        }
        _ => return Err(Error::invalid(name, "the model's configuration sets this, and a request cannot change it")),
    }
    Ok(())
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
                return Err(Error::invalid(METADATA, message));
            }
        }
    }
    Ok(())
}

impl Required {
    /// Only the request's own value counts, since the operator's would hide a client that forgets it.
    fn check(&self, client: Option<&Map<String, Value>>) -> Result<(), Error> {
        let given = |name| client.and_then(|options| options.get(name));
        let (field, what, is_met) = match self {
            Self::QueryMetadata => {
                let restriction = given("query_metadata").or(given(QUERY_METADATA));
                let what = "a restriction with knowledge_bases or label_relations, with no empty list and no other key";
                ("query_metadata", what, restriction.is_some_and(restriction::restricts))
            }
            Self::Sender => {
                let sender = given(SENDER).and_then(Value::as_str);
                (SENDER, "the id of the user's contact", sender.is_some_and(|id| !id.trim().is_empty()))
            }
        };
        if is_met {
            return Ok(());
        }
        let message = format!("this model requires {what}; send it in the body, or in the header x-bridge-maiagent");
        Err(Error::new(ErrorKind::MissingParameter, message).at(field).within(super::PROFILE.kind))
    }
}
