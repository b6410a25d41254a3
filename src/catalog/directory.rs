//! The targets of a vendor's account under the names that their owners gave them, for use without a configuration file.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::model::{Error, ErrorKind, is_uuid, quoted, shortened};
use crate::vendors::{Backend, NamedTarget, Target};

pub(super) struct Directory {
    backend: Arc<dyn Backend>,
    /// If set, no other target is listed.
    only_target: Option<Target>,
    /// Held during a request to the vendor, so that many clients cause one.
    latest: Mutex<Option<Snapshot>>,
}

/// A model as a client's picker shows it.
pub(crate) struct ListedModel {
    pub(crate) name: String,
    pub(crate) vendor_kind: &'static str,
    pub(crate) context_length: Option<u64>,
}

struct Snapshot {
    entries: Result<Arc<[Entry]>, Error>,
    taken_at: Instant,
}

struct Entry {
    id: String,
    /// No other entry has it.
    name: String,
    /// The name with a part of the id. It works too, so that a client's choice outlasts the removal of a namesake.
    long_name: String,
}

impl Directory {
    pub(super) fn new(backend: Arc<dyn Backend>, only_target: Option<Target>) -> Self {
        Self { backend, only_target, latest: Mutex::default() }
    }

    pub(super) async fn list(&self) -> Result<Vec<ListedModel>, Error> {
        let names = match (self.entries(SHORT_LIFE).await, &self.only_target) {
            (Ok(entries), _) => entries.iter().map(|entry| entry.name.clone()).collect(),
            // The id works whether or not the vendor tells the name.
            (Err(_), Some(target)) => vec![target.id.clone()],
            (Err(error), None) => return Err(error),
        };
        let vendor_kind = self.backend.profile().kind;
        Ok(names.into_iter().map(|name| ListedModel { name, vendor_kind, context_length: None }).collect())
    }

    /// Returns the id of the target with this name. A name that is not known has the list read again.
    pub(super) async fn find(&self, name: &str) -> Result<String, Error> {
        let id_in = |entries: &[Entry]| {
            let entry = entries.iter().find(|entry| entry.name == name || entry.long_name == name)?;
            Some(entry.id.clone())
        };
        if let Some(id) = self.entries(LONG_LIFE).await.ok().and_then(|entries| id_in(&entries)) {
            return Ok(id);
        }
        let entries = self.entries(SHORT_LIFE).await?;
        id_in(&entries).ok_or_else(|| {
            let names: Vec<&str> = entries.iter().map(|entry| entry.name.as_str()).collect();
            let names = shortened(&names.join(", "), 500);
            no_such_model(
                name,
                &format!("choose from {names}, use a chatbot's id, or start the bridge with MAIAGENT_CHATBOT_ID"),
            )
        })
    }

    /// Returns the entries, from the vendor if the last ones are older than `max_age`. While it fails, they stand.
    async fn entries(&self, max_age: Duration) -> Result<Arc<[Entry]>, Error> {
        let mut latest = self.latest.lock().await;
        if let Some(snapshot) = latest.as_ref().filter(|snapshot| snapshot.taken_at.elapsed() < max_age) {
            return snapshot.entries.clone();
        }
        let entries = match (self.fetch().await, latest.take()) {
            (Ok(targets), _) => Ok(with_distinct_names(&targets)),
            (Err(_), Some(Snapshot { entries: Ok(earlier), .. })) => Ok(earlier),
            (Err(error), _) => Err(error),
        };
        *latest = Some(Snapshot { entries: entries.clone(), taken_at: Instant::now() });
        entries
    }

    async fn fetch(&self) -> Result<Vec<NamedTarget>, Error> {
        let ask = async {
            match &self.only_target {
                Some(target) => {
                    Ok(vec![NamedTarget { id: target.id.clone(), name: self.backend.target_name(target).await? }])
                }
                None => self.backend.list_targets().await,
            }
        };
        let answer = timeout(WAIT, ask).await;
        let targets = answer.map_err(|_| {
            Error::new(ErrorKind::VendorTimeout, format!("the vendor did not list its models within {WAIT:?}"))
        })?;
        // The vendor's own words have not been searched for the key.
        targets.map_err(|error| Error { detail: None, ..error })
    }
}

pub(super) fn no_such_model(name: &str, way_out: &str) -> Error {
    let error = match name {
        "" => Error::new(ErrorKind::MissingParameter, format!("this field is required; {way_out}")),
        _ => Error::new(ErrorKind::ModelNotFound, format!("there is no model {}; {way_out}", quoted(name))),
    };
    error.at("model")
}

fn with_distinct_names(targets: &[NamedTarget]) -> Arc<[Entry]> {
    let mut entries: Vec<Entry> = targets.iter().map(Entry::of).collect();
    // Namesakes get a part of their ids, and if that is the same too, their ids alone.
    rename_namesakes(&mut entries, |entry| entry.long_name.clone());
    rename_namesakes(&mut entries, |entry| entry.id.clone());
    entries.into()
}

fn rename_namesakes(entries: &mut [Entry], new_name: fn(&Entry) -> String) {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for entry in entries.iter() {
        *counts.entry(entry.name.clone()).or_default() += 1;
    }
    for entry in entries {
        if counts.get(&entry.name) != Some(&1) {
            entry.name = new_name(entry);
        }
    }
}

impl Entry {
    fn of(NamedTarget { id, name }: &NamedTarget) -> Self {
        let words = name.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let name = shortened(&words.collect::<Vec<_>>().join(" "), MAX_NAME_CHARS);
        // A name that looks like an id would be routed as one.
        if name.is_empty() || is_uuid(&name) {
            return Self { id: id.clone(), name: id.clone(), long_name: id.clone() };
        }
        let id_end = id.rsplit('-').next().unwrap_or(id);
        Self { id: id.clone(), long_name: format!("{name} ({id_end})"), name }
    }
}

/// How long a name is trusted without asking the vendor again.
const LONG_LIFE: Duration = Duration::from_mins(5);
/// How long a list, or a failure to get one, is repeated.
const SHORT_LIFE: Duration = Duration::from_secs(5);
const WAIT: Duration = Duration::from_secs(5);
const MAX_NAME_CHARS: usize = 100;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_gets_a_name_of_its_own() {
        let uuid = "0b6f3c1e-0000-4000-8000-000000000001";
        let cases = [
            ("a-1", " Shop\n 2 ", "Shop 2"),
            ("a-2", "FAQ", "FAQ (2)"),
            ("a-3", "FAQ", "FAQ (3)"),
            ("a-4", "", "a-4"),
            ("a-5", uuid, "a-5"),
            ("a-6", "Twin", "a-6"),
            ("b-6", "Twin", "b-6"),
        ];
        let targets = cases.map(|(id, name, _)| NamedTarget { id: id.to_owned(), name: name.to_owned() });
        let names: Vec<String> = with_distinct_names(&targets).iter().map(|entry| entry.name.clone()).collect();
        assert_eq!(names, cases.map(|(_, _, listed)| listed));
    }
}
