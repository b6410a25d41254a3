//! The options that are MaiAgent's own.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::flag;
use super::restriction::{self, Restriction};
use crate::model::{Error, ErrorKind, quoted, shortened};
use crate::tools::folded;
use crate::vendors::Options;
use crate::vendors::common::ids;

pub(super) const SENDER: &str = "sender";
const QUERY_METADATA: &str = "queryMetadata";
const RESTRICTION_KEYS: [&str; 2] = ["query_metadata", QUERY_METADATA];
const CONTACTS_INBOX: &str = "contacts_inbox";
const METADATA: &str = "metadata";

/// What the operator or a request sets for every message.
#[derive(Default)]
struct MessageOptions<'a> {
    sender: Option<&'a str>,
    restriction: Option<Restriction>,
    metadata: Option<&'a Map<String, Value>>,
}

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
    let mut table = operator.cloned().unwrap_or_default();
    let required = table.remove("require").map(serde_json::from_value::<Vec<Required>>).transpose();
    let required = required.map_err(|_| Error::invalid("require", "list query_metadata, sender or both"))?;
    let contacts_inbox = table.remove(CONTACTS_INBOX).map(|inbox| {
        ids::path_safe(&inbox).map(str::to_owned).ok_or_else(|| Error::invalid(CONTACTS_INBOX, "write the inbox's id"))
    });
    let contacts_inbox = contacts_inbox.transpose()?;
    let shared_memory = table.remove("shared_memory").map_or(Some(false), |value| flag(&value));
    let allows_shared_memory = shared_memory.ok_or_else(|| Error::invalid("shared_memory", "write true or false"))?;

    let set = MessageOptions::parse(&table)?;
    let requested = client.map(MessageOptions::parse).transpose()?.unwrap_or_default();
    let fields = set.fields_with(&requested)?;
    if contacts_inbox.is_some() && fields.contains_key(SENDER) {
        return Err(Error::invalid(SENDER, "under contacts_inbox the sender is the end user's contact; remove this"));
    }
    Ok(with_scope(Options {
        is_restricted: contacts_inbox.is_some() || fields.contains_key(SENDER) || fields.contains_key(QUERY_METADATA),
        fields,
        // The operator's sender is one contact for everybody.
        has_own_contact: contacts_inbox.is_some() || (requested.sender.is_some() && set.sender.is_none()),
        contacts_inbox,
        allows_shared_memory,
        unmet_requirement: required.iter().flatten().find_map(|required| required.check(&requested).err()),
        ..Options::default()
    }))
}

/// Merges a fallback's options with the requested model's. The requested model's win, except for the sender.
/// The restrictions of both apply.
pub(super) fn of_fallback(
    own: &Map<String, Value>,
    requested_model: &Map<String, Value>,
) -> Result<Map<String, Value>, Error> {
    let mut merged = own.clone();
    // A shared sender never takes the place of each end user's contact, whose permissions would be lost.
    let is_replaced = |name: &str| match name {
        SENDER => own.contains_key(SENDER) || own.contains_key(CONTACTS_INBOX),
        CONTACTS_INBOX => own.contains_key(CONTACTS_INBOX),
        _ => false,
    };
    merged.extend(requested_model.clone().into_iter().filter(|(name, _)| !is_replaced(name)));
    if let (Some(Value::Array(own)), Some(Value::Array(more))) = (own.get("require"), requested_model.get("require")) {
        merged.insert("require".to_owned(), [own.as_slice(), more].concat().into());
    }
    if let (Some(own), Some(other)) = (written_restriction(own)?, written_restriction(requested_model)?) {
        // Either may be the narrower one.
        let narrowed = own.narrowed_by(&other).or_else(|_| other.narrowed_by(&own));
        let narrowed = narrowed.map_err(|error| error.within(RESTRICTION_KEYS[0]))?;
        merged.retain(|name, _| !RESTRICTION_KEYS.contains(&name.as_str()));
        merged.insert(QUERY_METADATA.to_owned(), narrowed.to_written());
    }
    Ok(merged)
}

/// Returns the restriction that a message with these options is sent. Without one, that allows everything.
pub(super) fn restriction(options: &Options) -> Result<Restriction, Error> {
    let sent = options.fields.get(QUERY_METADATA).map(Restriction::deserialize).transpose();
    Ok(sent.map_err(Error::internal)?.unwrap_or_default())
}

pub(super) fn with_restriction(mut options: Options, restriction: &Restriction) -> Options {
    options.fields.insert(QUERY_METADATA.to_owned(), json!(restriction));
    with_scope(options)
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

impl<'a> MessageOptions<'a> {
    fn parse(table: &'a Map<String, Value>) -> Result<Self, Error> {
        let mut options = Self::default();
        for (name, value) in table.iter().filter(|(_, value)| !value.is_null()) {
            match (name.as_str(), value) {
                (SENDER, Value::String(id)) if !id.trim().is_empty() => options.sender = Some(id.trim()),
                (SENDER, _) => return Err(Error::invalid(SENDER, "expected the id of a MaiAgent contact")),
                (METADATA, Value::Object(metadata)) => options.metadata = Some(checked_metadata(metadata)?),
                (METADATA, _) => return Err(Error::invalid(METADATA, "expected an object")),
                (name, _) if RESTRICTION_KEYS.contains(&name) => options.restriction = written_restriction(table)?,
                _ => return Err(Error::invalid(shortened(name, 64), "expected sender, query_metadata or metadata")),
            }
        }
        Ok(options)
    }

    /// Returns the fields of a message, with what a request adds to these options.
    fn fields_with(&self, requested: &Self) -> Result<Map<String, Value>, Error> {
        let mut fields = Map::new();
        if let Some(sender) = self.sender.or(requested.sender) {
            if requested.sender.is_some_and(|requested| requested != sender) {
                return Err(Error::invalid(
                    SENDER,
                    "the model's configuration sets this, and a request cannot change it",
                ));
            }
            fields.insert(SENDER.to_owned(), sender.into());
        }
        let restriction = match (&self.restriction, &requested.restriction) {
            (Some(set), Some(requested)) => {
                Some(set.narrowed_by(requested).map_err(|error| error.within(RESTRICTION_KEYS[0]))?)
            }
            (set, requested) => set.as_ref().or(requested.as_ref()).cloned(),
        };
        fields.extend(restriction.map(|restriction| (QUERY_METADATA.to_owned(), json!(restriction))));
        let metadata = match (self.metadata, requested.metadata) {
            (Some(set), Some(added)) => Some(merged_metadata(set, added)?),
            (set, added) => set.or(added).cloned(),
        };
        fields.extend(metadata.map(|metadata| (METADATA.to_owned(), metadata.into())));
        Ok(fields)
    }
}

fn written_restriction(table: &Map<String, Value>) -> Result<Option<Restriction>, Error> {
    let given = |name: &'static str| Some((name, table.get(name).filter(|value| !value.is_null())?));
    match RESTRICTION_KEYS.map(given) {
        [None, None] => Ok(None),
        [Some((name, written)), None] | [None, Some((name, written))] => {
            Restriction::parse(written).map(Some).map_err(|error| error.within(name))
        }
        [Some(_), Some(_)] => Err(Error::invalid(QUERY_METADATA, "query_metadata is set too; keep one of them")),
    }
}

fn checked_metadata(metadata: &Map<String, Value>) -> Result<&Map<String, Value>, Error> {
    let restriction_keys = [QUERY_METADATA, restriction::BASES, restriction::LABELS].map(folded);
    match metadata.keys().find(|key| restriction_keys.contains(&folded(key))) {
        Some(key) => {
            let message = "this restricts nothing here; write it in query_metadata, beside metadata";
            Err(Error::invalid(shortened(key, 64), message).within(METADATA))
        }
        None => Ok(metadata),
    }
}

fn merged_metadata(set: &Map<String, Value>, added: &Map<String, Value>) -> Result<Map<String, Value>, Error> {
    // The vendor would merge `timeZone` into the operator's `time_zone`.
    let fixed: Map<String, Value> = set.iter().map(|(key, value)| (folded(key), value.clone())).collect();
    let mut merged = set.clone();
    for (key, value) in added {
        match fixed.get(&folded(key)) {
            None => {
                merged.insert(key.clone(), value.clone());
            }
            Some(fixed) if fixed == value => {}
            Some(_) => {
                let message = format!("the model's configuration sets {}, and a request cannot change it", quoted(key));
                return Err(Error::invalid(METADATA, message));
            }
        }
    }
    Ok(merged)
}

impl Required {
    /// Only the request's own value counts, since the operator's would hide a client that forgets it.
    fn check(&self, requested: &MessageOptions<'_>) -> Result<(), Error> {
        let (field, what) = match self {
            Self::QueryMetadata if requested.restriction.is_none() => {
                (RESTRICTION_KEYS[0], "a restriction with knowledge_bases or label_relations")
            }
            Self::Sender if requested.sender.is_none() => (SENDER, "the id of the user's contact"),
            Self::QueryMetadata | Self::Sender => return Ok(()),
        };
        let message = format!("this model requires {what}; send it in the body, or in the header x-bridge-maiagent");
        Err(Error::new(ErrorKind::MissingParameter, message).at(field).within(super::PROFILE.kind))
    }
}
